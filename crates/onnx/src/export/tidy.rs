//! A draft spells everything out, so as to be the same at any size. Once all sizes have been seen,
//! what does nothing at any of them can go.

use std::collections::{HashMap, HashSet};

use prost::Message;
use rushlight::{DType, Scalar};

use super::draft::{Draft, Wire};
use crate::proto::{Attribute, Node};

/// For each wire, and each of its dimensions: the size in each sample.
pub(super) type Shapes = HashMap<String, Vec<Vec<i128>>>;

/// Has readers go round nodes that change nothing, and folds views into the operators that can
/// take them. Where the function `can_fail`, reshapes stay, since they check sizes.
pub(super) fn skip_idle_nodes(draft: &mut Draft, shapes: &Shapes, can_fail: bool) {
    let is_negative =
        |number: &&(Wire, Vec<Scalar>)| number.1.iter().any(|value| value.to_f64() < 0.0);
    let negative = draft.numbers.iter().filter(is_negative);
    let negative: HashSet<String> = negative.map(|number| number.0.name.clone()).collect();
    let mut renamed = HashMap::new();
    let mut makers = HashMap::<String, Node>::new();
    for mut node in std::mem::take(&mut draft.nodes) {
        rename(&mut node.input, &renamed);
        let maker = |name: &String, op: &str| makers.get(name).filter(|maker| maker.op_type == op);
        let mut may_be_idle = false;
        match &node.op_type[..] {
            "Reshape" if !can_fail => {
                if let Some(earlier) = maker(&node.input[0], "Reshape") {
                    node.input[0] = earlier.input[0].clone();
                }
                may_be_idle = true;
            }
            "Expand" | "Pad" => may_be_idle = true,
            "Slice" => may_be_idle = !negative.contains(&node.input[4]),
            // A linear layer's weight is used as it is stored.
            "Gemm" => {
                if let Some(transpose) = maker(&node.input[1], "Transpose") {
                    node.input[1] = transpose.input[0].clone();
                    node.attribute.push(Attribute::int("transB", 1));
                }
            }
            "GatherElements" => {
                if let Some(expand) = maker(&node.input[1], "Expand") {
                    gather_whole_slices(draft, &mut node, &expand.input[0], shapes);
                }
            }
            _ => {}
        }
        if may_be_idle && shapes[&node.input[0]] == shapes[&node.output[0]] {
            renamed.insert(node.output[0].clone(), node.input[0].clone());
        }
        makers.insert(node.output[0].clone(), node.clone());
        draft.nodes.push(node);
    }
    rename(draft.results.iter_mut().map(|result| &mut result.name), &renamed);
}

/// Makes `node` a plain `Gather`, if its `index` before broadcasting runs along its axis alone.
fn gather_whole_slices(draft: &mut Draft, node: &mut Node, index: &str, shapes: &Shapes) {
    let axis = node.attribute[0].i.unwrap_or(0) as usize;
    let own = &shapes[index];
    let result = &shapes[&node.output[0]];
    let fits = |dim: usize| {
        if dim == axis { own[dim] == result[dim] } else { own[dim].iter().all(|&size| size == 1) }
    };
    if own.len() == result.len() && (0..own.len()).all(fits) {
        let index = Wire { name: index.into(), dtype: DType::I64, shape: Vec::new() };
        let flat = draft.constant(vec![(-1).into()], DType::I64, &[1]);
        node.input[1] = draft.op("Reshape", &[&index, &flat], &[], &[]).name;
        node.op_type = "Gather".into();
    }
}

/// Keeps one of each set of equal numbers, and of nodes that do the same to the same.
pub(super) fn share(draft: &mut Draft) {
    let mut renamed = HashMap::new();
    let mut numbers = HashMap::new();
    let mut nodes = HashMap::new();
    for (wire, values) in &draft.numbers {
        let bits =
            Vec::from_iter(values.iter().map(|value| (value.to_f64().to_bits(), value.to_i64())));
        let first = numbers.entry((wire.dtype, &wire.shape, bits)).or_insert(&wire.name);
        renamed.insert(wire.name.clone(), (*first).clone());
    }
    for node in &mut draft.nodes {
        rename(&mut node.input, &renamed);
        let settings = Vec::from_iter(node.attribute.iter().map(Message::encode_to_vec));
        let work = (node.op_type.clone(), node.input.clone(), settings, node.output.len());
        let first = nodes.entry(work).or_insert_with(|| node.output.clone());
        renamed.extend(node.output.iter().cloned().zip(first.iter().cloned()));
    }
    rename(draft.results.iter_mut().map(|result| &mut result.name), &renamed);
    prune(draft);
}

/// Drops the nodes that no result needs.
pub(super) fn prune(draft: &mut Draft) {
    let mut live: HashSet<String> =
        draft.results.iter().map(|result| result.name.clone()).collect();
    let mut kept = Vec::new();
    for node in std::mem::take(&mut draft.nodes).into_iter().rev() {
        if node.output.iter().any(|name| live.contains(name)) {
            live.extend(node.input.iter().cloned());
            kept.push(node);
        }
    }
    draft.nodes = kept.into_iter().rev().collect();
}

fn rename<'a>(names: impl IntoIterator<Item = &'a mut String>, renamed: &HashMap<String, String>) {
    for name in names {
        if let Some(new) = renamed.get(name) {
            name.clone_from(new);
        }
    }
}
