//! One element in a register. Everything is left to [`Scalar`] except common work on f32, which
//! in f64 would take several times as long, and would waste an FPU that has only singles.

use core::cmp::Ordering;
use core::ops::{Add, Div, Mul, Neg, Sub};

use rushlight_kernel::program::{Binary, Function, Real, Unary};
use rushlight_kernel::{DType, Result, Scalar};

#[derive(Clone, Copy)]
pub(crate) enum Value {
    Single(f32),
    Other(Scalar),
}

use Value::{Other, Single};

impl Value {
    pub fn int(value: usize) -> Self {
        Other(Scalar::Int(value as i64))
    }

    pub fn scalar(self) -> Scalar {
        match self {
            Single(x) => Scalar::Float(x.into()),
            Other(x) => x,
        }
    }

    /// Rounded to `dtype`, and then widened.
    pub fn cast(self, dtype: DType) -> Self {
        match self {
            Single(_) if dtype == DType::F32 => self,
            _ => match self.scalar().cast(dtype) {
                Scalar::Float(x) if dtype != DType::F64 => Single(x as f32),
                other => Other(other),
            },
        }
    }

    pub fn unary(self, op: Unary) -> Self {
        let Single(x) = self else { return Other(op.evaluate(self.scalar())) };
        Single(match op {
            Unary::Neg => -x,
            Unary::Abs => x.abs(),
            Unary::Relu if x <= 0.0 => 0.0,
            Unary::Relu => x,
            Unary::Sqrt => libm::sqrtf(x),
            Unary::Exp => libm::expf(x),
            Unary::Log => libm::logf(x),
            _ => return Other(op.evaluate(self.scalar())).cast(DType::F32),
        })
    }

    /// If only one of the two is an f32, the other must be an f64, and so is the result.
    pub fn binary(self, op: Binary, other: Self) -> Result<Self> {
        let general = || op.evaluate(self.scalar(), other.scalar()).map(Other);
        let (Single(a), Single(b)) = (self, other) else { return general() };
        Ok(match op {
            Binary::Add => Single(a + b),
            Binary::Sub => Single(a - b),
            Binary::Mul => Single(a * b),
            Binary::Div => Single(a / b),
            _ if op.compares() => Other(op.compare(a, b).into()),
            _ => general()?.cast(DType::F32),
        })
    }

    pub fn call(function: Function, arg: &dyn Fn(usize) -> Self) -> Self {
        match arg(0) {
            Single(_) => Single(function.apply(|i| F32(arg(i).single())).0),
            Other(_) => Other(function.apply(|i| arg(i).scalar().to_f64()).into()),
        }
    }

    pub fn single(self) -> f32 {
        match self {
            Single(x) => x,
            Other(x) => x.to_f64() as f32,
        }
    }

    /// A total order in which NaN is the greatest.
    pub fn order(self, other: Self) -> Ordering {
        match (self.scalar(), other.scalar()) {
            (Scalar::Float(a), Scalar::Float(b)) => {
                a.partial_cmp(&b).unwrap_or(a.is_nan().cmp(&b.is_nan()))
            }
            (a, b) => a.to_i64().cmp(&b.to_i64()),
        }
    }
}

#[derive(Clone, Copy)]
struct F32(f32);

macro_rules! operators {
    ($($trait:ident $method:ident),*) => {$(
        impl $trait for F32 {
            type Output = Self;
            fn $method(self, other: Self) -> Self {
                Self(self.0.$method(other.0))
            }
        }
    )*};
}
operators!(Add add, Sub sub, Mul mul, Div div);

impl Neg for F32 {
    type Output = Self;
    fn neg(self) -> Self {
        Self(-self.0)
    }
}

impl Real for F32 {
    fn splat(self, value: f64) -> Self {
        Self(value as f32)
    }
    fn sqrt(self) -> Self {
        Self(libm::sqrtf(self.0))
    }
    fn exp(self) -> Self {
        Self(libm::expf(self.0))
    }
    fn erf(self) -> Self {
        Self(Single(self.0).unary(Unary::Erf).single())
    }
}
