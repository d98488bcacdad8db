//! Dynamic dimensions. Each is tried at three sizes, which fixes a polynomial of degree two in
//! each. Traces at fresh sizes, and at the example's, check every formula.

use std::collections::BTreeMap;
use std::iter::repeat_n;

use rushlight::{DType, Result, Scalar, Tensor};

use super::draft::{Draft, Wire};
use crate::error::{bail, ensure, within};
use crate::proto::{Attribute, Dimension};

const MOST_DIMS: usize = 4;

pub(super) struct Dim {
    pub name: String,
    /// In the example.
    pub size: usize,
    /// The inputs that have it, and where.
    pub places: Vec<(usize, usize)>,
}

/// For each dimension: three sizes in a row, and one to check with. None is 1, which ops treat
/// specially, and no two dimensions share one.
type Probes = Vec<[usize; 4]>;
/// The size of each dimension in one trace.
type Point = Vec<usize>;

/// A whole coefficient for each product of powers, numbered in base 3.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Formula(Vec<i64>);

/// A draft for any sizes, and the shapes of its arguments and results.
pub(super) fn generalise(
    example: &[Tensor],
    dims: &[Dim],
    draft_at: &dyn Fn(&[Tensor]) -> Result<Draft>,
) -> Result<(Draft, Vec<Vec<Dimension>>)> {
    ensure!(
        dims.len() <= MOST_DIMS,
        Unsupported,
        "there are more than {MOST_DIMS} dynamic dimensions"
    );
    let draft = draft_at(example)?;
    if dims.is_empty() {
        return merge(vec![draft], dims, &[Point::new()]);
    }
    let at = |point: &Point| {
        let mut shapes: Vec<_> = example.iter().map(|x| x.shape().to_vec()).collect();
        for (dim, &size) in dims.iter().zip(point) {
            dim.places.iter().for_each(|&(input, axis)| shapes[input][axis] = size);
        }
        let zeros =
            |(x, shape): (&Tensor, _)| x.device().scope(|| Tensor::full_as(shape, 0, x.dtype()));
        draft_at(&example.iter().zip(shapes).map(zeros).collect::<Result<Vec<_>>>()?)
    };
    let attempt = |probes: Probes| -> Result<(Vec<Draft>, Vec<Point>)> {
        let mut points = points(&probes);
        let mut drafts = points.iter().map(at).collect::<Result<Vec<_>>>()?;
        drafts[1..].iter().try_for_each(|other| expect_alike(&drafts[0], other))?;
        // A quotient such as `len / 64` moves only at a real size. The ops there may differ by
        // chance, as when it is a model's whole context, and then it shows nothing.
        let own = |(dim, it): (&Dim, &[usize; 4])| if dim.size > 1 { dim.size } else { it[3] };
        let real: Point = dims.iter().zip(&probes).map(own).collect();
        if !points.contains(&real)
            && let Ok(draft) = at(&real)
            && expect_alike(&drafts[0], &draft).is_ok()
        {
            drafts.push(draft);
            points.push(real);
        }
        Ok((drafts, points))
    };
    // A size may be more or less than the model takes, or equal to another in it by chance.
    let small = [[2, 3, 4, 9], [5, 6, 7, 8], [10, 11, 12, 16], [13, 14, 15, 17]];
    let near = |(dim, at): (&Dim, usize)| [1, 2, 3, 6].map(|more| dim.size + 7 * at + more);
    let first = attempt(small[..dims.len()].to_vec());
    let found = first.or_else(|error| {
        let others = [
            small[..dims.len()].iter().rev().copied().collect(),
            dims.iter().zip(0..).map(near).collect(),
        ];
        others.into_iter().find_map(|probes| attempt(probes).ok()).ok_or(error)
    });
    let names: Vec<_> = dims.iter().map(|dim| &dim.name).collect();
    // A number that fits no formula is not tried at other sizes, where it might only seem to fit.
    let merged = found.and_then(|(drafts, points)| merge(drafts, dims, &points));
    merged.map_err(|error| within(format_args!("{names:?} cannot be dynamic"), error))
}

fn power(term: usize, dim: usize) -> usize {
    term / 3usize.pow(dim as u32) % 3
}

/// The sizes for each trace. The last is the check.
fn points(probes: &Probes) -> Vec<Point> {
    let grid =
        |point| probes.iter().enumerate().map(|(dim, sizes)| sizes[power(point, dim)]).collect();
    (0..3usize.pow(probes.len() as u32))
        .map(grid)
        .chain([probes.iter().map(|sizes| sizes[3]).collect()])
        .collect()
}

impl Formula {
    /// The one that gives these values at the grid of [`points`], and at any points after it.
    fn fit(values: &[i64], points: &[Point]) -> Option<Self> {
        let grid = 3usize.pow(points[0].len() as u32);
        let mut terms: Vec<i128> = values[..grid].iter().map(|&it| it.into()).collect();
        for (dim, &least) in points[0].iter().enumerate() {
            let (apart, x) = (3usize.pow(dim as u32), least as i128);
            for at in (0..terms.len()).filter(|&at| power(at, dim) == 0) {
                let [a, b, c] = [0, 1, 2].map(|step| terms[at + step * apart]);
                let square = ((a - 2 * b + c) % 2 == 0).then_some((a - 2 * b + c) / 2)?;
                let linear = b - a - square * (2 * x + 1);
                terms[at] = a - (linear + square * x) * x;
                (terms[at + apart], terms[at + 2 * apart]) = (linear, square);
            }
        }
        let terms = terms.into_iter().map(|term| term.try_into().ok()).collect::<Option<_>>();
        let mut checks = points.iter().zip(values).skip(grid);
        terms.map(Self).filter(|it| checks.all(|(point, &value)| it.at(point) == Some(value)))
    }

    /// Its value, unless that overflows.
    fn at(&self, point: &[usize]) -> Option<i64> {
        self.0.iter().enumerate().try_fold(0i64, |sum, (term, &coefficient)| {
            let repeated = |(dim, &size): (usize, &usize)| repeat_n(size as i64, power(term, dim));
            let mut factors = point.iter().enumerate().flat_map(repeated);
            sum.checked_add(factors.try_fold(coefficient, i64::checked_mul)?)
        })
    }

    fn dimension(formula: Option<Self>, dims: &[Dim]) -> Dimension {
        let terms = formula.map_or(Vec::new(), |it| it.0);
        let only = |term: usize| {
            !terms.is_empty() && (0..terms.len()).all(|at| at == term || terms[at] == 0)
        };
        let named = |at: &usize| only(3usize.pow(*at as u32)) && terms[3usize.pow(*at as u32)] == 1;
        Dimension {
            value: only(0).then(|| terms[0]),
            name: (0..dims.len()).find(named).map(|at| dims[at].name.clone()),
        }
    }

    /// Nodes that compute it, as a vector of one, from the dimensions' `sizes`.
    fn emit(&self, draft: &mut Draft, sizes: &[Wire]) -> Wire {
        let number =
            |draft: &mut Draft, value: i64| draft.constant(vec![value.into()], DType::I64, &[1]);
        let mut terms = Vec::new();
        for (term, &coefficient) in self.0.iter().enumerate().filter(|it| *it.1 != 0) {
            let factor = (coefficient != 1 || term == 0).then(|| number(draft, coefficient));
            let powers = sizes
                .iter()
                .enumerate()
                .flat_map(|(dim, size)| vec![size.clone(); power(term, dim)]);
            terms.extend(powers.chain(factor).reduce(|a, b| draft.zip("Mul", &[&a, &b])));
        }
        terms
            .into_iter()
            .reduce(|a, b| draft.zip("Add", &[&a, &b]))
            .unwrap_or_else(|| number(draft, 0))
    }
}

fn same(a: &Scalar, b: &Scalar) -> bool {
    a.to_f64().to_bits() == b.to_f64().to_bits() && a.to_i64() == b.to_i64()
}

/// The shapes of the arguments and then the results.
fn ports(draft: &Draft) -> Vec<Vec<usize>> {
    draft.arguments.iter().chain(&draft.results).map(|it| it.shape.clone()).collect()
}

/// Checks that two drafts differ only in their numbers.
fn expect_alike(first: &Draft, other: &Draft) -> Result<()> {
    let outline = |draft: &Draft| {
        let numbers = Vec::from_iter(draft.numbers.iter().map(|it| it.0.shape.clone()));
        (numbers, draft.tensors.len(), Vec::from_iter(ports(draft).iter().map(Vec::len)))
    };
    if let Some((node, _)) = first.nodes.iter().zip(&other.nodes).find(|(a, b)| a != b) {
        let op = &node.op_type;
        bail!(Unsupported, "at another size the function runs other ops, from a {op} on");
    }
    let alike = first.nodes.len() == other.nodes.len() && outline(first) == outline(other);
    ensure!(alike, Unsupported, "at another size the function runs other ops");
    for (a, b) in first.tensors.iter().zip(&other.tensors).filter(|(a, _)| !a.2) {
        let equal = a.1.shape() == b.1.shape() && a.1.to_bytes()? == b.1.to_bytes()?;
        ensure!(equal, Unsupported, "a table made on the host changes with the size");
    }
    Ok(())
}

/// One draft from those at `points`, which are alike.
fn merge(
    mut drafts: Vec<Draft>,
    dims: &[Dim],
    points: &[Point],
) -> Result<(Draft, Vec<Vec<Dimension>>)> {
    let all: Vec<_> = drafts.iter().map(ports).collect();
    let dimension = |port: usize, dim: usize| {
        let sizes: Vec<_> = all.iter().map(|shapes| shapes[port][dim] as i64).collect();
        Formula::dimension(Formula::fit(&sizes, points), dims)
    };
    let shapes = all[0]
        .iter()
        .enumerate()
        .map(|(port, it)| (0..it.len()).map(|dim| dimension(port, dim)).collect());
    let shapes = shapes.collect();

    let mut varying = Vec::new();
    for (number, (wire, values)) in drafts[0].numbers.iter().enumerate() {
        let across = |at: usize| drafts.iter().map(move |draft| draft.numbers[number].1[at]);
        if (0..values.len()).any(|at| across(at).any(|it| !same(&it, &values[at]))) {
            let whole = |it: Scalar| (it.to_f64().fract() == 0.0).then(|| it.to_i64());
            let fit =
                |at| Formula::fit(&across(at).map(whole).collect::<Option<Vec<_>>>()?, points);
            let Some(formulas) = (0..values.len()).map(fit).collect::<Option<Vec<_>>>() else {
                bail!(
                    Unsupported,
                    "a number in the function is not a sum of products of the sizes"
                );
            };
            varying.push((wire.clone(), formulas));
        }
    }
    let mut draft = drafts.swap_remove(0);
    substitute(&mut draft, dims, varying);
    Ok((draft, shapes))
}

/// Puts nodes that compute these numbers in place of the constants.
fn substitute(draft: &mut Draft, dims: &[Dim], varying: Vec<(Wire, Vec<Formula>)>) {
    let mut body = std::mem::take(&mut draft.nodes);
    let size = |dim: &Dim| {
        let (input, axis) = (draft.arguments[dim.places[0].0].clone(), dim.places[0].1 as i64);
        let bounds = [Attribute::int("start", axis), Attribute::int("end", axis + 1)];
        draft.node("Shape", &[&input], &bounds, &[(DType::I64, &[1])]).remove(0)
    };
    let sizes: Vec<Wire> = dims.iter().map(size).collect();
    let (mut parts, mut vectors, mut renamed) = (BTreeMap::new(), BTreeMap::new(), BTreeMap::new());
    for (wire, formulas) in varying {
        let vector = vectors.entry(formulas.clone()).or_insert_with(|| {
            let part = |it: &Formula| {
                parts.entry(it.clone()).or_insert_with(|| it.emit(draft, &sizes)).clone()
            };
            match &formulas.iter().map(part).collect::<Vec<_>>()[..] {
                [only] => only.clone(),
                all => draft.concat(all, 0),
            }
        });
        let shaped = draft.reshape(vector, &wire.shape);
        renamed.insert(wire.name, draft.cast(&shaped, wire.dtype).name);
    }
    let names = body.iter_mut().flat_map(|node| &mut node.input);
    for name in names.chain(draft.results.iter_mut().map(|result| &mut result.name)) {
        renamed.get(name).inspect(|new| name.clone_from(new));
    }
    draft.nodes.append(&mut body);
}
