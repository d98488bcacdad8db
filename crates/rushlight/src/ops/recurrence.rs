//! The loop under every recurrent layer, forwards and backwards alike: a matmul and a map, step
//! after step. A backend may run it as one kernel.

use alloc::vec;
use alloc::vec::Vec;
use core::iter::repeat_n;

use rushlight_kernel::named::Recurrence;
use rushlight_kernel::program::Builder;
use rushlight_kernel::{Named, Op, Program, Spec};
use smallvec::SmallVec;

use crate::dispatch::Kernel;
use crate::tensor::Tensors;
use crate::{Expr, Result, Tensor, autocast, autograd, inspect};

pub(crate) type Exprs<'a> = SmallVec<[Expr<'a>; 8]>;

/// The operands of [`Named::Recurrence`].
pub(crate) struct Scan<'a> {
    pub weight: Tensor,
    /// Zeros, if there is none.
    pub fed: Option<&'a Tensor>,
    pub carried: &'a [Tensor],
    pub sequences: &'a [Tensor],
    pub reverse: bool,
}

/// From a step's terms, carried states and sequences to the results of [`Recurrence::program`].
type Formula<'f> = &'f dyn for<'a> Fn([&[Expr<'a>]; 3]) -> Exprs<'a>;

impl Scan<'_> {
    /// Gives the op's outputs. What is fed back has the weight's dtype, and the rest are widened.
    pub fn run(&self, formula: Formula) -> Result<Vec<Tensor>> {
        let [steps, batch, width] = self.sequences[0].sizes()?;
        let [depth, columns] = self.weight.sizes()?;
        let dtype = self.weight.dtype();
        let widened = self.carried.iter().map(|state| state.cast(dtype.widened()));
        let carried = widened.collect::<Result<Vec<_>>>()?;
        let program = self.trace(formula, columns / width, &carried);

        let fed = match self.fed {
            Some(fed) => fed.clone(),
            None => self.zeros(&[batch, depth])?,
        };
        let inputs: Vec<_> =
            [&self.weight, &fed].into_iter().chain(&carried).chain(self.sequences).collect();
        let mut outputs = vec![Spec::contiguous(dtype, &[steps, batch, depth])];
        outputs.extend(carried.iter().map(|state| Spec::contiguous(state.dtype(), state.shape())));
        let further_sequences = program.outputs.len() - depth / width - carried.len();
        let sequence = Spec::contiguous(dtype.widened(), &[steps, batch, width]);
        outputs.extend(repeat_n(sequence, further_sequences));

        let options =
            Recurrence { program: program.clone(), carried: carried.len(), reverse: self.reverse };
        let kernel = Kernel::new(Op::Named(Named::Recurrence(options)), &inputs, outputs);
        if batch > 0 && !autograd::wanted(&inputs) && kernel.is_accepted() {
            return kernel.run().map(Vec::from_iter);
        }
        inspect::note_fallback();
        autocast(None, || self.step_by_step(program, carried))
    }

    fn trace(&self, formula: Formula, terms: usize, carried: &[Tensor]) -> Program {
        let builder = Builder::default();
        let terms: Exprs = (0..terms).map(|_| builder.input(self.weight.dtype())).collect();
        let states: Exprs = carried.iter().map(|state| builder.input(state.dtype())).collect();
        let sequences: Exprs = self.sequences.iter().map(|x| builder.input(x.dtype())).collect();
        builder.finish(formula([&terms, &states, &sequences]))
    }

    fn zeros(&self, shape: &[usize]) -> Result<Tensor> {
        Tensor::filled(shape, 0.into(), self.weight.dtype(), self.weight.device())
    }

    /// The op's definition.
    fn step_by_step(&self, mut program: Program, mut carried: Vec<Tensor>) -> Result<Vec<Tensor>> {
        let [steps, batch, width] = self.sequences[0].sizes()?;
        let [fed_parts, terms] = self.weight.sizes()?.map(|size| size / width);
        let mut dtypes = vec![self.weight.dtype(); fed_parts];
        dtypes.resize(program.outputs.len(), self.weight.dtype().widened());
        let read: Vec<_> = (0..program.inputs).filter(|&input| program.reads(input)).collect();
        program.keep_inputs(&read);

        let mut fed = self.fed.cloned();
        // For each step, what it fed back and then its part of each further sequence.
        let mut history = Vec::new();
        for step in 0..steps {
            let time = if self.reverse { steps - 1 - step } else { step };
            let product = match fed {
                Some(fed) => fed.matmul(&self.weight)?,
                None => self.zeros(&[batch, terms * width])?,
            };
            let operand = |&input: &usize| match input.checked_sub(terms) {
                None => Ok(product.sliced(1, input * width, width, 1)),
                Some(state) if state < carried.len() => Ok(carried[state].clone()),
                Some(later) => self.sequences[later - carried.len()].select(0, time),
            };
            let operands = read.iter().map(operand).collect::<Result<Vec<_>>>()?;
            let operands: Vec<_> = operands.iter().collect();
            let mut results = Tensor::apply(program.clone(), &operands, &dtypes)?.into_vec();
            let mut recorded = results.split_off(fed_parts + carried.len());
            carried = results.split_off(fed_parts);
            let whole = if fed_parts == 1 { results.remove(0) } else { Tensor::cat(&results, 1)? };
            recorded.insert(0, whole.clone());
            history.push(recorded);
            fed = Some(whole);
        }

        if self.reverse {
            history.reverse();
        }
        let mut outputs = vec![over_time(&history, 0)?];
        outputs.extend(carried);
        for result in 1..history[0].len() {
            outputs.push(over_time(&history, result)?);
        }
        Ok(outputs)
    }
}

/// Stacks one result of every step.
fn over_time(history: &[Vec<Tensor>], result: usize) -> Result<Tensor> {
    if let [only] = history {
        return only[result].unsqueeze(0);
    }
    let steps: Vec<_> = history.iter().map(|step| &step[result]).collect();
    Tensor::stack(&steps, 0)
}

/// The named op, as [`define`](super::define) needs it.
pub(super) fn define(steps: &Recurrence, inputs: &[Tensor]) -> Result<Tensors> {
    let (carried, sequences) = inputs[2..].split_at(steps.carried);
    let scan = Scan {
        weight: inputs[0].clone(),
        fed: Some(&inputs[1]),
        carried,
        sequences,
        reverse: steps.reverse,
    };
    scan.step_by_step(steps.program.clone(), carried.to_vec()).map(Tensors::from_vec)
}
