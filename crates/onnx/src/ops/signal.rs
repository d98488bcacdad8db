//! Fourier transforms, and their windows.

use std::f64::consts::TAU;

use rushlight::{ComplexTensor, DType, FftOptions, Result, Tensor};

use super::call::axis;
use super::{Call, Operator, many, same, zip};
use crate::error::{bail, ensure};
use crate::{ElementType, Value};

pub(super) const OPERATORS: &[Operator] = &[
    same("DFT", dft),
    same("STFT", stft),
    many("HannWindow", |n| window(n, [0.5, 0.5, 0.0])),
    many("BlackmanWindow", |n| window(n, [0.42, 0.5, 0.08])),
    many("HammingWindow", |n| {
        if n.opset < 29 {
            window(n, [25.0 / 46.0, 21.0 / 46.0, 0.0])
        } else {
            window(n, [n.float("alpha", 0.54), n.float("beta", 0.46), 0.0])
        }
    }),
    many("MelWeightMatrix", mel),
];

fn typed(n: &Call, x: &Tensor) -> Result<Vec<Value>> {
    Ok(vec![Value::typed(x, n.element_named("output_datatype")?.unwrap_or(ElementType::F32))?])
}

/// The most exact float that the device is sure to have.
fn float(n: &Call) -> DType {
    if n.device.is_cpu() { DType::F64 } else { DType::F32 }
}

fn window(n: &Call, [a, b, c]: [f64; 3]) -> Result<Vec<Value>> {
    let len = n.size(0, "the size")?;
    let period = len as f64 - f64::from(n.int("periodic", 1) == 0);
    let angles = Tensor::arange_as(0, len, 1, float(n))?.try_mul(TAU / period)?;
    typed(n, &angles.map(|x| a - b * x.cos() + c * (x * 2).cos()))
}

/// The samples, from a last dimension of one number or two, and whether they are real.
fn samples(x: &Tensor) -> Result<(Tensor, bool)> {
    match x.size(-1)? {
        1 => Ok((x.squeeze(-1)?, true)),
        2 => Ok((x.clone(), false)),
        _ => bail!(Shape, "the last size of {:?} must be 1 or 2", x.shape()),
    }
}

fn complex(x: &Tensor) -> Result<ComplexTensor> {
    match samples(x)? {
        (real, true) => Tensor::complex(&real, &real.zeros_like()),
        (pairs, false) => pairs.view_as_complex(),
    }
}

/// The transform of `len` samples along `axis`, in pairs.
fn forward(x: &Tensor, axis: isize, len: usize, onesided: bool) -> Result<Tensor> {
    let options = FftOptions::default().sizes(len);
    if onesided && let (real, true) = samples(x)? {
        return real.rfft_with(axis, options)?.view_as_real();
    }
    let terms = complex(x)?.fft_with(axis, options)?.view_as_real()?;
    if onesided { terms.narrow(axis, 0, len / 2 + 1) } else { Ok(terms) }
}

fn dft(n: &Call) -> Result<Tensor> {
    let x = n.x(0)?;
    let inverse = n.flag("inverse");
    let onesided = n.flag("onesided");
    let axis =
        axis(if n.opset < 20 { n.int("axis", 1) } else { n.item(2)?.unwrap_or(-2) }, x.rank())?;
    let natural =
        if inverse && onesided { 2 * x.size(axis)?.saturating_sub(1) } else { x.size(axis)? };
    let len = n.given(1).map_or(Ok(natural), |_| n.size(1, "the length"))?;
    ensure!(len > 0, Shape, "the length must not be 0");
    let options = FftOptions::default().sizes(len);
    match (inverse, onesided) {
        (false, _) => forward(&x, axis, len, onesided),
        (true, false) => complex(&x)?.ifft_with(axis, options)?.view_as_real(),
        (true, true) => complex(&x)?.irfft_with(axis, options)?.unsqueeze(-1),
    }
}

fn stft(n: &Call) -> Result<Tensor> {
    let x = n.x(0)?;
    let window = n.maybe(2)?;
    let len = match (n.given(3), &window) {
        (None, Some(window)) => window.numel(),
        (None, None) => x.size(1)?,
        _ => n.size(3, "the frame's length")?,
    };
    ensure!(len > 0, Shape, "a frame must not be empty");
    let signal = if x.rank() == 2 { x.unsqueeze(2)? } else { x.clone() };
    let mut frames = signal.unfold(1, len, n.size(1, "the step")?)?;
    if let Some(window) = window {
        frames = frames.try_mul(window)?;
    }
    forward(&frames.mt()?, 2, len, n.int("onesided", 1) != 0)?.to(x.dtype())
}

fn mel(n: &Call) -> Result<Vec<Value>> {
    let bands = n.size(0, "the bins")?;
    let len = n.size(1, "the length")?;
    let rate = n.size(2, "the rate")?;
    let to_mel = |input| {
        Ok::<_, rushlight::Error>((1.0 + n.value(input)?.tensor()?.item::<f64>()? / 700.0).ln())
    };
    let low = to_mel(3)?;
    let high = to_mel(4)?;
    let edges = Tensor::arange_as(0, bands + 2, 1, float(n))?.map(|at| {
        let hertz = (at * ((high - low) / (bands + 2) as f64) + low).expm1() * 700.0;
        (hertz * (len + 1) / rate).floor()
    });
    let [left, centre, right] = [0, 1, 2].map(|start| edges.narrow(0, start, bands));
    let bins = Tensor::arange(len / 2 + 1)?.unsqueeze(1)?;
    let weights = zip([&left?, &centre?, &right?, &bins], |[left, centre, right, bin]| {
        let slope =
            bin.lt(centre).select((bin - left) / (centre - left), (right - bin) / (right - centre));
        bin.eq(centre).select(1, slope.maximum(0))
    })?;
    typed(n, &weights)
}
