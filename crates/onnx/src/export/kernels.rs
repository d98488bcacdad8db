//! The nodes of a trace, and the nine kernels among them, as ONNX operators.

use rushlight::{DType, Result};
use rushlight_graph::array::ArrayOp;
use rushlight_graph::{Node, View, Work};
use rushlight_kernel::{Map, Op, Reduction};

use super::draft::{Draft, Wire};
use crate::error::bail;
use crate::proto::Attribute;

fn axis(dim: usize) -> Attribute {
    Attribute::int("axis", dim as i64)
}

/// Whether the nodes for `work` may give less than its whole shape.
pub(super) fn broadcasts(work: &Work) -> bool {
    matches!(work, Work::Kernel(Op::Map(_)))
}

impl Draft {
    /// The outputs of a node of the trace, in any dtypes.
    pub fn step(&mut self, node: &Node) -> Result<Vec<Wire>> {
        let inputs = &node.inputs[..];
        let output = &node.outputs[0].spec;
        let shape = &output.layout.shape[..];
        let op = match &node.work {
            Work::Kernel(op) => return self.kernel(op, inputs, shape),
            Work::Host(host) => bail!(Unsupported, "`{}` runs code on the host", host.name),
            Work::Array(op) => op,
        };
        Ok(vec![match op {
            ArrayOp::View(view) => {
                let [x] = self.wholes(inputs)?;
                self.view(view, &x, shape)
            }
            ArrayOp::Reduce { reduction, axes } => {
                let [mut x] = self.wholes(inputs)?;
                if matches!(reduction, Reduction::Sum | Reduction::Prod) {
                    x = self.cast(&x, output.dtype.widened());
                }
                let x = self.cast(&x, x.dtype.widened());
                self.reduce(*reduction, &x, axes, shape)
            }
            ArrayOp::Assemble { spans, add } => {
                self.assemble(spans, *add, inputs, output.dtype, shape)?
            }
            ArrayOp::Pool(pool) => {
                let [x] = self.wholes(inputs)?;
                self.pool(pool, &x, shape)
            }
            &ArrayOp::Recurrent { cell, reverse } => return self.recurrent(cell, reverse, inputs),
        }])
    }

    fn kernel(&mut self, op: &Op, inputs: &[View], shape: &[usize]) -> Result<Vec<Wire>> {
        Ok(vec![match op {
            Op::Map(map) => return self.leans(inputs).and_then(|inputs| self.map(map, &inputs)),
            Op::Named(named) => return self.named(named, inputs, shape),
            Op::Reduce(reduction, map) => {
                let terms = self.leans(inputs).and_then(|inputs| self.map(map, &inputs))?;
                let from = &inputs[0].spec.layout.shape;
                let axes = Vec::from_iter((0..from.len()).filter(|&dim| from[dim] != shape[dim]));
                let total = |terms: &Wire| {
                    let terms = self.expand(terms, from);
                    self.reduce(*reduction, &terms, &axes, shape)
                };
                return Ok(terms.iter().map(total).collect());
            }
            Op::Matmul(epilogue) => return self.matmul(epilogue, inputs, shape),
            Op::Scan { reduction: Reduction::Sum, dim } => {
                let x = self.whole(&inputs[0])?;
                let dim = self.scalar(*dim, DType::I64);
                let x = self.cast(&x, x.dtype.widened().max(DType::I64));
                self.op("CumSum", &[&x, &dim], &[], shape)
            }
            Op::Scan { .. } => {
                bail!(Unsupported, "ONNX has no running total but the sum at this opset")
            }
            Op::Gather { dim } => {
                let [source, index] = self.wholes(inputs)?;
                self.op("GatherElements", &[&source, &index], &[axis(*dim)], shape)
            }
            Op::Scatter { dim, reduction } => {
                let name = match reduction {
                    None => "none",
                    Some(Reduction::Sum) => "add",
                    Some(Reduction::Prod) => "mul",
                    Some(Reduction::Max) => "max",
                    Some(_) => "min",
                };
                let [base, index, source] = self.wholes(inputs)?;
                self.op(
                    "ScatterElements",
                    &[&base, &index, &source],
                    &[axis(*dim), Attribute::text("reduction", name)],
                    shape,
                )
            }
            Op::Sort { dim, descending } => {
                let x = self.whole(&inputs[0])?;
                let k = self.sizes(&shape[*dim..=*dim]);
                let x = self.cast(&x, x.dtype.widened().max(DType::I64));
                let attributes = [axis(*dim), Attribute::int("largest", (*descending).into())];
                return Ok(self.node(
                    "TopK",
                    &[&x, &k],
                    &attributes,
                    &[(x.dtype, shape), (DType::I64, shape)],
                ));
            }
            Op::WriteSlice(_) => bail!(Unsupported, "it writes at a position that a tensor gives"),
            &Op::Fold { dim, step, dilation } => {
                let [windows] = self.wholes(inputs)?;
                self.fold(&windows, dim, step, dilation, shape)
            }
        }])
    }

    pub fn leans(&mut self, operands: &[View]) -> Result<Vec<Wire>> {
        operands.iter().map(|operand| self.lean(operand)).collect()
    }

    pub fn wholes<const N: usize>(&mut self, operands: &[View]) -> Result<[Wire; N]> {
        let wires = self.all(&operands[..N])?;
        Ok(std::array::from_fn(|at| wires[at].clone()))
    }

    /// `epilogue` of a product and the inputs after its two factors.
    pub fn finish(&mut self, epilogue: &Map, product: Wire, inputs: &[View]) -> Result<Vec<Wire>> {
        let others = self.leans(&inputs[2..])?;
        self.map(epilogue, &[vec![product], others].concat())
    }

    fn matmul(&mut self, epilogue: &Map, inputs: &[View], shape: &[usize]) -> Result<Vec<Wire>> {
        let [a, b] = self.wholes(inputs)?;
        let is_gemm = shape.len() == 2 && a.dtype.is_floating_point();
        if is_gemm && super::named::adds_bias(epilogue, a.dtype) {
            let bias = self.lean(&inputs[2])?;
            return Ok(vec![self.op("Gemm", &[&a, &b, &bias], &[], shape)]);
        }
        let product = self.op(if is_gemm { "Gemm" } else { "MatMul" }, &[&a, &b], &[], shape);
        self.finish(epilogue, product, inputs)
    }

    fn reduce(&mut self, reduction: Reduction, x: &Wire, axes: &[usize], to: &[usize]) -> Wire {
        let x = self.cast(x, x.dtype.max(DType::I32));
        let from = x.shape.clone();
        if !reduction.gives_position() {
            let sizes = self.sizes(axes);
            return if axes.is_empty() {
                x
            } else {
                self.op(&format!("Reduce{reduction:?}"), &[&x, &sizes], &[], to)
            };
        }
        let (x, dim) = match *axes {
            [dim] => (x, dim),
            _ => {
                let kept = (0..from.len()).filter(|dim| !axes.contains(dim));
                let x = self.transpose(&x, &Vec::from_iter(kept.chain(axes.iter().copied())));
                let rows = [to.iter().product(), axes.iter().map(|&dim| from[dim]).product()];
                (self.reshape(&x, &rows), 1)
            }
        };
        let mut shape = x.shape.clone();
        shape[dim] = 1;
        let found =
            self.node(&format!("{reduction:?}"), &[&x], &[axis(dim)], &[(DType::I64, &shape)]);
        self.reshape(&found[0], to)
    }
}
