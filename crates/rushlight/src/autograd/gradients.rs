//! The result of a backward pass. Gradients are a value of their own, so there is nothing to zero
//! between steps.

use alloc::collections::BTreeMap;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::fmt;

use super::clip::Clip;
use super::rows::{Rows, RowsByEdge};
use super::{Edge, EdgeId, Root, Walk};
use crate::context::op;
use crate::error::{bail, ensure};
use crate::{Result, Tensor, trace};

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

impl<S: Source + ?Sized> Source for &S {
    fn key(&self) -> Key<'_> {
        S::key(self)
    }

    fn value(&self) -> Tensor {
        S::value(self)
    }
}

/// The gradient of each variable and tensor that a backward pass reached.
#[derive(Clone, Default)]
#[must_use = "gradients do nothing until they are given to an optimiser"]
pub struct Gradients {
    /// In the order found, which unlike addresses is the same on every run.
    pub(super) entries: Vec<(Edge, Tensor)>,
    /// The position of each among the entries.
    places: BTreeMap<EdgeId, usize>,
    /// For the entries that are only some rows of their gradient, which rows.
    pub(super) rows: RowsByEdge,
    /// Gradients that cannot be known, as tensors that carry the reason; see [`cuts`](super::cuts).
    unknown: BTreeMap<EdgeId, (Edge, Tensor)>,
    /// Whether each is only this rank's shard.
    sharded: bool,
    /// Whether the user has named the sources, so that they all count in a norm.
    pub(super) chosen: bool,
    /// A clip that `entries` are still waiting for.
    pub(super) clip: Option<Arc<Clip>>,
    /// The parameters that counted in a clip which can no longer be done otherwise.
    pub(super) clipped_together: Vec<Edge>,
}

impl Gradients {
    /// The gradient of `source`, if it has one.
    pub fn get(&self, source: &(impl Source + ?Sized)) -> Option<&Tensor> {
        let (values, rows) = self.entry(source)?;
        Some(rows.map_or(values, |rows| rows.whole(values)))
    }

    /// As [`get`](Self::get), but it may be only the values of some rows.
    pub(crate) fn entry(
        &self,
        source: &(impl Source + ?Sized),
    ) -> Option<(&Tensor, Option<&Rows>)> {
        let edge = source.key().0?;
        trace::note_source(edge);
        if let Some(clip) = &self.clip {
            clip.note_taken(edge);
        }
        match self.unknown.get(&edge.id()) {
            Some((_, reason)) => Some((reason, None)),
            None => Some((self.at(edge)?, self.rows.get(&edge.id()))),
        }
    }

    /// The gradient of `source`, or an error that says why it has none.
    #[track_caller]
    pub fn of(&self, source: &(impl Source + ?Sized)) -> Result<&Tensor> {
        op("Gradients::of", || match (self.get(source), source.key().0) {
            (Some(gradient), _) => gradient.check().map(|()| gradient),
            (_, None) => bail!(Gradient, "this tensor was not marked `with_grad` before its use"),
            (_, Some(edge)) if !edge.node.is_leaf() => bail!(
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
            self.apply_clip()?;
            self.insert(edge.clone(), gradient);
            Ok(())
        })
    }

    /// The gradients of these variables or tensors alone, such as one model's out of two.
    ///
    /// ```
    /// # use rushlight::prelude::*;
    /// let actor = Variable::parameter(tensor![1.0])?;
    /// let critic = Variable::parameter(tensor![1.0])?;
    /// let gradients = (actor.get() * 3.0 + critic.get() * 400.0).backward()?;
    /// assert_eq!(gradients.only(actor.parameters()).norm(2.0)?.item::<f32>()?, 3.0);
    /// # Ok::<(), rushlight::Error>(())
    /// ```
    pub fn only(&self, sources: impl IntoIterator<Item = impl Source>) -> Self {
        let clipped_together = self.counted_in_clips();
        let mut subset = Self { chosen: true, clipped_together, ..Self::empty(self.sharded) };
        for source in sources {
            if let Some(edge) = source.key().0
                && let Some((gradient, rows)) = self.entry(&source)
            {
                subset.insert(edge.clone(), gradient.clone());
                if let Some(rows) = rows {
                    subset.rows.insert(edge.id(), rows.clone());
                }
            }
        }
        subset
    }

    /// Adds the gradients of another pass, to take one step over several batches.
    #[track_caller]
    pub fn accumulate(&mut self, mut other: Self) -> Result<()> {
        op("accumulate", || {
            self.apply_clip()?;
            other.apply_clip()?;
            if self.entries.is_empty() {
                self.sharded = other.sharded;
                self.chosen = other.chosen;
            }
            let alike = self.sharded == other.sharded || other.entries.is_empty();
            ensure!(alike, Gradient, "cannot add sharded gradients and whole ones");
            self.chosen &= other.chosen || other.entries.is_empty();
            self.clipped_together.extend(other.clipped_together);
            self.clipped_together.sort_unstable_by_key(Edge::id);
            self.clipped_together.dedup_by_key(|edge| edge.id());
            self.unknown.extend(other.unknown);
            for (edge, mut gradient) in other.entries {
                let id = edge.id();
                let mut rows = other.rows.remove(&id);
                if let Some(earlier) = self.at(&edge) {
                    (gradient, rows) =
                        Rows::sum([(earlier, self.rows.get(&id)), (&gradient, rows.as_ref())])?;
                }
                self.put(edge, gradient);
                if let Some(rows) = rows {
                    self.rows.insert(id, rows);
                }
            }
            Ok(())
        })
    }

    /// Replaces each gradient by `f` of it, to scale or clip them.
    #[track_caller]
    pub fn map(mut self, mut f: impl FnMut(&Tensor) -> Result<Tensor>) -> Result<Self> {
        op("Gradients::map", || self.apply_clip().and_then(|()| self.make_whole()))?;
        for (_, gradient) in &mut self.entries {
            let new = f(gradient)?;
            op("Gradients::map", || gradient.expect_like(&new))?;
            *gradient = new;
        }
        Ok(self)
    }

    /// Each gradient, in an order that is the same on every run.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = &Tensor> {
        for (edge, _) in &self.entries {
            trace::note_source(edge);
        }
        self.clipped().iter().map(|(edge, values)| {
            self.rows.get(&edge.id()).map_or(values, |rows| rows.whole(values))
        })
    }

    pub(crate) fn empty(sharded: bool) -> Self {
        Self { sharded, ..Self::default() }
    }

    /// All that is known of these gradients but their entries, as it is once any clip is done.
    pub(super) fn without_entries(&self) -> Self {
        Self {
            unknown: self.unknown.clone(),
            clipped_together: self.counted_in_clips(),
            chosen: self.chosen,
            ..Self::empty(self.sharded)
        }
    }

    pub(super) fn has_settings_of(&self, other: &Self) -> bool {
        let clipped =
            |gradients: &Self| Vec::from_iter(gradients.clipped_together.iter().map(Edge::id));
        self.sharded == other.sharded
            && self.chosen == other.chosen
            && self.unknown.keys().eq(other.unknown.keys())
            && clipped(self) == clipped(other)
    }

    pub(crate) fn is_sharded(&self) -> bool {
        cfg!(feature = "mpi") && self.sharded
    }

    pub(crate) fn into_entries(mut self) -> Result<impl Iterator<Item = (Edge, Tensor)>> {
        self.apply_clip()?;
        self.make_whole()?;
        Ok(self.unknown.into_values().chain(self.entries))
    }

    pub(super) fn at(&self, edge: &Edge) -> Option<&Tensor> {
        Some(&self.clipped()[*self.places.get(&edge.id())?].1)
    }

    /// Whether there is nothing to it but its entries.
    pub(super) fn is_plain(&self) -> bool {
        self.clip.is_none() && self.clipped_together.is_empty() && self.unknown.is_empty()
    }

    /// Reports why the gradient of one of these sources cannot be known, if that is so.
    pub(super) fn expect_known(&self, is_wanted: impl Fn(&Edge) -> bool) -> Result<()> {
        let mut wanted = self.unknown.values().filter(|(edge, _)| is_wanted(edge));
        wanted.try_for_each(|(_, reason)| reason.check())
    }

    /// Gives `edge` this gradient; or, if that carries an error, none.
    pub(crate) fn insert(&mut self, edge: Edge, gradient: Tensor) {
        if gradient.check().is_ok() {
            self.unknown.remove(&edge.id());
            self.put(edge, gradient);
        } else {
            self.unknown.insert(edge.id(), (edge, gradient));
        }
    }

    pub(super) fn put(&mut self, edge: Edge, gradient: Tensor) {
        self.rows.remove(&edge.id());
        let place = *self.places.entry(edge.id()).or_insert(self.entries.len());
        match self.entries.get_mut(place) {
            Some(entry) => entry.1 = gradient,
            None => self.entries.push((edge, gradient)),
        }
    }
}

impl Walk<'_> {
    /// Walks back from `roots`, and collects the targets' gradients.
    pub fn run(&self, roots: &[Root]) -> Result<Gradients> {
        let mut found = Gradients::default();
        self.announce(roots, &mut |edge, grad| {
            found.insert(edge, grad);
            Ok(())
        })?;
        Ok(found)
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
        let shape = self.shape();
        let dtype = self.dtype();
        let device = self.device();
        ensure!(other.shape() == shape, Shape, "expected {shape:?}, not {:?}", other.shape());
        ensure!(other.dtype() == dtype, DType, "expected {dtype}, not {}", other.dtype());
        ensure!(other.device() == device, Device, "expected {device}, not {}", other.device());
        Ok(())
    }
}
