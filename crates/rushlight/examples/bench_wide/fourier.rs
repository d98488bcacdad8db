//! Fourier transforms. Complex inputs and results are in pairs.

use rushlight::StftOptions;

use crate::{Table, one};

pub const TABLE: Table = &[
    ("fft", |_| one(|x| x[0].view_as_complex()?.fft(-1)?.view_as_real())),
    ("fft2", |_| one(|x| x[0].view_as_complex()?.fft2()?.view_as_real())),
    ("irfft", |_| one(|x| x[0].view_as_complex()?.irfft(-1))),
    ("rfft", |_| one(|x| x[0].rfft(-1)?.view_as_real())),
    ("rfft2", |_| one(|x| x[0].rfft2()?.view_as_real())),
    ("spectral_filter", |_| one(|x| x[0].rfft2()?.try_mul(x[1].view_as_complex()?)?.irfft2())),
    ("stft", |_| {
        one(|x| {
            let options = StftOptions::default().win_length(x[1].numel()).window(&x[1]);
            x[0].stft(x[1].numel(), options)?.view_as_real()
        })
    }),
];
