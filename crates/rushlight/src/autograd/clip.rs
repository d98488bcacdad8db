//! Measuring and limiting gradients, between the backward pass and the step.
//!
//! PyTorch is told whose gradients to clip. Here a backward pass gives all that it reached, which
//! may include a second model's. So a clip waits until it is known who takes the gradients.

use alloc::collections::BTreeSet;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::ops::{Bound, RangeBounds};

use rushlight_kernel::{Exchange, Reduction, Shape};
use rushlight_system::Lock;
use spin::Once;

use super::{Edge, EdgeId, Role, is_grad_enabled, set_grad_enabled};
use crate::context::op;
use crate::error::ensure;
use crate::exchange::exchange;
use crate::{DType, Gradients, Result, Tensor, Variable, trace};

/// What `torch.nn.utils.clip_grad_norm_` adds to the norm that it divides by.
const NORM_EPS: f64 = 1e-6;

/// A clip by norm of parameters' gradients. Clones of the gradients share it.
pub(super) struct Clip {
    max_norm: f64,
    p: f64,
    /// What multiplies the gradients if all the parameters count.
    factor: Tensor,
    /// Whether gradients were being recorded.
    recorded: bool,
    /// The entries after that, made only if someone reads them.
    applied: Once<Vec<(Edge, Tensor)>>,
    /// Those that were asked for by name, as an optimiser of the user's own would.
    taken: Lock<BTreeSet<EdgeId>>,
}

impl Clip {
    pub fn note_taken(&self, edge: &Edge) {
        self.taken.lock().insert(edge.id());
    }

    fn apply(&self, edge: &Edge, gradient: &Tensor) -> Result<Tensor> {
        if !is_parameter(edge) {
            return Ok(gradient.clone());
        }
        set_grad_enabled(self.recorded, || scaled(gradient, &self.factor))
    }
}

fn scaled(gradient: &Tensor, factor: &Tensor) -> Result<Tensor> {
    Tensor::map_as([gradient, factor], gradient.dtype(), |[gradient, factor]| gradient * factor)
}

fn is_parameter(edge: &Edge) -> bool {
    edge.node.role == Role::Parameter
}

fn identities<'a>(parameters: impl Iterator<Item = &'a Variable>) -> BTreeSet<EdgeId> {
    parameters.map(|parameter| parameter.leaf().id()).collect()
}

impl Gradients {
    /// The `p`-norm of the parameters' gradients together, in at least f32. `p` may be infinite.
    ///
    /// Tensors marked `with_grad` count only if no parameter has a gradient, or if they were
    /// chosen by [`only`](Self::only).
    #[track_caller]
    pub fn norm(&self, p: f64) -> Result<Tensor> {
        op("norm", || {
            ensure!(p > 0.0, Argument, "the order of the norm must be positive, not {p}");
            let reduction = if p.is_finite() { Reduction::Sum } else { Reduction::Max };
            let counts_all = self.counts_all();
            let counted =
                self.clipped().iter().filter(|(edge, _)| counts_all || is_parameter(edge));
            let total = self.fold(counted, reduction, Tensor::new(0.0), |grad| {
                Tensor::map_as([grad], grad.dtype().widened(), |[g]| match p {
                    2.0 => g * g,
                    1.0 | f64::INFINITY => g.abs(),
                    _ => g.abs().pow(p),
                })
            })?;
            if p.is_finite() { total.pow(1.0 / p) } else { Ok(total) }
        })
    }

    /// Whether every element is finite, as a single bool; see
    /// [`Optimizer::step_if`](crate::optim::Optimizer::step_if).
    #[track_caller]
    pub fn is_finite(&self) -> Result<Tensor> {
        op("is_finite", || self.are_finite(self.clipped().iter()))
    }

    /// Scales the gradients so that their Euclidean [`norm`](Self::norm) is at most `max_norm`:
    /// `optimizer.step(loss.backward()?.clip_norm(1.0)?)`.
    ///
    /// If the result goes straight to one optimiser, only that optimiser's parameters count, so a
    /// critic's gradients do not shrink an actor's. To share one clip between optimisers, say
    /// whose gradients it is of: `gradients.only(model.parameters()).clip_norm(1.0)?`.
    #[doc(alias = "clip_grad_norm_")]
    #[track_caller]
    pub fn clip_norm(self, max_norm: f64) -> Result<Self> {
        self.clip_norm_with(max_norm, 2.0)
    }

    /// [`clip_norm`](Self::clip_norm), by the `p`-norm.
    #[track_caller]
    pub fn clip_norm_with(mut self, max_norm: f64, p: f64) -> Result<Self> {
        op("clip_norm", || {
            ensure!(max_norm >= 0.0, Argument, "the limit must be 0 or more, not {max_norm}");
            self.apply_clip()?;
            let factor = self.norm(p)?.map(|norm| (max_norm / (norm + NORM_EPS)).minimum(1));
            for rows in self.rows.values_mut() {
                rows.forget_whole();
            }
            if self.counts_all() {
                for (_, gradient) in &mut self.entries {
                    *gradient = scaled(gradient, &factor)?;
                }
                return Ok(self);
            }
            let recorded = is_grad_enabled();
            self.clip = Some(Arc::new(Clip {
                max_norm,
                p,
                factor,
                recorded,
                applied: Once::new(),
                taken: Lock::default(),
            }));
            Ok(self)
        })
    }

    /// Clamps each element to `[-limit, limit]`, as `clip_grad_value_`.
    #[track_caller]
    pub fn clip_value(self, limit: f64) -> Result<Self> {
        op("clip_value", || self.clip_range(-limit..=limit))
    }

    /// Clamps each element to a range, which may be open at one end: `-1.0..=2.0`, `0.0..`.
    #[track_caller]
    pub fn clip_range(self, range: impl RangeBounds<f64>) -> Result<Self> {
        let end = |bound: Bound<&f64>, open| match bound {
            Bound::Included(&end) | Bound::Excluded(&end) => end,
            Bound::Unbounded => open,
        };
        let min = end(range.start_bound(), f64::NEG_INFINITY);
        let max = end(range.end_bound(), f64::INFINITY);
        op("clip_range", || {
            ensure!(min <= max, Argument, "the range from {min} to {max} is empty");
            self.map(|grad| Ok(grad.map(|g| g.maximum(min).minimum(max))))
        })
    }

    /// The gradients as an optimiser of `parameters` is to take them.
    pub(crate) fn for_step<'a>(
        mut self,
        parameters: impl Iterator<Item = &'a Variable> + Clone,
    ) -> Result<Self> {
        if self.is_plain() {
            return Ok(self);
        }
        let own = identities(parameters.clone());
        self.expect_known(|edge| own.contains(&edge.id()))?;
        let is_foreign = |edge: &Edge| is_parameter(edge) && !own.contains(&edge.id());
        let has_foreign = self.entries.iter().any(|(edge, _)| is_foreign(edge));
        let is_shared = self.clip.as_ref().is_some_and(|clip| {
            let taken = clip.taken.lock();
            let is_taken =
                |(edge, _): &(Edge, Tensor)| is_foreign(edge) && taken.contains(&edge.id());
            Arc::strong_count(clip) > 1 || self.entries.iter().any(is_taken)
        });
        let is_ambiguous =
            (has_foreign && is_shared) || self.clipped_together.iter().any(is_foreign);
        ensure!(
            !is_ambiguous,
            Gradient,
            "`clip_norm` also counted parameters that this optimiser does not have; say whose \
             gradients to clip together, as in `gradients.only(model.parameters()).clip_norm(1.0)?`"
        );
        if has_foreign && let Some(clip) = self.clip.take() {
            let own = self.only(parameters);
            drop(self);
            return own.clip_norm_with(clip.max_norm, clip.p);
        }
        self.apply_clip()?;
        Ok(self)
    }

    /// As [`for_step`](Self::for_step), for several optimisers that share any clip between them.
    pub(crate) fn for_steps<'a>(
        self,
        parameters: impl Iterator<Item = &'a Variable> + Clone,
    ) -> Result<Self> {
        let mut gradients = self.for_step(parameters)?;
        gradients.clipped_together.clear();
        Ok(gradients)
    }

    /// [`is_finite`](Self::is_finite), for these parameters alone and before any clip that waits.
    pub(crate) fn is_finite_for<'a>(
        &self,
        parameters: impl Iterator<Item = &'a Variable>,
    ) -> Result<Tensor> {
        let own = identities(parameters);
        self.are_finite(self.entries.iter().filter(|(edge, _)| own.contains(&edge.id())))
    }

    /// The entries, after any clip that waits.
    pub(super) fn clipped(&self) -> &[(Edge, Tensor)] {
        let Some(clip) = &self.clip else { return &self.entries };
        let apply = |(edge, gradient): &(Edge, Tensor)| {
            (edge.clone(), gradient.or_failed(clip.apply(edge, gradient)))
        };
        clip.applied.call_once(|| self.entries.iter().map(apply).collect())
    }

    /// Does any clip that waits, with all the parameters counted.
    pub(super) fn apply_clip(&mut self) -> Result<()> {
        let Some(clip) = self.clip.take() else { return Ok(()) };
        for (edge, gradient) in &mut self.entries {
            *gradient = clip.apply(edge, gradient)?;
            if is_parameter(edge) {
                self.clipped_together.push(edge.clone());
            }
        }
        Ok(())
    }

    /// The parameters that have counted in a clip, whether or not it still waits.
    pub(super) fn counted_in_clips(&self) -> Vec<Edge> {
        let mut counted = self.clipped_together.clone();
        if self.clip.is_some() {
            counted.extend(self.entries.iter().map(|(edge, _)| edge.clone()).filter(is_parameter));
        }
        counted
    }

    fn counts_all(&self) -> bool {
        self.chosen || !self.entries.iter().any(|(edge, _)| is_parameter(edge))
    }

    fn are_finite<'a>(&self, entries: impl Iterator<Item = &'a (Edge, Tensor)>) -> Result<Tensor> {
        self.fold(entries, Reduction::Min, Tensor::new(true), |gradient| {
            Tensor::map_as([gradient], DType::Bool, |[g]| g.abs().lt(f64::INFINITY))
        })
    }

    /// Reduces `f` of some gradients to one number, or gives `empty` if there is nothing to reduce.
    fn fold<'a>(
        &self,
        entries: impl Iterator<Item = &'a (Edge, Tensor)>,
        reduction: Reduction,
        empty: Tensor,
        f: impl Fn(&Tensor) -> Result<Tensor>,
    ) -> Result<Tensor> {
        let reduce = |x: Tensor| {
            x.reduced(reduction, &(0..x.rank()).collect::<Shape>(), x.dtype())?.reshape(())
        };
        let mut each = Vec::new();
        for (edge, gradient) in entries.filter(|(_, gradient)| gradient.numel() > 0) {
            trace::note_source(edge);
            each.push(reduce(f(&gradient.detach())?)?);
        }
        if each.is_empty() {
            return Ok(empty);
        }
        let own = reduce(Tensor::stack(&each, 0)?)?;
        if self.is_sharded() { reduce(exchange(Exchange::AllGather, &own)?) } else { Ok(own) }
    }
}
