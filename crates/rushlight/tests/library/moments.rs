//! Means and variances of values that are equal, far from zero, huge or tiny.

use rushlight::nn::NormOptions;
use rushlight::prelude::*;

use crate::{assert_close, gradcheck_twice, gradient, on_each_device};

/// Shared with the GPU backends' tests.
pub fn equal_values_normalise_to_zero() -> Result<()> {
    let training = NormOptions::default().training(true);
    for (value, len) in [(1234.567f32, 768), (-0.1, 37), (9.87e9, 1000), (1234.567, 5003)] {
        let x = Tensor::from_slice(&vec![value; 6 * len], [3, 2, len])?;
        let layer_norm = compile(|x: &Tensor| x.layer_norm(len, None, None, 1e-5));
        let results = [
            ("layer_norm", x.layer_norm(len, None, None, 1e-5)?),
            ("compiled", layer_norm.call(&x)?),
            ("two dimensions", x.layer_norm([2, len], None, None, 1e-12)?),
            ("group_norm", x.group_norm(1, None, None, 1e-5)?),
            ("instance_norm", x.instance_norm(None, None, None, training)?),
            ("batch_norm", x.batch_norm(None, None, None, training)?),
            ("var", x.var(-1)?),
            ("std", x.std(..)?),
        ];
        for (name, y) in results {
            assert_eq!(y.abs().max()?.item::<f32>()?, 0.0, "{name} of {len} times {value}");
        }
    }
    Ok(())
}

/// Shared with the GPU backends' tests. The numbers are PyTorch's.
pub fn spreads_hold_at_any_magnitude() -> Result<()> {
    let over = |x: Tensor, unit: f64| x.to(Device::cpu())?.to(DType::F64)?.try_div(unit);
    for unit in [1.0f64, 1e19, 1e30, 2e37, -1e30, 1e-18, 1e-25, 1e-36] {
        let values = [1.0, 2.0, 3.0, 5.0].map(|x| (x * unit) as f32);
        let x = Tensor::from_slice(&values, 4)?.with_grad()?;
        assert_close(&over(x.std(..)?, unit.abs())?, &[1.707825]);
        let slopes = over(gradient(&x.std(..)?, &x)?, unit.signum())?;
        assert_close(&slopes, &[-0.341565, -0.146385, 0.048795, 0.439155]);
        let slopes = over(gradient(&x.var(..)?, &x)?, unit)?;
        assert_close(&slopes, &[-1.166667, -0.5, 0.166667, 1.5]);
        let variance = f64::from((2.916667 * unit * unit) as f32) / (unit * unit);
        assert_close(&over(x.var(..)?, unit * unit)?, &[variance]);
    }
    // Each row has a scale of its own.
    let rows = Tensor::from_slice(&[-3e38f32, 3e38, 1e-25, 3e-25], [2, 2])?.std_with(1, 0.0)?;
    assert_close(&over(rows.select(0, 0)?, 1e38)?, &[3.0]);
    assert_close(&over(rows.select(0, 1)?, 1e-25)?, &[1.0]);
    Ok(())
}

#[test]
fn a_norm_of_equal_values_is_exactly_zero() -> Result<()> {
    on_each_device(equal_values_normalise_to_zero)
}

#[test]
fn std_and_var_and_their_gradients_are_right_for_huge_and_tiny_values() -> Result<()> {
    on_each_device(spreads_hold_at_any_magnitude)
}

#[test]
fn std_and_var_keep_their_edge_cases_and_second_gradients() -> Result<()> {
    manual_seed(0)?;
    on_each_device(|| {
        let x = Tensor::randn([3, 4])?;
        gradcheck_twice(&[&x], |x| x[0].var(1))?;
        gradcheck_twice(&[&x], |x| x[0].std_with(0, 0.0))?;
        let x = tensor![[0.0, 0.0], [f32::INFINITY, 1.0], [f32::NAN, 1.0], [1.0, 3.0]];
        assert_close(&x.var(1)?, &[0.0, f64::NAN, f64::NAN, 2.0]);
        assert_close(&Tensor::zeros([2, 0])?.std(1)?, &[f64::NAN; 2]);
        assert_close(&tensor![4.0].var(..)?, &[f64::NAN]);
        let equal = tensor![7.0, 7.0].with_grad()?;
        assert_close(&gradient(&equal.std(..)?, &equal)?, &[0.0; 2]);
        Ok(())
    })
}
