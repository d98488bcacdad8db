//! The input is a saved plan's header, a zero, and its data. Under `cfg(fuzzing)` any checksum
//! passes. A plan that opens is run too, since it is the kernels that its reader must protect.

#![no_main]

use rushlight::io::{Plan, TensorFile};
use rushlight::{Result, Tensor};
use rushlight_graph::file::Saved;

/// A valid plan may ask for any time and memory, so only those with so few elements are run.
const MOST_ELEMENTS: usize = 1 << 14;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let mut parts = input.splitn(2, |&byte| byte == 0);
    let (header, data) = (parts.next().unwrap_or_default(), parts.next().unwrap_or_default());
    let bytes = [&(header.len() as u64).to_le_bytes(), header, data].concat();
    let Ok(plan) = Plan::from_bytes(bytes.clone()) else { return };
    drop(format!("{plan:?}"));
    if elements(bytes) <= MOST_ELEMENTS {
        let inputs =
            plan.inputs().iter().map(|port| Tensor::full_as(port.shape(), 1, port.dtype()));
        let inputs = inputs.collect::<Result<Vec<_>>>().expect("small inputs");
        for output in plan.run(&inputs).unwrap_or_default() {
            output.to_bytes().expect("an output that can be read");
        }
    }
});

/// Those of all the values and views in a plan that opens.
fn elements(bytes: Vec<u8>) -> usize {
    let file = TensorFile::from_bytes(bytes).expect("a plan");
    let text = file.value("rushlight.graph").expect("a graph").to_string();
    let graph = Saved::decode(&text, rushlight_graph::Device(&rushlight_kernel::Reference))
        .expect("a valid graph")
        .graph;
    let views = graph.nodes.iter().flat_map(|node| &node.inputs).chain(graph.escaping());
    let specs = graph.values.iter().map(|value| &value.spec).chain(views.map(|view| &view.spec));
    specs.map(|spec| spec.layout.numel()).fold(0, usize::saturating_add)
}
