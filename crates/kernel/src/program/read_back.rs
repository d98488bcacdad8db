//! When a gradient may read a value back from a map's output, in place of computing it again. That
//! is quicker, and often lets the map's input be freed.

use super::{Opcode, Program, Register, Unary};
use crate::DType;

impl Program {
    /// The output that a gradient may read in place of `register`, given how each is `stored`.
    pub(super) fn output_to_read_back(
        &self,
        register: Register,
        stored: &[DType],
    ) -> Option<usize> {
        // An input or a constant is no dearer to read itself.
        if self.instructions[register].opcode.arity() == 0 {
            return None;
        }
        let output = self.output_holding(register)?;
        self.survives_storing(output, stored[output]).then_some(output)
    }

    /// An output that equals `register` wherever its derivative counts: itself, or a `select` that
    /// is its only reader, and so discards it wherever the two differ.
    fn output_holding(&self, register: Register) -> Option<usize> {
        let output_at = |register| self.outputs.iter().position(|&output| output == register);
        if let Some(output) = output_at(register) {
            return Some(output);
        }
        let reader = self.only_reader(register)?;
        let select = &self.instructions[reader];
        let is_branch = select.opcode == Opcode::Select && select.arg(0) != register;
        if is_branch { output_at(reader) } else { None }
    }

    fn only_reader(&self, register: Register) -> Option<Register> {
        let reads = |&later: &Register| self.instructions[later].args().any(|arg| arg == register);
        let mut readers = (register..self.instructions.len()).filter(reads);
        let first = readers.next()?;
        readers.next().is_none().then_some(first)
    }

    /// Whether an output stored as `dtype` is exact enough. Rounding would spoil most derivatives,
    /// but ReLU's needs only the sign, which a half type keeps.
    fn survives_storing(&self, output: usize, dtype: DType) -> bool {
        let result = &self.instructions[self.outputs[output]];
        let is_relu = result.opcode == Opcode::Unary(Unary::Relu);
        dtype == result.dtype || (is_relu && dtype.widened() == result.dtype)
    }
}
