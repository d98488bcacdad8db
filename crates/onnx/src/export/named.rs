//! Named ops and recurrent layers as the ONNX operators of the same meaning.

use rushlight::{DType, Result};
use rushlight_graph::View;
use rushlight_graph::array::{Cell, Pool, PoolKind};
use rushlight_kernel::epilogue::BiasActivation;
use rushlight_kernel::named::{Conv, Window};
use rushlight_kernel::row::{Formula, Norm};
use rushlight_kernel::{Map, Named};

use super::draft::{Draft, Wire};
use crate::error::bail;
use crate::proto::Attribute;

/// Whether an epilogue only adds its one other input.
pub(super) fn adds_bias(epilogue: &Map, dtype: DType) -> bool {
    let program = &epilogue.program;
    let is_bias = |form: BiasActivation| form.activation.is_none() && form.addends[..] == [0];
    program.outputs.len() == 1 && BiasActivation::recognize(program, 0, dtype).is_some_and(is_bias)
}

/// The attributes of `count` windows over `lens`, and how much of the far edge none reaches.
fn geometry(window: &Window, lens: &[usize], counts: &[usize]) -> (Vec<Attribute>, [usize; 2]) {
    let Window { size, stride, padding, dilation } = *window;
    let reach = [0, 1].map(|d| (counts[d] - 1) * stride[d] + (size[d] - 1) * dilation[d] + 1);
    let needed = [0, 1].map(|d| reach[d] as isize - (padding[d] + lens[d]) as isize);
    // Of the paddings that give these windows, it is one that does at other sizes too: the same
    // on both sides, or else none, as for a causal convolution.
    let gives_them =
        |d: usize, after: usize| (0..stride[d] as isize).contains(&(after as isize - needed[d]));
    let after = [0, 1]
        .map(|d| if gives_them(d, padding[d]) { padding[d] } else { needed[d].max(0) as usize });
    let attributes = vec![
        Attribute::sizes("kernel_shape", &size),
        Attribute::sizes("strides", &stride),
        Attribute::sizes("dilations", &dilation),
        Attribute::sizes("pads", &[padding, after].concat()),
    ];
    (attributes, [0, 1].map(|d| (after[d] as isize - needed[d]).max(0) as usize))
}

/// A stand-in for an optional input that is left out.
fn omitted() -> Wire {
    Wire { name: String::new(), dtype: DType::Bool, shape: Vec::new() }
}

impl Draft {
    pub fn named(&mut self, named: &Named, inputs: &[View], shape: &[usize]) -> Result<Vec<Wire>> {
        Ok(vec![match named {
            Named::Conv(conv, epilogue) => return self.conv(conv, epilogue, false, inputs, shape),
            Named::ConvBackwardInput(conv, epilogue) => {
                return self.conv(conv, epilogue, true, inputs, shape);
            }
            Named::Row(row) => self.row(row.formula, inputs, shape)?,
            Named::Attention(attention) => self.attention(attention, inputs, shape)?,
            other => bail!(Unsupported, "ONNX has no operator for {}", other.name()),
        }])
    }

    fn conv(
        &mut self,
        conv: &Conv,
        epilogue: &Map,
        transposed: bool,
        inputs: &[View],
        shape: &[usize],
    ) -> Result<Vec<Wire>> {
        let [x, weight] = self.wholes(inputs)?;
        let (lens, counts) = if transposed { (shape, &x.shape[..]) } else { (&x.shape[..], shape) };
        let (mut attributes, unreached) = geometry(&conv.window, &lens[2..], &counts[2..]);
        attributes.push(Attribute::int("group", conv.groups as i64));
        attributes.extend(transposed.then(|| Attribute::sizes("output_padding", &unreached)));
        let op = if transposed { "ConvTranspose" } else { "Conv" };
        if adds_bias(epilogue, x.dtype) {
            let bias = self.lean(&inputs[2])?;
            let bias = self.expand(&bias, &[shape[1], 1, 1]);
            let bias = self.reshape(&bias, &shape[1..2]);
            return Ok(vec![self.op(op, &[&x, &weight, &bias], &attributes, shape)]);
        }
        let product = self.op(op, &[&x, &weight], &attributes, shape);
        self.finish(epilogue, product, inputs)
    }

    pub fn pool(&mut self, pool: &Pool, x: &Wire, shape: &[usize]) -> Wire {
        let (op, setting) = match pool.kind {
            PoolKind::Max => ("MaxPool", Attribute::sizes("dilations", &pool.dilation)),
            PoolKind::Average { counts_padding } => {
                ("AveragePool", Attribute::int("count_include_pad", counts_padding.into()))
            }
        };
        let attributes = [
            Attribute::sizes("kernel_shape", &pool.size),
            Attribute::sizes("strides", &pool.stride),
            Attribute::sizes("pads", &[&pool.before[..], &pool.after].concat()),
            setting,
        ];
        self.op(op, &[x], &attributes, shape)
    }

    /// No pass has run, so there is no map at either end.
    fn row(&mut self, formula: Formula, inputs: &[View], shape: &[usize]) -> Result<Wire> {
        Ok(match formula {
            Formula::Norm(norm) => self.norm(norm, inputs)?,
            Formula::Softmax { log } => {
                let x = self.whole(&inputs[0])?;
                self.op(if log { "LogSoftmax" } else { "Softmax" }, &[&x], &[], shape)
            }
            Formula::CrossEntropy { ignore_index } => {
                let [logits, target] = self.wholes(inputs)?;
                let attributes = [
                    Attribute::int("ignore_index", ignore_index),
                    Attribute::text("reduction", "none"),
                ];
                self.op("SoftmaxCrossEntropyLoss", &[&logits, &target], &attributes, shape)
            }
            other => bail!(Unsupported, "ONNX has no operator for {}", other.name()),
        })
    }

    fn norm(&mut self, norm: Norm, inputs: &[View]) -> Result<Wire> {
        let [x, weight] = self.wholes(inputs)?;
        let epsilon = [Attribute::float("epsilon", norm.eps)];
        if norm.centered {
            let bias = self.whole(&inputs[2])?;
            return Ok(self.op("LayerNormalization", &[&x, &weight, &bias], &epsilon, &x.shape));
        } else if self.opset >= 23 {
            return Ok(self.op("RMSNormalization", &[&x, &weight], &epsilon, &x.shape));
        }
        let [x, weight] = [x, weight].map(|wire| self.cast(&wire, wire.dtype.widened()));
        let last = x.shape.len() - 1;
        let squares = self.zip("Mul", &[&x, &x]);
        let axes = self.sizes(&[last]);
        let mean =
            self.op("ReduceMean", &[&squares, &axes], &[], &[&x.shape[..last], &[1]].concat());
        let variance = self.with("Add", &mean, norm.eps);
        let deviation = self.zip("Sqrt", &[&variance]);
        let y = self.zip("Div", &[&x, &deviation]);
        Ok(self.zip("Mul", &[&y, &weight]))
    }

    pub fn recurrent(&mut self, cell: Cell, reverse: bool, inputs: &[View]) -> Result<Vec<Wire>> {
        // Where each of ONNX's gates is among PyTorch's.
        let (op, gates, setting): (_, &[usize], _) = match cell {
            Cell::Lstm => ("LSTM", &[0, 3, 1, 2], None),
            Cell::Gru => ("GRU", &[1, 0, 2], Some(Attribute::int("linear_before_reset", 1))),
            Cell::Tanh => ("RNN", &[0], Some(Attribute::texts("activations", &["Tanh"]))),
            Cell::Relu => ("RNN", &[0], Some(Attribute::texts("activations", &["Relu"]))),
        };
        let given = self.all(inputs)?;
        let (x, (states, weights)) = (&given[0], given[1..].split_at(cell.states()));
        let batch = x.shape[1];
        let width = states[0].shape[1];
        let reorder = |weight: &Wire| {
            let bounds =
                |gate: usize| [gate * width, (gate + 1) * width, 1].map(|bound| bound as i64);
            let parts: Vec<_> =
                gates.iter().map(|&gate| self.slice(weight, 0, bounds(gate), width)).collect();
            self.concat(&parts, 0)
        };
        let mut weights: Vec<_> = weights.iter().map(reorder).collect();
        let biases = weights.split_off(2);
        let bias = (!biases.is_empty()).then(|| self.concat(&biases, 0));
        let mut one_way = |x: &Wire| self.reshape(x, &[&[1], &x.shape[..]].concat());
        let mut operands = vec![x.clone(), one_way(&weights[0]), one_way(&weights[1])];
        operands.extend([bias.as_ref().map_or_else(omitted, &mut one_way), omitted()]);
        operands.extend(states.iter().map(one_way));

        let direction = Attribute::text("direction", if reverse { "reverse" } else { "forward" });
        let attributes = Vec::from_iter(
            [Attribute::int("hidden_size", width as i64), direction].into_iter().chain(setting),
        );
        let every = [x.shape[0], 1, batch, width];
        let last = [1, batch, width];
        let outputs = [&every[..], &last, &last].map(|shape| (x.dtype, shape));
        let results = self.node(
            op,
            &operands.iter().collect::<Vec<_>>(),
            &attributes,
            &outputs[..1 + states.len()],
        );
        let without_way =
            |y: &Wire| self.reshape(y, &[&y.shape[..y.shape.len() - 3], &[batch, width]].concat());
        Ok(results.iter().map(without_way).collect())
    }
}
