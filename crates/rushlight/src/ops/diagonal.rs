//! Diagonals and triangles. With a matrix laid out flat, a diagonal is a slice with a step.
//!
//! An offset of 0 is the main diagonal; positive ones lie above it, and negative ones below.

use rushlight_graph::array::Span;
use rushlight_kernel::{Layout, Shape};

use super::moving;
use crate::context::op;
use crate::error::{bail, ensure};
use crate::tensor::shape::check_size;
use crate::{DType, Result, Tensor};

impl Tensor {
    /// Each matrix with zeros above the diagonal at `offset`.
    #[track_caller]
    pub fn tril(&self, offset: isize) -> Result<Self> {
        op("tril", || self.triangle(offset, false))
    }

    /// Each matrix with zeros below the diagonal at `offset`.
    #[track_caller]
    pub fn triu(&self, offset: isize) -> Result<Self> {
        op("triu", || self.triangle(offset, true))
    }

    /// The diagonal at `offset` of the matrices in two dimensions, which a last one replaces.
    #[track_caller]
    pub fn diagonal(&self, offset: isize, rows: isize, columns: isize) -> Result<Self> {
        op("diagonal", || {
            let rank = self.rank();
            let pair = self.plane(rows, columns, self.rank())?;
            let [rows, columns] = pair.map(|dim| self.shape()[dim]);
            let flat =
                self.permuted(&moving(rank, &pair, &[rank - 2, rank - 1])).flatten(-2, -1)?;
            Ok(flat.spanned(diagonal(rank - 2, rows, columns, offset)))
        })
    }

    /// Square matrices of zeros, in two dimensions of the result, with this tensor's last
    /// dimension as their diagonal at `offset`.
    #[track_caller]
    pub fn diag_embed(&self, offset: isize, rows: isize, columns: isize) -> Result<Self> {
        op("diag_embed", || {
            let size = self.size(-1)?.saturating_add(offset.unsigned_abs());
            let last = self.rank() - 1;
            let pair = self.plane(rows, columns, self.rank() + 1)?;
            let with =
                |sizes: &[usize]| self.shape()[..last].iter().chain(sizes).copied().collect();
            let shape: Shape = with(&[size, size]);
            check_size(&shape)?;
            let piece = (diagonal(last, size, size, offset), self.clone());
            let flat =
                Self::assembled(Layout::contiguous(&with(&[size * size])), None, &[piece], false)?;
            Ok(flat.reshaped(&shape)?.permuted(&moving(last + 2, &[last, last + 1], &pair)))
        })
    }

    /// The diagonal at `offset` of a matrix; or, of a vector, the matrix with that diagonal.
    #[track_caller]
    pub fn diag(&self, offset: isize) -> Result<Self> {
        op("diag", || match self.shape() {
            [_] => self.diag_embed(offset, 0, 1),
            [_, _] => self.diagonal(offset, 0, 1),
            other => bail!(Shape, "expected a vector or a matrix, not {other:?}"),
        })
    }

    /// The sum of a matrix's diagonal.
    #[track_caller]
    pub fn trace(&self) -> Result<Self> {
        op("trace", || self.sizes::<2>().and_then(|_| self.diagonal(0, 0, 1)?.sum(..)))
    }

    /// Two different dimensions out of `rank`.
    fn plane(&self, rows: isize, columns: isize, rank: usize) -> Result<[usize; 2]> {
        let pair = [self.axis_among(rows, rank)?, self.axis_among(columns, rank)?];
        ensure!(pair[0] != pair[1], Shape, "{rows} and {columns} are the same dimension");
        Ok(pair)
    }

    fn triangle(&self, offset: isize, upper: bool) -> Result<Self> {
        let &[.., rows, columns] = self.shape() else {
            bail!(Shape, "expected matrices, not {:?}", self.shape());
        };
        let [row, column] = Self::coordinates(rows, columns, self.device())?;
        // No matrix reaches further, and the sum below cannot overflow.
        let offset = offset.clamp(isize::MIN / 2, isize::MAX / 2);
        Self::map_as([self, &row, &column], self.dtype(), |[x, row, column]| {
            // Floats are the quicker to compare, where they hold every column exactly.
            let dtype = if columns <= 1 << f32::MANTISSA_DIGITS { DType::F32 } else { DType::I64 };
            let column = column.cast(dtype);
            let diagonal = (row + offset).cast(dtype);
            let is_kept = if upper { column.ge(diagonal) } else { column.le(diagonal) };
            is_kept.select(x, false)
        })
    }
}

/// Where a diagonal lies in a matrix that has been flattened into `dim`.
fn diagonal(dim: usize, rows: usize, columns: usize, offset: isize) -> Span {
    let (row, column) = if offset < 0 { (offset.unsigned_abs(), 0) } else { (0, offset as usize) };
    let len = rows.saturating_sub(row).min(columns.saturating_sub(column));
    Span::along(dim, if len == 0 { 0 } else { row * columns + column }, len, columns + 1)
}
