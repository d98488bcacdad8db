//! Gradients through maps whose results are stored in another type than they are computed in.

use rushlight::autograd::{GradOptions, grad};
use rushlight::prelude::*;

use crate::{assert_close, gradient, on_each_device};

const FLOATS: [DType; 4] = [DType::F16, DType::BF16, DType::F32, DType::F64];

/// Enough elements for a misread to leave its buffer's last cache line.
fn tiled(values: &[f64], dtype: DType) -> Result<Tensor> {
    let values = values.repeat(16);
    Tensor::from_slice(&values, values.len())?.to(dtype)
}

/// The gradient of `sum(y²)`, and that of the sum of its squares, both with respect to `x`.
fn two_orders(y: &Tensor, x: &Tensor) -> Result<[Tensor; 2]> {
    let options = GradOptions::default().create_graph(true);
    let first = grad(&[&y.square().sum(..)?], &[x], options)?.remove(0);
    let second = gradient(&first.square(), x)?;
    Ok([first, second])
}

#[test]
fn a_second_gradient_through_a_wider_factor_is_right() -> Result<()> {
    on_each_device(|| {
        let x = tiled(&[1.0, 2.0, 3.0, 4.0], DType::F32)?.with_grad()?;
        let [_, second] = two_orders(&(&x * tiled(&[3.0; 4], DType::F64)?), &x)?;
        assert_eq!(second.dtype(), DType::F32);
        assert_close(&second, &[648.0, 1296.0, 1944.0, 2592.0].repeat(16));
        Ok(())
    })
}

#[test]
fn ops_on_any_two_float_types_have_the_gradients_that_they_have_on_doubles() -> Result<()> {
    type Op = fn(&Tensor, &Tensor) -> Result<Tensor>;
    let ops: [(&str, Op); 9] = [
        ("mul", |x, t| x.try_mul(t)),
        ("div", |x, t| x.try_div(t)),
        ("divisor", |x, t| t.try_div(x)),
        ("pow", |x, t| x.pow(t)),
        ("where", |x, t| x.gt(0.4)?.where_(x.square(), t)),
        ("mse", |x, t| nn::mse_loss(x, t)),
        ("l1", |x, t| nn::l1_loss(x, t)),
        ("bce", |x, t| nn::binary_cross_entropy(x, t)),
        ("kl_div", |x, t| nn::kl_div(x, t)),
    ];
    let gradients = |op: Op, own, other| -> Result<Vec<f64>> {
        let x = tiled(&[0.5, 0.375, 0.75, 0.625], own)?.with_grad()?;
        let both = two_orders(&op(&x, &tiled(&[0.875, 0.75, 0.125, 0.25], other)?)?, &x)?;
        assert_eq!(both.each_ref().map(Tensor::dtype), [own; 2]);
        Tensor::cat(&both, 0)?.to_vec()
    };
    for (name, op) in ops {
        let expected = Device::reference().scope(|| gradients(op, DType::F64, DType::F64))?;
        for (own, other) in FLOATS.into_iter().flat_map(|own| FLOATS.map(|other| (own, other))) {
            let (relative, absolute) = match own.size().min(other.size()) {
                2 => (0.05, 1e-6),
                _ => (1e-5, 0.0),
            };
            for (found, expected) in gradients(op, own, other)?.iter().zip(&expected) {
                let close = (found - expected).abs() <= relative * expected.abs() + absolute;
                assert!(close, "{name} of {own} and {other}: {found} for {expected}");
            }
        }
    }
    Ok(())
}

#[test]
fn a_map_may_compute_in_any_type_whatever_it_stores() -> Result<()> {
    on_each_device(|| {
        for (stored, computed) in FLOATS.into_iter().flat_map(|a| FLOATS.map(|b| (a, b))) {
            let x = tiled(&[1.0, -2.0, 0.5, 4.0], stored)?.with_grad()?;
            let scaled = x.map(|x| x.cast(computed) * 3.0);
            assert_close(&gradient(&scaled, &x)?, &[3.0; 64]);
            // ReLU's gradient reads its result back.
            let rectified = x.map(|x| (x.cast(computed) * 3.0).relu());
            assert_close(&gradient(&rectified, &x)?, &[3.0, 0.0, 3.0, 3.0].repeat(16));

            let step = compile(|x: &Tensor| {
                let x = x.detach().with_grad()?;
                let [_, second] = two_orders(&x.map(|x| x.cast(computed) * 2.0), &x)?;
                Ok(second)
            });
            assert_close(&step.call(&x.detach())?, &[128.0, -256.0, 64.0, 512.0].repeat(16));
        }
        Ok(())
    })
}

#[test]
fn a_gradient_that_only_one_of_two_results_has_is_right_in_both_types() -> Result<()> {
    on_each_device(|| {
        let narrow = tiled(&[1.0, 2.0, 3.0, 4.0], DType::F32)?.with_grad()?;
        let wide = tiled(&[3.0; 4], DType::F64)?.with_grad()?;
        // The backward is one map, to an f32 and an f64.
        let loss = (&narrow * &wide).square().sum(..)?;
        let both = grad(&[&loss], &[&narrow, &wide], GradOptions::default().create_graph(true))?;
        assert_close(&gradient(&both[0], &narrow)?, &[18.0; 64]);
        assert_close(&gradient(&both[0], &wide)?, &[12.0, 24.0, 36.0, 48.0].repeat(16));
        assert_close(&gradient(&both[1], &narrow)?, &[12.0, 24.0, 36.0, 48.0].repeat(16));
        Ok(())
    })
}
