//! The maps that fusion puts at the two ends of a row kernel, around a case for its formula.

use rushlight_kernel::program::Builder;
use rushlight_kernel::row::{Formula, Per};
use rushlight_kernel::{DType, Layout, Map, Named, Op, Row, Spec};

use super::{Noisy, float_dtype, named_case};
use crate::array::{Array, addresses};
use crate::bounds::{self, Bounds};
use crate::case::Case;
use crate::draw::{Draw, Values};

/// A formula's first operand, and how the call comes by it.
#[derive(Clone)]
pub struct Operand {
    /// What the formula sees.
    pub array: Array,
    prologue: Option<(Map, Vec<Array>)>,
}

impl Operand {
    /// `array` itself; or now and then, rounded to its dtype, its sum with a thinned addend.
    pub fn new(draw: &mut Draw, array: Array) -> Self {
        if !draw.one_in(3) {
            return Self { array, prologue: None };
        }
        let dtype = array.spec.dtype;
        let shape = array.shape().to_vec();
        let inputs = vec![array, draw.array(dtype.widened(), &shape, Values::Moderate)];
        let builder = Builder::default();
        let x = builder.input(dtype);
        let addend = builder.input(dtype);
        let kept = (builder.counter(0) & 3).lt(3);
        let sum = (x + kept.select(addend, 0)).cast(dtype);
        let results = [sum, sum, kept].into_iter().take(draw.between(1, 3));
        let map = Map { program: builder.finish(results), counters: vec![draw.view(&shape)] };

        let x = inputs[0].values();
        let addend = inputs[1].values();
        let counts = addresses(&map.counters[0]);
        let sum = |at: usize| {
            map.program.evaluate(&[x[at], addend[at]], &[counts[at] as i64]).expect("a sum")[0]
        };
        let array = Array::new(dtype, Layout::contiguous(&shape), (0..x.len()).map(sum));
        Self { array, prologue: Some((map, inputs)) }
    }

    /// The case in which the formula takes this and `others`, and now and then has an epilogue.
    pub fn case(
        self,
        draw: &mut Draw,
        formula: Formula,
        others: Vec<Array>,
        results: Vec<(Spec, Vec<Noisy>)>,
    ) -> Case {
        let dtype = self.array.spec.dtype;
        let shape = self.array.shape().to_vec();
        let mut row = Row::from(formula);
        let plain = named_case(Named::Row(formula.into()), others, results);
        let mut inputs = plain.inputs;
        let mut outputs = plain.outputs;
        let mut expected = plain.expected.expect("results");

        if let Some((map, leading)) = self.prologue {
            let operands = bounds::exact(&leading);
            let stored = bounds::through(&map, &operands, operands[0].len(), &draw.options);
            for (bounds, dtype) in stored.into_iter().skip(1).zip([dtype, DType::Bool]) {
                outputs.push(draw.output(dtype, &shape));
                expected.push(bounds);
            }
            inputs.splice(..0, leading);
            row.prologue = Some(map.into());
        } else {
            inputs.insert(0, self.array);
        }
        if formula.results()[0] == Per::Element && draw.one_in(3) {
            let residual = draw.array(dtype, &shape, Values::Moderate);
            let (map, results) = epilogue(draw, dtype, &residual, &expected[0]);
            let dtypes = [float_dtype(draw), dtype].into_iter().take(results.len());
            outputs.splice(..1, dtypes.map(|dtype| draw.output(dtype, &shape)).collect::<Vec<_>>());
            expected.splice(..1, results);
            inputs.push(residual);
            row.epilogue = Some(map.into());
        }
        Case::new(Op::Named(Named::Row(row)), inputs, outputs, expected)
    }
}

/// A map that thins a result and adds a residual, and perhaps passes the result on as well; and
/// what it may give.
fn epilogue(
    draw: &mut Draw,
    dtype: DType,
    residual: &Array,
    result: &[Bounds],
) -> (Map, Vec<Vec<Bounds>>) {
    let builder = Builder::default();
    let y = builder.input(dtype);
    let addend = builder.input(dtype);
    let sum = (builder.counter(0) & 1).eq(0).select(y.cast(dtype), 0) + addend;
    let program = builder.finish([sum, y].into_iter().take(draw.between(1, 2)));
    let map = Map { program, counters: vec![draw.view(residual.shape())] };
    let result: Vec<_> = result.iter().map(|bounds| bounds.cast(dtype.widened())).collect();
    let operands = [vec![result], bounds::exact(std::slice::from_ref(residual))].concat();
    let results = bounds::through(&map, &operands, operands[0].len(), &draw.options);
    (map, results)
}
