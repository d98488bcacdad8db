//! Inverses, solutions and determinants.

use rushlight::CloseOptions;
use rushlight::autograd::{GradOptions, grad, gradcheck};
use rushlight::prelude::*;

use crate::{assert_close, assert_refused, gradient, on_each_device};

#[test]
fn an_inverse_undoes_each_matrix_of_a_batch() -> Result<()> {
    manual_seed(0)?;
    for size in [0, 1, 2, 5, 13] {
        let a = Tensor::randn_as([2, 3, size, size], DType::F64)?;
        let (product, identity) =
            (a.matmul(&a.inverse()?)?, Tensor::eye_as(size, size, DType::F64)?);
        assert!(product.allclose_with(&identity, CloseOptions::default().atol(1e-10))?);
    }
    Ok(())
}

#[test]
fn pivoting_handles_zero_and_tiny_corners() -> Result<()> {
    on_each_device(|| {
        let a = tensor![[[0.0, 2.0], [3.0, 1.0]], [[1e-20, 1.0], [1.0, 1.0]]];
        assert_close(&a.det()?, &[-6.0, -1.0]);
        assert_close(&a.solve(&tensor![[2.0, 4.0], [1.0, 2.0]])?, &[1.0; 4]);
        assert_close(&Tensor::eye(5)?.roll(1, 0)?.det()?, &[1.0]);
        let solve = compile(|a: &Tensor, b: &Tensor| a.solve(b));
        assert_close(&solve.call((&a, &tensor![2.0, 4.0]))?, &[1.0, 1.0, 2.0, 2.0]);
        Ok(())
    })
}

#[test]
fn gradients_match_finite_differences_to_second_order() -> Result<()> {
    manual_seed(1)?;
    let (a, b) = (Tensor::randn([3, 3])? + Tensor::eye(3)? * 2, Tensor::randn([2, 3, 1])?);
    type Op = fn(&[Tensor]) -> Result<Tensor>;
    let ops: [Op; 3] = [|x| x[0].inverse(), |x| x[0].solve(&x[1]), |x| x[0].det()];
    for f in ops {
        gradcheck(&[&a, &b], f)?;
        gradcheck(&[&a, &b], |x| {
            let options = GradOptions::default().create_graph(true);
            Ok(grad(&[&f(x)?.square().sum(..)?], &[&x[0]], options)?.remove(0))
        })?;
    }
    Ok(())
}

#[test]
fn a_singular_matrix_has_cofactors_but_no_inverse() -> Result<()> {
    let a = tensor![[[1.0, 2.0], [2.0, 4.0]], [[0.0, 3.0], [0.0, 5.0]]].with_grad()?;
    assert_close(&a.det()?, &[0.0, 0.0]);
    assert_close(&gradient(&a.det()?, &a)?, &[4.0, -2.0, -2.0, 1.0, 5.0, 0.0, -3.0, 0.0]);
    assert_refused(a.inverse(), "singular");
    assert_refused(Tensor::ones([2, 3])?.det(), "expected square matrices, not [2, 3]");
    Ok(())
}
