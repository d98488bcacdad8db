//! The nine kernels as plain loops. Totals are kept in f64 and rounded once, as they are stored.

use alloc::format;
use alloc::vec::Vec;
use core::cmp::Ordering;

use super::Array;
use crate::op::{Background, WriteSlice};
use crate::program::Binary;
use crate::{Error, Layout, Map, Op, Reduction, Result, Scalar, Shape, host};

pub(super) fn run(op: &Op, inputs: &[Array], outputs: &mut [Array]) -> Result<()> {
    match *op {
        Op::Map(ref map) => {
            let width = map.program.inputs;
            for (group, outputs) in outputs.chunks_mut(map.program.outputs.len()).enumerate() {
                elementwise(map, |_| Ok(None), &inputs[group * width..][..width], outputs)?;
            }
            Ok(())
        }
        Op::Reduce(reduction, ref map) => reduce(reduction, map, inputs, outputs),
        Op::Scan { reduction, dim } => scan(reduction, dim, &inputs[0], &mut outputs[0]),
        Op::Matmul(ref epilogue) => {
            let product = |index: &[usize]| dot(&inputs[0], &inputs[1], index).map(Some);
            elementwise(epilogue, product, &inputs[2..], outputs)
        }
        Op::Gather { dim } => gather(dim, &inputs[0], &inputs[1], &mut outputs[0]),
        Op::Scatter { dim, reduction } => scatter(dim, reduction, inputs, &mut outputs[0]),
        Op::WriteSlice(ref write) => write_slice(write, inputs, &mut outputs[0]),
        Op::Sort { dim, descending } => sort(dim, descending, &inputs[0], outputs),
        Op::Fold { dim, step, dilation } => fold(dim, step, dilation, &inputs[0], &mut outputs[0]),
        Op::Named(ref named) => Err(Error::Unsupported(format!("no kernel for {}", named.name()))),
    }
}

/// Visits each index of `shape` in row-major order, until a visit fails.
fn each(shape: &[usize], mut visit: impl FnMut(&[usize]) -> Result<()>) -> Result<()> {
    let mut result = Ok(());
    Layout::contiguous(shape).for_each_index(|index| {
        if result.is_ok() {
            result = visit(index);
        }
    });
    result
}

/// `index`, with another position along `dim`.
fn with(index: &[usize], dim: usize, position: usize) -> Shape {
    let mut index = Shape::from_slice(index);
    index[dim] = position;
    index
}

fn evaluate(map: &Map, first: Option<Scalar>, rest: &[Array], at: &[usize]) -> Result<Vec<Scalar>> {
    let inputs: Vec<_> = first.into_iter().chain(rest.iter().map(|x| x.get(at))).collect();
    let counters: Vec<_> = map.counters.iter().map(|layout| layout.address(at) as i64).collect();
    map.program.evaluate(&inputs, &counters)
}

/// A map, or an epilogue if `product` gives its first input.
fn elementwise(
    map: &Map,
    product: impl Fn(&[usize]) -> Result<Option<Scalar>>,
    inputs: &[Array],
    outputs: &mut [Array],
) -> Result<()> {
    each(&outputs[0].layout.shape.clone(), |index| {
        let results = evaluate(map, product(index)?, inputs, index)?;
        for (output, result) in outputs.iter_mut().zip(results) {
            *output.at(index) = result;
        }
        Ok(())
    })
}

fn dot(a: &Array, b: &Array, index: &[usize]) -> Result<Scalar> {
    let last = index.len() - 1;
    let mut total = Reduction::Sum.identity(a.dtype);
    for k in 0..a.layout.shape[last] {
        let left = a.get(&with(index, last, k));
        let right = b.get(&with(index, last - 1, k));
        total = Binary::Add.evaluate(total, Binary::Mul.evaluate(left, right)?)?;
    }
    Ok(total)
}

/// A total order in which NaN is the greatest.
fn order(a: Scalar, b: Scalar) -> Ordering {
    match (a, b) {
        (Scalar::Float(a), Scalar::Float(b)) => {
            a.partial_cmp(&b).unwrap_or(a.is_nan().cmp(&b.is_nan()))
        }
        _ => a.to_i64().cmp(&b.to_i64()),
    }
}

fn reduce(reduction: Reduction, map: &Map, inputs: &[Array], outputs: &mut [Array]) -> Result<()> {
    let kept = outputs[0].layout.shape.clone();
    let sizes = inputs[0].layout.shape.iter().zip(&kept);
    let reduced: Shape = sizes.map(|(&all, &kept)| if kept == 1 { all } else { 1 }).collect();
    each(&kept, |outer| {
        // For each output, the total so far, and the position that last changed it.
        let identity = |output| (reduction.identity(map.program.output_dtype(output)), 0usize);
        let mut totals: Vec<_> = (0..outputs.len()).map(identity).collect();
        let mut position = 0;
        each(&reduced, |inner| {
            let index: Shape = outer.iter().zip(inner).map(|(a, b)| a + b).collect();
            let values = evaluate(map, None, inputs, &index)?;
            for ((total, winner), value) in totals.iter_mut().zip(values) {
                let combined = reduction.combine().evaluate(*total, value)?;
                if order(combined, *total).is_ne() {
                    *winner = position;
                }
                *total = combined;
            }
            position += 1;
            Ok(())
        })?;
        for (output, (total, winner)) in outputs.iter_mut().zip(totals) {
            *output.at(outer) = if reduction.gives_position() { winner.into() } else { total };
        }
        Ok(())
    })
}

fn scan(reduction: Reduction, dim: usize, input: &Array, output: &mut Array) -> Result<()> {
    each(&with(&input.layout.shape, dim, 1), |line| {
        let mut total = reduction.identity(input.dtype);
        let mut best = 0usize;
        for position in 0..input.layout.shape[dim] {
            let index = with(line, dim, position);
            total = reduction.combine().evaluate(total, input.get(&index))?;
            if order(total, input.get(&index)).is_eq() {
                best = position;
            }
            *output.at(&index) = if reduction.gives_position() { best.into() } else { total };
        }
        Ok(())
    })
}

fn gather(dim: usize, source: &Array, indices: &Array, output: &mut Array) -> Result<()> {
    each(&indices.layout.shape, |index| {
        let position = Error::check_index(indices.get(index).to_i64(), source.layout.shape[dim])?;
        *output.at(index) = source.get(&with(index, dim, position));
        Ok(())
    })
}

fn copy(source: &Array, output: &mut Array) {
    source.layout.for_each_index(|index| *output.at(index) = source.get(index));
}

fn put(place: &mut Scalar, combine: Option<Binary>, value: Scalar) -> Result<()> {
    *place = match combine {
        Some(combine) => combine.evaluate(*place, value)?,
        None => value,
    };
    Ok(())
}

fn scatter(dim: usize, by: Option<Reduction>, inputs: &[Array], output: &mut Array) -> Result<()> {
    let [base, indices, source] = inputs else { unreachable!("a scatter has three inputs") };
    copy(base, output);
    each(&indices.layout.shape, |index| {
        let position = Error::check_index(indices.get(index).to_i64(), base.layout.shape[dim])?;
        put(output.at(&with(index, dim, position)), by.map(Reduction::combine), source.get(index))
    })
}

fn write_slice(write: &WriteSlice, mut inputs: &[Array], output: &mut Array) -> Result<()> {
    if write.background == Background::Input {
        copy(&inputs[0], output);
        inputs = &inputs[1..];
    }
    let mut moved = 0;
    if let Some(shift) = write.shift {
        let amount = &inputs[write.regions.len()];
        let amount = amount.values[amount.layout.offset].to_i64();
        moved = shift.stride * Error::check_index(amount, shift.size)?;
    }
    for (region, piece) in write.regions.iter().zip(inputs) {
        each(&region.shape, |index| {
            let place = &mut output.values[region.address(index) + moved];
            put(place, write.add.then_some(Binary::Add), piece.get(index))
        })?;
    }
    Ok(())
}

fn sort(dim: usize, descending: bool, input: &Array, outputs: &mut [Array]) -> Result<()> {
    each(&with(&input.layout.shape, dim, 1), |line| {
        let value = |position| input.get(&with(line, dim, position));
        let mut positions = host::collect(0..input.layout.shape[dim])?;
        // Ties go by position. A stable sort would allocate, and abort if it could not.
        positions.sort_unstable_by(|&a, &b| {
            let ascending = order(value(a), value(b));
            let by_value = if descending { ascending.reverse() } else { ascending };
            by_value.then(a.cmp(&b))
        });
        for (rank, &position) in positions.iter().enumerate() {
            *outputs[0].at(&with(line, dim, rank)) = value(position);
            *outputs[1].at(&with(line, dim, rank)) = position.into();
        }
        Ok(())
    })
}

fn fold(dim: usize, step: usize, dilation: usize, input: &Array, output: &mut Array) -> Result<()> {
    each(&input.layout.shape, |index| {
        let (within, window) = index.split_last().expect("a dimension for the window");
        let place = with(window, dim, window[dim] * step + within * dilation);
        put(output.at(&place), Some(Binary::Add), input.get(index))
    })
}
