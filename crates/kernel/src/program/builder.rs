//! Records instructions as ordinary Rust arithmetic runs on [`Expr`] values. It inserts the casts
//! that make each instruction well typed, and never records one twice.

use alloc::vec::Vec;
use core::cell::{Cell, RefCell};

use smallvec::SmallVec;

use super::{Binary, Expr, Instruction, MAX_ARGS, Opcode, Program, Register, Unary};
use crate::{DType, Scalar};

/// A short list of values.
pub type Exprs<'a> = SmallVec<[Expr<'a>; 8]>;

/// Room for most eager ops, which have a few inputs, a constant or two, and one operation.
const USUAL_INSTRUCTIONS: usize = 8;

/// A program under construction.
#[derive(Debug)]
pub struct Builder {
    inputs: Cell<usize>,
    instructions: RefCell<Vec<Instruction>>,
}

impl Default for Builder {
    fn default() -> Self {
        Self::with_inputs(0)
    }
}

impl Builder {
    /// Starts a program whose first `inputs` inputs are already counted.
    pub fn with_inputs(inputs: usize) -> Self {
        let instructions = Vec::with_capacity(USUAL_INSTRUCTIONS);
        Self { inputs: Cell::new(inputs), instructions: RefCell::new(instructions) }
    }

    /// Adds an input whose elements are stored as `dtype`.
    pub fn input(&self, dtype: DType) -> Expr<'_> {
        let number = self.inputs.get();
        self.inputs.set(number + 1);
        self.push(Opcode::Input(number), dtype.widened(), &[])
    }

    /// The value of the map's counter with this number.
    pub fn counter(&self, number: usize) -> Expr<'_> {
        self.push(Opcode::Counter(number), DType::I64, &[])
    }

    /// `value` as the widened `dtype`.
    pub fn constant(&self, value: Scalar, dtype: DType) -> Expr<'_> {
        let bits = match value.cast(dtype.widened()) {
            Scalar::Float(x) => x.to_bits(),
            other => other.to_i64() as u64,
        };
        self.push(Opcode::Constant(bits), dtype.widened(), &[])
    }

    /// Records `opcode`, after casting the arguments to a type that it is defined on.
    pub fn apply<'a>(&'a self, opcode: Opcode, args: &[Expr<'a>]) -> Expr<'a> {
        if let Opcode::Cast(dtype) = opcode {
            return self.cast(args[0], dtype);
        }
        // A select's condition is a bool, whatever its branches are.
        let (conditions, values) = args.split_at(usize::from(opcode == Opcode::Select));
        let widest = values.iter().map(|&value| self.instruction(value).dtype).max();
        let dtype = argument_dtype(opcode, widest.expect("an opcode with arguments"));

        let conditions = conditions.iter().map(|&condition| self.cast(condition, DType::Bool));
        let values = values.iter().map(|&value| self.cast(value, dtype));
        let args: Exprs = conditions.chain(values).collect();
        match opcode {
            Opcode::Binary(op) if op.compares() => self.push(opcode, DType::Bool, &args),
            _ => self.push(opcode, dtype, &args),
        }
    }

    fn cast<'a>(&'a self, value: Expr<'a>, dtype: DType) -> Expr<'a> {
        let instruction = self.instruction(value);
        if instruction.dtype == dtype || instruction.opcode == Opcode::Cast(dtype) {
            return value;
        }
        match instruction.constant() {
            Some(constant) => self.constant(constant.cast(dtype), dtype),
            None => self.push(Opcode::Cast(dtype), dtype.widened(), &[value]),
        }
    }

    /// The program that computes `outputs`, and nothing else. This uses up what was recorded.
    pub fn finish<'a>(&'a self, outputs: impl IntoIterator<Item = Expr<'a>>) -> Program {
        let outputs = outputs.into_iter().map(|output| self.register(output)).collect();
        let instructions = self.instructions.take();
        Program { inputs: self.inputs.get(), instructions, outputs }.without_dead_code()
    }

    pub(super) fn instruction(&self, value: Expr) -> Instruction {
        self.instructions.borrow()[self.register(value)]
    }

    fn register(&self, value: Expr) -> Register {
        assert!(core::ptr::eq(self, value.builder), "this value belongs to another map");
        value.register as Register
    }

    /// Records an instruction as it is given, unless the same one is there already.
    pub(super) fn push(&self, opcode: Opcode, dtype: DType, args: &[Expr]) -> Expr<'_> {
        let mut instruction = Instruction { opcode, dtype, args: [0; MAX_ARGS] };
        for (register, arg) in instruction.args.iter_mut().zip(args) {
            *register = arg.register;
        }
        // The same one can only lie after the last argument, which keeps long chains linear.
        let last_arg = args.iter().map(|arg| arg.register as Register).max().unwrap_or(0);
        let mut instructions = self.instructions.borrow_mut();
        let register = match instructions[last_arg..].iter().position(|old| *old == instruction) {
            Some(distance) => last_arg + distance,
            None => {
                instructions.push(instruction);
                instructions.len() - 1
            }
        };
        Expr { builder: self, register: register as u32 }
    }
}

/// The type that `opcode` takes its arguments in, given the `widest` of theirs.
fn argument_dtype(opcode: Opcode, widest: DType) -> DType {
    match opcode {
        Opcode::Unary(Unary::Not) => widest.min(DType::I64),
        Opcode::Binary(Binary::And | Binary::Or | Binary::Xor) => widest.min(DType::I64),
        Opcode::Binary(Binary::Shl | Binary::Shr | Binary::Threefry) => DType::I64,
        Opcode::Select | Opcode::Binary(Binary::Max | Binary::Min) => widest,
        Opcode::Binary(op) if op.compares() => widest,
        Opcode::Binary(Binary::Atan2) => widest.max(DType::F32),
        Opcode::Binary(_) => widest.max(DType::I64),
        Opcode::Unary(Unary::Neg | Unary::Abs | Unary::Relu) => widest.max(DType::I64),
        _ => widest.max(DType::F32),
    }
}
