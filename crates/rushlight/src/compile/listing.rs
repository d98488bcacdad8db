//! A compiled function's plans, as text and as a diagram.

use alloc::collections::BTreeMap;
use alloc::vec::Vec;
use core::fmt;

use super::graph::{Graph, Source, View};
use super::memory::Kind;
use super::{Compiled, Plan};
use crate::inspect::Diagram;

impl<Signature, F> Compiled<Signature, F> {
    /// The kernels of the plan that ran last, and what each reads. It is empty before any call.
    pub fn diagram(&self) -> Diagram {
        self.plans.kept.lock().first().map(|plan| diagram(&plan.graph)).unwrap_or_default()
    }
}

fn diagram(graph: &Graph) -> Diagram {
    let (mut diagram, mut steps) = (Diagram::default(), BTreeMap::new());
    for node in &graph.nodes {
        let step = |view: &View| {
            let value = &graph.values[view.value];
            let name = match value.source {
                Source::Argument(_) => "argument",
                Source::Variable(_) => "variable",
                _ => "constant",
            };
            *steps
                .entry(view.value)
                .or_insert_with(|| diagram.add(name, [&value.spec], Vec::new(), None))
        };
        let inputs = node.inputs.iter().map(step).collect();
        let step = diagram.add(
            node.op.name(),
            node.outputs.iter().map(|view| &view.spec),
            inputs,
            node.site,
        );
        steps.extend(node.outputs.iter().map(|view| (view.value, step)));
    }
    diagram
}

impl<Signature, F> fmt::Display for Compiled<Signature, F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.plans.kept.lock().iter().try_for_each(|plan| plan.fmt(f))
    }
}

impl<Signature, F> fmt::Debug for Compiled<Signature, F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Compiled({} plans)", self.plans.kept.lock().len())
    }
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let scratch = self.memory.slots.iter().filter(|slot| matches!(slot.kind, Kind::Scratch));
        let bytes: usize = scratch.map(|slot| slot.bytes).sum();
        writeln!(f, "plan of {} kernels and {bytes} bytes of scratch", self.graph.nodes.len())?;
        for node in &self.graph.nodes {
            let list = |f: &mut fmt::Formatter<'_>, views: &[View]| {
                views.iter().try_for_each(|view| {
                    write!(
                        f,
                        " %{}:{}{:?}",
                        self.memory.slot(view),
                        view.spec.dtype,
                        view.spec.layout.shape
                    )
                })
            };
            write!(f, "  {}", node.op.name())?;
            list(f, &node.inputs)?;
            f.write_str(" ->")?;
            list(f, &node.outputs)?;
            if let Some(map) = node.map().filter(|map| f.alternate() && !map.is_identity()) {
                write!(f, " {{ {} }}", map.program)?;
            }
            match node.site {
                Some(site) => writeln!(f, "  ({site} at {})", site.location)?,
                None => writeln!(f)?,
            }
        }
        Ok(())
    }
}
