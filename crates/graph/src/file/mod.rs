//! A traced graph as the JSON that a saved plan holds. The manual's page on plans gives the format.
//!
//! The types here mirror the graph's, so that those can change and stored files cannot. Both ways
//! go through `validate`, so what is written will open, and what opens is safe to run.

mod layout;
mod names;
mod op;
mod program;
mod validate;

use alloc::collections::BTreeSet;
use alloc::string::String;
use alloc::vec::Vec;

use layout::{StoredLayout, StoredOutput};
use names::Text;
use op::StoredOp;
use rushlight_kernel::{DType, Spec};
use serde::{Deserialize, Serialize};

use crate::{Device, Graph, Node, ValueId, ValueSource, View, Work};
pub use validate::Invalid;
use validate::{Checked, require, validate};

/// A traced graph, and the names of what goes in and out.
#[derive(Clone)]
pub struct Saved {
    /// Its inputs are the arguments, the variables and then the constants, all packed.
    pub graph: Graph,
    /// The name of each argument.
    pub arguments: Vec<String>,
    /// The name of each variable.
    pub variables: Vec<String>,
    /// The name of each constant.
    pub constants: Vec<String>,
    /// The name of each result.
    pub results: Vec<String>,
}

/// Values are numbered through the first three lists, and then the nodes' outputs.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct StoredGraph {
    inputs: Vec<Given>,
    variables: Vec<Given>,
    constants: Vec<Given>,
    nodes: Vec<StoredNode>,
    outputs: Vec<(String, StoredView)>,
    writes: Vec<(ValueId, StoredView)>,
    checks: Vec<StoredView>,
}

/// A name, a dtype and a shape.
#[derive(Serialize, Deserialize)]
struct Given(String, Text<DType>, Vec<usize>);

#[derive(Serialize, Deserialize)]
struct StoredView(ValueId, StoredLayout);

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct StoredNode {
    op: StoredOp,
    inputs: Vec<StoredView>,
    outputs: Vec<StoredOutput>,
    #[serde(default, skip_serializing_if = "core::ops::Not::not")]
    recomputed: bool,
}

impl Saved {
    /// The JSON, unless a file cannot hold this graph.
    pub fn encode(&self) -> Result<String, Invalid> {
        self.check()?;
        let graph = &self.graph;
        let outputs = graph.nodes.iter().flat_map(|node| &node.outputs).map(|output| output.value);
        let mut numbers = alloc::vec![0; graph.values.len()];
        for (number, value) in graph.inputs.iter().copied().chain(outputs).enumerate() {
            numbers[value] = number;
        }
        let view =
            |view: &View| StoredView(numbers[view.value], StoredLayout::new(&view.spec.layout));
        let node = |node: &Node| StoredNode {
            op: StoredOp::new(node.op().expect("a valid graph has only kernels")),
            inputs: node.inputs.iter().map(view).collect(),
            outputs: node.outputs.iter().map(|output| StoredOutput::new(&output.spec)).collect(),
            recomputed: node.recomputed,
        };
        let mut specs = graph.inputs.iter().map(|&input| &graph.values[input].spec);
        let mut given = |names: &[String]| {
            let describe = |(name, spec): (&String, &Spec)| {
                Given(name.clone(), Text(spec.dtype), spec.layout.shape.to_vec())
            };
            names.iter().zip(&mut specs).map(describe).collect()
        };
        let stored = StoredGraph {
            inputs: given(&self.arguments),
            variables: given(&self.variables),
            constants: given(&self.constants),
            nodes: graph.nodes.iter().map(node).collect(),
            outputs: self.results.iter().cloned().zip(graph.results.iter().map(view)).collect(),
            writes: graph.writes.iter().map(|(old, new)| (numbers[*old], view(new))).collect(),
            checks: graph.checks.iter().map(view).collect(),
        };
        serde_json::to_string(&stored).map_err(Invalid::new)
    }

    /// The graph in `json`, with every value on `device`, if it is safe to run.
    pub fn decode(json: &str, device: Device) -> Result<Self, Invalid> {
        let stored: StoredGraph = serde_json::from_str(json).map_err(Invalid::new)?;
        let mut graph = Graph::default();
        let arguments = add_inputs(&mut graph, stored.inputs, device)?;
        let variables = add_inputs(&mut graph, stored.variables, device)?;
        let constants = add_inputs(&mut graph, stored.constants, device)?;
        for (number, node) in stored.nodes.into_iter().enumerate() {
            let added = node.add_to(&mut graph, device);
            added.map_err(|error| error.within(format_args!("node {number}")))?;
        }
        let mut results = Vec::new();
        for (name, view) in stored.outputs {
            results.push(name);
            graph.results.push(view.read(&graph)?);
        }
        for (variable, view) in stored.writes {
            graph.writes.push((variable, view.read(&graph)?));
        }
        graph.checks =
            stored.checks.iter().map(|view| view.read(&graph)).collect::<Checked<_>>()?;
        let saved = Self { graph, arguments, variables, constants, results };
        saved.check().map(|()| saved)
    }

    fn check(&self) -> Checked {
        let Self { graph, arguments, variables, constants, results } = self;
        let first_constant = arguments.len() + variables.len();
        require!(
            first_constant + constants.len() == graph.inputs.len()
                && results.len() == graph.results.len(),
            "each input and each result needs one name"
        );
        let mut taken = BTreeSet::new();
        for name in variables.iter().chain(constants) {
            require!(taken.insert(name), "two variables are both called {name:?}");
        }
        validate(graph)?;
        let writable = arguments.len()..first_constant;
        for &(value, _) in &graph.writes {
            require!(
                matches!(graph.values[value].source, ValueSource::Input(number) if writable.contains(&number)),
                "value {value} is written, but is no variable"
            );
        }
        Ok(())
    }
}

/// Adds an input for each that is `given`, and returns their names.
fn add_inputs(graph: &mut Graph, given: Vec<Given>, device: Device) -> Checked<Vec<String>> {
    let add = |Given(name, Text(dtype), shape)| {
        validate::shape(&shape).map_err(|error| error.within(format_args!("{name:?}")))?;
        graph.add_input(Spec::contiguous(dtype, &shape), device);
        Ok(name)
    };
    given.into_iter().map(add).collect()
}

impl StoredView {
    fn read(&self, graph: &Graph) -> Checked<View> {
        let value = self.0;
        require!(value < graph.values.len(), "value {value} is read before it is written");
        Ok(View {
            value,
            spec: Spec { dtype: graph.values[value].spec.dtype, layout: self.1.read() },
        })
    }
}

impl StoredNode {
    fn add_to(self, graph: &mut Graph, device: Device) -> Checked {
        let inputs =
            self.inputs.iter().map(|view| view.read(graph)).collect::<Checked<Vec<_>>>()?;
        let dtypes: Vec<_> = inputs.iter().map(|input| input.spec.dtype).collect();
        let work = Work::Kernel(self.op.read(&dtypes)?);
        let mut outputs = Vec::new();
        for output in &self.outputs {
            outputs.push(graph.add_value(ValueSource::Computed, output.read()?, device));
        }
        graph.nodes.push(Node { work, inputs, outputs, site: None, recomputed: self.recomputed });
        Ok(())
    }
}
