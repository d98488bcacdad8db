//! Einstein summation. Each operand is given a dimension for every label, of size 1 where it has
//! none; they are then contracted from left to right, each step a batched matrix product.

use alloc::vec::Vec;
use core::fmt;

use rushlight_kernel::Shape;

use crate::context::op;
use crate::error::{bail, ensure};
use crate::tensor::shape::broadcast;
use crate::trace::arrays;
use crate::{DType, Result, Tensor};

/// The name of a dimension. This order is that of an implicit output.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Label {
    /// One that an ellipsis covers, counting back from -1 so that they broadcast.
    Unnamed(isize),
    Letter(char),
}

impl fmt::Display for Label {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unnamed(_) => f.write_str("..."),
            Self::Letter(letter) => letter.fmt(f),
        }
    }
}

impl Tensor {
    /// Sums of products, as `torch.einsum`: `"bij,bjk->bik"` is a batched matrix product.
    ///
    /// Labels are letters, and `...` stands for any other dimensions. Without `->`, the result has
    /// the labels that occur once, in alphabetical order. Operands are joined from left to right.
    #[track_caller]
    pub fn einsum(equation: &str, operands: &[impl AsRef<Tensor>]) -> Result<Self> {
        op("einsum", || einsum(equation, &operands.iter().map(AsRef::as_ref).collect::<Vec<_>>()))
    }
}

fn einsum(equation: &str, operands: &[&Tensor]) -> Result<Tensor> {
    let (inputs, mut labels) = parse(equation, operands)?;
    let outputs = labels.len();
    for &label in inputs.iter().flatten() {
        if !labels.contains(&label) {
            labels.push(label);
        }
    }
    let aligned = operands.iter().zip(&inputs).map(|(x, own)| align(x, own.clone(), &labels));
    let aligned = aligned.collect::<Result<Vec<_>>>()?;
    let mut whole = Shape::new();
    for (dim, label) in labels.iter().enumerate() {
        let mut sizes = aligned.iter().map(|x| x.shape()[dim]).filter(|&size| size != 1);
        let a = sizes.next().unwrap_or(1);
        if let Some(b) = sizes.find(|&b| b != a) {
            bail!(Shape, "{label} has size {a} in one operand of {equation:?}, and {b} in another");
        }
        whole.push(a);
    }
    let factor = |(x, own): (Tensor, &Vec<Label>)| {
        if !arrays::sizes_vary() {
            return Ok(Factor { has: x.shape().iter().map(|&size| size != 1).collect(), x });
        }
        // A size of 1 may be another next time, so the labels decide.
        let has: Vec<bool> = labels.iter().map(|label| own.contains(label)).collect();
        let shape: Shape =
            (0..has.len()).map(|dim| if has[dim] { whole[dim] } else { 1 }).collect();
        Ok(Factor { x: x.expanded(&shape)?, has })
    };
    let factors = aligned.into_iter().zip(&inputs).map(factor).collect::<Result<Vec<_>>>()?;

    let mut result = factors[0].clone();
    for (step, next) in factors.iter().enumerate().skip(1) {
        let is_finished = |dim: &usize| factors[step + 1..].iter().all(|later| !later.has[*dim]);
        let finished: Shape = (outputs..labels.len()).filter(is_finished).collect();
        let remains = |dim: usize| (result.has[dim] || next.has[dim]) && !finished.contains(&dim);
        let has = (0..labels.len()).map(remains).collect();
        result = Factor { x: contract(&result, next, &finished)?, has };
    }
    let (mut result, rest): (_, Shape) = (result.x, (outputs..labels.len()).collect());
    if factors.len() == 1 && !rest.is_empty() {
        result = result.summed(&rest, result.total_dtype())?;
    }
    result.without(&rest)
}

/// An operand with a dimension for every label, and which of those it runs along.
#[derive(Clone)]
struct Factor {
    x: Tensor,
    has: Vec<bool>,
}

/// The labels of each operand, and of the result.
fn parse(equation: &str, operands: &[&Tensor]) -> Result<(Vec<Vec<Label>>, Vec<Label>)> {
    let (left, right) = equation.split_once("->").map_or((equation, None), |(l, r)| (l, Some(r)));
    let (terms, given) = (left.split(',').count(), operands.len());
    ensure!(terms == given, Argument, "{equation:?} takes {terms} operands, not {given}");
    let inputs = left.split(',').zip(operands).map(|(term, x)| {
        let labels = labels(term, |letters| x.rank().saturating_sub(letters))?;
        ensure!(labels.len() == x.rank(), Shape, "{term:?} does not fit the shape {:?}", x.shape());
        Ok(labels)
    });
    let inputs = inputs.collect::<Result<Vec<_>>>()?;

    let all = inputs.concat();
    let mut distinct = all.clone();
    distinct.sort_unstable();
    distinct.dedup();
    let unnamed = |label: &Label| matches!(label, Label::Unnamed(_));
    let count = |list: &[Label], label| list.iter().filter(|&&other| other == label).count();
    let Some(term) = right else {
        distinct.retain(|label| unnamed(label) || count(&all, *label) == 1);
        return Ok((inputs, distinct));
    };
    let output = labels(term, |_| distinct.iter().filter(|label| unnamed(label)).count())?;
    for &label in &output {
        ensure!(all.contains(&label), Argument, "no operand of {equation:?} has {label}");
        ensure!(count(&output, label) == 1, Argument, "the result of {equation:?} repeats {label}");
    }
    Ok((inputs, output))
}

/// The labels of one term, where an ellipsis covers `unnamed(letters)` dimensions.
fn labels(term: &str, unnamed: impl Fn(usize) -> usize) -> Result<Vec<Label>> {
    let letters = |text: &str| -> Result<Vec<Label>> {
        let label = |letter: char| {
            ensure!(
                letter.is_ascii_alphabetic(),
                Argument,
                "expected letters and at most one `...` in {term:?}, not {letter:?}"
            );
            Ok(Label::Letter(letter))
        };
        text.chars().filter(|letter| !letter.is_whitespace()).map(label).collect()
    };
    let Some((before, after)) = term.split_once("...") else { return letters(term) };
    let before = letters(before)?;
    let after = letters(after)?;
    let between = (-(unnamed(before.len() + after.len()) as isize)..0).map(Label::Unnamed);
    Ok(before.into_iter().chain(between).chain(after).collect())
}

/// `x`, whose dimensions are `own`, with one for each of `labels` in order.
fn align(x: &Tensor, mut own: Vec<Label>, labels: &[Label]) -> Result<Tensor> {
    let mut x = x.clone();
    for &label in labels {
        let places =
            |own: &[Label]| (0..own.len()).filter(|&dim| own[dim] == label).collect::<Shape>();
        while let [first, second, ..] = places(&own)[..] {
            let a = x.shape()[first];
            let b = x.shape()[second];
            ensure!(a == b, Shape, "{label} has sizes {a} and {b} in one operand");
            x = x.diagonal(0, first as isize, second as isize)?;
            own.remove(second);
            own[first..].rotate_left(1);
        }
    }
    let dims = || labels.iter().map(|label| own.iter().position(|other| other == label));
    let shape: Shape = dims().map(|dim| dim.map_or(1, |dim| x.shape()[dim])).collect();
    x.permuted(&dims().flatten().collect::<Shape>()).reshaped(&shape)
}

/// The product of two aligned operands, summed over `dims`, which are left at size 1.
fn contract(left: &Factor, right: &Factor, dims: &[usize]) -> Result<Tensor> {
    // What only one of them has is summed beforehand.
    let alone = |Factor { x, has }: &Factor, other: &Factor| {
        let own: Shape = dims.iter().copied().filter(|&dim| has[dim] && !other.has[dim]).collect();
        x.summed(&own, if own.is_empty() { x.dtype() } else { x.total_dtype() })
    };
    let mut a = alone(left, right)?;
    let mut b = alone(right, left)?;
    // A sum of integers is i64, and the other operand has to follow.
    if a.dtype().max(b.dtype()) == DType::I64 {
        (a, b) = (a.cast(DType::I64)?, b.cast(DType::I64)?);
    }
    let group = |in_a: bool, in_b: bool, summed: bool| -> Shape {
        let belongs = |&dim: &usize| {
            (left.has[dim], right.has[dim], dims.contains(&dim)) == (in_a, in_b, summed)
        };
        (0..a.rank()).filter(belongs).collect()
    };
    let batch = group(true, true, false);
    let inner = group(true, true, true);
    let rows = group(true, false, false);
    let columns = group(false, true, false);
    if inner.is_empty() {
        return a.try_mul(b);
    }
    let order = |groups: [&Shape; 3]| -> Shape {
        let listed: Shape = groups.into_iter().flatten().copied().collect();
        listed.iter().copied().chain((0..a.rank()).filter(|dim| !listed.contains(dim))).collect()
    };
    let matrices = |x: &Tensor, groups: [&Shape; 3]| {
        x.permuted(&order(groups)).reshaped(&groups.map(|group| x.count(group)))
    };
    let product = matrices(&a, [&batch, &rows, &inner])?
        .matmul(&matrices(&b, [&batch, &inner, &columns])?)?;

    let whole = broadcast(a.shape(), b.shape())?;
    let order = order([&batch, &rows, &columns]);
    let sizes: Shape =
        order.iter().map(|&dim| if dims.contains(&dim) { 1 } else { whole[dim] }).collect();
    let places: Shape = (0..order.len()).collect();
    Ok(product.reshaped(&sizes)?.permuted(&super::moving(order.len(), &places, &order)))
}
