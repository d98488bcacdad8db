//! From sums to outputs. A bias or residual and a ReLU are applied in the microkernel's registers;
//! any other epilogue is interpreted over each band of sums while that is still in the cache.

use alloc::boxed::Box;
use alloc::vec::Vec;

use rushlight_kernel::program::{Binary, Opcode, Unary};
use rushlight_kernel::{Buffer, Call, DType, Layout, Map, Op, Program, Result, Shape, Spec};
use smallvec::SmallVec;

use super::{
    Axis, BLOCK_ROWS, Matrix, Microkernels, Operand, Part, Prefetcher, RowPointers, ScratchMatrix,
    Sum, Target,
};
use crate::Level;
use crate::map::{Epilogue, Tiles};

/// Smaller operands are likely to be in the cache already.
const STREAM_BYTES: usize = 1 << 18;

/// The buffers of a call.
#[derive(Clone, Copy)]
pub(crate) struct CallBuffers<'a> {
    pub inputs: &'a [&'a Buffer],
    pub outputs: &'a [&'a Buffer],
}

/// Rearranges the layout of an output, or of an epilogue's input, to suit a product.
pub(crate) type View<'a> = Option<&'a dyn Fn(&Layout) -> Layout>;

/// What becomes of a product's sums.
pub(crate) struct ProductEpilogue {
    /// An output in which they can gather. Its cache misses then overlap the arithmetic.
    accumulator: Option<Place>,
    then: Then,
    /// The other large operands, which are worth prefetching.
    streams: Vec<Place>,
}

enum Then {
    /// The microkernel completes the output.
    InRegisters { addend: Option<Place>, relu: bool, in_place: bool },
    /// They are copied to an output that lies the other way.
    Transposed(Place),
    /// The interpreter counts rows on through the batches, which each have `rows`.
    Mapped { epilogue: Box<Epilogue>, rows: usize },
}

/// Where the elements of a product lie in one input or output.
struct Place {
    /// Counts the inputs, and then the outputs.
    operand: usize,
    dtype: DType,
    offset: usize,
    batch: Axis,
    rows: Axis,
    col_stride: isize,
}

impl Place {
    fn new(call: &Call, operand: usize, batch_dims: usize, view: View) -> Self {
        let spec =
            call.inputs.get(operand).unwrap_or_else(|| &call.outputs[operand - call.inputs.len()]);
        let viewed = view.map(|view| view(&spec.layout));
        let layout = viewed.as_ref().unwrap_or(&spec.layout);
        let last = layout.rank() - 1;
        let (batch, rows) = (Axis::of(layout, 0..batch_dims), Axis::of(layout, batch_dims..last));
        let col_stride = if layout.shape[last] > 1 { layout.strides[last] } else { 1 };
        Self { operand, dtype: spec.dtype, offset: layout.offset, batch, rows, col_stride }
    }

    /// The part's columns, in the product's first row.
    #[inline]
    fn origin(&self, CallBuffers { inputs, outputs }: CallBuffers, part: &Part) -> Matrix {
        let buffer =
            inputs.get(self.operand).unwrap_or_else(|| &outputs[self.operand - inputs.len()]);
        let row = Matrix {
            start: buffer.handle(),
            dtype: self.dtype,
            shape: [1, 0],
            strides: [0, self.col_stride],
        };
        row.moved(self.offset as isize + self.batch.offset(part.batch))
            .part(0..1, part.cols.clone())
    }
}

/// Whether a program adds its second input, and whether it then takes a ReLU, if that is all.
pub(super) fn add_and_relu(program: &Program, dtype: DType) -> Option<(bool, bool)> {
    let &[result] = &program.outputs[..] else { return None };
    let step = |register: usize| Some(&program.instructions[register]).filter(|s| s.dtype == dtype);
    let relu = step(result)?.opcode == Opcode::Unary(Unary::Relu);
    let sum = step(if relu { step(result)?.arg(0) } else { result })?;
    match sum.opcode {
        Opcode::Input(0) => Some((false, relu)),
        Opcode::Binary(Binary::Add) => match [step(sum.arg(0))?.opcode, step(sum.arg(1))?.opcode] {
            [Opcode::Input(0), Opcode::Input(1)] | [Opcode::Input(1), Opcode::Input(0)] => {
                Some((true, relu))
            }
            _ => None,
        },
        _ => None,
    }
}

impl ProductEpilogue {
    /// The epilogue comes with the dtype of its sums.
    ///
    /// Through `view`, each operand has `batch_dims` dimensions of batch, then some of rows, then
    /// one of columns.
    pub fn new(
        level: Level,
        (map, dtype): (&Map, DType),
        call: &Call,
        batch_dims: usize,
        view: View,
    ) -> Self {
        let first_output = call.inputs.len();
        let anywhere = |operand| Place::new(call, operand, batch_dims, view);
        let place = |operand| Some(anywhere(operand)).filter(|place| place.dtype == dtype);
        let streams = |accumulator: Option<&Place>| {
            let specs = call.inputs.iter().chain(call.outputs).enumerate().skip(2);
            let large =
                specs.filter(|(_, spec)| spec.bytes() >= STREAM_BYTES).map(|(operand, _)| operand);
            let repeated =
                |operand| call.in_place.iter().any(|pair| first_output + pair.1 == operand);
            large
                .filter(|&operand| !repeated(operand))
                .filter(|&operand| accumulator.is_none_or(|place| place.operand != operand))
                .map(anywhere)
                .collect()
        };
        if let Some((adds, relu)) = add_and_relu(&map.program, dtype)
            && let Some(output) = place(first_output)
        {
            let addend = adds.then(|| place(2).filter(|place| place.col_stride == 1)).flatten();
            if output.col_stride == 1 && addend.is_some() == adds {
                let then = Then::InRegisters { addend, relu, in_place: !call.in_place.is_empty() };
                return Self { streams: streams(Some(&output)), accumulator: Some(output), then };
            } else if output.rows.stride() == Some(1) && !adds && !relu {
                return Self {
                    accumulator: None,
                    then: Then::Transposed(output),
                    streams: streams(None),
                };
            }
        }
        let accumulator = (0..call.outputs.len())
            .filter(|&output| call.in_place.iter().all(|pair| pair.1 != output))
            .filter_map(|output| place(first_output + output))
            .find(|place| place.col_stride == 1 && place.rows.stride().is_some());
        let streams = streams(accumulator.as_ref());
        let mapped = |call: &Call| {
            let shape = &call.outputs[0].layout.shape;
            let epilogue =
                Box::new(Epilogue::new(level, call, &(0..shape.len()).collect::<Shape>()));
            Then::Mapped { epilogue, rows: shape[batch_dims..shape.len() - 1].iter().product() }
        };
        let Some(view) = view else { return Self { accumulator, streams, then: mapped(call) } };
        let viewed = |spec: &Spec| Spec { dtype: spec.dtype, layout: view(&spec.layout) };
        let (factors, others) = call.inputs.split_at(2);
        let inputs: SmallVec<[_; 4]> =
            factors.iter().cloned().chain(others.iter().map(viewed)).collect();
        let outputs: SmallVec<[_; 2]> = call.outputs.iter().map(viewed).collect();
        let counters = map.counters.iter().map(view).collect();
        let op = Op::Matmul(Map { program: map.program.clone(), counters });
        Self {
            accumulator,
            streams,
            then: mapped(&Call { op: &op, inputs: &inputs, outputs: &outputs, ..*call }),
        }
    }

    /// Whether the sums of this many blocks can gather in an output.
    #[inline]
    pub(super) fn has_accumulator(&self, blocks: usize) -> bool {
        self.accumulator.is_some()
            && (blocks == 1 || !matches!(self.then, Then::InRegisters { in_place: true, .. }))
    }

    /// Roughly the multiply-adds that take as long as finishing one element.
    #[inline]
    pub(super) fn cost(&self) -> usize {
        if let Then::Mapped { epilogue, .. } = &self.then { 4 * epilogue.cost() } else { 8 }
    }

    /// Gets ready for one task.
    #[inline]
    pub(crate) fn start<'a>(&'a self, operands: CallBuffers<'a>) -> BoundEpilogue<'a> {
        BoundEpilogue { finish: self, operands, tiles: None }
    }
}

/// A [`ProductEpilogue`] at work on one thread.
pub(crate) struct BoundEpilogue<'a> {
    finish: &'a ProductEpilogue,
    operands: CallBuffers<'a>,
    tiles: Option<Tiles<'a>>,
}

impl BoundEpilogue<'_> {
    /// Lists the memory that finishing `part` will touch, apart from an accumulator in use.
    pub(crate) fn prefetch(&self, part: &Part, accumulates: bool, ahead: &mut Prefetcher) {
        let accumulator = if accumulates { None } else { self.finish.accumulator.as_ref() };
        for place in self.finish.streams.iter().chain(accumulator) {
            let origin = place.origin(self.operands, part);
            place.rows.runs(part.rows.clone()).for_each(|run| ahead.push(origin.with_rows(run)));
        }
    }

    /// The target that sums `part` in the accumulator, which must exist.
    #[inline]
    pub(super) fn target<'r, T>(
        &self,
        part: &Part,
        to: &'r mut RowPointers<T>,
        from: &'r mut RowPointers<T>,
    ) -> Target<'r, T> {
        let rows = |pointers: &'r mut RowPointers<T>, place: &Place| {
            pointers.add_along(
                place.origin(self.operands, part).at(0, 0),
                &place.rows,
                part.rows.clone(),
            )
        };
        let accumulator =
            self.finish.accumulator.as_ref().expect("an output that can hold the sums");
        let mut target = Target::plain(rows(to, accumulator), part.cols.len());
        if let Then::InRegisters { addend, relu, .. } = &self.finish.then {
            target.addend = addend.as_ref().map(|addend| rows(from, addend));
            target.relu = *relu;
        }
        target
    }

    /// Finishes a part that was summed into its [target](Self::target), which starts at `sums`.
    ///
    /// # Safety
    /// As [`Self::apply`].
    #[inline]
    pub(super) unsafe fn apply_in_place<T>(&mut self, part: &Part, sums: *mut T) -> Result<()> {
        let pitch =
            self.finish.accumulator.as_ref().and_then(|place| place.rows.stride()).unwrap_or(0);
        // SAFETY: the caller makes the same promise.
        unsafe { self.interpret(part, sums, pitch as usize) }
    }

    /// Finishes `part` from sums elsewhere, whose rows are `pitch` apart.
    ///
    /// # Safety
    /// The operands are those planned for, and nothing else uses this part of the outputs.
    pub(crate) unsafe fn apply<O: Operand, T: Sum>(
        &mut self,
        kernels: &Microkernels<O, T>,
        part: &Part,
        sums: *mut T,
        pitch: usize,
    ) -> Result<()> {
        let (rows, cols) = (part.rows.len(), part.cols.len());
        // SAFETY: the caller vouches for the part, in both the sums and the operands.
        unsafe {
            match &self.finish.then {
                Then::InRegisters { .. } => {
                    for first in (0..rows).step_by(BLOCK_ROWS) {
                        let start = part.rows.start + first;
                        let band = Part {
                            rows: start..part.rows.end.min(start + BLOCK_ROWS),
                            ..part.clone()
                        };
                        let [to, addend] = &mut [RowPointers::new(), RowPointers::new()];
                        (kernels.pass_on)(
                            ScratchMatrix { start: sums, pitch }.skip_rows(first),
                            &self.target(&band, to, addend),
                        );
                    }
                }
                Then::Transposed(output) => {
                    let (shape, strides) = ([cols, rows], [1, pitch as isize]);
                    let sums = Matrix { start: sums as usize, dtype: T::DTYPE, shape, strides };
                    let to = output
                        .origin(self.operands, part)
                        .at::<T>(0, 0)
                        .add(part.rows.start)
                        .cast_mut();
                    (kernels.copy_sums)(&sums.into(), to, output.col_stride);
                }
                Then::Mapped { .. } => self.interpret(part, sums, pitch)?,
            }
        }
        Ok(())
    }

    #[inline]
    unsafe fn interpret<T>(&mut self, part: &Part, sums: *mut T, pitch: usize) -> Result<()> {
        let Then::Mapped { epilogue, rows } = &self.finish.then else { return Ok(()) };
        let tiles = match &mut self.tiles {
            Some(tiles) => tiles,
            none => none.insert(epilogue.start(self.operands.inputs, self.operands.outputs)?),
        };
        let first = part.batch * rows + part.rows.start;
        // SAFETY: the caller makes the promises of `apply`.
        unsafe { tiles.apply(sums, pitch, first..first + part.rows.len(), part.cols.clone()) }
    }
}
