//! Shapes, elements and text, out of tensors.

use alloc::string::ToString;
use core::ffi::{c_char, c_void};

use rushlight::Tensor;

use crate::call::{Outcome, array_mut, call, dims, give, require};
use crate::types::{RUSH_F32, code_of, dtype_of, rush_dtype, rush_status, rush_tensor};

pub(crate) fn element(x: &Tensor, index: &[isize]) -> Outcome<Tensor> {
    let shape = x.shape();
    require!(index.len() == shape.len(), RUSH_ERROR_SHAPE, "{index:?} is no index into {shape:?}");
    Ok(index.iter().try_fold(x.detach(), |x, &position| x.select(0, position))?)
}

/// The number of dimensions.
#[unsafe(no_mangle)]
pub extern "C" fn rush_rank(x: rush_tensor, out: Option<&mut usize>) -> rush_status {
    give(out, || Ok(x.get()?.rank()))
}

/// The number of elements.
#[unsafe(no_mangle)]
pub extern "C" fn rush_numel(x: rush_tensor, out: Option<&mut usize>) -> rush_status {
    give(out, || Ok(x.get()?.numel()))
}

/// The size of one dimension.
#[unsafe(no_mangle)]
pub extern "C" fn rush_size(x: rush_tensor, dim: isize, out: Option<&mut usize>) -> rush_status {
    give(out, || Ok(x.get()?.size(dim)?))
}

/// Writes the size of each dimension to `shape`, which has room for `capacity`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rush_shape(
    x: rush_tensor,
    shape: *mut isize,
    capacity: usize,
) -> rush_status {
    call(|| {
        let x = x.get()?;
        let rank = x.rank();
        require!(rank <= capacity, RUSH_ERROR_ARGUMENT, "{rank} sizes do not fit in {capacity}");
        // SAFETY: the header asks for arrays of the lengths given.
        let shape = unsafe { array_mut(shape, rank) }?;
        for (out, &size) in shape.iter_mut().zip(x.shape()) {
            *out = size as isize;
        }
        Ok(())
    })
}

/// The type of the elements.
#[unsafe(no_mangle)]
pub extern "C" fn rush_dtype_of(x: rush_tensor, out: Option<&mut rush_dtype>) -> rush_status {
    give(out, || Ok(code_of(x.get()?.dtype())?))
}

/// Writes the elements, row-major and converted to `dtype`, to `data`, which has room for
/// `capacity` of them.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rush_to_data(
    x: rush_tensor,
    data: *mut c_void,
    dtype: rush_dtype,
    capacity: usize,
) -> rush_status {
    call(|| {
        let x = x.get()?.detach();
        let count = x.numel();
        require!(
            count <= capacity,
            RUSH_ERROR_ARGUMENT,
            "{count} elements do not fit in {capacity}"
        );
        let bytes = x.to(dtype_of(dtype)?)?.to_bytes()?;
        // SAFETY: the header asks for arrays of the lengths given.
        unsafe { array_mut(data.cast(), bytes.len()) }?.copy_from_slice(&bytes);
        Ok(())
    })
}

/// `rush_to_data`, for `RUSH_F32`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rush_to_floats(
    x: rush_tensor,
    data: *mut f32,
    capacity: usize,
) -> rush_status {
    // SAFETY: the terms are the same.
    unsafe { rush_to_data(x, data.cast(), RUSH_F32, capacity) }
}

/// The value of a tensor that has one element.
#[unsafe(no_mangle)]
pub extern "C" fn rush_item(x: rush_tensor, out: Option<&mut f64>) -> rush_status {
    give(out, || Ok(x.get()?.item()?))
}

/// The element at `index`, which has a position for each dimension.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rush_get(
    x: rush_tensor,
    index: *const isize,
    rank: usize,
    out: Option<&mut f64>,
) -> rush_status {
    // SAFETY: the header asks for arrays of the lengths given.
    give(out, || Ok(element(&x.get()?, unsafe { dims(index, rank) }?)?.item()?))
}

/// Writes `x` as PyTorch prints it. As with `snprintf`, the text is cut to fit `capacity` with its
/// final zero, and `length`, unless NULL, gets the length that it has in full.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rush_format(
    x: rush_tensor,
    text: *mut c_char,
    capacity: usize,
    length: Option<&mut usize>,
) -> rush_status {
    call(|| {
        let whole = x.get()?.to_string();
        // SAFETY: the header asks for arrays of the lengths given.
        let text = unsafe { array_mut(text.cast::<u8>(), capacity.min(whole.len() + 1)) }?;
        if let Some((end, start)) = text.split_last_mut() {
            start.copy_from_slice(&whole.as_bytes()[..start.len()]);
            *end = 0;
        }
        if let Some(length) = length {
            *length = whole.len();
        }
        Ok(())
    })
}
