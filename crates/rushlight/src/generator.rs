//! The state of a stream of random numbers, which is two variables. `random.rs` draws from it.

use alloc::sync::Arc;
use core::sync::atomic::{AtomicUsize, Ordering};

use rushlight_kernel::program::Binary;
use rushlight_system::Lock;

use crate::context::{Ambient, ambient, op};
use crate::dispatch::VmapLevels;
use crate::{DType, Device, Pool, Result, Tensor, Variable, trace};

ambient! {
    /// Made at the first draw.
    Current: Option<Generator> = None;
}

/// How far apart the ranks' counts start. No run makes a trillion draws, and this leaves 23 bits
/// for the rank.
const DRAWS_IN_A_STREAM: i64 = 1 << 40;

/// A stream of random numbers. Clones share it.
///
/// Each thread has one of its own, which [`manual_seed`] resets. Unseeded, the first thread to
/// draw has seed 0, the next 1, and so on. A generator is a [`Module`](crate::nn::Module), so it can be saved.
#[derive(Clone, Debug)]
pub struct Generator {
    pub(crate) seed: Variable,
    /// The number of draws so far.
    pub(crate) count: Variable,
    /// What is added to the count, so that each rank of a job draws its own numbers. It is not
    /// saved. Its lock also orders the draws of several threads.
    offset: Arc<Lock<i64>>,
}

/// Restarts the current generator from `seed`.
#[track_caller]
pub fn manual_seed(seed: u64) -> Result<()> {
    op("manual_seed", || {
        let generator = Generator::current()?;
        let seed = Tensor::filled(&[], (seed as i64).into(), DType::I64, generator.seed.device())?;
        generator.seed.set(&seed)?;
        generator.count.set(&generator.count.stored().zeros_like())
    })
}

impl Generator {
    /// The stream for `seed`.
    pub fn new(seed: u64) -> Result<Self> {
        let cell = |value: i64| {
            Variable::buffer(Tensor::filled(&[], value.into(), DType::I64, Device::cpu())?)
        };
        Ok(Self { seed: cell(seed as i64)?, count: cell(0)?, offset: Arc::default() })
    }

    /// The generator that this thread is drawing from.
    pub fn current() -> Result<Self> {
        static THREADS: AtomicUsize = AtomicUsize::new(0);
        let generator = match Current::with(|current| current.clone()) {
            Some(generator) => generator,
            // It lasts as long as the thread, which no pool does.
            None => Pool::outside(|| Self::new(THREADS.fetch_add(1, Ordering::Relaxed) as u64))?,
        };
        Current::with(|current| _ = current.get_or_insert_with(|| generator.clone()));
        trace::draw_from(generator.id());
        Ok(generator)
    }

    /// Runs `f` with all its random numbers, for weights and dropout too, drawn from this.
    pub fn scope<T>(&self, f: impl FnOnce() -> T) -> T {
        Current::scoped(Some(self.clone()), f)
    }

    pub(crate) fn set_stream(&self, stream: usize) {
        *self.offset.lock() = stream as i64 * DRAWS_IN_A_STREAM;
    }

    pub(crate) fn id(&self) -> usize {
        self.count.id()
    }

    pub(crate) fn is_current(&self) -> bool {
        Current::with(|current| current.as_ref().map(Self::id)) == Some(self.id())
    }

    pub(crate) fn device(&self) -> Device {
        self.count.device()
    }

    /// The state follows the draws, so that a plan on a GPU needs nothing from the host.
    pub(crate) fn move_to(&self, device: Device) -> Result<()> {
        self.seed.to(device)?;
        self.count.to(device)
    }

    /// The seed, and the number of draws so far.
    pub(crate) fn position(&self) -> [Tensor; 2] {
        [self.seed.get(), self.count.get()]
    }

    /// The key for the next draw.
    pub(crate) fn next_key(&self, device: Device) -> Result<Tensor> {
        crate::variable::expect_reachable()?;
        let offset = self.offset.lock();
        self.move_to(device)?;
        let state = [&self.seed.get(), &self.count.get()];
        let [mut key, count] = Tensor::zip_map(state, |[seed, count]| {
            let number = if *offset == 0 { count } else { count + *offset };
            [seed.binary(Binary::Threefry, number), count + 1]
        })?;
        self.count.set(&count)?;
        // Under `vmap`, each example has a key of its own.
        for level in VmapLevels::with(|levels| levels.clone()) {
            let example = level.example_of(&Tensor::positions(level.size, device)?);
            [key] =
                Tensor::zip_map([&key, &example], |[key, i]| [key.binary(Binary::Threefry, i)])?;
        }
        Ok(key)
    }
}
