//! The tools of an engine's trial: arrays of random numbers, our own kernels, and a clock.
//!
//! Its memory comes straight from the driver, so that it leaves no mark on the allocator. Its
//! launches go straight to the stream, even if the thread is recording a graph.

use std::hash::Hash;
use std::time::{Duration, Instant};

use rushlight_kernel::program::{Binary, Builder};
use rushlight_kernel::{Call, DType, Error, Layout, Map, Op, Reduction, Result, Spec};

use super::{Dnn, Engine};
use crate::allocator::Segments;
use crate::disk_cache::DiskCache;
use crate::launch::Runnable;

const TIMED_RUNS: usize = 3;
/// A later candidate must beat an earlier one by this factor and by this much, so that noise
/// seldom decides.
const LEAD: f64 = 1.1;
const LEAST_GAIN: Duration = Duration::from_micros(10);

/// A view of some of a trial's memory.
#[derive(Clone)]
pub struct Array {
    address: u64,
    pub spec: Spec,
}

impl Array {
    pub fn with(&self, layout: Layout) -> Self {
        Self { address: self.address, spec: Spec { dtype: self.spec.dtype, layout } }
    }
}

pub struct Trial {
    dnn: &'static Dnn,
    allocations: Vec<usize>,
}

/// Work that can be launched again and again, while its trial lasts.
pub type Work<'a> = Box<dyn Fn() -> Result<()> + 'a>;

impl Trial {
    pub fn new(dnn: &'static Dnn) -> Self {
        Self { dnn, allocations: Vec::new() }
    }

    fn allocate(&mut self, bytes: usize) -> Result<u64> {
        if bytes == 0 {
            return Ok(0);
        }
        let gpu = self.dnn.gpu;
        let mut address = gpu.stream.obtain(bytes)?;
        if address.is_none() {
            gpu.empty_cache();
            address = gpu.stream.obtain(bytes)?;
        }
        let address = address.ok_or(Error::OutOfMemory { bytes })?;
        self.allocations.push(address);
        Ok(address as u64)
    }

    /// Minus ones, zeros and ones, whose sums of products are exact in f32. Each array differs.
    pub fn random(&mut self, spec: &Spec) -> Result<Array> {
        let array = Array { address: self.allocate(spec.bytes())?, spec: spec.clone() };
        let all = Layout::contiguous(&[spec.layout.extent()]);
        let builder = Builder::default();
        let counter = builder.counter(0);
        // Keys in this range are not special, so they all share one kernel.
        let key = counter.constant(1000 + self.allocations.len() as i64);
        let bits = key.binary(Binary::Threefry, counter);
        let number = (bits & 1) - (bits & 2).ne(0).cast(DType::I64);
        let program = builder.finish([number.cast(spec.dtype)]);
        let fill = Op::Map(Map { program, counters: vec![all.clone()] });
        self.kernels(&fill, &[], &[&array.with(all)])?()?;
        Ok(array)
    }

    /// Our own kernels for an op. The outputs are apart from each other and from the inputs.
    pub fn kernels(
        &mut self,
        op: &Op,
        inputs: &[&Array],
        outputs: &[&Array],
    ) -> Result<Work<'static>> {
        let gpu = self.dnn.gpu;
        let specs = |arrays: &[&Array]| Vec::from_iter(arrays.iter().map(|x| x.spec.clone()));
        let buffers: Vec<_> = inputs.iter().chain(outputs).map(|array| array.address).collect();
        let inputs = &specs(inputs);
        let outputs = &specs(outputs);
        let call = Call { op, inputs, outputs, in_place: &[], constants: &[] };
        let runnable = Runnable::new(&call, gpu, None)?;
        let scratch = self.allocate(runnable.scratch_bytes())?;
        // SAFETY: an array's memory fits its spec, and work does not outlast its trial.
        Ok(Box::new(move || unsafe { runnable.enqueue(gpu, gpu.stream.main.0, &buffers, scratch) }))
    }

    /// An engine, on the operands that it was made for.
    pub fn engine<'a>(&mut self, engine: &'a Engine, operands: &[&Array]) -> Result<Work<'a>> {
        let dnn = self.dnn;
        let operands: Vec<_> = operands.iter().map(|array| array.address).collect();
        let workspace = self.allocate(engine.workspace_bytes)?;
        Ok(Box::new(move || {
            dnn.gpu.stream.enter()?;
            // SAFETY: as for `kernels`.
            unsafe { dnn.execute(engine, dnn.gpu.stream.main.0, &operands, workspace) }
        }))
    }

    /// Room for this many f32.
    pub fn numbers(&mut self, count: usize) -> Result<Array> {
        let spec = Spec::contiguous(DType::F32, &[count]);
        Ok(Array { address: self.allocate(spec.bytes())?, spec })
    }

    /// Puts the reduction of `map` over all of `inputs` at this position in `numbers`.
    pub fn reduce(
        &mut self,
        reduction: Reduction,
        map: Map,
        inputs: &[&Array],
        numbers: &Array,
        position: usize,
    ) -> Result<()> {
        let ones = vec![1; inputs[0].spec.layout.rank()];
        let total = numbers.with(Layout { offset: position, ..Layout::contiguous(&ones) });
        self.kernels(&Op::Reduce(reduction, map), inputs, &[&total])?()
    }

    pub fn read(&self, numbers: &Array) -> Result<Vec<f32>> {
        let mut bytes = vec![0; numbers.spec.bytes()];
        // SAFETY: the array has that many bytes.
        unsafe { self.dnn.gpu.stream.peek(numbers.address, &mut bytes) }?;
        Ok(bytes.as_chunks().0.iter().map(|&number| f32::from_le_bytes(number)).collect())
    }

    /// The position of the fastest candidate for a problem. The answer is kept on disk, so that
    /// later runs give the same bits; and where it cannot be, it is the first.
    pub fn fastest(&self, problem: &impl Hash, candidates: &[Work]) -> Result<usize> {
        let Some(cache) = DiskCache::for_user() else { return Ok(0) };
        let target = &self.dnn.gpu.target;
        let key = (self.dnn.version, target.architecture, target.processors, problem);
        let timed = || {
            let mut best = 0;
            let mut least = self.time(&candidates[0])?;
            for (position, candidate) in candidates.iter().enumerate().skip(1) {
                let time = self.time(candidate)?;
                if time.mul_f64(LEAD) + LEAST_GAIN < least {
                    best = position;
                    least = time;
                }
            }
            Ok(vec![best as u8])
        };
        let kept = cache.get_or_make(&(key, candidates.len()), timed)?;
        Ok(usize::from(kept[0]))
    }

    fn time(&self, work: &Work) -> Result<Duration> {
        // SAFETY: nothing is read.
        let wait = || unsafe { self.dnn.gpu.stream.peek(0, &mut []) };
        // The first run may load code.
        work()?;
        wait()?;
        let mut least = Duration::MAX;
        for _ in 0..TIMED_RUNS {
            let started = Instant::now();
            work()?;
            wait()?;
            least = least.min(started.elapsed());
        }
        Ok(least)
    }
}

impl Drop for Trial {
    fn drop(&mut self) {
        self.dnn.gpu.stream.surrender(&self.allocations);
    }
}
