//! Checking gradients against finite differences.

use alloc::vec::Vec;

use super::{GradOptions, Source, grad, set_grad_enabled};
use crate::context::op;
use crate::error::ensure;
use crate::{DType, Result, Tensor};

// PyTorch's defaults.
const STEP: f64 = 1e-6;
const ABSOLUTE: f64 = 1e-5;
const RELATIVE: f64 = 1e-3;

/// Checks every entry of the Jacobian of `f` at `inputs` against central differences, as
/// `torch.autograd.gradcheck`, and names the first that differs.
///
/// Float inputs are converted to f64 and checked; others are passed on as they are. `f` runs twice
/// for each element, so keep them small, and away from points where `f` has a corner.
#[track_caller]
pub fn gradcheck(inputs: &[&Tensor], f: impl Fn(&[Tensor]) -> Result<Tensor>) -> Result<()> {
    let inputs = inputs.iter().map(|input| widened(input)).collect::<Result<Vec<_>>>()?;
    let f = |inputs: &[Tensor]| set_grad_enabled(true, || f(inputs));
    let output = f(&inputs)?;
    for (number, input) in inputs.iter().enumerate().filter(|(_, input)| input.requires_grad()) {
        let rows = jacobian(&output, input)?;
        for column in 0..input.numel() {
            let nudged = |by: f64| {
                let mut moved = inputs.clone();
                moved[number] = input.try_add(unit(input, column, by)?)?.with_grad()?;
                f(&moved)?.to_vec::<f64>()
            };
            let above = nudged(STEP)?;
            let below = nudged(-STEP)?;
            for (row, slopes) in rows.iter().enumerate() {
                let found = slopes[column];
                let expected = (above[row] - below[row]) / (2.0 * STEP);
                op("gradcheck", || {
                    ensure!(
                        (found - expected).abs() <= ABSOLUTE + RELATIVE * expected.abs(),
                        Gradient,
                        "the slope of output element {row} in element {column} of input {number} \
                         is {found} by autograd, but {expected} by finite differences"
                    );
                    Ok(())
                })?;
            }
        }
    }
    Ok(())
}

/// A float as an f64 that gets a gradient, and anything else as it is.
fn widened(input: &Tensor) -> Result<Tensor> {
    if !input.dtype().is_floating_point() {
        return Ok(input.clone());
    }
    input.to(DType::F64)?.with_grad()
}

/// The gradient of each element of `output`.
fn jacobian(output: &Tensor, input: &dyn Source) -> Result<Vec<Vec<f64>>> {
    let row = |row| {
        let options = GradOptions::default().retain_graph(true).allow_unused(true);
        grad(&[output], &[input], options.grad_outputs([unit(output, row, 1.0)?]))?[0].to_vec()
    };
    (0..output.numel()).map(row).collect()
}

/// Zeros shaped `like` a tensor, but for `value` at one position.
fn unit(like: &Tensor, position: usize, value: f64) -> Result<Tensor> {
    let mut values = crate::host::filled(like.numel(), 0.0)?;
    values[position] = value;
    like.device().scope(|| Tensor::from_slice(&values, like.shape()))
}
