//! How each kernel other than a map is done on bytes.

use alloc::vec::Vec;

use rushlight_graph::{Node, View};
use rushlight_kernel::named::{MAX_INTEGER_TERMS, Window};
use rushlight_kernel::op::{Background, WriteSlice};
use rushlight_kernel::{Map, Named, Op, Reduction, Spec};

use super::form::Form;
use super::graphs::is_constant;
use super::grid::{Bytes, Grid, STEPS, weight_scales};
use super::linear::Linear;
use super::numbers::{all_but, magnitude, shrunk};
use super::rewrite::Rewriter;
use crate::dispatch::Kernel;
use crate::ops::greatest_bytes;
use crate::{DType, Keep, Result, Tensor};

/// Of the result of a matmul or a convolution.
const CHANNEL: usize = 1;

impl<'a> Rewriter<'a> {
    /// A matmul or a convolution by a constant weight, which gets a scale for each channel.
    pub(super) fn product(&mut self, node: &'a Node) -> Result<Option<Form>> {
        let input = &node.inputs[0];
        let output = &node.outputs[0].spec;
        let has_weights = node.inputs[1..].iter().all(|view| is_constant(self.graph, view.value));
        let mean = self.calibration.and_then(|calibration| calibration.means[input.value].as_ref());
        let (op, channel) = match node.op() {
            Some(op @ Op::Matmul(_)) if output.layout.rank() == 2 => (op, 1),
            Some(op @ Op::Named(_)) => (op, 0),
            _ => return Ok(None),
        };
        let terms = node.inputs[1].spec.layout.numel() / output.layout.shape[CHANNEL];
        let Some(mean) = mean else { return Ok(None) };
        if !has_weights || terms > MAX_INTEGER_TERMS {
            return Ok(None);
        }
        let weight = self.tensor(&node.inputs[1])?.cast(DType::F64)?;
        if !magnitude(&weight)?.is_finite() {
            return Ok(None);
        }
        let Some(x) = self.bytes(input)? else { return Ok(None) };

        let scales = weight_scales(&weight, channel)?;
        let levels = weight.try_div(&scales)?.round();
        let identity = Map::identity(DType::I32);
        let integer = match *op {
            Op::Named(Named::Conv(conv, _)) => Named::IntegerConv(conv, x.grid.zero, identity),
            _ => Named::IntegerMatmul(x.grid.zero, identity),
        };
        let bytes = levels.cast(DType::I32)?.cast(DType::U8)?;
        let sums = run(Op::Named(integer), &[&x.tensor, &bytes], output, DType::I32)?;
        let greatest = magnitude(&levels.abs().sum(&all_but(&weight, channel)[..])?)? * STEPS;

        // Rounding the weights moves each channel's mean, which the bias can put back
        // (Nagel et al., 2019).
        let mut plain = op.clone();
        *plain.epilogue_mut().expect("a product") = Map::identity(DType::F32);
        let lost = (&weight - &levels * &scales).cast(DType::F32)?;
        let mean = mean.viewed(input.spec.layout.clone());
        let moved = run(plain, &[&mean, &lost], output, DType::F32)?.cast(DType::F64)?;
        let mut bias = moved.mean(Keep(&all_but(&moved, CHANNEL)[..]))?;
        let factor = shrunk(&(scales.reshaped(bias.shape())? * x.grid.scale))?;
        if let Some(given) = node.inputs.get(2) {
            bias = bias.try_add(shrunk(&self.tensor(given)?)?.cast(DType::F64)?)?;
        }

        let Some(scaled) = Linear::new(sums, [-greatest, greatest])?.times_constant(&factor)?
        else {
            return Ok(None);
        };
        let form = scaled.plus_constant(&shrunk(&bias)?)?.map(Form::Linear);
        self.products.extend(form.is_some().then_some(node));
        Ok(form)
    }

    pub(super) fn reduce(&mut self, reduction: Reduction, node: &Node) -> Result<Option<Form>> {
        let input = &node.inputs[0];
        let output = &node.outputs[0].spec;
        let count = (input.spec.layout.numel() / output.layout.numel()) as f64;
        let dtype = match reduction {
            Reduction::Sum if count * STEPS <= f64::from(i32::MAX) => DType::I32,
            Reduction::Max | Reduction::Min => DType::U8,
            _ => return Ok(None),
        };
        let Some(Bytes { tensor, grid }) = self.bytes_if_integer(input)? else { return Ok(None) };
        let op = Op::Reduce(reduction, Map::identity(DType::U8));
        let tensor = run(op, &[&tensor], output, dtype)?;
        let linear = if reduction == Reduction::Sum {
            let sums = Linear::new(tensor, [0.0, count * STEPS])?;
            sums.shifted(-count * f64::from(grid.zero)).scaled(grid.scale)
        } else {
            Linear::of_bytes(Bytes { tensor, grid })?
        };
        Form::Linear(linear).stored(output.dtype, &output.layout)
    }

    pub(super) fn max_pool(&mut self, window: &Window, node: &Node) -> Result<Option<Form>> {
        let Some(x) = self.bytes_if_integer(&node.inputs[0])? else { return Ok(None) };
        let tensor = greatest_bytes(&x.tensor, window, &node.outputs[0].spec.layout)?;
        Ok(Some(Form::Linear(Linear::of_bytes(Bytes { tensor, ..x })?)))
    }

    /// Among other things, upsampling to the nearest pixel.
    pub(super) fn gather(&mut self, node: &Node) -> Result<Option<Form>> {
        let Some(x) = self.bytes_if_integer(&node.inputs[0])? else { return Ok(None) };
        let op = node.op().expect("a kernel").clone();
        let index = self.tensor(&node.inputs[1])?;
        let tensor = run(op, &[&x.tensor, &index], &node.outputs[0].spec, DType::U8)?;
        Ok(Some(Form::Linear(Linear::of_bytes(Bytes { tensor, ..x })?)))
    }

    /// Concatenation and padding: every piece goes onto one grid.
    pub(super) fn write_slice(&mut self, write: &WriteSlice, node: &Node) -> Result<Option<Form>> {
        let output = &node.outputs[0].spec;
        let only_copies = !write.add && write.shift.is_none();
        if !only_copies || !node.inputs.iter().any(|view| self.has_form(view)) {
            return Ok(None);
        }
        let Some(grid) = self.common_grid(node)? else { return Ok(None) };
        let mut write = write.clone();
        let mut pieces = Vec::new();
        if write.background == Background::Zeros && grid.zero != 0 {
            write.background = Background::Input;
            let device = crate::Device::cpu();
            pieces.push(Tensor::filled(&output.layout.shape, grid.zero.into(), DType::U8, device)?);
        }
        for view in &node.inputs {
            let bytes = match self.form(view)? {
                Some(form) => form.quantized(grid)?,
                None => Some(grid.quantize(&self.tensor(view)?)?),
            };
            let Some(bytes) = bytes else { return Ok(None) };
            pieces.push(bytes.tensor.expanded(&view.spec.layout.shape)?);
        }
        let tensor = run(Op::WriteSlice(write), &Vec::from_iter(&pieces), output, DType::U8)?;
        Ok(Some(Form::Linear(Linear::of_bytes(Bytes { tensor, grid })?)))
    }

    /// A grid that covers every input of `node`. Where they all have the same, it is that one.
    fn common_grid(&mut self, node: &Node) -> Result<Option<Grid>> {
        let mut grids = Vec::new();
        let mut low = 0f64;
        let mut high = 0f64;
        for view in &node.inputs {
            let [least, greatest] = if is_constant(self.graph, view.value) {
                let constant = self.tensor(view)?.cast(DType::F64)?;
                [constant.min()?.item()?, constant.max()?.item()?]
            } else {
                let Some(bytes) = self.bytes(view)? else { return Ok(None) };
                grids.push(bytes.grid);
                bytes.grid.range()
            };
            if !(greatest - least).is_finite() {
                return Ok(None);
            }
            low = low.min(least);
            high = high.max(greatest);
        }
        if grids.iter().all(|grid| *grid == grids[0]) && grids[0].range() == [low, high] {
            return Ok(Some(grids[0]));
        }
        // Whole numbers must stay as they are.
        let may_round = node.outputs[0].spec.dtype.is_floating_point();
        Ok(may_round.then(|| Grid::over([low, high])))
    }

    /// What has never been integers stays in floats until a product needs it.
    fn bytes_if_integer(&mut self, view: &View) -> Result<Option<Bytes>> {
        if self.has_form(view) { self.bytes(view) } else { Ok(None) }
    }
}

/// Runs a kernel whose output is laid out as `like`.
fn run(op: Op, inputs: &[&Tensor], like: &Spec, dtype: DType) -> Result<Tensor> {
    let output = Spec { dtype, layout: like.layout.clone() };
    Ok(Kernel::new(op, inputs, [output]).run_or(crate::ops::define)?.swap_remove(0))
}
