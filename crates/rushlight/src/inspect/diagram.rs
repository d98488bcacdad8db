//! Graphs to look at: the way back from a tensor, or the kernels of a compiled function.

use alloc::collections::BTreeMap;
use alloc::format;
use alloc::string::{String, ToString};
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::fmt::{self, Write};

use rushlight_kernel::Spec;

use crate::Tensor;
use crate::context::Site;

/// Steps and the earlier steps that each reads. It prints as a numbered list.
#[derive(Clone, Debug, Default)]
pub struct Diagram {
    steps: Vec<DiagramNode>,
}

#[derive(Clone, Debug)]
struct DiagramNode {
    label: String,
    inputs: Vec<usize>,
    site: Option<Site>,
}

impl Diagram {
    /// Adds a step and returns its number.
    pub(crate) fn add<'a>(
        &mut self,
        name: &str,
        outputs: impl IntoIterator<Item = &'a Spec>,
        inputs: Vec<usize>,
        site: Option<Site>,
    ) -> usize {
        let mut label = name.to_string();
        label.extend(
            outputs.into_iter().map(|spec| format!(" {}{:?}", spec.dtype, spec.layout.shape)),
        );
        self.steps.push(DiagramNode { label, inputs, site });
        self.steps.len() - 1
    }

    /// The graph in Graphviz's language: `dot -Tsvg` draws it.
    pub fn to_dot(&self) -> String {
        let mut dot = String::from("digraph {\n  node [shape=box, fontname=monospace];\n");
        let quoted =
            |text: String| text.replace('\\', "\\\\").replace('"', "\\\"").replace('&', "&amp;");
        for (number, DiagramNode { label, inputs, site }) in self.steps.iter().enumerate() {
            let line = site.map(|site| format!("\\n{}", quoted(site.location.to_string())));
            let _ = writeln!(dot, "  {number} [label=\"{label}{}\"];", line.unwrap_or_default());
            dot.extend(inputs.iter().map(|input| format!("  {input} -> {number};\n")));
        }
        dot + "}\n"
    }
}

impl fmt::Display for Diagram {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (number, DiagramNode { label, inputs, site }) in self.steps.iter().enumerate() {
            write!(f, "%{number} = {label}{}", if inputs.is_empty() { "" } else { " from" })?;
            inputs.iter().try_for_each(|input| write!(f, " %{input}"))?;
            site.iter().try_for_each(|site| write!(f, "  (at {})", site.location))?;
            writeln!(f)?;
        }
        Ok(())
    }
}

impl Tensor {
    /// The steps that a backward pass from this tensor would go through, and the lines that made
    /// them. It is empty if the tensor has no gradient.
    pub fn diagram(&self) -> Diagram {
        let mut diagram = Diagram::default();
        let mut numbers = BTreeMap::new();
        for node in crate::autograd::nodes_behind(self.edge(), |_| false) {
            let inputs = node
                .inputs
                .iter()
                .flatten()
                .map(|edge| numbers[&Arc::as_ptr(&edge.node)])
                .collect();
            let name = match node.site {
                Some(site) if !node.inputs.is_empty() => site.op,
                _ => "leaf",
            };
            numbers.insert(
                Arc::as_ptr(node),
                diagram.add(name, node.outputs.lock().iter(), inputs, node.site),
            );
        }
        diagram
    }
}
