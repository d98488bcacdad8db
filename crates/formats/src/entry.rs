//! One stored tensor. Every format describes its tensors this way, so sizes are checked against
//! the file, and strides undone, in this one place.

use std::path::Path;
use std::sync::Arc;

use rushlight_kernel::{DType, Layout, Shape, Strides};

use crate::error::{quoted, refuse};
use crate::region::{Region, zeroed};
use crate::{Element, Error, Pieces, Result};

/// The most dimensions that a stored tensor may have, as in NumPy and PyTorch.
pub(crate) const MAX_RANK: usize = 64;

/// The most elements that strides may conjure by repeating stored ones.
const MAX_REPEATED: usize = 1 << 24;

/// A tensor in a file. It is cheap to clone, and keeps the file open.
#[derive(Clone, Debug)]
pub struct Entry {
    pub(crate) name: String,
    pub(crate) file: Option<Arc<Path>>,
    element: Element,
    layout: Layout,
    source: StoredBytes,
    pub(crate) big_endian: bool,
}

/// The bytes that a layout counts from. There may be more than it needs.
#[derive(Clone, Debug)]
pub(crate) enum StoredBytes {
    Plain(Region),
    /// What follows the first `skip` bytes of a member that is unpacked only when it is read.
    #[cfg(any(feature = "numpy", feature = "torch"))]
    Zipped {
        member: crate::zipped::Member,
        skip: u64,
    },
}

impl StoredBytes {
    fn len(&self) -> u64 {
        match self {
            Self::Plain(bytes) => bytes.len() as u64,
            #[cfg(any(feature = "numpy", feature = "torch"))]
            Self::Zipped { member, skip } => member.len.saturating_sub(*skip),
        }
    }

    fn region(&self) -> Result<Region> {
        match self {
            Self::Plain(bytes) => Ok(bytes.clone()),
            #[cfg(any(feature = "numpy", feature = "torch"))]
            Self::Zipped { member, skip } => member.read()?.skip(*skip),
        }
    }
}

/// A shape from a file, if it is small enough for arithmetic on it not to overflow.
pub(crate) fn checked_shape(sizes: &[u64]) -> Result<Shape> {
    if sizes.len() > MAX_RANK {
        refuse!("it has {} dimensions, and the limit is {MAX_RANK}", sizes.len());
    }
    let product = sizes.iter().fold(1u64, |product, &size| product.saturating_mul(size.max(1)));
    if product > isize::MAX as u64 / 8 {
        refuse!("the shape {sizes:?} is too large for any memory");
    }
    Ok(sizes.iter().map(|&size| size as usize).collect())
}

impl Entry {
    /// Checks that `source` holds every element. The layout's shape comes from [`checked_shape`],
    /// and its strides are not negative.
    pub(crate) fn new(
        name: String,
        element: Element,
        layout: Layout,
        source: StoredBytes,
        big_endian: bool,
    ) -> Result<Self> {
        let (block_len, block_bytes) = element.block();
        let shape = &layout.shape;
        let extent = layout.extent();
        if !shape.last().unwrap_or(&1).is_multiple_of(block_len) {
            refuse!("rows of {shape:?} are not whole {element} blocks of {block_len}");
        }
        let needed = (extent / block_len) as u128 * block_bytes as u128;
        let held = source.len();
        if needed > held.into() {
            refuse!("truncated or damaged: {element} {shape:?} needs {needed} bytes, not {held}");
        }
        if layout.numel() > extent.max(MAX_REPEATED) {
            refuse!(
                "it stretches {extent} stored values to the shape {shape:?}, past the limit of \
                 {MAX_REPEATED}; save it after `.contiguous()`"
            );
        }
        Ok(Self { name, file: None, element, layout, source, big_endian })
    }

    /// The tensor's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The type of its elements in the file.
    pub fn element(&self) -> &Element {
        &self.element
    }

    /// Its shape, outermost dimension first.
    pub fn shape(&self) -> &[usize] {
        &self.layout.shape
    }

    /// The size of [`Self::stored`], or 0 for an unsupported element type.
    pub fn stored_len(&self) -> usize {
        let (block_len, block_bytes) = self.element.block();
        self.layout.numel() / block_len * block_bytes
    }

    /// The values in row-major, little-endian order, widened or dequantised to a dtype that
    /// tensors have.
    pub fn pieces(&self) -> Result<(DType, Pieces<'_>)> {
        let open = || Ok((self.element.dtype()?, Pieces::new(self, self.pack()?, true)?));
        open().map_err(|error| self.blame(error))
    }

    /// As [`Self::pieces`], but still in the file's element type or quantised blocks.
    pub fn stored_pieces(&self) -> Result<Pieces<'_>> {
        let open = || self.element.dtype().and_then(|_| Pieces::new(self, self.pack()?, false));
        open().map_err(|error| self.blame(error))
    }

    /// All of [`Self::pieces`].
    pub fn read(&self) -> Result<(DType, Vec<u8>)> {
        let (dtype, pieces) = self.pieces()?;
        Ok((dtype, pieces.join(self.layout.numel() * dtype.size())?))
    }

    /// All of [`Self::stored_pieces`].
    pub fn stored(&self) -> Result<Vec<u8>> {
        self.stored_pieces()?.join(self.stored_len())
    }

    pub(crate) fn blame(&self, error: Error) -> Error {
        let error = error.within(format_args!("tensor {}", quoted(&self.name)));
        self.file.iter().fold(error, |error, path| error.in_file(path))
    }

    /// The elements in row-major order, which are left in the file if it has them so.
    fn pack(&self) -> Result<Region> {
        let size = self.element.block().1;
        let len = self.stored_len();
        if len == 0 {
            return Ok(Region::held([]));
        }
        let region = self.source.region()?;
        let start = self.layout.offset * size;
        if self.layout.is_contiguous() {
            return region.part(start as u64, len as u64);
        }
        let spanned = region.part(start as u64, (self.layout.extent() * size - start) as u64)?;
        let view = Layout { offset: 0, ..self.layout.clone() };
        Ok(Region::held(gather(&spanned.read_all()?, &view, size)?))
    }
}

/// Copies a strided view into row-major order, a row at a time.
fn gather(stored: &[u8], layout: &Layout, size: usize) -> Result<Vec<u8>> {
    fn copy_row<const SIZE: usize>(row: &mut [u8], stored: &[u8], stride: usize) {
        let stored = stored.as_chunks::<SIZE>().0;
        for (i, to) in row.as_chunks_mut().0.iter_mut().enumerate() {
            *to = stored[i * stride];
        }
    }
    let copy_row =
        [copy_row::<1>, copy_row::<2>, copy_row::<4>, copy_row::<8>][size.ilog2() as usize];

    let last = layout.rank() - 1;
    let starts = Layout {
        shape: Shape::from_slice(&layout.shape[..last]),
        strides: Strides::from_slice(&layout.strides[..last]),
        offset: layout.offset,
    };
    let mut packed = zeroed(layout.numel() * size)?;
    let mut rows = packed.chunks_exact_mut(layout.shape[last] * size);
    starts.for_each_index(|index| {
        let row = rows.next().expect("a row for each start");
        copy_row(row, &stored[starts.address(index) * size..], layout.strides[last] as usize);
    });
    Ok(packed)
}
