//! Making tensors and parameters, and changing what a handle holds.

use core::ffi::c_void;

use rushlight::{Tensor, Variable, manual_seed, nn};

use crate::call::{array, call, dims, give, make, require};
use crate::handles::{self, Object};
use crate::read::element;
use crate::types::{dtype_of, rush_dtype, rush_status, rush_tensor};

/// Restarts this thread's random numbers. A seed gives the same ones everywhere, and in Rust.
#[unsafe(no_mangle)]
pub extern "C" fn rush_manual_seed(seed: u64) -> rush_status {
    call(|| Ok(manual_seed(seed)?))
}

/// A copy of row-major `data`, which holds as many elements of `dtype` as the shape has.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rush_from_data(
    data: *const c_void,
    dtype: rush_dtype,
    shape: *const isize,
    rank: usize,
    out: Option<&mut rush_tensor>,
) -> rush_status {
    make(out, || {
        // SAFETY: the header asks for arrays of the lengths given.
        let shape = unsafe { dims(shape, rank) }?;
        let dtype = dtype_of(dtype)?;
        // One stored element stands for all, so this only checks the shape.
        let count = Tensor::zeros(shape)?.numel();
        // SAFETY: likewise.
        let bytes = unsafe { array(data.cast(), count * dtype.size()) }?;
        Ok(Tensor::from_bytes(bytes, shape, dtype)?)
    })
}

/// `rush_from_data`, for `RUSH_F32`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rush_from_floats(
    data: *const f32,
    shape: *const isize,
    rank: usize,
    out: Option<&mut rush_tensor>,
) -> rush_status {
    // SAFETY: the terms are the same.
    unsafe { rush_from_data(data.cast(), crate::types::RUSH_F32, shape, rank, out) }
}

/// Zeros, of `RUSH_F32`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rush_zeros(
    shape: *const isize,
    rank: usize,
    out: Option<&mut rush_tensor>,
) -> rush_status {
    make(out, || {
        // SAFETY: the header asks for arrays of the lengths given.
        let shape = unsafe { dims(shape, rank) }?;
        Ok(Tensor::zeros(shape)?)
    })
}

/// Ones, of `RUSH_F32`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rush_ones(
    shape: *const isize,
    rank: usize,
    out: Option<&mut rush_tensor>,
) -> rush_status {
    make(out, || {
        // SAFETY: the header asks for arrays of the lengths given.
        let shape = unsafe { dims(shape, rank) }?;
        Ok(Tensor::ones(shape)?)
    })
}

/// `value` everywhere.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rush_full(
    shape: *const isize,
    rank: usize,
    value: f64,
    dtype: rush_dtype,
    out: Option<&mut rush_tensor>,
) -> rush_status {
    make(out, || {
        // SAFETY: the header asks for arrays of the lengths given.
        let shape = unsafe { dims(shape, rank) }?;
        Ok(Tensor::full_as(shape, value, dtype_of(dtype)?)?)
    })
}

/// From `start` in steps of `step`, stopping before `end`.
#[unsafe(no_mangle)]
pub extern "C" fn rush_arange(
    start: f64,
    end: f64,
    step: f64,
    dtype: rush_dtype,
    out: Option<&mut rush_tensor>,
) -> rush_status {
    make(out, || Ok(Tensor::arange_as(start, end, step, dtype_of(dtype)?)?))
}

/// `count` evenly spaced floats, from `start` to `end` inclusive.
#[unsafe(no_mangle)]
pub extern "C" fn rush_linspace(
    start: f64,
    end: f64,
    count: usize,
    out: Option<&mut rush_tensor>,
) -> rush_status {
    make(out, || Ok(Tensor::linspace(start, end, count)?))
}

/// The identity matrix.
#[unsafe(no_mangle)]
pub extern "C" fn rush_eye(size: usize, out: Option<&mut rush_tensor>) -> rush_status {
    make(out, || Ok(Tensor::eye(size)?))
}

/// Floats that are uniform in [0, 1).
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rush_rand(
    shape: *const isize,
    rank: usize,
    out: Option<&mut rush_tensor>,
) -> rush_status {
    make(out, || {
        // SAFETY: the header asks for arrays of the lengths given.
        let shape = unsafe { dims(shape, rank) }?;
        Ok(Tensor::rand(shape)?)
    })
}

/// Floats from the standard normal distribution.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rush_randn(
    shape: *const isize,
    rank: usize,
    out: Option<&mut rush_tensor>,
) -> rush_status {
    make(out, || {
        // SAFETY: the header asks for arrays of the lengths given.
        let shape = unsafe { dims(shape, rank) }?;
        Ok(Tensor::randn(shape)?)
    })
}

/// Glorot's initial weights for a shape of [outputs, inputs, ...], as `xavier_uniform_`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rush_glorot_uniform(
    shape: *const isize,
    rank: usize,
    out: Option<&mut rush_tensor>,
) -> rush_status {
    make(out, || {
        // SAFETY: the header asks for arrays of the lengths given.
        let shape = unsafe { dims(shape, rank) }?;
        Ok(nn::init::xavier_uniform(shape, 1.0)?)
    })
}

/// Likewise, as `xavier_normal_`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rush_glorot_normal(
    shape: *const isize,
    rank: usize,
    out: Option<&mut rush_tensor>,
) -> rush_status {
    make(out, || {
        // SAFETY: the header asks for arrays of the lengths given.
        let shape = unsafe { dims(shape, rank) }?;
        Ok(nn::init::xavier_normal(shape, 1.0)?)
    })
}

/// `x` converted to `dtype`.
#[unsafe(no_mangle)]
pub extern "C" fn rush_to_dtype(
    x: rush_tensor,
    dtype: rush_dtype,
    out: Option<&mut rush_tensor>,
) -> rush_status {
    make(out, || Ok(x.get()?.to(dtype_of(dtype)?)?))
}

/// A parameter that starts as `value`. It gets gradients, an optimiser can update it, and it can be
/// passed wherever a tensor can.
#[unsafe(no_mangle)]
pub extern "C" fn rush_parameter(value: rush_tensor, out: Option<&mut rush_tensor>) -> rush_status {
    give(out, || {
        let variable = Variable::parameter(value.get()?)?;
        Ok(rush_tensor { id: handles::add(Object::Parameter(variable)) })
    })
}

/// Gives a parameter a new value, of the same shape, dtype and device.
#[unsafe(no_mangle)]
pub extern "C" fn rush_assign(parameter: rush_tensor, value: rush_tensor) -> rush_status {
    call(|| Ok(parameter.parameter()?.set(&value.get()?)?))
}

/// Sets the element at `index`, which has a position for each dimension. Other handles, even views,
/// keep their values. It copies the whole tensor, so build large ones with `rush_from_data`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rush_set(
    x: rush_tensor,
    index: *const isize,
    rank: usize,
    value: f64,
) -> rush_status {
    call(|| {
        let old = x.get()?;
        // SAFETY: the header asks for arrays of the lengths given.
        let index = unsafe { dims(index, rank) }?;
        _ = element(&old, index)?;
        let sizes = index.iter().zip(old.shape());
        let at = sizes.fold(0, |at, (&i, &size)| at * size + i.rem_euclid(size as isize) as usize);
        let mut bytes = old.to_bytes()?;
        let value = Tensor::full_as((), value, old.dtype())?.to_bytes()?;
        bytes[at * value.len()..][..value.len()].copy_from_slice(&value);
        let new = || old.device().scope(|| Tensor::from_bytes(&bytes, old.shape(), old.dtype()));
        if let Object::Parameter(variable) = x.object()? {
            return Ok(variable.set(&new()?)?);
        }
        let plain = !old.requires_grad();
        require!(plain, RUSH_ERROR_GRADIENT, "gradients flow through this tensor; detach it first");
        handles::replace(x.id, &mut || Ok(Object::Tensor(new()?)))
    })
}
