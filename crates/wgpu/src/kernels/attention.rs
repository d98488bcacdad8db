//! Fused attention and its gradients.

use rushlight_kernel::attention::{Attention, Gradients, Inputs};
use rushlight_kernel::{DType, Reduction, Result, Spec};

use super::lines::{Items, Lines, define_term, writing};
use crate::plan::{Axes, Operand, Plan};
use crate::shader::{File, Shader, VISIT};

const TILE: usize = 32;
const THREADS: usize = 64;
/// Wider heads would not fit in registers.
const WIDEST_HEAD: usize = 128;
/// Fewer queries than this would leave tiles empty, and most of the GPU idle.
const FEWEST_TILED: usize = 4;
/// Decoding splits its keys into shares of about this many, but into no more than that many.
const SPLIT_KEYS: usize = 4 * THREADS;
const MOST_SPLITS: usize = 32;

/// A head of any batch, a row and a column.
const HEADS: Axes = &[&[0, 1], &[2], &[3]];
const STATISTIC: Axes = &[&[0, 1], &[2]];

const SET_RESULT: &str =
    "fn set_result(operand: u32, head: u32, row: u32, column: u32, value: f32)";

/// Whether to take a call. For a few queries, the products of the decomposition spread well over
/// the keys; but they go through all of them, whatever a cache holds or a window shows.
pub fn suits(options: &Attention, inputs: Inputs<&Spec>) -> bool {
    let q = &inputs.q.layout.shape;
    let v = &inputs.v.layout.shape;
    let skips_keys = options.start || options.window.is_some();
    inputs.q.dtype != DType::F64
        && q[3].max(v[3]) <= WIDEST_HEAD
        && (q[2] >= FEWEST_TILED || skips_keys)
}

/// Defines `name` to read an operand or, if there is none, as a function with this `otherwise`.
fn read_or(shader: &mut Shader, name: &str, x: Option<&Operand>, axes: Axes, otherwise: &str) {
    match x {
        Some(x) => shader.read(name, &x.view(axes)),
        None => shader.define(format!("fn {name}{otherwise}")),
    };
}

fn read_sinks(shader: &mut Shader, sinks: Option<&Operand>) {
    let none = "(head: u32, query: u32) -> f32 { return -infinity_f32(); }";
    read_or(shader, "sink", sinks, STATISTIC, none);
}

/// Starts a kernel that computes scores.
fn scoring(entry: &'static str, options: Attention, inputs: Inputs<&Operand>) -> Shader {
    let mut shader = Shader::new(File::Attention, entry, DType::F32);
    let q = inputs.q.shape();
    let v = inputs.v.shape();
    for (name, input) in [("q", inputs.q), ("k", inputs.k), ("v", inputs.v)] {
        shader.read(name, &input.view(HEADS));
    }
    let bias =
        inputs.bias.map(|bias| bias.with_layout(bias.layout.expand(&[q[0], q[1], q[2], v[2]])));
    let no_bias = "(head: u32, query: u32, key: u32) -> f32 { return 0.0; }";
    read_or(&mut shader, "bias", bias.as_ref(), HEADS, no_bias);
    let no_padding = "(sequence: u32, key: u32) -> f32 { return 0.0; }";
    read_or(&mut shader, "padding", inputs.padding, &[&[0], &[1]], no_padding);
    let no_start = "(sequence: u32) -> int64 { return int64(); }";
    read_or(&mut shader, "cache_start", inputs.start, &[&[0]], no_start);
    read_or(&mut shader, "seed", inputs.seed, &[], "() -> int64 { return int64(); }");

    let [behind, ahead] = options.reach(q[2] + v[2]);
    shader
        .constant("CHUNKS", format!("{}u", q[3].max(v[3]).div_ceil(TILE)))
        .constant("CACHED", options.start)
        .constant("DROPS", options.drops())
        .scalar("scale", options.scale, DType::F32)
        .scalar("gain", options.gain(), DType::F32)
        .params([("queries", q[2]), ("keys", v[2]), ("key_width", q[3]), ("value_width", v[3])])
        .params([("heads", q[1]), ("sharing", q[1] / v[1]), ("behind", behind), ("ahead", ahead)])
        .params([("least_kept", options.least_kept() as usize)]);
    shader
}

/// Roughly the instructions of a thread that takes its tile through some rows of this width.
fn tile_work(rows: usize, width: usize) -> usize {
    // Up to four products, with about three instructions to each multiply-add.
    rows.saturating_mul(12 * width.next_multiple_of(TILE) * TILE / THREADS)
}

/// Runs a kernel on tiles of the rows of `owned`, each of which meets some `others`.
fn for_tiles(shader: &mut Shader, plan: &mut Plan, owned: &Operand, others: usize) -> Result<()> {
    let shape = owned.shape();
    let tiles = shape[2].div_ceil(TILE);
    shader.params([("tiles", tiles)]).working(tile_work(others, shape[3]));
    shader.for_groups(plan, shape[0] * shape[1] * tiles, THREADS)
}

pub fn forward(
    plan: &mut Plan,
    options: Attention,
    inputs: &[Operand],
    outputs: &[Operand],
) -> Result<()> {
    let inputs = options.inputs(inputs);
    let out = &outputs[0];
    let logsumexp = &outputs[1];
    if out.shape()[2] < FEWEST_TILED {
        return decode(plan, options, inputs, out, logsumexp);
    }
    let mut shader = scoring("forward", options, inputs);
    read_sinks(&mut shader, inputs.sinks);
    shader
        .write("output", &out.view(HEADS))
        .write("logsumexp", &logsumexp.view(STATISTIC))
        .define("fn grad(head: u32, row: u32, column: u32) -> f32 { return 0.0; }")
        .define(format!("{SET_RESULT} {{ set_output(head, row, column, value); }}"));
    for_tiles(&mut shader, plan, out, inputs.k.shape()[2])
}

fn decode(
    plan: &mut Plan,
    options: Attention,
    inputs: Inputs<&Operand>,
    out: &Operand,
    logsumexp: &Operand,
) -> Result<()> {
    let queries = out.shape()[2];
    let width = out.shape()[3];
    let keys = inputs.k.shape()[2];
    let rows = logsumexp.layout.numel();
    let [behind, ahead] = options.reach(keys);
    let splits = keys.min(behind + 1 + ahead).div_ceil(SPLIT_KEYS).min(MOST_SPLITS);
    let partial = plan.scratch(DType::F32, &[rows * splits, width + 2])?.whole();

    let mut shader = scoring("decode_split", options, inputs);
    let mut dot = "dot_by_elements";
    if inputs.k.shape()[3].is_multiple_of(4) {
        shader.read_quads("q", &inputs.q.view(HEADS), 2).read_quads("k", &inputs.k.view(HEADS), 2);
        dot = "dot_by_quads";
    }
    let place = "head: u32, query: u32, key: u32";
    shader
        .define(format!("fn query_by_key({place}) -> f32 {{ return {dot}(head, query, key); }}"))
        .write("partial", &partial)
        .params([("splits", splits)])
        .working(keys.div_ceil(splits * THREADS) * width * VISIT);
    shader.for_groups(plan, rows * splits, THREADS)?;

    let mut shader = Shader::new(File::Attention, "join_splits", DType::F32);
    read_sinks(&mut shader, inputs.sinks);
    shader
        .read("partial", &partial)
        .write("output", &out.view(HEADS))
        .write("logsumexp", &logsumexp.view(STATISTIC))
        .params([("splits", splits), ("queries", queries), ("value_width", width)])
        .for_grid(plan, [rows, width], true)
}

pub fn backward(
    plan: &mut Plan,
    options: Attention,
    inputs: &[Operand],
    outputs: &[Operand],
) -> Result<()> {
    let (saved, inputs) = options.backward_inputs(inputs);
    let Gradients { dq, dk, dv, dsinks, dbias } = options.gradients(outputs);

    // Each query's `grad · out`, which the gradient of a softmax subtracts.
    let delta = plan.scratch(DType::F32, saved.logsumexp.shape())?;
    let [grad, out] = [saved.grad, saved.out].map(|x| x.view(&[&[0, 1, 2], &[3]]));
    let source = |shader: &mut Shader| {
        define_term(shader.read("grad", &grad).read("out", &out), "grad(line, at) * out(line, at)");
        Ok(())
    };
    let sink = writing(Items::values(delta.view(&[&[0, 1, 2], &[]])));
    Lines::of(&grad, Reduction::Sum, DType::F32).reduce(plan, &source, &sink)?;

    let start = |entry| {
        let mut shader = scoring(entry, options, inputs);
        shader
            .read("grad", &saved.grad.view(HEADS))
            .read("logsumexp", &saved.logsumexp.view(STATISTIC))
            .read("delta", &delta.view(STATISTIC));
        shader
    };
    let mut shader = start("query_gradient");
    read_sinks(&mut shader, inputs.sinks);
    match dsinks {
        Some(dsinks) => shader.write("dsinks", &dsinks.view(STATISTIC)),
        None => shader.define("fn set_dsinks(head: u32, query: u32, value: f32) {}"),
    };
    shader
        .write("dq", &dq.view(HEADS))
        .define(format!("{SET_RESULT} {{ set_dq(head, row, column, value); }}"));
    for_tiles(&mut shader, plan, dq, dk.shape()[2])?;

    let mut shader = start("key_and_value_gradients");
    shader.write("dk", &dk.view(HEADS)).write("dv", &dv.view(HEADS)).define(format!(
        "{SET_RESULT} {{ if operand == KEY {{ set_dk(head, row, column, value); }} \
         else {{ set_dv(head, row, column, value); }} }}"
    ));
    let sharing = dq.shape()[1] / dk.shape()[1];
    for_tiles(&mut shader, plan, dk, sharing * dq.shape()[2])?;

    let Some(dbias) = dbias else { return Ok(()) };
    let shape = dbias.shape();
    let tiles = shape[3].div_ceil(TILE);
    let summed = saved.logsumexp.layout.numel() / (shape[0] * shape[1] * shape[2]);
    start("bias_gradient")
        .working(tile_work(summed * shape[2].min(TILE), dq.shape()[3]))
        .write("dbias", &dbias.view(HEADS))
        .params([("tiles", tiles), ("sequences", dq.shape()[0]), ("bias_sequences", shape[0])])
        .params([("bias_heads", shape[1]), ("bias_queries", shape[2])])
        .for_groups(plan, shape[0] * shape[1] * shape[2].div_ceil(TILE) * tiles, THREADS)
}
