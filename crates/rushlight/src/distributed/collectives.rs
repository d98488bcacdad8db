//! Collectives on tensors. They can be compiled, and each has a gradient, which is a collective.

use alloc::format;

use rushlight_kernel::Exchange;

use super::World;
use crate::autograd::{self, parts};
use crate::context::op;
use crate::error::ensure;
use crate::exchange::{exchange, place};
use crate::nn::{Module, distinct};
use crate::ops::Value;
use crate::{DType, Device, Operand, Reduce, Result, Tensor};

impl World {
    /// Gives every variable of `module` the value that it has on rank `root`, having checked that
    /// all ranks hold the same variables.
    #[track_caller]
    pub fn broadcast_state(&self, module: &(impl Module + ?Sized), root: usize) -> Result<()> {
        op("broadcast_state", || {
            self.expect_rank(root)?;
            let state = if self.size() > 1 { distinct(module) } else { Default::default() };
            for (name, variable) in &state {
                let role = if variable.is_trainable() { "trainable" } else { "fixed" };
                let dtype = variable.dtype();
                let shape = variable.shape();
                self.agree(&format!("the model's {role} {dtype} {shape:?} called {name}"))?;
            }
            self.agree("the end of the model")?;
            state.iter().try_for_each(|(_, variable)| {
                variable.set(&exchange(Exchange::Broadcast(root), &variable.get())?)
            })
        })
    }

    /// Every rank's `x` combined, element by element.
    #[track_caller]
    pub fn all_reduce(&self, x: &Tensor, reduce: Reduce) -> Result<Tensor> {
        op("all_reduce", || {
            // MPI and NCCL leave the greatest of a NaN undefined, so they are only asked for sums.
            let all = || differentiable(Exchange::AllGather, x);
            match reduce {
                Reduce::Sum | Reduce::Mean => summed(Exchange::AllReduce, x, reduce),
                Reduce::Prod => all()?.prod(0)?.cast(x.dtype()),
                Reduce::Amax => all()?.amax(0),
                Reduce::Amin => all()?.amin(0),
            }
        })
    }

    /// Row number `rank` of [`all_reduce`](Self::all_reduce), for an `x` with a row for each rank.
    #[track_caller]
    pub fn reduce_scatter(&self, x: &Tensor, reduce: Reduce) -> Result<Tensor> {
        op("reduce_scatter", || {
            let shape = x.shape();
            let ranks = self.size();
            let fits = shape.first() == Some(&ranks);
            ensure!(fits, Shape, "expected a row for each of {ranks} ranks, not {shape:?}");
            match reduce {
                Reduce::Sum | Reduce::Mean => summed(Exchange::ReduceScatter, x, reduce),
                _ => self.all_reduce(x, reduce)?.select(0, self.rank()),
            }
        })
    }

    /// Every rank's `x`, stacked along a new first dimension.
    #[track_caller]
    pub fn all_gather(&self, x: &Tensor) -> Result<Tensor> {
        op("all_gather", || differentiable(Exchange::AllGather, x))
    }

    /// The `x` of rank `root`. The others' only give the shape and dtype.
    #[track_caller]
    pub fn broadcast(&self, x: &Tensor, root: usize) -> Result<Tensor> {
        op("broadcast", || {
            self.expect_rank(root)?;
            differentiable(Exchange::Broadcast(root), x)
        })
    }

    /// The mean of a metric over all ranks' examples, given its `mean` over this rank's and their
    /// `count`. With no examples, `mean` is ignored, and so may be NaN.
    #[track_caller]
    pub fn mean(&self, mean: &Tensor, count: impl Operand) -> Result<Tensor> {
        op("mean", || {
            let count = weight_on(count.value(), mean.device())?;
            let dtype = mean.dtype().widened().max(DType::F32);
            let parts =
                [weighted(mean, &count, dtype)?.flatten(0, -1)?, count.cast(dtype)?.reshape(1)?];
            let sums = differentiable(Exchange::AllReduce, &Tensor::cat(&parts, 0)?)?;
            sums.narrow(0, 0, mean.numel())?.try_div(sums.select(0, -1)?)?.reshape(mean.shape())
        })
    }
}

/// How much a rank counts, as a single f32.
pub(super) fn weight_on(weight: Value, device: Device) -> Result<Tensor> {
    match weight {
        Value::Tensor(weight) => weight.detach().reshape(())?.cast(DType::F32)?.moved(device),
        Value::Scalar(weight) => {
            let valid = (0.0..f64::INFINITY).contains(&weight.to_f64());
            ensure!(valid, Argument, "the count must be 0 or more, not {}", weight.to_f64());
            Tensor::filled(&[], weight.cast(DType::F32), DType::F32, device)
        }
    }
}

/// `x · weight`; and zero for no weight, whatever `x` is.
pub(super) fn weighted(x: &Tensor, weight: &Tensor, dtype: DType) -> Result<Tensor> {
    Tensor::map_as([x, weight], dtype, |[x, weight]| weight.gt(0).select(x.cast(dtype) * weight, 0))
}

fn summed(exchange: Exchange, x: &Tensor, reduce: Reduce) -> Result<Tensor> {
    let sum = differentiable(exchange, &x.cast(x.dtype().widened().max(DType::I64))?)?;
    let result = match reduce {
        Reduce::Mean if x.dtype().is_floating_point() => sum.try_div(place().1)?,
        Reduce::Mean => sum.floor_divide(place().1)?,
        _ => sum,
    };
    result.cast(x.dtype())
}

fn differentiable(kind: Exchange, x: &Tensor) -> Result<Tensor> {
    let mut result = [exchange(kind, x)?];
    autograd::record(&[x], &mut result, move |step| {
        let sum = |exchange| summed(exchange, step.grad(), Reduce::Sum);
        Ok(parts![match kind {
            Exchange::AllReduce => sum(Exchange::AllReduce)?,
            Exchange::AllGather => sum(Exchange::ReduceScatter)?,
            Exchange::ReduceScatter => differentiable(Exchange::AllGather, step.grad())?,
            Exchange::Broadcast(root) => {
                let is_root = place().0 == root;
                sum(Exchange::AllReduce)?.map(|sum| if is_root { sum } else { sum.constant(0) })
            }
        }])
    });
    let [result] = result;
    Ok(result)
}
