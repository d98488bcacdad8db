//! Data parallelism: each rank has the whole model and a part of each batch, and their gradients
//! are averaged, bucket by bucket, as the backward pass finds them.

use alloc::collections::BTreeMap;
use alloc::vec::Vec;
use core::ops::Range;

use rushlight_kernel::Exchange;

use super::collectives::{weight_on, weighted};
use crate::autograd::{Edge, Walk};
use crate::context::op;
use crate::error::{bail, ensure};
use crate::exchange::{Pending, fingerprint, start};
use crate::exchange::{World, bucket, shard};
use crate::nn::Module;
use crate::ops::Value;
use crate::{Generator, Gradients, Operand, Result, Tensor, Variable, no_grad, trace};

/// Keeps the copies of a model on all ranks the same, by giving each the gradients of the whole
/// batch. The model itself is used as before.
#[doc(alias = "DistributedDataParallel", alias = "DDP")]
#[derive(Clone, Debug)]
pub struct DataParallel {
    world: World,
    /// Last first, which is roughly the order of their gradients.
    parameters: Vec<Variable>,
    bucket_bytes: usize,
    sharded: bool,
}

impl DataParallel {
    /// Checks that all ranks have the same model, and gives them the weights of rank 0. From then
    /// on, each rank's current generator draws other numbers, so that dropout differs.
    #[track_caller]
    pub fn new(world: &World, model: &(impl Module + ?Sized)) -> Result<Self> {
        op("DataParallel::new", || {
            world.broadcast_state(model, 0)?;
            Generator::current()?.set_stream(world.rank());
            let parameters = model.parameters().into_iter().rev().collect();
            let bucket_bytes = bucket::DEFAULT_BYTES;
            Ok(Self { world: world.clone(), parameters, bucket_bytes, sharded: false })
        })
    }

    /// How many bytes of gradients are collected before they are sent: 4 MiB by default.
    #[must_use]
    pub fn bucket_bytes(self, bucket_bytes: usize) -> Self {
        Self { bucket_bytes, ..self }
    }

    /// Leaves each rank only its shard of each gradient, as ZeRO's stage 2. They can still be
    /// accumulated and clipped, and are for a [sharded](crate::optim::Elementwise::sharded) optimiser.
    #[must_use]
    pub fn shard_gradients(self, sharded: bool) -> Self {
        Self { sharded, ..self }
    }

    /// The model's gradients for the mean loss over all ranks' examples, given the mean `loss` over
    /// this rank's and their `count`, which may be 0.
    #[track_caller]
    pub fn backward(&self, loss: &Tensor, count: impl Operand) -> Result<Gradients> {
        op("backward", || {
            if self.world.size() == 1 {
                return loss.backward();
            }
            let mut averaging = Averaging::new(self, count.value())?;
            let mut found = |edge: Edge, grad| averaging.add(&edge, grad);
            Walk::default().announce(&[(loss, None)], &mut found)?;
            no_grad(|| averaging.finish())
        })
    }

    /// As [`backward`](Self::backward), for `gradients` that this rank already has. To sync once
    /// for several batches, accumulate their plain `loss.backward()`, and then call this.
    #[doc(alias = "no_sync")]
    #[track_caller]
    pub fn average(&self, gradients: Gradients, count: impl Operand) -> Result<Gradients> {
        op("average", || {
            ensure!(!gradients.is_sharded(), Gradient, "these gradients are already averaged");
            if self.world.size() == 1 {
                return Ok(gradients);
            }
            let mut averaging = Averaging::new(self, count.value())?;
            no_grad(|| {
                for (edge, grad) in gradients.into_entries()? {
                    averaging.add(&edge, grad)?;
                }
                averaging.finish()
            })
        })
    }
}

/// One round of averaging. Buckets leave in a fixed order, whatever order the gradients come in.
struct Averaging<'a> {
    parameters: Vec<&'a Variable>,
    places: BTreeMap<(usize, usize), usize>,
    buckets: Vec<Range<usize>>,
    weight: Tensor,
    sharded: bool,
    /// For each parameter, whether it has had a gradient, and that gradient until it is sent.
    used: Vec<bool>,
    waiting: Vec<Option<Tensor>>,
    sent: Vec<Pending>,
}

impl<'a> Averaging<'a> {
    fn new(parallel: &'a DataParallel, count: Value) -> Result<Self> {
        let parameters = Vec::from_iter(parallel.parameters.iter().filter(|p| p.is_trainable()));
        let Some(first) = parameters.first() else { bail!(Gradient, "the whole model is frozen") };
        Ok(Self {
            places: parameters.iter().map(|parameter| parameter.leaf().id()).zip(0..).collect(),
            buckets: bucket::runs(parameters.iter().copied(), parallel.bucket_bytes),
            weight: weight_on(count, first.device())?,
            sharded: parallel.sharded,
            used: alloc::vec![false; parameters.len()],
            waiting: alloc::vec![None; parameters.len()],
            sent: Vec::new(),
            parameters,
        })
    }

    fn add(&mut self, edge: &Edge, grad: Tensor) -> Result<()> {
        if let Some(&place) = self.places.get(&edge.id()) {
            self.used[place] = true;
            self.waiting[place] = Some(grad);
        }
        while self.next().is_some_and(|bucket| self.used[bucket].iter().all(|&used| used)) {
            self.send_next()?;
        }
        Ok(())
    }

    fn next(&self) -> Option<Range<usize>> {
        self.buckets.get(self.sent.len()).cloned()
    }

    fn send_next(&mut self) -> Result<()> {
        let mut parts = Vec::new();
        for place in self.buckets[self.sent.len()].clone() {
            let zeros = || self.parameters[place].stored().zeros_like();
            let grad = self.waiting[place].take().unwrap_or_else(zeros);
            let grad = weighted(&grad, &self.weight.moved(grad.device())?, grad.dtype().widened())?;
            parts.push(if self.sharded { shard::rows(&grad) } else { grad.reshape(grad.numel()) }?);
        }
        let exchange = if self.sharded { Exchange::ReduceScatter } else { Exchange::AllReduce };
        self.sent.push(start(exchange, &Tensor::cat(&parts, -1)?, 0)?);
        Ok(())
    }

    fn finish(mut self) -> Result<Gradients> {
        while self.next().is_some() {
            self.send_next()?;
        }
        let total = self.tally()?;
        let mut gradients = Gradients::empty(self.sharded);
        for (bucket, pending) in self.buckets.into_iter().zip(self.sent) {
            let sums = pending.finish()?;
            let mut at = 0;
            let total = total.moved(sums.device())?;
            for (parameter, &used) in self.parameters[bucket.clone()].iter().zip(&self.used[bucket])
            {
                let whole = parameter.shape();
                let shape = if self.sharded { alloc::vec![shard::len(&whole)] } else { whole };
                let sum = sums.narrow(0, at, shape.iter().product())?.reshape(&shape[..])?;
                at += sum.numel();
                if used {
                    let mean =
                        Tensor::map_as([&sum, &total], parameter.dtype(), |[sum, total]| {
                            total.gt(0).select(sum / total, 0)
                        })?;
                    gradients.insert(parameter.leaf().clone(), mean);
                }
            }
        }
        Ok(gradients)
    }

    /// The weight of all ranks. It also marks as used each parameter that any rank used, so that
    /// one that none did is left alone, as it would be by one process.
    fn tally(&mut self) -> Result<Tensor> {
        let flags = Vec::from_iter(self.used.iter().map(|&used| f32::from(used)));
        let flags = self.weight.device().scope(|| Tensor::from_slice(&flags, flags.len()))?;
        let own = Tensor::cat(&[self.weight.reshape(1)?, flags], 0)?;
        // A plan cannot wait to learn what the others used, so there they must all use the same.
        let some_unused = self.used.contains(&false);
        let tracing = trace::is_tracing();
        let note = fingerprint(self.used.iter().map(|&used| used.into()));
        let note = if some_unused && tracing { note } else { 0 };
        let sums = start(Exchange::AllReduce, &own, note)?.finish()?;
        if some_unused && !tracing {
            self.used = sums.to_vec::<f32>()?[1..].iter().map(|&users| users > 0.0).collect();
        }
        sums.select(0, 0)
    }
}
