//! The arguments of a convolution, and the windows that they describe.

use smallvec::{SmallVec, smallvec};

use super::PadMode;
use super::window::{Slide, Slides, per_dim, span};
use crate::error::{bail, ensure};
use crate::options::setters;
use crate::tensor::shape::Signed;
use crate::{IntoShape, Result, Tensor};

/// The options of convolutions and their layers, and of [`im2col`](Tensor::im2col) and
/// [`fold`](Tensor::fold). A size is one number, or one for each spatial dimension.
#[derive(Clone, Debug)]
#[must_use]
pub struct ConvOptions {
    stride: Signed,
    padding: Padding,
    output_padding: Signed,
    dilation: Signed,
    padding_mode: PadMode,
    pub(crate) groups: usize,
    pub(crate) bias: bool,
}

#[derive(Clone, Debug)]
enum Padding {
    Both(Signed),
    Uneven { before: Signed, after: Signed },
    Same,
    Causal,
}

impl Default for ConvOptions {
    fn default() -> Self {
        Self {
            stride: smallvec![1],
            padding: Padding::Both(smallvec![0]),
            output_padding: smallvec![0],
            dilation: smallvec![1],
            padding_mode: PadMode::default(),
            groups: 1,
            bias: true,
        }
    }
}

setters! { ConvOptions:
    /// The distance between windows; 1 by default.
    stride: impl IntoShape => stride.signed_sizes();
    /// How far to pad both sides; 0 by default. A transposed convolution cuts this much off.
    padding: impl IntoShape => Padding::Both(padding.signed_sizes());
    /// What to pad with; zeros by default.
    padding_mode: PadMode;
    /// How far a transposed convolution's output goes on at the far end; 0 by default.
    output_padding: impl IntoShape => output_padding.signed_sizes();
    /// The distance between the positions of a window; 1 by default.
    dilation: impl IntoShape => dilation.signed_sizes();
    /// Splits the channels into this many independent groups; 1 by default.
    groups: usize;
    /// Whether a layer makes itself a bias, as it does by default.
    bias: bool;
}

impl ConvOptions {
    /// Pads so that the output has the input's size, as `padding="same"`. The stride must be 1.
    pub fn same(self) -> Self {
        Self { padding: Padding::Same, ..self }
    }

    /// Pads each side by its own amount. As with TensorFlow's `"SAME"`, `after` is at most one more
    /// than `before`; for more than that, [`pad`](Tensor::pad) the input.
    pub fn uneven_padding(self, before: impl IntoShape, after: impl IntoShape) -> Self {
        let padding =
            Padding::Uneven { before: before.signed_sizes(), after: after.signed_sizes() };
        Self { padding, ..self }
    }

    /// Pads only in front, so that no output sees a later input. A stride of 1 keeps the length.
    pub fn causal(self) -> Self {
        Self { padding: Padding::Causal, ..self }
    }
}

/// The options along one dimension.
pub(crate) struct Along {
    /// The window's size, stride and dilation.
    window: [usize; 3],
    padding: [usize; 2],
    output_padding: usize,
}

impl ConvOptions {
    /// Checks the options for a window of `sizes`, and deals them out to its dimensions.
    pub(crate) fn along(&self, sizes: &[usize], transposed: bool) -> Result<SmallVec<[Along; 3]>> {
        let dims = sizes.len();
        ensure!(!sizes.contains(&0), Shape, "the kernel {sizes:?} is empty");
        ensure!(self.groups > 0, Argument, "there must be at least one group");
        let stride = per_dim("stride", &self.stride, dims, 1)?;
        let dilation = per_dim("dilation", &self.dilation, dims, 1)?;
        let extra = per_dim("output padding", &self.output_padding, dims, 0)?;
        let amounts = |padding| per_dim("padding", padding, dims, 0);
        let (before, after) = match &self.padding {
            Padding::Both(padding) => (amounts(padding)?, amounts(padding)?),
            _ if transposed => {
                bail!(Argument, "a transposed convolution takes padding in numbers, for both sides")
            }
            Padding::Uneven { before, after } => (amounts(before)?, amounts(after)?),
            _ => Default::default(),
        };
        ensure!(
            before.iter().zip(&after).all(|(before, after)| *after <= before + 1),
            Argument,
            "the padding {after:?} may be at most one more than {before:?}; pad the input instead"
        );
        let zeros = self.pads_with_zeros();
        ensure!(zeros || !transposed, Argument, "a transposed convolution only pads with zeros");
        let along = |dim: usize| {
            let stride = stride[dim];
            let dilation = dilation[dim];
            let output_padding = extra[dim];
            let lost = span(sizes[dim], dilation) - 1;
            let padding = match self.padding {
                Padding::Both(_) | Padding::Uneven { .. } => [before[dim], after[dim]],
                Padding::Same if stride == 1 => [lost / 2, lost - lost / 2],
                Padding::Same => bail!(Argument, "\"same\" padding needs stride 1, not {stride}"),
                Padding::Causal => [lost, 0],
            };
            ensure!(
                output_padding < if transposed { stride.max(dilation) } else { 1 },
                Argument,
                "an output padding of {output_padding} needs a transposed convolution with a \
                 greater stride or dilation"
            );
            Ok(Along { window: [sizes[dim], stride, dilation], padding, output_padding })
        };
        (0..dims).map(along).collect()
    }

    pub(super) fn pads_with_zeros(&self) -> bool {
        self.padding_mode == PadMode::default()
    }

    /// The windows of `sizes` over dimensions of `lens`, where all padding is zeros.
    pub(super) fn slides(&self, lens: &[usize], sizes: &[usize]) -> Result<Slides> {
        let slide = |(on, &len): (Along, _)| Slide::new(len, on.window, on.padding, false);
        self.along(sizes, false)?.into_iter().zip(lens).map(slide).collect()
    }

    /// `x`, padded already if that takes more than zeros, and the windows of `sizes` over it.
    pub(super) fn slides_over(&self, x: &Tensor, sizes: &[usize]) -> Result<(Tensor, Slides)> {
        let mut slides = self.slides(x.spatial(sizes.len())?, sizes)?;
        if self.pads_with_zeros() {
            return Ok((x.clone(), slides));
        }
        let mut pad = Signed::new();
        for (slide, along) in slides.iter_mut().zip(self.along(sizes, false)?).rev() {
            pad.extend(along.padding.map(|amount| amount as isize));
            (slide.len, slide.padding) = (slide.len + along.padding[0] + along.padding[1], 0);
        }
        Ok((x.pad_with(&pad[..], self.padding_mode)?, slides))
    }

    /// The windows of `sizes` over the output of a transposed convolution: `counts` of them.
    pub(super) fn slides_from(&self, counts: &[usize], sizes: &[usize]) -> Result<Slides> {
        let slide = |(along, &count): (Along, &usize)| {
            let Along { window: window @ [size, stride, dilation], padding, output_padding } =
                along;
            ensure!(count > 0, Shape, "the input's size {counts:?} is empty");
            let reach = span(count, stride).saturating_add(span(size, dilation) - 1);
            let len = reach.saturating_add(output_padding).saturating_sub(2 * padding[0]);
            ensure!(len > 0, Shape, "a padding of {} leaves nothing of {reach}", padding[0]);
            Ok(Slide { count, ..Slide::new(len, window, padding, false)? })
        };
        self.along(sizes, true)?.into_iter().zip(counts).map(slide).collect()
    }
}
