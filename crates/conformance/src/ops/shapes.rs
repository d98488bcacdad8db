//! Making, rearranging, joining and splitting.

use rushlight::{Operand, Result, Tensor};

use crate::args::Args;
use crate::table::table;

table! { |a| -> Vec<Tensor>;
    "arange" => {
        Tensor::arange_as(a.scalar("start"), a.scalar("end"), a.scalar("step"), a.dtype("dtype"))?
    };
    "cat" => Tensor::cat(&a.tensors("tensors"), a.int("dim"))?;
    "chunk" => a.input().chunk(a.size("chunks")?, a.int("dim"))?;
    "expand" => a.input().expand(a.ints("size"))?;
    "eye" => Tensor::eye_as(a.size("n")?, a.size("m")?, a.dtype("dtype"))?;
    "flatten" => a.input().flatten(a.int("start_dim"), a.int("end_dim"))?;
    "flip" => a.input().flip(a.ints("dims"))?;
    "full" => Tensor::full_as(a.ints("size"), a.scalar("fill_value"), a.dtype("dtype"))?;
    "linspace" => {
        Tensor::linspace_as(a.float("start"), a.float("end"), a.size("steps")?, a.dtype("dtype"))?
    };
    "meshgrid" => match a.text("indexing") {
        "xy" => Tensor::meshgrid_xy(&a.tensors("tensors"))?,
        _ => Tensor::meshgrid(&a.tensors("tensors"))?,
    };
    "movedim" => a.input().movedim(a.ints("source"), a.ints("destination"))?;
    "narrow" => a.input().narrow(a.int("dim"), a.int("start"), a.size("length")?)?;
    "permute" => a.input().permute(a.ints("dims"))?;
    "repeat" => a.input().repeat(a.ints("repeats"))?;
    "repeat_interleave" => interleave(a, a.int("repeats"))?;
    "repeat_interleave.tensor" => interleave(a, a.tensor("repeats"))?;
    "reshape" => a.input().reshape(a.ints("shape"))?;
    "roll" => match a.maybe("dims", Args::ints) {
        Some(dims) => a.input().roll(a.ints("shifts"), dims)?,
        None => a.input().roll(a.ints("shifts"), ..)?,
    };
    "select" => a.input().select(a.int("dim"), a.int("index"))?;
    "split" => a.input().split(a.size("split_size")?, a.int("dim"))?;
    "split.sizes" => a.input().split_with_sizes(&a.sizes("split_sizes")?, a.int("dim"))?;
    "squeeze" => a.input().squeeze(&*a.dims())?;
    "stack" => Tensor::stack(&a.tensors("tensors"), a.int("dim"))?;
    "tile" => a.input().tile(a.ints("dims"))?;
    "transpose" => a.input().transpose(a.int("dim0"), a.int("dim1"))?;
    "unbind" => a.input().unbind(a.int("dim"))?;
    "unflatten" => a.input().unflatten(a.int("dim"), a.ints("sizes"))?;
    "unfold" => a.input().unfold(a.int("dimension"), a.size("size")?, a.size("step")?)?;
    "unsqueeze" => a.input().unsqueeze(a.int("dim"))?;
}

fn interleave(a: &Args, repeats: impl Operand) -> Result<Tensor> {
    match a.maybe("dim", Args::int) {
        Some(dim) => a.input().repeat_interleave(repeats, dim),
        None => a.input().flatten(0, -1)?.repeat_interleave(repeats, 0),
    }
}
