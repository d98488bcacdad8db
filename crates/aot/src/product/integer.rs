//! What is done at export for a product of bytes whose weight is a constant.

use rushlight_kernel::program::{Binary, Builder, Opcode, Register};
use rushlight_kernel::{DType, Layout, Program, Scalar, Spec};

use super::block::REACH;
use super::forms::split;
use super::tiling::MOST_CHANNELS;
use super::{Product, last};
use crate::Operand;
use crate::constants::Constants;
use crate::interval::Interval;
use crate::slide::Axis;

/// The weights of one channel that stay together in a long dense layer: two loads of a word.
const RUN: usize = 8;

/// What the weights say of one channel's sum.
struct Channel {
    weights: i128,
    interval: Interval,
}

impl Product {
    /// Does that work, and gives the interval of the sums as the epilogue will see them.
    pub(super) fn prepare(&mut self, constants: &mut Constants) -> Interval {
        let Some(zero) = self.zero else { return Interval::ANY };
        let stored = self.stored_weight();
        let Some(weights) = constants.values(&stored) else { return Interval::of(DType::I32) };
        let mut channels: Vec<Channel> =
            weights.chunks(self.terms()).map(|weights| Channel::new(weights, zero)).collect();
        // Where a tap can miss the input, the sum of the weights that count is not the same for all.
        let folded = if self.axes().iter().any(Axis::meets_padding) { 0 } else { zero };
        self.zero = Some(zero - folded);

        let rank = self.outer_rank();
        let shape = [&stored.spec.layout.shape[..=rank], &[1, 1]].concat();
        let biases = self.take_bias(constants, &shape, &channels);
        let mut starts = Vec::new();
        for (channel, bias) in channels.iter_mut().zip(biases) {
            channel.interval = channel.interval.combined(Interval::around([bias]), |a, b| a + b);
            starts.push(Scalar::Int((bias - i128::from(folded) * channel.weights) as i64));
        }
        if starts.iter().any(|start| start.to_bool()) {
            let mut start = constants.add(Spec::contiguous(DType::I32, &shape), starts);
            start.spec.layout = start.spec.layout.expand(&self.outputs[0].spec.layout.shape);
            self.start = Some(start);
        }
        self.reorder_weight(constants);
        channels.iter().map(|channel| channel.interval).reduce(Interval::union).expect("a channel")
    }

    /// The weight, without its repeats along the outer dimensions.
    fn stored_weight(&self) -> Operand {
        let mut weight = self.weight.clone();
        let Layout { shape, strides, .. } = &mut weight.spec.layout;
        for dim in (0..self.outer_rank()).filter(|&dim| strides[dim] == 0) {
            shape[dim] = 1;
        }
        weight
    }

    /// Takes from the epilogue a constant of `shape` that it first adds to the sum, if the two fit
    /// an i32. Otherwise the biases are zeros.
    fn take_bias(&mut self, constants: &Constants, shape: &[usize], sums: &[Channel]) -> Vec<i128> {
        let program = without_first_cast(&self.epilogue.program);
        let found = first_addition(&program).and_then(|(addition, input)| {
            let mut bias = self.others[input - 1].stored();
            let layout = &mut bias.spec.layout;
            if layout.shape.iter().zip(shape).any(|(size, most)| size > most) {
                return None;
            }
            *layout = layout.expand(shape);
            let biases = constants.values(&bias)?.into_iter().map(|bias| bias.to_i64().into());
            Some((addition, Vec::<i128>::from_iter(biases)))
        });
        let fits = |(sum, &bias): (&Channel, &i128)| {
            sum.interval.combined(Interval::around([bias]), |a, b| a + b).fits(DType::I32)
        };
        match found {
            Some((addition, biases)) if sums.iter().zip(&biases).all(fits) => {
                self.epilogue.program = with_sum_for(&program, addition);
                biases
            }
            _ => vec![0; sums.len()],
        }
    }

    /// Lays the weight out as the loop reads it: the depth innermost, as in a channels-last input.
    fn reorder_weight(&mut self, constants: &mut Constants) {
        let rank = self.outer_rank();
        let [channels, depth, rows, columns] = [0, 1, 2, 3].map(|dim| rank + dim);
        let mut order = [channels, rows, columns, depth];
        if self.has_distant_channels() {
            // The depth becomes runs, each a row of taps, and the channels take turns by the run.
            let runs = self.depth() / RUN;
            for (operand, dim) in [(&mut self.x, rank), (&mut self.weight, depth)] {
                let layout = &mut operand.spec.layout;
                split(layout, dim, runs);
                layout.shape.truncate(dim + 3);
                layout.strides.truncate(dim + 3);
                layout.shape.swap(dim + 1, dim + 2);
                layout.strides.swap(dim + 1, dim + 2);
            }
            order = [depth, channels, rows, columns];
        }
        let stored = self.stored_weight();
        let layout = Layout::dense(&stored.spec.layout.shape, (0..rank).chain(order));
        let weights = constants.values(&stored).expect("a constant");
        let mut reordered = constants.add(Spec { dtype: DType::U8, layout }, weights);
        reordered.spec.layout = reordered.spec.layout.expand(&self.weight.spec.layout.shape);
        self.weight = reordered;
    }

    /// Whether it is a dense layer on one row, so long that one pointer could not reach the
    /// weights of a whole tile.
    fn has_distant_channels(&self) -> bool {
        let is_dense = self.terms() == self.depth() && last::<2>(&self.x).0 == [1, 1];
        let is_single = last::<2>(&self.outputs[0]).0 == [1, 1];
        let is_long = MOST_CHANNELS * self.depth() > REACH;
        let is_padded = self.axes().iter().any(Axis::meets_padding);
        is_dense && is_single && is_long && !is_padded && self.depth().is_multiple_of(RUN)
    }
}

impl Channel {
    fn new(bytes: &[Scalar], zero: u8) -> Self {
        let least = -i128::from(zero);
        let greatest = i128::from(u8::MAX - zero);
        let mut channel = Self { weights: 0, interval: Interval::new(0, 0) };
        for byte in bytes {
            let weight = i128::from(byte.to_i64() as i8);
            channel.weights += weight;
            channel.interval.least += (least * weight).min(greatest * weight);
            channel.interval.greatest += (least * weight).max(greatest * weight);
        }
        channel
    }
}

fn sum_of(program: &Program) -> Option<Register> {
    program.instructions.iter().position(|step| step.opcode == Opcode::Input(0))
}

/// `program`, with its sum in the place of what `register` computes from that.
fn with_sum_for(program: &Program, register: Register) -> Program {
    let builder = Builder::with_inputs(program.inputs);
    let replaced = program.instructions[register];
    let position = replaced.args().position(|arg| Some(arg) == sum_of(program));
    let outputs = builder.replay(program, |step, args| {
        (*step == replaced).then(|| args[position.expect("a reader of the sum")])
    });
    builder.finish(outputs)
}

/// Fusion rounds the sum to the i32 that would have been stored, which it fits.
fn without_first_cast(program: &Program) -> Program {
    let cast = program.instructions.iter().position(|step| {
        step.opcode == Opcode::Cast(DType::I32) && Some(step.arg(0)) == sum_of(program)
    });
    cast.map_or_else(|| program.clone(), |cast| with_sum_for(program, cast))
}

/// If all that is done with the sum is to add another input to it: the addition, and that input.
fn first_addition(program: &Program) -> Option<(Register, usize)> {
    let sum = sum_of(program)?;
    let steps = &program.instructions;
    let mut readers = (0..steps.len()).filter(|&reader| steps[reader].args().any(|arg| arg == sum));
    let addition = readers.next()?;
    let is_only_use = readers.next().is_none() && !program.outputs.contains(&sum);
    if !is_only_use || steps[addition].opcode != Opcode::Binary(Binary::Add) {
        return None;
    }
    match steps[steps[addition].args().find(|&arg| arg != sum)?].opcode {
        Opcode::Input(input) => Some((addition, input)),
        _ => None,
    }
}
