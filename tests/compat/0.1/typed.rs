//! Typed shapes, on Rushlight's tensors and on another library's.

use rushlight::prelude::*;
use rushlight::typed::nn::{Conv2d, Linear};
use rushlight::typed::prelude::*;
use rushlight::typed::rules::{Reduce, Transpose};
use rushlight_shape::{Library, Mismatch, Shaped, describe};

use crate::support::close;

dims!(Batch, Seq, Width = 4, Classes = 10);

fn scores<B: Dim, Q: Dim, K: Dim, D: Dim>(
    queries: &Typed<shape![B, Q, D]>,
    keys: &Typed<shape![B, K, D]>,
) -> Result<Typed<shape![B, Q, K]>> {
    queries.matmul(&keys.mt()?)
}

fn length<S: Shape + Reduce<-1>>(x: &Typed<S>) -> Result<Typed<S::Output>> {
    x.apply(|x| x.norm(2.0, -1))
}

#[test]
fn layers_and_generic_functions() -> Result<()> {
    let conv = Conv2d::<dim![1], Width, 3>::new()?;
    let head = Linear::<dim![Width * 3 * 3], Classes>::new()?;
    let classify = compile(|images: &Typed<shape![Batch, 1, 8, 8]>| {
        head.forward(&conv.forward(images)?.relu().max_pool2d::<2>()?.flatten::<1, -1>()?)
    });
    let logits = classify.call(&Tensor::randn([5, 1, 8, 8])?.typed()?)?;
    assert_shape!(logits, [Batch, 10]);
    assert_eq!(logits.into_tensor().shape(), [5, 10]);

    let x: Typed<shape![Batch, Seq, Width]> = Tensor::ones([1, 2, 4])?.typed()?;
    let lengths = length(&(scores(&x, &x)? * 0.5))?;
    close(&lengths, &[8f64.sqrt(); 2]);
    assert_shape!(x.flatten::<0, 1>()?, [Seq * Batch, _]);
    let unequal: Result<(Typed<shape![Batch]>, Typed<shape![Batch]>)> =
        (Tensor::ones(2)?, Tensor::ones(3)?).typed();
    assert!(unequal.is_err());
    Ok(())
}

struct Outlines;

impl Library for Outlines {
    type Tensor = Vec<usize>;

    fn shape(tensor: &Vec<usize>) -> &[usize] {
        tensor
    }
}

fn turned<S: Shape + Transpose<0, 1>>(
    x: &Shaped<Outlines, S>,
) -> Result<Shaped<Outlines, S::Output>, Mismatch> {
    x.apply(|sizes| vec![sizes[1], sizes[0]])
}

#[test]
fn the_rules_serve_another_library() -> Result<(), Mismatch> {
    let y = turned(&Shaped::<Outlines, shape![Batch, 3]>::new(vec![7, 3])?)?;
    assert_shape!(y, [3, Batch]);
    assert_eq!(y.into_inner(), [3, 7]);
    assert_eq!(describe::<shape![Batch, Width * 2, _]>(), "[Batch, 8, _]");
    Ok(())
}
