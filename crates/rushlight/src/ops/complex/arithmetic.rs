//! Complex arithmetic, as scalar programs and products of the parts.

use core::ops;

use super::ComplexTensor;
use crate::context::op;
use crate::ops::operators::or_panic;
use crate::ops::{Operand, Value};
use crate::{DType, Expr, Result, Tensor, autocast};

/// A complex tensor, a reference to one, or any real [`Operand`].
pub trait ComplexOperand {
    /// The real part, and the imaginary one if there is any.
    #[doc(hidden)]
    fn parts(&self) -> Parts<'_>;
}

/// A [`ComplexOperand`], whatever its type was.
pub enum Parts<'a> {
    Real(Value<'a>),
    Complex(&'a ComplexTensor),
}

impl<T: Operand> ComplexOperand for T {
    fn parts(&self) -> Parts<'_> {
        Parts::Real(self.value())
    }
}

impl ComplexOperand for ComplexTensor {
    fn parts(&self) -> Parts<'_> {
        Parts::Complex(self)
    }
}

impl ComplexOperand for &ComplexTensor {
    fn parts(&self) -> Parts<'_> {
        Parts::Complex(self)
    }
}

type Pair<'a> = [Expr<'a>; 2];

impl ComplexTensor {
    /// The conjugates.
    #[track_caller]
    pub fn conj(&self) -> Self {
        Self::of_alike(self.real(), op("conj", || self.imag.neg()))
    }

    /// The magnitudes, even of parts whose squares overflow or vanish. At zero the gradient is 0.
    #[track_caller]
    pub fn abs(&self) -> Tensor {
        let lengths = || Tensor::map_as([&self.real, &self.imag], self.dtype(), length);
        self.real.or_failed(op("abs", lengths))
    }

    /// The angles from the real axis, from -π to π.
    #[track_caller]
    pub fn angle(&self) -> Tensor {
        self.real.or_failed(op("angle", || self.imag.atan2(&self.real)))
    }

    /// `e` to the power of each element.
    #[track_caller]
    pub fn exp(&self) -> Self {
        self.unary("exp", |[x, y]| [x.exp() * y.cos(), x.exp() * y.sin()])
    }

    /// The natural logarithms, with imaginary parts from -π to π.
    #[track_caller]
    pub fn log(&self) -> Self {
        self.unary("log", |[x, y]| [length([x, y]).log(), y.atan2(x)])
    }

    /// `self + other`, with an error rather than a panic if they do not broadcast.
    #[track_caller]
    pub fn try_add(&self, other: impl ComplexOperand) -> Result<Self> {
        op("add", || self.part_by_part(other.parts(), |part, other| part.try_add(other)))
    }

    /// `self - other`, likewise.
    #[track_caller]
    pub fn try_sub(&self, other: impl ComplexOperand) -> Result<Self> {
        op("sub", || self.part_by_part(other.parts(), |part, other| part.try_sub(other)))
    }

    /// `self * other`, likewise.
    #[track_caller]
    pub fn try_mul(&self, other: impl ComplexOperand) -> Result<Self> {
        op("mul", || match other.parts() {
            Parts::Real(factor) => self.map_parts(|part| part.try_mul(factor)),
            Parts::Complex(other) => self.binary(other, product),
        })
    }

    /// `self / other`, likewise.
    #[track_caller]
    pub fn try_div(&self, other: impl ComplexOperand) -> Result<Self> {
        op("div", || match other.parts() {
            Parts::Real(divisor) => self.map_parts(|part| part.try_div(divisor)),
            Parts::Complex(other) => self.binary(other, quotient),
        })
    }

    /// As [`Tensor::matmul`].
    #[track_caller]
    pub fn matmul(&self, other: &Self) -> Result<Self> {
        op("matmul", || self.bilinear(other, &|a, b| a.matmul(b)))
    }

    /// As [`Tensor::einsum`], of two operands.
    #[track_caller]
    pub fn einsum(equation: &str, [a, b]: [&Self; 2]) -> Result<Self> {
        op("einsum", || a.bilinear(b, &|a, b| Tensor::einsum(equation, &[a, b])))
    }

    #[track_caller]
    fn unary(&self, name: &'static str, f: for<'a> fn(Pair<'a>) -> Pair<'a>) -> Self {
        match op(name, || Tensor::zip_map([&self.real, &self.imag], f)) {
            Ok([real, imag]) => Self::of_alike(real, imag),
            Err(error) => Self::carrying(self.real.or_failed(Err(error))),
        }
    }

    /// A tensor whose parts both hold the error that rides on `failed`.
    fn carrying(failed: Tensor) -> Self {
        Self::of_alike(failed.clone(), failed)
    }

    fn binary(&self, other: &Self, f: for<'a> fn(Pair<'a>, Pair<'a>) -> Pair<'a>) -> Result<Self> {
        let inputs = [&self.real, &self.imag, &other.real, &other.imag];
        let [real, imag] = Tensor::zip_map(inputs, |[a, b, c, d]| f([a, b], [c, d]))?;
        Ok(Self::of_alike(real, imag))
    }

    /// A sum or a difference.
    fn part_by_part(&self, other: Parts, f: fn(&Tensor, Value) -> Result<Tensor>) -> Result<Self> {
        match other {
            Parts::Real(other) => {
                let real = f(&self.real, other)?;
                Self::of(&real, &self.imag.cast(real.dtype())?)
            }
            Parts::Complex(other) => {
                Self::of(&f(&self.real, other.real.value())?, &f(&self.imag, other.imag.value())?)
            }
        }
    }

    /// The complex form of a product of real tensors. As in PyTorch, `autocast` leaves it alone.
    fn bilinear(
        &self,
        other: &Self,
        f: &dyn Fn(&Tensor, &Tensor) -> Result<Tensor>,
    ) -> Result<Self> {
        autocast(None, || {
            // Each part is read twice, and interleaved ones would be gathered each time.
            let gathered = |part: &Tensor| {
                let is_spread = !part.layout().is_dense() && !part.layout().is_broadcast();
                if is_spread { part.packed() } else { Ok(part.clone()) }
            };
            let a = gathered(&self.real)?;
            let b = gathered(&self.imag)?;
            let c = gathered(&other.real)?;
            let d = gathered(&other.imag)?;
            Self::of(&f(&a, &c)?.try_sub(f(&b, &d)?)?, &f(&a, &d)?.try_add(f(&b, &c)?)?)
        })
    }
}

/// A power of two that brings a number to where the squares of its parts are safe. It is a choice
/// among constants, so it has no derivative.
fn safe_scale([x, y]: Pair) -> Expr {
    let (limit, step) = if x.dtype() == DType::F64 { (480.0, 560.0) } else { (55.0, 75.0) };
    let power = |exponent: f64| x.constant(libm::exp2(exponent));
    let larger = x.abs().maximum(y.abs());
    let unless_large = larger.lt(power(-limit)).select(power(step), power(0.0));
    larger.gt(power(limit)).select(power(-step), unless_large)
}

fn length([x, y]: Pair) -> Expr {
    let scale = safe_scale([x, y]);
    let squares = (x * scale) * (x * scale) + (y * scale) * (y * scale);
    squares.eq(0).select(0, squares.sqrt() / scale)
}

fn product<'a>([a, b]: Pair<'a>, [c, d]: Pair<'a>) -> Pair<'a> {
    [a * c - b * d, a * d + b * c]
}

fn quotient<'a>(dividend: Pair<'a>, divisor: Pair<'a>) -> Pair<'a> {
    let scale = safe_scale(divisor);
    let [c, d] = divisor.map(|part| part * scale);
    let squares = c * c + d * d;
    let scaled = product(dividend, [c / squares, -d / squares]);
    [0, 1].map(|part| squares.eq(0).select(dividend[part] / squares, scaled[part] * scale))
}

macro_rules! operators {
    ($($trait:ident $method:ident $try:ident;)*) => {$(
        impl<T: ComplexOperand> ops::$trait<T> for &ComplexTensor {
            type Output = ComplexTensor;
            #[track_caller]
            fn $method(self, other: T) -> ComplexTensor {
                let other = other.parts();
                let (operand, result) = match other {
                    Parts::Real(value) => (value, self.$try(value)),
                    Parts::Complex(other) => (other.imag.value(), self.$try(other)),
                };
                match result {
                    Ok(result) => result,
                    Err(error) => ComplexTensor::carrying(or_panic(&self.imag, operand, Err(error))),
                }
            }
        }

        impl<T: ComplexOperand> ops::$trait<T> for ComplexTensor {
            type Output = ComplexTensor;
            #[track_caller]
            fn $method(self, other: T) -> ComplexTensor {
                ops::$trait::$method(&self, other)
            }
        }
    )*};
}
operators! {
    Add add try_add;
    Sub sub try_sub;
    Mul mul try_mul;
    Div div try_div;
}

impl ops::Neg for &ComplexTensor {
    type Output = ComplexTensor;
    #[track_caller]
    fn neg(self) -> ComplexTensor {
        self.unary("neg", |[x, y]| [-x, -y])
    }
}

impl ops::Neg for ComplexTensor {
    type Output = Self;
    #[track_caller]
    fn neg(self) -> Self {
        -&self
    }
}
