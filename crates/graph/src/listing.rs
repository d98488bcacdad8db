//! A plan as text: a line for each node, with the block, dtype and shape of each operand.

use core::fmt::{self, Formatter};

use crate::{Memory, Node, Plan, View};

/// The alternate form, `{:#}`, also gives each scalar program.
impl fmt::Display for Plan {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let nodes = &self.graph().nodes;
        let memory = self.memory();
        let scratch = memory.scratch_bytes;
        writeln!(f, "plan of {} kernels and {scratch} bytes of scratch", nodes.len())?;
        for node in nodes {
            write!(f, "  {}", node.name())?;
            write_operands(f, &node.inputs, memory)?;
            write!(f, " ->")?;
            write_operands(f, &node.outputs, memory)?;
            if f.alternate() {
                write_programs(f, node)?;
            }
            if let Some(site) = node.site {
                write!(f, "  ({site} at {})", site.location)?;
            }
            writeln!(f)?;
        }
        Ok(())
    }
}

fn write_operands(f: &mut Formatter<'_>, views: &[View], memory: &Memory) -> fmt::Result {
    for view in views {
        write!(f, " %{}:{}{:?}", memory.block(view), view.spec.dtype, view.spec.layout.shape)?;
    }
    Ok(())
}

fn write_programs(f: &mut Formatter<'_>, node: &Node) -> fmt::Result {
    if let Some(map) = node.map()
        && !map.is_identity()
    {
        write!(f, " {{ {} }}", map.program)?;
    }
    let Some(row) = node.row() else { return Ok(()) };
    if let Some(prologue) = &row.prologue {
        write!(f, " prologue {{ {} }}", prologue.program)?;
    }
    if let Some(epilogue) = &row.epilogue {
        write!(f, " epilogue {{ {} }}", epilogue.program)?;
    }
    Ok(())
}
