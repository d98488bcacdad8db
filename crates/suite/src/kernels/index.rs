//! The kernels that move elements: gather, scatter and write-slice.

use rushlight_kernel::op::{Background, Shift, WriteSlice};
use rushlight_kernel::{Backend, DType, Layout, Op, Reduction, Spec};

use super::reduce::{combining, operand};
use super::{Terms, accumulating};
use crate::array::{Array, resized};
use crate::case::{Case, family};
use crate::draw::{Draw, Values};
use crate::{Options, Report};

/// An index for each element, or one for each whole row as an embedding has.
fn index(draw: &mut Draw, shape: &[usize], dim: usize, size: usize) -> Array {
    if draw.one_in(2) {
        draw.indices(&resized(&vec![1; shape.len()], dim, shape[dim]), size).expand(shape)
    } else {
        draw.indices(shape, size)
    }
}

/// An input that an output of this spec may be able to overwrite.
fn base(draw: &mut Draw, output: &Spec, values: Values) -> Array {
    let own = draw.view(&output.layout.shape);
    let layout = if draw.one_in(2) { output.layout.clone() } else { own };
    draw.fill(output.dtype, layout, values)
}

/// Lookups of elements and of rows.
pub fn gather(backend: &'static dyn Backend, options: &Options) -> Report {
    family(backend, options, |draw| {
        let (shape, dim) = draw.shape_and_dim();
        let (size, (dtype, values)) = (draw.size(shape[dim] + 5), operand(draw, Reduction::Max, 9));
        let source = draw.array(dtype, &resized(&shape, dim, size), values);
        let inputs = vec![source, index(draw, &shape, dim, size)];
        Case::exact(Op::Gather { dim }, inputs, vec![draw.output(dtype, &shape)])
    })
}

/// Overwriting and each way of combining, with repeated indices and with none.
pub fn scatter(backend: &'static dyn Backend, options: &Options) -> Report {
    use Reduction::{Max, Min, Prod, Sum};
    family(backend, options, |draw| {
        let ways = [None, Some(Sum), Some(Prod), Some(Max), Some(Min), Some(Sum)];
        let reduction = ways[draw.seed as usize % ways.len()];
        let (mut shape, dim) = draw.shape_and_dim();
        let size = draw.size(shape[dim] + 5);
        let by = reduction.unwrap_or(Max);
        if draw.one_in(16) {
            shape[dim] = 0;
        }
        let (dtype, values) = operand(draw, by, shape[dim] + 9);
        let output = draw.output(dtype, &resized(&shape, dim, size));
        let base = base(draw, &output, values);
        let index = index(draw, &shape, dim, size);
        let inputs = vec![base, index, draw.combinable(dtype, &shape, values)];
        combining(Op::Scatter { dim, reduction }, by, shape[dim] + 1, inputs, output)
            .reusing_inputs(draw)
    })
}

/// A view of part of `whole`.
fn region(draw: &mut Draw, whole: &Layout) -> Layout {
    let mut region = whole.clone();
    for (dim, &size) in whole.shape.iter().enumerate() {
        if draw.one_in(2) {
            let start = draw.between(0, size - 1);
            let step = draw.pick(&[1, 1, 2, 3]);
            let most = (size - start).div_ceil(step);
            region = region.slice(dim, start, draw.between(most / 3, most), step);
        }
        if draw.one_in(10) {
            region = region.flip(dim);
        }
    }
    if draw.one_in(6) { region.permute(&draw.order(whole.rank())) } else { region }
}

/// Concatenation, padding, assignment, sums of overlapping pieces, and shifts from the device.
pub fn write_slice(backend: &'static dyn Backend, options: &Options) -> Report {
    family(backend, options, |draw| {
        let (shape, dim) = draw.shape_and_dim();
        let backgrounds = [Background::Input, Background::Zeros, Background::Covered];
        let background = backgrounds[draw.seed as usize % 3];
        let add = background != Background::Covered && draw.one_in(2);
        let (dtype, values) = operand(draw, if add { Reduction::Sum } else { Reduction::Max }, 30);
        let output = draw.output(dtype, &shape);
        let whole = &output.layout;
        let count = draw.pick(&[1, 1, 2, 3, 13]);

        let shifts = background != Background::Covered && draw.one_in(3);
        let size = if shifts { draw.between(1, shape[dim]) } else { 1 };
        let shift = shifts.then_some(Shift { stride: whole.strides[dim] as usize, size });
        let regions: Vec<_> = if background == Background::Covered {
            let mut cuts: Vec<_> = (1..count).map(|_| draw.between(0, shape[dim])).collect();
            cuts.extend([0, shape[dim]]);
            cuts.sort_unstable();
            cuts.windows(2).map(|cut| whole.slice(dim, cut[0], cut[1] - cut[0], 1)).collect()
        } else {
            let reach = whole.slice(dim, 0, shape[dim] - (size - 1), 1);
            (0..count).map(|_| region(draw, &reach)).collect()
        };

        let mut inputs = Vec::new();
        inputs.extend((background == Background::Input).then(|| base(draw, &output, values)));
        inputs.extend(regions.iter().map(|region| draw.array(dtype, &region.shape, values)));
        if shifts {
            let layout = draw.distinct_view(&[]);
            inputs.push(Array::filled(DType::I64, layout, || draw.between(0, size - 1).into()));
        }
        let op = Op::WriteSlice(WriteSlice { background, regions, add, shift });
        let case = if add {
            // Each piece may be rounded to the output's dtype as it is added.
            accumulating(op, inputs, output, Terms::Sum(count), dtype)
        } else {
            Case::exact(op, inputs, vec![output])
        };
        case.reusing_inputs(draw)
    })
}
