//! The last few moves and what each did to the gradient, which stand for the inverse Hessian.

use alloc::vec::Vec;

use super::number;
use crate::nn::{self, Module};
use crate::optim::group::Number;
use crate::{Device, Result, Tensor, Variable};

/// A pair that shows less curvature than this would make the estimate unstable.
const LEAST_CURVATURE: f64 = 1e-10;

#[derive(Debug, Module)]
pub(super) struct History {
    /// A ring, of which the oldest is overwritten.
    pairs: Vec<Pair>,
    /// How many pairs have ever been kept.
    count: Number,
}

#[derive(Debug, Module)]
struct Pair {
    moved: Variable,
    change: Variable,
    /// The dot product of the two.
    curvature: Variable,
}

impl History {
    /// Room for `size` pairs of vectors like `zeros`, which takes no memory until it is used.
    pub fn new(size: usize, zeros: &Tensor) -> Result<Self> {
        let vector = || nn::uninitialized(|| Variable::buffer(zeros.clone()));
        let pair = |_| {
            let curvature = Tensor::filled(&[], 0.into(), zeros.dtype(), zeros.device())?;
            Ok(Pair {
                moved: vector()?,
                change: vector()?,
                curvature: Variable::buffer(curvature)?,
            })
        };
        Ok(Self { pairs: (0..size).map(pair).collect::<Result<_>>()?, count: Number::new(0.0)? })
    }

    pub fn move_to(&self, device: Device) -> Result<()> {
        if self.pairs[0].moved.device() == device { Ok(()) } else { self.pairs.to(device) }
    }

    pub fn learn(&self, moved: &Tensor, change: &Tensor) -> Result<()> {
        let curvature = moved.dot(change)?;
        if number(&curvature)? > LEAST_CURVATURE {
            let count = self.count.get()?;
            let pair = &self.pairs[count as usize % self.pairs.len()];
            pair.moved.set(moved)?;
            pair.change.set(change)?;
            pair.curvature.set(&curvature)?;
            self.count.set(count + 1.0)?;
        }
        Ok(())
    }

    /// Minus the inverse Hessian times `grad`, by Nocedal's two loops.
    pub fn direction(&self, grad: &Tensor) -> Result<Tensor> {
        let count = self.count.get()? as usize;
        let size = self.pairs.len();
        let kept = (count.saturating_sub(size)..count).map(|number| {
            let Pair { moved, change, curvature } = &self.pairs[number % size];
            [moved, change, curvature].map(Variable::get)
        });
        let kept: Vec<_> = kept.collect();
        let mut direction = grad.neg();
        let Some([_, newest_change, newest_curvature]) = kept.last() else { return Ok(direction) };

        let mut alongs = Vec::new();
        for [moved, change, curvature] in kept.iter().rev() {
            let along = moved.dot(&direction)?;
            let inputs = [&direction, change, &along, curvature];
            direction = Tensor::map_as(inputs, grad.dtype(), |[d, change, along, curvature]| {
                d - change * (along / curvature)
            })?;
            alongs.push(along);
        }
        let scale = newest_curvature.try_div(newest_change.dot(newest_change)?)?;
        direction = direction.try_mul(scale)?;
        for ([moved, change, curvature], along) in kept.iter().zip(alongs.iter().rev()) {
            let inputs = [&direction, moved, along, &change.dot(&direction)?, curvature];
            direction =
                Tensor::map_as(inputs, grad.dtype(), |[d, moved, along, back, curvature]| {
                    d + moved * ((along - back) / curvature)
                })?;
        }
        Ok(direction)
    }
}
