//! Scalar programs: what a map computes for one element, as a short list of instructions.
//!
//! A program works in four types: bool, i64, f32 and f64. Narrower elements widen as they are
//! loaded, and each result is cast to its output's dtype as it is stored.

mod builder;
mod derivative;
mod evaluate;
mod expr;
mod function;
mod opcode;
mod threefry;

use alloc::vec::Vec;
use core::fmt;

pub use builder::Builder;
pub use expr::{Expr, IntoExpr};
pub use function::{Function, Real};
pub use opcode::{Binary, Opcode, Unary};
use smallvec::SmallVec;
pub use threefry::threefry;

use crate::DType;

/// An instruction's result, named by the instruction's position.
pub type Register = usize;

/// The most arguments that an instruction takes.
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

    /// The part that computes the chosen results.
    pub fn with_outputs(&self, chosen: impl IntoIterator<Item = usize>) -> Self {
        let outputs = chosen.into_iter().map(|output| self.outputs[output]).collect();
        Self { inputs: self.inputs, instructions: self.instructions.clone(), outputs }.pruned()
    }

    /// Keeps only the `kept` inputs, numbered by their place in that list. They must include all
    /// that are read.
    pub fn keep_inputs(&mut self, kept: &[usize]) {
        for instruction in &mut self.instructions {
            if let Opcode::Input(input) = &mut instruction.opcode {
                *input = kept.iter().position(|k| k == input).expect("a kept input");
            }
        }
        self.inputs = kept.len();
    }

    /// Replaces calls of the chosen functions by their definitions.
    pub fn expand_calls(&self, chosen: impl Fn(Function) -> bool) -> Self {
        let chosen = |step: &Instruction| matches!(step.opcode, Opcode::Call(f) if chosen(f));
        let mut program = self.clone();
        // Definitions may call other functions.
        while program.instructions.iter().any(chosen) {
            let builder = Builder::with_inputs(self.inputs);
            let outputs = builder.replay(&program, |step, args| match step.opcode {
                Opcode::Call(function) if chosen(step) => Some(function.apply(|i| args[i])),
                _ => None,
            });
            program = builder.finish(outputs);
        }
        program
    }

    /// Drops the instructions that no result needs.
    fn pruned(mut self) -> Self {
        const UNUSED: u32 = u32::MAX;
        let mut renamed = SmallVec::<[u32; 32]>::from_elem(UNUSED, self.instructions.len());
        self.outputs.iter().for_each(|&output| renamed[output] = 0);
        for (register, instruction) in self.instructions.iter().enumerate().rev() {
            if renamed[register] != UNUSED {
                instruction.args().for_each(|arg| renamed[arg] = 0);
            }
        }
        let mut kept = 0;
        for register in 0..self.instructions.len() {
            if renamed[register] != UNUSED {
                let mut instruction = self.instructions[register];
                let args = &mut instruction.args[..instruction.opcode.arity()];
                args.iter_mut().for_each(|arg| *arg = renamed[*arg as usize]);
                (self.instructions[kept], renamed[register]) = (instruction, kept as u32);
                kept += 1;
            }
        }
        self.instructions.truncate(kept);
        if cfg!(target_os = "none") {
            // A graph of gradients keeps a program for each map, and there memory is scarce.
            self.instructions.shrink_to_fit();
        }
        self.outputs.iter_mut().for_each(|output| *output = renamed[*output] as Register);
        self
    }
}

impl fmt::Display for Program {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (register, instruction) in self.instructions.iter().enumerate() {
            write!(f, "r{register} = ")?;
            match (instruction.opcode, instruction.constant()) {
                (_, Some(value)) => write!(f, "{value}")?,
                (Opcode::Unary(op), _) => write!(f, "{op:?}")?,
                (Opcode::Binary(op), _) => write!(f, "{op:?}")?,
                (Opcode::Call(function), _) => write!(f, "{function:?}")?,
                (other, _) => write!(f, "{other:?}")?,
            }
            instruction.args().try_for_each(|arg| write!(f, " r{arg}"))?;
            f.write_str("; ")?;
        }
        f.write_str("yield")?;
        self.outputs.iter().try_for_each(|output| write!(f, " r{output}"))
    }
}
