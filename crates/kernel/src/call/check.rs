//! The check that a call's operands have the dtypes that it will read them as. A backend that took
//! four-byte elements for eight-byte ones would run off the end of a buffer.

use core::ops::Range;

use crate::named::{Projections, Recurrence};
use crate::program::Opcode;
use crate::{Call, DType, Error, Named, Op, Program, Result, Row};

impl Call<'_> {
    /// Checks the inputs against the types in the op's program, and against each other.
    ///
    /// Only a fault in the core can make this fail. It costs a few comparisons for each operand
    /// and instruction, so it runs in every build.
    pub fn check_dtypes(&self) -> Result<()> {
        match self.op {
            Op::Map(map) => self.check_map(&map.program),
            Op::Reduce(_, map) => self.check_program(&map.program, |input| input),
            Op::Matmul(_) | Op::Named(Named::Conv(..) | Named::ConvBackwardInput(..)) => {
                self.expect(1, self.inputs[0].dtype)?;
                self.check_epilogue()
            }
            Op::Named(Named::QuantizedMatmul(..)) => self.check_epilogue(),
            Op::Named(Named::IntegerMatmul(..) | Named::IntegerConv(..)) => {
                self.expect_all(0..2, DType::U8)?;
                self.check_epilogue()
            }
            Op::Gather { .. } => {
                self.expect(0, self.outputs[0].dtype)?;
                self.expect(1, DType::I64)
            }
            Op::Scatter { .. } => {
                self.expect(0, self.outputs[0].dtype)?;
                self.expect(1, DType::I64)?;
                self.expect(2, self.outputs[0].dtype)
            }
            Op::WriteSlice(write) => {
                let pieces = self.inputs.len() - usize::from(write.shift.is_some());
                self.expect_all(0..pieces, self.outputs[0].dtype)?;
                self.expect_all(pieces..self.inputs.len(), DType::I64)
            }
            Op::Sort { .. } | Op::Fold { .. } => self.expect(0, self.outputs[0].dtype),
            Op::Named(Named::Recurrence(recurrence)) => self.check_recurrence(recurrence),
            Op::Named(Named::SparseMatmul | Named::SampledMatmul) => {
                self.expect_all(0..2, DType::I64)?;
                self.expect_all(2..4, self.outputs[0].dtype)
            }
            Op::Named(Named::Projections(projections)) => self.check_projections(projections),
            Op::Named(Named::Row(row)) => self.check_row(row),
            Op::Scan { .. } | Op::Named(_) => Ok(()),
        }
    }

    /// A batch of maps has a group of operands for each.
    fn check_map(&self, program: &Program) -> Result<()> {
        for group in 0..self.outputs.len() / program.outputs.len() {
            self.check_program(program, |input| group * program.inputs + input)?;
        }
        Ok(())
    }

    fn check_recurrence(&self, recurrence: &Recurrence) -> Result<()> {
        self.expect(1, self.inputs[0].dtype)?;
        // The program starts with the terms of a product, which have the weight's type.
        let terms = recurrence.program.inputs + 2 - self.inputs.len();
        let operand = |input: usize| if input < terms { 0 } else { input - terms + 2 };
        self.check_program(&recurrence.program, operand)
    }

    fn check_row(&self, row: &Row) -> Result<()> {
        let dtype = row.dtype(self.inputs);
        let leading = row.leading_inputs();
        if let Some(map) = &row.prologue {
            self.check_program(&map.program, |input| input)?;
        }
        let operands = row.formula.operands().len();
        for operand in 1..operands {
            let input = leading + operand - 1;
            if row.formula.is_target(operand) {
                self.expect(input, DType::I64)?;
            } else if self.inputs[input].dtype.widened() != dtype {
                return Err(self.mistyped(input, dtype));
            }
        }
        for instruction in row.epilogue.iter().flat_map(|map| &map.program.instructions) {
            let Opcode::Input(number) = instruction.opcode else { continue };
            // Its first input is the formula's result, and the call's last are its others.
            let input = if number == 0 { 0 } else { leading + operands + number - 2 };
            let found = if number == 0 { dtype } else { self.inputs[input].dtype.widened() };
            if found != instruction.dtype {
                return Err(self.mistyped(input, instruction.dtype));
            }
        }
        Ok(())
    }

    fn check_projections(&self, projections: &Projections) -> Result<()> {
        for (input, format) in projections.weight_inputs().zip(&projections.weights) {
            self.expect(input, format.map_or(self.inputs[0].dtype, |_| DType::U8))?;
        }
        for (part, operands) in projections.operands() {
            // A product has the type of `x`, widened.
            let operand = |input: usize| match input.checked_sub(part.products.len()) {
                Some(later) => operands.inputs.start + later,
                None => 0,
            };
            self.check_program(&part.map.program, operand)?;
            if let Some(background) = operands.background {
                self.expect(background, self.outputs[operands.outputs.start].dtype)?;
                self.expect(background + 1, DType::I64)?;
            }
        }
        Ok(())
    }

    /// An epilogue's first input is the product of the call's first two.
    fn check_epilogue(&self) -> Result<()> {
        let Some(epilogue) = self.op.epilogue() else { return Ok(()) };
        self.check_program(&epilogue.program, |input| if input == 0 { 0 } else { input + 1 })
    }

    /// `operand` gives the input of the call that an input of the program is read from.
    fn check_program(&self, program: &Program, operand: impl Fn(usize) -> usize) -> Result<()> {
        for instruction in &program.instructions {
            if let Opcode::Input(input) = instruction.opcode
                && self.inputs[operand(input)].dtype.widened() != instruction.dtype
            {
                return Err(self.mistyped(operand(input), instruction.dtype));
            }
        }
        Ok(())
    }

    fn expect_all(&self, mut inputs: Range<usize>, dtype: DType) -> Result<()> {
        inputs.try_for_each(|input| self.expect(input, dtype))
    }

    fn expect(&self, input: usize, dtype: DType) -> Result<()> {
        if self.inputs[input].dtype == dtype { Ok(()) } else { Err(self.mistyped(input, dtype)) }
    }

    #[cold]
    fn mistyped(&self, input: usize, expected: DType) -> Error {
        Error::Mistyped { kernel: self.op.name(), input, expected, found: self.inputs[input].dtype }
    }
}
