//! From messages to a [`Graph`]: names become slots, functions are inlined, and all is checked.

use std::collections::{HashMap, HashSet};
use std::mem;
use std::path::Path;
use std::sync::Arc;

use rushlight::{Device, Result, Variable};

use super::survey::{self, MAX_NESTING, MAX_NODES, function, version};
use super::weights::Weights;
use super::{Attribute, Graph, Node, Slot, SlotSource, constants, order, recognise, sizes};
use crate::error::{bail, ensure, within};
use crate::proto::{self, kind};
use crate::{Port, ops, wire};

pub(crate) type Variables = Vec<(String, Variable)>;
/// An attribute, under the name that a node has for it.
type Argument<'a> = (&'a str, &'a proto::Attribute);
pub(super) type Functions<'a> = HashMap<(&'a str, &'a str, &'a str), &'a proto::Function>;

struct Loader<'a> {
    path: Option<&'a Path>,
    /// Where the model will run. It is loaded on the CPU.
    device: Device,
    functions: Functions<'a>,
    /// The graph being built, and before it those around it.
    open: Vec<Open<'a>>,
    weights: Weights,
    node_count: usize,
}

#[derive(Default)]
struct Open<'a> {
    graph: Graph,
    names: HashMap<&'a str, Option<Slot>>,
    captures: Vec<Slot>,
}

/// Where a node stands: in the model, or in one call of a function.
#[derive(Clone, Copy)]
struct Scope<'a, 'b> {
    opsets: &'b [proto::OperatorSet],
    /// The call's attributes, and then the function's defaults.
    arguments: &'b [Argument<'a>],
}

/// The inputs that a caller must give.
pub(crate) fn free_inputs(graph: &proto::Graph) -> impl Iterator<Item = &proto::ValueInfo> {
    let stored: HashSet<&str> = graph.initializer.iter().map(|tensor| &*tensor.name).collect();
    graph.input.iter().filter(move |input| !stored.contains(&*input.name))
}

pub(crate) fn load(
    file: &proto::Model,
    main: &proto::Graph,
    path: Option<&Path>,
    device: Device,
) -> Result<(Arc<Graph>, Variables)> {
    let functions =
        file.functions.iter().map(|f| ((&*f.domain, &*f.name, &*f.overload), f)).collect();
    survey::check(main, &file.opset_import, &functions)?;
    let mut loader = Loader {
        path,
        device,
        functions,
        open: Vec::new(),
        weights: Weights::default(),
        node_count: 0,
    };
    let (graph, _) = loader.graph(main, Scope { opsets: &file.opset_import, arguments: &[] }, 0)?;
    Ok((graph, loader.weights.variables))
}

impl<'a> Loader<'a> {
    fn top(&mut self) -> &mut Open<'a> {
        self.open.last_mut().expect("a graph being built")
    }

    fn define(&mut self, name: &'a str, source: SlotSource) -> Slot {
        let top = self.top();
        top.graph.sources.push(source);
        top.names.insert(name, Some(top.graph.sources.len() - 1));
        top.graph.sources.len() - 1
    }

    /// The slot of a name in the graph at `level`, which captures it if it belongs to an outer one.
    fn find(&mut self, name: &'a str, level: usize) -> Result<Option<Slot>> {
        if let Some(&slot) = self.open[level].names.get(name).or(name.is_empty().then_some(&None)) {
            return Ok(slot);
        }
        ensure!(level > 0, Format, "nothing makes the value {name:?}");
        let Some(outer) = self.find(name, level - 1)? else { return Ok(None) };
        let source = match &self.open[level - 1].graph.sources[outer] {
            SlotSource::Constant(value) => SlotSource::Constant(value.clone()),
            SlotSource::Variable(variable) => SlotSource::Variable(variable.clone()),
            SlotSource::Computed => SlotSource::Computed,
        };
        let open = &mut self.open[level];
        let slot = open.graph.sources.len();
        if matches!(source, SlotSource::Computed) {
            open.graph.inputs.push(slot);
            open.captures.push(outer);
        }
        open.graph.sources.push(source);
        open.names.insert(name, Some(slot));
        Ok(Some(slot))
    }

    fn find_all(
        &mut self,
        names: impl IntoIterator<Item = &'a String>,
    ) -> Result<Vec<Option<Slot>>> {
        names.into_iter().map(|name| self.find(name, self.open.len() - 1)).collect()
    }

    fn graph(
        &mut self,
        stored: &'a proto::Graph,
        scope: Scope<'a, '_>,
        depth: usize,
    ) -> Result<(Arc<Graph>, Vec<Slot>)> {
        self.open.push(Open::default());
        for input in free_inputs(stored) {
            let slot = self.define(&input.name, SlotSource::Computed);
            self.top().graph.inputs.push(slot);
        }
        let path = self.path;
        let roles = super::weights::roles(&stored.node);
        let dense = stored
            .initializer
            .iter()
            .map(|tensor| (&*tensor.name, wire::read_weight(tensor, path)));
        let sparse = stored.sparse_initializer.iter().map(|tensor| {
            (
                tensor.values.as_ref().map_or("", |values| &values.name),
                wire::read_sparse(tensor, path),
            )
        });
        for (name, value) in dense.chain(sparse) {
            let value =
                value.map_err(|error| within(format_args!("the tensor {name:?}"), error))?;
            let source = self.weights.adopt(name, roles.get(name).copied(), value)?;
            self.define(name, source);
        }
        self.nodes(&stored.node, scope, depth)?;
        let outputs = self.find_all(stored.output.iter().map(|output| &output.name))?;
        let Open { mut graph, captures, .. } = self.open.pop().expect("this graph");
        let Some(outputs) = outputs.into_iter().collect() else {
            bail!(Format, "an output has no name")
        };
        graph.outputs = outputs;
        graph.ports = stored.output.iter().map(Port::new).collect::<Result<_>>()?;
        recognise::rewrite(&mut graph);
        graph.prune();
        constants::fold(&mut graph);
        sizes::join(&mut graph);
        graph.prune();
        constants::prepare_weights(&mut graph, self.device)?;
        graph.finish();
        Ok((Arc::new(graph), captures))
    }

    fn nodes(
        &mut self,
        nodes: &'a [proto::Node],
        scope: Scope<'a, '_>,
        depth: usize,
    ) -> Result<()> {
        ensure!(depth <= MAX_NESTING, Format, "it is nested more than {MAX_NESTING} deep");
        for node in order::sorted(nodes)? {
            self.node_count += 1;
            ensure!(
                self.node_count <= MAX_NODES,
                Unsupported,
                "it comes to more than {MAX_NODES} nodes"
            );
            let inputs = self.find_all(&node.input)?;
            // In a function, an attribute may stand for one of the call's.
            let resolve = |given: &'a proto::Attribute| {
                if given.ref_attr_name.is_empty() {
                    return Some((&*given.name, given));
                }
                let &(_, argument) =
                    scope.arguments.iter().find(|(name, _)| *name == given.ref_attr_name)?;
                Some((&*given.name, argument))
            };
            let attributes: Vec<_> = node.attribute.iter().filter_map(resolve).collect();
            match function(&self.functions, node) {
                Some(function) => self.inline(node, function, inputs, attributes, scope, depth)?,
                None => self.add(node, inputs, attributes, scope, depth)?,
            }
        }
        Ok(())
    }

    fn inline(
        &mut self,
        call: &'a proto::Node,
        function: &'a proto::Function,
        inputs: Vec<Option<Slot>>,
        mut arguments: Vec<Argument<'a>>,
        scope: Scope<'a, '_>,
        depth: usize,
    ) -> Result<()> {
        arguments.extend(function.attribute_proto.iter().map(|default| (&*default.name, default)));
        let given = inputs.into_iter().chain(std::iter::repeat(None));
        let names = function.input.iter().map(String::as_str).zip(given).collect();
        let outer = mem::replace(&mut self.top().names, names);
        let opsets = [&function.opset_import[..], scope.opsets].concat();
        self.nodes(&function.node, Scope { opsets: &opsets, arguments: &arguments }, depth + 1)?;
        let results = self.find_all(function.output.iter().take(call.output.len()))?;
        self.top().names = outer;
        let named = call.output.iter().map(String::as_str).zip(results);
        self.top().names.extend(named.filter(|(name, _)| !name.is_empty()));
        Ok(())
    }

    fn add(
        &mut self,
        stored: &'a proto::Node,
        inputs: Vec<Option<Slot>>,
        given: Vec<Argument<'a>>,
        scope: Scope<'a, '_>,
        depth: usize,
    ) -> Result<()> {
        let opset = version(scope.opsets, &stored.domain);
        let operator = ops::find(&stored.domain, &stored.op_type, opset)
            .or_else(|name| bail!(Unsupported, "unsupported operators: {name}"))?;
        let name = match stored.output.first() {
            Some(output) if stored.name.is_empty() => output,
            _ => &stored.name,
        };
        let mut attributes = Vec::new();
        for (key, attribute) in given {
            let attribute = self.attribute(attribute, scope, depth);
            attributes
                .push((key.into(), attribute.map_err(|e| within(format_args!("in {name:?}"), e))?));
        }
        let opset = opset.unwrap_or_default();
        let mut node = Node {
            operator,
            name: name.clone(),
            opset,
            inputs,
            outputs: Vec::new(),
            attributes,
            prepared: Default::default(),
        };
        match (operator.name, &stored.output[..], &node.inputs[..]) {
            ("Constant", [output], _) => {
                _ = self.define(output, SlotSource::Constant(ops::constant(&node)?))
            }
            ("Identity", [output], &[Some(input)]) => {
                _ = self.top().names.insert(output, Some(input))
            }
            (_, outputs, _) => {
                let define = |name: &'a String| {
                    (!name.is_empty()).then(|| self.define(name, SlotSource::Computed))
                };
                node.outputs = outputs.iter().map(define).collect();
                self.top().graph.nodes.push(node);
            }
        }
        Ok(())
    }

    fn attribute(
        &mut self,
        stored: &'a proto::Attribute,
        scope: Scope<'a, '_>,
        depth: usize,
    ) -> Result<Attribute> {
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        Ok(match (stored.kind, &stored.t, &stored.sparse_tensor, &stored.g) {
            (kind::INT, ..) => Attribute::Int(stored.i()),
            (kind::FLOAT, ..) => Attribute::Float(stored.f()),
            (kind::STRING, ..) => Attribute::Text(text(stored.s())),
            (kind::INTS, ..) => Attribute::Ints(stored.ints.clone()),
            (kind::FLOATS, ..) => Attribute::Floats(stored.floats.clone()),
            (kind::STRINGS, ..) => {
                Attribute::Texts(stored.strings.iter().map(|bytes| text(bytes)).collect())
            }
            (kind::TENSOR, Some(tensor), ..) => Attribute::Value(wire::read(tensor, self.path)?),
            (kind::SPARSE_TENSOR, _, Some(sparse), _) => {
                Attribute::Value(wire::read_sparse(sparse, self.path)?)
            }
            (kind::GRAPH, .., Some(graph)) => {
                let (graph, captures) = self.graph(graph, scope, depth + 1)?;
                Attribute::Graph(graph, captures)
            }
            _ => Attribute::Other,
        })
    }
}
