//! Zeroing at random. The backward keeps only the mask, at one byte for each choice.

use rushlight_kernel::{Layout, Shape, Spec};

use crate::context::op;
use crate::error::ensure;
use crate::random::uniform;
use crate::{DType, Result, Tensor};

impl Tensor {
    /// If `training`, zeroes each element with probability `p`, and divides the rest by `1 - p`.
    #[track_caller]
    pub fn dropout(&self, p: f64, training: bool) -> Result<Self> {
        op("dropout", || self.dropped(self.layout().dense_like(self.shape()), p, training))
    }

    /// As [`dropout`](Self::dropout), for whole channels of `[batch, channels, ..]`.
    #[doc(alias = "dropout1d", alias = "dropout2d", alias = "dropout3d")]
    #[track_caller]
    pub fn channel_dropout(&self, p: f64, training: bool) -> Result<Self> {
        op("channel_dropout", || {
            let mut shape = Shape::from_slice(self.shape());
            ensure!(shape.len() >= 2, Shape, "expected [batch, channels, ..], not {shape:?}");
            shape[2..].fill(1);
            self.dropped(Layout::contiguous(&shape), p, training)
        })
    }

    fn dropped(&self, layout: Layout, p: f64, training: bool) -> Result<Self> {
        check_dropout(p)?;
        if !training || p == 0.0 {
            return self.check().map(|()| self.clone());
        }
        self.expect_float()?;
        let mask = Spec { dtype: DType::Bool, layout };
        let kept = Self::drawn(mask, self.device(), |bits| uniform(bits, DType::F32).ge(p))?;
        let scale = if p < 1.0 { 1.0 / (1.0 - p) } else { 0.0 };
        Self::map_as([self, &kept], self.dtype(), |[x, kept]| x * kept.select(x.constant(scale), 0))
    }
}

pub(crate) fn check_dropout(p: f64) -> Result<()> {
    ensure!((0.0..=1.0).contains(&p), Argument, "dropout must be from 0 to 1, not {p}");
    Ok(())
}
