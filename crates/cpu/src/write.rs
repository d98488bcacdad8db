//! Write-slice and fold. Both are a list of maps into views of the output.

use alloc::boxed::Box;
use core::slice::from_ref;

use rushlight_kernel::op::{Background, Shift, WriteSlice};
use rushlight_kernel::program::Builder;
use rushlight_kernel::{Buffer, Call, Error, Launch, Layout, Map, Result, Scalar, Spec};

use crate::map::{Pass, Passes};
use crate::{Level, staged};

pub(crate) fn write_slice(level: Level, write: &WriteSlice, call: &Call) -> Box<dyn Launch> {
    let accumulates = write.add && write.regions.len() > 1;
    let replace = |operand, spec: &Spec| staged::for_update(call, accumulates, operand, spec);
    staged::prepare(level, call, &replace, &|call| {
        let (output, first) =
            (&call.outputs[0], usize::from(write.background == Background::Input));
        let background = match write.background {
            Background::Input if call.in_place.is_empty() => {
                Some(staged::copy(level, &call.inputs[0], output))
            }
            Background::Zeros => Some(zeros(level, output)),
            _ => None,
        };
        let pieces = call.inputs[first..].iter().cloned().zip(write.regions.iter().cloned());
        // Regions that cover the output with no elements to spare cannot overlap.
        let written: usize = write.regions.iter().map(Layout::numel).sum();
        let apart = write.background == Background::Covered && written == output.layout.numel();
        let shift = write.shift.map(|shift| {
            let stride = shift.stride * output.dtype.size();
            (Shift { stride, ..shift }, call.inputs[call.inputs.len() - 1].layout.offset)
        });
        let pieces = passes(level, output, write.add, pieces);
        Box::new(Write { background, pieces, sources: (first, 1), apart, shift })
    })
}

pub(crate) fn fold(
    level: Level,
    dim: usize,
    step: usize,
    dilation: usize,
    call: &Call,
) -> Box<dyn Launch> {
    let replace = |operand, spec: &Spec| staged::for_update(call, operand == 1, operand, spec);
    staged::prepare(level, call, &replace, &|call| {
        let (input, output) = (&call.inputs[0], &call.outputs[0]);
        let (shape, within) = (&input.layout.shape, output.layout.rank());
        let mut windows = Layout { shape: shape.clone(), ..output.layout.clone() };
        windows.strides.push(output.layout.strides[dim] * dilation as isize);
        windows.strides[dim] *= step as isize;
        // One window does not overlap itself, and nor does one position of all windows.
        let cut = if shape[within] <= shape[dim] { within } else { dim };
        let pieces = (0..shape[cut]).map(|at| {
            let layout = input.layout.slice(cut, at, 1, 1);
            (Spec { layout, ..*input }, windows.slice(cut, at, 1, 1))
        });
        let (background, pieces) =
            (Some(zeros(level, output)), passes(level, output, true, pieces));
        Box::new(Write { background, pieces, sources: (0, 0), apart: false, shift: None })
    })
}

fn zeros(level: Level, output: &Spec) -> Pass {
    let builder = Builder::default();
    let zero = builder.finish([builder.constant(Scalar::Int(0), output.dtype)]);
    Pass::new(level, &zero.into(), &[], from_ref(output), &[])
}

/// Passes that copy or add each piece to its region. They take the piece, then the output twice.
fn passes(
    level: Level,
    output: &Spec,
    add: bool,
    pieces: impl Iterator<Item = (Spec, Layout)>,
) -> Passes {
    let builder = Builder::default();
    let (new, old) = (builder.input(output.dtype), builder.input(output.dtype));
    let map = Map::from(builder.finish([if add { old + new } else { new }]));
    let pass = |(piece, layout)| {
        let inputs = [piece, Spec { layout, ..*output }];
        Pass::new(level, &map, &inputs, &inputs[1..], &[(1, 0)])
    };
    pieces.map(pass).collect()
}

struct Write {
    background: Option<Pass>,
    pieces: Passes,
    /// The input that holds the first piece, and how many further on each next one is.
    sources: (usize, usize),
    /// Whether no two regions overlap.
    apart: bool,
    /// With its stride in bytes, and the offset of the amount in the last input.
    shift: Option<(Shift, usize)>,
}

impl Launch for Write {
    unsafe fn run(&self, inputs: &[&Buffer], outputs: &[&Buffer]) -> Result<()> {
        let mut target = outputs[0].handle();
        if let (Some((shift, offset)), Some(amount)) = (self.shift, inputs.last()) {
            // SAFETY: the last input holds one i64, at that offset.
            let amount = unsafe { *(amount.handle() as *const i64).add(offset) };
            target += shift.stride * Error::check_index(amount, shift.size)?;
        }
        if let Some(background) = &self.background {
            // SAFETY: the pass fills the call's output, from the background if that is an input.
            unsafe { background.run(&inputs[..self.sources.0], outputs) }?;
        }
        let (first, step) = self.sources;
        let addresses =
            |piece: usize| [inputs[first + piece * step].handle(), target, target].into_iter();
        // SAFETY: the regions lie in the output for any valid shift, and run in turn unless apart.
        unsafe {
            if self.apart {
                return self.pieces.run_together(addresses);
            }
            self.pieces
                .iter()
                .enumerate()
                .try_for_each(|(piece, pass)| pass.run_at(addresses(piece)))
        }
    }
}
