//! A compiled function's plans, as text and as a diagram.

use alloc::collections::BTreeMap;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::fmt;

use rushlight_graph::{Graph, ValueSource, View};

use super::Compiled;
use super::capture::Capture;
use super::run::Prepared;
use crate::inspect::Diagram;
use crate::trace::Origin;

impl<Signature, F> Compiled<Signature, F> {
    /// The kernels of the plan that ran last, and what each reads. It is empty before any call.
    pub fn diagram(&self) -> Diagram {
        let latest = self.plans.kept().into_iter().next();
        let drawn =
            |capture: Arc<Capture>| Some(diagram(capture.shown()?.plan.graph(), &capture.origins));
        latest.and_then(drawn).unwrap_or_default()
    }
}

impl Capture {
    /// The plan that its calls now run.
    fn shown(&self) -> Option<Arc<Prepared>> {
        self.plans.iter().rev().find_map(|plan| plan.lock().clone())
    }
}

fn diagram(graph: &Graph, origins: &[Origin]) -> Diagram {
    let mut diagram = Diagram::default();
    let mut steps = BTreeMap::new();
    for node in &graph.nodes {
        let step = |view: &View| {
            let value = &graph.values[view.value];
            let name = match value.source {
                ValueSource::Input(input) if matches!(origins[input], Origin::Variable(_)) => {
                    "variable"
                }
                ValueSource::Input(_) => "argument",
                _ => "constant",
            };
            *steps
                .entry(view.value)
                .or_insert_with(|| diagram.add(name, [&value.spec], Vec::new(), None))
        };
        let inputs = node.inputs.iter().map(step).collect();
        let outputs = node.outputs.iter().map(|view| &view.spec);
        let step = diagram.add(node.name(), outputs, inputs, node.site);
        steps.extend(node.outputs.iter().map(|view| (view.value, step)));
    }
    diagram
}

impl<Signature, F> fmt::Display for Compiled<Signature, F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let kept = self.plans.kept();
        kept.iter().filter_map(|capture| capture.shown()).try_for_each(|shown| shown.plan.fmt(f))
    }
}

impl<Signature, F> fmt::Debug for Compiled<Signature, F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Compiled({} plans)", self.plans.kept().len())
    }
}
