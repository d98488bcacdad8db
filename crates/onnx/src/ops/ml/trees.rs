//! The operators of tree ensembles, and their two ways to write a [`Forest`] as attributes.

use std::collections::HashMap;

use rushlight::{DType, Result, Tensor};

use super::forest::{Aggregate, Branch, Forest, Test};
use super::{TRANSFORMS, as_rows, classified, labels, transformed};
use crate::Value;
use crate::error::{bail, ensure};
use crate::ops::{Call, Operator, many, plain, same};

/// Each test's name, in the order of their numbers, and whether it passes a value that is less than
/// its threshold, equal, greater, or NaN.
const TESTS: [(&str, [bool; 4]); 6] = [
    ("BRANCH_LEQ", [true, true, false, false]),
    ("BRANCH_LT", [true, false, false, false]),
    ("BRANCH_GTE", [false, true, true, false]),
    ("BRANCH_GT", [false, false, true, false]),
    ("BRANCH_EQ", [false, true, false, false]),
    ("BRANCH_NEQ", [true, false, true, true]),
];

pub(in crate::ops) const OPERATORS: &[Operator] = &[
    plain("ai.onnx.ml.TreeEnsembleRegressor", |n| {
        let ensemble = n.prepared(|| {
            let aggregate =
                match n.choice("aggregate_function", &["SUM", "AVERAGE", "MIN", "MAX"])? {
                    "SUM" => Aggregate::Sum,
                    "AVERAGE" => Aggregate::Average,
                    "MIN" => Aggregate::Min,
                    _ => Aggregate::Max,
                };
            let votes = ["target_treeids", "target_nodeids", "target_ids"];
            let weights = reals(n, "target_weights", "target_weights_as_tensor")?;
            Ensemble::new(n, by_ids(n, votes, &weights, n.count("n_targets", None)?, aggregate)?)
        })?;
        transformed(&ensemble.scores(n, DType::F32)?, n.choice("post_transform", &TRANSFORMS)?)
    }),
    many("ai.onnx.ml.TreeEnsembleClassifier", classify),
    same("ai.onnx.ml.TreeEnsemble", |n| {
        let scores = n.prepared(|| Ensemble::new(n, by_places(n)?))?.scores(n, n.x(0)?.dtype())?;
        transformed(&scores, numbered(&TRANSFORMS, "post_transform", n.int("post_transform", 0))?)
    }),
];

/// A forest, and what every call would otherwise work out again.
struct Ensemble {
    forest: Forest,
    features: usize,
    /// What is added to each target's score.
    base: Vec<f64>,
    has_negative_votes: bool,
}

impl Ensemble {
    fn new(n: &Call, forest: Forest) -> Result<Self> {
        let mut base = reals(n, "base_values", "base_values_as_tensor")?;
        // Two classes with one score may have a base each, of which the second counts.
        if forest.targets == 1 {
            base = Vec::from_iter(base.pop());
        }
        let fits = base.is_empty() || base.len() == forest.targets;
        ensure!(fits, Format, "{} base_values for {} targets", base.len(), forest.targets);
        let has_negative_votes = forest.leaves.iter().flatten().any(|vote| vote.1 < 0.0);
        Ok(Self {
            features: forest.features(),
            forest: forest.checked()?,
            base,
            has_negative_votes,
        })
    }

    fn scores(&self, n: &Call, dtype: DType) -> Result<Tensor> {
        let x = as_rows(&n.x(0)?)?;
        let ([count, width], needed) = (x.sizes()?, self.features.max(1));
        ensure!(width >= needed, Shape, "the trees need {needed} features, not {width}");
        let mut scores = self.forest.predict(&x.to_vec::<f64>()?, width)?;
        scores.iter_mut().zip(self.base.iter().cycle()).for_each(|(score, base)| *score += base);
        // The host converts, since a device may lack f64.
        let shape = [count, self.forest.targets];
        rushlight::Device::cpu()
            .scope(|| Tensor::from_slice(&scores, shape)?.to(dtype))?
            .to(n.device)
    }
}

fn classify(n: &Call) -> Result<Vec<Value>> {
    let labels = labels::of_classes(n, "classlabels_int64s")?;
    let classes = labels.array()?.0.numel();
    let ensemble = n.prepared(|| {
        let votes = ["class_treeids", "class_nodeids", "class_ids"];
        let weights = reals(n, "class_weights", "class_weights_as_tensor")?;
        let mut forest = by_ids(n, votes, &weights, classes, Aggregate::Sum)?;
        let ids = n.ints("class_ids").unwrap_or_default();
        // If two classes have votes for only one, those are the score of the second.
        if classes == 2 && ids.iter().all(|id| *id == ids[0]) {
            forest.leaves.iter_mut().flatten().for_each(|vote| vote.0 = 0);
            forest.targets = 1;
        }
        Ensemble::new(n, forest)
    })?;
    let scores = ensemble.scores(n, DType::F32)?;
    let transform = n.choice("post_transform", &TRANSFORMS)?;
    if ensemble.forest.targets == classes {
        return classified(&labels, &scores, transformed(&scores, transform)?);
    }
    // With no negative vote the score counts as a probability, and otherwise as a margin.
    let margins = Tensor::cat(&[&scores.neg(), &scores], 1)?;
    let both = if ensemble.has_negative_votes {
        margins.clone()
    } else {
        Tensor::cat(&[&scores.rsub(1)?, &scores], 1)?
    };
    classified(
        &labels,
        &both,
        if transform == "LOGISTIC" { margins.sigmoid() } else { both.clone() },
    )
}

/// Floats that are a list, or a tensor if they need more precision.
fn reals(n: &Call, list: &'static str, tensor: &'static str) -> Result<Vec<f64>> {
    match n.stored(tensor) {
        Some(stored) => stored.tensor()?.to_vec(),
        None => Ok(n.floats(list).unwrap_or_default().iter().map(|&x| x.into()).collect()),
    }
}

/// Lists that must each have `len` items.
fn columns<'a, const N: usize>(
    n: &Call<'a>,
    names: [&'static str; N],
    len: usize,
) -> Result<[&'a [i64]; N]> {
    let lists = names.map(|name| n.ints(name).unwrap_or_default());
    for (name, list) in names.iter().zip(lists) {
        ensure!(list.len() == len, Format, "{name} has {} items, not {len}", list.len());
    }
    Ok(lists)
}

fn numbered<T: Copy>(choices: &[T], name: &str, number: i64) -> Result<T> {
    match choices.get(number as usize) {
        Some(&choice) => Ok(choice),
        None => bail!(Unsupported, "{name} cannot be {number}"),
    }
}

fn missing_passes(n: &Call, node: usize) -> bool {
    let flags = n.ints("nodes_missing_value_tracks_true").unwrap_or_default();
    flags.get(node).is_some_and(|&flag| flag != 0)
}

/// The older form, in which a node is known by its tree's id and its own.
fn by_ids(
    n: &Call,
    votes: [&'static str; 3],
    weights: &[f64],
    targets: usize,
    aggregate: Aggregate,
) -> Result<Forest> {
    let modes = n.strings("nodes_modes").unwrap_or_default();
    let thresholds = reals(n, "nodes_values", "nodes_values_as_tensor")?;
    ensure!(
        thresholds.len() == modes.len(),
        Format,
        "nodes_values and nodes_modes differ in length"
    );
    let names = [
        "nodes_treeids",
        "nodes_nodeids",
        "nodes_featureids",
        "nodes_falsenodeids",
        "nodes_truenodeids",
    ];
    let [trees, ids, features, if_false, if_true] = columns(n, names, modes.len())?;
    let (leaves, branches): (Vec<_>, Vec<_>) =
        (0..modes.len()).partition(|&row| modes[row] == "LEAF");
    let numbers: HashMap<_, _> =
        branches.iter().chain(&leaves).map(|&row| (trees[row], ids[row])).zip(0..).collect();
    ensure!(numbers.len() == modes.len(), Format, "a tree has two nodes of one id");
    let number = |tree: i64, id: i64| match numbers.get(&(tree, id)) {
        Some(&number) => Ok::<usize, rushlight::Error>(number),
        None => bail!(Format, "tree {tree} has no node {id}"),
    };
    let branch = |&row: &usize| {
        let Some(&(_, passes)) = TESTS.iter().find(|test| test.0 == modes[row]) else {
            bail!(Unsupported, "the mode {:?} is not supported", modes[row]);
        };
        Ok(Branch {
            feature: features[row] as usize,
            test: Test::Order(passes),
            threshold: thresholds[row],
            missing_passes: missing_passes(n, row),
            next: [number(trees[row], if_false[row])?, number(trees[row], if_true[row])?],
        })
    };
    // A tree's root is listed first.
    let starts = (0..modes.len()).filter(|&row| row == 0 || trees[row] != trees[row - 1]);
    let mut forest = Forest {
        roots: starts.map(|row| number(trees[row], ids[row])).collect::<Result<_>>()?,
        branches: branches.iter().map(branch).collect::<Result<_>>()?,
        leaves: vec![Vec::new(); leaves.len()],
        members: Vec::new(),
        targets,
        aggregate,
    };
    let [trees, ids, voted] = columns(n, votes, weights.len())?;
    for (row, &weight) in weights.iter().enumerate() {
        // Old converters give weights to branches too, which no walk ends in.
        if let Some(leaf) = number(trees[row], ids[row])?.checked_sub(branches.len()) {
            forest.leaves[leaf].push((voted[row] as usize, weight));
        }
    }
    Ok(forest)
}

/// The form of version 5, in which branches and leaves are known by their places in two lists.
fn by_places(n: &Call) -> Result<Forest> {
    let modes = reals(n, "", "nodes_modes")?;
    let thresholds = reals(n, "", "nodes_splits")?;
    let count = modes.len();
    ensure!(thresholds.len() == count, Format, "nodes_splits and nodes_modes differ in length");
    let names = [
        "nodes_featureids",
        "nodes_falsenodeids",
        "nodes_falseleafs",
        "nodes_truenodeids",
        "nodes_trueleafs",
    ];
    let [features, if_false, false_is_leaf, if_true, true_is_leaf] = columns(n, names, count)?;
    let number = |place: i64, is_leaf: i64| match place as usize {
        place if is_leaf != 0 => place.saturating_add(count),
        place if place < count => place,
        _ => usize::MAX,
    };
    // A NaN ends each set.
    let members = reals(n, "", "membership_values")?;
    let mut start = 0;
    let branch = |row: usize| {
        let test = if modes[row] as usize == TESTS.len() {
            let rest = members.get(start..).unwrap_or_default();
            let Some(len) = rest.iter().position(|x| x.is_nan()) else {
                bail!(Format, "membership_values has too few sets");
            };
            let set = start..start + len;
            start = set.end + 1;
            Test::Member(Box::new(set))
        } else {
            Test::Order(numbered(&TESTS, "a mode", modes[row] as i64)?.1)
        };
        Ok(Branch {
            feature: features[row] as usize,
            test,
            threshold: thresholds[row],
            missing_passes: missing_passes(n, row),
            next: [
                number(if_false[row], false_is_leaf[row]),
                number(if_true[row], true_is_leaf[row]),
            ],
        })
    };
    let branches = (0..count).map(branch).collect::<Result<_>>()?;
    let weights = reals(n, "", "leaf_weights")?;
    let [voted] = columns(n, ["leaf_targetids"], weights.len())?;
    let aggregates = [Aggregate::Average, Aggregate::Sum, Aggregate::Min, Aggregate::Max];
    Ok(Forest {
        roots: n
            .ints("tree_roots")
            .unwrap_or_default()
            .iter()
            .map(|&root| number(root, 0))
            .collect(),
        branches,
        leaves: voted
            .iter()
            .zip(weights)
            .map(|(&target, weight)| vec![(target as usize, weight)])
            .collect(),
        members,
        targets: n.count("n_targets", None)?,
        aggregate: numbered(&aggregates, "aggregate_function", n.int("aggregate_function", 1))?,
    })
}
