//! What `compile` newly takes and gives, and the function transforms.

use rushlight::Gradients;
use rushlight::func::{hessian, jacobian, jvp, vmap};
use rushlight::prelude::*;

use super::support::close;

#[derive(rushlight::Tensors)]
struct Pair {
    left: Tensor,
    right: Option<Tensor>,
}

#[test]
fn structs_numbers_and_gradients_cross_a_compiled_call() -> Result<()> {
    let weight = Variable::parameter(tensor![1.0, 2.0])?;
    let gradients = compile(|pair: &Pair, gain: f64| {
        let inputs = &pair.left + pair.right.as_ref().unwrap();
        (inputs * weight.get() * gain).sum(..)?.backward()
    });
    let optimizer = optim::SGD::new([weight.clone()], 0.1)?;
    let update = compile(|total: Gradients| optimizer.step(total.only([&weight])));
    let pair = Pair { left: tensor![1.0, 0.0], right: Some(tensor![0.0, 3.0]) };
    let mut total = gradients.call((&pair, 1.0))?;
    total.accumulate(gradients.call((&pair, 2.0))?)?;
    update.call(total)?;
    close(&weight.get(), &[0.7, 1.1]);
    Ok(())
}

#[test]
fn gradients_flow_back_through_a_compiled_function_at_any_length() -> Result<()> {
    let cubes = compile(|x: &Tensor| x.pow(3)?.sum(..));
    for len in 1..8 {
        let x = Tensor::full([len], 2.0)?.with_grad()?;
        close(cubes.call(&x)?.backward()?.of(&x)?, &vec![12.0; len]);
    }
    Ok(())
}

#[test]
fn a_plan_calls_rust() -> Result<()> {
    let digits = compile(|x: &Tensor| {
        let [count] = rushlight::host_op("digits", [x], [(DType::I64, &[])], |[x]| {
            Ok([Tensor::new(x.item::<i64>()?.to_string().len() as i64)])
        })?;
        Ok(count)
    });
    close(&digits.call(&Tensor::new(7i64))?, &[1.0]);
    close(&digits.call(&Tensor::new(2048i64))?, &[4.0]);
    Ok(())
}

#[test]
fn batching_and_derivatives() -> Result<()> {
    let (columns, vector) = (tensor![[1.0, 2.0, 3.0], [4.0, 5.0, 6.0]], tensor![1.0, -2.0]);
    let dots = vmap(|a: &Tensor, b: &Tensor| a.dot(b)).in_dims([Some(1), None]).out_dim(0);
    close(&dots.call((&columns, &vector))?, &[-7.0, -8.0, -9.0]);

    let (value, slope) = jvp(|[x]| Ok(x.square()), [&vector], [&tensor![1.0, 0.5]])?;
    close(&value, &[1.0, 4.0]);
    close(&slope, &[2.0, -2.0]);
    close(&jacobian(|x| x.cumsum(0), &vector)?, &[1.0, 0.0, 1.0, 1.0]);
    close(&hessian(|x| x.prod(..), &vector)?, &[0.0, 1.0, 1.0, 0.0]);
    Ok(())
}
