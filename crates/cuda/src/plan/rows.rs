//! The named ops that work row by row: the norms, softmax and cross-entropy.

use rushlight_kernel::named::Norm;
use rushlight_kernel::program::Builder;
use rushlight_kernel::{DType, Layout, Map, Reduction, Result};

use super::kernel::{THREADS, kernel};
use super::view::{full_width, is_packed, position};
use super::{Kernel, Planner, View};

/// A value for each row, as a matrix of `shape`.
fn per_row(view: &View, shape: &[usize]) -> View {
    let strides = [view.layout.strides[0], 0][..].into();
    view.with(Layout { shape: shape.into(), strides, offset: view.layout.offset })
}

/// A value for each column, likewise.
fn per_column(view: &View, shape: &[usize]) -> View {
    view.with(view.layout.expand(shape))
}

impl Planner<'_> {
    /// Launches a kernel built on `kernels/row.cu`, with these operands by name.
    fn launch_rows(
        &mut self,
        mut kernel: Kernel,
        matrices: &[(&str, &View)],
        vectors: &[(&str, &View)],
    ) -> Result<()> {
        let (dtype, shape) = (matrices[0].1.dtype, matrices[0].1.shape());
        let (rows, columns, width) = (shape[0], shape[1], full_width(dtype));
        let packed = matrices.iter().all(|(_, view)| is_packed(&view.layout, 1, width));
        let width = if packed && columns.is_multiple_of(width) { width } else { 1 };
        // A few runs to a thread; but when rows are few, all the threads that a row can use.
        let runs_each = if rows < self.target.processors { 1 } else { 4 };
        let lanes = columns.div_ceil(width * runs_each).next_power_of_two().min(THREADS);

        kernel.alias("T", dtype).width(width);
        for (operands, rank) in [(matrices, 2), (vectors, 1)] {
            for (name, view) in operands {
                kernel.args.array(name, view, rank);
            }
        }
        kernel.args.count("rows", rows).count("columns", columns).count("lanes", lanes);
        self.launch(kernel, rows * lanes)
    }

    pub(super) fn norm(&mut self, options: Norm, inputs: &[View], outputs: &[View]) -> Result<()> {
        let x = &inputs[0];
        let [weight, bias] = [1, 2].map(|i| per_column(&inputs[i], x.shape()));
        let mut kernel = kernel!(self, "row" + ["norm"]);
        kernel.args.scalar("eps", options.eps, x.dtype).flag("centered", options.centered);
        let matrices = [("x", x), ("weight", &weight), ("bias", &bias), ("y", &outputs[0])];
        self.launch_rows(kernel, &matrices, &[("mean", &outputs[1]), ("rstd", &outputs[2])])
    }

    pub(super) fn norm_backward(
        &mut self,
        options: Norm,
        inputs: &[View],
        outputs: &[View],
    ) -> Result<()> {
        let (grad, x, mean, rstd) = (&inputs[0], &inputs[1], &inputs[3], &inputs[4]);
        let (shape, weight) = (x.shape(), per_column(&inputs[2], x.shape()));
        let mut kernel = kernel!(self, "row" + ["norm_backward"]);
        kernel.args.flag("centered", options.centered);
        let matrices = [("x", x), ("grad", grad), ("weight", &weight), ("dx", &outputs[0])];
        self.launch_rows(kernel, &matrices, &[("mean", mean), ("rstd", rstd)])?;

        let operands = [grad.clone(), x.clone(), per_row(mean, shape), per_row(rstd, shape)];
        let builder = Builder::default();
        let [grad, x, mean, rstd] = operands.each_ref().map(|view| builder.input(view.dtype));
        let terms = builder.finish([grad * ((x - mean) * rstd), grad]);
        let sums = [1, 2].map(|i| per_column(&outputs[i], &[1, shape[1]]));
        self.reduce(Reduction::Sum, &terms.into(), &operands, &sums)
    }

    pub(super) fn softmax(&mut self, log: bool, inputs: &[View], outputs: &[View]) -> Result<()> {
        let mut kernel = kernel!(self, "row" + ["softmax"]);
        kernel.constant("LOG", log);
        self.launch_rows(kernel, &[("x", &inputs[0]), ("y", &outputs[0])], &[])
    }

    pub(super) fn softmax_backward(
        &mut self,
        log: bool,
        inputs: &[View],
        outputs: &[View],
    ) -> Result<()> {
        let mut kernel = kernel!(self, "row" + ["softmax_backward"]);
        kernel.constant("LOG", log);
        self.launch_rows(
            kernel,
            &[("grad", &inputs[0]), ("y", &inputs[1]), ("dx", &outputs[0])],
            &[],
        )
    }

    pub(super) fn cross_entropy(
        &mut self,
        ignore_index: i64,
        inputs: &[View],
        outputs: &[View],
    ) -> Result<()> {
        let mut kernel = kernel!(self, "row" + ["cross_entropy"]);
        kernel.args.scalar("ignore_index", ignore_index, DType::I64);
        let vectors = [("target", &inputs[1]), ("loss", &outputs[0]), ("logsumexp", &outputs[1])];
        self.launch_rows(kernel, &[("logits", &inputs[0])], &vectors)
    }

    pub(super) fn cross_entropy_backward(
        &mut self,
        ignore_index: i64,
        inputs: &[View],
        outputs: &[View],
    ) -> Result<()> {
        let shape = inputs[1].shape();
        let [grad, target, logsumexp] = [0, 2, 3].map(|i| per_row(&inputs[i], shape));
        let operands = [grad, inputs[1].clone(), target, logsumexp];
        let builder = Builder::default();
        let [grad, logit, target, logsumexp] = operands.each_ref().map(|x| builder.input(x.dtype));
        let chance = (logit - logsumexp).exp();
        let slope = builder.counter(0).eq(target).select(chance - 1.0, chance);
        let program = builder.finish([target.eq(ignore_index).select(0.0, grad * slope)]);
        self.map(&Map { program, counters: vec![position(shape, 1)] }, &operands, outputs)
    }
}
