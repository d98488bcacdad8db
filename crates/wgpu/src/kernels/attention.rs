//! Fused attention and its gradients.

use rushlight_kernel::named::Attention;
use rushlight_kernel::{DType, Reduction, Result, Spec};

use super::lines::{Items, Lines, define_term, writing};
use crate::plan::{Axes, Operand, Plan};
use crate::shader::{File, Shader};

const TILE: usize = 32;
const THREADS: usize = 64;

/// A head of any batch, a row and a column.
const HEADS: Axes = &[&[0, 1], &[2], &[3]];
const STATISTIC: Axes = &[&[0, 1], &[2]];

const SET_RESULT: &str =
    "fn set_result(operand: u32, head: u32, row: u32, column: u32, value: f32)";

/// Whether to take a call on `q`, `k` and `v`. Wider heads would not fit in registers. The few
/// queries of decoding would leave tiles empty and most of the GPU idle, whereas the products of
/// the decomposition spread over the keys.
pub fn suits(inputs: &[Spec]) -> bool {
    let (q, v) = (&inputs[0].layout.shape, &inputs[2].layout.shape);
    inputs[0].dtype != DType::F64 && q[3].max(v[3]) <= 128 && q[2] >= 4
}

/// Runs a kernel on tiles of the rows of `owned`. `inputs` are `q`, `k`, `v` and perhaps the mask.
fn for_tiles(
    shader: &mut Shader,
    plan: &mut Plan,
    options: Attention,
    inputs: &[Operand],
    owned: &Operand,
) -> Result<()> {
    for (name, input) in ["q", "k", "v", "mask"].into_iter().zip(inputs) {
        shader.read(name, &input.view(HEADS));
    }
    if inputs.len() == 3 {
        shader.define("fn mask(head: u32, query: u32, key: u32) -> f32 { return 0.0; }");
    }
    let (q, v, owned) = (inputs[0].shape(), inputs[2].shape(), owned.shape());
    let tiles = owned[2].div_ceil(TILE);
    shader
        .constant("CHUNKS", format!("{}u", q[3].max(v[3]).div_ceil(TILE)))
        .scalar("scale", options.scale, DType::F32)
        .params([("queries", q[2]), ("keys", v[2]), ("key_width", q[3]), ("value_width", v[3])])
        .params([("sharing", q[1] / v[1]), ("causal", options.causal.into()), ("tiles", tiles)])
        .for_groups(plan, owned[0] * owned[1] * tiles, THREADS)
}

pub fn forward(
    plan: &mut Plan,
    options: Attention,
    inputs: &[Operand],
    outputs: &[Operand],
) -> Result<()> {
    let mut shader = Shader::new(File::Attention, "forward", DType::F32);
    shader
        .write("output", &outputs[0].view(HEADS))
        .write("logsumexp", &outputs[1].view(STATISTIC))
        .define("fn grad(head: u32, row: u32, column: u32) -> f32 { return 0.0; }")
        .define(format!("{SET_RESULT} {{ set_output(head, row, column, value); }}"));
    for_tiles(&mut shader, plan, options, inputs, &inputs[0])
}

pub fn backward(
    plan: &mut Plan,
    options: Attention,
    inputs: &[Operand],
    outputs: &[Operand],
) -> Result<()> {
    // Each query's `grad · out`, which the gradient of a softmax subtracts.
    let delta = plan.scratch(DType::F32, inputs[2].shape())?;
    let [grad, out] = [0, 1].map(|i| inputs[i].view(&[&[0, 1, 2], &[3]]));
    let source = |shader: &mut Shader| {
        define_term(shader.read("grad", &grad).read("out", &out), "grad(line, at) * out(line, at)");
        Ok(())
    };
    let sink = writing(Items::values(delta.view(&[&[0, 1, 2], &[]])));
    Lines::of(&grad, Reduction::Sum, DType::F32).reduce(plan, &source, &sink)?;

    let start = |entry| {
        let mut shader = Shader::new(File::Attention, entry, DType::F32);
        shader
            .read("grad", &inputs[0].view(HEADS))
            .read("logsumexp", &inputs[2].view(STATISTIC))
            .read("delta", &delta.view(STATISTIC));
        shader
    };
    let mut shader = start("query_gradient");
    shader
        .write("dq", &outputs[0].view(HEADS))
        .define(format!("{SET_RESULT} {{ set_dq(head, row, column, value); }}"));
    for_tiles(&mut shader, plan, options, &inputs[3..], &outputs[0])?;

    let mut shader = start("key_and_value_gradients");
    shader.write("dk", &outputs[1].view(HEADS)).write("dv", &outputs[2].view(HEADS)).define(
        format!(
            "{SET_RESULT} {{ if operand == KEY {{ set_dk(head, row, column, value); }} \
         else {{ set_dv(head, row, column, value); }} }}"
        ),
    );
    for_tiles(&mut shader, plan, options, &inputs[3..], &outputs[1])
}
