//! The instruction set. Unless stated, an instruction's arguments have the type of its result,
//! floats follow IEEE 754 and the C library, and integers wrap.

use super::Function;
use crate::DType;

/// What an instruction does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Opcode {
    /// The element of an input.
    Input(usize),
    /// The i64 value of one of the map's [counters](crate::Map::counters), such as the position.
    Counter(usize),
    /// The bits of an f64 or an i64; see [`Instruction::constant`](super::Instruction::constant).
    Constant(u64),
    /// Converts any type as [`Scalar::cast`](crate::Scalar::cast) does, then widens.
    Cast(DType),
    /// A function of one argument.
    Unary(Unary),
    /// A function of two arguments of one type.
    Binary(Binary),
    /// The second argument if the first, a bool, is true; or else the third.
    Select,
    /// A hot function on floats, such as sigmoid or GELU, that is defined by other instructions.
    Call(Function),
}

impl Opcode {
    /// The number of arguments.
    pub fn arity(self) -> usize {
        match self {
            Self::Input(_) | Self::Counter(_) | Self::Constant(_) => 0,
            Self::Cast(_) | Self::Unary(_) => 1,
            Self::Binary(_) => 2,
            Self::Select => 3,
            Self::Call(function) => function.arity(),
        }
    }
}

/// A function of one argument.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[expect(missing_docs, reason = "these are the C library's functions")]
pub enum Unary {
    // On bools and integers.
    Not,
    // On integers and floats.
    Neg,
    Abs,
    /// `max(x, 0)`, with a gradient of 0 at 0 that needs only the result.
    Relu,
    // On floats.
    Floor,
    Ceil,
    /// To nearest, ties to even.
    Round,
    Trunc,
    Sqrt,
    Exp,
    Expm1,
    Log,
    Log1p,
    Sin,
    Cos,
    Tan,
    Asin,
    Acos,
    Atan,
    Sinh,
    Cosh,
    Tanh,
    Asinh,
    Acosh,
    Atanh,
    Erf,
}

/// A function of two arguments.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[expect(missing_docs, reason = "these are Rust's operators")]
pub enum Binary {
    // On integers and floats.
    Add,
    Sub,
    Mul,
    /// Integers round towards zero. A zero divisor is an error where the device can report one.
    Div,
    /// What `Div` on integers leaves: C's `fmod`.
    Rem,
    /// An integer's negative power is 0, unless the base is 1 or -1.
    Pow,
    // On floats.
    Atan2,
    // On any type.
    /// NaN if either is.
    Max,
    /// NaN if either is.
    Min,
    // On any type, giving a bool.
    Lt,
    Le,
    Eq,
    Ne,
    // On bools and integers.
    And,
    Or,
    Xor,
    // On integers. Shifts are modulo 64.
    Shl,
    /// Keeps the sign.
    Shr,
    /// 64 random bits for a key and a counter, by [the generator](super::threefry) of that name.
    Threefry,
}

impl Binary {
    /// Whether the result is a bool whatever the arguments are.
    pub fn compares(self) -> bool {
        matches!(self, Self::Lt | Self::Le | Self::Eq | Self::Ne)
    }
}
