//! Products of a few rows with the norm before them and the maps after, in the forms that a
//! decoder has: as they are, gated, rotated, and written into a cache.

use rushlight_kernel::op::Shift;
use rushlight_kernel::projections::{MAX_ROWS, Part, Product, Projections, Write};
use rushlight_kernel::row::Norm;
use rushlight_kernel::{Backend, DType, Error, Layout, Named, Op, Quant, Spec};

use super::{Noisy, elements, quantized};
use crate::array::{Array, addresses};
use crate::bounds::{Bounds, epsilon, exact, through};
use crate::case::{Case, family};
use crate::draw::{Draw, Values};
use crate::kernels::map::{random_counters, random_map};
use crate::{Options, Report};

const MOST_PARTS: usize = 3;

/// Several parts, on weights of floats and of every format. Each part is like a case of another
/// family, so there are fewer cases.
pub fn projections(backend: &'static dyn Backend, options: &Options) -> Report {
    let options = Options { cases: options.cases.div_ceil(MOST_PARTS), ..*options };
    family(backend, &options, |draw| {
        let mut problem = Problem::new(draw);
        for _ in 0..draw.between(1, MOST_PARTS) {
            problem.add_part(draw);
        }
        problem.into_case(draw)
    })
}

struct Problem {
    op: Projections,
    dtype: DType,
    /// `[m, k]`, and the elements of `x` after the norm.
    shape: [usize; 2],
    rows: Vec<Noisy>,
    /// What each weight may be.
    formats: Vec<Option<Quant>>,
    /// `x`, the norm's operands and the weights.
    factors: Vec<Array>,
    operands: Vec<Array>,
    outputs: Vec<Spec>,
    expected: Vec<Vec<Bounds>>,
    fault: Option<Error>,
}

impl Problem {
    fn new(draw: &mut Draw) -> Self {
        let dtype = draw.pick(&[DType::F32, DType::F16, DType::BF16]);
        let first = Some(draw.pick(Quant::ALL));
        let second = Some(draw.pick(Quant::ALL));
        let formats = draw.pick(&[[None, None], [first, second], [first, None]]);
        let step = formats.iter().flatten().map(|format| format.block_len()).max().unwrap_or(8);
        let m = draw.pick(&[1, 1, 2, 3, if formats.contains(&None) { 4 } else { MAX_ROWS }]);
        let k = draw.scaled(300, 9000).next_multiple_of(step);
        let norm = draw.pick(&[None, Some(false), Some(true)]);
        let norm = norm.map(|centered| Norm { centered, eps: 1e-5 });

        let op = Projections { norm, weights: Vec::new(), parts: Vec::new() };
        let mut factors = vec![draw.array(dtype, &[m, k], Values::Moderate)];
        factors.extend(op.norm_inputs().map(|_| draw.array(dtype, &[k], Values::Moderate)));
        let mut rows = elements(&factors[0]);
        if let Some(norm) = norm {
            let operands: Vec<_> = factors[1..].iter().map(elements).collect();
            let normed = rows.chunks(k).flat_map(|row| normalised(row, norm, &operands));
            rows = normed.map(|x| x.through(dtype)).collect();
        }
        Self {
            op,
            dtype,
            shape: [m, k],
            rows,
            formats: formats.into(),
            factors,
            operands: Vec::new(),
            outputs: Vec::new(),
            expected: Vec::new(),
            fault: None,
        }
    }

    /// Adds a weight, and gives its position and its product.
    fn add_weight(&mut self, draw: &mut Draw, n: usize) -> (usize, Vec<Bounds>) {
        let ([m, k], dtype) = (self.shape, self.dtype);
        let format = draw.pick(&self.formats);
        let row = |at: usize| &self.rows[at / n * k..][..k];
        let (weight, product) = if let Some(format) = format {
            let (blocks, values, hidden) = quantized::blocks(draw, format, &[n, k], true);
            let dot = |at: usize| {
                let w = &values[at % n * k..][..k];
                let hidden = &hidden[at % n * k / 32..];
                quantized_dot(row(at), w, hidden, dtype)
            };
            (blocks, (0..m * n).map(dot).collect())
        } else {
            let stored = Layout::contiguous(&[n, k]);
            let mut weight = draw.fill(dtype, stored.clone(), Values::Moderate);
            let values = elements(&weight);
            weight.spec.layout = stored.permute(&[1, 0]);
            let dot = |at: usize| {
                let terms = row(at).iter().zip(&values[at % n * k..]).map(|(&x, &w)| x * w);
                let sum: Noisy = terms.sum();
                Bounds::around(sum.value, sum.error * epsilon(DType::F32))
            };
            (weight, (0..m * n).map(dot).collect())
        };
        self.factors.push(weight);
        self.op.weights.push(format);
        (self.op.weights.len() - 1, product)
    }

    fn add_part(&mut self, draw: &mut Draw) {
        let heads = draw.between(1, 3);
        let pairs = draw.between(1, 5);
        let split = Layout::contiguous(&[self.shape[0], heads, 2, pairs]).permute(&draw.order(4));
        let first = self.add_weight(draw, heads * 2 * pairs);
        let mut read = vec![(first.clone(), split.clone())];
        let partner = split.dims().position(|dim| dim == (2, pairs as isize));
        match (draw.between(0, 2), partner) {
            (0, _) => read.push((self.add_weight(draw, heads * 2 * pairs), split.clone())),
            (1, Some(dim)) => read.push((first, split.flip(dim))),
            _ => {}
        }

        let mut products = Vec::new();
        let mut bounds = Vec::new();
        for ((weight, whole), layout) in read {
            bounds.push(addresses(&layout).into_iter().map(|at| whole[at]).collect());
            products.push(Product { weight, layout });
        }
        let shape = &split.shape[..];
        let count = draw.between(0, 2);
        let inputs: Vec<_> =
            (0..count).map(|_| draw.array(self.dtype, shape, Values::Moderate)).collect();
        bounds.extend(exact(&inputs));
        self.operands.extend(inputs);

        let writes = draw.one_in(3);
        let results = if writes { 1 } else { draw.between(1, 2) };
        let counters = random_counters(draw, shape);
        let map = random_map(draw, &vec![self.dtype; bounds.len()], counters, results);
        let expected = through(&map, &bounds, split.numel(), &draw.options);
        let write = writes.then(|| self.add_write(draw, shape, &expected[0]));
        if !writes {
            self.outputs.extend((0..results).map(|_| draw.output(self.dtype, shape)));
            self.expected.extend(expected);
        }
        self.op.parts.push(Part { products, map, write });
    }

    /// Adds an output with room for several pieces of this `shape`, of which one is written.
    fn add_write(&mut self, draw: &mut Draw, shape: &[usize], piece: &[Bounds]) -> Write {
        let places = draw.between(1, 4);
        let whole = Layout::contiguous(&[&shape[..2], &[places], &shape[2..]].concat());
        let region = whole.slice(2, 0, 1, 1).reshape(shape).expect("a view");
        let shift = Shift { stride: whole.strides[2] as usize, size: places };
        let background = draw.fill(self.dtype, whole.clone(), Values::Moderate);

        let place = draw.between(0, places - 1);
        let mut expected = exact(std::slice::from_ref(&background)).remove(0);
        for (at, &bounds) in addresses(&region).into_iter().zip(piece) {
            expected[at + place * shift.stride] = bounds;
        }
        let mut amount = place as i64;
        if self.fault.is_none() && draw.one_in(6) {
            amount = draw.pick(&[places as i64, -1]);
            self.fault = Some(Error::IndexOutOfRange { index: amount, size: places });
        }
        let amount = Array::new(DType::I64, Layout::contiguous(&[]), [amount.into()]);
        self.operands.extend([background, amount]);
        self.outputs.push(Spec { dtype: self.dtype, layout: whole });
        self.expected.push(expected);
        Write { region, shift }
    }

    fn into_case(self, draw: &mut Draw) -> Case {
        let op = Op::Named(Named::Projections(self.op));
        let inputs = [self.factors, self.operands].concat();
        let mut case = Case::new(op, inputs, self.outputs, self.expected).reusing_inputs(draw);
        if let Some(fault) = self.fault {
            case.expected = Err(fault);
        }
        case
    }
}

/// `operands` are the norm's weight, and its bias if it has one.
fn normalised(row: &[Noisy], norm: Norm, operands: &[Vec<Noisy>]) -> Vec<Noisy> {
    let count = Noisy::exact(row.len() as f64);
    let mut mean = Noisy::default();
    if norm.centered {
        mean = row[0] + row.iter().map(|&x| x - row[0]).sum::<Noisy>() / count;
    }
    let variance = row.iter().map(|&x| (x - mean) * (x - mean)).sum::<Noisy>() / count;
    let deviation = (variance + Noisy::exact(norm.eps).through(DType::F32)).sqrt();
    let scaled = |at: usize| (row[at] - mean) / deviation * operands[0][at];
    let shifted = |at: usize| operands.get(1).map_or(scaled(at), |bias| scaled(at) + bias[at]);
    (0..row.len()).map(shifted).collect()
}

/// As for a quantised matmul, and wider by what the norm's own errors may add.
fn quantized_dot(x: &[Noisy], weights: &[f32], hidden: &[f32], dtype: DType) -> Bounds {
    let values: Vec<_> = x.iter().map(|x| x.value).collect();
    let plain = quantized::dot(&values, weights, hidden, dtype, false);
    let Some((low, high)) = plain.ends() else { return plain };
    let carried: f64 = x.iter().zip(weights).map(|(x, w)| x.error * f64::from(w.abs())).sum();
    Bounds::around((low + high) / 2.0, (high - low) / 2.0 + carried * epsilon(DType::F32))
}
