//! Weights in GGML's block formats. A tensor can stand for one, so layers need no second
//! definition: products and lookups use the blocks, and any other kernel gets decoded values.

mod decode;
mod encode;
mod product;
mod tensor;

use alloc::vec::Vec;
use core::fmt;

pub(crate) use product::define;
use rushlight_kernel::{Shape, Spec};

use crate::context::op;
use crate::error::{bail, ensure};
use crate::tensor::Data;
use crate::tensor::shape::{sizes, wrap};
use crate::{BlockFormat, DType, Device, IntoShape, Quantized, Result, Tensor};

impl Quantized {
    /// For contiguous `blocks`, as a kernel takes them.
    pub(crate) fn of_blocks(format: BlockFormat, blocks: &Tensor) -> Self {
        Self { format, blocks: blocks.clone() }
    }

    /// Copies blocks, in row-major order as GGUF stores them, to the current device.
    #[track_caller]
    pub fn from_bytes(bytes: &[u8], shape: impl IntoShape, format: BlockFormat) -> Result<Self> {
        op("Quantized::from_bytes", || {
            let shape = sizes(&shape.signed_sizes())?;
            Self::from_blocks(&shape, format, |spec| {
                let needed = spec.bytes();
                let given = bytes.len();
                ensure!(
                    needed == given,
                    Shape,
                    "{format} {shape:?} needs {needed} bytes, not {given}"
                );
                Tensor::upload(bytes, spec, Device::current())
            })
        })
    }

    /// Values of `shape`, whose `blocks` are made to a spec.
    pub(crate) fn from_blocks(
        shape: &[usize],
        format: BlockFormat,
        blocks: impl FnOnce(Spec) -> Result<Tensor>,
    ) -> Result<Self> {
        let len = format.block_len();
        let whole = shape.last().is_some_and(|width| width.is_multiple_of(len));
        ensure!(whole, Shape, "rows of {shape:?} are not whole {format} blocks of {len}");
        Ok(Self { format, blocks: blocks(Spec::contiguous(DType::U8, &in_blocks(shape, format)))? })
    }

    /// An MXFP4 weight of `[.., groups · 32]`, from the two u8 tensors that gpt-oss's safetensors
    /// hold: `blocks [.., groups, 16]`, with two neighbouring values in a byte, and
    /// `scales [.., groups]`.
    #[track_caller]
    pub fn from_mxfp4(blocks: &Tensor, scales: &Tensor) -> Result<Self> {
        op("Quantized::from_mxfp4", || {
            let found = [blocks.dtype(), scales.dtype()];
            ensure!(
                found == [DType::U8; 2],
                DType,
                "expected u8, not {} and {}",
                found[0],
                found[1]
            );
            let nibbles = blocks.shape();
            let groups = scales.shape();
            ensure!(
                !groups.is_empty() && nibbles.split_last() == Some((&16, groups)),
                Shape,
                "expected blocks of [.., groups, 16] and scales of [.., groups], not {nibbles:?} \
                 and {groups:?}"
            );
            // GGML pairs value `i` with value `i + 16`.
            let last = groups.len();
            let [first, second] = [0, 8].map(|start| blocks.sliced(last, start, 8, 1));
            let pairs = Tensor::zip_map([&first, &second], |[low, high]| {
                [(low & 15) | (high & 15) << 4, (low >> 4) | (high & 0xf0)]
            })?;
            let nibbles = Tensor::stack(&pairs, -1)?.reshaped(nibbles)?;
            let blocks = Tensor::cat(&[scales.unsqueeze(-1)?, nibbles], -1)?;
            Ok(Self { format: BlockFormat::Mxfp4, blocks: blocks.packed()? })
        })
    }

    /// How the values are stored.
    pub fn format(&self) -> BlockFormat {
        self.format
    }

    /// The shape of the values.
    pub fn shape(&self) -> Vec<usize> {
        let mut shape = self.blocks.shape().to_vec();
        shape.pop();
        *shape.last_mut().expect("a row of blocks") *= self.format.block_len();
        shape
    }

    /// Where the blocks are.
    pub fn device(&self) -> Device {
        self.blocks.device()
    }

    /// The same blocks on another device.
    #[track_caller]
    pub fn to(&self, device: Device) -> Result<Self> {
        op("to", || Ok(Self { format: self.format, blocks: self.blocks.moved(device)? }))
    }

    /// The blocks, as [`from_bytes`](Self::from_bytes) takes them.
    #[track_caller]
    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        self.blocks.to_bytes()
    }

    /// An f32 tensor that stands for the values, and takes no memory of its own.
    ///
    /// Every op accepts it. As the weight of [`linear`](Tensor::linear),
    /// [`indexed_linear`](Tensor::indexed_linear) or [`embedding`](Tensor::embedding) it is used
    /// in its blocks, which it also keeps when moved to a device or another float dtype. Other
    /// ops decode it each time.
    pub fn to_tensor(&self) -> Tensor {
        let spec = Spec::contiguous(DType::F32, &self.shape());
        Tensor::of(spec, self.device(), Data::Quantized(self.clone()))
    }

    /// The values, decoded into an ordinary tensor of a float `dtype`.
    #[track_caller]
    pub fn dequantize(&self, dtype: DType) -> Result<Tensor> {
        op("dequantize", || {
            ensure!(dtype.is_floating_point(), DType, "expected floats, not {dtype}");
            decode::decode(self.format, &self.flat()?, dtype)?.reshaped(&self.shape())
        })
    }

    /// As [`Tensor::index_select`], along any dimension but the last.
    #[track_caller]
    pub fn index_select(&self, dim: isize, index: &Tensor) -> Result<Self> {
        op("index_select", || {
            let blocks = self.blocks.index_select(self.outer(dim)?, index)?;
            Ok(Self { format: self.format, blocks: blocks.packed()? })
        })
    }

    /// As [`Tensor::cat`], for weights of one format, along any dimension but the last.
    #[track_caller]
    pub fn cat(weights: &[&Self], dim: isize) -> Result<Self> {
        op("cat", || {
            let Some(first) = weights.first() else { bail!(Argument, "there is nothing to join") };
            let format = first.format;
            let dim = first.outer(dim)?;
            let others = |weight: &Self| {
                let sizes = weight.shape().into_iter().zip(0..);
                sizes.filter(|&(_, at)| at != dim).collect::<Vec<_>>()
            };
            for other in weights {
                let fits = other.format == format && others(other) == others(first);
                ensure!(fits, Shape, "cannot join {first:?} and {other:?} along dimension {dim}");
            }
            let blocks: Vec<_> = weights.iter().map(|weight| &weight.blocks).collect();
            Ok(Self { format, blocks: Tensor::cat(&blocks, dim)?.packed()? })
        })
    }

    pub(crate) fn blocks(&self) -> &Tensor {
        &self.blocks
    }

    /// The blocks as one list.
    fn flat(&self) -> Result<Tensor> {
        let bytes = self.format.block_bytes();
        self.blocks.reshaped(&[self.blocks.numel() / bytes, bytes])
    }

    /// `dim`, counted from the front, unless it would cut through blocks.
    fn outer(&self, dim: isize) -> Result<isize> {
        let rank = self.blocks.rank() - 1;
        match wrap(dim, rank) {
            Some(dim) if dim + 1 < rank => Ok(dim as isize),
            _ => bail!(Argument, "expected a dimension of {self:?} before the last, not {dim}"),
        }
    }
}

/// The shape of the bytes that hold values of `shape`, whose rows are whole blocks.
fn in_blocks(shape: &[usize], format: BlockFormat) -> Shape {
    let mut blocks = Shape::from_slice(shape);
    blocks[shape.len() - 1] /= format.block_len();
    blocks.push(format.block_bytes());
    blocks
}

impl fmt::Debug for Quantized {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {:?} on {}", self.format, self.shape(), self.device())
    }
}
