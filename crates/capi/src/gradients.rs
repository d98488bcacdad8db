//! Backward passes, and what is done to their results before a step.

use alloc::sync::Arc;

use rushlight::{Gradients, Result};

use crate::call::{Outcome, call, give, make, require, thread};
use crate::handles::{self, Object};
use crate::types::{rush_gradients, rush_status, rush_tensor};

/// Leaves the gradients as they were if `change` fails.
fn change(
    gradients: rush_gradients,
    change: &mut dyn FnMut(Gradients) -> Result<Gradients>,
) -> Outcome {
    handles::replace(gradients.id, &mut || {
        let changed = change(Arc::unwrap_or_clone(gradients.get()?))?;
        Ok(Object::Gradients(Arc::new(changed)))
    })
}

/// The same values, as a starting point for gradients. A parameter already is one.
#[unsafe(no_mangle)]
pub extern "C" fn rush_with_grad(x: rush_tensor, out: Option<&mut rush_tensor>) -> rush_status {
    make(out, || Ok(x.get()?.with_grad()?))
}

/// The same values, with no gradient flowing back through them.
#[unsafe(no_mangle)]
pub extern "C" fn rush_detach(x: rush_tensor, out: Option<&mut rush_tensor>) -> rush_status {
    make(out, || Ok(x.get()?.detach()))
}

/// Whether gradients can flow back from `x`.
#[unsafe(no_mangle)]
pub extern "C" fn rush_requires_grad(x: rush_tensor, out: Option<&mut bool>) -> rush_status {
    give(out, || Ok(x.get()?.requires_grad()))
}

/// Stops this thread's calls being recorded for gradients, until the matching end. Sections nest.
#[unsafe(no_mangle)]
pub extern "C" fn rush_no_grad_begin() -> rush_status {
    call(|| {
        thread(|thread| thread.no_grad_depth += 1);
        Ok(())
    })
}

/// Ends the innermost section.
#[unsafe(no_mangle)]
pub extern "C" fn rush_no_grad_end() -> rush_status {
    call(|| {
        thread(|thread| {
            require!(thread.no_grad_depth > 0, RUSH_ERROR_ARGUMENT, "no section has begun");
            thread.no_grad_depth -= 1;
            Ok(())
        })
    })
}

/// The gradients of `loss`, a single number, with respect to all that it depends on. They are a
/// value of their own, so there is nothing to zero between steps. A graph can be walked once.
#[unsafe(no_mangle)]
pub extern "C" fn rush_backward(
    loss: rush_tensor,
    out: Option<&mut rush_gradients>,
) -> rush_status {
    give(out, || {
        let found = Object::Gradients(Arc::new(loss.get()?.backward()?));
        Ok(rush_gradients { id: handles::add(found) })
    })
}

/// The gradient of a parameter, or of a result of `rush_with_grad`.
#[unsafe(no_mangle)]
pub extern "C" fn rush_gradient(
    gradients: rush_gradients,
    x: rush_tensor,
    out: Option<&mut rush_tensor>,
) -> rush_status {
    make(out, || {
        let gradients = gradients.get()?;
        Ok(match x.object()? {
            Object::Parameter(variable) => gradients.of(&variable)?.clone(),
            _ => gradients.of(&x.get()?)?.clone(),
        })
    })
}

/// Scales the gradients so that their Euclidean norm is at most `max_norm`. Unless it is NULL,
/// `norm` gets the norm that they had.
#[unsafe(no_mangle)]
pub extern "C" fn rush_clip_norm(
    gradients: rush_gradients,
    max_norm: f64,
    mut norm: Option<&mut f64>,
) -> rush_status {
    call(|| {
        change(gradients, &mut |gradients| {
            let clipped = gradients.clone().clip_norm(max_norm)?;
            if let Some(norm) = &mut norm {
                **norm = gradients.norm(2.0)?.item()?;
            }
            Ok(clipped)
        })
    })
}

/// Clamps each element of the gradients to [-limit, limit].
#[unsafe(no_mangle)]
pub extern "C" fn rush_clip_value(gradients: rush_gradients, limit: f64) -> rush_status {
    call(|| change(gradients, &mut |gradients| gradients.clip_value(limit)))
}

/// Clamps each to [min, max]. Either may be infinite.
#[unsafe(no_mangle)]
pub extern "C" fn rush_clip_range(gradients: rush_gradients, min: f64, max: f64) -> rush_status {
    call(|| change(gradients, &mut |gradients| gradients.clip_range(min..=max)))
}
