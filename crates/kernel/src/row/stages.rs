//! A row kernel spelt out: a list of stages, each of which reads earlier values and adds its own.

use alloc::vec::Vec;
use core::ops::Range;

use super::{Per, Row};
use crate::program::{Builder, Expr};
use crate::{DType, Map, Spec};

/// A position in [`Stages::values`].
pub type Value = usize;

/// All that a row kernel computes, its prologue and epilogue included.
#[derive(Clone, Debug)]
pub struct Stages {
    /// The widened type and the extent of each value. The call's inputs come first.
    pub values: Vec<(DType, Per)>,
    /// In order of running.
    pub stages: Vec<Stage>,
    /// The formula's first operand.
    pub operand: Value,
    /// What each output holds; or for an output that is [per column](Per::Column), its terms.
    pub results: Vec<Value>,
}

/// One map or reduction.
#[derive(Clone, Debug)]
pub struct Stage {
    /// What it does.
    pub work: Work,
    /// Its arguments, which broadcast together.
    pub reads: Vec<Value>,
    /// Its results.
    pub gives: Range<Value>,
}

/// What a [`Stage`] does. All but `Map` and `Sum` take the formula's first operand, `x`.
#[derive(Clone, Debug)]
pub enum Work {
    /// Runs a program on each element; or once for each row, if all that it reads is per row.
    Map(Map),
    /// Runs a program on each element, and sums each of its results over the row.
    Sum(Map),
    /// The first `x` of the row.
    First,
    /// The `x` in the column that a second argument names. It is an error if there is none.
    Pick,
    /// The greatest `x` of the row, each `exp(x - greatest)`, and the sum of those. They are one
    /// stage because one pass can give both totals.
    Exponentials,
}

/// Arithmetic on the values so far.
type Terms<'f> = &'f dyn for<'a> Fn(&[Expr<'a>]) -> Vec<Expr<'a>>;

impl Row {
    /// The stages for a call with these inputs.
    pub fn stages(&self, inputs: &[Spec]) -> Stages {
        let describe =
            |(number, input): (usize, &Spec)| (input.dtype.widened(), self.input(number));
        let values = inputs.iter().enumerate().map(describe).collect();
        let mut stages = Stages { values, stages: Vec::new(), operand: 0, results: Vec::new() };
        let numbers = Vec::from_iter(0..inputs.len());
        let [leading, others, last] = self.split_inputs(&numbers);

        let mut before = match &self.prologue {
            Some(map) => stages.push_map((**map).clone(), leading.to_vec()),
            None => 0..1,
        };
        stages.operand = before.next().expect("the first operand");
        let operands = [&[stages.operand], others].concat();
        let mut results = self.formula.write(&mut stages, &operands, &inputs[0].layout.shape);
        if let Some(map) = &self.epilogue {
            let after = stages.push_map((**map).clone(), [&results[..1], last].concat());
            results = after.chain(results[1..].iter().copied()).collect();
        }
        if let Some(summed) = self.summed {
            let terms = results[summed.output];
            results.push(stages.map(|v| v[terms].cast(summed.dtype)));
        }
        results.extend(before);
        Stages { results, ..stages }
    }
}

impl Stages {
    /// The type that the formula is computed in.
    pub fn dtype(&self) -> DType {
        self.values[self.operand].0
    }

    pub(super) fn map(&mut self, term: impl for<'a> Fn(&[Expr<'a>]) -> Expr<'a>) -> Value {
        let (map, reads) = self.record(&|values| alloc::vec![term(values)]);
        self.push_map(map, reads).start
    }

    pub(super) fn sums<const N: usize>(
        &mut self,
        terms: impl for<'a> Fn(&[Expr<'a>]) -> [Expr<'a>; N],
    ) -> [Value; N] {
        let (map, reads) = self.record(&|values| terms(values).into());
        let first = self.push_totals(Work::Sum(map), reads, &[Per::Row; N]);
        core::array::from_fn(|i| first + i)
    }

    pub(super) fn first(&mut self) -> Value {
        self.push_totals(Work::First, alloc::vec![self.operand], &[Per::Row])
    }

    pub(super) fn pick(&mut self, column: Value) -> Value {
        self.push_totals(Work::Pick, alloc::vec![self.operand, column], &[Per::Row])
    }

    pub(super) fn exponentials(&mut self) -> [Value; 3] {
        let gives = [Per::Row, Per::Element, Per::Row];
        let first = self.push_totals(Work::Exponentials, alloc::vec![self.operand], &gives);
        [first, first + 1, first + 2]
    }

    /// The program of `terms`, and the values that it reads.
    fn record(&self, terms: Terms) -> (Map, Vec<Value>) {
        let builder = Builder::default();
        let values: Vec<_> = self.values.iter().map(|&(dtype, _)| builder.input(dtype)).collect();
        let mut program = builder.finish(terms(&values));
        let reads: Vec<_> = (0..values.len()).filter(|&value| program.reads(value)).collect();
        program.keep_inputs(&reads);
        (program.into(), reads)
    }

    pub(super) fn push_map(&mut self, map: Map, reads: Vec<Value>) -> Range<Value> {
        let once = reads.iter().all(|&value| self.values[value].1 == Per::Row);
        let per = if once { Per::Row } else { Per::Element };
        let first = self.values.len();
        for output in 0..map.program.outputs.len() {
            self.values.push((map.program.output_dtype(output), per));
        }
        self.stages.push(Stage { work: Work::Map(map), reads, gives: first..self.values.len() });
        first..self.values.len()
    }

    /// Adds a stage whose results are of the formula's type, and returns the first.
    fn push_totals(&mut self, work: Work, reads: Vec<Value>, gives: &[Per]) -> Value {
        let first = self.values.len();
        let dtype = self.dtype();
        self.values.extend(gives.iter().map(|&per| (dtype, per)));
        self.stages.push(Stage { work, reads, gives: first..self.values.len() });
        first
    }
}
