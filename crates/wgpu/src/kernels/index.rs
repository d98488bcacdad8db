//! Gather, scatter, write-slice and fold.

use rushlight_kernel::op::{Background, WriteSlice};
use rushlight_kernel::{DType, Reduction, Result};

use super::lines::define_combine;
use super::{map, sort};
use crate::plan::{Operand, Plan};
use crate::shader::{File, Shader};

pub fn gather(plan: &mut Plan, dim: usize, inputs: &[Operand], output: &Operand) -> Result<()> {
    let (source, axes) = (&inputs[0], &[&output.layout.order()[..]]);
    let (size, stride) = (source.shape()[dim], source.layout.strides[dim]);
    // The first of each line, seen in the output's shape.
    let mut first = source.layout.clone();
    (first.shape[dim], first.strides[dim]) = (output.shape()[dim], 0);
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
    let (checked, sorted) = (scratch()?, [scratch()?, scratch()?]);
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
    let (base, source, length) = (&inputs[0], &inputs[2], inputs[2].shape()[dim]);
    if length == 0 {
        return map::copy(plan, base, output);
    }
    let [sorted, sorted_from] = sort_indices(plan, dim, &inputs[1], output.shape()[dim])?;
    let axes: &[&[usize]] = &[&output.beside(dim), &[dim]];
    let (view, dtype) = (output.view(axes), output.dtype);
    let (lines, along) = (view.size(0), view.nearer(1, 0));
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
            .params([("length", length), ("span", span)]);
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
    let pieces = &inputs[usize::from(write.background == Background::Input)..];
    let (size, stride) = write.shift.map_or((1, 0), |shift| (shift.size, shift.stride));
    for (region, piece) in write.regions.iter().zip(pieces) {
        let axes = &[&region.order()[..]];
        let place = output.with_layout(region.clone()).view(axes).and_axis(size, stride as isize);
        let mut shader = Shader::new(File::Index, "write_piece", output.dtype);
        match write.shift {
            Some(_) => shader.read("shift", &pieces[write.regions.len()].view(&[])),
            None => shader.define("fn shift() -> int64 { return int64(); }"),
        };
        let value = if write.add { "add_T(region(i, by), value)" } else { "value" };
        shader
            .read("piece", &piece.view(axes))
            .read("region", &place)
            .write("region", &place)
            .define(format!("fn put(i: u32, by: u32, value: T) {{ set_region(i, by, {value}); }}"))
            .params([("size", size)])
            .for_each(plan, region.numel())?;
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
    let (lines, last) = (output.beside(dim), output.layout.rank());
    let (view, reach) = (output.view(&[&lines, &[dim]]), (input.shape()[last] - 1) * dilation + 1);
    Shader::new(File::Index, "fold", output.dtype)
        .read("source", &input.view(&[&lines, &[dim], &[last]]))
        .write("output", &view)
        .params([("step", step), ("dilation", dilation), ("reach", reach)])
        .params([("windows", input.shape()[dim])])
        .for_grid(plan, [view.size(0), view.size(1)], view.nearer(1, 0))
}
