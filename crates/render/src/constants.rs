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

/// Turns each constant that `stays` refuses into an input, numbered after the program's own.
/// Programs that differ only in those constants give the same result.
pub fn lift_constants(
    program: &Program,
    stays: impl Fn(Scalar) -> bool,
) -> (Program, Vec<Constant>) {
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
            lift_constants(&program, |value| value.to_f64() == 1.0)
        };
        let ((program, constants), (other, _)) = (lifted(0.25), lifted(7.0));
        assert_eq!(program, other);
        assert_eq!(constants, [Constant { value: Scalar::Float(0.25), dtype: DType::F32 }]);
        let result = program.evaluate(&[Scalar::Float(8.0), constants[0].value], &[]);
        assert_eq!(result, Ok(vec![Scalar::Float(-1.0)]));
    }
}
