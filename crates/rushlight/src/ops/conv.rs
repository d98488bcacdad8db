//! Convolution and its transpose, each of which is the other's gradient. Backends know the
//! two-dimensional ones; the definitions, as matrix products over windows, are for any number.

use rushlight_kernel::named::Conv;
use rushlight_kernel::program::Builder;
use rushlight_kernel::{Layout, Map, Named, Op, Shape, Spec};
use smallvec::{SmallVec, smallvec};

use super::definitions::finish;
use super::matmul::product;
use super::window::{Slide, Slides, named_window, shape_of, slides_of};
use super::{BackwardKernel, ConvOptions, FusedOp, FusedOperand};
use crate::context::op;
use crate::dispatch::Kernel;
use crate::error::ensure;
use crate::tensor::Tensors;
use crate::tensor::shape::check_size;
use crate::{DType, Result, Tensor};

macro_rules! convolutions {
    ($($(#[$doc:meta])* $name:ident $dims:literal $transposed:literal;)*) => {
        impl Tensor {$(
            $(#[$doc])*
            #[track_caller]
            pub fn $name(
                &self,
                weight: &Tensor,
                bias: Option<&Tensor>,
                options: ConvOptions,
            ) -> Result<Self> {
                op(stringify!($name), || self.convolved($dims, $transposed, weight, bias, &options))
            }
        )*}
    };
}

convolutions! {
    /// As [`conv2d`](Self::conv2d), over `[batch, channels, length]`.
    conv1d 1 false;
    /// Slides `weight`, which is `[outputs, channels / groups, height, width]`, over
    /// `[batch, channels, height, width]`. The batch dimension may be absent.
    ///
    /// ```
    /// # use rushlight::prelude::*;
    /// let (x, weight) = (Tensor::ones([8, 3, 32, 32])?, Tensor::ones([16, 3, 3, 3])?);
    /// let y = x.conv2d(&weight, None, nn::ConvOptions::default().stride(2).padding(1))?;
    /// assert_eq!(y.shape(), [8, 16, 16, 16]);
    /// # Ok::<(), rushlight::Error>(())
    /// ```
    conv2d 2 false;
    /// As [`conv2d`](Self::conv2d), over `[batch, channels, depth, height, width]`.
    conv3d 3 false;
    /// As [`conv_transpose2d`](Self::conv_transpose2d), in one dimension.
    conv_transpose1d 1 true;
    /// The adjoint of [`conv2d`](Self::conv2d): each input element adds a scaled copy of `weight`,
    /// which is `[channels, outputs / groups, height, width]`, to the output.
    conv_transpose2d 2 true;
    /// As [`conv_transpose2d`](Self::conv_transpose2d), in three dimensions.
    conv_transpose3d 3 true;
}

impl Tensor {
    /// The number of channels that a convolution by a weight of shape `w` gives, if that fits.
    pub(super) fn convolved_channels(
        &self,
        dims: usize,
        transposed: bool,
        w: &[usize],
        groups: usize,
    ) -> Result<usize> {
        let lens = self.spatial(dims)?;
        ensure!(w.len() == dims + 2, Shape, "the weight must have {} sizes, not {w:?}", dims + 2);
        let splits = w[0] > 0 && w[0].is_multiple_of(groups);
        ensure!(splits, Shape, "the weight {w:?} does not split into {groups} group(s)");
        let (channels, outputs) =
            if transposed { (w[0], w[1] * groups) } else { (w[1] * groups, w[0]) };
        let shape = self.shape();
        ensure!(
            shape[shape.len() - dims - 1] == channels,
            Shape,
            "the weight {w:?} in {groups} group(s) takes {channels} channel(s), but the input is \
             {shape:?}"
        );
        ensure!(!lens.contains(&0) || shape[0] == 0, Shape, "the input {shape:?} has no extent");
        Ok(outputs)
    }

    pub(crate) fn convolved(
        &self,
        dims: usize,
        transposed: bool,
        weight: &Tensor,
        bias: Option<&Tensor>,
        options: &ConvOptions,
    ) -> Result<Self> {
        let w = weight.shape();
        let groups = options.groups;
        let outputs = self.convolved_channels(dims, transposed, w, groups)?;
        let lens = self.spatial(dims)?;
        if let Some(found) = bias.map(Tensor::shape) {
            ensure!(found == [outputs], Shape, "expected a bias of [{outputs}], not {found:?}");
        }
        self.autocast()?.batched(dims, |x| {
            ensure!(x.dtype() != DType::Bool, DType, "cannot convolve bools");
            let (x, slides) = if transposed {
                (x.clone(), options.slides_from(lens, &w[2..])?)
            } else {
                options.slides_over(x, &w[2..])?
            };
            let mut operands: Tensors = smallvec![x];
            for operand in [weight].into_iter().chain(bias) {
                operands.push(operand.autocast()?);
                operands[0].expect_same_dtype(&operands[operands.len() - 1])?;
            }
            Convolution { slides, groups, outputs, transposed }.run(operands)
        })
    }
}

/// A checked call. Its operands are the input, the weight, and perhaps a bias.
#[derive(Clone)]
struct Convolution {
    /// Over the input; or, if transposed, over the output.
    slides: Slides,
    groups: usize,
    outputs: usize,
    transposed: bool,
}

impl Convolution {
    fn shape(&self, batch: usize) -> Shape {
        let size: fn(&Slide) -> usize = if self.transposed { |s| s.len } else { |s| s.count };
        shape_of(&[batch, self.outputs], &self.slides, size)
    }

    fn run(mut self, mut operands: Tensors) -> Result<Tensor> {
        let shape = self.shape(operands[0].shape()[0]);
        check_size(&shape)?;
        match self.slides.len() {
            _ if !operands[0].dtype().is_floating_point() => self.definition(&operands),
            1 => {
                self.slides.insert(0, Slide::STILL);
                for operand in &mut operands[..2] {
                    *operand = operand.unsqueeze(2)?;
                }
                self.run(operands)?.reshaped(&shape)
            }
            2 => {
                if let Some(bias) = operands.get_mut(2) {
                    *bias = bias.reshaped(&[self.outputs, 1, 1])?;
                }
                self.fused(&operands, &shape)
            }
            _ if self.transposed => self.definition(&operands),
            _ => self.by_planes(operands),
        }
    }

    /// Three dimensions as two: each window of planes is one image with all their channels. Those
    /// of one plane stay together within each group, so that whole runs of them are copied.
    fn by_planes(mut self, mut operands: Tensors) -> Result<Tensor> {
        let depth = self.slides.remove(0);
        let [batch, channels, _, height, width] = operands[0].sizes()?;
        let w = operands[1].shape();
        let weight = operands[1].transposed(1, 2).reshaped(&[w[0], w[2] * w[1], w[3], w[4]])?;
        let planes = self.split(&operands[0], 1)?.permuted(&[0, 1, 2, 4, 5, 3]);
        let planes = planes.slid(&[depth], 0.into())?;
        let images = [batch * depth.count, height, width, channels * depth.size];
        operands[0] =
            planes.permuted(&[0, 5, 3, 4, 1, 6, 2]).reshaped(&images)?.permuted(&[0, 3, 1, 2]);
        operands[1] = weight;
        let shape =
            shape_of(&[batch, depth.count, self.outputs], &self.slides, |slide| slide.count);
        Ok(self.run(operands)?.reshaped(&shape)?.transposed(1, 2))
    }

    fn fused(self, operands: &[Tensor], shape: &[usize]) -> Result<Tensor> {
        let x = &operands[0];
        let dtype = operands[0].dtype();
        let conv = Conv { window: named_window(&self.slides), groups: self.groups };
        let kernel = |transposed: bool, epilogue: Map| {
            let named = if transposed { Named::ConvBackwardInput } else { Named::Conv };
            Op::Named(named(conv, epilogue))
        };
        let channels_last =
            |shape| Spec { dtype, layout: Layout::dense(shape, [0, 2, 3, 1].into_iter()) };
        let builder = Builder::default();
        let sum = builder.input(dtype);
        let epilogue =
            builder.finish([operands.get(2).map_or(sum, |_| sum + builder.input(dtype))]);
        let inputs: SmallVec<[_; 3]> = operands.iter().collect();
        let mut forward =
            Kernel::new(kernel(self.transposed, epilogue.into()), &inputs, [channels_last(shape)]);
        if let Some(bias) = forward.views.get_mut(2) {
            bias.layout = bias.layout.expand(shape);
        }

        let of_input = BackwardKernel {
            op: kernel(!self.transposed, Map::identity(dtype)),
            reads: smallvec![FusedOperand::Grad, FusedOperand::Input(1)],
            gives: smallvec![(0, channels_last(x.shape()))],
        };
        let of_weight = BackwardKernel {
            op: Op::Named(Named::ConvBackwardWeight(conv)),
            reads: if self.transposed {
                smallvec![FusedOperand::Input(0), FusedOperand::Grad]
            } else {
                smallvec![FusedOperand::Grad, FusedOperand::Input(0)]
            },
            gives: smallvec![(1, Spec::contiguous(dtype, operands[1].shape()))],
        };
        FusedOp { forward, backward: smallvec![of_input, of_weight], define }
            .run(move |x| self.definition(x))
    }

    fn definition(&self, operands: &[Tensor]) -> Result<Tensor> {
        let x = &operands[0];
        let weight = &operands[1];
        let groups = self.groups;
        let grouped = self.split(x, 1)?;
        let weight = self.split(weight, 0)?;
        let result = match operands.get(2) {
            bias if self.transposed => self.spread(&grouped, &weight, bias)?,
            bias if groups > 1 && weight.shape()[2] == 1 => {
                self.depthwise(&grouped, &weight, bias)?
            }
            bias => self.collect(&grouped, &weight, bias)?,
        };
        result.reshaped(&self.shape(x.shape()[0]))
    }

    /// For each group, a matrix with a row for each window, times the weight. Channels run
    /// fastest in both, so that filling the matrix copies whole runs of a channels-last input.
    fn collect(&self, x: &Tensor, weight: &Tensor, bias: Option<&Tensor>) -> Result<Tensor> {
        let dims = self.slides.len();
        let groups = self.groups;
        let each = self.outputs / self.groups;
        let places = shape_of(&[groups, x.shape()[0]], &self.slides, |slide| slide.count);
        let rows = places[1..].iter().product();
        let terms = weight.shape()[2..].iter().product();
        let windows = channels_last(&x.slid(&self.slides, 0.into())?.transposed(0, 1));
        let weight = channels_last(weight).reshaped(&[groups, each, terms])?.transposed(1, 2);
        let bias = bias.map(|bias| bias.reshaped(&[groups, 1, each])).transpose()?;
        let sums = product(&windows.reshaped(&[groups, rows, terms])?, &weight, bias.as_ref())?;
        let shape: Shape = places.into_iter().chain([each]).collect();
        Ok(channels_first(&sums.reshaped(&shape)?, dims))
    }

    /// With one channel in each group, the matrices would be too thin to be worth making.
    fn depthwise(&self, x: &Tensor, weight: &Tensor, bias: Option<&Tensor>) -> Result<Tensor> {
        let dims = self.slides.len();
        let wide = x.dtype().widened();
        let everywhere = shape_of(&weight.shape()[..2], &self.slides, |_| 1);
        let weight = weight.reshaped(&shape_of(&everywhere, &self.slides, |slide| slide.size))?;
        let windows = x.slid(&self.slides, 0.into())?;
        let terms = Tensor::map_as([&windows, &weight], wide, |[x, weight]| x * weight)?;
        let axes: Shape = (3 + dims..terms.rank()).collect();
        self.biased(&terms.summed(&axes, wide)?.without(&axes)?, bias, x.dtype())
    }

    /// The transpose: a product makes a window of each input position, and those are added up.
    fn spread(&self, x: &Tensor, weight: &Tensor, bias: Option<&Tensor>) -> Result<Tensor> {
        let groups = self.groups;
        let channels = x.shape()[2];
        let places = shape_of(&[groups, x.shape()[0]], &self.slides, |slide| slide.count);
        let mut shape = shape_of(&places, &self.slides, |slide| slide.size);
        shape.push(self.outputs / groups);
        check_size(&shape)?;
        let rows = places[1..].iter().product();
        let columns = weight.shape()[2..].iter().product();
        let rows = channels_last(&x.transposed(0, 1)).reshaped(&[groups, rows, channels])?;
        let weight = channels_last(weight).reshaped(&[groups, channels, columns])?;
        let wide = x.dtype().widened();
        let windows = product(&rows.cast(wide)?, &weight.cast(wide)?, None)?.reshaped(&shape)?;
        let sums = channels_first(&windows, 2 * self.slides.len()).overlapped(&self.slides)?;
        self.biased(&sums, bias, x.dtype())
    }

    /// The gradient of the weight, as `[groups, outputs in one, inputs in one, ..]`.
    fn of_weight(&self, grad: &Tensor, x: &Tensor) -> Result<Tensor> {
        let dims = self.slides.len();
        let groups = self.groups;
        let each = self.outputs / self.groups;
        let grad = self.split(grad, 1)?;
        let x = self.split(x, 1)?;
        let channels = x.shape()[2];
        let windows = x.slid(&self.slides, 0.into())?;
        if groups > 1 && channels == 1 {
            let grad = grad.reshaped(&shape_of(grad.shape(), &self.slides, |_| 1))?;
            let axes: Shape = [0].into_iter().chain(3..3 + dims).collect();
            return windows.try_mul(&grad)?.summed(&axes, x.dtype());
        }
        let rows = x.shape()[0] * self.slides.iter().map(|slide| slide.count).product::<usize>();
        let terms = channels * self.slides.iter().map(|slide| slide.size).product::<usize>();
        let windows = channels_last(&windows.transposed(0, 1)).reshaped(&[groups, rows, terms])?;
        let grad = channels_last(&grad.transposed(0, 1)).reshaped(&[groups, rows, each])?;
        let mut shape = shape_of(&[groups, each], &self.slides, |slide| slide.size);
        shape.push(channels);
        let sums = product(&grad.transposed(1, 2), &windows, None)?.reshaped(&shape)?;
        Ok(channels_first(&sums, dims).transposed(0, 1))
    }

    /// Gives the groups a dimension of their own, in front of the channels in `dim`.
    fn split(&self, x: &Tensor, dim: usize) -> Result<Tensor> {
        let mut shape = Shape::from_slice(x.shape());
        shape[dim] /= self.groups;
        shape.insert(dim, self.groups);
        x.reshaped(&shape)
    }

    fn biased(&self, sums: &Tensor, bias: Option<&Tensor>, dtype: DType) -> Result<Tensor> {
        let Some(bias) = bias else { return sums.cast(dtype) };
        let bias = bias.reshaped(&shape_of(&sums.shape()[1..3], &self.slides, |_| 1))?;
        Tensor::map_as([sums, &bias], dtype, |[sum, bias]| sum + bias)
    }
}

/// The three named ops of convolution, as [`define`](super::define) needs them.
pub(super) fn define(op: &Named, inputs: &[Tensor], outputs: &[Spec]) -> Result<Tensors> {
    let wide = |x: &Tensor| x.cast(x.dtype().widened());
    let first = wide(&inputs[0])?;
    let second = wide(&inputs[1])?;
    let shape = &outputs[0].layout.shape;
    let convolution = |conv: &Conv, lens, counts, channels, transposed| Convolution {
        slides: slides_of(&conv.window, lens, counts),
        groups: conv.groups,
        outputs: channels,
        transposed,
    };
    let (convolution, epilogue) = match op {
        Named::Conv(conv, epilogue) => {
            (convolution(conv, first.shape(), shape, shape[1], false), epilogue)
        }
        Named::ConvBackwardInput(conv, epilogue) => {
            (convolution(conv, shape, first.shape(), shape[1], true), epilogue)
        }
        Named::ConvBackwardWeight(conv) => {
            let forward = convolution(conv, second.shape(), first.shape(), shape[0], false);
            return Ok(smallvec![forward.of_weight(&first, &second)?.reshaped(shape)?]);
        }
        _ => unreachable!("{} is no convolution", op.name()),
    };
    finish(epilogue, &convolution.definition(&[first, second])?, &inputs[2..], outputs)
}

/// From `[a, b, channels, ..]` to `[a, b, .., channels]`.
fn channels_last(x: &Tensor) -> Tensor {
    x.permuted(&[0, 1].into_iter().chain(3..x.rank()).chain([2]).collect::<Shape>())
}

/// From `[groups, batch, .., channels]` to `[batch, groups, channels, ..]`, across `dims` more.
fn channels_first(x: &Tensor, dims: usize) -> Tensor {
    x.permuted(&[1, 0, dims + 2].into_iter().chain(2..dims + 2).collect::<Shape>())
}
