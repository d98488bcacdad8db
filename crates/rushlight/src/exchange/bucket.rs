//! Runs of parameters whose tensors travel as one, since each exchange has a cost of its own.

use alloc::vec::Vec;
use core::ops::Range;

use crate::Variable;

/// Large enough to fill a network, and small enough that several go during a backward pass.
pub(crate) const DEFAULT_BYTES: usize = 4 << 20;

/// Cuts `parameters` into runs of one dtype and device that each end on reaching `bytes`.
pub(crate) fn runs<'a>(
    parameters: impl IntoIterator<Item = &'a Variable>,
    bytes: usize,
) -> Vec<Range<usize>> {
    let mut runs = Vec::<Range<usize>>::new();
    let mut filled = 0;
    let mut kind = None;
    for (index, value) in parameters.into_iter().map(Variable::stored).enumerate() {
        let alike = kind.replace((value.dtype(), value.device())) == kind;
        match runs.last_mut() {
            Some(run) if alike && filled < bytes => run.end += 1,
            _ => {
                runs.push(index..index + 1);
                filled = 0;
            }
        }
        filled += value.numel() * value.dtype().size();
    }
    runs
}
