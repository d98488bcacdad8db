//! [Routines](rushlight_cpu::routine) that stand on other crates: eigenvalues and singular values
//! on `faer`, and Fourier transforms on `rustfft` and `realfft`. It is not a stable interface.
//!
//! No public function here is generic, so those crates' code is generated once, in this one, and
//! not each time that the library is built.

#[cfg(feature = "eigen")]
pub mod eigen;
#[cfg(feature = "fft")]
pub mod fft;
