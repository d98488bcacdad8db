//! Fourier transforms of lines. A real input is `[.., len]`, and a complex one `[.., len, 2]`.

mod halved;
mod lines;

use std::sync::Arc;

use bytemuck::{Pod, cast_slice_mut};
use halved::Halved;
use lines::{GATHERED, Lines};
use realfft::{ComplexToReal, RealFftPlanner, RealToComplex};
use rushlight_cpu::routine::{
    Element, Input, Outcome, Output, Share, Workspace, share_batch, vectorized,
};
use rushlight_kernel::DType;
use rushlight_system::Lock;
use rustfft::{Fft, FftDirection, FftNum, FftPlanner};

/// The plans that are kept for each dtype. Each holds a few times its length in roots of unity.
const KEPT_PLANS: usize = 32;
/// Short lines are transformed in groups of about this many numbers, which stay in the L1 cache.
const GROUP_LEN: usize = 4096;
const FITS: &str = "the lengths are the plan's";

trait Real: FftNum + Element + Pod {}

impl Real for f32 {}
impl Real for f64 {}

/// Which way a transform goes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    /// Complex to complex, by `exp(-2πi·jk / len)`.
    Forward,
    /// Complex to complex, by `exp(2πi·jk / len)`.
    Inverse,
    /// Real, to the first `len / 2 + 1` terms of [`Forward`](Self::Forward).
    FromReal,
    /// From those terms, to real.
    ToReal,
}

/// A transform of each line, times a factor.
#[derive(Clone, Copy, Debug)]
pub struct Transform {
    /// Which way it goes.
    pub kind: Kind,
    /// The length of a whole signal, which is not 0.
    pub len: usize,
    /// The factor.
    pub scale: f64,
}

impl Transform {
    /// The real numbers in a line of the input, and in one of the output.
    fn line_lens(self) -> [usize; 2] {
        let half = 2 * (self.len / 2 + 1);
        match self.kind {
            Kind::Forward | Kind::Inverse => [2 * self.len; 2],
            Kind::FromReal => [self.len, half],
            Kind::ToReal => [half, self.len],
        }
    }
}

/// Transforms each line.
pub fn transform([input]: [Input; 1], transform: Transform, output: [Output; 1]) -> Outcome {
    static SINGLE: Plans<f32> = Plans(Lock::new(Vec::new()));
    static DOUBLE: Plans<f64> = Plans(Lock::new(Vec::new()));
    if input.dtype() == DType::F64 {
        run(input, transform, DOUBLE.get(transform), output)
    } else {
        run(input, transform, SINGLE.get(transform), output)
    }
}

#[derive(Clone)]
enum Plan<T> {
    Complex(Arc<dyn Fft<T>>),
    FromEven(Arc<Halved<T>>),
    ToEven(Arc<Halved<T>>),
    FromOdd(Arc<dyn RealToComplex<T>>),
    ToOdd(Arc<dyn ComplexToReal<T>>),
}

impl<T: Real> Plan<T> {
    fn new(kind: Kind, len: usize) -> Self {
        let complex = |len, direction| FftPlanner::new().plan_fft(len, direction);
        let halved = |direction| Arc::new(Halved::new(complex(len / 2, direction)));
        match kind {
            Kind::Forward => Self::Complex(complex(len, FftDirection::Forward)),
            Kind::Inverse => Self::Complex(complex(len, FftDirection::Inverse)),
            Kind::FromReal if len.is_multiple_of(2) => {
                Self::FromEven(halved(FftDirection::Forward))
            }
            Kind::ToReal if len.is_multiple_of(2) => Self::ToEven(halved(FftDirection::Inverse)),
            Kind::FromReal => Self::FromOdd(RealFftPlanner::new().plan_fft_forward(len)),
            Kind::ToReal => Self::ToOdd(RealFftPlanner::new().plan_fft_inverse(len)),
        }
    }

    /// In complex numbers.
    fn scratch_len(&self) -> usize {
        match self {
            Self::Complex(fft) => fft.get_inplace_scratch_len(),
            Self::FromEven(halved) | Self::ToEven(halved) => halved.scratch_len(),
            Self::FromOdd(fft) => fft.get_scratch_len(),
            Self::ToOdd(fft) => fft.get_scratch_len(),
        }
    }
}

/// The latest used is last. A planner would keep every plan that it ever made.
struct Plans<T>(Lock<Vec<(Kind, usize, Plan<T>)>>);

impl<T: Real> Plans<T> {
    fn get(&self, Transform { kind, len, .. }: Transform) -> Plan<T> {
        let mut plans = self.0.lock();
        let plan = match plans.iter().position(|plan| plan.0 == kind && plan.1 == len) {
            Some(position) => plans.remove(position).2,
            None => Plan::new(kind, len),
        };
        if plans.len() == KEPT_PLANS {
            plans.remove(0);
        }
        plans.push((kind, len, plan.clone()));
        plan
    }
}

fn run<T: Real>(input: Input, transform: Transform, plan: Plan<T>, output: [Output; 1]) -> Outcome {
    let [input_len, output_len] = transform.line_lens();
    let lines = Lines::<T>::new(input, transform.kind != Kind::FromReal, input_len);
    let least_group = if lines.is_dense() { 1 } else { GATHERED };
    let group = (GROUP_LEN / input_len).max(least_group);
    let scale = T::from_f64(transform.scale).expect("a float");
    let cost = transform.len * (transform.len.ilog2() as usize + 1);
    share_batch(lines.count(), cost, output, &|Share { items, outputs: [mut output], .. }| {
        let scratch_len = 2 * plan.scratch_len();
        let copied = if matches!(plan, Plan::Complex(_)) { 0 } else { group.min(items.len()) };
        // `Halved` reads one term past the last line.
        let spare_len = copied * input_len + 2;
        let mut workspace = Workspace::new::<T>(scratch_len + spare_len)?;
        let mut parts = workspace.output();
        let scratch = cast_slice_mut(parts.take::<T>(scratch_len));
        let spare = parts.take::<T>(spare_len);

        for first in items.clone().step_by(group) {
            let group = first..items.end.min(first + group);
            let read = group.len() * input_len;
            let written = group.len() * output_len;
            match &plan {
                Plan::Complex(fft) => {
                    let values = lines.copy(group, &mut output);
                    fft.process_with_scratch(cast_slice_mut(values), scratch);
                    multiply(values, scale);
                }
                Plan::FromEven(halved) => {
                    lines.copy_to(group, &mut spare[..read]);
                    halved.forward(&mut spare[..read + 2], output.take(written), scale, scratch);
                }
                Plan::ToEven(halved) => {
                    halved.inverse(lines.read(group, spare), output.take(written), scale, scratch);
                }
                Plan::FromOdd(fft) => {
                    let signals = &mut spare[..read];
                    let spectra = output.take::<T>(written);
                    lines.copy_to(group, signals);
                    for (signal, terms) in
                        signals.chunks_mut(input_len).zip(spectra.chunks_mut(output_len))
                    {
                        fft.process_with_scratch(signal, cast_slice_mut(terms), scratch)
                            .expect(FITS);
                    }
                    multiply(spectra, scale);
                }
                Plan::ToOdd(fft) => {
                    let spectra = &mut spare[..read];
                    let signals = output.take::<T>(written);
                    lines.copy_to(group, spectra);
                    for (terms, signal) in
                        spectra.chunks_mut(input_len).zip(signals.chunks_mut(output_len))
                    {
                        // A real signal's first term has no imaginary part, so this one is ignored.
                        terms[1] = T::zero();
                        fft.process_with_scratch(cast_slice_mut(terms), signal, scratch)
                            .expect(FITS);
                    }
                    multiply(signals, scale);
                }
            }
        }
        Ok(())
    })
}

fn multiply<T: Real>(values: &mut [T], factor: T) {
    if factor != T::one() {
        vectorized(
            #[inline(always)]
            || values.iter_mut().for_each(|value| *value = *value * factor),
        );
    }
}
