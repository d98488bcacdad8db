//! Records instructions as ordinary Rust arithmetic runs on [`Expr`] values. It inserts the casts
//! that make each instruction well typed, and never records one twice.

use alloc::vec::Vec;
use core::cell::{Cell, RefCell};

use smallvec::SmallVec;

use super::{Binary, Expr, Instruction, MAX_ARGS, Opcode, Program, Register, Unary};
use crate::{DType, Scalar};

/// The results of a program that has been replayed into a builder.
pub type Exprs<'a> = SmallVec<[Expr<'a>; 8]>;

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
        Self { inputs: Cell::new(inputs), instructions: RefCell::new(Vec::with_capacity(8)) }
    }

    /// Adds an input whose elements are stored as `dtype`.
    pub fn input(&self, dtype: DType) -> Expr<'_> {
        let number = self.inputs.replace(self.inputs.get() + 1);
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
        let conditions = usize::from(opcode == Opcode::Select);
        let widest = args[conditions..].iter().map(|&arg| self.instruction(arg).dtype).max();
        let widest = widest.expect("an opcode with arguments");
        let dtype = match opcode {
            Opcode::Unary(Unary::Not) | Opcode::Binary(Binary::And | Binary::Or | Binary::Xor) => {
                widest.min(DType::I64)
            }
            Opcode::Binary(Binary::Shl | Binary::Shr | Binary::Threefry) => DType::I64,
            Opcode::Select | Opcode::Binary(Binary::Max | Binary::Min) => widest,
            Opcode::Binary(op) if op.compares() => widest,
            Opcode::Binary(op) if op != Binary::Atan2 => widest.max(DType::I64),
            Opcode::Unary(Unary::Neg | Unary::Abs | Unary::Relu) => widest.max(DType::I64),
            _ => widest.max(DType::F32),
        };
        let wanted = |i| if i < conditions { DType::Bool } else { dtype };
        let args: Exprs = args.iter().enumerate().map(|(i, &x)| self.cast(x, wanted(i))).collect();
        let compares = matches!(opcode, Opcode::Binary(op) if op.compares());
        self.push(opcode, if compares { DType::Bool } else { dtype }, &args)
    }

    fn cast<'a>(&'a self, value: Expr<'a>, dtype: DType) -> Expr<'a> {
        let instruction = self.instruction(value);
        match instruction.constant() {
            _ if instruction.dtype == dtype || instruction.opcode == Opcode::Cast(dtype) => value,
            Some(constant) => self.constant(constant.cast(dtype), dtype),
            None => self.push(Opcode::Cast(dtype), dtype.widened(), &[value]),
        }
    }

    /// Copies another program into this one and returns its results. `replace` sees each
    /// instruction with its copied arguments, and may give a value to stand for it.
    pub fn replay<'a>(
        &'a self,
        program: &Program,
        mut replace: impl FnMut(&Instruction, &[Expr<'a>]) -> Option<Expr<'a>>,
    ) -> Exprs<'a> {
        let mut values = SmallVec::<[Expr; 16]>::new();
        for step in &program.instructions {
            let args: Exprs = step.args().map(|arg| values[arg]).collect();
            let value = replace(step, &args);
            values.push(value.unwrap_or_else(|| self.push(step.opcode, step.dtype, &args)));
        }
        program.outputs.iter().map(|&output| values[output]).collect()
    }

    /// The program that computes `outputs`. This uses up what was recorded.
    pub fn finish<'a>(&'a self, outputs: impl IntoIterator<Item = Expr<'a>>) -> Program {
        let outputs = outputs.into_iter().map(|output| self.register(output)).collect();
        Program { inputs: self.inputs.get(), instructions: self.instructions.take(), outputs }
            .pruned()
    }

    pub(super) fn instruction(&self, value: Expr) -> Instruction {
        self.instructions.borrow()[self.register(value)]
    }

    fn register(&self, value: Expr) -> Register {
        assert!(core::ptr::eq(self, value.builder), "this value belongs to another map");
        value.register as Register
    }

    pub(super) fn push(&self, opcode: Opcode, dtype: DType, args: &[Expr]) -> Expr<'_> {
        let mut instruction = Instruction { opcode, dtype, args: [0; MAX_ARGS] };
        instruction.args.iter_mut().zip(args).for_each(|(slot, arg)| *slot = arg.register);
        // A twin can only lie after the last argument, which keeps long chains linear.
        let from = args.iter().map(|arg| arg.register as usize).max().unwrap_or(0);
        let mut instructions = self.instructions.borrow_mut();
        let twin = instructions[from..].iter().position(|other| *other == instruction);
        let register = twin.map(|at| from + at).unwrap_or_else(|| {
            instructions.push(instruction);
            instructions.len() - 1
        });
        Expr { builder: self, register: register as u32 }
    }
}
