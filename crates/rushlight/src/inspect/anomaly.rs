//! Finding the op that first makes a NaN or an infinity.

use rushlight_kernel::{Op, Reduction, Shape};

use crate::error::ensure;
use crate::{DType, Result, Tensor, context, no_grad};

/// Runs `f`, and stops at the first op, forward or backward, that yields a NaN or makes an
/// infinity out of finite numbers. The error names the line of that op.
///
/// An infinity that was asked for, as in an attention mask, is let through. Every result is read
/// back, and compiled functions run eagerly, so this is slow.
///
/// ```
/// # use rushlight::prelude::*;
/// let x = tensor![0.0].with_grad()?;
/// let error = rushlight::inspect::detect_anomaly(|| x.sqrt().backward()).unwrap_err();
/// assert!(error.to_string().starts_with("sqrt (backward): the result holds an infinity"));
/// # Ok::<(), rushlight::Error>(())
/// ```
pub fn detect_anomaly<T>(f: impl FnOnce() -> T) -> T {
    context::scoped(|context| &mut context.detect_anomaly, true, f)
}

pub(crate) fn is_detecting_anomalies() -> bool {
    context::with(|context| context.detect_anomaly)
}

/// Checks what a kernel made.
#[cold]
pub(crate) fn check_outputs(op: &Op, inputs: &[&Tensor], outputs: &[Tensor]) -> Result<()> {
    let check = || {
        // A fused op's other outputs are statistics, in which infinities have meanings.
        let fused = matches!(op, Op::Named(_));
        for (position, output) in outputs.iter().enumerate() {
            ensure!(!holds(output, true)?, Anomaly, "the result holds a NaN");
            if (position == 0 || !fused) && holds(output, false)? && !names_infinity(op) {
                let inherited =
                    inputs.iter().try_fold(false, |any, x| holds(x, false).map(|x| x || any))?;
                ensure!(inherited, Anomaly, "the result holds an infinity");
            }
        }
        Ok(())
    };
    context::scoped(|context| &mut context.detect_anomaly, false, || no_grad(check))
}

/// Whether `x` holds a NaN; or, if not `nan`, an infinity.
fn holds(x: &Tensor, nan: bool) -> Result<bool> {
    if !x.dtype().is_floating_point() || x.numel() == 0 {
        return Ok(false);
    }
    let found =
        Tensor::map_as(
            [x],
            DType::Bool,
            |[x]| if nan { x.isnan() } else { x.abs().eq(f64::INFINITY) },
        )?;
    found.reduced(Reduction::Max, &(0..x.rank()).collect::<Shape>(), DType::Bool)?.item()
}

fn names_infinity(op: &Op) -> bool {
    let Op::Map(map) = op else { return false };
    map.program
        .instructions
        .iter()
        .filter_map(|step| step.constant())
        .any(|value| value.to_f64().is_infinite())
}
