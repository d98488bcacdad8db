//! Scalar programs: what a map computes for one element, as a short list of instructions.
//!
//! A program works in four types: bool, i64, f32 and f64. Narrower elements widen as they are
//! loaded, and each result is cast to its output's dtype as it is stored. `x * x + 1` is:
//!
//! ```text
//! r0 = Input(0); r1 = Mul r0 r0; r2 = 1; r3 = Add r1 r2; yield r3
//! ```

mod builder;
mod derivative;
mod edit;
mod evaluate;
mod expr;
mod function;
mod methods;
mod opcode;
mod read_back;
mod threefry;

use alloc::vec::Vec;

pub use builder::Builder;
pub use expr::{Expr, IntoExpr};
pub use function::{Function, Real};
pub use opcode::{Binary, Opcode, Unary};
use smallvec::SmallVec;
pub use threefry::threefry;

use crate::{DType, Scalar};

/// An instruction's result, named by the instruction's position.
pub type Register = usize;

/// The most arguments that an instruction takes, which Adam's step does.
pub const MAX_ARGS: usize = 6;

/// One step of a program.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Instruction {
    /// What to do.
    pub opcode: Opcode,
    /// The widened type of the result.
    pub dtype: DType,
    args: [u32; MAX_ARGS],
}

impl Instruction {
    /// The earlier results that it reads.
    pub fn args(&self) -> impl ExactSizeIterator<Item = Register> + '_ {
        self.args[..self.opcode.arity()].iter().map(|&arg| arg as Register)
    }

    /// Argument number `i`.
    pub fn arg(&self, i: usize) -> Register {
        self.args[i] as Register
    }

    /// The value, if this is a constant.
    pub fn constant(&self) -> Option<Scalar> {
        let Opcode::Constant(bits) = self.opcode else { return None };
        if self.dtype.is_floating_point() {
            Some(Scalar::Float(f64::from_bits(bits)))
        } else {
            Some(Scalar::Int(bits as i64).cast(self.dtype))
        }
    }
}

/// A function from some scalars to some others, made by a [`Builder`].
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Program {
    /// The number of inputs, read or not.
    pub inputs: usize,
    /// Each instruction follows its arguments; none is repeated or unused.
    pub instructions: Vec<Instruction>,
    /// The results. A register may appear twice.
    pub outputs: SmallVec<[Register; 4]>,
}

impl Program {
    /// The input that result number `output` merely copies, if any.
    pub fn passes_on(&self, output: usize) -> Option<usize> {
        match self.instructions[self.outputs[output]].opcode {
            Opcode::Input(input) => Some(input),
            _ => None,
        }
    }

    /// The widened type of result number `output`.
    pub fn output_dtype(&self, output: usize) -> DType {
        self.instructions[self.outputs[output]].dtype
    }

    /// Whether the program reads input number `input`.
    pub fn reads(&self, input: usize) -> bool {
        self.instructions.iter().any(|instruction| instruction.opcode == Opcode::Input(input))
    }
}
