//! Complex tensors.

use rushlight::prelude::*;

use crate::{assert_close, assert_refused, gradcheck_twice, on_each_device};

#[test]
fn complex_and_real_operands_mix() -> Result<()> {
    on_each_device(|| {
        let z = tensor![[1.0, 2.0], [0.0, -1.0]].view_as_complex()?;
        assert_close(&(&z * z.conj() - 1).view_as_real()?, &[4.0, 0.0, 0.0, 0.0]);
        assert_close(&(&z / tensor![2.0, -1.0] + &z).view_as_real()?, &[1.5, 3.0, 0.0, 0.0]);
        assert_close(&z.log().exp().view_as_real()?, &[1.0, 2.0, 0.0, -1.0]);
        assert_close(&z.matmul(&z)?.view_as_real()?, &[-4.0, 4.0]);
        assert_refused(Tensor::ones([2, 3])?.view_as_complex(), "size of [2, 3] must be 2");
        Ok(())
    })
}

#[test]
fn magnitudes_and_quotients_hold_where_squares_overflow_or_vanish() -> Result<()> {
    for scale in [1e30, 1e-30] {
        let z = (tensor![3.0, 4.0] * scale).view_as_complex()?;
        assert_close(&(z.abs() / scale), &[5.0]);
        assert_close(&(z.conj() / &z).view_as_real()?, &[-0.28, -0.96]);
    }
    Ok(())
}

#[test]
fn complex_arithmetic_has_gradients_of_second_order() -> Result<()> {
    manual_seed(0)?;
    let [a, b] = [[2, 2, 2], [1, 2, 2]].map(|shape| Tensor::randn_as(shape, DType::F64).unwrap());
    gradcheck_twice(&[&a, &b], |x| {
        let (z, w) = (x[0].view_as_complex()?, x[1].view_as_complex()?);
        let mixed = (&z / w.exp()).matmul(&z.log())?;
        Ok(mixed.abs() + mixed.angle())
    })
}
