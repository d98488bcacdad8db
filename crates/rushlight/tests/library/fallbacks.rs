//! The profile shows each named op that runs as its definition, eagerly and in a plan.

use rushlight::inspect::profile;
use rushlight::prelude::*;
use rushlight::{BlockFormat, Quantized, SparseTensor};

/// A function of `[4, 32]`, and the op under which its fallbacks are counted.
type Case = (&'static str, fn(&Tensor) -> Result<Tensor>);

fn image(x: &Tensor) -> Result<Tensor> {
    x.reshape([1, 2, 8, 8])
}

fn filters() -> Result<Tensor> {
    Tensor::randn([2, 2, 3, 3])
}

/// Matrices whose every byte is 1, which is a valid block.
fn quantized(shape: &[usize]) -> Result<Tensor> {
    let format = BlockFormat::Q8_0;
    let blocks = shape.iter().product::<usize>() / format.block_len();
    Ok(Quantized::from_bytes(&vec![1; blocks * format.block_bytes()], shape, format)?.to_tensor())
}

const DIFFERENTIABLE: [Case; 9] = [
    ("conv2d", |x| image(x)?.conv2d(&filters()?, None, Default::default())),
    ("conv_transpose2d", |x| image(x)?.conv_transpose2d(&filters()?, None, Default::default())),
    ("max_pool2d", |x| image(x)?.max_pool2d(2)),
    ("scaled_dot_product_attention", |x| {
        nn::scaled_dot_product_attention(x, x, x, nn::AttentionOptions::default().dropout_p(0.1))
    }),
    ("layer_norm", |x| x.layer_norm(32, None, None, 1e-5)),
    ("rms_norm", |x| x.rms_norm(32, None, 1e-5)),
    ("softmax", |x| x.softmax(1)),
    ("cross_entropy", |x| nn::cross_entropy(x, &tensor![0, 1, 2, 3])),
    ("SparseTensor::mm", |x| {
        SparseTensor::coo(&tensor![[0, 1], [3, 2]], &tensor![2.0, 3.0], [2, 4])?.mm(x)
    }),
];

const FORWARD_ONLY: [Case; 3] = [
    ("max_pool2d", |x| Ok(image(x)?.max_pool2d_with_indices(2, Default::default())?.0)),
    ("linear", |x| x.linear(&quantized(&[8, 32])?, None)),
    ("indexed_linear", |x| x.indexed_linear(&tensor![0, 1, 1, 0], &quantized(&[2, 8, 32])?, None)),
];

/// The ops that have fallbacks, in an eager call of `function` and in a replay of its plan.
fn fallen_back(function: impl Fn(&Tensor) -> Result<Tensor> + Sync) -> Result<[Vec<String>; 2]> {
    let (x, plan) = (Tensor::randn([4, 32])?, compile(&function));
    let _ = plan.call(&x)?;
    let names = |run: &dyn Fn() -> Result<Tensor>| -> Result<Vec<String>> {
        let (result, profile) = profile(run);
        let _ = result?;
        let rows = profile.ops().into_iter().filter(|row| row.fallbacks > 0);
        Ok(rows.map(|row| row.name.to_string()).collect())
    };
    Ok([names(&|| function(&x))?, names(&|| plan.call(&x))?])
}

#[test]
fn each_declined_op_is_counted_under_its_own_name() -> Result<()> {
    for (name, function) in DIFFERENTIABLE.into_iter().chain(FORWARD_ONLY) {
        for names in Device::reference().scope(|| fallen_back(function))? {
            assert_eq!(names, [name]);
        }
        for names in fallen_back(function)? {
            assert!(names.is_empty(), "{name} has fallbacks on the CPU: {names:?}");
        }
    }
    Ok(())
}

#[test]
fn a_backward_is_counted_if_it_is_declined_or_needs_a_gradient() -> Result<()> {
    use rushlight::autograd::{GradOptions, grad};
    for (name, function) in DIFFERENTIABLE {
        let gradient = |create_graph: bool| {
            move |x: &Tensor| {
                let x = x.with_grad()?;
                let options = GradOptions::default().create_graph(create_graph);
                Ok(grad(&[&function(&x)?.sin().sum(..)?], &[&x], options)?[0].detach())
            }
        };
        let declined = Device::reference().scope(|| fallen_back(gradient(false)))?;
        for names in declined.into_iter().chain(fallen_back(gradient(true))?) {
            assert!(names.iter().any(|found| found.starts_with(name)), "{name}: {names:?}");
        }
        for names in fallen_back(gradient(false))? {
            assert!(names.is_empty(), "{name} has fallbacks on the CPU: {names:?}");
        }
    }
    Ok(())
}

#[test]
fn a_recurrent_layer_that_goes_step_by_step_is_counted() -> Result<()> {
    let names = || {
        let layer = nn::LSTM::new(32, 4)?;
        no_grad(|| fallen_back(|x| Ok(layer.forward(&x.unsqueeze(1)?, None)?.0)))
    };
    assert_eq!(Device::reference().scope(names)?, [["LSTM"], ["LSTM"]]);
    assert!(names()?.iter().all(Vec::is_empty));
    Ok(())
}
