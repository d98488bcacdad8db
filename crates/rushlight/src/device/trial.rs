//! The short piece of work on which a GPU must give the right answers, and beat the CPU.
//!
//! It calls the backend directly, so no trace, pool or autocast of the caller's can change it. Its
//! numbers are small integers, so every result is exact in whatever order a device adds.

use alloc::boxed::Box;
use alloc::vec;
use alloc::vec::Vec;
use std::time::{Duration, Instant};

use rushlight_kernel::program::{Builder, threefry};
use rushlight_kernel::{Backend, Buffer, Call, DType, Launch, Layout, Map, Op, Reduction};
use rushlight_kernel::{Result, Spec};

/// A GPU's clock takes a few runs to rise, and the CPU's threads to wake.
const TIMED_RUNS: usize = 5;
/// After a run this long, that no longer matters.
const LONG_RUN: Duration = Duration::from_millis(100);

/// A layer and what follows it in a model, ready to run on one backend.
pub(super) struct Trial {
    backend: &'static dyn Backend,
    buffers: Vec<Buffer>,
    kernels: Vec<TrialKernel>,
}

struct TrialKernel {
    name: &'static str,
    launch: Box<dyn Launch>,
    inputs: Vec<usize>,
    output: usize,
}

/// A view of one of the trial's buffers.
#[derive(Clone)]
struct Operand {
    buffer: usize,
    spec: Spec,
}

impl Operand {
    fn seen(&self, view: impl FnOnce(&Layout) -> Layout) -> Self {
        let spec = Spec { dtype: self.spec.dtype, layout: view(&self.spec.layout) };
        Self { buffer: self.buffer, spec }
    }
}

/// The name of each kernel, and the bytes that it gave.
pub(super) type Answers = Vec<(&'static str, Vec<u8>)>;

impl Trial {
    /// Its matrices are `size` by `size`. With at most 2,048, no sum is rounded.
    pub fn new(backend: &'static dyn Backend, size: usize) -> Result<Self> {
        let mut trial = Self { backend, buffers: Vec::new(), kernels: Vec::new() };
        let square = [size, size];
        let x = trial.integers(&square)?;
        let weight = trial.integers(&square)?.seen(|layout| layout.permute(&[1, 0]));
        let bias = trial.integers(&[size])?.seen(|layout| layout.expand(&square));
        let reversed: Vec<i64> = (0..size as i64).rev().collect();
        let index = trial.upload(&reversed, Spec::contiguous(DType::I64, &[size, 1]))?;

        let builder = Builder::default();
        let biased = builder.finish([builder.input(DType::F32) + builder.input(DType::F32)]);
        let y = trial.add(Op::Matmul(biased.into()), &[&x, &weight, &bias], DType::F32, square)?;

        let builder = Builder::default();
        let rectified = builder.finish([builder.input(DType::F32).maximum(1.0)]);
        let half = trial.add(Op::Map(rectified.into()), &[&y], DType::F16, square)?;

        let sum = Op::Reduce(Reduction::Sum, Map::identity(DType::F16));
        let sums = trial.add(sum, &[&half], DType::F32, [size, 1])?;
        trial.add(Op::Gather { dim: 0 }, &[&sums, &index], DType::F32, [size, 1])?;

        // One row has kernels of its own, on which decoding rests.
        let row = x.seen(|layout| layout.slice(0, 0, 1, 1));
        trial.add(
            Op::Matmul(Map::identity(DType::F32)),
            &[&row, &weight],
            DType::F32,
            [1, size],
        )?;
        Ok(trial)
    }

    /// From -2 to 2, and different for each operand.
    fn integers(&mut self, shape: &[usize]) -> Result<Operand> {
        const PER_DRAW: usize = 32;
        let seed = self.buffers.len() as i64;
        let spec = Spec::contiguous(DType::F32, shape);
        let mut values = vec![0f32; spec.layout.numel()];
        for (number, run) in values.chunks_mut(PER_DRAW).enumerate() {
            let bits = threefry(seed, number as i64);
            for (place, value) in run.iter_mut().enumerate() {
                *value = [-2.0, -1.0, 1.0, 2.0][(bits >> (2 * place)) as usize % 4];
            }
        }
        self.upload(&values, spec)
    }

    fn upload(&mut self, values: &[impl bytemuck::Pod], spec: Spec) -> Result<Operand> {
        self.buffers.push(Buffer::from_bytes(self.backend, bytemuck::cast_slice(values))?);
        Ok(Operand { buffer: self.buffers.len() - 1, spec })
    }

    fn add(
        &mut self,
        op: Op,
        inputs: &[&Operand],
        dtype: DType,
        shape: [usize; 2],
    ) -> Result<Operand> {
        let spec = Spec::contiguous(dtype, &shape);
        // A kernel that writes nothing must not find the right answer there from an earlier trial.
        let output = self.upload(&vec![0xffu8; spec.bytes()], spec)?;
        let specs: Vec<Spec> = inputs.iter().map(|input| input.spec.clone()).collect();
        let outputs = [output.spec.clone()];
        let call =
            Call { op: &op, inputs: &specs, outputs: &outputs, in_place: &[], constants: &[] };
        call.check_dtypes()?;
        // SAFETY: `new` makes only calls of the nine kernels, in the shapes that they document.
        let launch = unsafe { self.backend.prepare(&call) }?;
        let inputs = inputs.iter().map(|input| input.buffer).collect();
        self.kernels.push(TrialKernel { name: op.name(), launch, inputs, output: output.buffer });
        Ok(output)
    }

    fn launch(&self) -> Result<()> {
        for kernel in &self.kernels {
            let inputs: Vec<_> = kernel.inputs.iter().map(|&input| &self.buffers[input]).collect();
            // SAFETY: each buffer was filled for the spec that the launch was prepared with, and
            // each output has its own.
            unsafe { kernel.launch.run(&inputs, &[&self.buffers[kernel.output]]) }?;
        }
        Ok(())
    }

    pub fn answers(&self) -> Result<Answers> {
        self.launch()?;
        let read = |kernel: &TrialKernel| {
            let buffer = &self.buffers[kernel.output];
            let mut bytes = vec![0; buffer.bytes()];
            buffer.read(0, &mut bytes).map(|()| (kernel.name, bytes))
        };
        self.kernels.iter().map(read).collect()
    }

    /// As [`answers`](Self::answers), for a browser, which cannot wait.
    #[cfg(feature = "wgpu")]
    pub async fn answers_async(&self) -> Result<Answers> {
        self.launch()?;
        let mut answers = Answers::new();
        for kernel in &self.kernels {
            let buffer = &self.buffers[kernel.output];
            let mut bytes = vec![0; buffer.bytes()];
            buffer.read_async(0, &mut bytes).await?;
            answers.push((kernel.name, bytes));
        }
        Ok(answers)
    }

    /// The time of its fastest run.
    pub fn time(&self) -> Result<Duration> {
        let mut least = Duration::MAX;
        for _ in 0..TIMED_RUNS {
            let started = Instant::now();
            self.launch()?;
            self.backend.synchronize()?;
            least = least.min(started.elapsed());
            if least > LONG_RUN {
                break;
            }
        }
        Ok(least)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Device;

    #[test]
    fn the_answers_of_the_cpu_are_those_of_the_reference() {
        let answers = |device: Device| Trial::new(device.0, 64).unwrap().answers().unwrap();
        let found = answers(Device::cpu());
        assert!(found == answers(Device::reference()));
        assert!(found.iter().all(|(_, bytes)| bytes.iter().any(|&byte| byte != bytes[0])));
    }
}
