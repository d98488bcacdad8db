//! Attention for a few queries, whose keys are split among blocks. Memory bounds it, so it needs no
//! tensor cores, and serves f32 and sm_75 too.

use rushlight_kernel::attention::{Attention, Inputs};
use rushlight_kernel::{DType, Layout, Result};

use super::kernel::kernel;
use super::view::is_packed;
use super::{Planner, TICKETS, View};

/// As in `kernels/split_attention.cu`: the size of a block, the features that a lane holds, the
/// keys that it has in flight, and the size of `Mixed`.
const THREADS: usize = 128;
const OCTET: usize = 8;
const TURNS: usize = 4;
const MIXED_BYTES: usize = 12;

/// Each query reads the keys for itself, so for more of them a tile on the tensor cores is better.
const MAX_QUERIES: usize = 4;
/// A warp holds a key.
const MAX_DEPTH: usize = 32 * OCTET;
/// The heads of a block, each of which takes about twenty registers.
const MAX_HEADS: usize = 4;
/// The features of a block's heads. Their parts from each warp take half of the 48 KiB of shared
/// memory that a kernel may declare.
const MAX_FEATURES: usize = 512;
/// Merging waits for memory about this many times, so no block is given fewer tiles of keys.
const LEAST_TILES: usize = 2;
/// One block merges the parts one after another.
const MAX_SPLITS: usize = 64;
/// The blocks that one multiprocessor should have, to hide the wait for memory.
const BLOCKS_EACH: usize = 4;

pub fn suits(options: Attention, inputs: &[View]) -> bool {
    let Inputs { q, v, .. } = options.inputs(inputs);
    let fits = |x: &View| x.shape()[3] <= MAX_DEPTH && x.shape()[3].is_multiple_of(OCTET);
    q.shape()[2] <= MAX_QUERIES && q.dtype != DType::F64 && !options.drops() && fits(q) && fits(v)
}

impl Planner<'_> {
    pub(super) fn split_attention(
        &mut self,
        options: Attention,
        inputs: &[View],
        outputs: &[View],
    ) -> Result<()> {
        let Inputs { q, k, v, bias, padding, sinks, start, .. } = options.inputs(inputs);
        let batch = q.shape()[0];
        let heads = q.shape()[1];
        let queries = q.shape()[2];
        let keys = k.shape()[2];
        let group = heads / k.shape()[1];
        let lanes = (q.shape()[3].max(v.shape()[3]) / OCTET).next_power_of_two();
        let most_heads = MAX_HEADS.min(MAX_FEATURES / (lanes * OCTET));
        let together = (1..=most_heads).rfind(|&count| group.is_multiple_of(count)).unwrap_or(1);
        let units = batch * heads / together * queries;

        let [behind, ahead] = options.reach(queries + keys);
        let least_keys = LEAST_TILES * TURNS * THREADS / lanes;
        let most_splits = (self.target.processors * BLOCKS_EACH).min(TICKETS) / units;
        let useful = keys.min(behind + ahead + 1).div_ceil(least_keys);
        let splits = useful.min(most_splits).clamp(1, MAX_SPLITS);
        let parts = if splits > 1 { units * splits * together * lanes * OCTET } else { 0 };
        let parts = self.scratch_bytes(parts * MIXED_BYTES);

        let mut kernel = kernel!(self, ["split_attention"]);
        kernel.source.threads = THREADS;
        kernel.alias("T", q.dtype).constant("LANES", lanes).constant("HEADS", together);
        kernel.constant("MASKED", options.bias || options.padding);
        let args = &mut kernel.args;
        for (name, x) in [("q", q), ("k", k), ("v", v)] {
            let is_readable = is_packed(&x.layout, 3, OCTET);
            args.array(name, &self.readable(x, is_readable, Layout::contiguous(x.shape()))?, 4);
        }
        // An operand that is missing is given as something of its type, and is never read.
        let or_unused = |x: Option<&View>, dtype| x.cloned().unwrap_or(View { dtype, ..q.clone() });
        args.array("bias", &or_unused(bias, q.dtype), 4);
        args.array("padding", &or_unused(padding, q.dtype), 2);
        args.array("sinks", &or_unused(sinks, DType::F32), 3);
        args.array("start", &or_unused(start, DType::I64), 1);
        args.flag("has_bias", options.bias).flag("has_padding", options.padding);
        args.flag("has_sinks", options.sinks).flag("has_start", options.start);
        args.array("out", &outputs[0], 4).array("logsumexp", &outputs[1], 3);
        args.count("heads", heads).count("group", group).count("queries", queries);
        args.count("key_depth", k.shape()[3]).count("value_depth", v.shape()[3]);
        args.count("keys", keys).count("behind", behind).count("ahead", ahead);
        args.count("splits", splits).count("least_keys", least_keys).pointer("parts", &parts);
        args.scalar("scale", options.scale, DType::F32);
        self.launch(kernel, units * splits * THREADS)
    }
}
