//! A first look at a model. It reads no weights and inlines nothing, and so refuses quickly.

use std::collections::{BTreeSet, HashMap};

use rushlight::Result;

use super::load::Functions;
use crate::error::ensure;
use crate::{ops, proto};

/// How deep graphs and function calls may nest.
pub(crate) const MAX_NESTING: usize = 30;
/// The most nodes, and the most bytes in them, once functions are inlined.
pub(super) const MAX_NODES: usize = 1_000_000;
const MAX_BYTES: usize = i32::MAX as usize;
/// The most operator sets that are named around any one node.
const MAX_OPSETS: usize = 1000;

/// Checks the limits, and names every operator that is not supported.
pub(super) fn check(
    main: &proto::Graph,
    opsets: &[proto::OperatorSet],
    functions: &Functions,
) -> Result<()> {
    ensure!(!opsets.is_empty(), Format, "it is truncated or damaged: it names no operator set");
    let mut survey = Survey { functions, unsupported: BTreeSet::new(), sizes: HashMap::new() };
    survey.measure(&main.node, opsets, 0)?;
    let names = Vec::from_iter(survey.unsupported);
    ensure!(names.is_empty(), Unsupported, "unsupported operators: {}", names.join(", "));
    Ok(())
}

pub(super) fn version(opsets: &[proto::OperatorSet], domain: &str) -> Option<i64> {
    let standard = |domain: &str| matches!(domain, "" | "ai.onnx");
    let same = |set: &&proto::OperatorSet| {
        set.domain == domain || standard(&set.domain) && standard(domain)
    };
    opsets.iter().find(same).map(|set| set.version)
}

pub(super) fn function<'a>(
    functions: &Functions<'a>,
    node: &proto::Node,
) -> Option<&'a proto::Function> {
    functions.get(&(&*node.domain, &*node.op_type, &*node.overload)).copied()
}

struct Survey<'a, 'b> {
    functions: &'b Functions<'a>,
    unsupported: BTreeSet<String>,
    /// The nodes and bytes that each function comes to.
    sizes: HashMap<*const proto::Function, [usize; 2]>,
}

impl Survey<'_, '_> {
    fn measure(
        &mut self,
        nodes: &[proto::Node],
        opsets: &[proto::OperatorSet],
        depth: usize,
    ) -> Result<[usize; 2]> {
        ensure!(
            depth <= MAX_NESTING,
            Format,
            "graphs or functions are nested more than {MAX_NESTING} deep, or a function calls itself"
        );
        ensure!(
            opsets.len() <= MAX_OPSETS,
            Format,
            "it names more than {MAX_OPSETS} operator sets"
        );
        let mut total = [0, 0];
        for node in nodes {
            let mut parts = vec![[1, prost::Message::encoded_len(node)]];
            for graph in node.attribute.iter().filter_map(|attribute| attribute.g.as_ref()) {
                parts.push([self.measure(&graph.node, opsets, depth + 1)?[0], 0]);
            }
            if let Some(function) = function(self.functions, node) {
                let key = std::ptr::from_ref(function);
                if !self.sizes.contains_key(&key) {
                    let opsets = [&function.opset_import[..], opsets].concat();
                    let size = self.measure(&function.node, &opsets, depth + 1)?;
                    self.sizes.insert(key, size);
                }
                parts.push(self.sizes[&key]);
            } else if let Err(name) =
                ops::find(&node.domain, &node.op_type, version(opsets, &node.domain))
            {
                self.unsupported.insert(name);
            }
            total = parts
                .iter()
                .fold(total, |all, part| [0, 1].map(|i| usize::saturating_add(all[i], part[i])));
            ensure!(total[0] <= MAX_NODES, Unsupported, "it comes to more than {MAX_NODES} nodes");
            ensure!(total[1] <= MAX_BYTES, Unsupported, "its nodes come to more than 2 GB");
        }
        Ok(total)
    }
}
