//! Lowering for one target: each named op that it declines gives way to its definition.
//!
//! Definitions are written once, in the core's tensor ops, where eager mode and higher-order
//! gradients use them too. They come here as graphs.

use alloc::vec::Vec;

use rushlight_kernel::Op;

use crate::{Graph, Node, ValueId, ValueSource};

impl Graph {
    /// Replaces each named op that the target does not `take` by the graph that `define` gives.
    /// That graph has an input for each of the node's, seen as the node sees it, and results that
    /// are laid out as the node's outputs.
    pub fn lower<E>(
        &mut self,
        takes: &dyn Fn(&Self, &Node) -> bool,
        define: &mut dyn FnMut(&Self, &Node) -> Result<Self, E>,
    ) -> Result<(), E> {
        // What readers now find in place of each value: itself, or a result of a definition.
        let mut renamed: Vec<ValueId> = (0..self.values.len()).collect();
        for mut node in core::mem::take(&mut self.nodes) {
            for input in &mut node.inputs {
                input.value = renamed[input.value];
            }
            let is_declined = matches!(node.op(), Some(Op::Named(_))) && !takes(self, &node);
            if !is_declined {
                self.nodes.push(node);
                continue;
            }
            let mut definition = define(self, &node)?;
            // A definition may use other named ops.
            definition.lower(takes, define)?;
            let results = self.inline(definition, &node);
            for (output, result) in node.outputs.iter().zip(results) {
                renamed[output.value] = result;
            }
        }
        // The checks of definitions read new values.
        renamed.extend(renamed.len()..self.values.len());
        for view in self.escaping_mut() {
            view.value = renamed[view.value];
        }
        Ok(())
    }

    /// Appends the nodes of `definition` in place of `node`, and returns the results' values.
    fn inline(&mut self, definition: Self, node: &Node) -> Vec<ValueId> {
        // For each value of the definition, the one that it becomes in this graph.
        let mut outer = Vec::with_capacity(definition.values.len());
        for value in definition.values {
            outer.push(match value.source {
                ValueSource::Input(number) => node.inputs[number].value,
                source => self.add_value(source, value.spec, value.device).value,
            });
        }
        for mut inner in definition.nodes {
            for view in inner.inputs.iter_mut().chain(&mut inner.outputs) {
                view.value = outer[view.value];
            }
            self.nodes.push(Node { site: node.site, recomputed: node.recomputed, ..inner });
        }
        for mut check in definition.checks {
            check.value = outer[check.value];
            self.checks.push(check);
        }
        definition.results.iter().map(|result| outer[result.value]).collect()
    }
}
