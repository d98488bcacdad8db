//! Recognises, in an epilogue's program, the few shapes that NVIDIA's libraries can apply.

use rushlight_kernel::program::{Binary, Function, Opcode, Register, Unary};
use rushlight_kernel::{DType, Program};

use crate::blas::Activation;

pub struct Reader<'a> {
    pub program: &'a Program,
    /// The outputs' dtype. Fusion leaves roundings to it between ops, which may be skipped.
    pub dtype: DType,
}

impl Reader<'_> {
    pub fn unrounded(&self, register: Register) -> Register {
        let step = &self.program.instructions[register];
        if step.opcode == Opcode::Cast(self.dtype) { step.arg(0) } else { register }
    }

    pub fn activation(&self, register: Register) -> Option<(Activation, Register)> {
        let step = &self.program.instructions[self.unrounded(register)];
        let activation = match step.opcode {
            Opcode::Unary(Unary::Relu) => Activation::Relu,
            // The library promises no accuracy for its GELU, so only halves get it.
            Opcode::Call(Function::GeluTanh) if self.dtype.size() == 2 => Activation::Gelu,
            _ => return None,
        };
        Some((activation, self.unrounded(step.arg(0))))
    }

    /// If `register` is the product plus up to two other inputs: those, counting from the first
    /// after the product.
    pub fn addends(&self, register: Register) -> Option<Vec<usize>> {
        let (mut pending, mut terms) = (vec![register], Vec::new());
        while let Some(register) = pending.pop() {
            let step = &self.program.instructions[self.unrounded(register)];
            match step.opcode {
                Opcode::Input(input) => terms.push(input),
                Opcode::Binary(Binary::Add) => pending.extend(step.args()),
                _ => return None,
            }
            (terms.len() + pending.len() <= 3).then_some(())?;
        }
        terms.sort_unstable();
        let (0, others) = terms.split_first()? else { return None };
        others.iter().map(|input| input.checked_sub(1)).collect()
    }
}
