//! Random dtypes, shapes, views and values, all determined by one seed.

use rushlight_kernel::program::threefry;
use rushlight_kernel::{DType, Layout, Scalar, Spec};

use crate::Options;
use crate::array::{Array, resized};

/// The kind of numbers in an operand.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Values {
    /// Floats within ±2, and integers within ±1000.
    Moderate,
    /// A few whole numbers: there are many ties, and sums are exact.
    Whole,
    /// Whole numbers, with about one NaN or infinity in this many elements.
    NonFinite(usize),
    /// Magnitudes so near 1 that a product of this many stays in range.
    Factors(usize),
    /// The whole range of the dtype.
    Wide,
}

pub struct Draw {
    pub seed: u64,
    pub options: Options,
    /// Whether this case should cross the thresholds of vectors, tiles and threads.
    pub large: bool,
    /// Whether inputs are contiguous, as fast paths want them.
    pub plain: bool,
    counter: i64,
}

impl Draw {
    pub fn new(seed: u64, options: &Options) -> Self {
        let mut draw = Self { seed, options: *options, large: false, plain: false, counter: 0 };
        (draw.large, draw.plain) = (draw.one_in(4), draw.one_in(3));
        draw
    }

    pub fn bits(&mut self) -> i64 {
        self.counter += 1;
        threefry(self.seed as i64, self.counter)
    }

    /// A number in `low..=high`.
    pub fn between(&mut self, low: usize, high: usize) -> usize {
        low + (self.bits() as u64 % (high - low + 1) as u64) as usize
    }

    /// A number in `-1.0..1.0`.
    pub fn signed(&mut self) -> f64 {
        self.bits() as f64 / i64::MAX as f64
    }

    pub fn one_in(&mut self, count: usize) -> bool {
        self.between(1, count) == 1
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.between(0, choices.len() - 1)]
    }

    /// The dtypes that the backend has.
    pub fn dtypes(&self) -> Vec<DType> {
        DType::ALL.iter().copied().filter(|&d| self.options.f64 || d != DType::F64).collect()
    }

    /// A dtype that is `allowed`, with extra weight on f32.
    pub fn dtype(&mut self, allowed: impl Fn(DType) -> bool) -> DType {
        let mut choices = self.dtypes();
        choices.extend([DType::F32; 3]);
        choices.retain(|&dtype| allowed(dtype));
        self.pick(&choices)
    }

    /// A size up to `most`, often at or beside a power of two.
    pub fn size(&mut self, most: usize) -> usize {
        let most = most.max(1);
        let size = self.between(most.div_ceil(4), most);
        let power = 1 << size.ilog2();
        self.pick(&[size, size, power, power, power + 1, power - 1]).clamp(1, most)
    }

    /// A size up to `small`, or up to `large` in a large case.
    pub fn scaled(&mut self, small: usize, large: usize) -> usize {
        if self.large { self.size(large) } else { self.between(1, small) }
    }

    /// A shape with some elements, and at least `least` dimensions.
    pub fn shape(&mut self, least: usize) -> Vec<usize> {
        if !self.large {
            let rank = if self.one_in(12) { 7 } else { self.between(least, 4) };
            let most = [1, 70, 20, 9, 6, 3, 3, 3][rank];
            return (0..rank).map(|_| self.between(1, most)).collect();
        }
        let rank = self.between(least.max(1), 3);
        let mut left = self.options.elements;
        let mut shape = Vec::new();
        for _ in 1..rank {
            let most = self.pick(&[4, 40, 400]);
            shape.push(self.size(most.min(left)));
            left /= shape[shape.len() - 1];
        }
        shape.push(self.size(left));
        self.order(rank).into_iter().map(|dim| shape[dim]).collect()
    }

    /// A shape, and one of its dimensions.
    pub fn shape_and_dim(&mut self) -> (Vec<usize>, usize) {
        let shape = self.shape(1);
        let dim = self.between(0, shape.len() - 1);
        (shape, dim)
    }

    pub fn order(&mut self, rank: usize) -> Vec<usize> {
        let mut order: Vec<_> = (0..rank).collect();
        (1..rank).for_each(|last| order.swap(last, self.between(0, last)));
        order
    }

    /// A layout that an output may have.
    pub fn dense(&mut self, shape: &[usize]) -> Layout {
        if self.plain || self.one_in(2) {
            Layout::contiguous(shape)
        } else {
            Layout::dense(shape, self.order(shape.len()).into_iter())
        }
    }

    pub fn output(&mut self, dtype: DType, shape: &[usize]) -> Spec {
        Spec { dtype, layout: self.dense(shape) }
    }

    /// A permuted, sliced and flipped layout in which each element has its own address.
    pub fn distinct_view(&mut self, shape: &[usize]) -> Layout {
        let mut layout = self.dense(shape);
        if self.plain {
            return layout;
        }
        if !shape.is_empty() && self.one_in(2) {
            let dim = self.between(0, shape.len() - 1);
            let start = self.between(0, 3);
            let step = self.pick(&[1, 1, 2, 3]);
            let whole = resized(shape, dim, start + shape[dim] * step + self.between(0, 2));
            layout = self.dense(&whole).slice(dim, start, shape[dim], step);
        }
        for (dim, &size) in shape.iter().enumerate() {
            if self.one_in(8) {
                layout = layout.flip(dim);
            }
            if size == 1 && self.one_in(2) {
                layout.strides[dim] = self.pick(&[0, 1, -5, 1000]);
            }
        }
        layout.offset += self.pick(&[0, 0, 0, 1, 4, 7]);
        layout
    }

    /// Any view: it may also be broadcast, or made of overlapping windows.
    pub fn view(&mut self, shape: &[usize]) -> Layout {
        let rank = shape.len();
        if !self.plain && self.one_in(5) {
            let kept: Vec<_> = shape.iter().map(|&size| self.pick(&[1, size])).collect();
            return self.distinct_view(&kept).expand(shape);
        }
        if !self.plain && rank >= 2 && !shape.contains(&0) && self.one_in(8) {
            let dim = self.between(0, rank - 2);
            let size = shape[rank - 1];
            let step = self.between(1, 2);
            let dilation = self.between(1, 2);
            let length = (shape[dim] - 1) * step + (size - 1) * dilation + 1;
            let whole = self.distinct_view(&resized(&shape[..rank - 1], dim, length));
            return whole.window(dim, size, step, dilation);
        }
        self.distinct_view(shape)
    }

    pub fn value(&mut self, dtype: DType, values: Values) -> Scalar {
        let float = dtype.is_floating_point();
        match values {
            _ if dtype == DType::Bool => self.one_in(2).into(),
            Values::NonFinite(rarity) if float && self.one_in(rarity.max(2)) => {
                self.pick(&[f64::NAN, -f64::NAN, f64::INFINITY, f64::NEG_INFINITY, -0.0]).into()
            }
            Values::Whole | Values::NonFinite(_) => (self.between(0, 8) as i64 - 4).into(),
            Values::Moderate => (self.signed() * if float { 2.0 } else { 1000.0 }).into(),
            Values::Factors(count) if float => {
                let power = self.signed() * (2.0 / (count as f64).sqrt()).min(1.0);
                (power.exp2() * self.signed().signum()).into()
            }
            Values::Factors(_) => self.pick(&[1, 1, -1, 3, 5]).into(),
            Values::Wide if float => {
                let reach = self.pick(&[1.0, 3.0, 7.0, 30.0, 126.0]);
                ((self.signed() * reach).exp2() * self.signed().signum()).into()
            }
            Values::Wide => (self.bits() >> self.between(0, 63)).into(),
        }
    }

    pub fn fill(&mut self, dtype: DType, layout: Layout, values: Values) -> Array {
        Array::filled(dtype, layout, || self.value(dtype, values))
    }

    pub fn array(&mut self, dtype: DType, shape: &[usize], values: Values) -> Array {
        let layout = self.view(shape);
        self.fill(dtype, layout, values)
    }

    /// An array whose elements are to be combined. Only whole numbers are broadcast: with one
    /// value repeated, rounding errors all lean one way and products leave the range.
    pub fn combinable(&mut self, dtype: DType, shape: &[usize], values: Values) -> Array {
        let rounds = matches!(values, Values::Moderate | Values::Factors(_));
        let layout = if rounds { self.distinct_view(shape) } else { self.view(shape) };
        self.fill(dtype, layout, values)
    }

    /// Positions among `size`, which now and then crowd on a few.
    pub fn indices(&mut self, shape: &[usize], size: usize) -> Array {
        let layout = self.view(shape);
        let least = self.pick(&[0, 0, size.saturating_sub(3)]);
        Array::filled(DType::I64, layout, || self.between(least, size.max(1) - 1).into())
    }
}
