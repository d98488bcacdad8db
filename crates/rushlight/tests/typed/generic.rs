//! Functions over shapes, and the bounds that they need.

use rushlight::prelude::*;
use rushlight::typed::nn::{LayerNorm, Linear};
use rushlight::typed::prelude::*;
use rushlight::typed::rules::{MatMul, Reduce};
use rushlight::typed::{Fixed, Multiply};

use crate::{Batch, Seq, sample};

fn attend<B: Dim, Q: Dim, K: Dim, D: Dim>(
    q: &Typed<shape![B, Q, D]>,
    k: &Typed<shape![B, K, D]>,
) -> Result<Typed<shape![B, Q, D]>> {
    let scores = q.matmul(&k.mt()?)?;
    let weights = (&scores - scores.amax_keep::<-1>()?).exp();
    (&weights / weights.sum_keep::<-1>()?).matmul(k)
}

fn heads<B: Dim, T: Dim>(x: &Typed<shape![B, T, 6]>) -> Result<Typed<shape![B, 2, T, 3]>> {
    x.reshape::<shape![B, T, 2, 3]>()?.transpose::<1, 2>()
}

fn rows<B: Dim + Multiply<T>, T: Dim>(
    x: &Typed<shape![B, T, 6]>,
) -> Result<Typed<shape![B * T, 6]>> {
    x.flatten::<0, 1>()
}

fn residual<S: EndsWith<dim![6]>>(x: &Typed<S>) -> Result<Typed<S>> {
    let (up, down) = (Linear::<dim![6], dim![24]>::new()?, Linear::<dim![24], dim![6]>::new()?);
    let hidden = up.forward(&LayerNorm::<dim![6]>::new()?.forward(x)?)?.gelu();
    Ok(x + down.forward(&hidden)? * 0.5)
}

fn layer<S: Shape + MatMul<W>, W: Shape>(x: &Typed<S>, w: &Typed<W>) -> Result<Typed<S::Output>> {
    Ok(x.matmul(w)?.relu() + 1.0)
}

fn trace<const N: usize>(x: &Typed<shape![Fixed<N>, Fixed<N>]>) -> Result<Typed<shape![]>>
where
    Fixed<N>: Dim,
{
    x.apply(Tensor::trace)
}

#[test]
fn bounds_are_those_that_the_body_suggests() -> Result<()> {
    let x = sample::<shape![Batch, Seq, 6]>();
    assert_eq!(attend(&x, &sample::<shape![Batch, 3, 6]>())?.shape(), [2, 5, 6]);
    assert_eq!(heads(&x)?.shape(), [2, 2, 5, 3]);
    let flat: Typed<shape![Seq * Batch, 6]> = residual(&rows(&residual(&x)?)?)?;
    assert_eq!(layer(&flat, &sample::<shape![6]>())?.shape(), [10]);
    assert_eq!(trace(&Typed::<shape![3, 3]>::ones()?)?.item::<f32>()?, 3.0);
    Ok(())
}

/// A rule of our own, from nothing.
#[diagnostic::on_unimplemented(message = "outer: `{Self}` and `{R}` must be vectors")]
trait Outer<R> {
    type Output: Shape;
}

impl<A: Dim, B: Dim> Outer<shape![B]> for shape![A] {
    type Output = shape![A, B];
}

fn outer<S: Shape + Outer<R>, R: Shape>(a: &Typed<S>, b: &Typed<R>) -> Result<Typed<S::Output>> {
    a.apply(|a| a.outer(b))
}

/// An op of our own, under a rule that exists.
fn length<S: Shape + Reduce<-1>>(x: &Typed<S>) -> Result<Typed<S::Output>> {
    x.apply(|x| x.norm(2.0, -1))
}

#[test]
fn users_add_rules_and_ops() -> Result<()> {
    let product = outer(&sample::<shape![Seq]>(), &sample::<shape![3]>())?;
    let lengths: Typed<shape![Seq]> = length(&product)?;
    assert_eq!(lengths.forget::<shape![_]>().shape(), [5]);
    Ok(())
}
