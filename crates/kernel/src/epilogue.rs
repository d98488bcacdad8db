//! The epilogues that a microkernel, a vendor's library or a file format has a form of its own for.
//! An epilogue is any scalar program, so each of those first has to recognise one.

use smallvec::{SmallVec, smallvec};

use crate::DType;
use crate::program::{Binary, Function, Instruction, Opcode, Program, Register, Unary};

/// A bias and a residual.
const MAX_ADDENDS: usize = 2;

/// The activations that can be recognised.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Activation {
    /// `max(x, 0)`.
    Relu,
    /// GELU's approximation by tanh.
    GeluTanh,
}

/// `activation(product + addends)`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BiasActivation {
    /// Inputs of the epilogue in ascending order, counted from the first after the product.
    pub addends: SmallVec<[usize; MAX_ADDENDS]>,
    /// What then acts on the sum.
    pub activation: Option<Activation>,
}

impl BiasActivation {
    /// Result number `output` of an epilogue, if it has this form. Fusion leaves a rounding to the
    /// `stored` dtype wherever a value used to be stored, and those are left out.
    pub fn recognize(program: &Program, output: usize, stored: DType) -> Option<Self> {
        let mut sum = unrounded(program, program.outputs[output], stored)?;
        let activation = match sum.opcode {
            Opcode::Unary(Unary::Relu) => Some(Activation::Relu),
            Opcode::Call(Function::GeluTanh) => Some(Activation::GeluTanh),
            _ => None,
        };
        if activation.is_some() {
            sum = unrounded(program, sum.arg(0), stored)?;
        }

        let mut inputs = SmallVec::<[usize; 4]>::new();
        let mut pending: SmallVec<[&Instruction; 4]> = smallvec![sum];
        while let Some(term) = pending.pop() {
            match term.opcode {
                Opcode::Input(input) => inputs.push(input),
                Opcode::Binary(Binary::Add) => {
                    for register in term.args() {
                        pending.push(unrounded(program, register, stored)?);
                    }
                }
                _ => return None,
            }
            if inputs.len() + pending.len() > 1 + MAX_ADDENDS {
                return None;
            }
        }

        // The product is input 0, and must be a term just once.
        inputs.sort_unstable();
        let (0, others) = inputs.split_first()? else { return None };
        let addends = others.iter().map(|input| input.checked_sub(1)).collect::<Option<_>>()?;
        Some(Self { addends, activation })
    }
}

/// What computes `register` before any rounding to `stored`, unless that works in another type.
fn unrounded(program: &Program, register: Register, stored: DType) -> Option<&Instruction> {
    let mut instruction = &program.instructions[register];
    // An integer that is narrowed wraps, which is more than a rounding.
    if instruction.opcode == Opcode::Cast(stored) && stored.is_floating_point() {
        instruction = &program.instructions[instruction.arg(0)];
    }
    (instruction.dtype == stored.widened()).then_some(instruction)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::program::{Builder, Expr};

    fn recognize(
        dtype: DType,
        formula: for<'a> fn([Expr<'a>; 4]) -> Expr<'a>,
    ) -> Option<BiasActivation> {
        let builder = Builder::default();
        let inputs = [dtype.widened(), dtype, dtype, DType::F64].map(|dtype| builder.input(dtype));
        BiasActivation::recognize(&builder.finish([formula(inputs)]), 0, dtype)
    }

    fn form(addends: &[usize], activation: Option<Activation>) -> Option<BiasActivation> {
        Some(BiasActivation { addends: addends.into(), activation })
    }

    #[test]
    fn addends_and_an_activation_are_found_in_any_order_and_through_roundings() {
        assert_eq!(recognize(DType::F32, |[product, ..]| product), form(&[], None));
        assert_eq!(recognize(DType::F32, |[product, _, b, _]| b + product), form(&[1], None));
        let found = recognize(DType::BF16, |[product, a, b, _]| {
            (b + (product + a).cast(DType::BF16)).cast(DType::BF16).relu()
        });
        assert_eq!(found, form(&[0, 1], Some(Activation::Relu)));
    }

    #[test]
    fn other_programs_are_not() {
        assert_eq!(recognize(DType::F32, |[product, a, ..]| product * a), None);
        assert_eq!(recognize(DType::F32, |[product, ..]| product + product), None);
        assert_eq!(recognize(DType::F32, |[_, a, b, _]| a + b), None);
        assert_eq!(recognize(DType::F32, |[product, a, ..]| product.relu() + a), None);
        assert_eq!(recognize(DType::F32, |[product, a, b, _]| product + a + b + a), None);
        assert_eq!(recognize(DType::F32, |[product, .., double]| product + double), None);
    }
}
