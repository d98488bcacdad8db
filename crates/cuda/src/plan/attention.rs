//! Flash attention, on sm_80 and later: halves on the tensor cores, and f32 by multiply-adds.

use rushlight_kernel::attention::{Attention, Gradients, Inputs};
use rushlight_kernel::{DType, Layout, Result};

use super::kernel::kernel;
use super::view::{full_width, is_packed};
use super::{Kernel, Planner, View, declined};
use crate::dnn::Flash;

/// The rows of a tile, and the threads that share them, in `kernels/attention_tiles.cu`.
const ROWS: usize = 64;
const THREADS: usize = 128;
/// The largest head.
const DEPTH: usize = 128;
/// Dropout keeps a bit for each score of two tiles.
const DROPOUT_BYTES: usize = 2 * ROWS * ROWS / 8;
/// With fewer multiply-adds in `q · k`, what cuDNN saves would not repay its compiling.
const LEAST_FOR_CUDNN: usize = 1 << 32;

/// What all the kernels are given.
struct Heads {
    options: Attention,
    inputs: Inputs<View>,
}

impl Heads {
    /// An optional operand, or else something of its type for the kernel not to read.
    fn or_unused(&self, operand: Option<&View>, dtype: DType) -> View {
        operand.cloned().unwrap_or_else(|| View { dtype, ..self.inputs.q.clone() })
    }
}

/// The tiles of rows in `[batch, heads, rows, columns]`.
fn tiles_of(x: &View) -> usize {
    let shape = x.shape();
    shape[0] * shape[1] * shape[2].div_ceil(ROWS)
}

impl Planner<'_> {
    pub(super) fn attention(
        &mut self,
        options: Attention,
        inputs: &[View],
        outputs: &[View],
    ) -> Result<()> {
        let heads = self.heads(options, options.inputs(inputs))?;
        let out = self.writable_rows(&outputs[0]);
        if self.attention_by_cudnn(&heads, &[&out, &outputs[1]]) {
            return Ok(());
        }
        let mut kernel = kernel!(self, "attention_tiles" + ["attention"]);
        kernel.args.array("out", &out, 4).array("logsumexp", &outputs[1], 3);
        self.launch_tiles(kernel, &heads, tiles_of(&out), 5)
    }

    pub(super) fn attention_backward(
        &mut self,
        options: Attention,
        inputs: &[View],
        outputs: &[View],
    ) -> Result<()> {
        let (saved, inputs) = options.backward_inputs(inputs);
        let Gradients { dq, dk, dv, dsinks, dbias } = options.gradients(outputs);
        let heads = self.heads(options, inputs)?;
        let grad = self.readable_rows(saved.grad)?;
        let out = self.readable_rows(saved.out)?;
        let [dq, dk, dv] = [dq, dk, dv].map(|gradient| self.writable_rows(gradient));
        if self.attention_by_cudnn(&heads, &[&out, saved.logsumexp, &grad, &dq, &dk, &dv]) {
            return Ok(());
        }
        let delta = self.scratch(DType::F32, Layout::contiguous(saved.logsumexp.shape()));
        let with_saved = |mut kernel: Kernel| {
            kernel.args.array("grad", &grad, 4).array("logsumexp", saved.logsumexp, 3);
            kernel.args.array("delta", &delta, 3);
            kernel
        };

        let mut kernel = with_saved(kernel!(self, "attention_tiles" + ["attention_queries"]));
        kernel.args.array("out", &out, 4).array("dq", &dq, 4);
        kernel.args.array("dsinks", &heads.or_unused(dsinks, DType::F32), 3);
        self.launch_tiles(kernel, &heads, tiles_of(&dq), 6)?;

        let mut kernel = with_saved(kernel!(self, "attention_tiles" + ["attention_keys"]));
        kernel.args.array("dk", &dk, 4).array("dv", &dv, 4);
        self.launch_tiles(kernel, &heads, tiles_of(&dk), 6)?;

        let Some(dbias) = dbias else { return Ok(()) };
        let shape = dbias.shape();
        let mut kernel = with_saved(kernel!(self, "attention_tiles" + ["attention_bias"]));
        kernel.args.array("dbias", dbias, 4).count("sequences", dq.shape()[0]);
        kernel.args.count("bias_sequences", shape[0]).count("bias_heads", shape[1]);
        kernel.args.count("bias_queries", shape[2]);
        self.launch_tiles(kernel, &heads, tiles_of(dbias) * shape[3].div_ceil(ROWS), 4)
    }

    /// Says whether cuDNN takes the call. `rest` are the operands after `q`, `k` and `v`.
    fn attention_by_cudnn(&mut self, heads: &Heads, rest: &[&View]) -> bool {
        let Some(libraries) = self.libraries else { return false };
        let Inputs { q, k, v, .. } = &heads.inputs;
        let is_large = q.layout.numel().saturating_mul(k.shape()[2]) >= LEAST_FOR_CUDNN;
        let is_wanted = is_large || libraries.options().attention_by_cudnn;
        if q.dtype.size() != 2 || self.target.architecture < 90 || !is_wanted {
            return false;
        }
        let operands: Vec<View> = [q, k, v].iter().chain(rest).copied().cloned().collect();
        let aligned = operands.iter().all(|view| view.address().bytes.is_multiple_of(16));
        if aligned
            && let Some(problem) =
                Flash::new(heads.options, operands.iter().map(View::spec).collect())
            && let Some(dnn) = libraries.dnn()
        {
            return self.try_cudnn(dnn.attention(&problem), operands);
        }
        false
    }

    fn heads(&mut self, options: Attention, inputs: Inputs<&View>) -> Result<Heads> {
        let Inputs { q, k, v, .. } = inputs;
        if q.dtype == DType::F64 || self.target.architecture < 80 {
            return Err(declined("attention", "but for f32 and halves, on sm_80 and later"));
        }
        if [q, v].iter().any(|x| x.shape()[3] > DEPTH || !x.shape()[3].is_multiple_of(8)) {
            return Err(declined("attention", "but for heads of 8, 16 and so on to 128"));
        }
        let inputs = Inputs {
            q: self.readable_rows(q)?,
            k: self.readable_rows(k)?,
            v: self.readable_rows(v)?,
            ..inputs.map(View::clone)
        };
        Ok(Heads { options, inputs })
    }

    fn readable_rows(&mut self, x: &View) -> Result<View> {
        self.readable(
            x,
            is_packed(&x.layout, 3, full_width(x.dtype)),
            Layout::contiguous(x.shape()),
        )
    }

    fn writable_rows(&mut self, y: &View) -> View {
        self.writable(
            y,
            is_packed(&y.layout, 3, full_width(y.dtype)),
            Layout::contiguous(y.shape()),
        )
    }

    /// Launches `blocks`, each with room for `tiles` in shared memory.
    fn launch_tiles(
        &mut self,
        mut kernel: Kernel,
        heads: &Heads,
        blocks: usize,
        tiles: usize,
    ) -> Result<()> {
        let options = heads.options;
        let Inputs { q, k, v, bias, padding, sinks, start, seed } = &heads.inputs;
        let queries = q.shape()[2];
        let keys = k.shape()[2];
        let depth = q.shape()[3].max(v.shape()[3]).next_multiple_of(16);
        kernel.source.threads = THREADS;
        kernel.shared_bytes = tiles * ROWS * depth.next_multiple_of(64) * q.dtype.size();
        if options.drops() {
            kernel.shared_bytes += DROPOUT_BYTES;
        }
        kernel.source.generated += &format!("#define FULL_PRECISION {}\n", q.dtype == DType::F32);
        kernel.alias("T", q.dtype).constant("DEPTH", depth).constant("TILES", tiles);
        kernel
            .constant("MASKED", options.bias || options.padding)
            .constant("DROPS", options.drops());

        let args = &mut kernel.args;
        args.array("q", q, 4).array("k", k, 4).array("v", v, 4);
        args.array("bias", &heads.or_unused(bias.as_ref(), q.dtype), 4);
        args.array("padding", &heads.or_unused(padding.as_ref(), q.dtype), 2);
        args.array("sinks", &heads.or_unused(sinks.as_ref(), DType::F32), 3);
        args.array("start", &heads.or_unused(start.as_ref(), DType::I64), 1);
        args.pointer("seed", &heads.or_unused(seed.as_ref(), DType::I64));
        args.count("heads", q.shape()[1]).count("group", q.shape()[1] / k.shape()[1]);
        args.count("queries", queries).count("keys", keys);
        args.count("key_depth", k.shape()[3]).count("value_depth", v.shape()[3]);
        let [behind, ahead] = options.reach(queries + keys);
        args.count("behind", behind).count("ahead", ahead);
        args.count("least_kept", options.least_kept() as usize);
        args.scalar("scale", options.scale, q.dtype).scalar("gain", options.gain(), q.dtype);
        args.flag("has_bias", options.bias).flag("has_padding", options.padding);
        args.flag("has_sinks", options.sinks).flag("has_start", options.start);
        self.launch(kernel, blocks * THREADS)
    }
}
