//! Elementwise work. A closure records a scalar program, which runs as one kernel; its gradient
//! is another program, and so another map.

use core::cell::Cell;

use rushlight_kernel::program::{Builder, Expr};
use rushlight_kernel::{Op, Program, Reduction, Shape, Spec};
use smallvec::SmallVec;

use super::{Value, result_type};
use crate::autograd::{self, BackwardStep, GradientPart, GradientParts};
use crate::context::op;
use crate::dispatch::{Kernel, map_kernel};
use crate::error::ensure;
use crate::tensor::{Tensors, shape};
use crate::trace::arrays;
use crate::{DType, Result, Tensor};

type List<T> = SmallVec<[T; 6]>;

/// An op's arithmetic. Behind `dyn`, it lets all ops share one compiled copy of the code around it.
pub(super) type Formula<'f, const N: usize> = &'f dyn for<'a> Fn([Expr<'a>; N]) -> Expr<'a>;

pub(super) fn formula<const N: usize>(
    f: impl for<'a> FnOnce([Expr<'a>; N]) -> Expr<'a>,
) -> impl for<'a> Fn([Expr<'a>; N]) -> Expr<'a> {
    let f = Cell::new(Some(f));
    move |inputs| f.take().expect("a formula is traced once")(inputs)
}

impl Tensor {
    /// `f` of each element, in one pass and with gradients, on any device.
    ///
    /// `f` runs once, on an [`Expr`] that stands for every element. A result keeps this tensor's
    /// dtype if it is of the same kind, and is otherwise bool, i64 or f32.
    ///
    /// ```
    /// # use rushlight::prelude::*;
    /// let y = tensor![-2.0, 3.0].map(|x| x.gt(0).select(x * x, x * 0.5));
    /// assert_eq!(y.to_vec::<f32>()?, [-1.0, 9.0]);
    /// # Ok::<(), rushlight::Error>(())
    /// ```
    #[track_caller]
    pub fn map(&self, f: impl for<'a> FnOnce(Expr<'a>) -> Expr<'a>) -> Tensor {
        self.unary("map", f)
    }

    /// As [`map`](Self::map), from several tensors that broadcast together to several results.
    ///
    /// ```
    /// # use rushlight::prelude::*;
    /// let (x, y) = (tensor![3.0], tensor![4.0]);
    /// let [radius, _angle] = Tensor::zip_map([&x, &y], |[x, y]| [(x * x + y * y).sqrt(), y.atan2(x)])?;
    /// assert_eq!(radius.item::<f32>()?, 5.0);
    /// # Ok::<(), rushlight::Error>(())
    /// ```
    #[track_caller]
    pub fn zip_map<const N: usize, const M: usize>(
        inputs: [&Tensor; N],
        f: impl for<'a> FnOnce([Expr<'a>; N]) -> [Expr<'a>; M],
    ) -> Result<[Tensor; M]> {
        op("zip_map", || {
            ensure!(N > 0 && M > 0, Argument, "a map needs an input and an output");
            let common = result_type(&inputs.map(Value::Tensor));
            let builder = Builder::default();
            let results = f(inputs.map(|input| builder.input(input.dtype())));
            let dtypes = results.map(|result| stored_as(result.dtype(), common));
            let mut outputs = Self::apply(builder.finish(results), &inputs, &dtypes)?.into_iter();
            Ok(core::array::from_fn(|_| outputs.next().expect("an output for each result")))
        })
    }

    /// A whole elementwise op of one input.
    #[track_caller]
    pub(crate) fn unary(
        &self,
        name: &'static str,
        f: impl for<'a> FnOnce(Expr<'a>) -> Expr<'a>,
    ) -> Tensor {
        fn shared(input: &Tensor, f: Formula<1>) -> Tensor {
            input.or_failed(Tensor::zip_map([input], |x| [f(x)]).map(|[y]| y))
        }
        op(name, || shared(self, &formula(|[x]| f(x))))
    }

    /// A map whose one result is stored as `dtype`.
    pub(crate) fn map_as<const N: usize>(
        inputs: [&Tensor; N],
        dtype: DType,
        f: impl for<'a> FnOnce([Expr<'a>; N]) -> Expr<'a>,
    ) -> Result<Tensor> {
        fn shared<const N: usize>(x: [&Tensor; N], dtype: DType, f: Formula<N>) -> Result<Tensor> {
            let builder = Builder::default();
            let result = f(x.map(|input| builder.input(input.dtype())));
            Ok(Tensor::apply(builder.finish([result]), &x, &[dtype])?.swap_remove(0))
        }
        shared(inputs, dtype, &formula(f))
    }

    /// The sum over `axes` of a map whose result is `dtype`, a widened type, and has the shape of the
    /// first input. The terms are stored only if a gradient or a trace needs them.
    pub(crate) fn map_summed<const N: usize>(
        inputs: [&Tensor; N],
        axes: &[usize],
        dtype: DType,
        f: impl for<'a> FnOnce([Expr<'a>; N]) -> Expr<'a>,
    ) -> Result<Tensor> {
        let builder = Builder::default();
        let term = f(inputs.map(|input| builder.input(input.dtype())));
        summed_program(builder.finish([term.cast(dtype)]), &inputs, axes, dtype)
    }

    /// Runs `program` on broadcast `inputs`, stores its results as `dtypes`, and records its rule.
    pub(crate) fn apply(program: Program, inputs: &[&Tensor], dtypes: &[DType]) -> Result<Tensors> {
        // As in PyTorch, a single number on the CPU may stand beside tensors on any device.
        let device = inputs.iter().map(|input| input.device()).find(|device| !device.is_cpu());
        let strays = |input: &&Tensor| input.rank() == 0 && input.device().is_cpu();
        if let Some(device) = device.filter(|_| inputs.iter().any(strays)) {
            let moved = |x: &&Tensor| if strays(x) { x.moved(device) } else { Ok((*x).clone()) };
            let moved = inputs.iter().map(moved).collect::<Result<Tensors>>()?;
            return Self::apply(program, &moved.iter().collect::<List<_>>(), dtypes);
        }

        let shape = broadcast_all(inputs)?;
        let tracked = autograd::wanted(inputs) && dtypes.iter().any(|d| d.is_floating_point());
        let rule = tracked.then(|| Rule::new(&program, inputs, dtypes));
        let mut outputs = map_kernel(program, inputs, &shape, dtypes).run()?;
        if let Some(mut rule) = rule {
            let operands = inputs.iter().copied().chain(&outputs).enumerate();
            rule.saved = operands.map(|(i, x)| rule.program.reads(i).then(|| x.clone())).collect();
            autograd::record(inputs, &mut outputs, move |step| rule.run(step));
        }
        Ok(outputs)
    }
}

fn summed_program(
    program: Program,
    inputs: &[&Tensor],
    axes: &[usize],
    dtype: DType,
) -> Result<Tensor> {
    let whole = inputs[0].layout();
    let is_eager = inputs.iter().all(|input| input.buffer().is_some()) && !arrays::is_active();
    if is_eager && !autograd::wanted(inputs) {
        let mut shape = whole.shape.clone();
        axes.iter().for_each(|&axis| shape[axis] = 1);
        let output = Spec { dtype, layout: whole.dense_like(&shape) };
        let mut kernel =
            Kernel::new(Op::Reduce(Reduction::Sum, program.clone().into()), inputs, [output]);
        kernel.views.iter_mut().for_each(|view| view.layout = view.layout.expand(&whole.shape));
        if kernel.is_accepted() {
            return kernel.one();
        }
    }
    Tensor::apply(program, inputs, &[dtype])?[0].summed(axes, dtype)
}

/// The dtype for a result computed as `computed`, from inputs that promote to `common`.
fn stored_as(computed: DType, common: DType) -> DType {
    match (computed, common) {
        (DType::Bool, _) | (DType::I64, DType::Bool) => computed,
        _ if computed.is_floating_point() == common.is_floating_point() => common,
        _ => computed,
    }
}

/// The shape that all `inputs` broadcast to.
pub(crate) fn broadcast_all(inputs: &[&Tensor]) -> Result<Shape> {
    let first = Shape::from_slice(inputs[0].shape());
    inputs[1..].iter().try_fold(first, |all, input| shape::broadcast(&all, input.shape()))
}

/// The backward of a map. It is derived at once, so that only what it reads is kept alive.
struct Rule {
    /// From the map's inputs, outputs and their gradients, to a gradient for each of `targets`.
    program: Program,
    /// The number, dtype and element count of each input that has a gradient.
    targets: SmallVec<[(usize, DType, usize); 3]>,
    inputs: usize,
    /// The dtype of each output, and so of its gradient.
    stored: SmallVec<[DType; 8]>,
    /// The inputs and then the outputs, where the program reads them.
    saved: List<Option<Tensor>>,
}

impl Rule {
    fn new(forward: &Program, inputs: &[&Tensor], dtypes: &[DType]) -> Self {
        let tracked: List<_> = (0..inputs.len()).filter(|&i| inputs[i].requires_grad()).collect();
        Self {
            program: forward.gradient(&tracked, dtypes),
            targets: tracked.iter().map(|&i| (i, inputs[i].dtype(), inputs[i].numel())).collect(),
            inputs: inputs.len(),
            stored: dtypes.into(),
            saved: List::new(),
        }
    }

    fn run(&self, step: &BackwardStep) -> Result<GradientParts> {
        let mut parts: GradientParts = (0..self.inputs).map(|_| None).collect();
        let mut together = List::new();
        for (result, &(input, dtype, numel)) in self.targets.iter().enumerate() {
            if !step.wants(input) {
                continue;
            } else if let Some(operand) = self.program.passes_on(result) {
                parts[input] = Some(GradientPart::Whole(self.operand(step, operand)?));
            } else if numel == step.grad().numel() {
                together.push((result, dtype));
            } else {
                // It is about to be summed. Alone and unrounded, it can fuse into that sum.
                self.compute(step, &[(result, dtype.widened())], &mut parts)?;
            }
        }
        if !together.is_empty() {
            self.compute(step, &together, &mut parts)?;
        }
        Ok(parts)
    }

    /// Fills in the parts for some of the program's `results`, in one map.
    fn compute(
        &self,
        step: &BackwardStep,
        results: &[(usize, DType)],
        parts: &mut GradientParts,
    ) -> Result<()> {
        let mut program = self.program.with_outputs(results.iter().map(|result| result.0));
        // The first gradient is kept even if unread, since it has the full shape.
        let kept = |&operand: &usize| operand == self.saved.len() || program.reads(operand);
        let kept: List<_> = (0..program.inputs).filter(kept).collect();
        program.keep_inputs(&kept);
        let operands = kept.iter().map(|&operand| self.operand(step, operand));
        let operands = operands.collect::<Result<List<_>>>()?;
        let dtypes: List<_> = results.iter().map(|result| result.1).collect();
        let grads = Tensor::apply(program, &operands.iter().collect::<List<_>>(), &dtypes)?;
        for (result, grad) in results.iter().zip(grads) {
            parts[self.targets[result.0].0] = Some(GradientPart::Whole(grad));
        }
        Ok(())
    }

    fn operand(&self, step: &BackwardStep, operand: usize) -> Result<Tensor> {
        match self.saved.get(operand) {
            Some(Some(input)) if operand < self.inputs => Ok(input.clone()),
            Some(Some(output)) => Ok(step.output(operand - self.inputs, output)),
            _ => self.seed(step, operand - self.saved.len()),
        }
    }

    /// The gradient of an output, or zeros of its dtype if it has none.
    fn seed(&self, step: &BackwardStep, output: usize) -> Result<Tensor> {
        if let Some(grad) = &step.grads[output] {
            return Ok(grad.clone());
        }
        let other = step.grad();
        Tensor::filled(other.shape(), 0.into(), self.stored[output], other.device())
    }
}
