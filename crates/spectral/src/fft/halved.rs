//! The transform of a real signal of even length, by a complex one of half that length. The even
//! samples are its real parts and the odd ones its imaginary parts, and one more pass sorts them out.
//!
//! `realfft` does the same, but a line at a time and without the processor's wider vectors, which
//! takes up to twice as long for short lines.

use std::f64::consts::PI;
use std::sync::Arc;

use bytemuck::{cast_slice, cast_slice_mut};
use num_complex::Complex;
use rushlight_cpu::routine::vectorized;
use rustfft::{Fft, FftDirection};

use super::Real;

pub(super) struct Halved<T> {
    fft: Arc<dyn Fft<T>>,
    /// `-i · exp(-πi · k / half)` for each term `k`, or the conjugates for the inverse. The real
    /// parts are apart from the imaginary ones, which saves shuffling them.
    twiddles: [Vec<T>; 2],
}

impl<T: Real> Halved<T> {
    pub fn new(fft: Arc<dyn Fft<T>>) -> Self {
        let sign = if fft.fft_direction() == FftDirection::Forward { -1.0 } else { 1.0 };
        let angles = (0..fft.len()).map(|k| PI * k as f64 / fft.len() as f64);
        let narrowed = |value: f64| T::from_f64(value).expect("a float");
        let (real, imag) = angles.map(|x| (narrowed(-x.sin()), narrowed(sign * x.cos()))).unzip();
        Self { fft, twiddles: [real, imag] }
    }

    pub fn scratch_len(&self) -> usize {
        self.fft.get_inplace_scratch_len()
    }

    /// Spoils `signals`, which end in two spare numbers.
    pub fn forward(
        &self,
        signals: &mut [T],
        spectra: &mut [T],
        scale: T,
        scratch: &mut [Complex<T>],
    ) {
        let half = self.fft.len();
        let mixed = cast_slice_mut::<T, Complex<T>>(signals);
        let whole_lines = mixed.len() - 1;
        self.fft.process_with_scratch(&mut mixed[..whole_lines], scratch);
        let halving = scale / (T::one() + T::one());
        vectorized(
            #[inline(always)]
            || {
                for (line, terms) in cast_slice_mut(spectra).chunks_exact_mut(half + 1).enumerate()
                {
                    // The first term comes out wrong, but leaving it in keeps the vectors whole.
                    self.untangle(&mixed[line * half..], terms, halving);
                    let Complex { re, im } = mixed[line * half];
                    terms[0] = Complex::new((re + im) * scale, T::zero());
                    terms[half] = Complex::new((re - im) * scale, T::zero());
                }
            },
        );
    }

    /// The imaginary parts of the first and last terms are ignored, as a real signal has none.
    pub fn inverse(&self, spectra: &[T], signals: &mut [T], scale: T, scratch: &mut [Complex<T>]) {
        let half = self.fft.len();
        let mixed = cast_slice_mut::<T, Complex<T>>(signals);
        let spectra = cast_slice::<T, Complex<T>>(spectra).chunks_exact(half + 1);
        vectorized(
            #[inline(always)]
            || {
                for (terms, line) in spectra.zip(mixed.chunks_exact_mut(half)) {
                    self.untangle(terms, line, scale);
                    let first = terms[0].re;
                    let last = terms[half].re;
                    line[0] = Complex::new((first + last) * scale, (first - last) * scale);
                }
            },
        );
        self.fft.process_with_scratch(mixed, scratch);
    }

    /// Combines each of the first `half` terms with its mirror image. It is the same in both directions.
    #[inline(always)]
    fn untangle(&self, from: &[Complex<T>], to: &mut [Complex<T>], scale: T) {
        let half = self.twiddles[0].len();
        let real = &self.twiddles[0][..half];
        let imag = &self.twiddles[1][..half];
        let terms = &from[..half];
        let mirrored = &from[1..][..half];
        let to = &mut to[..half];
        for k in 0..half {
            let term = terms[k];
            let mirror = mirrored[half - 1 - k].conj();
            to[k] = (term + mirror + Complex::new(real[k], imag[k]) * (term - mirror)) * scale;
        }
    }
}
