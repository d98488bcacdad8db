//! Turns a call into the steps that compute it: kernels with their source and arguments, and calls
//! of NVIDIA's libraries. Planning needs no device, so all of it can be checked without one.

mod attention;
mod conv;
mod dialect;
mod element;
mod fields;
mod index;
mod kernel;
mod map;
mod matmul;
mod padding;
mod pool;
mod projection_source;
mod projections;
mod quantized;
mod reduce;
mod row_source;
mod rows;
mod split_attention;
mod view;
mod write_slice;

pub use kernel::{Kernel, KernelSource};
pub use reduce::TICKETS;
use rushlight_kernel::{Call, DType, Error, Layout, Named, Op, Result, Spec};
pub use view::{Address, Addresses, Slot, View};

use crate::api::driver::CUstream;
use crate::dnn::{Chosen, Pass};
use crate::libraries::{Libraries, Library};

/// Every buffer, and every piece of scratch, starts on a multiple of this many bytes.
pub const ALIGNMENT: usize = 256;

/// What planning must know of a device.
#[derive(Clone, Copy, Debug)]
pub struct Target {
    /// The compute capability, as in `sm_90`.
    pub architecture: u32,
    /// The number of multiprocessors.
    pub processors: usize,
    /// The most shared memory that a block may ask for.
    pub shared_bytes: usize,
    /// The most that a kernel's arguments may take.
    pub argument_bytes: usize,
    /// Whether to index with 64 bits even where 32 would do.
    pub always_wide: bool,
}

/// A prepared call of a library.
pub trait Routine: Send + Sync {
    /// What it reads and writes.
    fn operands(&self) -> &[View];

    /// # Safety
    /// The stream's context is current, and the addresses are of buffers that fit the plan.
    unsafe fn enqueue(&self, stream: CUstream, addresses: &Addresses) -> Result<()>;
}

pub enum Command {
    Kernel(Kernel),
    Routine(Box<dyn Routine>),
}

#[derive(Default)]
pub struct Plan {
    pub steps: Vec<Command>,
    /// The bytes of temporary memory that the steps share.
    pub scratch: usize,
    /// Whether a matmul's epilogue needs a pass of its own, so that fusing it gained nothing.
    pub unfused: bool,
}

/// Plans `call`. A named op that has no kernel here is [`Error::Unsupported`].
pub fn plan(call: &Call, target: &Target, libraries: Option<&Libraries>) -> Result<Plan> {
    let views = |specs: &[Spec], slot: fn(usize) -> Slot| -> Vec<View> {
        specs.iter().enumerate().map(|(i, spec)| View::new(slot(i), spec)).collect()
    };
    let inputs = views(call.inputs, Slot::Input);
    let outputs = views(call.outputs, Slot::Output);
    let mut planner = Planner {
        target,
        libraries,
        in_place: call.in_place,
        wide: target.always_wide || needs_wide_indices(call),
        plan: Plan::default(),
        afterwards: Vec::new(),
    };
    planner.op(call.op, &inputs, &outputs)?;
    for (from, to) in std::mem::take(&mut planner.afterwards) {
        planner.copy(&from, &to)?;
    }
    Ok(planner.plan)
}

/// Kernels step a little past their last element, so 32-bit indices keep a bit to spare.
fn needs_wide_indices(call: &Call) -> bool {
    let maps: Vec<_> = match call.op {
        Op::Map(map) | Op::Reduce(_, map) => vec![map],
        Op::Named(Named::Row(row)) => row.maps().collect(),
        Op::Named(Named::Projections(op)) => op.parts.iter().map(|part| &part.map).collect(),
        op => op.epilogue().into_iter().collect(),
    };
    let counters = maps.into_iter().flat_map(|map| &map.counters);
    let operands = call.inputs.iter().chain(call.outputs).map(|spec| &spec.layout);
    operands.chain(counters).any(|layout| {
        let reach = |(size, stride): (usize, isize)| {
            size.saturating_sub(1).saturating_mul(stride.unsigned_abs())
        };
        layout.dims().map(reach).fold(0, usize::saturating_add).max(layout.numel()) >= 1 << 30
    })
}

fn declined(op: &str, reason: &str) -> Error {
    Error::Unsupported(format!("CUDA has no fused {op} {reason}"))
}

struct Planner<'a> {
    target: &'a Target,
    libraries: Option<&'a Libraries>,
    in_place: &'a [(usize, usize)],
    wide: bool,
    plan: Plan,
    /// Copies from scratch to outputs, to follow all other steps.
    afterwards: Vec<(View, View)>,
}

impl Planner<'_> {
    fn op(&mut self, op: &Op, inputs: &[View], outputs: &[View]) -> Result<()> {
        let output = &outputs[0];
        match *op {
            Op::Map(ref map) => self.map(map, inputs, outputs),
            Op::Reduce(reduction, ref map) => self.reduce(reduction, map, inputs, outputs),
            Op::Scan { reduction, dim } => self.scan(reduction, dim, &inputs[0], output),
            Op::Matmul(ref epilogue) if self.is_matvec(None, inputs) => {
                self.matvec(None, epilogue, inputs, outputs)
            }
            Op::Matmul(ref epilogue) => self.matmul(epilogue, inputs, outputs),
            Op::Gather { dim } => self.gather(dim, &inputs[0], &inputs[1], output),
            Op::Scatter { dim, reduction } => self.scatter(dim, reduction, inputs, output),
            Op::WriteSlice(ref write) => self.write_slice(write, inputs, output),
            Op::Sort { dim, descending } => self.sort(dim, descending, &inputs[0], outputs),
            Op::Fold { dim, step, dilation } => self.fold(dim, step, dilation, &inputs[0], output),
            Op::Named(ref named) => self.named(named, inputs, outputs),
        }
    }

    fn named(&mut self, named: &Named, inputs: &[View], outputs: &[View]) -> Result<()> {
        match *named {
            Named::Conv(ref conv, ref epilogue) => {
                self.conv(Pass::Forward, conv, Some(epilogue), inputs, outputs)
            }
            Named::ConvBackwardInput(ref conv, ref epilogue) => {
                self.conv(Pass::Input, conv, Some(epilogue), inputs, outputs)
            }
            Named::ConvBackwardWeight(ref conv) => {
                self.conv(Pass::Weight, conv, None, inputs, outputs)
            }
            Named::MaxPool(ref window) => self.max_pool(window, inputs, outputs),
            Named::MaxPoolBackward(ref window) => self.max_pool_backward(window, inputs, outputs),
            Named::Attention(options) if split_attention::suits(options, inputs) => {
                self.split_attention(options, inputs, outputs)
            }
            Named::Attention(options) => self.attention(options, inputs, outputs),
            Named::AttentionBackward(options) => self.attention_backward(options, inputs, outputs),
            Named::Row(ref row) => self.row(row, inputs, outputs),
            Named::Projections(ref op) => self.projections(op, inputs, None, outputs),
            Named::Dequantize(format) => self.dequantize(format, &inputs[0], &outputs[0]),
            Named::QuantizedMatmul(format, ref epilogue) => {
                self.quantized_matmul(format, epilogue, inputs, outputs)
            }
            Named::IndexedQuantizedMatmul(format) => self.indexed_matvec(format, inputs, outputs),
            Named::Recurrence(_)
            | Named::SparseMatmul
            | Named::SampledMatmul
            | Named::IntegerMatmul(..)
            | Named::IntegerConv(..) => Err(declined(named.name(), "at all")),
        }
    }

    fn scratch(&mut self, dtype: DType, layout: Layout) -> View {
        let spec = Spec { dtype, layout };
        let start = self.plan.scratch.next_multiple_of(ALIGNMENT);
        self.plan.scratch = start + spec.bytes();
        View::new(Slot::Scratch(start), &spec)
    }

    fn scratch_bytes(&mut self, bytes: usize) -> View {
        self.scratch(DType::U8, Layout::contiguous(&[bytes]))
    }

    /// Adds a run of the engine that cuDNN `found`, and says whether there was one.
    fn try_cudnn(&mut self, found: Result<Option<Chosen>>, operands: Vec<View>) -> bool {
        match found {
            Ok(Some(engine)) => {
                let workspace = self.scratch_bytes(engine.workspace_bytes()).address();
                self.plan.steps.push(Command::Routine(engine.on(operands, workspace)));
                true
            }
            Ok(None) => false,
            Err(cause) => {
                self.note_failure(Library::Cudnn, &cause);
                false
            }
        }
    }

    fn note_failure(&self, library: Library, cause: &Error) {
        if let Some(libraries) = self.libraries {
            libraries.note_failure(library, cause);
        }
    }

    /// `input` itself if it `suits` a kernel, or else a copy laid out as `layout`.
    fn readable(&mut self, input: &View, suits: bool, layout: Layout) -> Result<View> {
        if suits {
            return Ok(input.clone());
        }
        let copy = self.scratch(input.dtype, layout);
        self.copy(input, &copy)?;
        Ok(copy)
    }

    /// `output` itself if it `suits` a kernel, or else a stand-in that is copied to it at the end.
    fn writable(&mut self, output: &View, suits: bool, layout: Layout) -> View {
        if suits {
            return output.clone();
        }
        let stand_in = self.scratch(output.dtype, layout);
        self.afterwards.push((stand_in.clone(), output.clone()));
        stand_in
    }

    /// Makes the output a copy of the first input, unless they are one buffer.
    fn start_from(&mut self, first: &View, output: &View) -> Result<()> {
        if self.in_place.contains(&(0, 0)) { Ok(()) } else { self.copy(first, output) }
    }
}
