//! The nodes for one trace. Every size is an input of its node rather than an attribute, so that
//! a formula can take its place. No choice of node depends on a size, so that all traces agree.

use std::collections::{BTreeMap, HashMap};

use rushlight::__private::arrays::Arrays;
use rushlight::{DType, Result, Scalar, Tensor, Variable};
use rushlight_graph::View;

use crate::ElementType;
use crate::error::{bail, within};
use crate::proto::{Attribute, Node};

/// A constant this small may hold sizes.
const MOST_NUMBERS: usize = 32;

/// A value in the ONNX graph.
#[derive(Clone)]
pub(super) struct Wire {
    pub name: String,
    pub dtype: DType,
    pub shape: Vec<usize>,
}

#[derive(Clone, Default)]
pub(super) struct Draft {
    pub opset: u32,
    pub nodes: Vec<Node>,
    pub numbers: Vec<(Wire, Vec<Scalar>)>,
    /// Larger constants, and variables.
    pub tensors: Vec<(String, Tensor)>,
    pub arguments: Vec<Wire>,
    pub results: Vec<Wire>,
    /// All of the above, and each node's outputs, in the order in which they were made.
    pub wires: Vec<Wire>,
    /// The number of steps in the trace, used or not.
    pub traced: usize,
    /// Each value of the trace, and whether it is a constant, which its readers may broadcast.
    values: BTreeMap<usize, (Wire, bool)>,
    /// What the output of each `Expand` repeats.
    unexpanded: HashMap<String, Wire>,
}

impl Draft {
    /// `state` names the variables, and `inputs` the arguments.
    pub fn of(
        trace: &Arrays,
        state: &[(String, Variable)],
        inputs: &[String],
        opset: u32,
    ) -> Result<Self> {
        let graph = &trace.graph;
        let mut draft = Self { opset, traced: graph.nodes.len(), ..Self::default() };
        for (&id, name) in graph.inputs.iter().zip(inputs) {
            let spec = &graph.values[id].spec;
            let wire = draft.named_wire(name.clone(), spec.dtype, &spec.layout.shape);
            draft.arguments.push(wire.clone());
            draft.values.insert(id, (wire, false));
        }
        let live = graph.ancestry(graph.results.iter().map(|result| result.value));
        for node in
            graph.nodes.iter().filter(|node| node.outputs.iter().any(|view| live[view.value]))
        {
            draft.store(trace, state, &node.inputs)?;
            let name = node.site.map_or("", |site| site.op);
            let results = draft.step(node).map_err(|error| within(name, error))?;
            for (output, result) in node.outputs.iter().zip(results) {
                let mut result = draft.cast(&result, output.spec.dtype);
                if super::kernels::broadcasts(&node.work) {
                    result = draft.expand(&result, &output.spec.layout.shape);
                }
                draft.values.insert(output.value, (result, false));
            }
        }
        draft.store(trace, state, &graph.results)?;
        draft.results = draft.all(&graph.results)?;
        Ok(draft)
    }

    /// Adds the variables and constants among `operands`, unless they are here.
    fn store(
        &mut self,
        trace: &Arrays,
        state: &[(String, Variable)],
        operands: &[View],
    ) -> Result<()> {
        for &View { value, .. } in operands {
            if self.values.contains_key(&value) {
                continue;
            }
            if let Some((tensor, name)) = trace.variable(value, state) {
                let wire = self.tensor(&tensor, name.cloned());
                self.values.insert(value, (wire, false));
            } else if let Some(tensor) = trace.constant(value) {
                let wire = self.numbers_or_tensor(&tensor)?;
                self.values.insert(value, (wire, true));
            }
        }
        Ok(())
    }

    fn numbers_or_tensor(&mut self, tensor: &Tensor) -> Result<Wire> {
        if tensor.numel() > MOST_NUMBERS {
            return Ok(self.tensor(tensor, None));
        }
        let values: Vec<Scalar> = if tensor.dtype().is_floating_point() {
            tensor.to_vec::<f64>()?.into_iter().map(Into::into).collect()
        } else {
            tensor.to_vec::<i64>()?.into_iter().map(Into::into).collect()
        };
        Ok(self.constant(values, tensor.dtype(), tensor.shape()))
    }

    fn tensor(&mut self, tensor: &Tensor, name: Option<String>) -> Wire {
        let wire = match name {
            Some(name) => self.named_wire(name, tensor.dtype(), tensor.shape()),
            None => self.wire("constant", tensor.dtype(), tensor.shape()),
        };
        self.tensors.push((wire.name.clone(), tensor.clone()));
        wire
    }

    fn wire(&mut self, kind: &str, dtype: DType, shape: &[usize]) -> Wire {
        self.named_wire(format!("/{kind}_{}", self.wires.len()), dtype, shape)
    }

    fn named_wire(&mut self, name: String, dtype: DType, shape: &[usize]) -> Wire {
        let wire = Wire { name, dtype, shape: shape.to_vec() };
        self.wires.push(wire.clone());
        wire
    }

    fn value(&self, operand: &View) -> Result<(Wire, bool)> {
        match self.values.get(&operand.value) {
            Some(value) => Ok(value.clone()),
            None => bail!(Unsupported, "it reads a result that ONNX's operator does not give"),
        }
    }

    /// An operand that its kernel does not broadcast, in its full shape.
    pub fn whole(&mut self, operand: &View) -> Result<Wire> {
        let (wire, is_constant) = self.value(operand)?;
        Ok(if is_constant { self.expand(&wire, &operand.spec.layout.shape) } else { wire })
    }

    pub fn all(&mut self, operands: &[View]) -> Result<Vec<Wire>> {
        operands.iter().map(|operand| self.whole(operand)).collect()
    }

    /// An operand in a shape that broadcasts to its own.
    pub fn lean(&mut self, operand: &View) -> Result<Wire> {
        let (wire, _) = self.value(operand)?;
        Ok(self.unexpanded.get(&wire.name).cloned().unwrap_or(wire))
    }

    /// A node, with an output of each dtype and shape.
    pub fn node(
        &mut self,
        op: &str,
        inputs: &[&Wire],
        attributes: &[Attribute],
        outputs: &[(DType, &[usize])],
    ) -> Vec<Wire> {
        let wire = |&(dtype, shape): &(DType, &[usize])| self.wire(op, dtype, shape);
        let outputs: Vec<Wire> = outputs.iter().map(wire).collect();
        self.nodes.push(Node {
            op_type: op.into(),
            name: outputs[0].name.clone(),
            input: inputs.iter().map(|input| input.name.clone()).collect(),
            output: outputs.iter().map(|output| output.name.clone()).collect(),
            attribute: attributes.to_vec(),
            ..Node::default()
        });
        outputs
    }

    /// A node whose one output has this shape, and its first input's dtype.
    pub fn op(
        &mut self,
        op: &str,
        inputs: &[&Wire],
        attributes: &[Attribute],
        shape: &[usize],
    ) -> Wire {
        self.node(op, inputs, attributes, &[(inputs[0].dtype, shape)]).remove(0)
    }

    /// An elementwise node, whose inputs broadcast. Its output has the last one's dtype.
    pub fn zip(&mut self, op: &str, inputs: &[&Wire]) -> Wire {
        let rank = inputs.iter().map(|input| input.shape.len()).max().unwrap_or(0);
        let size = |back: usize| {
            let mut sizes = inputs.iter().filter_map(|input| input.shape.iter().rev().nth(back));
            sizes.find(|&&size| size != 1).copied().unwrap_or(1)
        };
        let shape: Vec<usize> = (0..rank).rev().map(size).collect();
        self.node(op, inputs, &[], &[(inputs[inputs.len() - 1].dtype, &shape)]).remove(0)
    }

    pub fn constant(&mut self, values: Vec<Scalar>, dtype: DType, shape: &[usize]) -> Wire {
        let wire = self.wire("number", dtype, shape);
        self.numbers.push((wire.clone(), values));
        wire
    }

    pub fn scalar(&mut self, value: impl Into<Scalar>, dtype: DType) -> Wire {
        self.constant(vec![value.into()], dtype, &[])
    }

    pub fn sizes(&mut self, sizes: &[usize]) -> Wire {
        self.constant(sizes.iter().map(|&size| size.into()).collect(), DType::I64, &[sizes.len()])
    }

    /// `op` of a value and a number.
    pub fn with(&mut self, op: &str, x: &Wire, number: impl Into<Scalar>) -> Wire {
        let number = self.scalar(number, x.dtype);
        self.zip(op, &[x, &number])
    }

    pub fn cast(&mut self, x: &Wire, dtype: DType) -> Wire {
        if x.dtype == dtype {
            return x.clone();
        }
        let to = Attribute::int("to", ElementType::from(dtype) as i64);
        self.node("Cast", &[x], &[to], &[(dtype, &x.shape)]).remove(0)
    }

    pub fn reshape(&mut self, x: &Wire, shape: &[usize]) -> Wire {
        let sizes = self.sizes(shape);
        self.reshape_to(x, &sizes, shape)
    }

    /// A reshape to the `sizes` that a wire gives.
    pub fn reshape_to(&mut self, x: &Wire, sizes: &Wire, shape: &[usize]) -> Wire {
        self.op("Reshape", &[x, sizes], &[Attribute::int("allowzero", 1)], shape)
    }

    pub fn expand(&mut self, x: &Wire, shape: &[usize]) -> Wire {
        let sizes = self.sizes(shape);
        let expanded = self.op("Expand", &[x, &sizes], &[], shape);
        let least = self.unexpanded.get(&x.name).unwrap_or(x).clone();
        self.unexpanded.insert(expanded.name.clone(), least);
        expanded
    }

    pub fn transpose(&mut self, x: &Wire, order: &[usize]) -> Wire {
        if order.is_sorted() {
            return x.clone();
        }
        let shape: Vec<usize> = order.iter().map(|&dim| x.shape[dim]).collect();
        self.op("Transpose", &[x], &[Attribute::sizes("perm", order)], &shape)
    }

    /// Python's `start:end:step` along `axis`, which leaves `len` elements.
    pub fn slice(
        &mut self,
        x: &Wire,
        axis: usize,
        [start, end, step]: [i64; 3],
        len: usize,
    ) -> Wire {
        let [start, end, axes, step] = [start, end, axis as i64, step]
            .map(|number| self.constant(vec![number.into()], DType::I64, &[1]));
        let mut shape = x.shape.clone();
        shape[axis] = len;
        self.op("Slice", &[x, &start, &end, &axes, &step], &[], &shape)
    }

    pub fn concat(&mut self, parts: &[Wire], axis: usize) -> Wire {
        let mut shape = parts[0].shape.clone();
        shape[axis] = parts.iter().map(|part| part.shape[axis]).sum();
        self.op(
            "Concat",
            &parts.iter().collect::<Vec<_>>(),
            &[Attribute::int("axis", axis as i64)],
            &shape,
        )
    }
}
