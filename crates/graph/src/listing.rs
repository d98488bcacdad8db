//! A plan as text: a line for each node, with the block, dtype and shape of each operand.

use core::fmt;

use rushlight_kernel::{Named, Op};

use crate::{Plan, View};

/// The alternate form, `{:#}`, also gives each scalar program.
impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (graph, memory) = (self.graph(), self.memory());
        let scratch = memory.scratch_bytes;
        writeln!(f, "plan of {} kernels and {scratch} bytes of scratch", graph.nodes.len())?;
        let list = |f: &mut fmt::Formatter<'_>, views: &[View]| {
            views.iter().try_for_each(|view| {
                write!(
                    f,
                    " %{}:{}{:?}",
                    memory.block(view),
                    view.spec.dtype,
                    view.spec.layout.shape
                )
            })
        };
        for node in &graph.nodes {
            write!(f, "  {}", node.name())?;
            list(f, &node.inputs)?;
            f.write_str(" ->")?;
            list(f, &node.outputs)?;
            if let Some(map) = node.map()
                && f.alternate()
                && !map.is_identity()
            {
                write!(f, " {{ {} }}", map.program)?;
            }
            if let Some(Op::Named(Named::Row(row))) = node.op()
                && f.alternate()
            {
                for (end, map) in [("prologue", &row.prologue), ("epilogue", &row.epilogue)] {
                    if let Some(map) = map {
                        write!(f, " {end} {{ {} }}", map.program)?;
                    }
                }
            }
            match node.site {
                Some(site) => writeln!(f, "  ({site} at {})", site.location)?,
                None => writeln!(f)?,
            }
        }
        Ok(())
    }
}
