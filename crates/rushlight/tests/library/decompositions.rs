//! Eigenvalues and singular values, and what is made of them.

use rushlight::prelude::*;

use crate::linalg::{assert_near, assert_orthonormal, assert_rebuilt};
use crate::{assert_close, assert_refused, gradcheck_twice};

/// Matrices on which iterations go wrong: with values that repeat, vanish or are far apart.
fn hard_matrices(rows: usize, columns: usize, dtype: DType) -> Result<Vec<Tensor>> {
    let draw = |rows, columns| Tensor::randn_as([rows, columns], dtype);
    let (full, identity) = (draw(rows, columns)?, Tensor::eye_as(rows, columns, dtype)?);
    let graded = (Tensor::arange(columns)?.to(dtype)? * -40 / columns).exp();
    let distances = (Tensor::arange(rows)?.unsqueeze(1)? - Tensor::arange(columns)?).to(dtype)?;
    Ok(vec![
        full.zeros_like(),
        full.ones_like(),
        draw(rows, 2)?.matmul(&draw(2, columns)?)?,
        &identity + 1,
        &identity + &full * 1e-7,
        &full * graded,
        (distances.square() / -200).exp(),
        distances.abs().eq(1)?.to(dtype)?,
        &full * 1e30,
        &full * 1e-30,
        identity,
        full,
    ])
}

#[test]
fn eigenvectors_and_values_give_back_hard_matrices() -> Result<()> {
    manual_seed(0)?;
    for side in [0, 1, 2, 3, 5, 17, 40, 130] {
        for dtype in [DType::F32, DType::F64] {
            for a in hard_matrices(side, side, dtype)? {
                let (values, vectors) = a.eigh()?;
                assert_orthonormal(&vectors)?;
                let symmetric = a.tril(0)? + a.tril(-1)?.mt()?;
                assert_near(&(&vectors * &values).matmul(&vectors.mt()?)?, &symmetric);
                assert!(values.to_vec::<f64>()?.is_sorted());
                assert_near(&a.eigvalsh()?, &values);
            }
        }
    }
    Ok(())
}

#[test]
fn singular_vectors_and_values_give_back_hard_matrices() -> Result<()> {
    manual_seed(1)?;
    for (rows, columns) in [(0, 2), (1, 1), (3, 3), (4, 2), (7, 30), (200, 9), (60, 70), (150, 150)]
    {
        for dtype in [DType::F32, DType::F64] {
            for a in hard_matrices(rows, columns, dtype)? {
                let ((u, s, vh), count) = (a.svd()?, rows.min(columns));
                assert_orthonormal(&u)?;
                assert_orthonormal(&vh)?;
                assert_rebuilt(
                    &(u.narrow(1, 0, count)? * &s).matmul(&vh.narrow(0, 0, count)?)?,
                    &a,
                )?;
                assert!(s.to_vec::<f64>()?.iter().rev().is_sorted());
                assert_near(&a.svdvals()?, &s);
            }
        }
    }
    Ok(())
}

#[test]
fn a_matrix_that_is_shared_among_threads_comes_back_whole() -> Result<()> {
    manual_seed(2)?;
    let a = Tensor::randn([430, 400])?;
    let (u, s, vh) = a.svd_reduced()?;
    assert_near(&(u * &s).matmul(&vh)?, &a);
    let gram = a.mt()?.matmul(&a)?;
    let (values, vectors) = gram.eigh()?;
    assert_near(&gram.matmul(&vectors)?, &(vectors * &values));
    assert_near(&values.flip(0)?, &s.square());
    Ok(())
}

#[test]
fn least_squares_gives_the_shortest_answer_at_any_rank() -> Result<()> {
    let repeated = tensor![[1.0, 1.0], [2.0, 2.0], [3.0, 3.0]];
    assert_close(&repeated.lstsq(&tensor![2.0, 4.0, 6.0])?, &[1.0, 1.0]);
    assert_close(&repeated.zeros_like().lstsq(&tensor![2.0, 4.0, 6.0])?, &[0.0, 0.0]);
    assert_close(&tensor![[3.0, 4.0]].lstsq(&tensor![25.0])?, &[3.0, 4.0]);

    // Columns that are nearly parallel still count, however many rows there are.
    manual_seed(3)?;
    let a = Tensor::randn([10_000, 1])? + Tensor::randn([10_000, 2])? * 0.01;
    let x = tensor![1.0, -2.0];
    assert_near(&a.lstsq(&a.matmul(&x)?)?, &x);
    assert_near(&a.pinv()?.matmul(&a.matmul(&x)?)?, &x);
    Ok(())
}

#[test]
fn decompositions_have_gradients_of_second_order() -> Result<()> {
    manual_seed(4)?;
    let [a, b] = [[4, 3], [4, 2]].map(|shape| Tensor::randn_as(shape, DType::F64).unwrap());
    fn signless(a: &Tensor) -> Result<Tensor> {
        let (u, s, vh) = a.svd_reduced()?;
        (u.square() * s).matmul(&vh.square())
    }
    let ops: [crate::Op; 7] = [
        |x| x[0].mt()?.matmul(&x[0])?.eigh().map(|(values, vectors)| vectors.square() * values),
        |x| x[0].mt()?.matmul(&x[0])?.eigvalsh(),
        |x| signless(&x[0]),
        |x| signless(&x[0].mt()?),
        |x| x[0].svdvals(),
        |x| x[0].pinv(),
        |x| x[0].lstsq(&x[1]),
    ];
    ops.into_iter().try_for_each(|op| gradcheck_twice(&[&a, &b], op))
}

#[test]
fn a_matrix_that_is_not_finite_is_refused() -> Result<()> {
    for (rows, columns) in [(3, 3), (100, 4), (140, 140)] {
        for value in [f64::NAN, f64::INFINITY] {
            let a = Tensor::eye_as(rows, columns, DType::F32)?.index_put((2, 1), value)?;
            assert_refused(a.narrow(0, 0, columns)?.eigh(), "NaN or an infinity");
            assert_refused(a.svd_reduced(), "NaN or an infinity");
            assert_refused(a.svdvals(), "NaN or an infinity");
            assert_refused(a.pinv(), "NaN or an infinity");
            assert_refused(a.lstsq(&Tensor::ones(rows)?), "NaN or an infinity");
        }
    }
    Ok(())
}
