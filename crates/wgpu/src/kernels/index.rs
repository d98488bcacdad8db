//! Gather, scatter, write-slice and fold.

use rushlight_kernel::op::{Background, WriteSlice};
use rushlight_kernel::{DType, Layout, Reduction, Result};

use super::lines::define_combine;
use super::{map, sort};
use crate::plan::{Operand, Plan};
use crate::shader::{File, Shader, VISIT};

/// The most pieces that one dispatch writes. Each adds a branch to its shader.
const MOST_PIECES: usize = 4;

pub fn gather(plan: &mut Plan, dim: usize, inputs: &[Operand], output: &Operand) -> Result<()> {
    let source = &inputs[0];
    let axes = &[&output.layout.order()[..]];
    let size = source.shape()[dim];
    let stride = source.layout.strides[dim];
    // The first of each line, seen in the output's shape.
    let mut first = source.layout.clone();
    first.shape[dim] = output.shape()[dim];
    first.strides[dim] = 0;
    Shader::new(File::Index, "gather", output.dtype)
        .read("source", &source.with_layout(first).view(axes).and_axis(size, stride))
        .read("indices", &inputs[1].view(axes))
        .write("output", &output.view(axes))
        .params([("size", size)])
        .for_each(plan, output.layout.numel())
}

/// The sorted indices of each line, and where each came from, in the shape of `index`. Lines
/// that are broadcast from one, as those of an embedding's gradient are, are sorted once.
fn sort_indices(plan: &mut Plan, dim: usize, index: &Operand, size: usize) -> Result<[Operand; 2]> {
    let mut distinct = index.layout.clone();
    for other in index.beside(dim).into_iter().filter(|&other| index.layout.strides[other] == 0) {
        distinct.shape[other] = 1;
    }
    let mut scratch = || plan.scratch(DType::I32, &distinct.shape);
    let checked = scratch()?;
    let sorted = [scratch()?, scratch()?];
    let axes = &[&checked.layout.order()[..]];
    Shader::new(File::Index, "check_indices", DType::I64)
        .read("indices", &index.with_layout(distinct).view(axes))
        .write("checked", &checked.view(axes))
        .params([("size", size)])
        .for_each(plan, checked.layout.numel())?;
    sort::sort(plan, dim, false, &checked, &sorted)?;
    Ok(sorted.map(|operand| operand.with_layout(operand.layout.expand(index.shape()))))
}

pub fn scatter(
    plan: &mut Plan,
    dim: usize,
    reduction: Option<Reduction>,
    inputs: &[Operand],
    output: &Operand,
) -> Result<()> {
    let base = &inputs[0];
    let source = &inputs[2];
    let length = inputs[2].shape()[dim];
    if length == 0 {
        return map::copy(plan, base, output);
    }
    let [sorted, sorted_from] = sort_indices(plan, dim, &inputs[1], output.shape()[dim])?;
    let axes: &[&[usize]] = &[&output.beside(dim), &[dim]];
    let view = output.view(axes);
    let dtype = output.dtype;
    let lines = view.size(0);
    let along = view.nearer(1, 0);
    // However the indices crowd, no thread combines more than a few times this many.
    let span = length.isqrt().max(256);
    let start = |entry| {
        let mut shader = Shader::new(File::Index, entry, dtype);
        match reduction {
            Some(reduction) => define_combine(&mut shader, reduction, dtype),
            None => _ = shader.define("fn combine(a: T, b: T) -> T { return b; }"),
        }
        shader
            .read("sorted", &sorted.view(axes))
            .read("sorted_from", &sorted_from.view(axes))
            .read("source", &source.view(axes))
            .params([("length", length), ("span", span)])
            .working((length.ilog2() as usize + length / output.shape()[dim].max(1)) * VISIT);
        shader
    };

    let mut shader = start("scatter");
    if length >= span {
        let blocks = plan.scratch(dtype.widened(), &[lines, length / span])?.whole();
        start("block_totals").write("blocks", &blocks).for_grid(
            plan,
            [lines, length / span],
            along,
        )?;
        shader.read("blocks", &blocks);
    } else {
        shader.define("fn blocks(line: u32, block: u32) -> T { return T(); }");
    }
    shader
        .constant("OVERWRITES", reduction.is_none())
        .read("base", &base.view(axes))
        .write("output", &view)
        .for_grid(plan, [lines, view.size(1)], along)
}

pub fn write_slice(
    plan: &mut Plan,
    write: &WriteSlice,
    inputs: &[Operand],
    output: &Operand,
) -> Result<()> {
    match write.background {
        Background::Input => map::copy(plan, &inputs[0], output)?,
        Background::Zeros => map::zero(plan, output)?,
        Background::Covered => {}
    }
    let inputs = &inputs[usize::from(write.background == Background::Input)..];
    let mut pieces: Vec<_> = write.regions.iter().zip(inputs).collect();
    pieces.retain(|(region, _)| region.numel() > 0);
    let (size, stride) = write.shift.map_or((1, 0), |shift| (shift.size, shift.stride));
    let start = |entry| {
        let mut shader = Shader::new(File::Index, entry, output.dtype);
        match write.shift {
            Some(_) => shader.read("shift", &inputs[write.regions.len()].view(&[])),
            None => shader.define("fn shift() -> int64 { return int64(); }"),
        };
        shader.params([("size", size)]);
        shader
    };
    if pieces.is_empty() && write.shift.is_some() {
        return start("check_shift").for_each(plan, 1);
    }

    // Pieces that cover the output with nothing to spare cannot overlap, so their order is free.
    let elements: usize = pieces.iter().map(|(region, _)| region.numel()).sum();
    let disjoint = write.background == Background::Covered && elements == output.layout.numel();
    let most_together = plan.abilities.bindings.saturating_sub(2).clamp(1, MOST_PIECES);
    for together in pieces.chunks(if disjoint { most_together } else { 1 }) {
        let mut shader = start("write_piece");
        let place = |region: &Layout| {
            let view = output.with_layout(region.clone()).view(&[&region.order()]);
            view.and_axis(size, stride as isize)
        };
        let mut body = String::new();
        for (i, &(region, piece)) in together.iter().enumerate() {
            let name = format!("region{i}");
            let mut value = format!("piece{i}(at)");
            if write.add {
                shader.read(&name, &place(region));
                value = format!("add_T({name}(at, by), {value})");
            }
            shader
                .read(&format!("piece{i}"), &piece.view(&[&region.order()]))
                .write(&name, &place(region))
                .params([(&format!("length{i}"), region.numel())]);
            body += &format!(
                "if at < p.length{i} {{ set_{name}(at, by, {value}); return; }} at -= p.length{i}; "
            );
        }
        let count = together.iter().map(|(region, _)| region.numel()).sum();
        shader.define(format!("fn put(i: u32, by: u32) {{ var at = i; {body}}}"));
        shader.for_each(plan, count)?;
    }
    Ok(())
}

pub fn fold(
    plan: &mut Plan,
    dim: usize,
    [step, dilation]: [usize; 2],
    input: &Operand,
    output: &Operand,
) -> Result<()> {
    if input.layout.numel() == 0 {
        return map::zero(plan, output);
    }
    let lines = output.beside(dim);
    let last = output.layout.rank();
    let view = output.view(&[&lines, &[dim]]);
    let reach = (input.shape()[last] - 1) * dilation + 1;
    Shader::new(File::Index, "fold", output.dtype)
        .read("source", &input.view(&[&lines, &[dim], &[last]]))
        .write("output", &view)
        .params([("step", step), ("dilation", dilation), ("reach", reach)])
        .params([("windows", input.shape()[dim])])
        .working(reach.div_ceil(step) * VISIT)
        .for_grid(plan, [view.size(0), view.size(1)], view.nearer(1, 0))
}
