//! Going between masks, positions and counts. Where the result's shape depends on the values, they
//! are read, and so the op cannot be compiled.

use rushlight_kernel::Shape;

use crate::context::op;
use crate::error::{bail, ensure};
use crate::tensor::Tensors;
use crate::tensor::shape::{check_size, sizes};
use crate::{DType, Result, Size, Tensor, host};

impl Tensor {
    /// The coordinates of each element that is not zero, a row for each, in row-major order.
    #[doc(alias = "argwhere")]
    #[track_caller]
    pub fn nonzero(&self) -> Result<Self> {
        op("nonzero", || {
            let mut rest = self.true_positions()?;
            let mut coordinates = Tensors::new();
            if self.rank() == 0 {
                return Self::filled(&[rest.numel(), 0], 0.into(), DType::I64, self.device());
            }
            for &size in self.shape()[1..].iter().rev() {
                let coordinate;
                [rest, coordinate] = Self::zip_map([&rest], |[at]| {
                    let outer = at / size.max(1);
                    [outer, at - outer * size]
                })?;
                coordinates.push(coordinate);
            }
            coordinates.push(rest);
            coordinates.reverse();
            Ok(Self::stack(&coordinates, 0)?.transposed(0, 1))
        })
    }

    /// A vector of the elements where `mask` is true, after broadcasting.
    #[track_caller]
    pub fn masked_select(&self, mask: &Tensor) -> Result<Self> {
        op("masked_select", || {
            mask.expect_mask()?;
            let pair = Self::broadcast_tensors(&[self, mask])?;
            pair[0].flatten(0, -1)?.gathered(0, &pair[1].true_positions()?)
        })
    }

    /// A copy in which the places where `mask` is true take the elements of `source` in turn.
    #[track_caller]
    pub fn masked_scatter(&self, mask: &Tensor, source: &Tensor) -> Result<Self> {
        op("masked_scatter", || {
            mask.expect_mask()?;
            self.expect_same_dtype(source)?;
            let pair = Self::broadcast_tensors(&[self, mask])?;
            let turns = pair[1].flatten(0, -1)?.cumsum(0)?;
            let shape = source.shape();
            let message = format_args!("the mask has more places than {shape:?} can fill");
            turns.refuse_saying(crate::fault::Fault::TooFewToScatter, message, |turn| {
                turn.gt(source.numel())
            })?;
            // Turns count from 1, and the zero in front serves the places before the first.
            let zero = Self::filled(&[1], 0.into(), self.dtype(), self.device())?;
            let taken = Self::cat(&[zero, source.flatten(0, -1)?], 0)?.gathered(0, &turns)?;
            pair[1].where_(taken.reshaped(pair[0].shape())?, &pair[0])
        })
    }

    /// How often each of `0, 1, ..` occurs in this vector, for at least `minlength` values.
    #[track_caller]
    pub fn bincount(&self, minlength: usize) -> Result<Self> {
        op("bincount", || {
            let (dtype, [len]) = (self.dtype(), self.sizes()?);
            let whole = len == 0 || matches!(dtype, DType::U8 | DType::I32 | DType::I64);
            ensure!(whole, DType, "expected integers, not {dtype}");
            let index = self.cast(DType::I64)?;
            let bins = if len == 0 { minlength } else { minlength.max(index.class_count()?) };
            check_size(&[bins])?;
            let zeros = Self::filled(&[bins], 0.into(), DType::I64, self.device())?;
            zeros.scatter_added(0, &index, &index.ones_like())
        })
    }

    /// Each class number as an i64 row with a 1 at that position. If `classes` is -1, the rows are
    /// just long enough.
    #[track_caller]
    pub fn one_hot(&self, classes: impl Size) -> Result<Self> {
        op("one_hot", || {
            let index = self.as_index()?.unsqueeze(-1)?;
            let mut shape = Shape::from_slice(self.shape());
            shape.push(match classes.signed() {
                -1 => index.class_count()?,
                0 => bail!(Argument, "there must be at least one class"),
                classes => sizes(&[classes])?[0],
            });
            check_size(&shape)?;
            let zeros = Self::filled(&shape, 0.into(), DType::I64, self.device())?;
            zeros.scattered(self.rank(), &index, &index.ones_like(), None)
        })
    }

    /// One more than the greatest of these class numbers.
    fn class_count(&self) -> Result<usize> {
        let least = self.min()?.item::<i64>()?;
        let greatest = self.max()?.item::<i64>()?;
        ensure!(least >= 0, Index, "expected no negative values, but found {least}");
        Ok(usize::try_from(greatest).unwrap_or(usize::MAX).saturating_add(1))
    }

    /// The row-major position of each element that is not zero.
    pub(crate) fn true_positions(&self) -> Result<Self> {
        let truths = self.cast(DType::Bool)?.to_bytes()?;
        // A branch on each element would be mispredicted all through a mask in no order.
        let (blocks, rest) = truths.as_chunks();
        let mut last = [0; 64];
        last[..rest.len()].copy_from_slice(rest);
        let mut words = host::with_capacity(blocks.len() + 1)?;
        words.extend(blocks.iter().chain([&last]).map(packed_bits));

        let count = words.iter().map(|bits| bits.count_ones() as usize).sum();
        let mut positions = host::with_capacity(count)?;
        for (start, mut bits) in (0i64..).step_by(64).zip(words) {
            while bits != 0 {
                positions.push(start + i64::from(bits.trailing_zeros()));
                bits &= bits - 1;
            }
        }
        self.device().scope(|| Self::from_slice(&positions, count))
    }
}

/// A bit for each byte, set where that is not zero.
fn packed_bits(bytes: &[u8; 64]) -> u64 {
    const LOW_SEVEN: u64 = u64::from_le_bytes([0x7f; 8]);
    /// Times this, the lowest bit of each byte lands in the top byte.
    const GATHER: u64 = 0x0102_0408_1020_4080;
    bytes.as_chunks().0.iter().rev().fold(0, |bits, &eight| {
        let word = u64::from_le_bytes(eight);
        let ones = ((((word & LOW_SEVEN) + LOW_SEVEN) | word) & !LOW_SEVEN) >> 7;
        bits << 8 | ones.wrapping_mul(GATHER) >> 56
    })
}
