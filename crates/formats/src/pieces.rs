//! A stored tensor, read a piece at a time, so that loading it needs no second copy.

use rushlight_kernel::Quant;

use crate::error::refuse;
use crate::region::{Region, reserved, zeroed};
use crate::{Element, Entry, Result};

/// The stored bytes in a piece, which should still be in the cache when they are copied on.
const PIECE: usize = 256 << 10;

/// The bytes of an [`Entry`], in row-major, little-endian order. Each piece but the last is a
/// multiple of 4 bytes.
pub struct Pieces<'a> {
    entry: &'a Entry,
    /// The elements in row-major order, as they are stored.
    packed: Region,
    widens: bool,
    position: usize,
    stored: Vec<u8>,
    widened: Option<Vec<u8>>,
}

impl<'a> Pieces<'a> {
    pub(crate) fn new(entry: &'a Entry, packed: Region, widens: bool) -> Result<Self> {
        let piece = PIECE.next_multiple_of(4 * entry.element().block().1);
        let stored = zeroed(piece.min(packed.len()))?;
        Ok(Self { entry, packed, widens, position: 0, stored, widened: None })
    }

    /// The next piece, or `None` after the last.
    pub fn next_piece(&mut self) -> Result<Option<&[u8]>> {
        self.stored.truncate(self.packed.len() - self.position);
        if self.stored.is_empty() {
            return Ok(None);
        }
        self.fetch().map_err(|error| self.entry.blame(error))?;
        Ok(Some(self.widened.as_ref().unwrap_or(&self.stored)))
    }

    fn fetch(&mut self) -> Result<()> {
        let element = self.entry.element();
        self.packed.read_at(self.position, &mut self.stored)?;
        self.position += self.stored.len();
        if self.entry.big_endian {
            swap_bytes(&mut self.stored, element)?;
        }
        if self.widens {
            self.widened = element.widen(&self.stored)?;
        }
        Ok(())
    }

    /// All the pieces, which come to `len` bytes.
    pub(crate) fn join(mut self, len: usize) -> Result<Vec<u8>> {
        let mut bytes = reserved(len).map_err(|error| self.entry.blame(error))?;
        while let Some(piece) = self.next_piece()? {
            bytes.extend_from_slice(piece);
        }
        Ok(bytes)
    }
}

fn swap_bytes(stored: &mut [u8], element: &Element) -> Result<()> {
    let size = element.block().1;
    // Where the numbers of several bytes start. These are the blocks that GGUF's tools can swap.
    let (starts, len): (&[usize], _) = match element {
        Element::Quantized(Quant::Q4_0 | Quant::Q8_0 | Quant::Iq4Nl) => (&[0], 2),
        Element::Quantized(Quant::Q4K) => (&[0, 2], 2),
        Element::Quantized(Quant::Q6K) => (&[208], 2),
        Element::Quantized(Quant::Mxfp4) => (&[], 0),
        Element::Quantized(other) => {
            refuse!(Unsupported, "big-endian {other} blocks are not supported")
        }
        _ => (&[0], size),
    };
    for block in stored.chunks_exact_mut(size) {
        for &start in starts.iter() {
            block[start..start + len].reverse();
        }
    }
    Ok(())
}
