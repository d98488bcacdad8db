//! Convolution, pooling, norms and resampling. Expected values are PyTorch's.

mod conv;
mod norm;
mod pool;
mod resample;

use rushlight::autograd::{GradOptions, Source, grad, gradcheck};
use rushlight::prelude::*;

use crate::{assert_close, on_each_device};

/// Fixed values between -1 and 1, no two of them equal.
fn noise(shape: &[usize]) -> Result<Tensor> {
    let count = shape.iter().product::<usize>();
    Tensor::arange(count as f64)?.map(|i| (i * i * 0.37 + i + count).sin()).reshape(shape)
}

/// The same values, with dimension 1 innermost in memory.
fn channels_last(x: &Tensor) -> Result<Tensor> {
    x.transpose(1, -1)?.contiguous().transpose(1, -1)
}

type Function<'a> = &'a dyn Fn(&[Tensor]) -> Result<Tensor>;

/// The result of `f`, then the gradients of a number that depends on it unevenly; all in a row.
fn with_gradients(f: Function, inputs: &[Tensor], create_graph: bool) -> Result<Tensor> {
    let y = f(inputs)?;
    let loss = y.try_mul(noise(y.shape())?)?.sin().sum(..)?;
    let sources: Vec<_> = inputs.iter().map(|input| input as &dyn Source).collect();
    let gradients = grad(&[&loss], &sources, GradOptions::default().create_graph(create_graph))?;
    let flat = [y].into_iter().chain(gradients).map(|x| x.reshape(-1));
    Tensor::cat(&flat.collect::<Result<Vec<_>>>()?, 0)
}

/// Holds first and second derivatives of `f` to finite differences, at inputs of these shapes.
/// That is in f64, which has no fused kernels, so f32 is then held to f64: eager, recorded for a
/// second derivative, and compiled, in two stride orders.
fn check_gradients(shapes: &[&[usize]], f: impl Fn(&[Tensor]) -> Result<Tensor>) -> Result<()> {
    on_each_device(|| {
        let inputs = shapes.iter().map(|shape| noise(shape)).collect::<Result<Vec<_>>>()?;
        let borrowed: Vec<_> = inputs.iter().collect();
        gradcheck(&borrowed, &f)?;
        gradcheck(&borrowed, |inputs| with_gradients(&f, inputs, true)?.sin().sum(..))?;

        let all = |inputs: &[Tensor], dtype: DType, create_graph| {
            let tracked = inputs.iter().map(|x| x.to(dtype)?.with_grad());
            Ok(with_gradients(&f, &tracked.collect::<Result<Vec<_>>>()?, create_graph)?.detach())
        };
        let expected = all(&inputs, DType::F64, false)?.to_vec::<f64>()?;
        let compiled = rushlight::compile(|inputs: &[Tensor]| all(inputs, DType::F32, false));
        let turned =
            inputs.iter().map(|x| if x.rank() > 2 { channels_last(x) } else { Ok(x.clone()) });
        for inputs in [&inputs, &turned.collect::<Result<Vec<_>>>()?] {
            assert_close(&all(inputs, DType::F32, false)?, &expected);
            assert_close(&all(inputs, DType::F32, true)?, &expected);
            assert_close(&compiled.call(inputs)?, &expected);
        }
        Ok(())
    })
}
