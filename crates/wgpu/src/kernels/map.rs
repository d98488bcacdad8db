//! Maps, and the copies and fills that other kernels start from.

use std::slice::from_ref;

use rushlight_kernel::program::Builder;
use rushlight_kernel::{DType, Map, Result, Scalar};

use crate::plan::{Operand, Plan};
use crate::shader::{Access, File, Shader, THREADS, VISIT};

/// The most maps of a batch in one dispatch. Each adds a copy of the program to its shader.
const MOST_TOGETHER: usize = 4;

/// The inputs and outputs of one map of a batch.
type Operands<'a> = (&'a [Operand], &'a [Operand]);

fn fills_gpu(plan: &Plan, length: usize) -> bool {
    length >= plan.abilities.busy * THREADS
}

pub fn batch(plan: &mut Plan, map: &Map, inputs: &[Operand], outputs: &[Operand]) -> Result<()> {
    let width = map.program.inputs;
    let mut small = Vec::new();
    for (number, outputs) in outputs.chunks(map.program.outputs.len()).enumerate() {
        let inputs = &inputs[number * width..][..width];
        let whole_words = outputs.iter().all(|output| output.dtype.size() >= 4);
        let one_page = |x: &Operand| plan.sizes[x.slot] <= plan.abilities.page;
        if whole_words
            && !fills_gpu(plan, outputs[0].layout.numel())
            && inputs.iter().chain(outputs).all(one_page)
        {
            small.push((inputs, outputs));
        } else {
            single(plan, map, inputs, outputs)?;
        }
    }
    let bindable = plan.abilities.bindings / (width + map.program.outputs.len());
    small.chunks(bindable.clamp(1, MOST_TOGETHER)).try_for_each(|members| match *members {
        [(inputs, outputs)] => single(plan, map, inputs, outputs),
        _ => together(plan, map, members),
    })
}

/// Runs several maps in one dispatch, whose threads are dealt out to them in turn.
fn together(plan: &mut Plan, map: &Map, members: &[Operands]) -> Result<()> {
    let mut shader = Shader::new(File::Map, "maps", DType::F32);
    let mut body = String::new();
    let mut count = 0;
    for (i, &(inputs, outputs)) in members.iter().enumerate() {
        let layout = &outputs[0].layout;
        shader
            .apply(&format!("apply{i}"), map, (inputs, outputs), &[&layout.order()], Access::Owned)?
            .params([(&format!("length{i}"), layout.numel())]);
        body += &format!("if at < p.length{i} {{ apply{i}(at); return; }} at -= p.length{i}; ");
        count += layout.numel();
    }
    shader.define(format!("fn maps(i: u32) {{ var at = i; {body}}}")).for_each(plan, count)
}

fn single(plan: &mut Plan, map: &Map, inputs: &[Operand], outputs: &[Operand]) -> Result<()> {
    let narrowest = outputs.iter().min_by_key(|output| output.dtype.size()).expect("an output");
    let layout = &narrowest.layout;
    let length = narrowest.layout.numel();
    let axes = &[&layout.order()[..]];
    // Quads make a quarter as many threads, which pays once there are enough to fill the GPU.
    if length.is_multiple_of(4) && fills_gpu(plan, length) {
        return Shader::new(File::Map, "map_quad", DType::F32)
            .apply_quads(map, (inputs, outputs), axes)?
            .working(4 * VISIT)
            .for_each(plan, length / 4);
    }
    let aligned = outputs.iter().all(|x| x.dtype.size() >= 4 || x.layout.matches(layout));
    let (run, access) = if aligned {
        (4usize.div_ceil(narrowest.dtype.size()), Access::Owned)
    } else {
        (1, Access::Shared)
    };
    Shader::new(File::Map, "map", DType::F32)
        .apply("apply", map, (inputs, outputs), axes, access)?
        .constant("RUN", format!("{run}u"))
        .params([("length", length)])
        .working(run * VISIT)
        .for_each(plan, length.div_ceil(run))
}

/// Does nothing if the output is already in place.
pub fn copy(plan: &mut Plan, input: &Operand, output: &Operand) -> Result<()> {
    if input.slot == output.slot {
        return Ok(());
    }
    single(plan, &Map::identity(input.dtype), from_ref(input), from_ref(output))
}

pub fn zero(plan: &mut Plan, output: &Operand) -> Result<()> {
    let builder = Builder::default();
    let program = builder.finish([builder.constant(Scalar::Int(0), output.dtype)]);
    single(plan, &program.into(), &[], from_ref(output))
}
