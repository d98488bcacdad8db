//! One graph for all the sizes of a survey: each number that varies becomes a formula, and a guard
//! fails for any other size.

use std::collections::HashMap;

use rushlight::{DType, Result, Scalar};

use super::draft::{Draft, Wire};
use super::formula::{Emitted, Known, Operator, Quantity};
use super::survey::{Bounds, Sample, Survey};
use super::tidy::{self, Shapes};
use crate::error::ensure;
use crate::proto::Dimension;

pub(super) struct Dim {
    pub name: String,
    /// In the example.
    pub size: usize,
    /// The inputs that have it, and where.
    pub places: Vec<(usize, usize)>,
}

/// A finished graph.
pub(super) struct General {
    pub draft: Draft,
    /// Of its arguments, and then its results.
    pub shapes: Vec<Vec<Dimension>>,
    /// For which sizes it holds and why, if the function works for more.
    pub shortfall: Option<String>,
}

pub(super) fn generalise(mut survey: Survey, dims: &[Dim]) -> Result<General> {
    let general = from_samples(&survey, dims);
    if general.is_ok() || survey.bounds.iter().all(|bounds| bounds.least > 0) {
        return general;
    }
    // Empty inputs follow rules of their own, and few models need them.
    survey.samples.retain(|(point, _)| !point.contains(&0));
    for bounds in survey.bounds.iter_mut().filter(|bounds| bounds.least == 0) {
        bounds.least = bounds.step;
    }
    from_samples(&survey, dims)
}

fn from_samples(survey: &Survey, dims: &[Dim]) -> Result<General> {
    let mut draft = survey.draft.clone();
    let samples: Vec<&Sample> = survey.samples.iter().map(|(_, sample)| sample).collect();
    let shapes = shapes(&draft, &samples);
    let size = |dim: &Dim| {
        let (input, axis) = dim.places[0];
        let name = &draft.arguments[input].name;
        Quantity::size(name, axis, shapes[name][axis].clone())
    };
    let sizes: Vec<Quantity> = dims.iter().map(size).collect();
    let dimension = |values: &Vec<i128>| Dimension {
        value: values.iter().all(|&value| value == values[0]).then(|| values[0] as i64),
        name: sizes.iter().position(|size| size.values == *values).map(|at| dims[at].name.clone()),
    };
    let ports = draft.arguments.iter().chain(&draft.results);
    let ports = ports.map(|port| shapes[&port.name].iter().map(dimension).collect()).collect();

    let varying = explain(&draft, &samples, &shapes, &sizes);
    tidy::skip_idle_nodes(&mut draft, &shapes, survey.can_fail);
    substitute(&mut draft, &varying);
    tidy::prune(&mut draft);
    let read = draft.nodes.iter().flat_map(|node| &node.input);
    let mut read = read.chain(draft.results.iter().map(|result| &result.name));
    ensure!(
        !read.any(|name| varying.contains_key(name)),
        Unsupported,
        "a number in the function is not a sum, product, rounded quotient or remainder of sizes"
    );
    let mut limits = Vec::new();
    for ((dim, size), &bounds) in dims.iter().zip(&sizes).zip(&survey.bounds) {
        limits.push(format!("{} must be {bounds}", dim.name));
        guard(&mut draft, size, bounds, &limits[limits.len() - 1]);
    }
    tidy::share(&mut draft);
    let shortfall = survey.difference.as_ref();
    let shortfall = shortfall.map(|how| format!("{}, since {how}", limits.join(" and ")));
    Ok(General { draft, shapes: ports, shortfall })
}

fn shapes(draft: &Draft, samples: &[&Sample]) -> Shapes {
    let mut shapes = Shapes::new();
    let mut end = 0;
    for wire in &draft.wires {
        let across = |at: usize| samples.iter().map(|sample| sample.sizes[at] as i128).collect();
        shapes.insert(wire.name.clone(), (end..end + wire.shape.len()).map(across).collect());
        end += wire.shape.len();
    }
    shapes
}

/// For each constant that varies, by name: a formula for each element, if all have one.
type Varying = HashMap<String, (Wire, Option<Vec<Quantity>>)>;

/// Goes through the graph in order, so that a formula uses only sizes that are there before it.
fn explain(draft: &Draft, samples: &[&Sample], shapes: &Shapes, sizes: &[Quantity]) -> Varying {
    let mut known = Known::default();
    let mut varying = Varying::new();
    sizes.iter().for_each(|size| known.add(size.clone()));
    let mut numbers = draft.numbers.iter().peekable();
    let mut end = 0;
    for wire in &draft.wires {
        let Some((_, values)) = numbers.next_if(|number| number.0.name == wire.name) else {
            for (dim, values) in shapes[&wire.name].iter().enumerate() {
                known.add(Quantity::size(&wire.name, dim, values.clone()));
            }
            continue;
        };
        let across = |at: usize| Vec::from_iter(samples.iter().map(|sample| sample.numbers[at]));
        let columns: Vec<Vec<Scalar>> = (end..end + values.len()).map(across).collect();
        end += values.len();
        if columns.iter().all(|column| is_constant(column)) {
            continue;
        }
        let mut quantities = Vec::new();
        for column in &columns {
            let quantity = if is_constant(column) && column[0].to_f64().fract() == 0.0 {
                Some(Quantity::number(column[0].to_i64().into(), samples.len()))
            } else {
                known.explain(column, wire.dtype)
            };
            quantity.iter().for_each(|quantity| known.add(quantity.clone()));
            quantities.push(quantity);
        }
        varying.insert(wire.name.clone(), (wire.clone(), quantities.into_iter().collect()));
    }
    varying
}

fn is_constant(column: &[Scalar]) -> bool {
    let bits = |value: &Scalar| (value.to_f64().to_bits(), value.to_i64());
    column.iter().all(|value| bits(value) == bits(&column[0]))
}

/// Puts nodes that compute each explained constant just before its reader.
fn substitute(draft: &mut Draft, varying: &Varying) {
    let mut emitted = Emitted::default();
    let mut computed = |draft: &mut Draft, name: &mut String| {
        let Some((wire, Some(quantities))) = varying.get(name) else { return };
        let parts: Vec<_> =
            quantities.iter().map(|quantity| emitted.wire(draft, &quantity.formula)).collect();
        let mut all = if let [only] = &parts[..] { only.clone() } else { draft.concat(&parts, 0) };
        if wire.shape.len() != 1 {
            all = draft.reshape(&all, &wire.shape);
        }
        *name = draft.cast(&all, wire.dtype).name;
    };
    for mut node in std::mem::take(&mut draft.nodes) {
        node.input.iter_mut().for_each(|name| computed(draft, name));
        draft.nodes.push(node);
    }
    let mut results = std::mem::take(&mut draft.results);
    results.iter_mut().for_each(|result| computed(draft, &mut result.name));
    draft.results = results;
}

/// Makes the graph fail unless `size` is within `bounds`. ONNX has no assertion, so this is a
/// reshape that cannot be done, whose name runtimes put in their error.
fn guard(draft: &mut Draft, size: &Quantity, bounds: Bounds, rule: &str) {
    let [least, most, step] = [bounds.least, bounds.most, bounds.step].map(|bound| bound as i128);
    let from_least = size.with(Operator::Add, -least);
    let mut excess = from_least.with(Operator::Mul, -1).with(Operator::Max, 0);
    excess = excess.apply(Operator::Max, &size.with(Operator::Add, -most));
    if step > 1 {
        excess = excess.apply(Operator::Max, &from_least.with(Operator::Mod, step));
    }
    let others = draft.nodes.len();
    let count = Emitted::default().wire(draft, &excess.with(Operator::Add, 1).formula);
    let zero = draft.sizes(&[0]);
    let zero = draft.op("Reshape", &[&zero, &count], &[], &[1]);
    draft.nodes.last_mut().expect("that node").name = rule.into();
    // It goes first, so that its error is the one that is seen.
    draft.nodes.rotate_left(others);
    // Every result waits on it, so that no runtime drops it as unused.
    for at in 0..draft.results.len() {
        let result = draft.results[at].clone();
        let shape = draft.node("Shape", &[&result], &[], &[(DType::I64, &[result.shape.len()])]);
        let shape = draft.zip("Add", &[&shape[0], &zero]);
        draft.results[at] = draft.reshape_to(&result, &shape, &result.shape);
    }
}
