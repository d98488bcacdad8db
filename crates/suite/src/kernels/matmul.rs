//! Matrix products of every shape and stride, and the epilogues that convolutions share.

use rushlight_kernel::program::Builder;
use rushlight_kernel::{Backend, DType, Layout, Map, Op, Scalar, Spec};

use super::map::{random_counters, random_map};
use crate::array::Array;
use crate::bounds::{Bounds, Total, exact, through};
use crate::case::{Case, family};
use crate::draw::{Draw, Values};
use crate::{Options, Report};

/// The sum of products in the widened `dtype`.
pub fn dot(dtype: DType, pairs: impl Iterator<Item = (Scalar, Scalar)>) -> Bounds {
    if !dtype.is_floating_point() {
        let products = pairs.map(|(a, b)| a.to_i64().wrapping_mul(b.to_i64()));
        return Bounds::Exactly(products.fold(0, i64::wrapping_add).into());
    }
    let mut total = Total::default();
    pairs.for_each(|(a, b)| total.add(Bounds::Exactly((a.to_f64() * b.to_f64()).into())));
    total.bounds(dtype.widened())
}

/// Completes a contraction of `inputs` with no epilogue, a bias along `channel`, or any program.
pub fn with_epilogue(
    draw: &mut Draw,
    op: impl FnOnce(Map) -> Op,
    inputs: Vec<Array>,
    product: Vec<Bounds>,
    output: (Layout, usize),
) -> Case {
    with_epilogue_on(inputs[0].spec.dtype, draw, op, inputs, product, output)
}

/// As [`with_epilogue`], where the sums and the bias are of `dtype`, whatever the factors are.
pub fn with_epilogue_on(
    dtype: DType,
    draw: &mut Draw,
    op: impl FnOnce(Map) -> Op,
    mut inputs: Vec<Array>,
    product: Vec<Bounds>,
    (layout, channel): (Layout, usize),
) -> Case {
    let shape = layout.shape.clone();
    let kind = draw.between(0, 3);
    let map = match kind {
        0 | 1 => Map::identity(dtype),
        2 => {
            let mut sizes = vec![1; shape.len()];
            sizes[channel] = shape[channel];
            inputs.push(draw.array(dtype, &sizes, Values::Moderate).expand(&shape));
            let builder = Builder::default();
            builder.finish([builder.input(dtype) + builder.input(dtype)]).into()
        }
        _ => {
            for _ in 0..draw.between(0, 2) {
                let view = if draw.one_in(2) { layout.clone() } else { draw.view(&shape) };
                inputs.push(draw.fill(dtype, view, Values::Moderate));
            }
            let counters = random_counters(draw, &shape);
            let results = draw.between(1, 2);
            random_map(draw, &vec![dtype; inputs.len() - 1], counters, results)
        }
    };
    let operands: Vec<_> = [product].into_iter().chain(exact(&inputs[2..])).collect();
    let expected = through(&map, &operands, layout.numel(), &draw.options);
    let mut output = |_| {
        let dtype = if kind == 3 && draw.one_in(4) { draw.dtype(|_| true) } else { dtype };
        Spec { dtype, layout: layout.clone() }
    };
    let outputs = (0..expected.len()).map(&mut output).collect();
    let mut case = Case::new(op(map), inputs, outputs, expected);
    case.optional |= kind == 3;
    case.reusing_inputs(draw)
}

/// Batched and strided products, from dots and empty sums to several tiles each way.
pub fn matmul(backend: &'static dyn Backend, options: &Options) -> Report {
    family(backend, options, |draw| {
        let dtype = draw.dtype(|dtype| dtype != DType::Bool);
        let most = [[300, 100, 300], [70, 1100, 70], [1, 600, 700], [700, 600, 1], [6, 9000, 9]];
        let [m, k, n] = draw.pick(&most).map(|most| draw.scaled(20, most));
        let k = if draw.one_in(24) { 0 } else { k };
        let rank = draw.between(0, if draw.large { 1 } else { 3 });
        let batch: Vec<_> = (0..rank).map(|_| draw.between(1, 3)).collect();
        let shape = |rows, cols| [&batch[..], &[rows, cols]].concat();

        let kinds = [Values::Moderate, Values::Moderate, Values::Whole, Values::NonFinite(9 * k)];
        let values = if dtype.is_floating_point() { draw.pick(&kinds) } else { Values::Wide };
        let a = draw.combinable(dtype, &shape(m, k), values);
        let b = if draw.one_in(3) {
            // A layer's weight: transposed, and shared by the batch.
            let weight = Layout::contiguous(&[n, k]).permute(&[1, 0]);
            draw.fill(dtype, weight.expand(&shape(k, n)), values)
        } else {
            draw.array(dtype, &shape(k, n), values)
        };
        let layout = draw.dense(&shape(m, n));
        let left = a.values();
        let right = b.values();
        let product = (0..layout.numel()).map(|at| {
            let row = at / n * k;
            let column = at / (m * n) * k * n + at % n;
            dot(dtype, (0..k).map(|i| (left[row + i], right[column + i * n])))
        });
        with_epilogue(draw, Op::Matmul, vec![a, b], product.collect(), (layout, rank + 1))
    })
}
