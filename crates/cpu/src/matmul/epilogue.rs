//! From sums to outputs. A bias or residual and a ReLU are applied in the microkernel's registers;
//! any other epilogue is interpreted over each block of sums while that is still in the cache.

use alloc::boxed::Box;
use alloc::vec::Vec;

use rushlight_kernel::epilogue::{Activation, BiasActivation};
use rushlight_kernel::{Buffer, Call, DType, Layout, Map, Op, Program, Result, Shape, Spec};
use smallvec::SmallVec;

use super::{
    Axis, BLOCK_ROWS, Matrix, Microkernels, Operand, Part, Prefetcher, RowPointers, ScratchMatrix,
    Sum, Target,
};
use crate::Level;
use crate::map::{Epilogue, Tiles};

/// A call's inputs are the two factors, and then those of its epilogue.
const FIRST_EPILOGUE_INPUT: usize = 2;
/// Smaller operands are likely to be in the L2 cache already.
const LEAST_PREFETCHED_BYTES: usize = 1 << 18;
/// Estimates, in multiply-adds, of the time to store a sum, and of each unit of
/// [`Epilogue::cost`]. They only decide how many tasks a product is worth.
const STORE_COST: usize = 8;
const INTERPRETED_COST: usize = 4;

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
    /// An output in which they can accumulate.
    accumulator: Option<Placement>,
    kind: EpilogueKind,
    /// The other large operands.
    prefetched: Vec<Placement>,
}

enum EpilogueKind {
    /// The microkernel completes the output. `in_place` means that the addend is that output.
    InRegisters { addend: Option<Placement>, relu: bool, in_place: bool },
    /// The sums are copied to an output that lies the other way.
    Transposed(Placement),
    /// The interpreter counts rows on through the batches, which each have `rows`.
    Interpreted { epilogue: Box<Epilogue>, rows: usize },
}

/// An epilogue that the microkernel can apply: `relu(sums + input)`, or less of it.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct AddAndRelu {
    adds: bool,
    relu: bool,
}

impl AddAndRelu {
    pub const IDENTITY: Self = Self { adds: false, relu: false };

    /// `None` if the program does anything else, or uses another dtype.
    pub fn of(program: &Program, dtype: DType) -> Option<Self> {
        if program.outputs.len() != 1 || dtype != dtype.widened() {
            return None;
        }
        let form = BiasActivation::recognize(program, 0, dtype)?;
        let adds = form.addends[..] == [0];
        let relu = form.activation == Some(Activation::Relu);
        let is_all = (adds || form.addends.is_empty()) && (relu || form.activation.is_none());
        is_all.then_some(Self { adds, relu })
    }
}

/// Where the elements of a product lie in one input or output.
struct Placement {
    /// Counts the inputs, and then the outputs.
    operand: usize,
    dtype: DType,
    offset: usize,
    batch: Axis,
    rows: Axis,
    col_stride: isize,
}

impl Placement {
    /// The part's columns, in the product's first row.
    #[inline]
    fn first_row(&self, buffers: CallBuffers, part: &Part) -> Matrix {
        let buffer = match self.operand.checked_sub(buffers.inputs.len()) {
            None => buffers.inputs[self.operand],
            Some(output) => buffers.outputs[output],
        };
        let strides = [0, self.col_stride];
        let row = Matrix { start: buffer.handle(), dtype: self.dtype, shape: [1, 0], strides };
        let row = row.moved(self.offset as isize + self.batch.offset(part.batch));
        row.part(0..1, part.cols.clone())
    }

    /// A pointer to each row of the part.
    #[inline]
    fn pointers<'r, T>(
        &self,
        buffers: CallBuffers,
        part: &Part,
        pointers: &'r mut RowPointers<T>,
    ) -> &'r [*mut T] {
        pointers.add_along(self.first_row(buffers, part).at(0, 0), &self.rows, part.rows.clone())
    }
}

/// A call's operands, as a product sees them.
struct ViewedCall<'a> {
    call: &'a Call<'a>,
    batch_dims: usize,
    view: View<'a>,
    /// That of the sums.
    dtype: DType,
}

impl ViewedCall<'_> {
    /// `operand` counts the inputs, and then the outputs.
    fn placement(&self, operand: usize) -> Placement {
        let spec = match operand.checked_sub(self.call.inputs.len()) {
            None => &self.call.inputs[operand],
            Some(output) => &self.call.outputs[output],
        };
        let viewed = self.view.map(|view| view(&spec.layout));
        let layout = viewed.as_ref().unwrap_or(&spec.layout);
        let last = layout.rank() - 1;
        Placement {
            operand,
            dtype: spec.dtype,
            offset: layout.offset,
            batch: Axis::of(layout, 0..self.batch_dims),
            rows: Axis::of(layout, self.batch_dims..last),
            col_stride: if layout.shape[last] > 1 { layout.strides[last] } else { 1 },
        }
    }

    fn output(&self, number: usize) -> Placement {
        self.placement(self.call.inputs.len() + number)
    }

    /// Whether the microkernel can load and store the operand as it does its sums.
    fn is_like_sums(&self, placement: &Placement) -> bool {
        placement.dtype == self.dtype && placement.col_stride == 1
    }

    /// Whether an output shares its memory with an input.
    fn is_in_place(&self, output: usize) -> bool {
        self.call.in_place.iter().any(|&(_, written)| written == output)
    }

    /// The accumulator and the kind of an epilogue that needs no interpreter.
    fn direct(&self, program: &Program) -> Option<(Option<Placement>, EpilogueKind)> {
        let form = AddAndRelu::of(program, self.dtype)?;
        let output = self.output(0);
        let addend = form.adds.then(|| self.placement(FIRST_EPILOGUE_INPUT));
        if self.is_like_sums(&output) && addend.iter().all(|addend| self.is_like_sums(addend)) {
            let in_place = !self.call.in_place.is_empty();
            return Some((
                Some(output),
                EpilogueKind::InRegisters { addend, relu: form.relu, in_place },
            ));
        }
        let is_column_major = output.dtype == self.dtype && output.rows.stride() == Some(1);
        if form == AddAndRelu::IDENTITY && is_column_major {
            return Some((None, EpilogueKind::Transposed(output)));
        }
        None
    }

    /// An output that can hold the sums until the interpreter replaces them.
    fn spare_output(&self) -> Option<Placement> {
        (0..self.call.outputs.len())
            .filter(|&output| !self.is_in_place(output))
            .map(|output| self.output(output))
            .find(|output| self.is_like_sums(output) && output.rows.stride().is_some())
    }

    fn interpreted(&self, level: Level, map: &Map) -> EpilogueKind {
        let interpret = |call: &Call| {
            let shape = &call.outputs[0].layout.shape;
            let order: Shape = (0..shape.len()).collect();
            EpilogueKind::Interpreted {
                epilogue: Box::new(Epilogue::new(level, call, &order)),
                rows: shape[self.batch_dims..shape.len() - 1].iter().product(),
            }
        };
        let Some(view) = self.view else { return interpret(self.call) };
        let viewed = |spec: &Spec| Spec { dtype: spec.dtype, layout: view(&spec.layout) };
        let (factors, others) = self.call.inputs.split_at(FIRST_EPILOGUE_INPUT);
        let inputs: SmallVec<[_; 4]> =
            factors.iter().cloned().chain(others.iter().map(viewed)).collect();
        let outputs: SmallVec<[_; 2]> = self.call.outputs.iter().map(viewed).collect();
        let counters = map.counters.iter().map(view).collect();
        let op = Op::Matmul(Map { program: map.program.clone(), counters });
        interpret(&Call { op: &op, inputs: &inputs, outputs: &outputs, ..*self.call })
    }

    /// The epilogue's large operands, each piece of memory once, and without the `accumulator`.
    fn worth_prefetching(&self, accumulator: Option<&Placement>) -> Vec<Placement> {
        let Call { inputs, outputs, .. } = *self.call;
        let mut placements = Vec::new();
        for (operand, spec) in inputs.iter().chain(outputs).enumerate().skip(FIRST_EPILOGUE_INPUT) {
            let is_an_input_too =
                operand >= inputs.len() && self.is_in_place(operand - inputs.len());
            let is_accumulator = accumulator.is_some_and(|output| output.operand == operand);
            if spec.bytes() >= LEAST_PREFETCHED_BYTES && !is_an_input_too && !is_accumulator {
                placements.push(self.placement(operand));
            }
        }
        placements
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
        let call = ViewedCall { call, batch_dims, view, dtype };
        let (accumulator, kind) = match call.direct(&map.program) {
            Some(direct) => direct,
            None => (call.spare_output(), call.interpreted(level, map)),
        };
        Self { prefetched: call.worth_prefetching(accumulator.as_ref()), accumulator, kind }
    }

    /// Whether the sums of this many blocks can accumulate in an output. The first of several would
    /// overwrite an addend that lies there.
    #[inline]
    pub(super) fn has_accumulator(&self, blocks: usize) -> bool {
        let holds_addend = matches!(self.kind, EpilogueKind::InRegisters { in_place: true, .. });
        self.accumulator.is_some() && (blocks == 1 || !holds_addend)
    }

    /// Roughly the multiply-adds that take as long as the epilogue of one element.
    #[inline]
    pub(super) fn cost(&self) -> usize {
        match &self.kind {
            EpilogueKind::Interpreted { epilogue, .. } => INTERPRETED_COST * epilogue.cost(),
            EpilogueKind::InRegisters { .. } | EpilogueKind::Transposed(_) => STORE_COST,
        }
    }

    /// Gets ready for one task.
    #[inline]
    pub(crate) fn start<'a>(&'a self, buffers: CallBuffers<'a>) -> BoundEpilogue<'a> {
        BoundEpilogue { plan: self, buffers, interpreter: None }
    }
}

/// A [`ProductEpilogue`] with its buffers, at work on one thread.
pub(crate) struct BoundEpilogue<'a> {
    plan: &'a ProductEpilogue,
    buffers: CallBuffers<'a>,
    /// It is started when first needed.
    interpreter: Option<Tiles<'a>>,
}

impl BoundEpilogue<'_> {
    /// Lists the memory that the epilogue of `part` will touch. If the sums are `in_output`, the
    /// microkernel has fetched that already.
    pub(crate) fn prefetch(&self, part: &Part, in_output: bool, prefetcher: &mut Prefetcher) {
        let output = if in_output { None } else { self.plan.accumulator.as_ref() };
        for placement in self.plan.prefetched.iter().chain(output) {
            let first_row = placement.first_row(self.buffers, part);
            for run in placement.rows.runs(part.rows.clone()) {
                prefetcher.push(first_row.with_rows(run));
            }
        }
    }

    fn accumulator(&self) -> &Placement {
        self.plan.accumulator.as_ref().expect("an output that can hold the sums")
    }

    /// The target that sums `part` in the accumulator, which must exist.
    #[inline]
    pub(super) fn accumulator_target<'r, T>(
        &self,
        part: &Part,
        rows: &'r mut RowPointers<T>,
    ) -> Target<'r, T> {
        Target::plain(self.accumulator().pointers(self.buffers, part, rows), part.cols.len())
    }

    /// The same, with any epilogue that can be done in registers.
    #[inline]
    pub(super) fn fused_target<'r, T>(
        &self,
        part: &Part,
        rows: &'r mut RowPointers<T>,
        addend_rows: &'r mut RowPointers<T>,
    ) -> Target<'r, T> {
        let mut target = self.accumulator_target(part, rows);
        if let EpilogueKind::InRegisters { addend, relu, .. } = &self.plan.kind {
            if let Some(addend) = addend {
                target.addend = Some(addend.pointers(self.buffers, part, addend_rows));
            }
            target.relu = *relu;
        }
        target
    }

    /// Completes a part that was summed into its [`Self::fused_target`], which starts at `sums`.
    ///
    /// # Safety
    /// As [`Self::apply`].
    #[inline]
    pub(super) unsafe fn apply_in_place<T>(&mut self, part: &Part, sums: *mut T) -> Result<()> {
        // The interpreter is only given accumulators whose rows are evenly spaced.
        let pitch = self.accumulator().rows.stride().unwrap_or(0);
        // SAFETY: the caller makes the same promise.
        unsafe { self.interpret(part, sums, pitch as usize) }
    }

    /// Writes `part` of the outputs from sums elsewhere, whose rows are `pitch` apart.
    ///
    /// # Safety
    /// The buffers are those planned for, the sums have the part's rows and columns, and nothing
    /// else uses this part of the outputs.
    pub(crate) unsafe fn apply<O: Operand, T: Sum>(
        &mut self,
        kernels: &Microkernels<O, T>,
        part: &Part,
        sums: *mut T,
        pitch: usize,
    ) -> Result<()> {
        let sums = ScratchMatrix { start: sums, pitch };
        match &self.plan.kind {
            EpilogueKind::InRegisters { .. } => {
                for row in part.rows.clone().step_by(BLOCK_ROWS) {
                    let block =
                        Part { rows: row..part.rows.end.min(row + BLOCK_ROWS), ..part.clone() };
                    let mut rows = RowPointers::new();
                    let mut addend = RowPointers::new();
                    let target = self.fused_target(&block, &mut rows, &mut addend);
                    // SAFETY: these are some of the caller's rows.
                    unsafe { (kernels.write_sums)(sums.skip_rows(row - part.rows.start), &target) };
                }
                Ok(())
            }
            EpilogueKind::Transposed(output) => {
                let from = sums.as_matrix([part.rows.len(), part.cols.len()]).transposed();
                let to = output.first_row(self.buffers, part).at::<T>(0, 0).cast_mut();
                // SAFETY: the output has the caller's part, and its rows are adjacent.
                unsafe {
                    (kernels.copy_sums)(&from.into(), to.add(part.rows.start), output.col_stride)
                };
                Ok(())
            }
            // SAFETY: the caller makes the same promise.
            EpilogueKind::Interpreted { .. } => unsafe { self.interpret(part, sums.start, pitch) },
        }
    }

    /// Does nothing unless the epilogue is interpreted.
    ///
    /// # Safety
    /// As [`Self::apply`].
    #[inline]
    unsafe fn interpret<T>(&mut self, part: &Part, sums: *mut T, pitch: usize) -> Result<()> {
        let EpilogueKind::Interpreted { epilogue, rows } = &self.plan.kind else { return Ok(()) };
        let interpreter = match &mut self.interpreter {
            Some(interpreter) => interpreter,
            none => none.insert(epilogue.start(self.buffers.inputs, self.buffers.outputs)?),
        };
        let first = part.batch * rows + part.rows.start;
        // SAFETY: the caller makes the same promise.
        unsafe { interpreter.apply(sums, pitch, first..first + part.rows.len(), part.cols.clone()) }
    }
}
