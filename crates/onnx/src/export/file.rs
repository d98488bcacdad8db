//! From a finished draft to files.

use std::collections::HashSet;
use std::path::Path;

use rushlight::{Device, Result, Tensor, io};

use super::draft::{Draft, Wire};
use super::{ExportOptions, weights};
use crate::error::ensure;
use crate::{ElementType, proto, wire};

pub(super) fn entry(key: &str, value: impl ToString) -> proto::Entry {
    proto::Entry { key: key.into(), value: value.to_string() }
}

/// `names` and `shapes` are those of the arguments and then the results.
pub(super) fn write(
    path: &Path,
    mut draft: Draft,
    names: Vec<String>,
    shapes: Vec<Vec<proto::Dimension>>,
    options: &ExportOptions,
) -> Result<()> {
    let mut taken = HashSet::new();
    for name in names.iter().chain(draft.tensors.iter().map(|tensor| &tensor.0)) {
        ensure!(
            !name.is_empty() && taken.insert(name),
            Argument,
            "the name {name:?} is empty or used twice"
        );
    }
    let results = draft.results.clone();
    let output_names = &names[draft.arguments.len()..];
    for (result, name) in results.iter().zip(output_names) {
        draft.zip("Identity", &[result]);
        draft.nodes.last_mut().expect("that node").output = vec![name.clone()];
    }
    let nodes = std::mem::take(&mut draft.nodes);
    let live: HashSet<String> = nodes.iter().flat_map(|node| node.input.clone()).collect();

    let mut initializer = Vec::new();
    for (Wire { name, dtype, shape }, values) in &draft.numbers {
        if !live.contains(name) {
            continue;
        }
        let tensor = Device::cpu().scope(|| {
            if dtype.is_floating_point() {
                Tensor::from_slice(
                    &Vec::from_iter(values.iter().map(|value| value.to_f64())),
                    shape,
                )
            } else {
                Tensor::from_slice(
                    &Vec::from_iter(values.iter().map(|value| value.to_i64())),
                    shape,
                )
            }
        });
        initializer.push(wire::write(&tensor?.to(*dtype)?.into(), name)?);
    }
    draft.tensors.retain(|tensor| live.contains(&tensor.0));
    let weights = weights::place(path, &draft.tensors, options.external_data)?;

    let info = |((wire, name), dim): ((&Wire, String), _)| {
        let elem_type = ElementType::from(wire.dtype) as i32;
        let shape = Some(proto::Shape { dim });
        let kind = proto::Type {
            tensor: Some(proto::TensorType { elem_type, shape }),
            ..Default::default()
        };
        proto::ValueInfo { name, kind: Some(kind) }
    };
    let mut input: Vec<_> =
        draft.arguments.iter().chain(&results).zip(names).zip(shapes).map(info).collect();
    let output = input.split_off(draft.arguments.len());
    let graph = proto::Graph {
        node: nodes,
        name: "main".into(),
        initializer,
        input,
        output,
        ..Default::default()
    };
    let model = proto::Model {
        // The oldest that has the opset, for the sake of older runtimes.
        ir_version: [8, 9, 9, 10, 10, 11][draft.opset as usize - 18],
        producer_name: "rushlight".into(),
        producer_version: env!("CARGO_PKG_VERSION").into(),
        graph: None,
        opset_import: vec![proto::OperatorSet {
            domain: String::new(),
            version: draft.opset.into(),
        }],
        metadata_props: options.metadata.iter().map(|(key, value)| entry(key, value)).collect(),
        functions: Vec::new(),
    };
    io::write_atomically(path, |out| weights::write_model(out, &model, &graph, &weights))
}
