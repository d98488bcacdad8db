//! Scalar programs as they are stored. One is read back through a [`Builder`], so it is as well
//! typed, and as free of repeated and unused instructions, as any that the core makes.

use alloc::vec::Vec;

use rushlight_kernel::program::{Binary, Builder, Expr, Function, Opcode, Unary};
use rushlight_kernel::{Computed, DType, Program, Scalar};
use serde::{Deserialize, Serialize};

use super::names::Text;
use super::validate::{Checked, Invalid, MAX_INSTRUCTIONS, require};

/// Its registers are the inputs, and then the results of the instructions.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct StoredProgram {
    inputs: Vec<Text<DType>>,
    instructions: Vec<StoredInstruction>,
    outputs: Vec<usize>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum StoredInstruction {
    Counter(usize),
    Bool(bool),
    I64(i64),
    F32(Text<f64>),
    F64(Text<f64>),
    Cast(Text<DType>, usize),
    Unary(Text<Unary>, usize),
    Binary(Text<Binary>, usize, usize),
    Select(usize, usize, usize),
    Call(Text<Function>, Vec<usize>),
}

impl StoredProgram {
    pub fn new(program: &Program) -> Self {
        // The type of an input that is never read does not matter.
        let mut inputs = alloc::vec![Text(DType::F32); program.inputs];
        let mut instructions = Vec::new();
        let mut registers = Vec::new();
        for instruction in &program.instructions {
            let arg = |number| registers[instruction.arg(number)];
            let stored = match instruction.opcode {
                Opcode::Input(input) => {
                    inputs[input] = Text(instruction.dtype);
                    registers.push(input);
                    continue;
                }
                Opcode::Counter(counter) => StoredInstruction::Counter(counter),
                Opcode::Constant(_) => {
                    let value = instruction.constant().expect("a constant");
                    StoredInstruction::constant(value, instruction.dtype)
                }
                Opcode::Cast(dtype) => StoredInstruction::Cast(Text(dtype), arg(0)),
                Opcode::Unary(op) => StoredInstruction::Unary(Text(op), arg(0)),
                Opcode::Binary(op) => StoredInstruction::Binary(Text(op), arg(0), arg(1)),
                Opcode::Select => StoredInstruction::Select(arg(0), arg(1), arg(2)),
                Opcode::Call(function) => StoredInstruction::Call(
                    Text(function),
                    (0..function.arity()).map(arg).collect(),
                ),
            };
            registers.push(inputs.len() + instructions.len());
            instructions.push(stored);
        }
        let outputs = program.outputs.iter().map(|&output| registers[output]).collect();
        Self { inputs, instructions, outputs }
    }

    pub fn read(&self) -> Checked<Program> {
        let len = (self.inputs.len() + self.instructions.len()).max(self.outputs.len());
        require!(
            len <= MAX_INSTRUCTIONS,
            "{len} instructions pass the limit of {MAX_INSTRUCTIONS}"
        );
        let builder = Builder::default();
        let mut registers: Vec<_> =
            self.inputs.iter().map(|dtype| builder.input(dtype.0)).collect();
        for instruction in &self.instructions {
            registers.push(instruction.read(&builder, &registers)?);
        }
        Ok(builder.finish(look_up(&registers, &self.outputs)?))
    }
}

impl StoredInstruction {
    fn constant(value: Scalar, dtype: DType) -> Self {
        match Computed::of(dtype) {
            Computed::Bool => Self::Bool(value.to_bool()),
            Computed::I64 => Self::I64(value.to_i64()),
            Computed::F32 => Self::F32(Text(value.to_f64())),
            Computed::F64 => Self::F64(Text(value.to_f64())),
        }
    }

    fn read<'a>(&self, builder: &'a Builder, registers: &[Expr<'a>]) -> Checked<Expr<'a>> {
        let apply = |opcode, args: &[usize]| apply(builder, opcode, &look_up(registers, args)?);
        match *self {
            Self::Counter(counter) => Ok(builder.counter(counter)),
            Self::Bool(value) => Ok(builder.constant(value.into(), DType::Bool)),
            Self::I64(value) => Ok(builder.constant(value.into(), DType::I64)),
            Self::F32(Text(value)) => Ok(builder.constant(value.into(), DType::F32)),
            Self::F64(Text(value)) => Ok(builder.constant(value.into(), DType::F64)),
            Self::Cast(Text(dtype), x) => Ok(look_up(registers, &[x])?[0].cast(dtype)),
            Self::Unary(Text(op), x) => apply(Opcode::Unary(op), &[x]),
            Self::Binary(Text(op), a, b) => apply(Opcode::Binary(op), &[a, b]),
            Self::Select(condition, a, b) => apply(Opcode::Select, &[condition, a, b]),
            Self::Call(Text(function), ref args) => apply(Opcode::Call(function), args),
        }
    }
}

fn look_up<'a>(registers: &[Expr<'a>], numbers: &[usize]) -> Checked<Vec<Expr<'a>>> {
    let unwritten =
        |number| Invalid::new(format_args!("register {number} is read but not written"));
    let find = |&number: &usize| registers.get(number).copied().ok_or_else(|| unwritten(number));
    numbers.iter().map(find).collect()
}

/// As [`Builder::apply`], but an argument that it would have to cast is an error: a file states
/// each cast, so that its meaning does not rest on the builder's rules.
fn apply<'a>(builder: &'a Builder, opcode: Opcode, args: &[Expr<'a>]) -> Checked<Expr<'a>> {
    let dtypes: Vec<_> = args.iter().map(|arg| arg.dtype()).collect();
    let mistyped = || Invalid::new(format_args!("{opcode:?} cannot take {dtypes:?}"));
    if args.len() != opcode.arity() {
        return Err(mistyped());
    }
    let result = builder.apply(opcode, args);
    let (conditions, operands) = dtypes.split_at(usize::from(opcode == Opcode::Select));
    let compares = matches!(opcode, Opcode::Binary(op) if op.compares());
    let common = if compares { operands[0] } else { result.dtype() };
    if conditions.iter().any(|&dtype| dtype != DType::Bool)
        || operands.iter().any(|&dtype| dtype != common)
    {
        return Err(mistyped());
    }
    Ok(result)
}
