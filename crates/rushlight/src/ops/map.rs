//! Elementwise work. A closure records a scalar program, which runs as one kernel; its gradient
//! is another program, and so another map.
//!
//! Every elementwise op, from `+` (`try_add`) to `gelu`, is a line of arithmetic on [`Expr`] that
//! ends in [`Tensor::apply`]. A `cast` to another dtype, or a `packed` copy in row-major order, is
//! the map that only passes on its input. A tensor is `moved` to another device through the host.

mod gradient;
mod shorthand;

use gradient::MapRule;
use rushlight_kernel::program::{Builder, Expr};
use rushlight_kernel::{Program, Shape};
pub(super) use shorthand::{Formula, formula};
use smallvec::SmallVec;

use super::{Value, result_type};
use crate::context::op;
use crate::dispatch::map_kernel;
use crate::error::ensure;
use crate::tensor::{Tensors, shape};
use crate::{DType, Device, Result, Tensor, autograd};

type List<T> = SmallVec<[T; 6]>;

impl Tensor {
    /// `f` of each element of several tensors that broadcast together, in one pass and with
    /// gradients. It may have several results; [`map`](Self::map) is short for one of each.
    ///
    /// ```
    /// # use rushlight::prelude::*;
    /// let x = tensor![3.0];
    /// let y = tensor![4.0];
    /// let [radius, _angle] =
    ///     Tensor::zip_map([&x, &y], |[x, y]| [(x * x + y * y).sqrt(), y.atan2(x)])?;
    /// assert_eq!(radius.item::<f32>()?, 5.0);
    /// # Ok::<(), rushlight::Error>(())
    /// ```
    #[track_caller]
    pub fn zip_map<const N: usize, const M: usize>(
        inputs: [&Tensor; N],
        f: impl for<'a> FnOnce([Expr<'a>; N]) -> [Expr<'a>; M],
    ) -> Result<[Tensor; M]> {
        op("zip_map", || {
            ensure!(N > 0 && M > 0, Argument, "a map needs an input and an output");
            // The dtype that they promote to, as `torch.result_type`.
            let common = result_type(&inputs.map(Value::Tensor));
            let builder = Builder::default();
            let results = f(inputs.map(|input| builder.input(input.dtype())));
            let dtypes = results.map(|result| stored_as(result.dtype(), common));
            let mut outputs = Self::apply(builder.finish(results), &inputs, &dtypes)?.into_iter();
            Ok(core::array::from_fn(|_| outputs.next().expect("an output for each result")))
        })
    }

    /// Runs `program` on broadcast `inputs`, stores its results as `dtypes`, and records its rule.
    pub(crate) fn apply(program: Program, inputs: &[&Tensor], dtypes: &[DType]) -> Result<Tensors> {
        if let Some(device) = device_for_numbers(inputs) {
            let move_number =
                |&x: &&Tensor| if is_cpu_number(x) { x.moved(device) } else { Ok(x.clone()) };
            let moved = inputs.iter().map(move_number).collect::<Result<Tensors>>()?;
            return Self::apply(program, &moved.iter().collect::<List<_>>(), dtypes);
        }
        let shape = broadcast_all(inputs)?;
        if !autograd::wanted(inputs) || !dtypes.iter().any(|dtype| dtype.is_floating_point()) {
            return map_kernel(program, inputs, &shape, dtypes).run();
        }

        let mut rule = MapRule::new(&program, inputs, dtypes);
        let mut outputs = map_kernel(program, inputs, &shape, dtypes).run()?;
        rule.save(inputs, &outputs);
        autograd::record(inputs, &mut outputs, move |step| rule.run(step));
        Ok(outputs)
    }
}

/// As in PyTorch, a single number on the CPU may stand beside tensors on any device. If one of
/// `inputs` does, this is that device.
fn device_for_numbers(inputs: &[&Tensor]) -> Option<Device> {
    if !inputs.iter().any(|input| is_cpu_number(input)) {
        return None;
    }
    inputs.iter().map(|input| input.device()).find(|device| !device.is_cpu())
}

fn is_cpu_number(tensor: &Tensor) -> bool {
    tensor.rank() == 0 && tensor.device().is_cpu()
}

/// The dtype for a result computed as `computed`, from inputs that promote to `common`.
fn stored_as(computed: DType, common: DType) -> DType {
    match (computed, common) {
        (DType::Bool, _) | (DType::I64, DType::Bool) => computed,
        _ if computed.is_floating_point() == common.is_floating_point() => common,
        _ => computed,
    }
}

/// The shape that all `inputs` broadcast to.
pub(crate) fn broadcast_all(inputs: &[&Tensor]) -> Result<Shape> {
    let mut all = Shape::from_slice(inputs[0].shape());
    for input in &inputs[1..] {
        all = shape::broadcast(&all, input.shape())?;
    }
    Ok(all)
}
