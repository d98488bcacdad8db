//! One loop over a [`DataLoader`].

use alloc::sync::Arc;
use alloc::vec::Vec;
use core::fmt;

use super::place::{Place, Progress};
use super::position::{Cursor, keep_seed};
use super::settings::{Settings, emptied};
#[cfg(feature = "std")]
use super::workers::Workers;
use super::{BatchSource, DataLoader};
use crate::data::{Batch, Dataset};
use crate::error::ensure;
use crate::{Device, Generator, Result, context};

/// The batches of one epoch of a [`DataLoader`].
#[must_use]
pub struct Batches<T>(Option<Result<Loop<T>>>);

struct Loop<T> {
    source: BatchSource<T>,
    settings: Settings,
    /// Made at the first batch, which is when a loader with no seed takes one.
    pass: Option<Pass<T>>,
    cursor: Cursor,
    taken: usize,
    count: usize,
}

struct Pass<T> {
    recipe: Arc<Recipe<T>>,
    #[cfg(feature = "std")]
    workers: Workers<Made<T>>,
    progress: Progress,
}

/// All that is needed to make any batch of one loop.
struct Recipe<T> {
    dataset: Arc<dyn Dataset<Item = T>>,
    settings: Settings,
    start: Place,
    seed: i64,
    /// The examples that were not done at the `start`.
    order: Vec<usize>,
}

/// A batch, and the generator that the data set drew from.
type Made<T> = Result<(T, Generator)>;

impl<T: Batch> Batches<T> {
    pub(super) fn new(loader: &DataLoader<T>) -> Self {
        Self(Some(context::at(Some(loader.settings.site), || Loop::new(loader))))
    }
}

impl<T: Batch> Loop<T> {
    fn new(loader: &DataLoader<T>) -> Result<Self> {
        let source = loader.source.clone();
        let settings = loader.settings;
        settings.check()?;
        let cursor = loader.position.clone()?.open()?;
        let len = source.len();
        let done = cursor.start.rows(settings.batch_size);
        if cursor.start.progress.is_some() {
            ensure!(done <= len, Argument, "{}", other_order(cursor.start, done));
        } else {
            let next = cursor.start.batches;
            let count = loader.len();
            ensure!(next < count.max(1), Argument, "cannot start at batch {next} of {count}");
        }
        let count = settings.batches(len - done);
        Ok(Self { source, settings, pass: None, cursor, taken: 0, count })
    }

    fn begin(&self) -> Result<Pass<T>> {
        let Self { source, settings, cursor, .. } = self;
        let mut progress = cursor.progress(settings.seed, settings.batch_size);
        let len = source.dataset.len();
        let key = cursor.start.key(progress.seed);
        let mut order = match &source.sampler {
            Some(sampler) => sampler.order(len, progress.batch_size, key as u64)?,
            None => crate::host::collect(0..len)?,
        };
        let found = order.len();
        let promised = source.len();
        ensure!(found == promised, Argument, "the sampler gave {found} examples, not {promised}");

        let done = digest(0, &order[..progress.rows]);
        let same = cursor.start.progress.is_none() || done == progress.digest;
        ensure!(same, Argument, "{}", other_order(cursor.start, progress.rows));
        progress.digest = done;
        order.drain(..progress.rows);

        let recipe = Arc::new(Recipe {
            dataset: source.dataset.clone(),
            settings: *settings,
            start: cursor.start,
            seed: progress.seed,
            order,
        });
        Ok(Pass {
            #[cfg(feature = "std")]
            workers: {
                let recipe = recipe.clone();
                let make = move |batch| recipe.make(batch);
                Workers::start(source.workers, source.prefetch, 0..self.count, make)?
            },
            recipe,
            progress,
        })
    }

    /// The next batch. The outer error ends the loop, and the inner is only that batch's.
    fn take(&mut self) -> Result<Result<T>> {
        let site = Some(self.settings.site);
        context::at(site, || self.cursor.check())?;
        let pass = match self.pass.take() {
            Some(pass) => pass,
            None => context::at(site, || self.begin())?,
        };
        let pass = self.pass.insert(pass);
        #[cfg(feature = "std")]
        let made = pass.workers.next().unwrap_or_else(|| pass.recipe.make(self.taken));
        #[cfg(not(feature = "std"))]
        let made = pass.recipe.make(self.taken);

        let examples = pass.recipe.examples(self.taken);
        pass.progress.rows += examples.len();
        pass.progress.digest = digest(pass.progress.digest, examples);
        self.taken += 1;
        context::at(site, || {
            if let Ok((_, generator)) = &made {
                keep_seed(&mut pass.progress, generator)?;
            }
            self.cursor.advance(pass.progress, self.taken == self.count)?;
            Ok(made.and_then(|(batch, _)| self.settings.deliver(batch)))
        })
    }
}

impl<T: Batch> Recipe<T> {
    fn examples(&self, batch: usize) -> &[usize] {
        let rest = &self.order[batch * self.settings.batch_size..];
        &rest[..self.settings.batch_size.min(rest.len())]
    }

    fn make(&self, batch: usize) -> Made<T> {
        let examples = self.examples(batch);
        let part = self.settings.part(self.start.batches + batch);
        let generator = self.start.generator(self.seed, self.dataset.len(), part)?;
        let fetch = || match &examples[part.range(examples.len())] {
            // Only an example can show the shapes.
            [] => emptied(&self.dataset.get_batch(&examples[..1])?),
            own => self.dataset.get_batch(own),
        };
        Ok((Device::cpu().scope(|| generator.scope(fetch))?, generator))
    }
}

/// Extends a hash of a sequence of examples, as FNV-1a does with bytes.
fn digest(so_far: i64, examples: &[usize]) -> i64 {
    const PRIME: i64 = 0x100_0000_01b3;
    examples.iter().fold(so_far, |hash, &index| (hash ^ (index as i64 + 1)).wrapping_mul(PRIME))
}

pub(super) fn other_order(place: Place, rows: usize) -> impl fmt::Display {
    fmt::from_fn(move |f| {
        write!(
            f,
            "the position is {rows} examples into an epoch, but the data set or its shuffling has \
             changed, so the rest cannot be told apart; call `set_position({}, 0)` to begin that \
             epoch again",
            place.epoch
        )
    })
}

impl<T: Batch> Iterator for Batches<T> {
    type Item = Result<T>;

    fn next(&mut self) -> Option<Result<T>> {
        let failure = match self.0.as_mut()? {
            Ok(open) if open.taken < open.count => match open.take() {
                Ok(batch) => return Some(batch),
                Err(error) => Some(error),
            },
            Ok(open) => {
                open.cursor.exhaust();
                None
            }
            Err(error) => Some(error.clone()),
        };
        self.0 = None;
        failure.map(Err)
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        let left = match &self.0 {
            Some(Ok(open)) => open.count - open.taken,
            Some(Err(_)) => 1,
            None => 0,
        };
        (left, Some(left))
    }
}

impl<T: Batch> ExactSizeIterator for Batches<T> {}

impl<T: Batch> fmt::Debug for Batches<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Batches").field("remaining", &self.len()).finish()
    }
}
