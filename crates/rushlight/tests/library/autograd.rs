//! The backward walk, and the rules of the ops that run kernels.

use rushlight::autograd::{GradOptions, custom, grad, gradcheck};
use rushlight::prelude::*;

use crate::{assert_close, assert_refused, gradcheck_twice, gradient, on_each_device};

type Case = fn(&Tensor, &Tensor) -> Result<Tensor>;

#[test]
fn first_and_second_derivatives_match_finite_differences() -> Result<()> {
    let cases: [Case; 13] = [
        |x, y| Ok((x * y).tanh() / (y.exp() + 1.0)),
        |x, y| Ok(x.gelu() + y.select(0, 0)?.silu() * x.elu(0.5)),
        |x, y| x.matmul(&y.transpose(0, 1)?),
        |x, y| x.linear(y, Some(&x.select(1, 0)?)),
        |x, y| x.reshape([2, 1, 1, 3])?.matmul(&y.unsqueeze(-1)?),
        |x, y| Ok(x.softmax(0)? * y.log_softmax(-1)?),
        |x, y| Ok(x.amax(Keep(1))? * y.mean(0)?),
        |x, y| Tensor::cat(&[x.flip(1)?, y.narrow(1, 1, 2)?, y.narrow(1, 0, 2)?], 1),
        |x, y| Ok(x.flatten(0, 1)?.unfold(0, 3, 2)? * y),
        |x, y| Ok(x.index_select(1, &tensor![2, 0, 2])? * y + x),
        |x, y| x.gt(0)?.where_(x * y, y.abs().pow(x)?),
        |x, y| Tensor::zip_map([x, y], |[x, y]| [x * y, x.sin()]).map(|[a, b]| a * b),
        |x, y| Ok(Tensor::stack(&[x.select(0, 1)?, x.select(0, 0)?], 0)? * y),
    ];
    on_each_device(|| {
        manual_seed(0)?;
        let (x, y) = (Tensor::randn([2, 3])?, Tensor::randn([2, 3])?);
        for case in cases {
            gradcheck(&[&x, &y], |v| case(&v[0], &v[1]))?;
            gradcheck(&[&x, &y], |v| {
                let options = GradOptions::default().create_graph(true);
                Tensor::cat(
                    &grad(&[&case(&v[0], &v[1])?.sin().sum(..)?], &[&v[0], &v[1]], options)?,
                    0,
                )
            })?;
        }
        Ok(())
    })
}

#[test]
fn gradcheck_catches_a_wrong_backward() {
    let wrong = |v: &[Tensor]| {
        custom([&v[0]], |[x]| Ok([x.square()]), |[x], _, [grad]| Ok([Some(x * grad)])).map(|[y]| y)
    };
    assert_refused(gradcheck(&[&tensor![1.0]], wrong), "is 1 by autograd, but");
}

#[test]
fn a_custom_op_that_reads_its_output_has_second_derivatives() -> Result<()> {
    gradcheck(&[&tensor![0.3, -1.0]], |v| {
        let [y] = custom([&v[0]], |[x]| Ok([x.exp()]), |_, [y], [grad]| Ok([Some(y * grad)]))?;
        Ok(grad(&[&y.sum(..)?], &[&v[0]], GradOptions::default().create_graph(true))?.remove(0))
    })
}

#[test]
fn intermediates_and_supplied_gradients() -> Result<()> {
    let x = tensor![1.0, 2.0].with_grad()?;
    let hidden = &x * 3.0;
    let y = hidden.square();
    assert_close(&gradient(&y, &hidden)?, &[6.0, 12.0]);
    assert_refused(y.backward(), "expected one number, not [2]");
    let gradients = y.backward_with(&tensor![1.0, -1.0])?;
    assert_close(gradients.of(&x)?, &[18.0, -36.0]);
    assert_refused(gradients.of(&hidden), "intermediate");
    let again = y.sum(..)?.backward().unwrap_err();
    assert!(again.message().contains("freed this part of the graph"), "{again}");
    Ok(())
}

#[test]
fn no_grad_detach_and_freezing_each_stop_gradients() -> Result<()> {
    let (w, frozen) = (Variable::parameter(tensor![2.0])?, Variable::parameter(tensor![5.0])?);
    frozen.set_trainable(false)?;
    assert_refused(no_grad(|| w.get() * 2.0).backward(), "no_grad");
    let gradients = (w.get() * w.get().detach() * frozen.get()).backward()?;
    assert_close(gradients.of(&w)?, &[10.0]);
    assert!(gradients.get(&frozen).is_none());
    Ok(())
}

#[test]
fn gradients_accumulate_over_batches() -> Result<()> {
    let w = Variable::parameter(tensor![2.0])?;
    let mut total = (w.get() * 3.0).backward()?;
    total.accumulate((w.get() * 4.0).backward()?)?;
    assert_close(total.of(&w)?, &[7.0]);
    Ok(())
}

#[test]
fn a_write_never_shows_in_a_tensor_read_before_it() -> Result<()> {
    let w = Variable::parameter(tensor![1.0, 2.0])?;
    let (before, loss) = (w.get().flip(0)?, w.get().square().sum(..)?);
    Variable::update([&w], [], |[w], []| [w * 10])?;
    w.write_slice(0, &Tensor::new(1), &tensor![7.0])?;
    assert_close(&before, &[2.0, 1.0]);
    assert_close(loss.backward()?.of(&w)?, &[2.0, 4.0]);
    assert_close(&w.get(), &[10.0, 7.0]);
    assert_refused(w.write_slice(0, &Tensor::new(2), &tensor![7.0]), "index 2 is out of range");
    Ok(())
}

#[test]
fn a_parameter_keeps_its_gradient_through_a_change_of_dtype() -> Result<()> {
    let w = Variable::parameter(tensor![3.0])?;
    w.to(DType::F64)?;
    assert_eq!(w.get().square().backward()?.of(&w)?.dtype(), DType::F64);
    Ok(())
}

/// The gradient reads a `select`'s result in place of a branch, unless something else needs that.
#[test]
fn a_branch_keeps_its_own_value_wherever_it_counts() -> Result<()> {
    let x = tensor![-1.5, -0.25, 0.5, 2.0].to(DType::F64)?;
    gradcheck_twice(&[&x], |x| Ok(x[0].map(|x| x.gt(0).select(x.tanh(), x.exp()))))?;
    gradcheck_twice(&[&x], |x| Ok(x[0].map(|x| x.gt(0).select(x.exp() * x, x.exp()))))?;
    gradcheck_twice(&[&x], |x| {
        let both = Tensor::zip_map([&x[0]], |[x]| [x.gt(0).select(x, x.exp()), x.exp()])?;
        Tensor::cat(&both, 0)
    })
}
