//! Random numbers. Each draw takes a fresh key from its generator, and an element's bits are
//! Threefry of that key and the element's row-major position. So a seed gives the same numbers
//! on every device and with any number of threads, and a compiled plan draws anew on each replay.

use alloc::sync::Arc;
use core::f64::consts::TAU;
use core::sync::atomic::{AtomicUsize, Ordering};

use rushlight_kernel::program::{Binary, Expr};
use rushlight_kernel::{Lock, Spec};

use crate::context::{Ambient, ambient, op};
use crate::dispatch::Levels;
use crate::error::ensure;
use crate::nn::{Module, Visitor};
use crate::tensor::shape::sizes;
use crate::{DType, Device, IntoShape, Pool, Result, Tensor, Variable, trace};

ambient! {
    /// Made at the first draw.
    Current: Option<Generator> = None;
}

/// A stream of random numbers. Clones share it.
///
/// Each thread has one of its own, which [`manual_seed`] resets. Unseeded, the first thread to
/// draw has seed 0, the next 1, and so on. A generator is a [`Module`], so it can be saved.
#[derive(Clone, Debug)]
pub struct Generator {
    seed: Variable,
    /// The number of draws so far.
    count: Variable,
    /// What is added to the count, so that each rank of a job draws its own numbers. It is not
    /// saved. Its lock also orders the draws of several threads.
    offset: Arc<Lock<i64>>,
}

/// Restarts the current generator from `seed`.
#[track_caller]
pub fn manual_seed(seed: u64) -> Result<()> {
    op("manual_seed", || {
        let Generator { seed: cell, count, .. } = Generator::current()?;
        cell.set(&Tensor::filled(&[], (seed as i64).into(), DType::I64, cell.device())?)?;
        count.set(&count.stored().zeros_like())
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
        *self.offset.lock() = (stream as i64) << 40;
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
        self.seed.to(device).and_then(|()| self.count.to(device))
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
        for level in Levels::with(|levels| levels.clone()) {
            let example = level.example_of(&Tensor::positions(level.size, device)?);
            [key] =
                Tensor::zip_map([&key, &example], |[key, i]| [key.binary(Binary::Threefry, i)])?;
        }
        Ok(key)
    }
}

impl Module for Generator {
    fn visit(&self, visitor: &mut Visitor<'_>) {
        visitor.child("seed", &self.seed);
        visitor.child("count", &self.count);
    }

    fn unshare(&mut self, copies: &crate::nn::Copies) {
        self.seed.unshare(copies);
        self.count.unshare(copies);
    }
}

impl Tensor {
    /// f32 values, uniform in `[0, 1)`.
    #[track_caller]
    pub fn rand(shape: impl IntoShape) -> Result<Self> {
        Self::rand_as(shape, DType::F32)
    }

    /// f32 values from the standard normal distribution.
    #[track_caller]
    pub fn randn(shape: impl IntoShape) -> Result<Self> {
        Self::randn_as(shape, DType::F32)
    }

    /// [`rand`](Self::rand), as any float `dtype`.
    #[track_caller]
    pub fn rand_as(shape: impl IntoShape, dtype: DType) -> Result<Self> {
        op("rand", || {
            Self::drawn(floats(&shape, dtype)?, Device::current(), |bits| uniform(bits, dtype))
        })
    }

    /// [`randn`](Self::randn), as any float `dtype`.
    #[track_caller]
    pub fn randn_as(shape: impl IntoShape, dtype: DType) -> Result<Self> {
        op("randn", || {
            Self::drawn(floats(&shape, dtype)?, Device::current(), |bits| normal(bits, dtype))
        })
    }

    /// [`rand`](Self::rand), with this tensor's shape, dtype and device.
    #[track_caller]
    pub fn rand_like(&self) -> Result<Self> {
        op("rand_like", || self.device().scope(|| Self::rand_as(self.shape(), self.dtype())))
    }

    /// [`randn`](Self::randn), with this tensor's shape, dtype and device.
    #[track_caller]
    pub fn randn_like(&self) -> Result<Self> {
        op("randn_like", || self.device().scope(|| Self::randn_as(self.shape(), self.dtype())))
    }

    /// i64 values, uniform in `low..high`.
    #[track_caller]
    pub fn randint(low: i64, high: i64, shape: impl IntoShape) -> Result<Self> {
        op("randint", || {
            let count = high.checked_sub(low).unwrap_or(0);
            ensure!(count > 0, Argument, "{low}..{high} must hold from 1 to 2^63 - 1 integers");
            let spec = Spec::contiguous(DType::I64, &sizes(&shape.signed_sizes())?);
            Self::drawn(spec, Device::current(), |bits| (bits & i64::MAX) % count + low)
        })
    }

    /// One draw: `f` of 64 random bits for each element.
    pub(crate) fn drawn(
        output: Spec,
        device: Device,
        f: impl for<'a> FnOnce(Expr<'a>) -> Expr<'a>,
    ) -> Result<Self> {
        let key = Generator::current()?.next_key(device)?;
        Self::tabulate(output, device, [&key], |position, [key]| {
            f(key.binary(Binary::Threefry, position))
        })
    }
}

fn floats(shape: &dyn IntoShape, dtype: DType) -> Result<Spec> {
    ensure!(dtype.is_floating_point(), DType, "expected a floating-point dtype, not {dtype}");
    Ok(Spec::contiguous(dtype, &sizes(&shape.signed_sizes())?))
}

/// The low `width` bits, as a fraction in `[0, 1)`.
pub(crate) fn fraction(bits: Expr<'_>, width: u32, dtype: DType) -> Expr<'_> {
    let count = 1i64 << width;
    (bits & (count - 1)).cast(dtype.widened()) * (1.0 / count as f64)
}

/// Uniform in `[0, 1)`, with no more bits than `dtype` holds, so that it cannot round up to 1.
pub(crate) fn uniform(bits: Expr<'_>, dtype: DType) -> Expr<'_> {
    let width = match dtype {
        DType::BF16 => 8,
        DType::F16 => 11,
        DType::F64 => 53,
        _ => 24,
    };
    fraction(bits, width, dtype)
}

/// Box and Muller's transform of the two halves of `bits`.
pub(crate) fn normal(bits: Expr<'_>, dtype: DType) -> Expr<'_> {
    let width = if dtype == DType::F64 { 32 } else { 24 };
    let radius = ((1.0 - fraction(bits, width, dtype)).log() * -2.0).sqrt();
    radius * (fraction(bits >> 32, width, dtype) * TAU).cos()
}
