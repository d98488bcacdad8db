//! The maps before and after a formula. Each meets the formula's loops in a tile of a few rows,
//! which is scratch, or part of an output if one stores the same numbers anyway.

use alloc::boxed::Box;
use alloc::vec::Vec;
use core::iter::once;

use rushlight_kernel::row::Per;
use rushlight_kernel::{Call, DType, Map, Result, Row, Spec};

use super::{own_inputs, own_outputs, stride};
use crate::Level;
use crate::map::{Epilogue, Tiles};

pub(super) struct End {
    map: Epilogue,
    /// The number in the call of each operand of the map, counting through the inputs and on
    /// through the outputs; `None` for the tiles.
    operands: Vec<Option<usize>>,
}

/// The work at one end, and the output that the tiles lie in. Where there is neither, the
/// formula's loops use the call's first input or output.
#[derive(Default)]
pub(super) struct Joint {
    pub end: Option<Box<End>>,
    pub output: Option<usize>,
}

pub(super) fn prologue(level: Level, row: &Row, call: &Call) -> Joint {
    let Some(map) = &row.prologue else { return Joint::default() };
    // The output that each of the map's other results goes to.
    let mut stored = Vec::from_iter((1..).zip(own_outputs(row).end..call.outputs.len()));
    let registers = &map.program.outputs;
    let is_operand = |result: usize| registers[result] == registers[0];
    let output = take_tiled(&mut stored, call, is_operand);

    let results = once(0).chain(stored.iter().map(|pair| pair.0));
    let map = Map { program: map.program.with_outputs(results), counters: map.counters.clone() };
    let outputs = stored.iter().map(|pair| Some(call.inputs.len() + pair.1));
    let operands = (0..map.program.inputs).map(Some).chain([None]).chain(outputs).collect();
    Joint { end: Some(Box::new(End::new(level, &map, call, operands))), output }
}

pub(super) fn epilogue(level: Level, row: &Row, call: &Call) -> Joint {
    let Some(map) = &row.epilogue else { return Joint::default() };
    let mut stored = Vec::from_iter((0..row.leading_outputs()).map(|result| (result, result)));
    let output = take_tiled(&mut stored, call, |result| map.program.passes_on(result) == Some(0));
    if stored.is_empty() {
        return Joint { end: None, output };
    }

    let results = stored.iter().map(|pair| pair.0);
    let map = Map { program: map.program.with_outputs(results), counters: map.counters.clone() };
    let inputs = (own_inputs(row).end..call.inputs.len()).map(Some);
    let outputs = stored.iter().map(|pair| Some(call.inputs.len() + pair.1));
    let operands = once(None).chain(inputs).chain(outputs).collect();
    Joint { end: Some(Box::new(End::new(level, &map, call, operands))), output }
}

/// From pairs of a result and its output, removes one whose output can hold the tiles.
fn take_tiled(
    stored: &mut Vec<(usize, usize)>,
    call: &Call,
    equals_tiles: impl Fn(usize) -> bool,
) -> Option<usize> {
    let suits = |&(result, output): &(usize, usize)| {
        let spec = &call.outputs[output];
        equals_tiles(result) && spec.layout.is_contiguous() && stride(spec, Per::Element).is_some()
    };
    Some(stored.remove(stored.iter().position(suits)?).1)
}

impl End {
    fn new(level: Level, map: &Map, call: &Call, operands: Vec<Option<usize>>) -> Self {
        let spec = |operand: &Option<usize>| match *operand {
            None => Spec::contiguous(DType::F32, &call.inputs[0].layout.shape),
            Some(input) if input < call.inputs.len() => call.inputs[input].clone(),
            Some(later) => call.outputs[later - call.inputs.len()].clone(),
        };
        let specs: Vec<_> = operands.iter().map(spec).collect();
        let (inputs, outputs) = specs.split_at(map.program.inputs);
        let tiled = operands.iter().position(Option::is_none).expect("the tiles");
        Self { map: Epilogue::of_map(level, map, inputs, outputs, tiled), operands }
    }

    /// Roughly the time for one element, where 1 is a load, a store or an addition.
    pub fn cost(&self) -> usize {
        self.map.cost()
    }

    /// Takes registers for one task, given the addresses of all of the call's buffers.
    pub fn start(&self, buffers: &[usize]) -> Result<Tiles<'_>> {
        self.map.start_at(self.operands.iter().map(|operand| operand.map_or(0, |at| buffers[at])))
    }
}
