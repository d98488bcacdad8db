//! The maps before and after a formula. Each has one result, and meets the formula's loops in a
//! tile of a few rows.

use alloc::boxed::Box;
use alloc::vec::Vec;
use core::iter::once;

use rushlight_kernel::{Call, DType, Map, Result, Row, Spec};

use super::own_inputs;
use crate::Level;
use crate::map::{Epilogue, Tiles};

pub(super) struct End {
    map: Epilogue,
    /// The number in the call of each operand of the map, counting through the inputs and on
    /// through the outputs; `None` for the tiles.
    operands: Vec<Option<usize>>,
}

impl End {
    pub fn prologue(level: Level, row: &Row, call: &Call) -> Option<Box<Self>> {
        let map = row.prologue.as_ref()?;
        let operands = (0..map.program.inputs).map(Some).chain([None]).collect();
        Some(Box::new(Self::new(level, map, call, operands)))
    }

    pub fn epilogue(level: Level, row: &Row, call: &Call) -> Option<Box<Self>> {
        let map = row.epilogue.as_ref()?;
        // Its other inputs are the call's last, and the first output comes right after them.
        let others = own_inputs(row).end..=call.inputs.len();
        Some(Box::new(Self::new(level, map, call, once(None).chain(others.map(Some)).collect())))
    }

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
