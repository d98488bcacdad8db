//! Fourier transforms.

use std::f64::consts::TAU;

use rushlight::func::vmap;
use rushlight::prelude::*;
use rushlight::{ComplexTensor, FftNorm, FftOptions, StftOptions};

use crate::linalg::assert_near;
use crate::{assert_refused, gradcheck_twice, on_each_device};

/// The transform of each row, by its formula.
fn summed(z: &ComplexTensor) -> Result<ComplexTensor> {
    let len = z.shape()[1];
    let turns = Tensor::arange(len)?.outer(&Tensor::arange(len)?)?.remainder(len)?;
    let angles = turns.to(DType::F64)? * -TAU / len;
    z.matmul(&Tensor::polar(&angles.ones_like(), &angles)?.to(z.dtype())?)
}

#[test]
fn transforms_follow_their_formula_at_any_length_and_stride() -> Result<()> {
    manual_seed(0)?;
    on_each_device(|| {
        for (len, dtype) in
            [1, 2, 7, 12, 67, 128].into_iter().zip([DType::F32, DType::F64].repeat(3))
        {
            let z = Tensor::randn_as([len, 11, 2], dtype)?.view_as_complex()?;
            let expected = summed(&z.transpose(0, 1)?)?.transpose(0, 1)?;
            assert_near(&z.fft(0)?.view_as_real()?, &expected.view_as_real()?);
            assert_near(&expected.ifft(0)?.view_as_real()?, &z.view_as_real()?);

            let x = z.real().mt()?.flip(1)?;
            let half = x.fft(1)?.narrow(1, 0, len / 2 + 1)?;
            assert_near(&x.rfft(1)?.view_as_real()?, &half.view_as_real()?);
            assert_near(&half.irfft_with(1, FftOptions::default().sizes(len))?, &x);
        }
        Ok(())
    })
}

#[test]
fn a_long_tone_has_one_frequency() -> Result<()> {
    for len in [1 << 16, 65_537, 100_000] {
        let turns = (Tensor::arange(len)? * 1234).remainder(len)?;
        let tone = (turns.to(DType::F64)? * TAU / len).cos().to(DType::F32)?;
        let options = || FftOptions::default().sizes(len).norm(FftNorm::Forward);
        let terms = tone.rfft_with(0, options())?;
        assert_near(&terms.real(), &Tensor::zeros(len / 2 + 1)?.index_put(1234, 0.5)?);
        assert_near(&terms.irfft_with(0, options())?, &tone);
        assert_near(&tone.fft(0)?.ifft(0)?.real(), &tone);
    }
    Ok(())
}

#[test]
fn transforms_have_gradients_of_second_order() -> Result<()> {
    manual_seed(1)?;
    let x = Tensor::randn_as([3, 4, 2], DType::F64)?;
    let ops: [crate::Op; 5] = [
        |x| x[0].view_as_complex()?.fft2()?.view_as_real(),
        |x| x[0].rfft([1, 0])?.view_as_real(),
        |x| x[0].view_as_complex()?.irfft(1),
        |x| x[0].view_as_complex()?.irfft_with(0, FftOptions::default().sizes(7)),
        |x| Ok(x[0].flatten(0, -1)?.stft(8, StftOptions::default())?.abs()),
    ];
    ops.into_iter().try_for_each(|op| gradcheck_twice(&[&x], op))
}

#[test]
fn a_plan_and_vmap_give_what_eager_mode_does() -> Result<()> {
    manual_seed(2)?;
    // The two transforms differ only in their settings.
    let both = |z: &ComplexTensor| z.fft(-1)?.try_mul(z.ifft(-1)?);
    let (compiled, batched) = (compile(both), vmap(both));
    for len in [5, 8, 5, 5, 5] {
        let z = Tensor::randn([3, len, 2])?.view_as_complex()?;
        let expected = both(&z)?.view_as_real()?;
        assert_near(&compiled.call(&z)?.view_as_real()?, &expected);
        assert_near(&batched.call(&z)?.view_as_real()?, &expected);
    }
    Ok(())
}

#[test]
fn istft_undoes_stft_where_the_windows_cover_every_sample() -> Result<()> {
    manual_seed(3)?;
    let (x, window) = (Tensor::randn([2, 1000])?, Tensor::hann_window(64)?);
    let options = StftOptions::default().window(&window).length(1000);
    let terms = x.stft(64, options.clone())?;
    assert_eq!(terms.shape(), [2, 33, 63]);
    assert_near(&terms.istft(64, options.clone())?, &x);
    assert_refused(terms.istft(64, options.center(false)), "leave a sample uncovered");
    Ok(())
}

#[test]
fn a_transform_needs_samples_but_no_signals() -> Result<()> {
    assert_eq!(Tensor::zeros([0, 8])?.rfft(1)?.shape(), [0, 5]);
    assert_refused(Tensor::zeros([3, 0])?.fft(1), "a signal needs samples");
    let two_sizes = FftOptions::default().sizes([4, 4]);
    assert_refused(Tensor::zeros(8)?.rfft_with(0, two_sizes), "one for each");
    Ok(())
}

#[cfg(feature = "plan")]
#[test]
fn what_is_exported_does_without_the_host() -> Result<()> {
    manual_seed(4)?;
    // It already has a plan that calls the host.
    let inner = compile(|x: &Tensor| {
        let positive = x.matmul(&x.mt()?)?;
        let solved = positive.solve(x)? + x.cholesky_solve(&positive.cholesky()?)?;
        (solved * positive.slogdet()?.1).rfft(-1)?.conj().irfft(-1)
    });
    let x = Tensor::randn([5, 96])?;
    let expected = inner.call(&x)?;

    let folder = tempfile::tempdir()?;
    let path = folder.path().join("filter.plan");
    rushlight::io::save_plan(&path, |x: &Tensor| inner.call(x), &x, Default::default())?;
    let plan = rushlight::io::Plan::open(&path)?;

    let (path, no_weights) = (folder.path().join("filter.onnx"), Vec::<Variable>::new());
    rushlight_onnx::export(&path, &no_weights, |x: &Tensor| inner.call(x), &x, Default::default())?;
    let inputs = [x];
    assert_near(&plan.run(&inputs)?[0], &expected);
    assert_near(&rushlight_onnx::Model::open(&path)?.call(&inputs)?[0], &expected);
    Ok(())
}
