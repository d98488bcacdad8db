//! Hooks and taps, and weight and spectral norm.

use std::sync::atomic::{AtomicUsize, Ordering};

use rushlight::autograd::checkpoint;
use rushlight::nn::{AttentionMasks, Hooks, Linear, WeightNormOptions};
use rushlight::prelude::*;

use crate::{assert_close, assert_refused, assert_same};

#[derive(Clone, Module)]
struct Block {
    inner: Linear,
    hooks: Hooks,
}

impl Layer for Block {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        self.hooks.apply(x + self.inner.forward(x)?)
    }
}

#[derive(Clone, Module)]
struct Model {
    blocks: Vec<Block>,
    head: nn::Sequential,
}

impl Model {
    /// It gives `3 · 3 · x` to its head, which squares that.
    fn new() -> Result<Self> {
        let block = || -> Result<_> {
            let inner = Linear::from_variables(Variable::parameter(tensor![[2.0]])?, None);
            Ok(Block { inner, hooks: Hooks::default() })
        };
        Ok(Self { blocks: vec![block()?, block()?], head: nn::sequential![Tensor::square] })
    }

    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        let x = self.blocks.iter().try_fold(x.clone(), |x, block| block.forward(&x))?;
        self.head.forward(&x)?.sum(..)
    }
}

#[test]
fn a_plan_follows_the_hooks_that_are_there_at_each_call() -> Result<()> {
    let (model, x) = (Model::new()?, tensor![1.0]);
    // Without the first calls' tracing, only the flags can tell plans apart.
    let compiled = compile(|x: &Tensor| no_grad(|| model.forward(x))).unwatched();
    let expect = |value: f64| -> Result<()> {
        assert_close(&model.forward(&x)?, &[value]);
        assert_close(&compiled.call(&x)?, &[value]);
        Ok(())
    };
    expect(81.0)?;
    let first = model.register_forward_hook("blocks.0", |y| Ok(y + 1.0))?;
    expect(144.0)?;
    let second = model.register_forward_hook("blocks.0", |y| Ok(y * 0.5))?;
    expect(36.0)?;
    first.remove()?;
    expect(20.25)?;
    second.remove()?;
    let plans = compiled.plan_count();
    expect(81.0)?;
    assert_eq!(compiled.plan_count(), plans);
    for (name, value) in [("blocks.1.inner", 9.0), ("head.0", 0.0), ("head", 0.0)] {
        let handle = model.register_forward_hook(name, |y| Ok(y.zeros_like()))?;
        expect(value)?;
        handle.remove()?;
    }
    Ok(())
}

#[test]
fn a_backward_hook_changes_the_gradients_before_its_part_only() -> Result<()> {
    let model = Model::new()?;
    let gradients = |x: &Tensor| {
        let gradients = model.forward(x)?.backward()?;
        model.parameters().iter().map(|w| gradients.of(w).cloned()).collect::<Result<Vec<_>>>()
    };
    let compiled = compile(gradients).unwatched();
    assert_close(&Tensor::cat(&compiled.call(&tensor![1.0])?, 0)?, &[54.0, 54.0]);
    model.register_backward_hook("blocks.0", |grad| Ok(-grad))?;
    for found in [gradients(&tensor![1.0])?, compiled.call(&tensor![1.0])?] {
        assert_close(&Tensor::cat(&found, 0)?, &[-54.0, 54.0]);
    }
    model.register_backward_hook("blocks.1", |grad| grad.repeat(2))?;
    let error = gradients(&tensor![1.0]).unwrap_err();
    assert!(error.message().contains("in a hook: expected [1], not [2]"), "{error}");
    Ok(())
}

#[test]
fn a_tap_holds_the_latest_call_whether_eager_or_compiled() -> Result<()> {
    let model = Model::new()?;
    let tap = model.register_tap("blocks.0")?;
    assert_refused(tap.output(), "has not run");
    let eager = |x: &Tensor| model.forward(x)?.backward()?.norm(2.0);
    let compiled = compile(eager);
    for call in 0..40 {
        let x = Tensor::full([1 + call % 3, 1], call as f64)?;
        _ = if call % 5 == 4 { eager(&x)? } else { compiled.call(&x)? };
        assert_same(&tap.output()?, &(&x * 3.0));
        assert_same(&tap.gradient()?, &(&x * 54.0));
    }
    assert_eq!(compiled.plan_count(), 3);
    _ = compile(|x: &Tensor| no_grad(|| model.forward(x))).call(&tensor![2.0])?;
    assert_close(&tap.output()?, &[6.0]);
    assert_refused(tap.gradient(), "no backward pass");

    let inner = model.clone();
    let [loss] = checkpoint([&tensor![1.0]], move |[x]| Ok([inner.forward(x)?]))?;
    _ = loss.backward()?;
    assert_close(&tap.gradient()?, &[54.0]);
    drop(tap);
    assert_eq!(format!("{:?}", model.blocks[0].hooks), "Hooks(0)");
    Ok(())
}

#[test]
fn hooks_and_taps_see_a_gradient_that_comes_from_outside_a_compiled_function() -> Result<()> {
    let model = Model::new()?;
    let forward = compile(|x: &Tensor| model.forward(x));
    let tap = model.register_tap("blocks.0")?;
    let reversal = model.register_backward_hook("blocks.1", |grad| Ok(-grad))?;
    for call in 1..24 {
        if call == 20 {
            reversal.remove()?;
        }
        let x = Tensor::full([1 + call % 2, 1], call as f64)?;
        let loss = forward.call(&x)?;
        assert_refused(tap.gradient(), "no backward pass");
        let gradients = loss.backward()?;
        let slope = &x * if call < 20 { -54.0 } else { 54.0 };
        assert_same(&tap.output()?, &(&x * 3.0));
        assert_same(&tap.gradient()?, &slope);
        let expected = (slope * &x).sum(Keep(0))?;
        assert_same(gradients.of(&model.blocks[0].inner.weight)?, &expected);
    }
    Ok(())
}

#[test]
fn a_function_whose_only_use_of_gradients_is_a_tap_is_replayed() -> Result<()> {
    let (model, traces) = (Model::new()?, AtomicUsize::new(0));
    let tap = model.register_tap("blocks.0")?;
    let attribution = compile(|x: &Tensor| {
        traces.fetch_add(1, Ordering::Relaxed);
        _ = model.forward(x)?.backward()?;
        Ok(tap.output()?.detach() * tap.gradient()?)
    });
    for _ in 0..50 {
        assert_close(&attribution.call(&tensor![1.0])?, &[162.0]);
    }
    assert!(traces.load(Ordering::Relaxed) < 25);
    Ok(())
}

#[test]
fn a_frozen_model_gives_gradients_from_where_they_are_asked_for() -> Result<()> {
    let model = Model::new()?;
    model.freeze()?;
    model.register_forward_hook("blocks.0", Tensor::with_grad)?;
    let tap = model.register_tap("blocks.0")?;
    let pass = |x: &Tensor| model.forward(x)?.backward().map(drop);
    pass(&tensor![1.0])?;
    assert_close(&tap.gradient()?, &[54.0]);
    compile(pass).call(&tensor![2.0])?;
    assert_close(&tap.gradient()?, &[108.0]);
    Ok(())
}

#[test]
fn clones_share_hooks_and_deep_clones_have_none() -> Result<()> {
    let model = Model::new()?;
    model.register_forward_hook("head.0", |y| Ok(y + 1.0))?;
    model.register_forward_hook("blocks.1.inner", |y| Ok(y * 0.0))?;
    assert_close(&model.clone().forward(&tensor![1.0])?, &[10.0]);
    assert_close(&model.deep_clone()?.forward(&tensor![1.0])?, &[81.0]);
    Ok(())
}

#[test]
fn the_parts_of_built_in_layers_can_be_tapped() -> Result<()> {
    let (model, x) = (nn::Transformer::new(4, 2, [1, 1])?, Tensor::randn([3, 1, 4])?);
    let names: Vec<_> = model.hook_points().into_iter().map(|(name, _)| name).collect();
    for expected in
        ["", "encoder", "encoder.layers.0", "encoder.layers.0.self_attn", "decoder.norm"]
    {
        assert!(names.iter().any(|name| name == expected), "{expected}");
    }
    let taps: Vec<_> = names.iter().map(|name| model.register_tap(name).unwrap()).collect();
    let whole = model.register_tap("")?;
    let output = model.forward(&x, &x, &AttentionMasks::default(), &AttentionMasks::default())?;
    assert_same(&whole.output()?, &output);
    _ = output.sum(..)?.backward()?;
    for (name, tap) in names.iter().zip(&taps) {
        assert!(tap.output().is_ok() && tap.gradient().is_ok(), "{name}");
    }

    let layers = (nn::LSTM::new(4, 2)?, nn::GRUCell::new(4, 2)?);
    let taps = [layers.register_tap("0")?, layers.register_tap("1")?];
    assert_same(&layers.0.forward(&x, None)?.0, &taps[0].output()?);
    assert_same(&layers.1.forward(&x.select(0, 0)?, None)?, &taps[1].output()?);
    Ok(())
}

#[test]
fn a_part_that_cannot_be_hooked_says_what_to_do() -> Result<()> {
    let model = Model::new()?;
    assert_refused(model.register_tap("blocks.2"), "no part called \"blocks.2\"");
    assert_refused(model.register_tap("blocks"), "name one of its members");
    assert_refused(model.register_tap(""), "`Model`, which does not show its output");
    let inside = compile(|| model.register_forward_hook("head", |y| Ok(y.clone())).map(drop));
    assert_eq!(inside.call(()).unwrap_err().kind(), rushlight::ErrorKind::Compile);
    Ok(())
}

fn names(module: &dyn Module) -> Vec<String> {
    module.state().into_iter().map(|(name, _)| name).collect()
}

#[test]
fn weight_norm_trains_length_and_direction_apart() -> Result<()> {
    let weight = Variable::parameter(tensor![[3.0, 4.0], [0.0, 2.0]])?;
    let model = nn::sequential![nn::weight_norm(Linear::from_variables(weight, None))?];
    assert_eq!(names(&model), [0, 1].map(|i| format!("0.parametrizations.weight.original{i}")));
    let run = |x: &Tensor| {
        let y = model.forward(x)?;
        let gradients = y.sum(..)?.backward()?;
        let [lengths, directions] = [0, 1].map(|i| gradients.of(&model.parameters()[i]).cloned());
        Ok((y.detach(), lengths?, directions?))
    };
    let x = tensor![1.0, 0.0];
    for (y, lengths, directions) in [run(&x)?, compile(run).call(&x)?] {
        assert_close(&y, &[3.0, 0.0]);
        assert_eq!(lengths.shape(), [2, 1]);
        assert_close(&lengths, &[0.6, 0.0]);
        assert_close(&directions, &[0.64, -0.48, 1.0, 0.0]);
    }
    let copy = model.deep_clone()?;
    model.parameters()[0].set(&tensor![[10.0], [1.0]])?;
    assert_close(&model.forward(&x)?, &[6.0, 0.0]);
    assert_close(&copy.forward(&x)?, &[3.0, 0.0]);

    let options = WeightNormOptions::default().name("weight_hh_l0").dim(None);
    let lstm = nn::weight_norm_with(nn::LSTM::new(2, 3)?, options)?;
    lstm.parameters()[0].set(&Tensor::new(7.0))?;
    let x = Tensor::randn([4, 2])?;
    let output = lstm.with(|lstm| lstm.forward(&x, None))?.0;
    let plain = lstm.into_inner()?;
    assert_same(&plain.forward(&x, None)?.0, &output);
    assert_close(&plain.weights()[0].weight_hh.get().norm(2.0, ..)?, &[7.0]);
    assert_refused(nn::weight_norm(plain), "no parameter called \"weight\"");
    Ok(())
}

#[test]
fn spectral_norm_follows_the_weight_while_training() -> Result<()> {
    manual_seed(0)?;
    let weight = Variable::parameter(tensor![[4.0, 0.0], [0.0, 1.0], [0.0, 0.0]])?;
    let layer = nn::spectral_norm(Linear::from_variables(weight.clone(), None))?;
    let expected = ["original", "0._u", "0._v"].map(|end| format!("parametrizations.weight.{end}"));
    assert_eq!(names(&layer), expected);
    let y = layer.forward(&tensor![1.0, 1.0])?;
    assert_close(&y, &[1.0, 0.25, 0.0]);
    let gradients = y.sum(..)?.backward()?;
    assert_close(gradients.of(&weight)?, &[-0.0625, 0.25, 0.25, 0.25, 0.25, 0.25]);

    weight.set(&tensor![[3.0, 3.0], [0.0, 0.0], [4.0, 4.0]])?;
    let compiled = compile(|x: &Tensor| no_grad(|| layer.forward(x)));
    layer.eval()?;
    assert_close(&compiled.call(&tensor![1.0, 0.0])?, &[1.0, 0.0, 4.0 / 3.0]);
    layer.train()?;
    assert_close(&compiled.call(&tensor![1.0, 1.0])?.norm(2.0, ..)?, &[2f64.sqrt()]);

    let transposed = nn::spectral_norm(nn::ConvTranspose1d::new(2, 5, 3)?)?;
    assert_eq!(transposed.state_dict().get("parametrizations.weight.0._u")?.shape(), [5]);
    Ok(())
}
