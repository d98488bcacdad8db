//! What the types cannot prove is checked at run time.

use rushlight::prelude::*;
use rushlight::typed::prelude::*;

use crate::{Batch, Seq, assert_refused, sample};

#[test]
fn the_way_in_checks_rank_sizes_and_names() -> Result<()> {
    let x = Tensor::zeros([2, 3])?;
    assert_refused(x.typed::<shape![Batch]>(), "typed: expected [Batch], but the shape is [2, 3]");
    assert_refused(x.typed::<shape![_, 49152]>(), "dimension 1 is 3, not 49152");
    assert_refused(x.typed::<shape![Seq, Seq]>(), "Seq is both 2 and 3");
    assert_refused(x.typed::<shape![Seq, 2 * Seq]>(), "2 * Seq cannot be 3, since Seq is 2");
    type Pair = (Typed<shape![Batch, 3]>, Typed<shape![Batch]>);
    let y = Tensor::zeros(5)?;
    assert_refused::<Pair>((&x, &y).typed(), "Batch is both 2 and 5");
    assert_eq!(x.typed::<shape![Seq, Seq + 1]>()?.dims().get::<Seq>(), Some(2));
    assert_eq!(size_of::<Typed<shape![Batch, 3]>>(), size_of::<Tensor>());
    Ok(())
}

#[test]
fn a_name_of_size_one_does_not_broadcast() -> Result<()> {
    let one: Typed<shape![Batch]> = Tensor::zeros(1)?.typed()?;
    assert_refused(one.try_add(sample::<shape![Batch]>()), "add: expected [Batch]");
    assert_refused(one.try_mul(sample::<shape![_]>()), "Batch is both 1 and 4");
    Ok(())
}

#[test]
#[should_panic(expected = "Batch is both 1 and 2")]
fn operators_panic_when_names_disagree() {
    let one: Typed<shape![Batch]> = Tensor::zeros(1).unwrap().typed().unwrap();
    let _ = one + sample::<shape![Batch]>();
}

#[test]
fn ops_check_unknown_and_named_sizes() {
    let x = sample::<shape![Seq, _]>();
    assert_refused(x.matmul(&sample::<shape![3, 2]>()), "matmul");
    assert_refused(x.squeeze::<1>(), "dimension 1 of [5, 4] is not 1");
    assert_refused(x.narrow::<0, 4, 2>(), "out of range");
    assert_refused(x.narrow_as::<1, Seq>(0, 3), "Seq is both 5 and 3");
    assert_refused(x.chunk::<2, 0>(), "cannot cut a size of 5 into 2");
    assert_refused(x.reshape::<shape![Seq / 2, _]>(), "Seq / 2 is not a whole number");
    assert_refused(x.reshape::<shape![Batch, _]>(), "give those of its names");
    assert_refused(x.apply::<shape![_, Seq]>(|x| x.cumsum(0)), "Seq is both 5 and 4");
}

#[test]
fn heads_may_be_sized_at_run_time() -> Result<()> {
    dims!(Hidden, Heads);
    type Split = shape![Batch, Heads, Hidden / Heads];
    let x: Typed<shape![Batch, Hidden]> = Tensor::randn([2, 12])?.typed()?;
    let heads: Typed<Split> = x.reshape_with(&Sizes::new().with::<Heads>(3))?;
    assert_eq!(heads.shape(), [2, 3, 4]);
    assert_shape!(heads.flatten::<1, 2>()?, [Batch, Hidden]);
    assert_refused(x.reshape_with::<Split>(&Sizes::new().with::<Heads>(5)), "not a whole number");
    assert_refused(x.expand::<shape![Heads, Batch, Hidden]>(), "give those of its names");
    Ok(())
}
