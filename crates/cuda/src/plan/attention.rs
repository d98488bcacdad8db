//! Flash attention, for halves on the tensor cores of sm_80 and later. In full precision the
//! decomposition, which is cuBLASLt's matmul around our softmax, is left to do the work.

use rushlight_kernel::named::Attention;
use rushlight_kernel::{DType, Layout, Result};

use super::kernel::kernel;
use super::view::is_packed;
use super::{Kernel, Planner, View, declined};

/// The rows of a tile, and the threads that share them, in `kernels/attention_tiles.cu`.
const ROWS: usize = 64;
const THREADS: usize = 128;
/// The largest head.
const DEPTH: usize = 128;

/// What all three kernels are given.
struct Heads {
    options: Attention,
    qkv: [View; 3],
    mask: Option<View>,
}

impl Planner<'_> {
    pub(super) fn attention(
        &mut self,
        options: Attention,
        inputs: &[View],
        outputs: &[View],
    ) -> Result<()> {
        let heads = self.heads(options, inputs)?;
        let out = self.writable_rows(&outputs[0]);
        let mut kernel = kernel!(self, "attention_tiles" + ["attention"]);
        kernel.args.array("out", &out, 4).array("logsumexp", &outputs[1], 3);
        self.launch_tiles(kernel, &heads, &out, 5)
    }

    pub(super) fn attention_backward(
        &mut self,
        options: Attention,
        inputs: &[View],
        outputs: &[View],
    ) -> Result<()> {
        let heads = self.heads(options, &inputs[3..])?;
        let (grad, out) = (self.readable_rows(&inputs[0])?, self.readable_rows(&inputs[1])?);
        let [dq, dk, dv] = [0, 1, 2].map(|i| self.writable_rows(&outputs[i]));
        let logsumexp = &inputs[2];
        let delta = self.scratch(DType::F32, Layout::contiguous(logsumexp.shape()));

        let mut queries = kernel!(self, "attention_tiles" + ["attention_queries"]);
        queries.args.array("out", &out, 4).array("dq", &dq, 4);
        let mut keys = kernel!(self, "attention_tiles" + ["attention_keys"]);
        keys.args.array("dk", &dk, 4).array("dv", &dv, 4);
        for (mut kernel, owned) in [(queries, &dq), (keys, &dk)] {
            kernel
                .args
                .array("grad", &grad, 4)
                .array("logsumexp", logsumexp, 3)
                .array("delta", &delta, 3);
            self.launch_tiles(kernel, &heads, owned, 6)?;
        }
        Ok(())
    }

    fn heads(&mut self, options: Attention, inputs: &[View]) -> Result<Heads> {
        let (q, k, v) = (&inputs[0], &inputs[1], &inputs[2]);
        if q.dtype.size() != 2 || self.target.architecture < 80 {
            return Err(declined("attention", "but for f16 and bf16, on sm_80 and later"));
        }
        if [q, v].iter().any(|x| x.shape()[3] > DEPTH || !x.shape()[3].is_multiple_of(8)) {
            return Err(declined("attention", "but for heads of 8, 16 and so on to 128"));
        }
        let qkv = [self.readable_rows(q)?, self.readable_rows(k)?, self.readable_rows(v)?];
        Ok(Heads { options, qkv, mask: inputs.get(3).cloned() })
    }

    fn readable_rows(&mut self, x: &View) -> Result<View> {
        self.readable(x, is_packed(&x.layout, 3, 8), Layout::contiguous(x.shape()))
    }

    fn writable_rows(&mut self, y: &View) -> View {
        self.writable(y, is_packed(&y.layout, 3, 8), Layout::contiguous(y.shape()))
    }

    /// Launches a block for each tile of `owned`, with room for `tiles` in shared memory.
    fn launch_tiles(
        &mut self,
        mut kernel: Kernel,
        heads: &Heads,
        owned: &View,
        tiles: usize,
    ) -> Result<()> {
        let ([q, k, v], mask) = (&heads.qkv, heads.mask.as_ref());
        let depth = q.shape()[3].max(v.shape()[3]).next_multiple_of(16);
        kernel.source.threads = THREADS;
        kernel.shared_bytes = tiles * ROWS * depth.next_multiple_of(64) * q.dtype.size();
        kernel.alias("T", q.dtype).constant("DEPTH", depth).constant("MASKED", mask.is_some());
        kernel.args.array("q", q, 4).array("k", k, 4).array("v", v, 4).array(
            "mask",
            mask.unwrap_or(q),
            4,
        );
        kernel.args.count("heads", q.shape()[1]).count("group", q.shape()[1] / k.shape()[1]);
        kernel.args.count("queries", q.shape()[2]).count("keys", k.shape()[2]);
        kernel.args.count("key_depth", k.shape()[3]).count("value_depth", v.shape()[3]);
        kernel
            .args
            .scalar("scale", heads.options.scale, q.dtype)
            .flag("causal", heads.options.causal);
        let shape = owned.shape();
        self.launch(kernel, shape[0] * shape[1] * shape[2].div_ceil(ROWS) * THREADS)
    }
}
