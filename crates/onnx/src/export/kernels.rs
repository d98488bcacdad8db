//! The nine kernels as ONNX operators.

use rushlight::__private::exposed::{Operand, Step, Work};
use rushlight::{DType, Result};
use rushlight_kernel::op::{Background, WriteSlice};
use rushlight_kernel::{Layout, Map, Op, Reduction};

use super::draft::{Draft, Wire};
use crate::error::{bail, ensure};
use crate::proto::Attribute;

fn axis(dim: usize) -> Attribute {
    Attribute::int("axis", dim as i64)
}

impl Draft {
    /// The step's outputs, in any dtypes and in shapes that broadcast to theirs.
    pub fn step(&mut self, step: &Step) -> Result<Vec<Wire>> {
        let (inputs, output) = (&step.inputs[..], &step.outputs[0].1);
        let shape = &output.layout.shape[..];
        let op = match &step.work {
            Work::Kernel(op) => op,
            &Work::Recurrent { cell, reverse } => return self.recurrent(cell, reverse, inputs),
        };
        Ok(vec![match op {
            Op::Map(map) => return self.leans(inputs).and_then(|inputs| self.map(map, &inputs)),
            Op::Named(named) => return self.named(named, inputs, shape),
            Op::Reduce(reduction, map) => {
                let results = self.leans(inputs).and_then(|inputs| self.map(map, &inputs))?;
                let from = &inputs[0].1.layout.shape;
                return Ok(results
                    .iter()
                    .map(|x| self.reduce(*reduction, x, from, shape))
                    .collect());
            }
            Op::Matmul(epilogue) => return self.matmul(epilogue, inputs, shape),
            Op::Scan { reduction: Reduction::Sum, dim } => {
                let (x, dim) = (self.whole(&inputs[0])?, self.scalar(*dim, DType::I64));
                let x = self.cast(&x, x.dtype.widened().max(DType::I64));
                self.op("CumSum", &[&x, &dim], &[], shape)
            }
            Op::Scan { .. } => {
                bail!(Unsupported, "ONNX has no running total but the sum at this opset")
            }
            Op::Gather { dim } => self.gather(*dim, inputs, shape)?,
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
                let (x, k) = (self.whole(&inputs[0])?, self.sizes(&shape[*dim..=*dim]));
                let x = self.cast(&x, x.dtype.widened().max(DType::I64));
                let attributes = [axis(*dim), Attribute::int("largest", (*descending).into())];
                return Ok(self.node(
                    "TopK",
                    &[&x, &k],
                    &attributes,
                    &[(x.dtype, shape), (DType::I64, shape)],
                ));
            }
            Op::WriteSlice(write) => {
                self.write_slice(write, inputs, &output.layout, output.dtype)?
            }
            &Op::Fold { dim, step, dilation } => {
                let (windows, zeros) = (self.whole(&inputs[0])?, self.scalar(0, output.dtype));
                let region = output.layout.window(dim, windows.shape[shape.len()], step, dilation);
                let region = region.slice(dim, 0, windows.shape[dim], 1);
                self.place(&zeros, &output.layout, &[region], &[windows], true)
            }
        }])
    }

    pub fn leans(&mut self, operands: &[Operand]) -> Result<Vec<Wire>> {
        operands.iter().map(|operand| self.lean(operand)).collect()
    }

    pub fn wholes<const N: usize>(&mut self, operands: &[Operand]) -> Result<[Wire; N]> {
        let wires =
            operands[..N].iter().map(|operand| self.whole(operand)).collect::<Result<Vec<_>>>()?;
        Ok(std::array::from_fn(|at| wires[at].clone()))
    }

    /// `epilogue` of a product and the inputs after its two factors.
    pub fn finish(
        &mut self,
        epilogue: &Map,
        product: Wire,
        inputs: &[Operand],
    ) -> Result<Vec<Wire>> {
        let others = self.leans(&inputs[2..])?;
        self.map(epilogue, &[vec![product], others].concat())
    }

    fn matmul(&mut self, epilogue: &Map, inputs: &[Operand], shape: &[usize]) -> Result<Vec<Wire>> {
        let (a, mut b) = (self.whole(&inputs[0])?, inputs[1].clone());
        if shape.len() > 2 || !a.dtype.is_floating_point() {
            let b = self.whole(&b)?;
            let product = self.op("MatMul", &[&a, &b], &[], shape);
            return self.finish(epilogue, product, inputs);
        }
        // A linear layer's weight is used as it is stored.
        let turned = !b.1.layout.is_contiguous();
        b.1.layout = b.1.layout.permute(if turned { &[1, 0] } else { &[0, 1] });
        let (b, turned) = (self.whole(&b)?, [Attribute::int("transB", turned.into())]);
        if super::named::adds_bias(epilogue, a.dtype) {
            let bias = self.lean(&inputs[2])?;
            return Ok(vec![self.op("Gemm", &[&a, &b, &bias], &turned, shape)]);
        }
        let product = self.op("Gemm", &[&a, &b], &turned, shape);
        self.finish(epilogue, product, inputs)
    }

    fn reduce(&mut self, reduction: Reduction, x: &Wire, from: &[usize], to: &[usize]) -> Wire {
        let x = self.cast(x, x.dtype.max(DType::I32));
        let x = self.expand(&x, from);
        let (axes, kept): (Vec<_>, Vec<_>) = (0..from.len()).partition(|&dim| from[dim] != to[dim]);
        if !reduction.gives_position() {
            let sizes = self.sizes(&axes);
            return if axes.is_empty() {
                x
            } else {
                self.op(&format!("Reduce{reduction:?}"), &[&x, &sizes], &[], to)
            };
        }
        let (x, dim) = match axes[..] {
            [dim] => (x, dim),
            _ => {
                let x = self.transpose(&x, &[kept, axes.clone()].concat());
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

    fn gather(&mut self, dim: usize, inputs: &[Operand], shape: &[usize]) -> Result<Wire> {
        let (source, mut index) = (self.whole(&inputs[0])?, inputs[1].clone());
        let layout = &mut index.1.layout;
        if layout
            .dims()
            .enumerate()
            .any(|(at, (size, stride))| at != dim && size > 1 && stride != 0)
        {
            let index = self.whole(&index)?;
            return Ok(self.op("GatherElements", &[&source, &index], &[axis(dim)], shape));
        }
        (layout.shape, layout.strides) =
            (layout.shape[dim..=dim].into(), layout.strides[dim..=dim].into());
        let index = self.whole(&index)?;
        Ok(self.op("Gather", &[&source, &index], &[axis(dim)], shape))
    }

    fn write_slice(
        &mut self,
        write: &WriteSlice,
        inputs: &[Operand],
        output: &Layout,
        dtype: DType,
    ) -> Result<Wire> {
        ensure!(write.shift.is_none(), Unsupported, "it writes at a position that a tensor gives");
        let (background, pieces) =
            inputs.split_at(usize::from(write.background == Background::Input));
        let pieces = pieces.iter().map(|piece| self.whole(piece)).collect::<Result<Vec<_>>>()?;
        let background = match background {
            [given] => self.lean(given)?,
            _ => self.scalar(0, dtype),
        };
        let corners: Option<Vec<_>> =
            write.regions.iter().map(|region| corner(region, output)).collect();
        match corners.as_deref() {
            Some(corners) if write.background == Background::Covered => {
                let follows = |&dim: &usize| {
                    let mut end = 0;
                    corners.iter().zip(&pieces).all(|(corner, piece)| {
                        let start = std::mem::replace(&mut end, corner[dim] + piece.shape[dim]);
                        let full = |at| at == dim || piece.shape[at] == output.shape[at];
                        corner[dim] == start && (0..output.rank()).all(full)
                    })
                };
                if let Some(dim) = (0..output.rank()).find(follows) {
                    return Ok(self.concat(&pieces, dim));
                }
            }
            Some([corner])
                if background.shape.is_empty() && !write.add && dtype.is_floating_point() =>
            {
                let after = (0..output.rank())
                    .map(|at| output.shape[at] - corner[at] - pieces[0].shape[at]);
                let amounts = self.sizes(&corner.iter().copied().chain(after).collect::<Vec<_>>());
                return Ok(self.op(
                    "Pad",
                    &[&pieces[0], &amounts, &background],
                    &[],
                    &output.shape,
                ));
            }
            _ => {}
        }
        Ok(self.place(&background, output, &write.regions, &pieces, write.add))
    }

    /// Writes each piece at the addresses of its region.
    fn place(
        &mut self,
        background: &Wire,
        output: &Layout,
        regions: &[Layout],
        pieces: &[Wire],
        add: bool,
    ) -> Wire {
        let whole = self.expand(background, &output.shape);
        let whole = self.in_memory_order(&whole, output);
        let mut flat = self.reshape(&whole, &[output.numel()]);
        for (region, piece) in regions.iter().zip(pieces).filter(|(region, _)| region.numel() > 0) {
            let addresses = self.addresses(region);
            let [addresses, piece] =
                [&addresses, piece].map(|it| self.reshape(it, &[region.numel()]));
            let reduction = Attribute::text("reduction", if add { "add" } else { "none" });
            flat = self.op(
                "ScatterElements",
                &[&flat, &addresses, &piece],
                &[reduction],
                &[output.numel()],
            );
        }
        self.out_of_memory_order(&flat, output)
    }
}

/// Where a region starts in the dense `output`, if it is a plain box there.
fn corner(region: &Layout, output: &Layout) -> Option<Vec<usize>> {
    let start =
        |(size, stride): (usize, isize)| region.offset / (stride as usize).max(1) % size.max(1);
    let corner: Vec<usize> = output.dims().map(start).collect();
    let fits = |at: usize| {
        let steps = region.shape[at] <= 1 || region.strides[at] == output.strides[at];
        steps && corner[at] + region.shape[at] <= output.shape[at]
    };
    (region.rank() == output.rank() && (0..output.rank()).all(fits)).then_some(corner)
}
