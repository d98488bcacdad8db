//! Random choices.

use rushlight::prelude::*;

use crate::assert_refused;

/// Asserts that `draws` fall on each position about as often as `expected`.
#[track_caller]
fn assert_shares(draws: &Tensor, expected: &[f64]) -> Result<()> {
    let counts = draws.flatten(0, -1)?.bincount(expected.len())?;
    let shares = (counts / draws.numel()).to_vec::<f64>()?;
    let near = |(a, b): (&f64, &f64)| (a - b).abs() < 0.03 && (*a == 0.0) == (*b == 0.0);
    assert!(shares.len() == expected.len() && shares.iter().zip(expected).all(near), "{shares:?}");
    Ok(())
}

#[test]
fn a_permutation_holds_each_position_once() -> Result<()> {
    manual_seed(0)?;
    let (order, sorted) = (Tensor::randperm(100)?, Tensor::arange(100)?);
    assert!(!order.equal(&sorted)? && order.sort(0)?.0.equal(&sorted)?);
    Ok(())
}

#[test]
fn draws_follow_their_weights() -> Result<()> {
    manual_seed(0)?;
    assert_shares(&Tensor::full([4000], 0.2)?.bernoulli()?.to(DType::I64)?, &[0.8, 0.2])?;
    let weights = tensor![0.0, 1.0, 0.0, 3.0, 4.0, 0.0];
    let first = [0.0, 0.125, 0.0, 0.375, 0.5, 0.0];
    assert_shares(&weights.multinomial_with_replacement(4000)?, &first)?;
    let pairs = weights.expand([4000, 6])?.multinomial(2)?;
    assert_shares(&pairs.i((.., 0))?, &first)?;
    assert_shares(&pairs.i((.., 1))?, &[0.0, 0.2, 0.0, 0.429, 0.371, 0.0])
}

#[test]
fn a_compiled_draw_is_the_eager_one() -> Result<()> {
    let (weights, draw) = (Tensor::ones([20, 9])?, |weights: &Tensor| weights.multinomial(1));
    let compiled = compile(draw);
    manual_seed(5)?;
    let eager = [draw(&weights)?, draw(&weights)?];
    manual_seed(5)?;
    assert!(
        compiled.call(&weights)?.equal(&eager[0])? && compiled.call(&weights)?.equal(&eager[1])?
    );
    Ok(())
}

#[test]
fn bad_probabilities_are_refused() {
    assert_refused(tensor![1.5].bernoulli(), "between 0 and 1");
    assert_refused(tensor![1.0, f32::NAN].multinomial(1), "finite");
    assert_refused(tensor![1.0, 0.0].multinomial(2), "2 or more weights above 0");
    assert_refused(tensor![0.0, 0.0].multinomial_with_replacement(3), "1 or more weights");
}
