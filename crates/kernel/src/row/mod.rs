//! The row kernel: maps and reductions in turn over the last dimension, in one visit to memory.
//!
//! Its [`Formula`] is written once, as [`Stages`]. GPUs render those to source, and where a
//! backend declines, the core runs them one by one. Fusion adds a map at either end.

mod formulas;
mod stages;

use alloc::boxed::Box;

pub use formulas::{Formula, Norm};
pub use stages::{Stage, Stages, Value, Work};

use crate::{DType, Layout, Map, Spec};

/// A formula over rows, between two optional maps. Without them, the call's inputs and outputs are
/// the formula's operands and results. The first input always has the whole shape, `[.., cols]`.
#[derive(Clone, Debug, PartialEq)]
pub struct Row {
    /// What to compute for each row.
    pub formula: Formula,
    /// A map whose first result is the formula's first operand. Its inputs take that operand's
    /// place in the call, and its other results are the call's last outputs.
    pub prologue: Option<Box<Map>>,
    /// A map whose first input is the formula's first result, which has the whole shape. Its
    /// results take that one's place in the call, and its other inputs are the call's last.
    pub epilogue: Option<Box<Map>>,
    /// One more result, per column, whose output follows those of the formula.
    pub summed: Option<Summed>,
    /// Whether the first output may be the first input's buffer.
    pub overwrites: bool,
}

/// The sum over rows of what an output holds.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Summed {
    /// Which of those that stand for the formula's first result.
    pub output: usize,
    /// Its dtype, which the terms are rounded to.
    pub dtype: DType,
}

/// What an operand has one number for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Per {
    /// It has the whole shape, `[.., cols]`.
    Element,
    /// It has the whole shape less the last dimension.
    Row,
    /// It is `[cols]`. Or it starts with the first few dimensions of the whole shape, which then
    /// count separate batches of rows; a call's operands agree on how many. As a result, it is a
    /// sum over the rows of a batch, which does not depend on the number of threads.
    Column,
}

impl Per {
    /// An operand's layout in the rank of the whole shape, with 1 for each dimension that it lacks.
    pub fn aligned(self, layout: &Layout, rank: usize) -> Layout {
        let mut layout = layout.clone();
        let place = layout.rank() - usize::from(self == Self::Column);
        while layout.rank() < rank {
            layout.shape.insert(place, 1);
            layout.strides.insert(place, 0);
        }
        layout
    }
}

impl From<Formula> for Row {
    fn from(formula: Formula) -> Self {
        Self { formula, prologue: None, epilogue: None, summed: None, overwrites: false }
    }
}

impl Row {
    /// The type that the formula is computed in, f32 or f64.
    #[inline]
    pub fn dtype(&self, inputs: &[Spec]) -> DType {
        match &self.prologue {
            Some(map) => map.program.output_dtype(0),
            None => inputs[0].dtype.widened(),
        }
    }

    /// How many inputs stand for the formula's first operand.
    #[inline]
    pub fn leading_inputs(&self) -> usize {
        self.prologue.as_ref().map_or(1, |map| map.program.inputs)
    }

    /// How many outputs stand for the formula's first result.
    #[inline]
    pub fn leading_outputs(&self) -> usize {
        self.epilogue.as_ref().map_or(1, |map| map.program.outputs.len())
    }

    /// A call's inputs as those that stand for the first operand, the formula's other operands,
    /// and the epilogue's.
    pub fn split_inputs<'a, T>(&self, inputs: &'a [T]) -> [&'a [T]; 3] {
        split(inputs, self.leading_inputs(), self.formula.operands().len() - 1)
    }

    /// A call's outputs as those that stand for the first result, the other results of the
    /// formula with any that is summed, and the prologue's.
    pub fn split_outputs<'a, T>(&self, outputs: &'a [T]) -> [&'a [T]; 3] {
        let others = self.formula.results().len() - 1 + usize::from(self.summed.is_some());
        split(outputs, self.leading_outputs(), others)
    }

    /// What the call's input with this number has one number for.
    #[inline]
    pub fn input(&self, number: usize) -> Per {
        per(number, self.leading_inputs(), self.formula.operands())
    }

    /// As [`Self::input`], for an output.
    #[inline]
    pub fn output(&self, number: usize) -> Per {
        let leading = self.leading_outputs();
        let results = self.formula.results();
        if self.summed.is_some() && number + 1 == leading + results.len() {
            return Per::Column;
        }
        per(number, leading, results)
    }

    /// The prologue and the epilogue, if there are any.
    pub fn maps(&self) -> impl Iterator<Item = &Map> {
        self.prologue.as_deref().into_iter().chain(self.epilogue.as_deref())
    }
}

fn split<T>(all: &[T], leading: usize, others: usize) -> [&[T]; 3] {
    let (first, rest) = all.split_at(leading);
    let (others, last) = rest.split_at(others);
    [first, others, last]
}

/// The extent of a call's operand. The `leading` ones stand for the first of the `formula`, and any
/// past its last belong to a map at one end.
#[inline]
fn per(number: usize, leading: usize, formula: &[Per]) -> Per {
    formula.get((number + 1).saturating_sub(leading)).copied().unwrap_or(Per::Element)
}
