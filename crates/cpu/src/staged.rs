//! Lets a kernel that knows one dtype or layout take them all. Operands that do not suit it are
//! copied, by maps, into or out of temporary buffers that do.

use alloc::boxed::Box;
use alloc::vec::Vec;
use core::slice::from_ref;

use rushlight_kernel::{Buffer, Call, DType, Launch, Layout, Map, Result, Spec};
use smallvec::SmallVec;

use crate::Level;
use crate::map::Pass;

/// Prepares `call` by `prepare`, with each operand replaced by the dense one that `replace` gives
/// for it, if any. Operands are numbered through the inputs and on through the outputs.
pub(crate) fn prepare(
    level: Level,
    call: &Call,
    replace: &dyn Fn(usize, &Spec) -> Option<Spec>,
    prepare: &dyn Fn(&Call) -> Box<dyn Launch>,
) -> Box<dyn Launch> {
    let inputs = call.inputs.len();
    let operands = call.inputs.iter().chain(call.outputs);
    if operands.clone().enumerate().all(|(number, spec)| replace(number, spec).is_none()) {
        return prepare(call);
    }
    let mut specs = Vec::new();
    let mut copies = Vec::new();
    for (operand, spec) in operands.enumerate() {
        let Some(staged) = replace(operand, spec) else {
            specs.push(spec.clone());
            continue;
        };
        let (from, to) = if operand < inputs { (spec, &staged) } else { (&staged, spec) };
        copies.push(Transfer { operand, bytes: staged.bytes(), pass: copy(level, from, to) });
        specs.push(staged);
    }
    let is_kept = |operand| copies.iter().all(|copy| copy.operand != operand);
    let in_place = call.in_place.iter().filter(|&&(i, o)| is_kept(i) && is_kept(inputs + o));
    let (in_place, (inputs, outputs)) =
        (in_place.copied().collect::<Vec<_>>(), specs.split_at(inputs));
    let kernel =
        prepare(&Call { op: call.op, inputs, outputs, in_place: &in_place, constants: &[] });
    Box::new(Staged { copies, kernel })
}

/// Copies one array to another of its shape.
pub(crate) fn copy(level: Level, from: &Spec, to: &Spec) -> Pass {
    Pass::new(level, &Map::identity(from.dtype), from_ref(from), from_ref(to), &[])
}

/// What stands in for an operand that must be of `dtype`, with its last dimension in `order`
/// adjacent; or `None` if it is.
pub(crate) fn adjacent(spec: &Spec, dtype: DType, order: &[usize]) -> Option<Spec> {
    let layout = &spec.layout;
    let inner = order[order.len() - 1];
    let suits = spec.dtype == dtype && (layout.strides[inner] == 1 || layout.shape[inner] == 1);
    let dense = || Layout::dense(&layout.shape, order.iter().copied());
    (!suits).then(|| Spec { dtype, layout: dense() })
}

/// For a kernel that writes over its first input and reads the others in no set order: stages any
/// of those that may be the same buffer, and all half-precision operands if it `accumulates`.
pub(crate) fn for_update(
    call: &Call,
    accumulates: bool,
    operand: usize,
    spec: &Spec,
) -> Option<Spec> {
    let output = &call.outputs[0];
    let is_input = operand < call.inputs.len();
    let widens = accumulates && matches!(spec.dtype, DType::F16 | DType::BF16);
    let at_risk = !call.in_place.is_empty()
        && is_input
        && operand > 0
        && spec.dtype == output.dtype
        && spec.layout.matches(&output.layout);
    let layout =
        || if is_input { spec.layout.dense_like(&spec.layout.shape) } else { spec.layout.clone() };
    (widens || at_risk)
        .then(|| Spec { dtype: if widens { DType::F32 } else { spec.dtype }, layout: layout() })
}

struct Transfer {
    operand: usize,
    bytes: usize,
    pass: Pass,
}

struct Staged {
    copies: Vec<Transfer>,
    kernel: Box<dyn Launch>,
}

impl Launch for Staged {
    unsafe fn run(&self, inputs: &[&Buffer], outputs: &[&Buffer]) -> Result<()> {
        // SAFETY: a temporary is filled before it is read, by a copy in or by the kernel.
        let allocate = |copy: &Transfer| unsafe { Buffer::uninit(crate::backend(), copy.bytes) };
        let temporary = self.copies.iter().map(allocate).collect::<Result<SmallVec<[_; 8]>>>()?;
        let mut buffers: SmallVec<[&Buffer; 8]> = inputs.iter().chain(outputs).copied().collect();
        for (copy, buffer) in self.copies.iter().zip(&temporary) {
            buffers[copy.operand] = buffer;
            if let Some(input) = inputs.get(copy.operand) {
                // SAFETY: the pass goes from this operand's spec to its temporary's.
                unsafe { copy.pass.run(&[input], &[buffer]) }?;
            }
        }
        // SAFETY: the kernel was prepared for the specs of these buffers.
        unsafe { self.kernel.run(&buffers[..inputs.len()], &buffers[inputs.len()..]) }?;
        for (copy, buffer) in self.copies.iter().zip(&temporary) {
            if let Some(output) = copy.operand.checked_sub(inputs.len()) {
                // SAFETY: the pass goes from the temporary's spec to this operand's.
                unsafe { copy.pass.run(&[buffer], &[outputs[output]]) }?;
            }
        }
        Ok(())
    }
}
