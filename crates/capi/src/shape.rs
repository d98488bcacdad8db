//! Views, joins, indexing and the matrix product.

use alloc::vec::Vec;

use rushlight::Tensor;

use crate::call::{Outcome, array, dims, make};
use crate::types::{rush_status, rush_tensor};

/// # Safety
/// As for [`array`].
unsafe fn all(tensors: *const rush_tensor, count: usize) -> Outcome<Vec<Tensor>> {
    // SAFETY: the caller makes the same promise.
    unsafe { array(tensors, count) }?.iter().map(|tensor| tensor.get()).collect()
}

/// The matrix product, as `torch.matmul`.
#[unsafe(no_mangle)]
pub extern "C" fn rush_matmul(
    a: rush_tensor,
    b: rush_tensor,
    out: Option<&mut rush_tensor>,
) -> rush_status {
    make(out, || Ok(a.get()?.matmul(&b.get()?)?))
}

/// The same elements in another shape, of which one size may be -1.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rush_reshape(
    x: rush_tensor,
    shape: *const isize,
    rank: usize,
    out: Option<&mut rush_tensor>,
) -> rush_status {
    make(out, || {
        // SAFETY: the header asks for arrays of the lengths given.
        let shape = unsafe { dims(shape, rank) }?;
        Ok(x.get()?.reshape(shape)?)
    })
}

/// `x` broadcast to `shape`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rush_expand(
    x: rush_tensor,
    shape: *const isize,
    rank: usize,
    out: Option<&mut rush_tensor>,
) -> rush_status {
    make(out, || {
        // SAFETY: the header asks for arrays of the lengths given.
        let shape = unsafe { dims(shape, rank) }?;
        Ok(x.get()?.expand(shape)?)
    })
}

/// Dimension `i` of the result is dimension `order[i]` of `x`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rush_permute(
    x: rush_tensor,
    order: *const isize,
    rank: usize,
    out: Option<&mut rush_tensor>,
) -> rush_status {
    make(out, || {
        // SAFETY: the header asks for arrays of the lengths given.
        let order = unsafe { dims(order, rank) }?;
        Ok(x.get()?.permute(order)?)
    })
}

/// `x` with two dimensions swapped.
#[unsafe(no_mangle)]
pub extern "C" fn rush_transpose(
    x: rush_tensor,
    first: isize,
    second: isize,
    out: Option<&mut rush_tensor>,
) -> rush_status {
    make(out, || Ok(x.get()?.transpose(first, second)?))
}

/// `x` with the dimensions from `first` to `last` made one.
#[unsafe(no_mangle)]
pub extern "C" fn rush_flatten(
    x: rush_tensor,
    first: isize,
    last: isize,
    out: Option<&mut rush_tensor>,
) -> rush_status {
    make(out, || Ok(x.get()?.flatten(first, last)?))
}

/// `x` without `dim`, if its size is 1.
#[unsafe(no_mangle)]
pub extern "C" fn rush_squeeze(
    x: rush_tensor,
    dim: isize,
    out: Option<&mut rush_tensor>,
) -> rush_status {
    make(out, || Ok(x.get()?.squeeze(dim)?))
}

/// `x` with a new dimension of size 1.
#[unsafe(no_mangle)]
pub extern "C" fn rush_unsqueeze(
    x: rush_tensor,
    dim: isize,
    out: Option<&mut rush_tensor>,
) -> rush_status {
    make(out, || Ok(x.get()?.unsqueeze(dim)?))
}

/// `length` positions of `dim`, from `start`.
#[unsafe(no_mangle)]
pub extern "C" fn rush_narrow(
    x: rush_tensor,
    dim: isize,
    start: isize,
    length: usize,
    out: Option<&mut rush_tensor>,
) -> rush_status {
    make(out, || Ok(x.get()?.narrow(dim, start, length)?))
}

/// One position of `dim`, which goes.
#[unsafe(no_mangle)]
pub extern "C" fn rush_select(
    x: rush_tensor,
    dim: isize,
    index: isize,
    out: Option<&mut rush_tensor>,
) -> rush_status {
    make(out, || Ok(x.get()?.select(dim, index)?))
}

/// The positions of `dim` that a vector of integers lists.
#[unsafe(no_mangle)]
pub extern "C" fn rush_index_select(
    x: rush_tensor,
    dim: isize,
    indices: rush_tensor,
    out: Option<&mut rush_tensor>,
) -> rush_status {
    make(out, || Ok(x.get()?.index_select(dim, &indices.get()?)?))
}

/// An element along `dim` for each of `indices`, as `torch.gather`.
#[unsafe(no_mangle)]
pub extern "C" fn rush_gather(
    x: rush_tensor,
    dim: isize,
    indices: rush_tensor,
    out: Option<&mut rush_tensor>,
) -> rush_status {
    make(out, || Ok(x.get()?.gather(dim, &indices.get()?)?))
}

/// Joins tensors along `dim`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rush_cat(
    tensors: *const rush_tensor,
    count: usize,
    dim: isize,
    out: Option<&mut rush_tensor>,
) -> rush_status {
    // SAFETY: the header asks for arrays of the lengths given.
    make(out, || Ok(Tensor::cat(&unsafe { all(tensors, count) }?, dim)?))
}

/// Joins tensors along a new dimension.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rush_stack(
    tensors: *const rush_tensor,
    count: usize,
    dim: isize,
    out: Option<&mut rush_tensor>,
) -> rush_status {
    // SAFETY: the header asks for arrays of the lengths given.
    make(out, || Ok(Tensor::stack(&unsafe { all(tensors, count) }?, dim)?))
}
