//! Operators that choose elements by their values.

use std::cmp::Ordering;

use rushlight::{Result, Tensor};

use super::create::vector;
use super::{Call, Operator, many, moves, plain};
use crate::{ElementType, Value, memory};

pub(super) const OPERATORS: &[Operator] = &[
    plain("NonZero", |n| n.x(0)?.nonzero()?.t()),
    moves("Compress", |n, x| {
        let (x, axis) = flat_unless_axis(n, x)?;
        x.index_select(axis, &n.x(1)?.nonzero()?.flatten(0, -1)?)
    }),
    many("TopK", |n| {
        let x = n.x(0)?;
        let k = if n.opset < 10 { n.count("k", None)? } else { n.size(1, "k")? };
        let axis = n.axis(-1, x.rank())?;
        let (found, places) =
            if n.int("largest", 1) != 0 { x.topk(k, axis)? } else { x.bottomk(k, axis)? };
        Ok(vec![n.value(0)?.holding(found), places.into()])
    }),
    many("Unique", unique),
];

fn flat_unless_axis(n: &Call, x: &Tensor) -> Result<(Tensor, isize)> {
    match n.integer("axis") {
        Some(_) => Ok((x.clone(), n.axis(0, x.rank())?)),
        None => Ok((x.reshape(x.numel())?, 0)),
    }
}

/// Runs that are equal.
#[derive(Clone, Copy)]
struct Group {
    first: usize,
    count: usize,
}

/// The groups among `count` runs of `items`, in ascending order; and each run's group, as the
/// position of its first run.
fn groups<T>(
    items: &[T],
    count: usize,
    order: impl Fn(&T, &T) -> Ordering,
) -> Result<(Vec<Group>, Vec<usize>)> {
    let len = items.len() / count.max(1);
    let compare = |&a: &usize, &b: &usize| {
        let mut pairs = (0..len).map(|at| order(&items[a * len + at], &items[b * len + at]));
        pairs.find(|order| order.is_ne()).unwrap_or(Ordering::Equal)
    };
    let mut places = memory::collect(0..count)?;
    // A stable sort would allocate, and abort if it could not.
    places.sort_unstable_by(|a, b| compare(a, b).then(a.cmp(b)));
    let mut groups = memory::with_capacity(count)?;
    let mut firsts = memory::filled(count, 0)?;
    for members in places.chunk_by(|a, b| compare(a, b).is_eq()) {
        members.iter().for_each(|&place| firsts[place] = members[0]);
        groups.push(Group { first: members[0], count: members.len() });
    }
    Ok((groups, firsts))
}

fn unique(n: &Call) -> Result<Vec<Value>> {
    let value = n.value(0)?;
    let (x, axis) = flat_unless_axis(n, value.array()?.0)?;
    let rows = x.movedim(axis, 0)?;
    let count = x.size(axis)?;
    super::call::size("the length", count as i64, 0)?;
    let (mut groups, mut inverse) = match n.element(0)? {
        ElementType::String => groups(&value.holding(rows).to_strings()?, count, Ord::cmp),
        // Adding zero makes -0 equal to 0, and NaN has one sign.
        _ if x.dtype().is_floating_point() => {
            let plain = |x: f64| if x.is_nan() { f64::NAN } else { x + 0.0 };
            groups(&rows.to_vec()?, count, |a, b| plain(*a).total_cmp(&plain(*b)))
        }
        _ => groups(&rows.to_vec::<i64>()?, count, Ord::cmp),
    }?;
    if n.int("sorted", 1) == 0 {
        groups.sort_unstable_by_key(|group| group.first);
    }
    let mut numbers = memory::filled(count, 0)?;
    for (number, group) in groups.iter().enumerate() {
        numbers[group.first] = number;
    }
    inverse.iter_mut().for_each(|first| *first = numbers[*first]);
    let firsts = vector(&memory::collect(groups.iter().map(|group| group.first))?)?;
    let counts = vector(&memory::collect(groups.iter().map(|group| group.count))?)?;
    let found = value.holding(x.index_select(axis, &firsts.to(x.device())?)?);
    Ok(vec![found, firsts.into(), vector(&inverse)?.into(), counts.into()])
}
