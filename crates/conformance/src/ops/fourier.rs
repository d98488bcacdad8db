//! Complex numbers and Fourier transforms.

use rushlight::nn::PadMode;
use rushlight::{ComplexTensor, FftNorm, FftOptions, Result, StftOptions, Tensor, WindowOptions};

use crate::args::Args;
use crate::table::table;

table! { |a| -> Vec<Tensor>;
    "complex.abs" => input(a)?.abs();
    "complex.angle" => input(a)?.angle();
    "complex.conj" => input(a)?.conj().view_as_real()?;
    "complex.div" => input(a)?.try_div(other(a)?)?.view_as_real()?;
    "complex.exp" => input(a)?.exp().view_as_real()?;
    "complex.matmul" => input(a)?.matmul(&other(a)?)?.view_as_real()?;
    "complex.mul" => input(a)?.try_mul(other(a)?)?.view_as_real()?;
    "fft" => input(a)?.fft_with(a.int("dim"), line(a)?)?.view_as_real()?;
    "fft.real" => a.input().fft_with(a.int("dim"), line(a)?)?.view_as_real()?;
    "fft2" => input(a)?.fft_with(a.ints("dim"), plane(a))?.view_as_real()?;
    "fftshift" => a.input().fftshift(&*a.dims())?;
    "hamming_window" => Tensor::hamming_window_with(a.size("window_length")?, window(a))?;
    "hann_window" => Tensor::hann_window_with(a.size("window_length")?, window(a))?;
    "ifft" => input(a)?.ifft_with(a.int("dim"), line(a)?)?.view_as_real()?;
    "irfft" => input(a)?.irfft_with(a.int("dim"), line(a)?)?;
    "irfft2" => input(a)?.irfft_with(a.ints("dim"), plane(a))?;
    "istft" => match a.maybe("length", Args::size).transpose()? {
        Some(length) => input(a)?.istft(a.size("n_fft")?, frames(a)?.length(length))?,
        None => input(a)?.istft(a.size("n_fft")?, frames(a)?)?,
    };
    "rfft" => a.input().rfft_with(a.int("dim"), line(a)?)?.view_as_real()?;
    "rfft2" => a.input().rfft_with(a.ints("dim"), plane(a))?.view_as_real()?;
    "stft" => {
        let reflects = a.text("pad_mode") == "reflect";
        let mode = if reflects { PadMode::Reflect } else { PadMode::Constant(0.0) };
        let options = frames(a)?.pad_mode(mode).onesided(a.flag("onesided"));
        a.input().stft(a.size("n_fft")?, options)?.view_as_real()?
    };
}

fn input(a: &Args) -> Result<ComplexTensor> {
    a.input().view_as_complex()
}

fn other(a: &Args) -> Result<ComplexTensor> {
    a.tensor("other").view_as_complex()
}

fn scaling(a: &Args) -> FftOptions {
    FftOptions::default().norm(match a.text("norm") {
        "forward" => FftNorm::Forward,
        "ortho" => FftNorm::Ortho,
        _ => FftNorm::Backward,
    })
}

fn line(a: &Args) -> Result<FftOptions> {
    Ok(match a.maybe("n", Args::size).transpose()? {
        Some(len) => scaling(a).sizes(len),
        None => scaling(a),
    })
}

fn plane(a: &Args) -> FftOptions {
    match a.maybe("s", Args::ints) {
        Some(sizes) => scaling(a).sizes(sizes),
        None => scaling(a),
    }
}

fn window(a: &Args) -> WindowOptions {
    WindowOptions::default().periodic(a.flag("periodic")).dtype(a.dtype("dtype"))
}

fn frames(a: &Args) -> Result<StftOptions> {
    let options = StftOptions::default().center(a.flag("center")).normalized(a.flag("normalized"));
    let options = options.hop_length(a.size("hop_length")?).win_length(a.size("win_length")?);
    Ok(match a.maybe("window", Args::tensor) {
        Some(window) => options.window(window),
        None => options,
    })
}
