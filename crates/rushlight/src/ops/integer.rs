//! Exact products of bytes, on which int8 models run. There is no signed byte among the dtypes, so a
//! weight is a u8 tensor that holds each int8's two's complement.

use alloc::vec::Vec;

use rushlight_kernel::named::{Conv, MAX_INTEGER_TERMS};
use rushlight_kernel::{Layout, Map, Named, Op, Shape, Spec};

use super::definitions::finish;
use super::matmul::product;
use super::window::{Slide, named_window, shape_of};
use super::{ConvOptions, conv};
use crate::context::op;
use crate::dispatch::Kernel;
use crate::error::ensure;
use crate::tensor::Tensors;
use crate::tensor::shape::check_size;
use crate::{DType, Result, Tensor};

impl Tensor {
    /// `(self - zero) · weight` as exact i32 sums, for u8 `[.., k]` and `[k, n]`. Each byte of the
    /// weight is read as an int8, which is what converting integers from -128 to 127 to u8 gives.
    ///
    /// Under [`compile`](crate::compile), the maps that rescale the sums join the product.
    ///
    /// ```
    /// # use rushlight::prelude::*;
    /// let x = tensor![[130, 125]].to(DType::U8)?;
    /// let weight = tensor![[-128], [1]].to(DType::U8)?;
    /// assert_eq!(x.integer_matmul(128, &weight)?.to_vec::<i32>()?, [-259]);
    /// # Ok::<(), rushlight::Error>(())
    /// ```
    #[track_caller]
    pub fn integer_matmul(&self, zero: u8, weight: &Tensor) -> Result<Self> {
        op("integer_matmul", || {
            expect_bytes(self, weight)?;
            let x = self.shape();
            let w = weight.shape();
            let fits = w.len() == 2 && x.last() == w.first();
            ensure!(fits, Shape, "expected [.., k] and [k, n], not {x:?} and {w:?}");
            let depth = w[0];
            let columns = w[1];
            let leading = &x[..x.len() - 1];
            let shape: Shape = leading.iter().copied().chain([columns]).collect();
            check_size(&shape)?;
            let rows = self.reshaped(&[leading.iter().product(), depth])?;
            if !has_kernel(&rows, weight, depth) {
                return product(&centred(&rows, zero)?, &signed(weight)?, None)?.reshaped(&shape);
            }
            let output = Spec::contiguous(DType::I32, &[rows.shape()[0], columns]);
            let named = Named::IntegerMatmul(zero, Map::identity(DType::I32));
            run(named, &rows, weight, output)?.reshaped(&shape)
        })
    }

    /// The convolution of `self - zero` as exact i32 sums, over as many dimensions as the weight
    /// has, from one to three. The bytes are read as in [`integer_matmul`](Self::integer_matmul),
    /// and the shapes as in [`conv2d`](Self::conv2d). Padding with zeros pads with `zero`.
    #[track_caller]
    pub fn integer_conv(&self, zero: u8, weight: &Tensor, options: ConvOptions) -> Result<Self> {
        op("integer_conv", || {
            expect_bytes(self, weight)?;
            let w = weight.shape();
            ensure!((3..=5).contains(&w.len()), Shape, "the weight needs 3 to 5 sizes, not {w:?}");
            let dims = w.len() - 2;
            let channels = self.convolved_channels(dims, false, w, options.groups)?;
            let is_planar = dims <= 2 && options.pads_with_zeros();
            if !is_planar || !has_kernel(self, weight, w[1..].iter().product()) {
                let weight = signed(weight)?;
                return centred(self, zero)?.convolved(dims, false, &weight, None, &options);
            }
            self.batched(dims, |x| {
                let mut slides = options.slides(x.spatial(dims)?, &w[2..])?;
                let leading = [x.shape()[0], channels];
                let shape = shape_of(&leading, &slides, |slide| slide.count);
                check_size(&shape)?;
                let mut x = x.clone();
                let mut weight = weight.clone();
                if dims == 1 {
                    slides.insert(0, Slide::STILL);
                    (x, weight) = (x.unsqueeze(2)?, weight.unsqueeze(2)?);
                }
                let planes = shape_of(&leading, &slides, |slide| slide.count);
                let layout = Layout::dense(&planes, [0, 2, 3, 1].into_iter());
                let conv = Conv { window: named_window(&slides), groups: options.groups };
                let named = Named::IntegerConv(conv, zero, Map::identity(DType::I32));
                run(named, &x, &weight, Spec { dtype: DType::I32, layout })?.reshaped(&shape)
            })
        })
    }

    /// ONNX's `DynamicQuantizeLinear`: bytes whose steps cover zero and all the elements, then
    /// their scale, and their u8 zero point. Any release may change it.
    #[doc(hidden)]
    #[track_caller]
    pub fn quantize_dynamically(&self) -> Result<[Self; 3]> {
        op("quantize_dynamically", || {
            self.check()?;
            #[cfg(any(not(target_os = "none"), target_pointer_width = "64"))]
            if let Some(results) = super::routine::quantize::dynamically(self)? {
                return Ok(results);
            }
            let [scale, zero] = Self::zip_map([&self.min()?, &self.max()?], |[low, high]| {
                let low = low.minimum(0);
                let high = high.maximum(0);
                let scale = high.eq(low).select(1, (high - low) / 255);
                [scale, (-low / scale).minimum(255).round()]
            })?;
            let bytes = Self::map_as([self, &scale, &zero], DType::U8, |[x, scale, zero]| {
                ((x / scale).round() + zero).maximum(0).minimum(255)
            })?;
            Ok([bytes, scale, zero.to(DType::U8)?])
        })
    }
}

fn expect_bytes(x: &Tensor, weight: &Tensor) -> Result<()> {
    x.check()?;
    weight.check()?;
    let x = x.dtype();
    let weight = weight.dtype();
    ensure!(x == DType::U8 && weight == DType::U8, DType, "expected u8, not {x} and {weight}");
    Ok(())
}

/// Whether a named op can express the product, each of whose sums has so many `terms`.
fn has_kernel(x: &Tensor, weight: &Tensor, terms: usize) -> bool {
    x.numel() > 0 && weight.numel() > 0 && terms <= MAX_INTEGER_TERMS
}

fn run(named: Named, x: &Tensor, weight: &Tensor, output: Spec) -> Result<Tensor> {
    Ok(Kernel::new(Op::Named(named), &[x, weight], [output]).run_or(define)?.swap_remove(0))
}

fn centred(x: &Tensor, zero: u8) -> Result<Tensor> {
    Tensor::map_as([x], DType::I32, |[x]| x - i64::from(zero))
}

fn signed(weight: &Tensor) -> Result<Tensor> {
    Tensor::map_as([weight], DType::I32, |[byte]| byte.lt(128).select(byte, byte - 256))
}

/// The two integer products, as [`define`](super::define) needs them.
pub(super) fn define(op: &Named, inputs: &[Tensor], outputs: &[Spec]) -> Result<Tensors> {
    let weight = signed(&inputs[1])?;
    let others = &inputs[2..];
    match op {
        Named::IntegerMatmul(zero, epilogue) => {
            let sums = product(&centred(&inputs[0], *zero)?, &weight, None)?;
            finish(epilogue, &sums, others, outputs)
        }
        Named::IntegerConv(conv, zero, epilogue) => {
            let mut operands = Vec::from([centred(&inputs[0], *zero)?, weight]);
            operands.extend_from_slice(others);
            conv::define(&Named::Conv(*conv, epilogue.clone()), &operands, outputs)
        }
        _ => unreachable!("{} is no integer product", op.name()),
    }
}
