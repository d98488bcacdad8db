//! Moving an image's patches into its channels, and back.

use rushlight_kernel::Shape;

use super::ConvOptions;
use super::window::{per_dim, shape_of};
use crate::context::op;
use crate::error::{bail, ensure};
use crate::tensor::shape::check_size;
use crate::{DType, IntoShape, Result, Tensor};

impl Tensor {
    /// Each window of `[batch, channels, height, width]` as a column of
    /// `[batch, channels · kernel, windows]`, as `torch.nn.functional.unfold`. The batch dimension
    /// may be absent.
    #[track_caller]
    pub fn im2col(&self, kernel_size: impl IntoShape, options: ConvOptions) -> Result<Self> {
        op("im2col", || {
            let kernel = per_dim("kernel size", &kernel_size.signed_sizes(), 2, 1)?;
            self.batched(2, |x| {
                ensure!(
                    !x.shape()[1..].contains(&0),
                    Shape,
                    "the images {:?} are empty",
                    self.shape()
                );
                let (x, slides) = options.slides_over(x, &kernel)?;
                let windows = x.slid(&slides, 0.into())?.permuted(&[0, 1, 4, 5, 2, 3]);
                let [batch, channels, high, wide, rows, columns] = windows.sizes()?;
                windows.reshaped(&[batch, channels * high * wide, rows * columns])
            })
        })
    }

    /// The adjoint of [`im2col`](Self::im2col): adds columns back into images of `output_size`.
    #[doc(alias = "col2im")]
    #[track_caller]
    pub fn fold(
        &self,
        output_size: impl IntoShape,
        kernel_size: impl IntoShape,
        options: ConvOptions,
    ) -> Result<Self> {
        op("fold", || {
            ensure!(self.dtype() != DType::Bool, DType, "cannot add up bools");
            ensure!(options.pads_with_zeros(), Argument, "folding only undoes a padding of zeros");
            let lens = per_dim("output size", &output_size.signed_sizes(), 2, 0)?;
            let kernel = per_dim("kernel size", &kernel_size.signed_sizes(), 2, 1)?;
            let slides = options.slides(&lens, &kernel)?;
            let counts = shape_of(&[], &slides, |slide| slide.count);
            check_size(&shape_of(&counts, &slides, |slide| slide.size))?;
            self.batched(1, |x| {
                let ([batch, rows, columns], area) = (x.sizes()?, kernel[0] * kernel[1]);
                ensure!(
                    rows.is_multiple_of(area) && columns == counts[0] * counts[1],
                    Shape,
                    "{:?} does not hold {counts:?} windows of {kernel:?}",
                    self.shape()
                );
                let shape = [batch, rows / area, kernel[0], kernel[1], counts[0], counts[1]];
                x.reshaped(&shape)?.permuted(&[0, 1, 4, 5, 2, 3]).overlapped(&slides)
            })
        })
    }

    /// From `[.., channels · factor², height, width]` to
    /// `[.., channels, height · factor, width · factor]`.
    #[track_caller]
    pub fn pixel_shuffle(&self, factor: usize) -> Result<Self> {
        op("pixel_shuffle", || {
            let ([channels, height, width], area) = self.image(factor)?;
            let splits = channels.is_multiple_of(area);
            ensure!(splits, Shape, "the channels of {:?} do not divide by {area}", self.shape());
            let channels = channels / area;
            let tall = height.saturating_mul(factor);
            let wide = width.saturating_mul(factor);
            self.regrouped(
                [channels, factor, factor, height, width],
                [0, 3, 1, 4, 2],
                [channels, tall, wide],
            )
        })
    }

    /// The inverse of [`pixel_shuffle`](Self::pixel_shuffle).
    #[track_caller]
    pub fn pixel_unshuffle(&self, factor: usize) -> Result<Self> {
        op("pixel_unshuffle", || {
            let ([channels, height, width], area) = self.image(factor)?;
            let splits = height.is_multiple_of(factor) && width.is_multiple_of(factor);
            ensure!(splits, Shape, "the sides of {:?} do not divide by {factor}", self.shape());
            let deep = channels.saturating_mul(area);
            let height = height / factor;
            let width = width / factor;
            self.regrouped(
                [channels, height, factor, width, factor],
                [0, 2, 4, 1, 3],
                [deep, height, width],
            )
        })
    }

    /// The last three sizes, and the square of `factor`.
    fn image(&self, factor: usize) -> Result<([usize; 3], usize)> {
        ensure!(factor > 0, Argument, "the factor must be positive");
        check_size(&[factor, factor])?;
        match self.shape().last_chunk() {
            Some(&sizes) => Ok((sizes, factor * factor)),
            None => bail!(Shape, "expected [.., channels, height, width], not {:?}", self.shape()),
        }
    }

    /// Splits the last three dimensions into five, reorders those, and merges them again.
    fn regrouped(&self, split: [usize; 5], order: [usize; 5], merged: [usize; 3]) -> Result<Self> {
        let first = self.rank() - 3;
        let after_batch =
            |rest: &[usize]| self.shape()[..first].iter().chain(rest).copied().collect::<Shape>();
        check_size(&after_batch(&split))?;
        let order: Shape = (0..first).chain(order.map(|dim| first + dim)).collect();
        self.reshaped(&after_batch(&split))?.permuted(&order).reshaped(&after_batch(&merged))
    }
}
