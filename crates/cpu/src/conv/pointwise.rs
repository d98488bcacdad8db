//! A convolution whose window is one pixel is a matmul of the pixels. As one, it reads a
//! channels-last image where it lies, and a single pixel is a row of dot products.

use alloc::boxed::Box;

use rushlight_kernel::{Launch, Layout, Spec};

use super::correlation::{Correlation, prepare_viewed};
use super::slide::Slide;
use crate::{Level, matmul};

/// `None` unless it is such a convolution, and each operand's pixels are evenly spaced.
pub(super) fn as_matmul(level: Level, correlation: &Correlation) -> Option<Box<dyn Launch>> {
    let Correlation { call, slides, weight } = correlation;
    let image = correlation.image();
    let is_pointwise = slides.iter().all(Slide::is_pointwise);
    let keeps_size = image.layout.shape[2..] == correlation.windows();
    let channels = correlation.channels();
    if !is_pointwise || !keeps_size || channels.groups != 1 || image.layout.strides[1] != 1 {
        return None;
    }
    let left = Spec { dtype: image.dtype, layout: pixels_by_channels(&image.layout)? };
    let filters = weight.layout.reshape(&[channels.outputs, channels.inputs])?;
    let right = Spec { dtype: weight.dtype, layout: filters.permute(&[1, 0]) };
    prepare_viewed(call, [left, right], &pixels_by_channels, &|epilogue, call| {
        matmul::prepare(level, epilogue, call)
    })
}

/// Images as a matrix with a row for each pixel, if those are evenly spaced.
fn pixels_by_channels(images: &Layout) -> Option<Layout> {
    let shape = &images.shape;
    images.permute(&[0, 2, 3, 1]).reshape(&[shape[0] * shape[2] * shape[3], shape[1]])
}
