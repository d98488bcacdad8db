//! Dynamic quantisation in the CPU's two passes.

use super::{routine_on_packed, suits_cpu};
use crate::{DType, Result, Tensor, autograd};

/// As [`Tensor::quantize_dynamically`]; or `None` if its definition is the better way.
pub(crate) fn dynamically(x: &Tensor) -> Result<Option<[Tensor; 3]>> {
    // The definition keeps any other order of dimensions, such as channels-last.
    let is_plain = x.dtype() == DType::F32 && x.layout().is_contiguous();
    if !is_plain || !suits_cpu(x) || autograd::wanted(&[x]) {
        return Ok(None);
    }
    let row = x.reshaped(&[1, x.numel()])?;
    let outputs = [(DType::U8, row.shape()), (DType::F32, &[1][..]), (DType::U8, &[1][..])];
    let run = rushlight_cpu::quantize_dynamically;
    let [bytes, scale, zero] = routine_on_packed(("quantize", 0), [&row], 1, outputs, run)?;
    Ok(Some([bytes.reshaped(x.shape())?, scale.reshaped(&[])?, zero.reshaped(&[])?]))
}
