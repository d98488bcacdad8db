//! Compiling a kernel takes a thousand times as long as launching one, so a number that may change
//! from call to call must reach it as an argument and not as text.

use rushlight_kernel::program::Builder;
use rushlight_kernel::{DType, Program, Scalar};

/// A number taken out of a program.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Constant {
    /// Its value.
    pub value: Scalar,
    /// The widened type that the program uses it in.
    pub dtype: DType,
}

/// The few numbers that are worth a kernel of their own, since the compiler can use their value.
fn stays(value: Scalar) -> bool {
    [0.0, 0.5, 1.0, 2.0].contains(&value.to_f64().abs())
}

/// Turns all but the simplest constants into inputs, numbered after the program's own. Programs
/// that differ only in those constants give the same result.
pub fn lift_constants(program: &Program) -> (Program, Vec<Constant>) {
    let builder = Builder::with_inputs(program.inputs);
    let mut constants = Vec::new();
    let outputs = builder.replay(program, |step, _| {
        let value = step.constant().filter(|&value| !stays(value))?;
        constants.push(Constant { value, dtype: step.dtype });
        Some(builder.input(step.dtype))
    });
    (builder.finish(outputs), constants)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn programs_that_differ_in_a_number_become_one() {
        let lifted = |rate: f64| {
            let builder = Builder::default();
            let program = builder.finish([1.0 - builder.input(DType::F32) * rate]);
            lift_constants(&program)
        };
        let (program, constants) = lifted(0.25);
        let (other, _) = lifted(7.0);
        assert_eq!(program, other);
        assert_eq!(constants, [Constant { value: Scalar::Float(0.25), dtype: DType::F32 }]);
        let result = program.evaluate(&[Scalar::Float(8.0), constants[0].value], &[]);
        assert_eq!(result, Ok(vec![Scalar::Float(-1.0)]));
    }
}
