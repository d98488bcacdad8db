//! The name under which each opcode, reduction, dtype and block format is stored. Files hold these
//! names, so one may be added here, but none changed or taken away.

use alloc::string::String;

use rushlight_kernel::op::Background;
use rushlight_kernel::program::{Binary, Function, Unary};
use rushlight_kernel::{DType, Quant, Reduction};
use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// What a file holds as text.
pub(super) trait Spelled: Copy {
    /// What a message calls such a thing.
    const KIND: &str;

    fn spell(self) -> String;
    fn parse(text: &str) -> Option<Self>;
}

/// Stores a `T` as its text.
#[derive(Clone, Copy)]
pub(super) struct Text<T>(pub T);

impl<T: Spelled> Serialize for Text<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&self.0.spell())
    }
}

impl<'de, T: Spelled> Deserialize<'de> for Text<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = String::deserialize(deserializer)?;
        let unknown = || D::Error::custom(format_args!("{text:?} is no {} that is known", T::KIND));
        T::parse(&text).map(Self).ok_or_else(unknown)
    }
}

/// The match has no wildcard, so a new variant does not compile until it has a name.
macro_rules! names {
    ($($type:ident, $kind:literal: $($variant:ident $name:literal),*;)*) => {$(
        impl Spelled for $type {
            const KIND: &str = $kind;

            fn spell(self) -> String {
                match self {
                    $(Self::$variant => $name.into(),)*
                }
            }

            fn parse(text: &str) -> Option<Self> {
                match text {
                    $($name => Some(Self::$variant),)*
                    _ => None,
                }
            }
        }
    )*};
}

names! {
    Unary, "unary opcode":
        Not "not", Neg "neg", Abs "abs", Relu "relu", Floor "floor", Ceil "ceil", Round "round",
        Trunc "trunc", Sqrt "sqrt", Exp "exp", Expm1 "expm1", Log "log", Log1p "log1p", Sin "sin",
        Cos "cos", Tan "tan", Asin "asin", Acos "acos", Atan "atan", Sinh "sinh", Cosh "cosh",
        Tanh "tanh", Asinh "asinh", Acosh "acosh", Atanh "atanh", Erf "erf";
    Binary, "binary opcode":
        Add "add", Sub "sub", Mul "mul", Div "div", Rem "rem", Pow "pow", Atan2 "atan2", Max "max",
        Min "min", Lt "lt", Le "le", Eq "eq", Ne "ne", And "and", Or "or", Xor "xor", Shl "shl",
        Shr "shr", Threefry "threefry";
    Function, "function":
        Sigmoid "sigmoid", Silu "silu", SiluSlope "silu_slope", Gelu "gelu", GeluSlope "gelu_slope",
        GeluTanh "gelu_tanh", GeluTanhSlope "gelu_tanh_slope", Blend "blend", AdamStep "adam_step";
    Reduction, "reduction":
        Sum "sum", Prod "prod", Max "max", Min "min", ArgMax "argmax", ArgMin "argmin";
    Background, "background":
        Input "input", Zeros "zeros", Covered "covered";
}

impl Spelled for DType {
    const KIND: &str = "dtype";

    fn spell(self) -> String {
        self.name().into()
    }

    fn parse(text: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|dtype| dtype.name() == text)
    }
}

impl Spelled for Quant {
    const KIND: &str = "block format";

    fn spell(self) -> String {
        self.name().into()
    }

    fn parse(text: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|format| format.name() == text)
    }
}

/// The shortest digits that read back exactly. JSON's own numbers lack NaN and the infinities.
impl Spelled for f64 {
    const KIND: &str = "number";

    fn spell(self) -> String {
        alloc::format!("{self:?}")
    }

    fn parse(text: &str) -> Option<Self> {
        text.parse().ok()
    }
}
