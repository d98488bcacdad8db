//! Complex tensors, as pairs of real ones. No backend knows of them: each op is real arithmetic on
//! the two parts, which is also where its gradient comes from.

mod arithmetic;

use alloc::vec::Vec;
use core::fmt;

pub use arithmetic::ComplexOperand;

use super::broadcast_all;
use crate::context::op;
use crate::error::ensure;
use crate::index::Indices;
use crate::{DType, Device, Dims, IntoShape, Result, Size, Target, Tensor};

/// An array of complex numbers, whose parts are floats of one dtype.
///
/// Gradients belong to the real tensors that it was made from. So a complex parameter is a
/// variable with a last dimension of 2, which is read through
/// [`view_as_complex`](Tensor::view_as_complex), and its gradient is PyTorch's. To `compile` and
/// `vmap` it is two tensors, the real part and then the imaginary one.
///
/// ```
/// # use rushlight::prelude::*;
/// let z = Tensor::complex(&tensor![3.0, 0.0], &tensor![4.0, 1.0])?;
/// assert_eq!(z.abs().to_vec::<f32>()?, [5.0, 1.0]);
/// assert_eq!((&z * &z).view_as_real()?.to_vec::<f32>()?, [-7.0, 24.0, -1.0, 0.0]);
/// # Ok::<(), rushlight::Error>(())
/// ```
#[derive(Clone)]
#[must_use = "ops return a new tensor, and leave their input as it was"]
pub struct ComplexTensor {
    real: Tensor,
    imag: Tensor,
    /// What both parts are views of, if they lie side by side. A transform then copies nothing.
    pairs: Option<Tensor>,
}

impl Tensor {
    /// `real + i · imag`. The parts broadcast.
    #[track_caller]
    pub fn complex(real: &Tensor, imag: &Tensor) -> Result<ComplexTensor> {
        op("complex", || {
            real.expect_same_dtype(imag)?;
            ComplexTensor::of(real, imag)
        })
    }

    /// `abs · exp(i · angle)`. The two broadcast.
    #[track_caller]
    pub fn polar(abs: &Tensor, angle: &Tensor) -> Result<ComplexTensor> {
        op("polar", || {
            abs.expect_float()?;
            abs.expect_same_dtype(angle)?;
            let [real, imag] = Self::zip_map([abs, angle], |[r, t]| [r * t.cos(), r * t.sin()])?;
            ComplexTensor::of(&real, &imag)
        })
    }

    /// Takes a last dimension of 2 as the real and imaginary parts. It copies nothing.
    #[track_caller]
    pub fn view_as_complex(&self) -> Result<ComplexTensor> {
        op("view_as_complex", || {
            self.expect_float()?;
            let shape = self.shape();
            ensure!(shape.last() == Some(&2), Shape, "the last size of {shape:?} must be 2");
            let real = self.select(-1, 0)?;
            let imag = self.select(-1, 1)?;
            Ok(ComplexTensor { real, imag, pairs: Some(self.clone()) })
        })
    }
}

impl ComplexTensor {
    /// From parts that broadcast and promote.
    pub(super) fn of(real: &Tensor, imag: &Tensor) -> Result<Self> {
        real.expect_float()?;
        imag.expect_float()?;
        let first = real.device();
        let second = imag.device();
        ensure!(first == second, Device, "the parts are on two devices, {first} and {second}");
        let shape = broadcast_all(&[real, imag])?;
        let dtype = real.dtype().promote(imag.dtype());
        let fit = |part: &Tensor| part.cast(dtype)?.expanded(&shape);
        Ok(Self::of_alike(fit(real)?, fit(imag)?))
    }

    /// From parts of one shape, dtype and device.
    pub(crate) fn of_alike(real: Tensor, imag: Tensor) -> Self {
        Self { real, imag, pairs: None }
    }

    /// The size of each dimension.
    pub fn shape(&self) -> &[usize] {
        self.real.shape()
    }

    /// The dtype of the parts: f32 for PyTorch's `complex64`.
    pub fn dtype(&self) -> DType {
        self.real.dtype()
    }

    /// Where the elements are.
    pub fn device(&self) -> Device {
        self.real.device()
    }

    /// The real parts.
    pub fn real(&self) -> Tensor {
        self.real.clone()
    }

    /// The imaginary parts.
    pub fn imag(&self) -> Tensor {
        self.imag.clone()
    }

    /// The real and imaginary parts, in a new last dimension of 2.
    #[track_caller]
    pub fn view_as_real(&self) -> Result<Tensor> {
        op("view_as_real", || match &self.pairs {
            Some(pairs) => Ok(pairs.clone()),
            None => Tensor::stack(&[&self.real, &self.imag], -1),
        })
    }

    /// `f` of the real parts and of the imaginary ones. This gives the complex form of any op that
    /// is linear with real factors, such as a view, a sum or a padding with zeros.
    ///
    /// ```
    /// # use rushlight::prelude::*;
    /// let z = tensor![[1.0, 2.0], [3.0, 4.0]].view_as_complex()?;
    /// let totals = z.map_parts(|part| part.cumsum(0))?;
    /// assert_eq!(totals.view_as_real()?.to_vec::<f32>()?, [1.0, 2.0, 4.0, 6.0]);
    /// # Ok::<(), rushlight::Error>(())
    /// ```
    #[track_caller]
    pub fn map_parts(&self, f: impl Fn(&Tensor) -> Result<Tensor>) -> Result<Self> {
        let real = f(&self.real)?;
        let imag = f(&self.imag)?;
        op("map_parts", || Self::of(&real, &imag))
    }

    /// As [`Tensor::cat`].
    #[track_caller]
    pub fn cat(tensors: &[Self], dim: isize) -> Result<Self> {
        op("cat", || {
            let join = |part: fn(&Self) -> Tensor| {
                Tensor::cat(&tensors.iter().map(part).collect::<Vec<_>>(), dim)
            };
            Self::of(&join(Self::real)?, &join(Self::imag)?)
        })
    }

    /// The same values, with no gradient flowing back through them.
    pub fn detach(&self) -> Self {
        let pairs = self.pairs.as_ref().map(Tensor::detach);
        Self { real: self.real.detach(), imag: self.imag.detach(), pairs }
    }

    /// As [`Tensor::i`].
    #[track_caller]
    pub fn i(&self, indices: impl Indices) -> Result<Self> {
        let indices = indices.into_indices();
        op("index", || self.map_parts(|part| part.i(indices.clone())))
    }

    /// As [`Tensor::to`].
    #[track_caller]
    pub fn to(&self, target: impl Target) -> Result<Self> {
        op("to", || self.map_parts(|part| part.to(target)))
    }
}

/// Methods that do to each part what the tensor's method of that name does.
macro_rules! on_parts {
    ($($name:ident($($argument:ident: $type:ty => $passed:expr),*);)*) => {
        impl ComplexTensor {$(
            #[doc = concat!("As [`Tensor::", stringify!($name), "`].")]
            #[track_caller]
            pub fn $name(&self, $($argument: $type),*) -> Result<Self> {
                op(stringify!($name), || self.map_parts(|part| part.$name($($passed),*)))
            }
        )*}
    };
}
on_parts! {
    fftshift(dims: impl Dims => &dims);
    ifftshift(dims: impl Dims => &dims);
    mean(dims: impl Dims => &dims);
    narrow(dim: isize => dim, start: impl Size => start, len: usize => len);
    pad(pad: impl IntoShape => &pad);
    permute(dims: impl Dims => &dims);
    reshape(shape: impl IntoShape => &shape);
    sum(dims: impl Dims => &dims);
    transpose(first: isize => first, second: isize => second);
    unsqueeze(dim: isize => dim);
}

impl fmt::Display for ComplexTensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.real, f)?;
        f.write_str("\n+ i *\n")?;
        fmt::Display::fmt(&self.imag, f)
    }
}

impl fmt::Debug for ComplexTensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ComplexTensor").field("real", &self.real).field("imag", &self.imag).finish()
    }
}
