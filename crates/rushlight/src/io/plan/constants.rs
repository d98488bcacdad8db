//! The constants of a trace, as tensors to be stored. A constant is a whole buffer, of which the
//! function may use one row of a table. The rest is not the plan's to give away.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::vec::Vec;

use rushlight_graph::{Graph, ValueId, ValueSource};
use rushlight_kernel::{Layout, Spec};

use crate::tensor::Data;
use crate::{Device, Result, Tensor, host};

/// Makes each constant that is used a further input of `graph`, and returns what each holds: the
/// run of its buffer that its views span.
pub(super) fn extract(graph: &mut Graph) -> Result<Vec<Tensor>> {
    let mut readers: BTreeMap<ValueId, Vec<&mut Layout>> = BTreeMap::new();
    let inputs = graph.nodes.iter_mut().flat_map(|node| &mut node.inputs);
    let written = graph.writes.iter_mut().map(|(_, last)| last);
    for view in inputs.chain(written).chain(&mut graph.results).chain(&mut graph.checks) {
        if matches!(graph.values[view.value].source, ValueSource::Constant(_)) {
            readers.entry(view.value).or_default().push(&mut view.spec.layout);
        }
    }

    let mut constants = Vec::new();
    for (id, mut layouts) in readers {
        let start = layouts.iter().filter_map(|layout| lowest_address(layout)).min().unwrap_or(0);
        for layout in &mut layouts {
            layout.offset = if layout.numel() == 0 { 0 } else { layout.offset - start };
        }
        let len = layouts.iter().map(|layout| layout.extent()).max().unwrap_or(0);

        let value = &mut graph.values[id];
        let source = core::mem::replace(&mut value.source, ValueSource::Input(graph.inputs.len()));
        let ValueSource::Constant(buffer) = source else {
            unreachable!("only constants have readers")
        };
        value.spec = Spec::contiguous(value.spec.dtype, &[len]);
        graph.inputs.push(id);

        let mut run = value.spec.clone();
        run.layout.offset = start;
        let run = Tensor::of(run, Device(value.device.0), Data::Buffer(buffer));
        constants.push(only_what_is_seen(
            run,
            layouts.iter().map(|layout| once_each(layout)).collect(),
        )?);
    }
    Ok(constants)
}

fn lowest_address(layout: &Layout) -> Option<usize> {
    if layout.numel() == 0 {
        return None;
    }
    let back = layout.dims().map(|(size, stride)| (size - 1) * stride.min(0).unsigned_abs());
    Some(layout.offset - back.sum::<usize>())
}

/// `layout` without the repeats of a broadcast.
fn once_each(layout: &Layout) -> Layout {
    let once = |(size, stride): (usize, isize)| if stride == 0 { size.min(1) } else { size };
    Layout { shape: layout.dims().map(once).collect(), ..layout.clone() }
}

/// `run`, with zeros wherever none of the `views` looks.
fn only_what_is_seen(run: Tensor, views: BTreeSet<Layout>) -> Result<Tensor> {
    if views.iter().any(|view| view.numel() == run.numel() && view.is_dense()) {
        return Ok(run);
    }
    let all = run.to_bytes()?;
    let size = run.dtype().size();
    let mut seen = host::filled(all.len(), 0)?;
    for view in views {
        view.for_each_index(|index| {
            let first = view.address(index) * size;
            seen[first..first + size].copy_from_slice(&all[first..first + size]);
        });
    }
    Device::cpu().scope(|| Tensor::from_bytes(&seen, run.shape(), run.dtype()))
}
