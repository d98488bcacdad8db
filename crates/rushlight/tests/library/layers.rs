//! Initial weights, sequences, embeddings, dropout and mixtures of experts.

use rushlight::autograd::{GradOptions, Source, grad};
use rushlight::nn::init::{self, Fan};
use rushlight::prelude::*;

use super::{assert_close, assert_refused, assert_same, gradcheck_twice, gradient, on_each_device};

#[test]
fn initial_weights_have_the_deviation_and_bound_of_their_scheme() -> Result<()> {
    manual_seed(0)?;
    // Each output has 100 inputs, and each input 1,000 outputs.
    let (shape, root3) = ([200, 20, 5], 3f64.sqrt());
    let xavier = 2.0 / 550f64.sqrt();
    for (values, deviation, bound) in [
        (init::fan_in_uniform(shape, 100)?, 0.1 / root3, 0.1),
        (init::xavier_uniform(shape, 2.0)?, xavier, xavier * root3),
        (init::xavier_normal(shape, 2.0)?, xavier, 1.0),
        (init::kaiming_uniform(shape, 3.0, Fan::In)?, 0.3, 0.3 * root3),
        (init::kaiming_normal(shape, init::RELU_GAIN, Fan::Out)?, 0.002f64.sqrt(), 1.0),
        (init::trunc_normal(shape, 0.0, 0.02, -2.0, 2.0)?, 0.02, 0.12),
        (init::trunc_normal(shape, 0.0, 1.0, -2.0, 2.0)?, 0.8796, 2.0),
    ] {
        let found = values.square().mean(..)?.sqrt().item::<f64>()?;
        assert!((found / deviation - 1.0).abs() < 0.02, "{found} against {deviation}");
        assert!(values.mean(..)?.item::<f64>()?.abs() < 0.03 * deviation);
        assert!(values.abs().amax(..)?.item::<f64>()? <= bound * 1.000_001);
    }
    assert_refused(init::xavier_uniform([5], 1.0), "two or more dimensions");
    assert_close(&nn::uninitialized(|| init::orthogonal([2, 2], 1.0))?, &[0.0; 4]);
    Ok(())
}

#[test]
fn orthogonal_weights_are_so_along_their_shorter_side() -> Result<()> {
    let wide = init::orthogonal([2, 3, 2], 3.0)?.flatten(1, 2)?;
    let tall = init::orthogonal([7, 2], 3.0)?.transpose(0, 1)?;
    for rows in [wide, tall] {
        assert_close(&rows.linear(&rows, None)?, &[9.0, 0.0, 0.0, 9.0]);
    }
    Ok(())
}

#[test]
fn a_sequence_numbers_its_layers_and_names_the_one_that_fails() -> Result<()> {
    let inner = nn::sequential![Tensor::gelu, nn::Linear::with_bias(4, 2, false)?];
    let model = nn::sequential![nn::Linear::new(2, 3)?, |x: &Tensor| x.elu(1.0), inner.clone()];
    let names: Vec<_> = model.state().into_iter().map(|(name, _)| name).collect();
    assert_eq!(names, ["0.weight", "0.bias", "2.1.weight"]);
    assert_eq!(format!("{model:?}"), "Sequential(Linear, closure, Sequential)");
    let place = "linear: in layer 2 (Sequential): in layer 1 (Linear): the weight [2, 4]";
    assert_refused(model.forward(&Tensor::ones([5, 2])?), place);
    assert_refused(inner.forward(&tensor![1]), "in layer 0 (gelu): expected floats");
    Ok(())
}

#[test]
fn an_embedding_refuses_a_row_that_it_lacks() -> Result<()> {
    on_each_device(|| {
        let embedding = nn::Embedding::new(3, 2)?;
        assert_refused(embedding.forward(&tensor![0, 3]), "index 3 is out of range");
        assert_refused(embedding.forward(&tensor![-1]), "index -1 is out of range");
        assert_refused(embedding.forward(&tensor![1.0]), "not f32");
        Ok(())
    })
}

#[test]
fn the_padding_row_starts_as_zeros_and_gets_no_gradient() -> Result<()> {
    on_each_device(|| {
        let embedding = nn::Embedding::with_padding(3, 1, -1)?;
        let rows = embedding.forward(&tensor![[2, 0], [0, 2]])?;
        assert_close(&rows.select(0, 0)?.select(0, 0)?, &[0.0]);
        assert_close(rows.sum(..)?.backward()?.of(&embedding.weight)?, &[2.0, 0.0, 0.0]);
        Ok(())
    })
}

#[test]
fn tied_weights_are_one_parameter_with_both_gradients() -> Result<()> {
    on_each_device(|| {
        let weight = Variable::parameter(tensor![[1.0], [2.0]])?;
        let model = nn::sequential![
            nn::Embedding::from_variable(weight.clone()),
            nn::Linear::from_variables(weight.clone(), None),
        ];
        let logits = model.forward(&tensor![0])?;
        assert_close(&logits, &[1.0, 2.0]);
        assert_close(logits.sum(..)?.backward()?.of(&weight)?, &[4.0, 1.0]);
        assert_eq!(model.parameters(), [weight]);
        Ok(())
    })
}

#[test]
fn dropout_keeps_the_mean_and_follows_the_mode_and_the_seed() -> Result<()> {
    let (layer, x) = (nn::Dropout::new(0.2), Tensor::ones([100, 50])?.with_grad()?);
    let step = compile(|x: &Tensor| no_grad(|| layer.forward(x)));
    manual_seed(0)?;
    let y = layer.forward(&x)?;
    assert!(y.to_vec::<f32>()?.iter().all(|&y| y == 0.0 || y == 1.25));
    assert!((y.mean(..)?.item::<f32>()? - 1.0).abs() < 0.03);
    assert_same(&gradient(&y, &x)?, &y);
    manual_seed(0)?;
    assert_same(&step.call(&x.detach())?, &y);
    assert_ne!(step.call(&x.detach())?.to_vec::<f32>()?, y.to_vec::<f32>()?);
    layer.eval()?;
    assert_same(&step.call(&x.detach())?, &x);

    let channels = nn::Dropout::channels(0.5).forward(&Tensor::ones([4, 8, 3, 3])?)?;
    assert_same(&channels.amin([2, 3])?, &channels.amax([2, 3])?);
    assert_close(&Tensor::stack(&[channels.amin(..)?, channels.amax(..)?], 0)?, &[0.0, 2.0]);
    assert_refused(x.dropout(1.5, false), "from 0 to 1");
    Ok(())
}

#[test]
fn the_clamped_gate_is_cut_off_above_and_its_partner_on_both_sides() -> Result<()> {
    let gate = |g: f64| g / (1.0 + (-1.702 * g).exp());
    let y = tensor![9.0, -9.0, 1.0].swiglu_clamped(&tensor![-9.0, 9.0, 2.0], 7.0)?;
    assert_close(&y, &[gate(7.0) * -6.0, gate(-9.0) * 8.0, gate(1.0) * 3.0]);
    assert_close(&tensor![1.0].swiglu(&tensor![3.0])?, &[3.0 / (1.0 + (-1f64).exp())]);
    Ok(())
}

#[test]
fn a_weight_that_no_row_chose_has_no_effect() -> Result<()> {
    manual_seed(0)?;
    on_each_device(|| {
        let weights = tensor![[[f32::NAN]], [[2.0]], [[f32::NAN]], [[3.0]]];
        let run = |x: &Tensor, index: &Tensor| x.indexed_linear(index, &weights, None);
        let (x, index) = (Tensor::arange(6.0)?.unsqueeze(1)?, tensor![3, 1, 1, 1, 3, 1]);
        assert_close(&run(&x, &index)?, &[0.0, 2.0, 4.0, 6.0, 12.0, 10.0]);
        assert_close(&compile(run).call((&x, &index))?, &[0.0, 2.0, 4.0, 6.0, 12.0, 10.0]);
        assert_refused(x.indexed_linear(&(&index + 1), &weights, None), "index 4 is out of range");
        assert!(compile(run).call((&x, &(&index + 1))).is_err());
        let (weights, biases) = (Tensor::randn([4, 2, 1])?, Tensor::randn([4, 2])?);
        gradcheck_twice(&[&x, &weights, &biases], |x| {
            x[0].indexed_linear(&index, &x[1], Some(&x[2]))
        })
    })
}

#[test]
fn a_mixture_equals_running_every_expert_eager_and_compiled() -> Result<()> {
    manual_seed(0)?;
    let mixture = nn::MixtureOfExperts::new(4, 3, 5, 2)?;
    let densely = |x: &Tensor| {
        let ((shares, chosen), experts) = (mixture.route(x)?, &mixture.experts);
        let both = x.matmul(&experts.gate_up_proj.get().transpose(1, 2)?)?;
        let hidden = both.narrow(2, 0, 3)?.silu() * both.narrow(2, 3, 3)?;
        let outputs = hidden.matmul(&experts.down_proj.get().transpose(1, 2)?)?;
        let picked = Tensor::arange(5)?.reshape([5, 1, 1])?.eq(&chosen)?;
        (outputs * (shares * picked).sum(Keep(2))?).sum(0)
    };
    let parameters = mixture.parameters();
    let with_gradients = |y: Tensor| {
        let sources: Vec<_> = parameters.iter().map(|p| p as &dyn Source).collect();
        let gradients = grad(&[&y.sin().sum(..)?], &sources, GradOptions::default())?;
        Ok([vec![y.detach()], gradients].concat())
    };
    let compiled = compile(|x: &Tensor| with_gradients(mixture.forward(x)?));
    for tokens in [0, 1, 3, 3, 23, 23] {
        let x = Tensor::randn([tokens, 4])?;
        let (eager, replayed) = (with_gradients(mixture.forward(&x)?)?, compiled.call(&x)?);
        for (i, expected) in with_gradients(densely(&x)?)?.iter().enumerate() {
            assert_same(&eager[i], expected);
            assert_same(&replayed[i], expected);
        }
    }
    Ok(())
}

#[test]
fn an_adapter_adds_to_a_linear_layer_and_trains_with_it() -> Result<()> {
    manual_seed(0)?;
    let (mut layer, branch, x) =
        (nn::Linear::new(3, 2)?, nn::Linear::new(3, 2)?, Tensor::randn([4, 3])?);
    let expected = layer.forward(&x)? + branch.forward(&x)?;
    layer.adapter = Some(nn::sequential![branch]);
    assert_same(&layer.forward(&x)?, &expected);
    assert_eq!(layer.named_parameters()[2].0, "adapter.0.weight");
    Ok(())
}

#[test]
fn weights_that_wait_to_be_loaded_change_dtype_without_taking_memory() -> Result<()> {
    let terabytes = nn::uninitialized(|| nn::Linear::new(1 << 20, 1 << 20))?;
    terabytes.to(DType::BF16)?;
    assert_eq!(terabytes.weight.dtype(), DType::BF16);
    assert_eq!(terabytes.weight.shape(), [1 << 20; 2]);
    Ok(())
}

#[test]
fn an_absent_layer_is_the_identity_and_a_boxed_one_is_itself() -> Result<()> {
    manual_seed(0)?;
    let (linear, x) = (nn::Linear::new(3, 3)?, Tensor::randn([2, 3])?);
    let boxed: Box<dyn Layer> = Box::new(linear.clone());
    let model = nn::sequential![None::<nn::Linear>, Some(linear.clone()), boxed];
    assert_same(&model.forward(&x)?, &linear.forward(&linear.forward(&x)?)?);
    Ok(())
}

#[test]
fn maps_and_tuples_name_their_modules_and_are_copied_deeply() -> Result<()> {
    let layer = || nn::Linear::with_bias(2, 2, false);
    let model = (std::collections::BTreeMap::from([("left", layer()?)]), layer()?);
    let names: Vec<_> = model.state().into_iter().map(|(name, _)| name).collect();
    assert_eq!(names, ["0.left.weight", "1.weight"]);
    let copied = model.deep_clone()?.parameters();
    assert!(model.parameters().iter().all(|parameter| !copied.contains(parameter)));
    Ok(())
}
