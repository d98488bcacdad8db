//! The loop under every recurrent layer, forwards and backwards alike: a matmul and a map, step
//! after step. A backend may run it as one kernel.

use alloc::vec::Vec;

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
        let ([steps, batch, width], dtype) = (self.sequences[0].sizes()?, self.weight.dtype());
        let [depth, terms] = self.weight.sizes()?;
        let carried = self.carried.iter().map(|state| state.cast(dtype.widened()));
        let carried = carried.collect::<Result<Vec<_>>>()?;
        let builder = Builder::default();
        let inputs = |all: &[Tensor]| all.iter().map(|x| builder.input(x.dtype())).collect();
        let terms: Exprs = (0..terms / width).map(|_| builder.input(dtype)).collect();
        let [states, sequences]: [Exprs; 2] = [inputs(&carried), inputs(self.sequences)];
        let program = builder.finish(formula([&terms, &states, &sequences]));

        let zeros = |shape: &[usize]| Tensor::filled(shape, 0.into(), dtype, self.weight.device());
        let fed = self.fed.cloned().map_or_else(|| zeros(&[batch, depth]), Ok)?;
        let inputs: Vec<_> =
            [&self.weight, &fed].into_iter().chain(&carried).chain(self.sequences).collect();
        let kept = program.outputs.len() - depth / width - carried.len();
        let mut outputs = alloc::vec![Spec::contiguous(dtype, &[steps, batch, depth])];
        outputs.extend(carried.iter().map(|x| Spec::contiguous(x.dtype(), x.shape())));
        outputs
            .extend((0..kept).map(|_| Spec::contiguous(dtype.widened(), &[steps, batch, width])));
        let options =
            Recurrence { program: program.clone(), carried: carried.len(), reverse: self.reverse };
        let kernel = Kernel::new(Op::Named(Named::Recurrence(options)), &inputs, outputs);
        if batch > 0 && !autograd::wanted(&inputs) && kernel.is_accepted() {
            return kernel.run().map(Vec::from_iter);
        }
        inspect::note_fallback();
        autocast(None, || self.step_by_step(program, carried))
    }

    fn step_by_step(&self, mut program: Program, mut carried: Vec<Tensor>) -> Result<Vec<Tensor>> {
        let ([steps, batch, width], dtype) = (self.sequences[0].sizes()?, self.weight.dtype());
        let [parts, terms] = self.weight.sizes()?.map(|size| size / width);
        let stored = |result| if result < parts { dtype } else { dtype.widened() };
        let dtypes: Vec<_> = (0..program.outputs.len()).map(stored).collect();
        let read: Vec<_> = (0..program.inputs).filter(|&input| program.reads(input)).collect();
        program.keep_inputs(&read);

        let (mut fed, mut history) = (self.fed.cloned(), Vec::new());
        for step in 0..steps {
            let time = if self.reverse { steps - 1 - step } else { step };
            let product = match fed {
                Some(fed) => fed.matmul(&self.weight)?,
                None => {
                    Tensor::filled(&[batch, terms * width], 0.into(), dtype, self.weight.device())?
                }
            };
            let operand = |&input: &usize| match input.checked_sub(terms) {
                None => Ok(product.sliced(1, input * width, width, 1)),
                Some(state) if state < carried.len() => Ok(carried[state].clone()),
                Some(later) => self.sequences[later - carried.len()].select(0, time),
            };
            let operands = read.iter().map(operand).collect::<Result<Vec<_>>>()?;
            let operands: Vec<_> = operands.iter().collect();
            let mut results = Tensor::apply(program.clone(), &operands, &dtypes)?.into_vec();
            carried = results.drain(parts..parts + carried.len()).collect();
            let kept = results.split_off(parts);
            let whole = if parts == 1 { results.remove(0) } else { Tensor::cat(&results, 1)? };
            history.push([&[whole.clone()][..], &kept].concat());
            fed = Some(whole);
        }

        if self.reverse {
            history.reverse();
        }
        let over_time = |result: usize| match &history[..] {
            [only] => only[result].unsqueeze(0),
            _ => Tensor::stack(&history.iter().map(|step| &step[result]).collect::<Vec<_>>(), 0),
        };
        let kept = (1..history[0].len()).map(over_time);
        [over_time(0)].into_iter().chain(carried.into_iter().map(Ok)).chain(kept).collect()
    }
}

/// The named op, as [`define`](super::define) needs it.
pub(super) fn define(steps: &Recurrence, inputs: &[Tensor]) -> Result<Tensors> {
    let (carried, sequences) = inputs[2..].split_at(steps.carried);
    let (weight, fed) = (inputs[0].clone(), Some(&inputs[1]));
    let scan = Scan { weight, fed, carried, sequences, reverse: steps.reverse };
    scan.step_by_step(steps.program.clone(), carried.to_vec()).map(Tensors::from_vec)
}
