//! The nodes for one trace. Every size is an input of its node rather than an attribute, so that
//! a formula can take its place.

use std::collections::BTreeMap;

use rushlight::__private::exposed::{Exposed, Operand, Origin};
use rushlight::{DType, Result, Scalar, Tensor};
use rushlight_kernel::{Layout, Spec};

use crate::ElementType;
use crate::error::within;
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

#[derive(Default)]
pub(super) struct Draft {
    pub opset: u32,
    pub nodes: Vec<Node>,
    pub numbers: Vec<(Wire, Vec<Scalar>)>,
    /// Larger constants, and variables; and whether each is one with a name.
    pub tensors: Vec<(String, Tensor, bool)>,
    pub arguments: Vec<Wire>,
    pub results: Vec<Wire>,
    /// Each value of the trace, and how it lay in its buffer.
    pub values: BTreeMap<usize, (Wire, Layout)>,
    pub views: BTreeMap<Operand, Wire>,
    names: usize,
}

impl Draft {
    pub fn of(trace: &Exposed, inputs: &[String], opset: u32) -> Result<Self> {
        let mut live = vec![false; trace.values.len()];
        trace.results.iter().for_each(|result| live[result.0] = true);
        let mut steps = Vec::new();
        for step in trace.steps.iter().rev() {
            if step.outputs.iter().any(|output| live[output.0]) {
                step.inputs.iter().for_each(|input| live[input.0] = true);
                steps.push(step);
            }
        }

        let mut draft = Self { opset, ..Self::default() };
        for (value, (origin, spec)) in trace.values.iter().enumerate() {
            let wire = |name: &str| Wire {
                name: name.into(),
                dtype: spec.dtype,
                shape: spec.layout.shape.to_vec(),
            };
            let wire = match origin {
                Origin::Argument(number) => {
                    draft.arguments.push(wire(&inputs[*number]));
                    wire(&inputs[*number])
                }
                Origin::Stored(tensor, None) if live[value] && tensor.numel() <= MOST_NUMBERS => {
                    let values: Vec<Scalar> = match spec.dtype.is_floating_point() {
                        true => tensor.to_vec::<f64>()?.into_iter().map(Into::into).collect(),
                        false => tensor.to_vec::<i64>()?.into_iter().map(Into::into).collect(),
                    };
                    draft.constant(values, spec.dtype, tensor.shape())
                }
                Origin::Stored(tensor, name) if live[value] => {
                    let wire = wire(&name.clone().unwrap_or_else(|| draft.name("constant")));
                    draft.tensors.push((wire.name.clone(), tensor.clone(), name.is_some()));
                    wire
                }
                _ => continue,
            };
            draft.values.insert(value, (wire, spec.layout.clone()));
        }
        for step in steps.into_iter().rev() {
            let results = draft.step(step).map_err(|error| within(step.name, error))?;
            for ((value, Spec { dtype, layout }), result) in step.outputs.iter().zip(results) {
                let result = draft.cast(&result, *dtype);
                let result = draft.expand(&result, &layout.shape);
                draft.values.insert(*value, (result, layout.clone()));
            }
        }
        draft.results =
            trace.results.iter().map(|result| draft.whole(result)).collect::<Result<_>>()?;
        Ok(draft)
    }

    fn name(&mut self, kind: &str) -> String {
        self.names += 1;
        format!("/{kind}_{}", self.names)
    }

    /// A node, with an output of each dtype and shape.
    pub fn node(
        &mut self,
        op: &str,
        inputs: &[&Wire],
        attributes: &[Attribute],
        outputs: &[(DType, &[usize])],
    ) -> Vec<Wire> {
        let wire = |&(dtype, shape): &(DType, &[usize])| Wire {
            name: self.name(op),
            dtype,
            shape: shape.to_vec(),
        };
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
        let wire = Wire { name: self.name("number"), dtype, shape: shape.to_vec() };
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
        if x.shape == shape {
            return x.clone();
        }
        let (sizes, zero) = (
            self.sizes(shape),
            Vec::from_iter(shape.contains(&0).then(|| Attribute::int("allowzero", 1))),
        );
        self.op("Reshape", &[x, &sizes], &zero, shape)
    }

    pub fn expand(&mut self, x: &Wire, shape: &[usize]) -> Wire {
        if x.shape == shape {
            return x.clone();
        }
        let sizes = self.sizes(shape);
        self.op("Expand", &[x, &sizes], &[], shape)
    }

    pub fn transpose(&mut self, x: &Wire, order: &[usize]) -> Wire {
        if order.is_sorted() {
            return x.clone();
        }
        let shape: Vec<usize> = order.iter().map(|&dim| x.shape[dim]).collect();
        self.op("Transpose", &[x], &[Attribute::sizes("perm", order)], &shape)
    }

    /// `len` elements along `axis`, from `start`, `step` apart.
    pub fn slice(&mut self, x: &Wire, axis: usize, start: usize, len: usize, step: i64) -> Wire {
        // A negative end would count from the back.
        let end =
            Some(start as i64 + len as i64 * step).filter(|&end| end >= 0).unwrap_or(i64::MIN);
        let [start, end, axes, step] = [start as i64, end, axis as i64, step]
            .map(|it| self.constant(vec![it.into()], DType::I64, &[1]));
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
