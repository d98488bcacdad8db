//! The kernels that work along dimensions: reduce, scan, sort and fold.

use rushlight_kernel::{Backend, DType, Layout, Map, Op, Reduction, Scalar, Spec};

use super::map::{random_counters, random_map};
use super::{Terms, accumulating};
use crate::array::{Array, addresses, resized};
use crate::bounds::{Bounds, Total, exact, through};
use crate::case::{Case, family};
use crate::draw::{Draw, Values};
use crate::{Options, Report};

const REDUCTIONS: [Reduction; 7] = {
    use Reduction::*;
    [Sum, Prod, Max, Min, ArgMax, ArgMin, Sum]
};

/// A dtype that `reduction` is defined on, and values that suit combining `count` of them.
pub fn operand(draw: &mut Draw, reduction: Reduction, count: usize) -> (DType, Values) {
    let arithmetic = matches!(reduction, Reduction::Sum | Reduction::Prod);
    let dtype = draw.dtype(|dtype| !arithmetic || dtype != DType::Bool);
    let extreme =
        if arithmetic && dtype.is_floating_point() { Values::Whole } else { Values::Wide };
    let values = match reduction {
        Reduction::Prod => Values::Factors(count.max(1)),
        _ => draw.pick(&[Values::Moderate, Values::Whole, Values::NonFinite(count / 2), extreme]),
    };
    (dtype, values)
}

/// The case for an op that combines up to `count` elements by `reduction`.
pub fn combining(op: Op, by: Reduction, count: usize, inputs: Vec<Array>, output: Spec) -> Case {
    let kept = output.dtype.widened();
    match by {
        Reduction::Sum => accumulating(op, inputs, output, Terms::Sum(count), kept),
        Reduction::Prod => accumulating(op, inputs, output, Terms::Product(count), kept),
        _ => Case::exact(op, inputs, vec![output]),
    }
}

fn result_dtype(draw: &mut Draw, reduction: Reduction, dtype: DType) -> DType {
    if reduction.gives_position() { DType::I64 } else { draw.pick(&[dtype, dtype.widened()]) }
}

/// Every reduction over any dimensions, sums with a program in front, and very long sums.
pub fn reduce(backend: &'static dyn Backend, options: &Options) -> Report {
    family(backend, options, |draw| {
        if draw.seed % 48 == 5 {
            return long_sum(draw);
        }
        let reduction = REDUCTIONS[draw.seed as usize % REDUCTIONS.len()];
        let mut shape = draw.shape(0);
        let kept: Vec<_> = shape.iter().map(|&size| draw.pick(&[1, 1, size])).collect();
        if matches!(reduction, Reduction::Sum | Reduction::Prod) && draw.one_in(10) {
            kept.iter().position(|&size| size == 1).into_iter().for_each(|dim| shape[dim] = 0);
        }
        let count = shape.iter().product::<usize>() / kept.iter().product::<usize>();
        if reduction == Reduction::Sum && draw.one_in(2) {
            return mapped_sum(draw, &shape, &kept);
        }
        let (dtype, values) = operand(draw, reduction, count);
        let input = draw.combinable(dtype, &shape, values);
        let result = result_dtype(draw, reduction, dtype);
        let op = Op::Reduce(reduction, Map::identity(dtype));
        combining(op, reduction, count, vec![input], draw.output(result, &kept))
    })
}

fn mapped_sum(draw: &mut Draw, shape: &[usize], kept: &[usize]) -> Case {
    let dtypes: Vec<_> = (0..draw.between(1, 3)).map(|_| draw.dtype(|_| true)).collect();
    let inputs: Vec<_> = dtypes.iter().map(|&d| draw.array(d, shape, Values::Moderate)).collect();
    let map = loop {
        let counters = random_counters(draw, shape);
        let results = draw.between(1, 3);
        let map = random_map(draw, &dtypes, counters, results);
        if (0..results).all(|result| map.program.output_dtype(result) != DType::Bool) {
            break map;
        }
    };
    let places = addresses(&Layout::contiguous(kept).expand(shape));
    let mut outputs = Vec::new();
    let mut expected = Vec::new();
    for terms in through(&map, &exact(&inputs), places.len(), &draw.options) {
        let dtype = map.program.output_dtype(outputs.len());
        let mut groups = vec![Vec::new(); kept.iter().product()];
        places.iter().zip(terms).for_each(|(&place, term)| groups[place].push(term));
        expected.push(groups.into_iter().map(|terms| sum(terms, dtype)).collect());
        outputs.push(draw.output(dtype, kept));
    }
    Case::new(Op::Reduce(Reduction::Sum, map), inputs, outputs, expected)
}

fn sum(terms: Vec<Bounds>, dtype: DType) -> Bounds {
    if dtype.is_floating_point() {
        let mut total = Total::default();
        terms.into_iter().for_each(|term| total.add(term));
        return total.bounds(dtype);
    }
    let total = terms.into_iter().try_fold(0i64, |total, term| match term {
        Bounds::Exactly(x) => Some(total.wrapping_add(x.to_i64())),
        _ => None,
    });
    total.map_or(Bounds::Anything, |total| Bounds::Exactly(total.into()))
}

/// Many terms of one sign, along the outer or the inner axis: one running total would drift.
fn long_sum(draw: &mut Draw) -> Case {
    let dim = draw.seed as usize / 48 % 2;
    let count = 4 * draw.options.elements;
    let layout = Layout::contiguous(&resized(&[2, 2], dim, count));
    let input = Array::filled(DType::F32, layout, || Scalar::Float(0.1 + draw.signed() * 0.01));
    let output = Spec::contiguous(DType::F32, &resized(&[2, 2], dim, 1));
    let op = Op::Reduce(Reduction::Sum, Map::identity(DType::F32));
    combining(op, Reduction::Sum, count, vec![input], output)
}

/// Every running reduction, along short and long lines.
pub fn scan(backend: &'static dyn Backend, options: &Options) -> Report {
    family(backend, options, |draw| {
        let reduction = REDUCTIONS[draw.seed as usize % REDUCTIONS.len()];
        let (shape, dim) = draw.shape_and_dim();
        let (dtype, values) = operand(draw, reduction, shape[dim]);
        let input = draw.combinable(dtype, &shape, values);
        let result = result_dtype(draw, reduction, dtype);
        let output = draw.output(result, &shape);
        combining(Op::Scan { reduction, dim }, reduction, shape[dim], vec![input], output)
    })
}

/// Stable sorts with ties and NaN, up to lines that fit no block's memory.
pub fn sort(backend: &'static dyn Backend, options: &Options) -> Report {
    family(backend, options, |draw| {
        let (shape, dim) = draw.shape_and_dim();
        let (dtype, values) = operand(draw, Reduction::Max, 12);
        let input = draw.array(dtype, &shape, values);
        let outputs = vec![draw.output(dtype, &shape), draw.output(DType::I64, &shape)];
        Case::exact(Op::Sort { dim, descending: draw.one_in(2) }, vec![input], outputs)
    })
}

/// Windows that overlap, leave gaps and stop short of the end.
pub fn fold(backend: &'static dyn Backend, options: &Options) -> Report {
    family(backend, options, |draw| {
        draw.options.elements /= 4;
        let (mut shape, dim) = draw.shape_and_dim();
        let size = draw.between(1, 5);
        let step = draw.between(1, 4);
        let dilation = draw.between(1, 3);
        let length = (shape[dim] - 1) * step + (size - 1) * dilation + draw.between(1, step);
        let (dtype, values) = operand(draw, Reduction::Sum, 40);
        let output = draw.output(dtype, &resized(&shape, dim, length));
        shape.push(size);
        let input = draw.array(dtype, &shape, values);
        combining(Op::Fold { dim, step, dilation }, Reduction::Sum, size, vec![input], output)
    })
}
