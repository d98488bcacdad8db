//! Shared bytes, mapped from a file or held in memory, and a cursor that cannot overrun them.

use std::fmt;
use std::fs::File;
use std::io::Read;
use std::ops::{Deref, Range};
use std::path::Path;
use std::sync::Arc;

use memmap2::Mmap;

use crate::error::refuse;
use crate::{Error, Result};

/// A cheaply cloned run of bytes that keeps its file mapped. It has no alignment.
#[derive(Clone)]
pub struct Bytes {
    whole: Arc<Whole>,
    range: Range<usize>,
}

enum Whole {
    Mapped(Mmap),
    Held(Box<dyn AsRef<[u8]> + Send + Sync>),
}

impl Bytes {
    /// Wraps bytes in memory, such as a `Vec<u8>` or the result of `include_bytes!`.
    pub fn new(bytes: impl AsRef<[u8]> + Send + Sync + 'static) -> Self {
        let range = 0..bytes.as_ref().len();
        Self { whole: Arc::new(Whole::Held(Box::new(bytes))), range }
    }

    /// Maps a file. A pipe cannot be mapped, so it is read to its end.
    pub fn open(path: &Path) -> Result<Self> {
        let open = || {
            let mut file = File::open(path)?;
            if !file.metadata()?.is_file() {
                let mut bytes = Vec::new();
                file.read_to_end(&mut bytes)?;
                return Ok(Self::new(bytes));
            }
            // SAFETY: the mapping is read-only, and nothing may change the file in place while it
            // is open, as the docs tell users. Our own saves replace a file and leave its old
            // contents alone.
            let map = unsafe { Mmap::map(&file)? };
            Ok(Self { range: 0..map.len(), whole: Arc::new(Whole::Mapped(map)) })
        };
        open().map_err(|error: Error| error.in_file(path))
    }

    /// `len` bytes from `start`, or an error that says that the file is cut off.
    pub fn part(&self, start: u64, len: u64) -> Result<Self> {
        let end = u128::from(start) + u128::from(len);
        if end > self.len() as u128 {
            refuse!("truncated or damaged: {end} bytes are needed, but there are {}", self.len());
        }
        let range = self.range.start + start as usize..self.range.start + end as usize;
        Ok(Self { whole: self.whole.clone(), range })
    }

    /// Everything from `start` on.
    pub fn skip(&self, start: u64) -> Result<Self> {
        self.part(start, (self.len() as u64).saturating_sub(start))
    }

    /// Lets the system take back the pages of a mapped file, so that weights which were copied
    /// out do not count twice in memory. They are read again if they are touched again.
    pub fn release(&self) {
        #[cfg(unix)]
        if let (Whole::Mapped(map), false) = (&*self.whole, self.is_empty()) {
            let advice = memmap2::UncheckedAdvice::DontNeed;
            // Touching one byte may map all of a huge page, and so neighbours that were let go.
            const HUGE_PAGE: usize = 2 << 20;
            let start = self.range.start / HUGE_PAGE * HUGE_PAGE;
            let end = self.range.end.next_multiple_of(HUGE_PAGE).min(map.len());
            // SAFETY: the pages of a shared file mapping come back with the same contents.
            let _ = unsafe { map.unchecked_advise_range(advice, start, end - start) };
        }
    }
}

impl Deref for Bytes {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        let whole: &[u8] = match &*self.whole {
            Whole::Mapped(map) => map,
            Whole::Held(bytes) => (**bytes).as_ref(),
        };
        &whole[self.range.clone()]
    }
}

impl AsRef<[u8]> for Bytes {
    fn as_ref(&self) -> &[u8] {
        self
    }
}

impl fmt::Debug for Bytes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} bytes", self.len())
    }
}

/// Reads a header from front to back.
pub(crate) struct Cursor<'a> {
    bytes: &'a [u8],
    pub position: usize,
    pub big_endian: bool,
}

impl<'a> Cursor<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        Self { bytes, position: 0, big_endian: false }
    }

    pub fn rest(&self) -> &'a [u8] {
        &self.bytes[self.position..]
    }

    pub fn take(&mut self, len: u64) -> Result<&'a [u8]> {
        let (at, rest) = (self.position, self.rest());
        if len > rest.len() as u64 {
            let left = rest.len();
            refuse!("truncated or damaged: {len} bytes are needed at {at}, but {left} remain");
        }
        self.position += len as usize;
        Ok(&rest[..len as usize])
    }

    /// An unsigned integer of `size` bytes, at most 8.
    pub fn unsigned(&mut self, size: u64) -> Result<u64> {
        let bytes = self.take(size)?.iter();
        let push = |sum: u64, byte: &u8| sum << 8 | u64::from(*byte);
        Ok(if self.big_endian { bytes.fold(0, push) } else { bytes.rev().fold(0, push) })
    }

    /// A two's-complement integer of 1 to 8 bytes.
    #[cfg(any(feature = "gguf", feature = "torch"))]
    pub fn signed(&mut self, size: u64) -> Result<i64> {
        let unused = 64 - 8 * size;
        Ok((self.unsigned(size)? << unused) as i64 >> unused)
    }
}

/// `len` zeros, or an error in place of an abort when memory runs out.
pub(crate) fn zeroed(len: usize) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    if bytes.try_reserve_exact(len).is_err() {
        refuse!(OutOfMemory, "out of memory: cannot allocate {len} bytes");
    }
    bytes.resize(len, 0);
    Ok(bytes)
}
