//! The rules on another library's arrays.

use ndarray::{ArrayD, Axis, Ix2};
use rushlight_shape::rules::{Broadcast, MatMul, Reduce};
use rushlight_shape::{Library, Mismatch, Shape, Shaped, assert_shape, dims, shape};

#[derive(Debug)]
struct Nd;

impl Library for Nd {
    type Tensor = ArrayD<f32>;

    fn shape(array: &ArrayD<f32>) -> &[usize] {
        array.shape()
    }
}

type Array<S> = Shaped<Nd, S>;
type Result<S> = std::result::Result<Array<S>, Mismatch>;

fn ones<S: Shape>(shape: &[usize]) -> Result<S> {
    Array::new(ArrayD::ones(shape))
}

fn dot<A: Shape + MatMul<B>, B: Shape>(a: &Array<A>, b: &Array<B>) -> Result<A::Output> {
    let matrix = |array: &ArrayD<f32>| array.clone().into_dimensionality::<Ix2>().unwrap();
    a.apply_with(b, |a, b| matrix(a).dot(&matrix(b)).into_dyn())
}

fn add<A: Shape + Broadcast<B>, B: Shape>(a: &Array<A>, b: &Array<B>) -> Result<A::Output> {
    a.apply_with(b, |a, b| a + b)
}

fn sum<const I: isize, S: Shape + Reduce<I>>(x: &Array<S>) -> Result<S::Output> {
    x.apply(|x| x.sum_axis(Axis(I.rem_euclid(S::RANK as isize) as usize)))
}

dims!(Batch);

#[test]
fn rules_give_the_shapes_of_ndarray_ops() -> std::result::Result<(), Mismatch> {
    let (x, w) = (ones::<shape![Batch, 3]>(&[2, 3])?, ones::<shape![3, 5]>(&[3, 5])?);
    let y = add(&dot(&x, &w)?, &ones::<shape![5]>(&[5])?)?;
    assert_shape!(y, [Batch, 5]);
    let total: Array<shape![Batch]> = sum::<-1, _>(&y)?;
    assert_eq!(total.into_inner().as_slice(), Some(&[20.0, 20.0][..]));
    Ok(())
}

#[test]
fn what_the_types_cannot_prove_is_checked() -> std::result::Result<(), Mismatch> {
    assert!(ones::<shape![Batch, 3]>(&[2, 4]).is_err());
    let (one, two) = (ones::<shape![Batch]>(&[1])?, ones::<shape![Batch]>(&[2])?);
    assert!(add(&one, &two).unwrap_err().to_string().contains("Batch is both 1 and 2"));
    assert!(two.apply::<shape![Batch]>(|x| x.sum_axis(Axis(0))).is_err());
    Ok(())
}
