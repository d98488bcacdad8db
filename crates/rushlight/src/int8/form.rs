//! What is known of a value in terms of integers, and how a scalar program carries that forward.

use alloc::vec::Vec;

use rushlight_kernel::program::{Binary, Builder, Instruction, Opcode, Unary};
use rushlight_kernel::{Layout, Program};

use super::grid::{Bytes, Grid, STEPS};
use super::linear::Linear;
use super::numbers::{are_whole, magnitude, single};
use crate::{DType, Device, Result, Tensor};

#[derive(Clone)]
pub(super) enum Form {
    /// The same in every call. It keeps its dtype, and broadcasts to the value's shape.
    Constant(Tensor),
    Linear(Linear),
    Table(Table),
}

/// Any function of one byte, such as a sigmoid, by its value for each.
#[derive(Clone)]
pub(super) struct Table {
    bytes: Tensor,
    entries: Tensor,
}

impl Table {
    fn of(form: &Form) -> Result<Option<Self>> {
        let linear = match form {
            Form::Constant(_) => return Ok(None),
            Form::Table(table) => return Ok(Some(table.clone())),
            Form::Linear(linear) => linear,
        };
        let [term] = &linear.terms[..] else { return Ok(None) };
        let (Some(factor), Some(offset)) = (single(&term.factor)?, single(&linear.offset)?) else {
            return Ok(None);
        };
        if term.is_wide() {
            return Ok(None);
        }
        let bytes = Tensor::positions(STEPS as usize + 1, Device::cpu())?.cast(DType::F64)?;
        let [low, high] = linear.clamp;
        let entries = bytes.map(|byte| (byte * factor + offset).maximum(low).minimum(high));
        Ok(Some(Self { bytes: term.integers.clone(), entries }))
    }

    /// The entry for each byte, laid out as the bytes are.
    fn look_up(&self, entries: &Tensor) -> Result<Tensor> {
        let layout = self.bytes.layout().dense_like(self.bytes.shape());
        let bytes = in_layout(&self.bytes, &layout)?.viewed(Layout::contiguous(&[layout.numel()]));
        Ok(entries.gathered(0, &bytes.cast(DType::I64)?)?.viewed(layout))
    }
}

fn in_layout(tensor: &Tensor, layout: &Layout) -> Result<Tensor> {
    if tensor.layout().matches(layout) {
        return Ok(tensor.clone());
    }
    tensor.copied(tensor.dtype(), layout.clone())
}

impl Form {
    /// The form of a program's one result, from those of its inputs, if each step has one.
    pub fn through(program: &Program, inputs: &[Self]) -> Result<Option<Self>> {
        let mut registers: Vec<Self> = Vec::new();
        for instruction in &program.instructions {
            let args: Vec<&Self> = instruction.args().map(|arg| &registers[arg]).collect();
            let form = match (instruction.opcode, instruction.constant()) {
                (Opcode::Input(input), _) => Some(inputs[input].clone()),
                (Opcode::Counter(_), _) => None,
                (_, Some(value)) => {
                    let constant = Tensor::filled(&[], value, instruction.dtype, Device::cpu())?;
                    Some(Self::Constant(constant))
                }
                _ => match linear_step(instruction, &args)? {
                    Some(linear) => Some(Self::Linear(linear)),
                    None => computed_step(program, instruction, &args)?,
                },
            };
            let Some(form) = form else { return Ok(None) };
            registers.push(form);
        }
        Ok(Some(registers.swap_remove(program.outputs[0])))
    }

    /// The form once it is stored as `dtype` in a dense `layout`.
    pub fn stored(self, dtype: DType, layout: &Layout) -> Result<Option<Self>> {
        match self {
            Self::Constant(_) => Ok(None),
            Self::Linear(linear) => {
                let Some(linear) = cast(&linear, dtype)? else { return Ok(None) };
                // Whole numbers that fit a byte are kept as one, whatever dtype the model named.
                let bytes = if dtype.is_floating_point() { None } else { linear.exact_bytes()? };
                let linear = bytes.map_or(Ok(linear), Linear::of_bytes)?;
                Ok(linear.laid_out(layout)?.map(Self::Linear))
            }
            Self::Table(Table { bytes, entries }) => {
                let table =
                    Table { bytes: in_layout(&bytes, layout)?, entries: entries.cast(dtype)? };
                let bytes = if dtype.is_floating_point() { None } else { table.exact_bytes()? };
                let linear = bytes.map(Linear::of_bytes).transpose()?;
                Ok(Some(linear.map_or(Self::Table(table), Self::Linear)))
            }
        }
    }

    /// As [`Linear::seen`].
    pub fn seen(&self, own: &Layout, view: &Layout) -> Result<Option<Self>> {
        Ok(match self {
            Self::Constant(_) => None,
            Self::Linear(linear) => linear.seen(own, view)?.map(Self::Linear),
            Self::Table(table) => Some(Self::Table(Table {
                bytes: table.bytes.viewed(view.clone()),
                ..table.clone()
            })),
        })
    }

    pub fn wide_terms(&self) -> usize {
        let Self::Linear(linear) = self else { return 0 };
        linear.terms.iter().filter(|term| term.is_wide()).count()
    }

    /// The values themselves.
    pub fn tensor(&self, dtype: DType) -> Result<Tensor> {
        match self {
            Self::Constant(constant) => constant.cast(dtype),
            Self::Linear(linear) if dtype.is_floating_point() => linear.floats_as(dtype),
            Self::Linear(linear) => linear.whole_as(dtype),
            Self::Table(table) => table.look_up(&table.entries.cast(dtype)?),
        }
    }

    /// The nearest bytes on a grid, unless the value may lie so far off it that the sums overflow.
    pub fn quantized(&self, grid: Grid) -> Result<Option<Bytes>> {
        let tensor = match self {
            Self::Constant(constant) => grid.quantize(constant)?.tensor,
            Self::Table(table) => table.look_up(&grid.quantize(&table.entries)?.tensor)?,
            Self::Linear(linear) => {
                let Some(steps) = linear.scaled(1.0 / grid.scale).rounded()? else {
                    return Ok(None);
                };
                steps.shifted(grid.zero.into()).clamped([0.0, STEPS]).whole_as(DType::U8)?
            }
        };
        Ok(Some(Bytes { tensor, grid }))
    }
}

impl Table {
    /// For a table of whole numbers, the same values as bytes, if they fit.
    fn exact_bytes(&self) -> Result<Option<Bytes>> {
        let entries = self.entries.cast(DType::F64)?;
        let zero = (-entries.min()?.item::<f64>()?).max(0.0);
        if zero > STEPS || magnitude(&(&entries + zero))? > STEPS || !are_whole(&entries)? {
            return Ok(None);
        }
        let tensor = self.look_up(&(entries + zero).cast(DType::U8)?)?;
        Ok(Some(Bytes { tensor, grid: Grid { scale: 1.0, zero: zero as u8 } }))
    }
}

/// The result of an instruction on linear values and constants, if that is linear too.
fn linear_step(instruction: &Instruction, args: &[&Form]) -> Result<Option<Linear>> {
    use Form::{Constant, Linear as Of};
    let op = match (instruction.opcode, args) {
        (Opcode::Cast(dtype), [Of(x)]) => return cast(x, dtype),
        (Opcode::Unary(Unary::Neg), [Of(x)]) => return Ok(Some(x.scaled(-1.0))),
        (Opcode::Unary(Unary::Relu), [Of(x)]) => return Ok(Some(x.clamped([0.0, f64::INFINITY]))),
        (Opcode::Unary(Unary::Round), [Of(x)]) => return x.rounded(),
        (Opcode::Binary(op), _) => op,
        _ => return Ok(None),
    };
    let (x, constant, is_first) = match (op, args) {
        (Binary::Add, [Of(x), Of(y)]) => return Ok(x.plus(y)),
        (Binary::Sub, [Of(x), Of(y)]) => return Ok(x.plus(&y.scaled(-1.0))),
        // Two functions of the same bytes, as in hardswish, are one table.
        (Binary::Mul, [Of(x), Of(y)]) if !are_same(&x.terms[0].integers, &y.terms[0].integers) => {
            return x.times(y);
        }
        (_, [Of(x), Constant(constant)]) => (x, constant.cast(DType::F64)?, true),
        (_, [Constant(constant), Of(x)]) => (x, constant.cast(DType::F64)?, false),
        _ => return Ok(None),
    };
    let limit = single(&constant)?.filter(|limit| !limit.is_nan());
    match op {
        Binary::Add => x.plus_constant(&constant),
        Binary::Sub if is_first => x.plus_constant(&-constant),
        Binary::Sub => x.scaled(-1.0).plus_constant(&constant),
        Binary::Mul => x.times_constant(&constant),
        Binary::Div if is_first && instruction.dtype.is_floating_point() => {
            x.times_constant(&constant.reciprocal())
        }
        Binary::Max => Ok(limit.map(|low| x.clamped([low, f64::INFINITY]))),
        Binary::Min => Ok(limit.map(|high| x.clamped([f64::NEG_INFINITY, high]))),
        _ => Ok(None),
    }
}

/// The same value, if converting it to `dtype` neither cuts off a fraction nor wraps.
fn cast(linear: &Linear, dtype: DType) -> Result<Option<Linear>> {
    let [least, greatest] = match dtype {
        _ if dtype.is_floating_point() => return Ok(Some(linear.clone())),
        DType::U8 => [0.0, STEPS],
        DType::I32 | DType::I64 => [i32::MIN, i32::MAX].map(f64::from),
        _ => return Ok(None),
    };
    let [low, high] = linear.bounds()?.map(libm::round);
    Ok((linear.is_whole()? && least <= low && high <= greatest).then(|| linear.clone()))
}

/// Runs an instruction now: on constants, or on every entry of tables of the same bytes.
fn computed_step(
    program: &Program,
    instruction: &Instruction,
    args: &[&Form],
) -> Result<Option<Form>> {
    let is_constant = args.iter().all(|arg| matches!(arg, Form::Constant(_)));
    let mut bytes = None;
    let mut operands = Vec::new();
    for (arg, register) in args.iter().zip(instruction.args()) {
        let operand = match (arg, Table::of(arg)?) {
            (Form::Constant(constant), _) if is_constant || constant.rank() == 0 => {
                constant.clone()
            }
            (_, Some(table))
                if are_same(bytes.get_or_insert(table.bytes.clone()), &table.bytes) =>
            {
                table.entries
            }
            _ => return Ok(None),
        };
        let dtype = program.instructions[register].dtype;
        // A linear value's entries are doubles, which may be a hair off the integers that they are.
        let is_rounded = operand.dtype().is_floating_point() && !dtype.is_floating_point();
        operands.push(if is_rounded { operand.round() } else { operand }.cast(dtype)?);
    }
    // An integer division may fail on a byte that never comes.
    let divides = matches!(instruction.opcode, Opcode::Binary(Binary::Div | Binary::Rem));
    if divides && instruction.dtype == DType::I64 && !matches!(args[1], Form::Constant(_)) {
        return Ok(None);
    }
    let builder = Builder::default();
    let inputs: Vec<_> = operands.iter().map(|operand| builder.input(operand.dtype())).collect();
    let step = builder.finish([builder.apply(instruction.opcode, &inputs)]);
    let entries =
        Tensor::apply(step, &Vec::from_iter(&operands), &[instruction.dtype])?.swap_remove(0);
    Ok(Some(match bytes {
        Some(bytes) => Form::Table(Table { bytes, entries }),
        None => Form::Constant(entries),
    }))
}

/// Whether two stand-ins are the same view of one value.
fn are_same(a: &Tensor, b: &Tensor) -> bool {
    crate::trace::with_trace(|trace| trace.view(a) == trace.view(b)) == Some(true)
}
