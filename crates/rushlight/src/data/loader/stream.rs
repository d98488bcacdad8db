//! Batches of examples that can only be read in turn. A position is a count of examples, and
//! resuming reads that many again, so that the shuffle and every random draw are as they were.

use alloc::boxed::Box;
use alloc::collections::VecDeque;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::fmt;

use super::batches::other_order;
use super::place::{Part, Progress};
use super::position::{Cursor, Position, keep_seed};
use super::settings::{Settings, emptied, loader_methods};
use crate::data::Batch;
use crate::data::draws::Draws;
use crate::error::ensure;
use crate::nn::{Module, Visitor};
use crate::{Device, Generator, Result, Tensor, context};

type Examples<T> = Box<dyn Iterator<Item = Result<T>> + Send>;
type Opener<T> = Arc<dyn Fn() -> Result<Examples<T>> + Send + Sync>;
type Collate<T, B> = Arc<dyn Fn(Vec<T>) -> Result<B> + Send + Sync>;

/// As [`DataLoader`](super::DataLoader), for examples that come from an iterator: the lines of a
/// file too large for memory, or a generator without end.
///
/// ```
/// # use rushlight::{data::StreamLoader, prelude::*};
/// let numbers = || Ok((0..10i64).map(|i| Ok(Tensor::new(i))));
/// let loader = StreamLoader::new(numbers, 4).shuffle(0, 1000);
/// let sizes = loader.iter().map(|batch| batch?.size(0)).collect::<Result<Vec<_>>>()?;
/// assert_eq!(sizes, [4, 4, 2]);
/// # Ok::<(), rushlight::Error>(())
/// ```
#[doc(alias = "IterableDataset")]
#[must_use]
pub struct StreamLoader<T = (Tensor, Tensor), B = T> {
    open: Opener<T>,
    collate: Collate<T, B>,
    buffer: usize,
    settings: Settings,
    position: Result<Position>,
}

impl<T: Batch> StreamLoader<T> {
    /// Batches of `batch_size`. Each loop calls `open` for an iterator from the first example. A
    /// resumed loop reads past the examples that are done, and each rank reads them all.
    #[track_caller]
    pub fn new<I>(open: impl Fn() -> Result<I> + Send + Sync + 'static, batch_size: usize) -> Self
    where
        I: IntoIterator<Item = Result<T>, IntoIter: Send + 'static>,
    {
        Self {
            open: Arc::new(move || Ok(Box::new(open()?.into_iter().fuse()))),
            collate: Arc::new(T::stack),
            buffer: 1,
            settings: Settings::new("StreamLoader", batch_size),
            position: Position::new(),
        }
    }
}

impl<T: Batch, B: Batch> StreamLoader<T, B> {
    /// Takes each example at random from the next `buffer`, in a new order each epoch. `seed` also
    /// settles whatever the iterator draws at random.
    pub fn shuffle(mut self, seed: u64, buffer: usize) -> Self {
        self.settings.seed = Some(seed);
        self.buffer = buffer;
        self
    }

    /// Makes batches by `f` of their examples, in place of stacking them. See
    /// [`pad_batch`](crate::data::pad_batch).
    pub fn collate<C: Batch>(
        self,
        f: impl Fn(Vec<T>) -> Result<C> + Send + Sync + 'static,
    ) -> StreamLoader<T, C> {
        let Self { open, buffer, settings, position, .. } = self;
        StreamLoader { open, collate: Arc::new(f), buffer, settings, position }
    }

    loader_methods!();

    /// The batches of an epoch; or, after a load or [`set_position`](Self::set_position), of the
    /// rest of one.
    pub fn iter(&self) -> StreamBatches<T, B> {
        StreamBatches(Some(context::at(Some(self.settings.site), || {
            self.settings.check()?;
            ensure!(self.buffer > 0, Argument, "the shuffle's buffer must hold an example");
            Ok(Loop {
                open: self.open.clone(),
                collate: self.collate.clone(),
                buffer: self.buffer,
                settings: self.settings,
                reader: None,
                cursor: self.position.clone()?.open()?,
            })
        })))
    }
}

/// The batches of one epoch of a [`StreamLoader`].
#[must_use]
pub struct StreamBatches<T, B = T>(Option<Result<Loop<T, B>>>);

struct Loop<T, B> {
    open: Opener<T>,
    collate: Collate<T, B>,
    buffer: usize,
    settings: Settings,
    /// Made at the first batch, which is when a loader with no seed takes one.
    reader: Option<Reader<T>>,
    cursor: Cursor,
}

struct Reader<T> {
    examples: Examples<T>,
    /// What the iterator draws from. It is the same on every rank, since they share the examples.
    generator: Generator,
    shuffle: Draws,
    /// The examples that the shuffle chooses among.
    waiting: Vec<Result<T>>,
    /// Those that it has chosen. Reading ahead tells which batch is the last.
    ready: VecDeque<Result<T>>,
    progress: Progress,
}

impl<T> Reader<T> {
    /// Has `count` examples ready, or all that are left.
    fn read(&mut self, count: usize, buffer: usize) {
        let Self { examples, generator, shuffle, waiting, ready, .. } = self;
        let fill = || {
            while ready.len() < count {
                waiting.extend(examples.by_ref().take(buffer - waiting.len()));
                if waiting.is_empty() {
                    break;
                }
                ready.push_back(waiting.swap_remove(shuffle.below(waiting.len())));
            }
        };
        Device::cpu().scope(|| generator.scope(fill));
    }
}

impl<T: Batch, B: Batch> Loop<T, B> {
    fn begin(&self) -> Result<Reader<T>> {
        let start = self.cursor.start;
        let progress = self.cursor.progress(self.settings.seed, self.settings.batch_size);
        let generator = start.generator(progress.seed, 0, Part { batch: 0, rank: 0, ranks: 1 })?;
        let mut reader = Reader {
            examples: Device::cpu().scope(|| generator.scope(|| (self.open)()))?,
            generator,
            shuffle: Draws::with_key(start.key(progress.seed)),
            waiting: Vec::new(),
            ready: VecDeque::new(),
            // With the seed, the buffer's size is what settles the order.
            progress: Progress { digest: self.buffer as i64, ..progress },
        };
        let same = start.progress.is_none() || progress.digest == reader.progress.digest;
        let mut skip = |_| {
            reader.read(1, self.buffer);
            reader.ready.pop_front().is_some()
        };
        let resumed = same && (0..progress.rows).all(&mut skip);
        context::at(Some(self.settings.site), || {
            ensure!(resumed, Argument, "{}", other_order(start, progress.rows));
            Ok(reader)
        })
    }

    /// The next batch. The outer error ends the loop, and the inner is only that batch's.
    fn take(&mut self) -> Result<Option<Result<B>>> {
        let Settings { batch_size, site, .. } = self.settings;
        context::at(Some(site), || self.cursor.check())?;
        let reader = match self.reader.take() {
            Some(reader) => reader,
            None => self.begin()?,
        };
        let reader = self.reader.insert(reader);
        let smallest = if self.settings.drop_last { batch_size } else { 1 };
        reader.read(batch_size.saturating_add(smallest), self.buffer);
        if reader.ready.len() < smallest {
            self.cursor.exhaust();
            return Ok(None);
        }

        let len = batch_size.min(reader.ready.len());
        let examples = Vec::from_iter(reader.ready.drain(..len));
        let part = self.settings.part(self.cursor.at.batches);
        // Another length than the iterator's generator has, for other draws.
        let generator = self.cursor.start.generator(reader.progress.seed, 1, part)?;
        let collate = || {
            let mut examples = examples.into_iter().collect::<Result<Vec<T>>>()?;
            match part.range(len) {
                // Only an example can show the shapes.
                own if own.is_empty() => emptied(&(self.collate)(examples.drain(..1).collect())?),
                own => (self.collate)(examples.drain(own).collect()),
            }
        };
        let batch = Device::cpu().scope(|| generator.scope(collate));

        reader.progress.rows += len;
        context::at(Some(site), || {
            keep_seed(&mut reader.progress, &reader.generator)?;
            keep_seed(&mut reader.progress, &generator)?;
            self.cursor.advance(reader.progress, reader.ready.len() < smallest)?;
            Ok(Some(batch.and_then(|batch| self.settings.deliver(batch))))
        })
    }
}

impl<T: Batch, B: Batch> Iterator for StreamBatches<T, B> {
    type Item = Result<B>;

    fn next(&mut self) -> Option<Result<B>> {
        let taken = match self.0.as_mut()? {
            Ok(open) => open.take(),
            Err(error) => Err(error.clone()),
        };
        if let Ok(Some(batch)) = taken {
            return Some(batch);
        }
        self.0 = None;
        taken.err().map(Err)
    }
}

impl<T: Batch, B: Batch> IntoIterator for &StreamLoader<T, B> {
    type Item = Result<B>;
    type IntoIter = StreamBatches<T, B>;

    fn into_iter(self) -> Self::IntoIter {
        self.iter()
    }
}

impl<T: Batch, B: Batch> IntoIterator for StreamLoader<T, B> {
    type Item = Result<B>;
    type IntoIter = StreamBatches<T, B>;

    fn into_iter(self) -> Self::IntoIter {
        self.iter()
    }
}

impl<T, B> Module for StreamLoader<T, B> {
    fn visit(&self, visitor: &mut Visitor<'_>) {
        visitor.child("position", &self.position.as_ref().ok().map(|position| &position.variable));
    }
}

impl<T, B> fmt::Debug for StreamLoader<T, B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "StreamLoader(batches of {})", self.settings.batch_size)
    }
}

impl<T, B> fmt::Debug for StreamBatches<T, B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("StreamBatches").finish_non_exhaustive()
    }
}
