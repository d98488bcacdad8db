//! The result of a backward pass. Gradients are a value of their own, so there is nothing to zero
//! between steps.

use alloc::collections::BTreeMap;
use alloc::vec::Vec;
use core::fmt;

use super::Edge;
use crate::context::op;
use crate::error::{bail, ensure};
use crate::{Result, Tensor};

/// What a gradient can be taken with respect to: a [`Tensor`] or a [`Variable`](crate::Variable).
pub trait Source {
    #[doc(hidden)]
    fn key(&self) -> Key<'_>;
    #[doc(hidden)]
    fn value(&self) -> Tensor;
}

/// Where in the graph a source stands. Only this crate can make one.
pub struct Key<'a>(pub(crate) Option<&'a Edge>);

impl Source for Tensor {
    fn key(&self) -> Key<'_> {
        Key(self.edge())
    }

    fn value(&self) -> Tensor {
        self.clone()
    }
}

impl Source for crate::Variable {
    fn key(&self) -> Key<'_> {
        Key(Some(self.leaf()))
    }

    fn value(&self) -> Tensor {
        self.get()
    }
}

/// The gradient of each variable and tensor that a backward pass reached.
#[derive(Clone, Default)]
#[must_use = "gradients do nothing until they are given to an optimiser"]
pub struct Gradients {
    /// In the order found, which unlike addresses is the same on every run.
    entries: Vec<(Edge, Tensor)>,
    places: BTreeMap<(usize, usize), usize>,
    /// Whether each is only this rank's shard.
    sharded: bool,
}

impl Gradients {
    /// The gradient of `source`, if it has one.
    pub fn get(&self, source: &(impl Source + ?Sized)) -> Option<&Tensor> {
        self.at(source.key().0?)
    }

    /// The gradient of `source`, or an error that says why it has none.
    #[track_caller]
    pub fn of(&self, source: &(impl Source + ?Sized)) -> Result<&Tensor> {
        op("Gradients::of", || match (self.get(source), source.key().0) {
            (Some(gradient), _) => Ok(gradient),
            (_, None) => bail!(Gradient, "this tensor was not marked `with_grad` before its use"),
            (_, Some(edge)) if !edge.node.inputs.is_empty() => bail!(
                Gradient,
                "no gradient reached this intermediate result, or it was not kept; name it as an \
                 input of `autograd::grad`"
            ),
            _ => bail!(Gradient, "the result does not depend on this, or it is frozen"),
        })
    }

    /// Sets the gradient of `source`, which it must match in shape, dtype and device.
    #[track_caller]
    pub fn set(&mut self, source: &(impl Source + ?Sized), gradient: Tensor) -> Result<()> {
        op("Gradients::set", || {
            let Some(edge) = source.key().0 else {
                bail!(Gradient, "this tensor was not marked `with_grad`");
            };
            source.value().expect_like(&gradient)?;
            self.insert(edge.clone(), gradient);
            Ok(())
        })
    }

    /// Adds the gradients of another pass, to take one step over several batches.
    #[track_caller]
    pub fn accumulate(&mut self, other: Self) -> Result<()> {
        op("accumulate", || {
            if self.entries.is_empty() {
                self.sharded = other.sharded;
            }
            let alike = self.sharded == other.sharded || other.entries.is_empty();
            ensure!(alike, Gradient, "cannot add sharded gradients and whole ones");
            for (edge, mut gradient) in other.entries {
                if let Some(&place) = self.places.get(&edge.id()) {
                    gradient = self.entries[place].1.try_add(&gradient)?;
                }
                self.insert(edge, gradient);
            }
            Ok(())
        })
    }

    /// Replaces each gradient by `f` of it, to scale or clip them.
    #[track_caller]
    pub fn map(mut self, mut f: impl FnMut(&Tensor) -> Result<Tensor>) -> Result<Self> {
        for (_, gradient) in &mut self.entries {
            let new = f(gradient)?;
            op("Gradients::map", || gradient.expect_like(&new))?;
            *gradient = new;
        }
        Ok(self)
    }

    /// Each gradient, in an order that is the same on every run.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = &Tensor> {
        self.entries.iter().map(|(_, gradient)| gradient)
    }

    pub(crate) fn empty(sharded: bool) -> Self {
        Self { sharded, ..Self::default() }
    }

    pub(crate) fn is_sharded(&self) -> bool {
        cfg!(feature = "mpi") && self.sharded
    }

    pub(crate) fn into_entries(self) -> impl Iterator<Item = (Edge, Tensor)> {
        self.entries.into_iter()
    }

    pub(crate) fn at(&self, edge: &Edge) -> Option<&Tensor> {
        Some(&self.entries[*self.places.get(&edge.id())?].1)
    }

    pub(crate) fn insert(&mut self, edge: Edge, gradient: Tensor) {
        let place = *self.places.entry(edge.id()).or_insert(self.entries.len());
        match self.entries.get_mut(place) {
            Some(entry) => entry.1 = gradient,
            None => self.entries.push((edge, gradient)),
        }
    }
}

impl fmt::Debug for Gradients {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.iter()).finish()
    }
}

impl Tensor {
    /// Checks that `other` could take this tensor's place.
    pub(crate) fn expect_like(&self, other: &Tensor) -> Result<()> {
        other.check()?;
        let (shape, dtype, device) = (self.shape(), self.dtype(), self.device());
        ensure!(other.shape() == shape, Shape, "expected {shape:?}, not {:?}", other.shape());
        ensure!(other.dtype() == dtype, DType, "expected {dtype}, not {}", other.dtype());
        ensure!(other.device() == device, Device, "expected {device}, not {}", other.device());
        Ok(())
    }
}
