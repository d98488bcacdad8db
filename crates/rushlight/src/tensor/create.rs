//! Making tensors from the host's data, and filling them with one value or a count.

use alloc::sync::Arc;
use alloc::vec::Vec;

use rushlight_kernel::program::{Builder, Expr};
use rushlight_kernel::{Layout, Map, Op, Shape, Spec};

use super::shape::{check_size, sizes};
use super::{Data, Element, IntoElement, IntoShape, Literal};
use crate::context::op;
use crate::dispatch::Kernel;
use crate::error::ensure;
use crate::{DType, Device, Error, Result, Scalar, Tensor};

impl Tensor {
    /// A number, or nested arrays of numbers. [`tensor!`](crate::tensor!) is short for this.
    #[track_caller]
    pub fn new<L: Literal>(literal: L) -> Self {
        let mut shape = Shape::new();
        L::extend_shape(&mut shape);
        let mut values = Vec::new();
        literal.flatten_into(&mut values);
        op("tensor", || Self::from_slice(&values, &shape[..])).unwrap_or_else(|error| {
            let spec = Spec::contiguous(L::Element::DTYPE, &shape);
            Self::of(spec, Device::current(), Data::Failed(error))
        })
    }

    /// A copy of `values`, which are in row-major order. `u32` and `usize` become i64.
    #[track_caller]
    pub fn from_slice<T: IntoElement>(values: &[T], shape: impl IntoShape) -> Result<Self> {
        op("from_slice", || {
            let shape = sizes(&shape.signed_sizes())?;
            let len = values.len();
            let numel: usize = shape.iter().product();
            ensure!(len == numel, Shape, "the shape {shape:?} needs {numel} values, not {len}");
            Self::from_elements(&T::widened(values)?, &shape)
        })
    }

    fn from_elements<T: Element>(values: &[T], shape: &[usize]) -> Result<Self> {
        Self::upload(T::as_bytes(values), Spec::contiguous(T::DTYPE, shape), Device::current())
    }

    /// A copy of little-endian elements in row-major order. Any byte but 0 is a true bool.
    #[track_caller]
    pub fn from_bytes(bytes: &[u8], shape: impl IntoShape, dtype: DType) -> Result<Self> {
        op("from_bytes", || {
            let shape = sizes(&shape.signed_sizes())?;
            let stored = if dtype == DType::Bool { DType::U8 } else { dtype };
            let spec = Spec::contiguous(stored, &shape);
            let len = bytes.len();
            let needed = spec.bytes();
            ensure!(len == needed, Shape, "{dtype} {shape:?} needs {needed} bytes, not {len}");
            Self::upload(bytes, spec, Device::current())?.cast(dtype)
        })
    }

    /// f32 zeros.
    #[track_caller]
    pub fn zeros(shape: impl IntoShape) -> Result<Self> {
        op("zeros", || Self::full(shape, 0.0))
    }

    /// f32 ones.
    #[track_caller]
    pub fn ones(shape: impl IntoShape) -> Result<Self> {
        op("ones", || Self::full(shape, 1.0))
    }

    /// `value` everywhere: as f32, i64 or bool, according to its kind.
    #[track_caller]
    pub fn full(shape: impl IntoShape, value: impl Into<Scalar>) -> Result<Self> {
        let value = value.into();
        Self::full_as(shape, value, value.dtype())
    }

    /// `value` everywhere, as `dtype`.
    #[track_caller]
    pub fn full_as(shape: impl IntoShape, value: impl Into<Scalar>, dtype: DType) -> Result<Self> {
        op("full", || {
            let value = representable(value.into(), dtype)?;
            Self::filled(&sizes(&shape.signed_sizes())?, value, dtype, Device::current())
        })
    }

    /// `value` everywhere, with this tensor's shape, dtype and device.
    #[track_caller]
    pub fn full_like(&self, value: impl Into<Scalar>) -> Self {
        let filled = || Self::filled(self.shape(), value.into(), self.dtype(), self.device());
        self.or_failed(op("full_like", filled))
    }

    /// Zeros with this tensor's shape, dtype and device.
    #[track_caller]
    pub fn zeros_like(&self) -> Self {
        self.full_like(0)
    }

    /// Ones with this tensor's shape, dtype and device.
    #[track_caller]
    pub fn ones_like(&self) -> Self {
        self.full_like(1)
    }

    /// `0, 1, ..` up to but not including `end`: i64 for an integer, and f32 for a float.
    #[track_caller]
    pub fn arange(end: impl Into<Scalar>) -> Result<Self> {
        let end = end.into();
        Self::arange_as(0, end, 1, end.dtype())
    }

    /// `start, start + step, ..` up to but not including `end`, as `dtype`.
    #[track_caller]
    pub fn arange_as(
        start: impl Into<Scalar>,
        end: impl Into<Scalar>,
        step: impl Into<Scalar>,
        dtype: DType,
    ) -> Result<Self> {
        op("arange", || arange(start.into(), end.into(), step.into(), dtype))
    }

    /// `steps` evenly spaced f32 values, from `start` to `end` inclusive.
    #[track_caller]
    pub fn linspace(start: f64, end: f64, steps: usize) -> Result<Self> {
        Self::linspace_as(start, end, steps, DType::F32)
    }

    /// [`linspace`](Self::linspace), as `dtype`.
    #[track_caller]
    pub fn linspace_as(start: f64, end: f64, steps: usize, dtype: DType) -> Result<Self> {
        op("linspace", || {
            ensure!(dtype != DType::Bool, DType, "cannot count in bool");
            check_size(&[steps])?;
            let end_point = |x: f64| if dtype.is_floating_point() { x } else { libm::trunc(x) };
            let [start, end] = [start, end].map(end_point);
            let last = steps.max(2) - 1;
            let step = (end - start) / last as f64;
            // Counting from the nearer end makes both exact. Not every device has f64.
            let values =
                Self::tabulate(Spec::contiguous(dtype, &[steps]), Device::cpu(), [], |i, []| {
                    let x = i.cast(DType::F64);
                    i.lt((steps / 2).max(1)).select(x * step + start, (x - last) * step + end)
                });
            values?.moved(Device::current())
        })
    }

    /// The f32 identity matrix.
    #[track_caller]
    pub fn eye(size: usize) -> Result<Self> {
        Self::eye_as(size, size, DType::F32)
    }

    /// A matrix of `dtype` with ones on its diagonal and zeros elsewhere.
    #[track_caller]
    pub fn eye_as(rows: usize, columns: usize, dtype: DType) -> Result<Self> {
        op("eye", || {
            check_size(&[rows, columns])?;
            let [row, column] = Self::coordinates(rows, columns, Device::current())?;
            Self::map_as([&row, &column], dtype, |[row, column]| row.eq(column))
        })
    }

    pub(crate) fn upload(bytes: &[u8], spec: Spec, device: Device) -> Result<Self> {
        // SAFETY: it is filled at once.
        let mut buffer = unsafe { crate::pool::allocate(device, bytes.len()) }?;
        buffer.write(0, bytes).map_err(Error::from_backend)?;
        Ok(Self::of(spec, device, Data::Buffer(Arc::new(buffer))))
    }

    /// One stored element stands for them all, so a constant of any size costs nothing.
    pub(crate) fn filled(shape: &[usize], value: Scalar, dtype: DType, on: Device) -> Result<Self> {
        let mut bytes = [0; DType::F64.size()];
        value.store(dtype, &mut bytes);
        let layout = Layout::contiguous(&[]).expand(shape);
        Self::upload(&bytes[..dtype.size()], Spec { dtype, layout }, on)
    }

    /// A function of each element's row-major position, and of some 0-d `inputs`.
    pub(crate) fn tabulate<const N: usize>(
        output: Spec,
        device: Device,
        inputs: [&Tensor; N],
        f: impl for<'a> FnOnce(Expr<'a>, [Expr<'a>; N]) -> Expr<'a>,
    ) -> Result<Self> {
        let builder = Builder::default();
        let value = f(builder.counter(0), inputs.map(|input| builder.input(input.dtype())));
        let shape = output.layout.shape.clone();
        let counters = alloc::vec![Layout::contiguous(&shape)];
        let map = Map { program: builder.finish([value]), counters };
        let mut kernel = Kernel::on(device, Op::Map(map), &inputs, [output]);
        for view in &mut kernel.views {
            view.layout = view.layout.expand(&shape);
        }
        kernel.one()
    }

    /// The i64 positions `0..len`.
    pub(crate) fn positions(len: usize, device: Device) -> Result<Self> {
        Self::tabulate(Spec::contiguous(DType::I64, &[len]), device, [], |position, []| position)
    }

    /// The row and the column of each element of a matrix, ready to broadcast.
    pub(crate) fn coordinates(rows: usize, columns: usize, device: Device) -> Result<[Self; 2]> {
        Ok([
            Self::positions(rows, device)?.reshaped(&[rows, 1])?,
            Self::positions(columns, device)?,
        ])
    }
}

fn arange(start: Scalar, end: Scalar, step: Scalar, dtype: DType) -> Result<Tensor> {
    ensure!(dtype != DType::Bool, DType, "cannot count in bool");
    let steps = (end.to_f64() - start.to_f64()) / step.to_f64();
    let reaches = steps.is_finite() && steps >= 0.0;
    ensure!(reaches, Argument, "cannot go from {start} to {end} in steps of {step}");
    if let [Scalar::Int(start), Scalar::Int(end), Scalar::Int(step)] = [start, end, step] {
        let len = end.abs_diff(start).div_ceil(step.unsigned_abs());
        let spec = Spec::contiguous(dtype, &sizes(&[len.try_into().unwrap_or(isize::MAX)])?);
        return Tensor::tabulate(spec, Device::current(), [], |i, []| i * step + start);
    }
    // PyTorch counts in f64, which not every device has.
    let spec = Spec::contiguous(dtype, &sizes(&[libm::ceil(steps) as isize])?);
    Tensor::tabulate(spec, Device::cpu(), [], |i, []| i.cast(DType::F64) * step + start)?
        .moved(Device::current())
}

/// `value` as `dtype`, which may round it but must have the range for it.
pub(crate) fn representable(value: Scalar, dtype: DType) -> Result<Scalar> {
    let given = value.to_f64();
    let held = value.cast(dtype);
    let fits = match dtype {
        DType::Bool => true,
        // As in PyTorch, -1 may stand for 255.
        DType::U8 if value.dtype() == DType::I64 => given.abs() <= f64::from(u8::MAX),
        _ if dtype.is_floating_point() => held.to_f64().is_finite() == given.is_finite(),
        _ => held.to_f64() == libm::trunc(given),
    };
    ensure!(fits, Argument, "{value} is outside the range of {dtype}");
    Ok(held)
}
