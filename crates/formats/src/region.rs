//! A run of bytes in a file or in memory, which is read only when asked for.
//!
//! Files are not mapped. Any program could shorten or rewrite a mapped file, and so crash this one
//! or change bytes that it has already checked; and a mapping takes address space for the whole.

use std::borrow::Cow;
use std::fmt;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;
use std::time::SystemTime;

use crate::error::refuse;
use crate::{Error, Result};

/// It is cheap to clone, and keeps its file open.
#[derive(Clone)]
pub(crate) struct Region {
    whole: Arc<Whole>,
    range: Range<usize>,
}

enum Whole {
    File(OpenFile),
    Held(Box<dyn AsRef<[u8]> + Send + Sync>),
}

struct OpenFile {
    file: File,
    /// As it was when it was opened.
    stamp: Stamp,
    /// Without positioned reads, a seek and its read must stay together.
    #[cfg(not(unix))]
    turn: rushlight_system::Lock<()>,
}

/// The length of a file and the time of its last write.
type Stamp = (u64, Option<SystemTime>);

fn stamp_of(file: &File) -> io::Result<Stamp> {
    file.metadata().map(|metadata| (metadata.len(), metadata.modified().ok()))
}

impl OpenFile {
    fn new(file: File) -> io::Result<Self> {
        Ok(Self {
            stamp: stamp_of(&file)?,
            file,
            #[cfg(not(unix))]
            turn: Default::default(),
        })
    }

    /// Fails if the file has been written since it was opened, as its header may no longer hold.
    fn read_at(&self, start: u64, bytes: &mut [u8]) -> io::Result<()> {
        #[cfg(unix)]
        let read = std::os::unix::fs::FileExt::read_exact_at(&self.file, bytes, start);
        #[cfg(not(unix))]
        let read = {
            let _turn = self.turn.lock();
            let mut file = &self.file;
            file.seek(SeekFrom::Start(start)).and_then(|_| file.read_exact(bytes))
        };
        if stamp_of(&self.file)? != self.stamp {
            return Err(io::Error::other(
                "the file has changed since it was opened; open it again",
            ));
        }
        read
    }
}

impl Region {
    /// Wraps bytes in memory, such as a `Vec<u8>` or the result of `include_bytes!`.
    pub fn held(bytes: impl AsRef<[u8]> + Send + Sync + 'static) -> Self {
        let range = 0..bytes.as_ref().len();
        Self { whole: Arc::new(Whole::Held(Box::new(bytes))), range }
    }

    /// All of a file. A pipe cannot be read twice, so it is read to its end.
    pub fn open(path: &Path) -> Result<Self> {
        let open = || {
            let mut file = File::open(path)?;
            if !file.metadata()?.is_file() {
                let mut bytes = Vec::new();
                file.read_to_end(&mut bytes)?;
                return Ok(Self::held(bytes));
            }
            let file = OpenFile::new(file)?;
            let Ok(len) = usize::try_from(file.stamp.0) else {
                refuse!(Unsupported, "the file is too large for a 32-bit program");
            };
            Ok(Self { range: 0..len, whole: Arc::new(Whole::File(file)) })
        };
        open().map_err(|error: Error| error.in_file(path))
    }

    pub fn len(&self) -> usize {
        self.range.len()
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

    /// Fills `bytes` from `start`. The range lies in the region.
    pub fn read_at(&self, start: usize, bytes: &mut [u8]) -> io::Result<()> {
        let start = self.range.start + start;
        match &*self.whole {
            Whole::File(file) => file.read_at(start as u64, bytes),
            Whole::Held(held) => {
                bytes.copy_from_slice(&(**held).as_ref()[start..][..bytes.len()]);
                Ok(())
            }
        }
    }

    /// The bytes of a range that lies in the region.
    pub fn read(&self, range: Range<usize>) -> Result<Cow<'_, [u8]>> {
        if let Whole::Held(held) = &*self.whole {
            return Ok(Cow::Borrowed(&(**held).as_ref()[self.range.clone()][range]));
        }
        let mut bytes = zeroed(range.len())?;
        self.read_at(range.start, &mut bytes)?;
        Ok(Cow::Owned(bytes))
    }

    /// The first `len` bytes, or all if there are fewer.
    pub fn head(&self, len: usize) -> Result<Cow<'_, [u8]>> {
        self.read(0..len.min(self.len()))
    }

    pub fn read_all(&self) -> Result<Cow<'_, [u8]>> {
        self.read(0..self.len())
    }

    pub fn reader(&self) -> Reader {
        Reader { region: self.clone(), position: 0 }
    }
}

impl fmt::Debug for Region {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} bytes", self.len())
    }
}

/// A region as a stream, for the crates that unpack it.
#[derive(Clone, Debug)]
pub(crate) struct Reader {
    region: Region,
    position: u64,
}

impl Read for Reader {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        let start = self.position.min(self.region.len() as u64) as usize;
        let len = bytes.len().min(self.region.len() - start);
        self.region.read_at(start, &mut bytes[..len])?;
        self.position += len as u64;
        Ok(len)
    }
}

impl Seek for Reader {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let position = match to {
            SeekFrom::Start(position) => Some(position),
            SeekFrom::End(by) => (self.region.len() as u64).checked_add_signed(by),
            SeekFrom::Current(by) => self.position.checked_add_signed(by),
        };
        self.position = position.ok_or(io::ErrorKind::InvalidInput)?;
        Ok(self.position)
    }
}

/// All of a file that is parsed whole, such as text.
pub fn read_file(path: &Path) -> Result<Vec<u8>> {
    std::fs::read(path).map_err(|error| Error::from(error).in_file(path))
}

/// An empty vector with room for `len` bytes, or an error in place of an abort.
pub(crate) fn reserved(len: usize) -> Result<Vec<u8>> {
    rushlight_kernel::host::with_capacity(len).or_else(|error| refuse!(OutOfMemory, "{error}"))
}

/// Adds `value` to a vector that grows with a file, likewise.
#[cfg(feature = "csv")]
pub(crate) fn push<T>(values: &mut Vec<T>, value: T) -> Result<()> {
    if let Err(error) = values.try_reserve(1) {
        refuse!(OutOfMemory, "out of memory: {error}");
    }
    values.push(value);
    Ok(())
}

/// `len` zeros, likewise.
pub(crate) fn zeroed(len: usize) -> Result<Vec<u8>> {
    let mut bytes = reserved(len)?;
    // Unoptimised builds of `resize` go a byte at a time.
    const ZEROS: &[u8] = &[0; 4096];
    while bytes.len() < len {
        bytes.extend_from_slice(&ZEROS[..ZEROS.len().min(len - bytes.len())]);
    }
    Ok(bytes)
}
