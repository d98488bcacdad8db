//! Special functions and statistics, beyond the conformance corpus: whole ranges, gradients of
//! gradients, and the paths that only large inputs take.

use std::process::Command;

use rushlight::prelude::*;
use rushlight::{CovOptions, io};

use crate::{assert_close, assert_refused, assert_same, gradcheck_twice, gradient, on_each_device};

#[test]
#[ignore = "needs Python with torch"]
fn special_functions_are_accurate_over_their_whole_range() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let path = folder.path().join("values.safetensors");
    let python = std::env::var_os("RUSHLIGHT_PYTHON").expect("RUSHLIGHT_PYTHON is not set");
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/library/special_values.py");
    assert!(Command::new(python).arg(script).arg(&path).status()?.success());

    let mut misses = Vec::new();
    for (name, columns) in io::load(&path)? {
        let [x, expected, scale] = [0, 1, 2].map(|row| columns.select(0, row).unwrap());
        for (dtype, allowed) in [(DType::F32, 3e-6), (DType::F64, 1e-12)] {
            let x = x.to(dtype)?;
            let found = match name.as_str() {
                "lgamma" => x.lgamma(),
                "digamma" => x.digamma(),
                "polygamma2" => x.polygamma(2)?,
                "polygamma5" => x.polygamma(5)?,
                "erfc" => x.erfc(),
                "erfinv" => x.erfinv(),
                "i0" => x.i0(),
                "i1" => x.i1(),
                "sinc" => x.sinc(),
                _ => x.logit(),
            };
            let (error, at) = ((found.to(DType::F64)? - &expected).abs() / &scale).max_dim(0)?;
            let error = error.item::<f64>()?;
            if error.is_nan() || error > allowed {
                misses.push(format!("{name}({}) in {dtype}: {error:e}", x.i(&at)?.item::<f64>()?));
            }
        }
    }
    assert!(misses.is_empty(), "{misses:#?}");
    Ok(())
}

#[test]
fn special_functions_have_gradients_of_gradients() -> Result<()> {
    let x = tensor![-2.3, -0.4, 0.1, 0.9, 3.7].to(DType::F64)?;
    for f in [Tensor::lgamma, Tensor::erfc, Tensor::i0, Tensor::i1, Tensor::sinc] {
        gradcheck_twice(&[&x], |x| Ok(f(&x[0]) * 0.1))?;
    }
    gradcheck_twice(&[&x], |x| (&x[0] + 3.0).polygamma(1))?;
    gradcheck_twice(&[&x], |x| Ok((&x[0] / 4.0).erfinv()))?;
    gradcheck_twice(&[&x], |x| x[0].logcumsumexp(0))?;
    gradcheck_twice(&[&x], |x| x[0].xlogy(x[0].exp() + 1.0))?;
    gradcheck_twice(&[&x], |x| x[0].quantile(0.3, ..)?.try_mul(x[0].median()?))?;

    let zero = Tensor::new(0.0).with_grad()?;
    let options = rushlight::autograd::GradOptions::default().create_graph(true);
    let slope = rushlight::autograd::grad(&[&zero.sinc()], &[&zero], options)?.remove(0);
    assert_close(&gradient(&slope, &zero)?, &[-std::f64::consts::PI.powi(2) / 3.0]);
    Ok(())
}

#[test]
fn special_functions_take_every_dtype() -> Result<()> {
    on_each_device(|| {
        assert_close(&tensor![1, 2, 5].lgamma(), &[0.0, 0.0, 24f64.ln()]);
        assert_close(&tensor![true, false].erfc(), &[0.157_299_2, 1.0]);
        let half = tensor![0.5].to(DType::BF16)?;
        assert_eq!(half.digamma().dtype(), DType::BF16);
        assert_eq!(rushlight::autocast(DType::BF16, || half.lgamma()).dtype(), DType::F32);
        assert_refused(half.polygamma(171), "at most 170");
        Ok(())
    })
}

#[test]
fn a_running_logsumexp_of_any_length_is_that_of_each_prefix() -> Result<()> {
    manual_seed(0)?;
    for len in 1..20 {
        let x = Tensor::randn([2, len, 3])? * 100.0;
        let prefixes = (1..=len).map(|end| x.narrow(1, 0, end)?.logsumexp(1));
        assert_same(
            &x.logcumsumexp(1)?,
            &Tensor::stack(&prefixes.collect::<Result<Vec<_>>>()?, 1)?,
        );
    }
    Ok(())
}

#[test]
fn distances_agree_with_norms_of_differences_on_either_path() -> Result<()> {
    manual_seed(1)?;
    for (points, width) in [(4, 3), (40, 3), (40, 32)] {
        // Far from the origin, and with each point among the others.
        let a = (Tensor::randn([2, points, width])? + 100.0).with_grad()?;
        let b = a.select(0, 1)?.flip(0)?.with_grad()?;
        for p in [0.5, 1.0, 2.0, 3.0, f64::INFINITY] {
            let expected = (a.unsqueeze(-2)? - &b).norm(p, -1)?;
            let found = a.cdist(&b, p)?;
            assert_same(&found, &expected);
            if p == 1.0 || p == 2.0 {
                assert_same(&gradient(&found, &a)?, &gradient(&expected, &a)?);
                assert_same(&gradient(&found, &b)?, &gradient(&expected, &b)?);
            }
        }
    }
    let [a, b] = [3, 2].map(|points| Tensor::randn_as([points, 2], DType::F64).unwrap());
    for p in [1.5, 2.0] {
        gradcheck_twice(&[&a, &b], |x| x[0].cdist(&x[1], p))?;
    }
    assert_eq!(a.narrow(1, 0, 0)?.cdist(&b.narrow(1, 0, 0)?, 2.0)?.shape(), [3, 2]);
    Ok(())
}

#[test]
fn statistics_take_several_dimensions_and_refuse_what_has_no_answer() -> Result<()> {
    let x = Tensor::arange(24)?.to(DType::F32)?.reshape([2, 3, 4])?;
    let middles = x.quantile(0.5, Keep([0, 2]))?;
    assert_eq!(middles.shape(), [1, 3, 1]);
    assert_close(&middles, &[7.5, 11.5, 15.5]);
    assert_close(&tensor![1.0, f32::NAN, 0.0, f32::NAN].median_dim(0)?.1, &[1.0]);
    assert_close(&tensor![2.0, 2.0].histc(3, 0.0, 0.0)?, &[0.0, 2.0, 0.0]);
    assert_close(&tensor![1, 2].nansum(..)?, &[3.0]);
    assert_refused(tensor![1.0, f32::NAN].histc(3, 0.0, 0.0), "no finite range");
    let weighted = |weights: Tensor| CovOptions::default().aweights(&weights);
    assert_refused(tensor![1.0, 2.0].cov_with(weighted(tensor![1.0, -1.0])), "not negative");
    assert_refused(tensor![1.0, 2.0].cov_with(weighted(tensor![0.0, 0.0])), "add up to 0");
    Ok(())
}
