//! A compiled function as text: a line for each kernel of each plan.

use core::fmt;

use super::graph::View;
use super::memory::Kind;
use super::{Compiled, Plan};

impl<Signature, F> fmt::Display for Compiled<Signature, F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.plans.0.lock().iter().try_for_each(|plan| plan.fmt(f))
    }
}

impl<Signature, F> fmt::Debug for Compiled<Signature, F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Compiled({} plans)", self.plans.0.lock().len())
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
