//! Cases for the named ops, which the reference declines. Their oracles are the textbook formulas
//! in f64, on numbers that keep track of the error that a narrower type would have gathered.

pub mod attention;
pub mod integer;
pub mod projections;
pub mod quantized;
mod row_ends;
pub mod rows;
pub mod windows;

use std::iter::Sum;
use std::ops::{Add, Div, Mul, Sub};

use rushlight_kernel::{DType, Layout, Named, Op, Spec};

use crate::array::Array;
use crate::bounds::{Bounds, epsilon, least_normal, sum_error};
use crate::case::Case;
use crate::draw::Draw;

/// The relative error of `exp`, `ln`, a root or a quotient, in epsilons.
const FUNCTION_ERROR: f64 = 3.0;

/// A value, and a first-order bound on its error in epsilons of the widened type.
#[derive(Clone, Copy, Debug, Default)]
struct Noisy {
    value: f64,
    error: f64,
}

impl Noisy {
    fn exact(value: f64) -> Self {
        Self { value, error: 0.0 }
    }

    /// A result that has `carried` error from its arguments, and `own` epsilons of its own.
    fn new(value: f64, carried: f64, own: f64) -> Self {
        let error = carried + own * value.abs();
        Self { value, error: if error.is_finite() { error } else { 0.0 } }
    }

    /// Allows for a passage through `dtype`.
    fn through(self, dtype: DType) -> Self {
        let least = if dtype == DType::F16 && self.value != 0.0 { 2f64.powi(-25) } else { 0.0 };
        let unit = epsilon(dtype.widened());
        Self::new(self.value, self.error + least / unit, epsilon(dtype) / unit / 2.0)
    }

    fn exp(self) -> Self {
        Self::new(self.value.exp(), self.value.exp() * self.error, FUNCTION_ERROR)
    }

    fn ln(self) -> Self {
        Self::new(self.value.ln(), self.error / self.value, FUNCTION_ERROR)
    }

    fn sqrt(self) -> Self {
        Self::new(self.value.sqrt(), self.error / (2.0 * self.value.sqrt()), FUNCTION_ERROR)
    }
}

impl Add for Noisy {
    type Output = Self;
    fn add(self, other: Self) -> Self {
        Self::new(self.value + other.value, self.error + other.error, 1.0)
    }
}

impl Sub for Noisy {
    type Output = Self;
    fn sub(self, other: Self) -> Self {
        Self::new(self.value - other.value, self.error + other.error, 1.0)
    }
}

impl Mul for Noisy {
    type Output = Self;
    fn mul(self, other: Self) -> Self {
        let carried = self.error * other.value.abs() + other.error * self.value.abs();
        Self::new(self.value * other.value, carried, 1.0)
    }
}

impl Div for Noisy {
    type Output = Self;
    fn div(self, other: Self) -> Self {
        let value = self.value / other.value;
        let carried = (self.error + other.error * value.abs()) / other.value.abs();
        Self::new(value, carried, FUNCTION_ERROR)
    }
}

impl Sum for Noisy {
    fn sum<I: Iterator<Item = Self>>(terms: I) -> Self {
        let mut value = 0.0;
        let mut carried = 0.0;
        let mut magnitude = 0.0;
        let mut count = 0;
        for term in terms {
            (value, carried) = (value + term.value, carried + term.error);
            (magnitude, count) = (magnitude + term.value.abs(), count + 1);
        }
        Self::new(value, carried + sum_error(count) * magnitude, 0.0)
    }
}

/// The greatest of a row, and the logarithm of the sum of exponentials once that is taken off.
fn shifted_logsumexp(row: &[Noisy]) -> (Noisy, Noisy) {
    let most = Noisy::exact(row.iter().map(|x| x.value).fold(f64::NEG_INFINITY, f64::max));
    (most, row.iter().map(|&x| (x - most).exp()).sum::<Noisy>().ln())
}

fn elements(array: &Array) -> Vec<Noisy> {
    array.floats().into_iter().map(Noisy::exact).collect()
}

fn float_dtype(draw: &mut Draw) -> DType {
    draw.dtype(DType::is_floating_point)
}

/// A forward's result as an input of the backward, and its elements. They carry the error of
/// storing them, since a backend is free to compute them again.
fn saved(spec: &Spec, values: &[Noisy]) -> (Array, Vec<Noisy>) {
    let array = Array::new(spec.dtype, spec.layout.clone(), values.iter().map(|x| x.value.into()));
    let elements = elements(&array).into_iter().map(|x| x.through(spec.dtype)).collect();
    (array, elements)
}

fn statistic(dtype: DType, shape: &[usize]) -> Spec {
    Spec { dtype: dtype.widened(), layout: Layout::contiguous(shape) }
}

fn named_case(named: Named, inputs: Vec<Array>, results: Vec<(Spec, Vec<Noisy>)>) -> Case {
    let (outputs, expected) = (results.into_iter())
        .map(|(spec, values)| {
            let wide = spec.dtype.widened();
            let bounds = |x: Noisy| {
                if x.value == 0.0 && x.error == 0.0 {
                    Bounds::Exactly(0.0.into())
                } else {
                    Bounds::around(x.value, x.error * epsilon(wide) + least_normal(wide))
                }
            };
            (spec, values.into_iter().map(bounds).collect())
        })
        .unzip();
    Case::new(Op::Named(named), inputs, outputs, expected)
}
