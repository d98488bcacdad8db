//! `vmap` gives what a loop would, and derivatives of functions are what calculus says.

use rushlight::func::{hessian, jacobian, jvp, vmap};
use rushlight::prelude::*;

use crate::{assert_close, assert_refused, assert_same, gradcheck_twice, on_each_device};

type Function = fn(&Tensor, &Tensor) -> Result<Tensor>;

/// Of two `[4, 6]` tensors. Between them they use every kernel and named op.
const FUNCTIONS: &[(&str, Function)] = &[
    ("map", |x, y| Ok(x.sin() * y + Tensor::arange(6.0)?)),
    ("reduce", |x, y| (x * y).logsumexp(0)?.try_add(y.var(..)?)),
    ("matmul", |x, y| x.matmul(&y.transpose(0, 1)?)),
    ("vector", |x, y| x.i(0)?.linear(y, Some(&y.i((.., 0))?))),
    ("tied", |x, y| x.linear(&y.tanh(), None)?.matmul(y)?.try_mul(y)),
    ("scan", |x, y| (x + y).cumsum(1)),
    ("sort", |x, y| y.gather(1, &x.argsort(1)?)),
    ("lookup", |x, y| y.index_select(0, &x.argmax(0)?)),
    ("scatter", |x, y| y.scatter_add(1, &x.argsort(1)?, x)),
    ("join", |x, y| Tensor::cat(&[x.flip(0)?, y.i(1..3)?], 0)?.roll(1, 1)),
    ("view", |x, y| (x.transpose(0, 1)?.reshape([3, 8])? * y.reshape([3, 8])?).unfold(1, 3, 2)),
    ("softmax", |x, y| Ok(x.softmax(0)? * y.log_softmax(1)?)),
    ("norm", |x, y| x.layer_norm([6], Some(&y.i(0)?), Some(&y.i(1)?), 1e-5)),
    ("loss", |x, y| nn::cross_entropy(&(x + y), &y.argmax(1)?)),
    ("convolution", |x, y| {
        let weight = y.reshape([6, 1, 2, 2])?;
        x.reshape([1, 1, 4, 6])?.conv2d(&weight, None, Default::default())?.max_pool2d(2)
    }),
    ("attention", |x, y| {
        let options = nn::AttentionOptions::default().is_causal(true);
        nn::scaled_dot_product_attention(x, y, y, options)
    }),
];

fn looped(f: Function, x: &Tensor, y: &Tensor) -> Result<Tensor> {
    let example = |all: &Tensor, i: usize| if all.rank() == 3 { all.i(i) } else { Ok(all.clone()) };
    let each = (0..3).map(|i| f(&example(x, i)?, &example(y, i)?));
    Tensor::stack(&each.collect::<Result<Vec<_>>>()?, 0)
}

#[test]
fn vmap_gives_the_values_and_gradients_of_a_loop() -> Result<()> {
    let check = |f: Function, dims: [Option<isize>; 2]| -> Result<()> {
        let [x, y] = dims.map(|dim| {
            let shape: &[usize] = if dim.is_some() { &[3, 4, 6] } else { &[4, 6] };
            Tensor::randn(shape).and_then(|x| x.with_grad()).unwrap()
        });
        let batched = |x: &Tensor, y: &Tensor| vmap(f).in_dims(dims).call((x, y));
        let expected = looped(f, &x, &y)?;
        let of_loop = expected.sin().sum(..)?.backward()?;
        for found in [batched(&x, &y)?, compile(batched).call((&x, &y))?] {
            assert_same(&found, &expected);
            let gradients = found.sin().sum(..)?.backward()?;
            for source in [&x, &y] {
                assert_eq!(gradients.get(source).is_some(), of_loop.get(source).is_some());
                gradients.get(source).zip(of_loop.get(source)).inspect(|(a, b)| assert_same(a, b));
            }
        }
        Ok(())
    };
    on_each_device(|| {
        for &(name, f) in FUNCTIONS {
            for dims in [[Some(0), Some(0)], [Some(0), None], [None, Some(0)]] {
                println!("{name} over {dims:?}");
                rushlight::Generator::new(0)?.scope(|| check(f, dims))?;
            }
        }
        Ok(())
    })
}

#[test]
fn vmap_of_a_backward_pass_gives_each_examples_gradient() -> Result<()> {
    on_each_device(|| {
        for &(name, f) in FUNCTIONS {
            println!("{name}");
            let w = Variable::parameter(Tensor::randn([4, 6])?)?;
            let of_one = |x: &Tensor| f(x, &w.get())?.sin().sum(..)?.backward()?.of(&w).cloned();
            let x = Tensor::randn([3, 4, 6])?;
            let expected = x.unbind(0)?.iter().map(of_one).collect::<Result<Vec<_>>>()?;
            let batched = |x: &Tensor| vmap(of_one).call(x);
            for found in [batched(&x)?, compile(batched).call(&x)?] {
                assert_same(&found, &Tensor::stack(&expected, 0)?);
            }
        }
        Ok(())
    })
}

#[test]
fn vmaps_nest_over_any_dimensions_and_have_gradients_of_any_order() -> Result<()> {
    let table = |x: &Tensor, y: &Tensor| {
        let row = |a: &Tensor| vmap(|b: &Tensor| (a * b).sin().sum(..)).in_dims([Some(1)]).call(y);
        vmap(row).out_dim(1).call(x)
    };
    let (x, y) = (Tensor::randn([2, 3])?.to(DType::F64)?, Tensor::randn([3, 4])?.to(DType::F64)?);
    let expected = (x.unsqueeze(2)? * &y).sin().sum(1)?.transpose(0, 1)?;
    assert_same(&table(&x, &y)?, &expected);
    gradcheck_twice(&[&x, &y], |inputs| table(&inputs[0], &inputs[1]))
}

#[test]
fn a_recurrent_layer_and_an_empty_batch_can_be_mapped() -> Result<()> {
    let lstm = nn::LSTM::new(3, 4)?;
    let outputs = |x: &Tensor| Ok(lstm.forward(x, None)?.0);
    let x = Tensor::randn([5, 2, 3])?;
    assert_same(&vmap(outputs).in_dims([Some(1)]).out_dim(1).call(&x)?, &outputs(&x)?);
    let none = vmap(|x: &Tensor| x.softmax(0)).call(&Tensor::zeros([0, 3])?)?;
    assert_eq!(none.shape(), [0, 3]);
    Ok(())
}

#[test]
fn each_example_draws_its_own_numbers() -> Result<()> {
    let noisy = |x: &Tensor| x.dropout(0.5, true)?.try_add(Tensor::rand(())?);
    let found = vmap(noisy).call(&Tensor::ones([2, 64])?)?;
    let [first, second] = [0, 1].map(|row| found.i(row).unwrap());
    assert_ne!(first.gt(1.5)?.to_vec::<bool>()?, second.gt(1.5)?.to_vec::<bool>()?);
    assert_ne!(first.amin(..)?.item::<f32>()?, second.amin(..)?.item::<f32>()?);
    Ok(())
}

#[test]
fn what_vmap_cannot_do_is_an_error() -> Result<()> {
    let (x, kept) = (Tensor::ones([2, 3])?, Variable::buffer(Tensor::ones(3)?)?);
    assert_refused(vmap(|x: &Tensor| x.to_vec::<f32>().map(drop)).call(&x), "vmap");
    assert_refused(vmap(|x: &Tensor| kept.set(x)).call(&x), "vmap");
    assert_refused(vmap(|x: &Tensor, y: &Tensor| Ok(x + y)).call((&x, &kept.get())), "2 examples");
    let indices = tensor![[0], [3]];
    assert_refused(vmap(|i: &Tensor| kept.get().index_select(0, i)).call(&indices), "index 3");
    Ok(())
}

#[test]
fn jacobians_are_right_from_either_side() -> Result<()> {
    let x = Tensor::randn(3)?;
    for rows in [2, 5] {
        let a = Tensor::randn([rows, 3])?;
        let f = |x: &Tensor| Ok(a.matmul(x)?.sin());
        let expected = a.matmul(&x)?.cos().unsqueeze(1)? * &a;
        assert_same(&jacobian(f, &x)?, &expected);
        assert_same(&compile(|x: &Tensor| jacobian(f, x)).call(&x)?, &expected);
        let compiled = compile(f);
        assert_same(&jacobian(|x| compiled.call(x), &x)?, &expected);
        let direction = Tensor::randn(3)?;
        assert_same(&jvp(|[x]| f(x), [&x], [&direction])?.1, &expected.matmul(&direction)?);
    }
    Ok(())
}

#[test]
fn hessians_of_each_example_train_a_weight() -> Result<()> {
    let w = Variable::parameter(Tensor::new(2.0))?;
    let f = |x: &Tensor| Ok(x.i(0)?.pow(3)? * x.i(1)? * w.get());
    let each = vmap(|x: &Tensor| hessian(f, x)).call(&tensor![[1.0, 2.0], [2.0, 0.5]])?;
    assert_close(&each, &[24.0, 6.0, 6.0, 0.0, 12.0, 24.0, 24.0, 0.0]);
    assert_close(each.sum(..)?.backward()?.of(&w)?, &[48.0]);
    Ok(())
}

#[test]
fn what_does_not_depend_on_the_input_has_zero_derivatives() -> Result<()> {
    let x = tensor![1.0, 2.0];
    assert_close(&jacobian(|_| Ok(tensor![5.0]), &x)?, &[0.0, 0.0]);
    assert_close(&hessian(|x| x.sum(..), &x)?, &[0.0; 4]);
    assert_close(&jvp(|[_]| Ok(tensor![5.0]), [&x], [&x])?.1, &[0.0]);
    Ok(())
}

#[test]
fn an_ensemble_is_one_model_mapped_over_its_weights() -> Result<()> {
    let (model, x) = (nn::Linear::with_bias(3, 2, false)?, Tensor::randn([4, 3])?);
    let weights = Tensor::randn([5, 2, 3])?;
    let member =
        |w: &Tensor| nn::functional_call([(model.weight.clone(), w.clone())], || model.forward(&x));
    assert_same(&vmap(member).call(&weights)?, &x.matmul(&weights.transpose(1, 2)?)?);
    Ok(())
}

#[test]
fn a_backward_rule_on_the_host_gives_a_jacobian_but_no_forward_mode() -> Result<()> {
    let doubled = |x: &Tensor| {
        rushlight::host_op("doubled", [x], [(DType::F32, x.shape())], |[x]| Ok([x * 2.0]))
    };
    let f = |x: &Tensor| {
        let rule = move |_: &_, _: &_, [g]: &[Tensor; 1]| Ok(doubled(g)?.map(Some));
        let [y] = rushlight::autograd::custom([x], |[x]| doubled(x), rule)?;
        (y + x).repeat([2])
    };
    let (x, compiled) = (tensor![5.0], compile(f));
    for _ in 0..2 {
        assert_close(&jacobian(f, &x)?, &[3.0, 3.0]);
        assert_close(&jacobian(|x| compiled.call(x), &x)?, &[3.0, 3.0]);
    }
    assert!(jvp(|[x]| f(x), [&x], [&x]).unwrap_err().to_string().contains("forward mode"));
    assert_eq!(vmap(f).call(&Tensor::zeros([0, 1])?)?.shape(), [0, 2]);
    Ok(())
}

#[test]
fn a_backward_rule_in_tensor_ops_has_forward_mode_though_an_output_is_unused() -> Result<()> {
    let first = |[a, b]: [&Tensor; 2]| {
        let [y, _] = rushlight::autograd::custom(
            [a, b],
            |[a, b]| Ok([a * 2.0, b * 3.0]),
            |_, _, [g, h]| Ok([Some(g * 2.0), Some(h * 3.0)]),
        )?;
        Ok(y)
    };
    let x = tensor![1.0];
    assert_close(&jvp(first, [&x, &x], [&x, &x])?.1, &[2.0]);
    Ok(())
}
