//! Reads a header from front to back, and cannot overrun its file.

use std::borrow::Cow;

use crate::Result;
use crate::error::refuse;
use crate::region::Region;

/// The least that is fetched from a file at a time.
const WINDOW: usize = 64 << 10;

pub(crate) struct Cursor<'a> {
    region: &'a Region,
    /// The bytes that were fetched last, and where they start.
    window: Cow<'a, [u8]>,
    window_start: usize,
    pub position: usize,
    pub big_endian: bool,
}

impl<'a> Cursor<'a> {
    pub fn new(region: &'a Region) -> Self {
        Self { region, window: Cow::Borrowed(&[]), window_start: 0, position: 0, big_endian: false }
    }

    /// How many bytes follow the position.
    pub fn left(&self) -> usize {
        self.region.len() - self.position
    }

    pub fn take(&mut self, len: u64) -> Result<&[u8]> {
        let at = self.position;
        let left = self.left();
        if len > left as u64 {
            refuse!("truncated or damaged: {len} bytes are needed at {at}, but {left} remain");
        }
        let len = len as usize;
        if at < self.window_start || at + len > self.window_start + self.window.len() {
            self.window = self.region.read(at..at + len.max(WINDOW).min(left))?;
            self.window_start = at;
        }
        self.position += len;
        Ok(&self.window[at - self.window_start..][..len])
    }

    /// An unsigned integer of `size` bytes, at most 8.
    pub fn unsigned(&mut self, size: u64) -> Result<u64> {
        let big_endian = self.big_endian;
        let bytes = self.take(size)?.iter();
        let push = |sum: u64, byte: &u8| sum << 8 | u64::from(*byte);
        Ok(if big_endian { bytes.fold(0, push) } else { bytes.rev().fold(0, push) })
    }

    /// A two's-complement integer of 1 to 8 bytes.
    #[cfg(any(feature = "gguf", feature = "torch"))]
    pub fn signed(&mut self, size: u64) -> Result<i64> {
        let unused = 64 - 8 * size;
        Ok((self.unsigned(size)? << unused) as i64 >> unused)
    }
}
