//! A convolution of stride 2 is the sum of four of stride 1. Each takes every other pixel and every
//! other tap, down and across. With a stride of 1 there is one phase, which is the whole.

use rushlight_kernel::{Layout, Spec};

use super::Transforms;
use super::points::{TiledImage, Tiling};
use crate::conv::slide::Slide;

#[derive(Clone, Copy)]
pub(in crate::conv) struct TapPhase {
    slides: [Slide; 2],
    first_tap: [usize; 2],
}

impl TapPhase {
    /// The slides are not dilated, and their sizes are multiples of their strides.
    pub fn all(slides: [Slide; 2]) -> impl Iterator<Item = Self> {
        let [down, across] = slides.map(|slide| slide.stride);
        (0..down * across).map(move |at| Self { slides, first_tap: [at / across, at % across] })
    }

    /// This phase's taps, of a weight whose last two dimensions are its height and width.
    pub(super) fn taps(self, weight: &Layout) -> Layout {
        let mut layout = weight.clone();
        for (dim, Slide { size, stride, .. }) in self.slides.into_iter().enumerate() {
            layout =
                layout.slice(weight.rank() - 2 + dim, self.first_tap[dim], size / stride, stride);
        }
        layout
    }

    /// This phase's pixels, in the tiles that give a convolution's `windows`.
    pub(super) fn tiled(
        self,
        image: &Spec,
        transforms: &Transforms,
        windows: [usize; 2],
    ) -> TiledImage {
        let mut layout = image.layout.clone();
        let mut origin = [0; 2];
        for (dim, slide) in self.slides.into_iter().enumerate() {
            let first = slide.at(0, self.first_tap[dim]);
            let start = first.rem_euclid(slide.stride as isize) as usize;
            let len = layout.shape[2 + dim].saturating_sub(start).div_ceil(slide.stride);
            layout = layout.slice(2 + dim, start, len, slide.stride);
            origin[dim] = first.div_euclid(slide.stride as isize);
        }
        let tiling = Tiling { side: transforms.side(), step: transforms.tile, origin };
        TiledImage::new(&Spec { layout, ..*image }, tiling, windows, transforms.image)
    }
}
