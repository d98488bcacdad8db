//! RNN, GRU and LSTM, with the activations, clipping and peepholes that PyTorch's layers lack.

use rushlight::{DType, Result, Tensor};

use super::elementwise::hard_sigmoid;
use super::index::reversed;
use super::{Call, Operator, along, many};
use crate::Value;
use crate::error::{bail, ensure};

pub(super) const OPERATORS: &[Operator] = &[
    many("RNN", |n| layer(n, 1, &["Tanh"], rnn)),
    many("GRU", |n| layer(n, 3, &["Sigmoid", "Tanh"], gru)),
    many("LSTM", |n| layer(n, 4, &["Sigmoid", "Tanh", "Tanh"], lstm)),
];

/// An LSTM whose weights are integers, and whose inputs are rounded before each product.
pub(super) const QUANTIZED: &[Operator] =
    &[many(QUANTIZED_LSTM, |n| layer(n, 4, &["Sigmoid", "Tanh", "Tanh"], lstm))];
const QUANTIZED_LSTM: &str = "com.microsoft.DynamicQuantizeLSTM";

type Activation = Box<dyn Fn(&Tensor) -> Tensor>;

/// One direction of a layer.
struct Cell<'a> {
    n: &'a Call<'a>,
    activations: &'a [Activation],
    weight: Tensor,
    bias: Option<Tensor>,
    peepholes: Option<Tensor>,
}

impl Cell<'_> {
    fn activate(&self, number: usize, x: Tensor) -> Result<Tensor> {
        let clipped = self.n.real("clip").map_or(Ok(x.clone()), |limit| x.clamp(-limit, limit))?;
        Ok(self.activations[number](&clipped))
    }

    /// The terms of `h` for `count` gates from number `first`.
    fn hidden(&self, h: &Tensor, first: usize, count: usize) -> Result<Tensor> {
        let width = h.size(1)?;
        let part = |x: &Tensor| x.narrow(0, first * width, count * width);
        multiplied(self.n, h)?
            .linear(&part(&self.weight)?, self.bias.as_ref().map(part).transpose()?.as_ref())
    }
}

/// The weights of input 1 or 2, as `[directions, gates · width, inputs]`.
fn weights(n: &Call, input: usize) -> Result<Tensor> {
    if n.operator() != QUANTIZED_LSTM {
        return n.x(input);
    }
    let integers = n.x(input)?.mt()?.to(DType::F32)?;
    let by_row = |input| n.x(input)?.to(DType::F32)?.reshape((integers.size(0)?, -1, 1));
    integers.try_sub(by_row(7 + 2 * input)?)?.try_mul(by_row(6 + 2 * input)?)
}

/// `x` as a product sees it.
fn multiplied(n: &Call, x: &Tensor) -> Result<Tensor> {
    if n.operator() != QUANTIZED_LSTM {
        return Ok(x.clone());
    }
    let [integers, scale, zero] = x.quantize_dynamically()?;
    integers.to(DType::F32)?.try_sub(zero)?.try_mul(scale)
}

/// From the input's terms and the states, to the new states.
type CellStep = fn(&Cell, &Tensor, &[Tensor]) -> Result<Vec<Tensor>>;

fn rnn(cell: &Cell, x: &Tensor, states: &[Tensor]) -> Result<Vec<Tensor>> {
    Ok(vec![cell.activate(0, x.try_add(cell.hidden(&states[0], 0, 1)?)?)?])
}

fn gru(cell: &Cell, x: &Tensor, states: &[Tensor]) -> Result<Vec<Tensor>> {
    let h = &states[0];
    let width = states[0].size(1)?;
    let gates = cell.activate(0, x.narrow(1, 0, 2 * width)?.try_add(cell.hidden(h, 0, 2)?)?)?;
    let keep = gates.narrow(1, 0, width)?;
    let reset = gates.narrow(1, width, width)?;
    let recalled = if cell.n.flag("linear_before_reset") {
        cell.hidden(h, 2, 1)?.try_mul(reset)?
    } else {
        cell.hidden(&h.try_mul(reset)?, 2, 1)?
    };
    let new = cell.activate(1, x.narrow(1, 2 * width, width)?.try_add(recalled)?)?;
    Ok(vec![super::zip([&new, h, &keep], |[new, h, keep]| new + keep * (h - new))?])
}

fn lstm(cell: &Cell, x: &Tensor, states: &[Tensor]) -> Result<Vec<Tensor>> {
    let c = &states[1];
    let width = states[0].size(1)?;
    let terms = x.try_add(cell.hidden(&states[0], 0, 4)?)?;
    let gate = |number: usize, c: &Tensor| {
        let term = terms.narrow(1, number * width, width)?;
        let Some(peepholes) = &cell.peepholes else { return cell.activate(0, term) };
        cell.activate(0, term.addcmul(c, &peepholes.narrow(0, number * width, width)?, 1)?)
    };
    let input = gate(0, c)?;
    let forget = if cell.n.flag("input_forget") { input.rsub(1)? } else { gate(2, c)? };
    let new = cell.activate(1, terms.narrow(1, 3 * width, width)?)?;
    let c = forget.try_mul(c)?.addcmul(&input, &new, 1)?;
    Ok(vec![gate(1, &c)?.try_mul(cell.activations[2](&c))?, c])
}

fn activations(n: &Call, defaults: &[&str], directions: usize) -> Result<Vec<Activation>> {
    let names: Vec<&str> = match n.strings("activations") {
        Some(names) => names.iter().map(String::as_str).collect(),
        None => defaults.repeat(directions),
    };
    let needed = defaults.len() * directions;
    ensure!(names.len() >= needed, Format, "it needs {needed} activations, not {names:?}");
    // Each activation that takes a number takes the next one.
    let mut lists = ["activation_alpha", "activation_beta"]
        .map(|name| n.floats(name).unwrap_or_default().iter());
    let mut next = |list: usize, default: f32| f64::from(*lists[list].next().unwrap_or(&default));
    let one = |name: &str| -> Result<Activation> {
        let name = name.to_lowercase();
        let mut alpha = 0.0;
        let mut beta = 0.0;
        match &*name {
            "leakyrelu" => alpha = next(0, 0.01),
            "thresholdedrelu" | "elu" => alpha = next(0, 1.0),
            "affine" => (alpha, beta) = (next(0, 1.0), next(1, 0.0)),
            "scaledtanh" => (alpha, beta) = (next(0, 1.0), next(1, 1.0)),
            "hardsigmoid" => (alpha, beta) = (next(0, 0.2), next(1, 0.5)),
            _ => {}
        }
        Ok(match &*name {
            "relu" => Box::new(Tensor::relu),
            "tanh" => Box::new(Tensor::tanh),
            "sigmoid" => Box::new(Tensor::sigmoid),
            "softsign" => Box::new(Tensor::softsign),
            "softplus" => Box::new(Tensor::softplus),
            "leakyrelu" => Box::new(move |x| x.leaky_relu(alpha)),
            "thresholdedrelu" => Box::new(move |x| x.map(|x| x.gt(alpha).select(x, 0))),
            "elu" => Box::new(move |x| x.elu(alpha)),
            "affine" => Box::new(move |x| x.map(|x| x * alpha + beta)),
            "scaledtanh" => Box::new(move |x| x.map(|x| (x * beta).tanh() * alpha)),
            "hardsigmoid" => Box::new(move |x| hard_sigmoid(x, alpha, beta)),
            _ => bail!(Unsupported, "there is no activation {name:?}"),
        })
    };
    names.into_iter().map(one).collect()
}

fn layer(n: &Call, gates: usize, defaults: &[&str], step: CellStep) -> Result<Vec<Value>> {
    let direction = n.choice("direction", &["forward", "reverse", "bidirectional"])?;
    let directions = if direction == "bidirectional" { 2 } else { 1 };
    let activations = activations(n, defaults, directions)?;
    let turned = |x: Tensor| if n.flag("layout") { x.transpose(0, 1) } else { Ok(x) };
    let x = multiplied(n, &turned(n.x(0)?)?)?;
    let input_weights = weights(n, 1)?;
    let hidden_weights = weights(n, 2)?;
    let ([steps, batch, _], [_, rows, width]) = (x.sizes()?, hidden_weights.sizes()?);
    ensure!(
        rows == gates * width,
        Shape,
        "a hidden weight of {rows} by {width} is not {gates} gates"
    );
    let lengths = n.maybe(4)?.map(|lengths| lengths.to(DType::I64)).transpose()?;
    super::control::check_unrolling(n, steps)?;

    let mut results = vec![Vec::new(); if gates == 4 { 3 } else { 2 }];
    for way in 0..directions {
        let own = |input| n.maybe(input)?.map(|all| all.select(0, way)).transpose();
        let in_order = |x: Tensor| match &lengths {
            _ if way == 0 && direction != "reverse" => Ok(x),
            Some(lengths) => reversed(&x, &along(lengths, 1, 3)?, 0),
            None => x.flip(0),
        };
        let bias = |half: usize| own(3)?.map(|both| both.narrow(0, half * rows, rows)).transpose();
        let terms =
            in_order(x.clone())?.linear(&input_weights.select(0, way)?, bias(0)?.as_ref())?;
        let activations = &activations[way * defaults.len()..];
        let cell = Cell {
            n,
            activations,
            weight: hidden_weights.select(0, way)?,
            bias: bias(1)?,
            peepholes: own(7)?,
        };
        let initial = |input| match n.maybe(input)? {
            Some(all) => turned(all)?.select(0, way)?.reshape([batch, width]),
            None => Tensor::full_as([batch, width], 0, x.dtype()),
        };
        let mut states = (5..4 + results.len()).map(initial).collect::<Result<Vec<_>>>()?;
        let mut outputs = vec![Tensor::full_as([0, batch, width], 0, x.dtype())?];
        for time in 0..steps {
            let mut new = step(&cell, &terms.select(0, time)?, &states)?;
            let mut output = new[0].clone();
            if let Some(lengths) = &lengths {
                let running = lengths.gt(time)?.unsqueeze(1)?;
                output = running.where_(output, 0)?;
                new = new
                    .iter()
                    .zip(&states)
                    .map(|(new, old)| running.where_(new, old))
                    .collect::<Result<_>>()?;
            }
            outputs.push(output.unsqueeze(0)?);
            states = new;
        }
        // As in ONNX Runtime, a sequence of no steps ends in zeros, and not as it started.
        let has_steps = lengths.as_ref().map(|lengths| lengths.gt(0)?.unsqueeze(1)).transpose()?;
        for state in &mut states {
            if steps == 0 {
                *state = state.zeros_like();
            } else if let Some(has_steps) = &has_steps {
                *state = has_steps.where_(&*state, 0)?;
            }
        }
        results[0].push(in_order(Tensor::cat(&outputs, 0)?)?);
        results[1..].iter_mut().zip(states).for_each(|(all, state)| all.push(state));
    }
    let y = Tensor::stack(&results[0], 1)?;
    let y = if n.flag("layout") { y.permute([2, 0, 1, 3]) } else { Ok(y) };
    let finals = results[1..].iter().map(|states| turned(Tensor::stack(states, 0)?));
    [y].into_iter().chain(finals).map(|result| result.map(Value::from)).collect()
}
