//! Copies to and from the arrays of the `ndarray` crate.

use ndarray::{Array, ArrayBase, Data, Dimension};

use super::Element;
use crate::context::op;
use crate::error::bail;
use crate::{Error, Result, Tensor};

/// A copy of an array or a view of one, in any order in memory.
impl<T: Element, S: Data<Elem = T>, D: Dimension> TryFrom<&ArrayBase<S, D>> for Tensor {
    type Error = Error;

    #[track_caller]
    fn try_from(array: &ArrayBase<S, D>) -> Result<Self> {
        match array.as_slice() {
            Some(ordered) => Self::from_slice(ordered, array.shape()),
            None => Self::from_slice(&crate::host::collect(array.iter().copied())?, array.shape()),
        }
    }
}

/// A copy, converted to `T` as by [`Tensor::to_vec`]. The number of dimensions must agree.
impl<T: Element, D: Dimension> TryFrom<&Tensor> for Array<T, D> {
    type Error = Error;

    #[track_caller]
    fn try_from(tensor: &Tensor) -> Result<Self> {
        op("to ndarray", || {
            let shape = tensor.shape();
            match Array::from_shape_vec(shape, tensor.to_vec()?)
                .and_then(Array::into_dimensionality)
            {
                Ok(array) => Ok(array),
                Err(_) => {
                    bail!(Shape, "expected {} dimensions, not {shape:?}", D::NDIM.unwrap_or(0))
                }
            }
        })
    }
}
