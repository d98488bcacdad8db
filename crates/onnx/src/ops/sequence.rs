//! Sequences and optionals.

use rushlight::{Result, Tensor};

use super::call::{axis, size};
use super::create::vector;
use super::{Call, Operator, many, plain};
use crate::Value;
use crate::error::ensure;

pub(super) const OPERATORS: &[Operator] = &[
    many("SequenceEmpty", |_| Ok(vec![Value::sequence([])])),
    many("SequenceConstruct", |n| Ok(vec![of_tensors(n.rest(0)?)?])),
    plain("SequenceLength", |n| vector(&[n.value(0)?.items()?.len()])?.reshape(())),
    many("SequenceAt", |n| {
        let items = n.value(0)?.items()?;
        Ok(vec![items[position(n.value(1)?.tensor()?.item()?, items.len())?].clone()])
    }),
    many("SequenceInsert", |n| {
        let mut items = n.value(0)?.items()?.to_vec();
        let given = n.item(2)?.filter(|&at| at != items.len() as i64);
        let at = given.map_or(Ok(items.len()), |at| position(at, items.len()))?;
        items.insert(at, n.value(1)?.clone());
        Ok(vec![of_tensors(items)?])
    }),
    many("SequenceErase", |n| {
        let mut items = n.value(0)?.items()?.to_vec();
        items.remove(position(n.item(1)?.unwrap_or(-1), items.len())?);
        Ok(vec![Value::sequence(items)])
    }),
    many("SplitToSequence", split),
    many("ConcatFromSequence", |n| {
        let join = |x: &[Tensor]| {
            if n.flag("new_axis") {
                Tensor::stack(x, n.axis(0, x[0].rank() + 1)?)
            } else {
                Tensor::cat(x, n.axis(0, x[0].rank())?)
            }
        };
        Ok(vec![Value::joined(n.value(0)?.items()?, n.device, join)?])
    }),
    many("Optional", |n| Ok(vec![n.given(0).cloned().unwrap_or_else(Value::none)])),
    plain("OptionalHasElement", |n| {
        Tensor::full((), n.given(0).is_some_and(|value| !value.is_none()))
    }),
    many("OptionalGetElement", |n| {
        ensure!(!n.value(0)?.is_none(), Argument, "the optional is empty");
        n.rest(0)
    }),
];

/// Operators make no sequences of sequences, which a loop could nest without end.
pub(super) fn of_tensors(items: Vec<Value>) -> Result<Value> {
    items.iter().try_for_each(|item| item.array().map(drop))?;
    Ok(Value::sequence(items))
}

fn position(given: i64, len: usize) -> Result<usize> {
    let found = axis(given, len);
    ensure!(found.is_ok(), Index, "there is no position {given} in a sequence of {len}");
    Ok(found? as usize)
}

fn split(n: &Call) -> Result<Vec<Value>> {
    let x = n.value(0)?.array()?.0;
    let axis = n.axis(0, x.rank())?;
    let parts = match n.given(1).and_then(Value::shape) {
        None if n.int("keepdims", 1) == 0 => x.unbind(axis)?,
        None => x.unbind(axis)?.iter().map(|part| part.unsqueeze(axis)).collect::<Result<_>>()?,
        Some([]) => x.split(n.size(1, "a part")?, axis)?,
        Some(_) => {
            let sizes = n.read(1)?.into_iter().map(|len| size("a part", len, 0));
            x.split_with_sizes(&sizes.collect::<Result<Vec<_>>>()?, axis)?
        }
    };
    let whole = n.value(0)?;
    Ok(vec![Value::sequence(parts.into_iter().map(|part| whole.holding(part)))])
}
