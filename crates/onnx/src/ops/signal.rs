//! Fourier transforms, as products with small matrices, and their windows.

use std::f64::consts::TAU;

use rushlight::{DType, Result, Tensor};

use super::call::axis;
use super::shape::framed;
use super::{Call, Operator, many, same, zip};
use crate::error::ensure;
use crate::{ElementType, Value};

/// A longer transform is split in two, if its length has a factor.
const DIRECT: usize = 64;

pub(super) const OPERATORS: &[Operator] = &[
    same("DFT", dft),
    same("STFT", stft),
    many("HannWindow", |n| window(n, [0.5, 0.5, 0.0])),
    many("BlackmanWindow", |n| window(n, [0.42, 0.5, 0.08])),
    many("HammingWindow", |n| match n.opset < 29 {
        true => window(n, [25.0 / 46.0, 21.0 / 46.0, 0.0]),
        false => window(n, [n.float("alpha", 0.54), n.float("beta", 0.46), 0.0]),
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

/// Real and imaginary parts.
type Complex = [Tensor; 2];

/// `exp(sign · 2πi · row · column / len)`.
fn roots([rows, columns]: [usize; 2], len: usize, sign: f64, dtype: DType) -> Result<Complex> {
    let turns = Tensor::arange(rows)?.outer(&Tensor::arange(columns)?)?.remainder(len)?;
    let angles = turns.to(dtype)?.try_mul(sign * TAU / len as f64)?;
    Ok([angles.cos(), angles.sin()])
}

fn multiply(
    [a, b]: &Complex,
    [c, d]: &Complex,
    times: fn(&Tensor, &Tensor) -> Result<Tensor>,
) -> Result<Complex> {
    Ok([times(a, c)?.try_sub(times(b, d)?)?, times(a, d)?.try_add(times(b, c)?)?])
}

fn both(x: &Complex, f: impl Fn(&Tensor) -> Result<Tensor>) -> Result<Complex> {
    Ok([f(&x[0])?, f(&x[1])?])
}

/// The transform along the last dimension, by Cooley and Tukey's split.
fn transform(x: &Complex, sign: f64) -> Result<Complex> {
    let (len, dtype) = (x[0].size(-1)?, x[0].dtype());
    let factor = (2..=len.isqrt()).rev().find(|factor| len % factor == 0);
    let Some(rows) = factor.filter(|_| len > DIRECT) else {
        return multiply(x, &roots([len, len], len, sign, dtype)?, |a, b| a.matmul(b));
    };
    let columns = len / rows;
    let inner = transform(&both(x, |x| x.unflatten(-1, [rows, columns])?.mt())?, sign)?;
    let turned = multiply(&inner, &roots([columns, rows], len, sign, dtype)?, |a, b| a.try_mul(b))?;
    both(&transform(&both(&turned, Tensor::mt)?, sign)?, |x| x.mt()?.flatten(-2, -1))
}

/// From a last dimension of one or two numbers.
fn parts(n: &Call, x: &Tensor) -> Result<Complex> {
    ensure!(matches!(x.size(-1)?, 1 | 2), Shape, "the last size of {:?} must be 1 or 2", x.shape());
    let (x, real) = (x.to(float(n))?, x.size(-1)? == 1);
    Ok([x.select(-1, 0)?, if real { x.select(-1, 0)?.zeros_like() } else { x.select(-1, 1)? }])
}

fn resized(x: &Tensor, len: usize) -> Result<Tensor> {
    framed(x, x.rank() as isize - 1, [0, len as i64 - x.size(-1)? as i64], &Tensor::zeros(())?)
}

fn dft(n: &Call) -> Result<Tensor> {
    let (x, inverse, onesided) = (n.x(0)?, n.flag("inverse"), n.flag("onesided"));
    let axis =
        axis(if n.opset < 20 { n.int("axis", 1) } else { n.item(2)?.unwrap_or(-2) }, x.rank())?;
    let natural =
        if inverse && onesided { 2 * x.size(axis)?.saturating_sub(1) } else { x.size(axis)? };
    let len = n.given(1).map_or(Ok(natural), |_| n.size(1, "the length"))?;
    ensure!(len > 0, Shape, "the length must not be 0");
    let mut signal = both(&parts(n, &x)?, |part| resized(&part.movedim(axis, -1)?, len))?;
    if inverse && onesided {
        // Each frequency that has a mirror image stands for both, and only the real part is kept.
        let counts = Tensor::arange(len)?
            .map(|k| (k.eq(0) | (k * 2).eq(len)).select(1, (k * 2).lt(len) * 2));
        signal = both(&signal, |part| part.try_mul(&counts))?;
    }
    let spectrum = transform(&signal, if inverse { 1.0 } else { -1.0 })?;
    let kept = if onesided && !inverse { len / 2 + 1 } else { len };
    let spectrum = both(&spectrum, |part| part.narrow(-1, 0, kept)?.movedim(-1, axis))?;
    let y = Tensor::stack(&spectrum[..if inverse && onesided { 1 } else { 2 }], -1)?;
    if inverse { y.try_div(len)? } else { y }.to(x.dtype())
}

fn stft(n: &Call) -> Result<Tensor> {
    let (x, window) = (n.x(0)?, n.maybe(2)?);
    let len = match (n.given(3), &window) {
        (None, Some(window)) => window.numel(),
        (None, None) => x.size(1)?,
        _ => n.size(3, "the frame's length")?,
    };
    ensure!(len > 0, Shape, "a frame must not be empty");
    let frames =
        both(&parts(n, &if x.rank() == 2 { x.unsqueeze(2)? } else { x.clone() })?, |part| {
            let frames = part.unfold(1, len, n.size(1, "the step")?)?;
            window.iter().try_fold(frames, |frames, window| frames.try_mul(window))
        })?;
    let kept = if n.int("onesided", 1) != 0 { len / 2 + 1 } else { len };
    Tensor::stack(&transform(&frames, -1.0)?, -1)?.narrow(2, 0, kept)?.to(x.dtype())
}

fn mel(n: &Call) -> Result<Vec<Value>> {
    let (bands, len, rate) =
        (n.size(0, "the bins")?, n.size(1, "the length")?, n.size(2, "the rate")?);
    let to_mel = |input| {
        Ok::<_, rushlight::Error>((1.0 + n.value(input)?.tensor()?.item::<f64>()? / 700.0).ln())
    };
    let (low, high) = (to_mel(3)?, to_mel(4)?);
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
