//! ONNX's element types. One that `Tensor` lacks is held in a wider dtype, and brought back into
//! its range after each operator.

use std::fmt;

use rushlight::{DType, Result, Tensor};
use rushlight_formats::minifloat::{Minifloat, Top};

use crate::error::bail;
use crate::minifloat;

/// How a type's bits are read.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Kind {
    /// As the dtype that holds it.
    Native,
    Signed,
    Unsigned,
    Small(Minifloat),
    /// Only an exponent.
    PowerOfTwo,
    Text,
}

const fn small(exponent: u32, mantissa: u32, top: Top) -> Kind {
    Kind::Small(Minifloat { exponent, mantissa, top })
}

macro_rules! elements {
    ($($variant:ident = $code:literal, $name:literal, $bits:literal in $holder:ident, $kind:expr;)*) => {
        /// The type of an ONNX tensor's elements.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum ElementType {$(
            #[doc = concat!("`", $name, "`, held as `", stringify!($holder), "`.")]
            $variant = $code,
        )*}

        impl ElementType {
            const ALL: &[Self] = &[$(Self::$variant),*];

            const fn row(self) -> (&'static str, u32, DType, Kind) {
                match self {
                    $(Self::$variant => ($name, $bits, DType::$holder, $kind),)*
                }
            }
        }
    };
}

elements! {
    F32 = 1, "f32", 32 in F32, Kind::Native;
    U8 = 2, "u8", 8 in U8, Kind::Native;
    I32 = 6, "i32", 32 in I32, Kind::Native;
    I64 = 7, "i64", 64 in I64, Kind::Native;
    Bool = 9, "bool", 8 in Bool, Kind::Native;
    F16 = 10, "f16", 16 in F16, Kind::Native;
    F64 = 11, "f64", 64 in F64, Kind::Native;
    BF16 = 16, "bf16", 16 in BF16, Kind::Native;
    I2 = 26, "i2", 2 in I32, Kind::Signed;
    I4 = 22, "i4", 4 in I32, Kind::Signed;
    I8 = 3, "i8", 8 in I32, Kind::Signed;
    I16 = 5, "i16", 16 in I32, Kind::Signed;
    U2 = 25, "u2", 2 in U8, Kind::Unsigned;
    U4 = 21, "u4", 4 in U8, Kind::Unsigned;
    U16 = 4, "u16", 16 in I32, Kind::Unsigned;
    U32 = 12, "u32", 32 in I64, Kind::Unsigned;
    U64 = 13, "u64", 64 in I64, Kind::Unsigned;
    F4E2M1 = 23, "f4e2m1", 4 in F32, small(2, 1, Top::Finite);
    F6E2M3 = 27, "f6e2m3", 6 in F32, small(2, 3, Top::Finite);
    F6E3M2 = 28, "f6e3m2", 6 in F32, small(3, 2, Top::Finite);
    F8E4M3Fn = 17, "f8e4m3fn", 8 in F32, small(4, 3, Top::Nan);
    F8E4M3Fnuz = 18, "f8e4m3fnuz", 8 in F32, small(4, 3, Top::NanForMinusZero);
    F8E5M2 = 19, "f8e5m2", 8 in F32, small(5, 2, Top::Infinity);
    F8E5M2Fnuz = 20, "f8e5m2fnuz", 8 in F32, small(5, 2, Top::NanForMinusZero);
    F8E8M0 = 24, "f8e8m0", 8 in F32, Kind::PowerOfTwo;
    String = 8, "string", 0 in I64, Kind::Text;
}

const TWO_TO_64: f64 = 18_446_744_073_709_551_616.0;

impl ElementType {
    /// The dtype of the tensors that hold such elements.
    pub fn dtype(self) -> DType {
        self.row().2
    }

    pub(crate) fn bits(self) -> u32 {
        self.row().1
    }

    pub(crate) fn kind(self) -> Kind {
        self.row().3
    }

    pub(crate) fn from_code(code: i64) -> Result<Self> {
        match Self::ALL.iter().find(|&&element| element as i64 == code) {
            Some(&element) => Ok(element),
            None if matches!(code, 14 | 15) => {
                bail!(Unsupported, "complex numbers are not supported")
            }
            None => bail!(Format, "there is no element type number {code}"),
        }
    }

    /// The least and the greatest value of an integer type, as far as i64 reaches.
    pub(crate) fn range(self) -> (i64, i64) {
        let unused = 64 - self.bits().max(1);
        if self.kind() == Kind::Unsigned || matches!(self, Self::U8 | Self::Bool) {
            (0, (u64::MAX >> unused).min(i64::MAX as u64) as i64)
        } else {
            (i64::MIN >> unused, i64::MAX >> unused)
        }
    }

    /// `x` as this type, in the dtype that holds it. Integers wrap. Small floats round, and stop
    /// at their greatest value if they `saturate`.
    pub(crate) fn convert(self, x: &Tensor, saturate: bool) -> Result<Tensor> {
        let holder = self.dtype();
        let unused = i64::from(64 - self.bits());
        match self.kind() {
            Kind::Native => x.to(holder),
            _ if self == Self::U64 && x.dtype().is_floating_point() => {
                let x = x.to(x.dtype().widened())?;
                x.map(|x| x.ge(TWO_TO_64 / 2.0).select(x - TWO_TO_64, x)).to(holder)
            }
            _ if self == Self::U64 => x.to(holder),
            // A float out of range is undefined. The standard's reference makes it 0 in these types.
            Kind::Signed | Kind::Unsigned if self.bits() < 8 && x.dtype().is_floating_point() => {
                let (low, high) = self.range();
                x.map(|x| (x.gt(low - 1) & x.lt(high + 1)).select(x, 0)).to(holder)
            }
            Kind::Signed => x.to(DType::I64)?.map(|x| (x << unused) >> unused).to(holder),
            Kind::Unsigned => x.to(DType::I64)?.map(|x| x & self.range().1).to(holder),
            Kind::Small(format) => Ok(x.to(holder)?.map(|x| minifloat::round(format, x, saturate))),
            Kind::PowerOfTwo => minifloat::to_power_of_two(x, "up", saturate),
            Kind::Text => bail!(DType, "expected strings, not {}", x.dtype()),
        }
    }

    /// Elements of this type, ready to be converted to `target`. A u64's top bit is not a sign.
    pub(crate) fn before_cast(self, x: Tensor, target: Self) -> Result<Tensor> {
        if self == Self::U64 && target.dtype().is_floating_point() {
            Ok(x.to(DType::F64)?.map(|x| x.lt(0).select(x + TWO_TO_64, x)))
        } else {
            Ok(x)
        }
    }
}

impl From<DType> for ElementType {
    fn from(dtype: DType) -> Self {
        // The native types are listed first.
        *Self::ALL.iter().find(|element| element.dtype() == dtype).expect("a row for each dtype")
    }
}

impl fmt::Display for ElementType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.row().0)
    }
}
