//! Linear algebra that needs no feature: LU, Cholesky, QR, and what is made of them.

use rushlight::autograd::{GradOptions, grad, gradcheck};
use rushlight::func::{jacobian, vmap};
use rushlight::prelude::*;
use rushlight::{CloseOptions, TriangularOptions};

use crate::{assert_close, assert_refused, assert_same, gradcheck_twice, gradient, on_each_device};

/// Either side of each size at which a factorisation changes its method, or shares out its work.
const SIDES: [usize; 11] = [0, 1, 2, 3, 4, 7, 16, 17, 65, 130, 301];

/// Asserts that no element is further from `expected` than rounding explains, for its greatest.
#[track_caller]
pub fn assert_near(found: &Tensor, expected: &Tensor) {
    assert_eq!(found.shape(), expected.shape());
    let greatest = |x: Tensor| x.to_vec::<f64>().unwrap().into_iter().max_by(f64::total_cmp);
    let Some(size) = greatest(expected.abs()) else { return };
    let error = greatest((found - expected).abs()).unwrap();
    let allowed = if found.dtype() == DType::F64 { 1e-12 } else { 1e-4 };
    assert!(error <= allowed * size, "{:?} is off by {error:e} in {size:e}", found.shape());
}

/// Asserts that a product of factors gives back `matrices`. Reflections mix whole rows and columns,
/// so their rounding is relative to a matrix's norm, and not to an element.
#[track_caller]
pub fn assert_rebuilt(found: &Tensor, matrices: &Tensor) -> Result<()> {
    assert_eq!(found.shape(), matrices.shape());
    if found.numel() == 0 {
        return Ok(());
    }
    let wide = matrices.to(DType::F64)?;
    let norm = wide.norm(2.0, [-2, -1])?.max()?.item::<f64>()?;
    let error = (found - &wide).abs().max()?.item::<f64>()?;
    let epsilon = if found.dtype() == DType::F64 { f64::EPSILON } else { f32::EPSILON.into() };
    assert!(error <= 64.0 * epsilon * norm, "{:?} is off by {error:e} in {norm:e}", found.shape());
    Ok(())
}

#[track_caller]
pub fn assert_orthonormal(columns: &Tensor) -> Result<()> {
    let (gram, count) = (columns.mt()?.matmul(columns)?, columns.size(-1)?);
    assert_near(&gram, &Tensor::eye_as(count, count, gram.dtype())?.expand(gram.shape())?);
    Ok(())
}

/// Two well-conditioned matrices, whose greatest elements are off the diagonal.
fn regular(side: usize, dtype: DType) -> Result<Tensor> {
    let spread = Tensor::randn_as([2, side, side], dtype)? / (4 * side.isqrt() + 4);
    (spread + Tensor::eye_as(side, side, dtype)?).flip(1)
}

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

#[test]
fn factors_and_solutions_give_back_their_matrices_at_every_size() -> Result<()> {
    manual_seed(2)?;
    for (side, dtype) in SIDES.into_iter().flat_map(|side| [(side, DType::F32), (side, DType::F64)])
    {
        let a = regular(side, dtype)?;
        let positive = a.matmul(&a.mt()?)?;
        let lower = positive.cholesky()?;
        assert_near(&lower.tril(0)?.matmul(&lower.mt()?)?, &positive);
        let half_log_det = lower.diagonal(0, 1, 2)?.log().sum(1)?;
        assert_near(&a.slogdet()?.1.exp(), &half_log_det.exp());
        for columns in [1, 2, 5, 150] {
            let b = Tensor::randn_as([2, columns, side], dtype)?.mt()?;
            assert_near(&a.matmul(&a.solve(&b)?)?, &b);
            assert_near(&a.mt()?.matmul(&a.mt()?.solve(&b)?)?, &b);
            assert_near(&positive.matmul(&b.cholesky_solve(&lower)?)?, &b);
            let options = TriangularOptions::default().upper(true).left(false);
            let x = positive.solve_triangular(&b.mt()?, options)?;
            assert_near(&x.matmul(&positive.triu(0)?)?, &b.mt()?);
        }
    }
    Ok(())
}

#[test]
fn qr_holds_for_any_shape_rank_and_scale() -> Result<()> {
    manual_seed(3)?;
    for (rows, columns) in
        [(0, 3), (3, 0), (1, 1), (3, 3), (5, 40), (90, 70), (70, 200), (3000, 20)]
    {
        let full = Tensor::randn([2, rows, columns])?;
        let low_rank = Tensor::randn([rows, 2])?.matmul(&Tensor::randn([2, columns])?)?;
        for a in [&full * 1e30, &full * 1e-30, full.zeros_like(), full.ones_like(), low_rank, full]
        {
            let (q, r) = if rows < 100 { a.qr_complete()? } else { a.qr()? };
            assert_orthonormal(&q)?;
            assert_rebuilt(&q.matmul(&r.triu(0)?)?, &a)?;
        }
    }
    Ok(())
}

#[test]
fn results_do_not_depend_on_the_batch_that_a_matrix_is_in() -> Result<()> {
    manual_seed(4)?;
    // A batch gives each thread a matrix, and one matrix alone has all the threads.
    let a = regular(301, DType::F32)?;
    let positive = a.matmul(&a.mt()?)?;
    let ops: [fn(&Tensor) -> Result<Tensor>; 3] =
        [|a| a.inverse(), |a| a.cholesky(), |a| Ok(a.qr()?.0)];
    for op in ops {
        let (among, alone) = (op(&positive)?.i(1)?, op(&positive.i(1)?)?);
        assert_eq!(among.to_vec::<f32>()?, alone.to_vec::<f32>()?);
    }
    Ok(())
}

#[test]
fn batches_broadcast_on_both_sides() -> Result<()> {
    manual_seed(5)?;
    on_each_device(|| {
        let a = regular(3, DType::F32)?.reshape([2, 1, 3, 3])?;
        for shape in [&[3, 4][..], &[5, 3, 4], &[6, 1, 5, 3, 4], &[0, 3, 4]] {
            let b = Tensor::randn(shape)?;
            let product = a.matmul(&a.solve(&b)?)?;
            assert_near(&product, &b.expand(product.shape())?);
        }
        Ok(())
    })
}

#[test]
fn factorisations_have_gradients_of_second_order() -> Result<()> {
    manual_seed(6)?;
    let (a, b) = (regular(3, DType::F64)?, Tensor::randn_as([3, 2], DType::F64)?);
    let ops: [crate::Op; 7] = [
        |x| x[0].matmul(&x[0].mt()?)?.cholesky(),
        |x| x[1].cholesky_solve(&x[0].flip(1)?),
        |x| x[0].solve_triangular(&x[1], TriangularOptions::default().unitriangular(true)),
        |x| Ok(x[0].slogdet()?.1),
        |x| x[1].qr().and_then(|(q, r)| Tensor::cat(&[q, r], 0)),
        |x| x[1].mt()?.qr().and_then(|(q, r)| Tensor::cat(&[q, r], 1)),
        |x| x[0].matrix_exp(),
    ];
    ops.into_iter().try_for_each(|op| gradcheck_twice(&[&a, &b], op))
}

#[test]
fn what_pytorch_refuses_is_an_error_that_says_why() -> Result<()> {
    on_each_device(|| {
        for side in [2, 40] {
            let (identity, b) = (Tensor::eye(side)?, Tensor::ones(side)?);
            let with_last = |value: f64| identity.index_put((-1, -1), value);
            assert_refused(with_last(0.0)?.solve(&b), "singular");
            assert_refused(with_last(0.0)?.matrix_power(-2), "singular");
            assert_refused(identity.ones_like().inverse(), "singular");
            assert_refused(with_last(-1.0)?.cholesky(), "not positive definite");
            assert_refused(with_last(f64::NAN)?.cholesky(), "NaN");

            // It gives NaN for these.
            let spoilt = identity.ones_like() * f64::NAN;
            for result in [spoilt.inverse()?, spoilt.det()?, spoilt.matrix_exp()?, spoilt.qr()?.1] {
                assert!(result.isnan().any(..)?.item::<bool>()?);
            }
        }
        Ok(())
    })?;
    let batch = tensor![[[1.0, 0.0], [0.0, 1.0]], [[1.0, 2.0], [2.0, 1.0]]];
    assert_refused(batch.cholesky(), "the leading 2 by 2 (number 1 of the batch)");
    Ok(())
}

#[test]
fn a_plan_refuses_a_bad_matrix_and_then_goes_on() -> Result<()> {
    let factor = compile(|a: &Tensor| a.cholesky());
    for _ in 0..3 {
        assert_close(&factor.call(&tensor![[4.0, 2.0], [2.0, 10.0]])?, &[2.0, 0.0, 1.0, 3.0]);
        let error = factor.call(&tensor![[1.0, 2.0], [2.0, 1.0]]).unwrap_err();
        assert!(error.to_string().contains("not positive definite"), "{error}");
    }
    Ok(())
}

#[test]
fn vmap_batches_a_factorisation_and_its_gradient() -> Result<()> {
    manual_seed(7)?;
    let (a, b) = (regular(4, DType::F32)?, Tensor::randn([5, 2, 4, 3])?);
    assert_same(&vmap(|b: &Tensor| a.solve(b)).call(&b)?, &a.solve(&b)?);
    assert_same(&vmap(|b: &Tensor| Ok(b.qr()?.1)).call(&b)?, &b.qr()?.1);
    let a = a.i(0)?;
    assert_same(&jacobian(|b| a.solve(b), &Tensor::ones(4)?)?, &a.inverse()?);
    Ok(())
}

#[test]
fn many_tiny_products_equal_the_same_ones_taken_a_few_at_a_time() -> Result<()> {
    manual_seed(8)?;
    for dtype in [DType::F32, DType::F64, DType::I64] {
        for [rows, depth, columns] in [[3, 3, 3], [4, 1, 2], [1, 4, 3], [2, 3, 1]] {
            let a = (Tensor::randn([50, 60, depth, rows])? * 9).to(dtype)?.flip(0)?.mt()?;
            let b = (Tensor::randn([60, depth, columns])? * 9).to(dtype)?;
            let few = a.unbind(0)?.iter().map(|a| a.matmul(&b)).collect::<Result<Vec<_>>>()?;
            assert_near(&a.matmul(&b)?, &Tensor::stack(&few, 0)?);
        }
    }
    Ok(())
}
