//! Whole numbers that change with the dynamic sizes, and the search for how they do.
//!
//! A number is explained by those that come before it in the graph. Each rule is solved from a few
//! samples, and must then give the number in all the others.

use std::collections::BTreeMap;
use std::rc::Rc;

use rushlight::{DType, Scalar};

use super::draft::{Draft, Wire};
use crate::proto::Attribute;

/// The greatest `a` tried in `a * size / c`.
const MOST_NUMERATOR: i128 = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Operator {
    Add,
    Mul,
    /// It rounds down.
    Div,
    /// Never negative.
    Mod,
    Min,
    Max,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Formula {
    Number(i64),
    /// Of a wire, in one dimension.
    Size(String, usize),
    Apply(Operator, Rc<Formula>, Rc<Formula>),
}

/// A formula, and its value in each sample.
#[derive(Clone)]
pub(super) struct Quantity {
    pub formula: Rc<Formula>,
    pub values: Vec<i128>,
}

impl Quantity {
    pub fn size(wire: &str, dim: usize, values: Vec<i128>) -> Self {
        Self { formula: Rc::new(Formula::Size(wire.into(), dim)), values }
    }

    pub fn number(number: i128, samples: usize) -> Self {
        let number = number.clamp(i64::MIN.into(), i64::MAX.into());
        Self { formula: Rc::new(Formula::Number(number as i64)), values: vec![number; samples] }
    }

    /// Any divisor must be positive.
    pub fn apply(&self, operator: Operator, other: &Self) -> Self {
        let value = |(&a, &b): (&i128, &i128)| match operator {
            Operator::Add => a.saturating_add(b),
            Operator::Mul => a.saturating_mul(b),
            Operator::Div => a.div_euclid(b),
            Operator::Mod => a.rem_euclid(b),
            Operator::Min => a.min(b),
            Operator::Max => a.max(b),
        };
        Self {
            formula: Rc::new(Formula::Apply(operator, self.formula.clone(), other.formula.clone())),
            values: self.values.iter().zip(&other.values).map(value).collect(),
        }
    }

    /// As [`apply`](Self::apply), with a constant.
    pub fn with(&self, operator: Operator, number: i128) -> Self {
        match (operator, number) {
            (Operator::Add, 0) | (Operator::Mul | Operator::Div, 1) => self.clone(),
            _ => self.apply(operator, &Self::number(number, self.values.len())),
        }
    }
}

/// The nodes for each formula so far.
#[derive(Default)]
pub(super) struct Emitted(BTreeMap<Rc<Formula>, Wire>);

impl Emitted {
    /// Nodes that compute `formula`, as a vector of one.
    pub fn wire(&mut self, draft: &mut Draft, formula: &Rc<Formula>) -> Wire {
        if let Some(known) = self.0.get(formula) {
            return known.clone();
        }
        let wire = match &**formula {
            &Formula::Number(number) => draft.constant(vec![number.into()], DType::I64, &[1]),
            Formula::Size(name, dim) => {
                let x = Wire { name: name.clone(), dtype: DType::I64, shape: Vec::new() };
                let dim = *dim as i64;
                let bounds = [Attribute::int("start", dim), Attribute::int("end", dim + 1)];
                draft.op("Shape", &[&x], &bounds, &[1])
            }
            Formula::Apply(operator, a, b) => {
                let mut a = self.wire(draft, a);
                let b = self.wire(draft, b);
                // ONNX's division rounds towards zero.
                if *operator == Operator::Div {
                    let rest = draft.zip("Mod", &[&a, &b]);
                    a = draft.zip("Sub", &[&a, &rest]);
                }
                draft.zip(&format!("{operator:?}"), &[&a, &b])
            }
        };
        self.0.insert(formula.clone(), wire.clone());
        wire
    }
}

/// The quantities that vary, in the order in which the graph has them.
#[derive(Default)]
pub(super) struct Known(Vec<Quantity>);

/// Positions in [`Known`] of quantities that are multiplied together.
type Product = Vec<usize>;

/// A number to be explained.
struct Target<'a> {
    seen: &'a [Scalar],
    dtype: DType,
    /// Each sample in which its dtype cannot have rounded it, and its value there.
    exact: Vec<(usize, i128)>,
}

impl<'a> Target<'a> {
    /// `None` unless it is always whole.
    fn new(seen: &'a [Scalar], dtype: DType) -> Option<Self> {
        let mut exact = Vec::new();
        for (sample, value) in seen.iter().enumerate() {
            if value.to_f64().fract() != 0.0 {
                return None;
            }
            let whole = value.to_i64();
            let beside = [whole.saturating_sub(1), whole.saturating_add(1)];
            let is_held = |near: &i64| Scalar::Int(*near).cast(dtype).to_i64() == *near;
            if !dtype.is_floating_point() || beside.iter().all(is_held) {
                exact.push((sample, whole.into()));
            }
        }
        (!exact.is_empty()).then_some(Self { seen, dtype, exact })
    }

    fn is(&self, candidate: &Quantity) -> bool {
        self.seen.iter().zip(&candidate.values).all(|(seen, &value)| {
            let stored = i64::try_from(value).map(|value| Scalar::Int(value).cast(self.dtype));
            stored.is_ok_and(|stored| stored.to_i64() == seen.to_i64())
        })
    }
}

impl Known {
    /// Adds `quantity`, unless it is constant or one with its values is here.
    pub fn add(&mut self, quantity: Quantity) {
        let varies = quantity.values.iter().any(|&value| value != quantity.values[0]);
        if varies && self.0.iter().all(|known| known.values != quantity.values) {
            self.0.push(quantity);
        }
    }

    /// The simplest quantity that, as `dtype`, is what was `seen` in each sample.
    pub fn explain(&self, seen: &[Scalar], dtype: DType) -> Option<Quantity> {
        let target = &Target::new(seen, dtype)?;
        let multiple = |product: Product| self.sum(target, &[&product]);
        let stairs = |product: Product| stairs(target, &self.product(&product));
        let sum_of_two = |products: Vec<Product>| {
            let mut pairs = (0..products.len()).flat_map(|b| (0..b).map(move |a| (a, b)));
            pairs.find_map(|(a, b)| self.sum(target, &[&products[a], &products[b]]))
        };
        (self.0.iter().find(|known| target.is(known)).cloned())
            .or_else(|| (1..=3).flat_map(|count| self.products(count)).find_map(multiple))
            .or_else(|| self.products(1).into_iter().find_map(stairs))
            .or_else(|| self.0.iter().find_map(|known| remainder(target, known)))
            .or_else(|| sum_of_two(self.products(1)))
            .or_else(|| self.products(4).into_iter().find_map(multiple))
            .or_else(|| self.products(2).into_iter().find_map(stairs))
            .or_else(|| sum_of_two([self.products(1), self.products(2)].concat()))
    }

    /// Every product of `count` factors.
    fn products(&self, count: usize) -> Vec<Product> {
        let mut products = vec![Product::new()];
        for _ in 0..count {
            let longer = |product: &Product| {
                let next = product.last().copied().unwrap_or(0)..self.0.len();
                Vec::from_iter(next.map(|factor| [&product[..], &[factor]].concat()))
            };
            products = products.iter().flat_map(longer).collect();
        }
        products
    }

    fn product(&self, product: &Product) -> Quantity {
        let first = self.0[product[0]].clone();
        product[1..].iter().fold(first, |all, &factor| all.apply(Operator::Mul, &self.0[factor]))
    }

    fn product_at(&self, product: &Product, sample: usize) -> Option<i128> {
        product.iter().try_fold(1, |all, &factor| self.0[factor].values[sample].checked_mul(all))
    }

    /// A constant plus whole multiples of one or two `terms`.
    fn sum(&self, target: &Target, terms: &[&Product]) -> Option<Quantity> {
        // Measured from the first sample, each other gives an equation `a·x + b·y = v`.
        let (origin, base) = target.exact[0];
        let mut equations = target.exact.iter().filter_map(|&(sample, value)| {
            let change = |term: Option<&&Product>| match term {
                Some(term) => Some(self.product_at(term, sample)? - self.product_at(term, origin)?),
                None => Some(0),
            };
            Some([change(terms.first())?, change(terms.get(1))?, value - base])
        });
        let cross =
            |a: i128, b: i128, c: i128, d: i128| a.checked_mul(b)?.checked_sub(c.checked_mul(d)?);
        let [x, y, v] = equations.clone().find(|equation| equation[0] != 0)?;
        let [a, b] = if terms.len() == 1 {
            [v / x, 0]
        } else {
            let [x2, y2, v2] =
                equations.clone().find(|other| cross(x, other[1], y, other[0]) != Some(0))?;
            let determinant = cross(x, y2, y, x2)?;
            [cross(v, y2, y, v2)? / determinant, cross(x, v2, v, x2)? / determinant]
        };
        if !equations.all(|[x, y, v]| cross(a, x, -b, y) == Some(v)) {
            return None;
        }
        let multiples = terms.iter().zip([a, b]);
        let sum = multiples
            .map(|(term, times)| self.product(term).with(Operator::Mul, times))
            .reduce(|sum, term| sum.apply(Operator::Add, &term))?;
        Some(sum.with(Operator::Add, base - sum.values[origin])).filter(|found| target.is(found))
    }
}

/// `(a·x + b) / c`, rounded down and kept within bounds; or a multiple of that, plus a constant.
fn stairs(target: &Target, x: &Quantity) -> Option<Quantity> {
    let origin = target.exact[0].1;
    let height =
        target.exact.iter().fold(0, |all, point| gcd(all, (point.1 - origin).abs())).max(1);
    [1, -1, height, -height].into_iter().find_map(|scale| {
        let rest = origin.rem_euclid(scale);
        let point = |&(sample, value): &(usize, i128)| (x.values[sample], (value - rest) / scale);
        let mut points: Vec<_> = target.exact.iter().map(point).collect();
        points.sort_unstable();
        if !points.is_sorted_by_key(|point| point.1) {
            return None;
        }
        // The foot of each stair but the lowest, which may be a bound.
        points.dedup_by_key(|point| point.1);
        let (&(_, least), feet) = points.split_first()?;
        let most = feet.last()?.1;
        slopes(least, feet).into_iter().find_map(|(a, c)| {
            let offset =
                |&(x, y): &(i128, i128)| c.saturating_mul(y).saturating_sub(a.saturating_mul(x));
            let b = feet.iter().map(offset).max()?;
            let mut y = x.with(Operator::Mul, a).with(Operator::Add, b).with(Operator::Div, c);
            if target.exact.iter().any(|&(sample, _)| y.values[sample] < least) {
                y = y.with(Operator::Max, least);
            }
            if target.exact.iter().any(|&(sample, _)| y.values[sample] > most) {
                y = y.with(Operator::Min, most);
            }
            Some(y.with(Operator::Mul, scale).with(Operator::Add, rest))
                .filter(|found| target.is(found))
        })
    })
}

fn gcd(a: i128, b: i128) -> i128 {
    if b == 0 { a } else { gcd(b, a % b) }
}

/// Fractions that may be the slope of stairs that rise from `least`, and have these `feet`.
fn slopes(least: i128, feet: &[(i128, i128)]) -> Vec<(i128, i128)> {
    let first = feet[0];
    let mut slopes = vec![(first.1 - least, 1)];
    // A bound may cut the highest stair short, so the one below is tried too.
    for last in feet.iter().rev().take(2).filter(|last| last.0 > first.0) {
        let run = last.0 - first.0;
        let rise = last.1 - first.1;
        slopes.push(((rise + run / 2) / run, 1));
        for a in 1..=MOST_NUMERATOR {
            let nearest = (a.saturating_mul(run) + rise / 2) / rise;
            slopes.extend([nearest, nearest - 1, nearest + 1].map(|c| (a, c)));
        }
    }
    slopes.retain(|&(_, c)| c > 0);
    slopes
}

/// A constant modulo `x`, as in `roll`; or `x` modulo a constant, as in padding to a multiple.
fn remainder(target: &Target, x: &Quantity) -> Option<Quantity> {
    let &(sample, value) = target.exact.iter().max_by_key(|point| x.values[point.0])?;
    let largest = x.values[sample];
    let divisor = x.with(Operator::Max, 1);
    let of_constant = [value, value - largest]
        .map(|dividend| Quantity::number(dividend, x.values.len()).apply(Operator::Mod, &divisor));

    let values = || target.exact.iter().map(|point| point.1);
    let least = values().min()?;
    let period = values().max()? - values().min()? + 1;
    let by_constant = [1, -1].map(|sign| {
        let phase = (value - least - sign * largest).rem_euclid(period);
        let turned = x.with(Operator::Mul, sign).with(Operator::Add, phase);
        turned.with(Operator::Mod, period).with(Operator::Add, least)
    });
    of_constant.into_iter().chain(by_constant).find(|found| target.is(found))
}
