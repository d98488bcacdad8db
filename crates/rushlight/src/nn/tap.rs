//! Keeping a part's latest output and gradient.
//!
//! A plan repeats its kernels, and not the hooks that were traced into it. So in a plan a tap
//! writes to variables: one for the value, and one that says where the latest value is.

use alloc::sync::Arc;
use alloc::vec::Vec;
use core::fmt;

use rushlight_system::Lock;

use super::hooks::on_gradient;
use super::{HookHandle, Hooks};
use crate::context::op;
use crate::error::bail;
use crate::{DType, Device, Result, Tensor, Variable, trace};

/// The latest output of a part of a model, and its gradient, from
/// [`register_tap`](super::Module::register_tap). It follows compiled calls too, and may be read inside
/// them or after them. Dropping it removes its hook.
#[must_use = "a tap records only until it is dropped"]
pub struct Tap {
    handle: HookHandle,
    output: Arc<Recording>,
    gradient: Arc<Recording>,
}

impl Tap {
    pub(super) fn new(hooks: &Hooks) -> Result<Self> {
        let output = Arc::new(Recording::new()?);
        let gradient = Arc::new(Recording::new()?);
        let outputs = output.clone();
        let gradients = gradient.clone();
        let watch_gradient = on_gradient(Arc::new({
            let gradients = gradients.clone();
            move |grad| {
                trace::note_look();
                gradients.record(grad).map(|()| grad.clone())
            }
        }));
        let handle = hooks.register(Arc::new(move |output| {
            let output = watch_gradient(output)?;
            outputs.record(&output)?;
            gradients.clear(output.device())?;
            Ok(output)
        }))?;
        Ok(Self { handle, output, gradient })
    }

    /// What the part last gave. Gradients flow back through it, unless a plan made it.
    #[track_caller]
    pub fn output(&self) -> Result<Tensor> {
        op("Tap::output", || match self.output.latest()? {
            Some(output) => Ok(output),
            None => bail!(Argument, "the part has not run since it was tapped"),
        })
    }

    /// The gradient that last came back to the part's output, since the part last ran.
    #[track_caller]
    pub fn gradient(&self) -> Result<Tensor> {
        op("Tap::gradient", || match self.gradient.latest()? {
            Some(gradient) => Ok(gradient),
            None => bail!(
                Gradient,
                "no backward pass has come through the part since it last ran; if all before it \
                 is frozen, first register the forward hook `Tensor::with_grad` on it"
            ),
        })
    }
}

impl Drop for Tap {
    fn drop(&mut self) {
        // It fails only inside a compiled function, and the hook then stays, unread.
        _ = self.handle.remove();
        // A gradient with a graph leads back to the rule that holds its recording.
        *self.gradient.held.lock() = None;
    }
}

impl fmt::Debug for Tap {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tap").finish_non_exhaustive()
    }
}

/// The place of a value that is `held` as it was given.
const HELD: i64 = 0;
const NOWHERE: i64 = -1;

struct Recording {
    /// What the hook was last given, which in a trace has no values.
    held: Lock<Option<Tensor>>,
    /// A numbered variable for each shape that some plan writes.
    stores: Lock<Vec<(i64, Variable)>>,
    /// [`HELD`], [`NOWHERE`] or the number of a store.
    place: Variable,
}

impl Recording {
    fn new() -> Result<Self> {
        let nowhere = Tensor::filled(&[], NOWHERE.into(), DType::I64, Device::cpu())?;
        Ok(Self {
            held: Lock::new(None),
            stores: Lock::default(),
            place: Variable::buffer(nowhere)?,
        })
    }

    fn record(&self, value: &Tensor) -> Result<()> {
        *self.held.lock() = Some(value.clone());
        if !trace::is_tracing() {
            return self.point_at(HELD, value.device());
        }
        let (number, store) = self.store_for(value)?;
        store.set(&value.detach())?;
        self.point_at(number, value.device())
    }

    fn clear(&self, device: Device) -> Result<()> {
        *self.held.lock() = None;
        self.point_at(NOWHERE, device)
    }

    /// The place follows the values, so that a plan on a GPU needs nothing from the host.
    fn point_at(&self, place: i64, device: Device) -> Result<()> {
        self.place.to(device)?;
        self.place.set(&Tensor::filled(&[], place.into(), DType::I64, device)?)
    }

    fn store_for(&self, value: &Tensor) -> Result<(i64, Variable)> {
        let mut stores = self.stores.lock();
        let fits = |(_, store): &&(i64, Variable)| store.stored().expect_like(value).is_ok();
        if let Some(found) = stores.iter().find(fits) {
            return Ok(found.clone());
        }
        let number = stores.last().map_or(HELD, |(number, _)| *number) + 1;
        // Those of plans that have been dropped go too.
        stores.retain(|(_, store)| !store.is_unique());
        let zeros = Tensor::filled(value.shape(), 0.into(), value.dtype(), value.device())?;
        let store = Variable::buffer(zeros)?;
        stores.push((number, store.clone()));
        Ok((number, store))
    }

    fn latest(&self) -> Result<Option<Tensor>> {
        let place = if trace::is_tracing() { HELD } else { self.place.get().item()? };
        if place == HELD {
            return Ok(self.held.lock().clone());
        }
        let stores = self.stores.lock();
        Ok(stores.iter().find(|(number, _)| *number == place).map(|(_, store)| store.get()))
    }
}
