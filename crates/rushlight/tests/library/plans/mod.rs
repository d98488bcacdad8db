//! Saved plans: what they compute once they are opened, and what their reader refuses.

mod cases;
mod damage;

use std::path::{Path, PathBuf};

use rushlight::io::{Plan, PlanOptions, TensorFile, save_plan};
use rushlight::prelude::*;
use tempfile::TempDir;

use crate::{assert_close, assert_refused, assert_same, on_each_device};

/// A path in a folder that lasts as long as the first of these.
fn scratch() -> (TempDir, PathBuf) {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("test.plan");
    (folder, path)
}

fn stored(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/library/plans").join(name)
}

#[track_caller]
fn assert_like_case(name: &str, found: &Tensor, expected: &Tensor) -> Result<()> {
    assert_eq!((found.dtype(), found.shape()), (expected.dtype(), expected.shape()), "{name}");
    let expected = expected.to(found.device())?.to(DType::F64)?;
    let gap = (found.to(DType::F64)? - &expected).abs().max()?.item::<f64>()?;
    let size = expected.abs().max()?.item::<f64>()?;
    assert!(gap <= size * 1e-4, "{name} is off by {gap}");
    Ok(())
}

#[test]
fn every_op_gives_eager_results_on_any_device_from_the_same_bytes() -> Result<()> {
    let (_folder, path) = scratch();
    for &(name, case) in cases::CASES {
        let function = |inputs: &[Tensor]| cases::outputs(case, inputs);
        let mut files = Vec::new();
        for device in [Device::reference(), Device::cpu()] {
            device.scope(|| {
                manual_seed(7)?;
                save_plan(&path, function, &cases::inputs()?, PlanOptions::default())
            })?;
            files.push(std::fs::read(&path)?);
        }
        assert!(files[0] == files[1], "the plan of {name} depends on the device");
        on_each_device(|| {
            manual_seed(7)?;
            let expected = function(&cases::inputs()?)?;
            let found = Plan::open(&path)?.run(&cases::inputs()?)?;
            assert_eq!(found.len(), expected.len());
            found.iter().zip(&expected).try_for_each(|(a, b)| assert_like_case(name, a, b))
        })?;
    }
    Ok(())
}

#[test]
fn files_of_version_1_open_whole() -> Result<()> {
    on_each_device(|| {
        let plan = Plan::open(stored("kernels-1.plan"))?;
        let mut found = plan.run(&cases::inputs()?)?.into_iter().zip(plan.outputs()).peekable();
        manual_seed(7)?;
        while let Some((_, port)) = found.peek() {
            let &(name, case) = cases::CASES.iter().find(|case| case.0 == port.name()).unwrap();
            for expected in cases::outputs(case, &cases::inputs()?)? {
                assert_like_case(name, &found.next().unwrap().0, &expected)?;
            }
        }

        // A step of SGD on a line, from zeros, at a rate of 0.1.
        let step = Plan::open(stored("step-1.plan"))?;
        let x = tensor![[0.0f32], [1.0], [2.0], [3.0]];
        for loss in [21.0, 0.535] {
            assert_close(&step.run(&[x.clone(), &x * 2 + 1])?[0], &[loss]);
        }
        assert_eq!(Vec::from_iter(step.notes()), [("author", "a test")]);
        Ok(())
    })
}

#[derive(Module)]
struct Net {
    conv: nn::Conv2d,
    norm: nn::BatchNorm2d,
    encoder: nn::TransformerEncoderLayer,
    head: nn::Linear,
}

impl Net {
    fn new() -> Result<Self> {
        let options = nn::TransformerOptions::default().dim_feedforward(8);
        Ok(Self {
            conv: nn::Conv2d::new(4, 8, 3)?,
            norm: nn::BatchNorm2d::new(8)?,
            encoder: nn::TransformerEncoderLayer::with(8, 2, options)?,
            head: nn::Linear::new(8, 4)?,
        })
    }
}

impl Layer for Net {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        let tokens = self.norm.forward(&self.conv.forward(x)?)?.flatten(2, 3)?.transpose(1, 2)?;
        self.head.forward(&self.encoder.forward(&tokens)?.mean(1)?)
    }
}

#[test]
fn a_training_step_goes_on_as_it_would_have_across_saves_and_devices() -> Result<()> {
    let (_folder, path) = scratch();
    let [x, ids] = cases::inputs()?;
    let (model, y) = (Net::new()?, ids.select(1, 0)?);
    // With its usual `eps`, Adam magnifies the rounding in a gradient that should be zero.
    let options = optim::AdamWOptions::default().eps(1e-2);
    let optimizer = optim::AdamW::with(model.parameters(), 0.01, options)?;
    let step = |x: &Tensor, y: &Tensor| {
        let loss = nn::cross_entropy(&model.forward(x)?, y)?;
        optimizer.step(loss.backward()?.clip_norm(1.0)?)?;
        Ok(loss)
    };
    _ = step(&x, &y)?;
    let options = PlanOptions::default().with("model", &model).with("optimizer", &optimizer);
    save_plan(&path, step, (&x, &y), options)?;

    for (device, rate) in
        [(Device::cpu(), 0.01), (Device::reference(), 0.03), (Device::cpu(), 0.02)]
    {
        let plan = device.scope(|| Plan::open(&path))?;
        assert!(plan.writes_variables());
        let stored_rate = plan.variable("optimizer.groups.0.lr.rounded")?;
        stored_rate.set(&stored_rate.get().full_like(rate))?;
        optimizer.groups()[0].set_learning_rate(rate)?;
        for _ in 0..2 {
            assert_same(&plan.run(&[x.to(device)?, y.to(device)?])?[0], &step(&x, &y)?);
        }
        plan.save(&path)?;
    }
    let plan = Plan::open(&path)?;
    for (name, variable) in model.state() {
        assert_same(&plan.variable(&format!("model.{name}"))?.get(), &variable.get());
    }
    assert!(
        plan.variables().state().iter().all(|(name, _)| !name.starts_with("unnamed")),
        "{:?}",
        plan.variables().state()
    );
    Ok(())
}

#[test]
fn state_that_took_no_memory_when_it_was_traced_still_changes() -> Result<()> {
    let (_folder, path) = scratch();
    let weight = Variable::parameter(tensor![1.0f32, -2.0])?;
    weight.set_trainable(false)?;
    let optimizer = optim::Adam::new([weight.clone()], 0.3)?;
    weight.set_trainable(true)?;
    let step = || {
        optimizer.step(weight.get().square().square().sum(..)?.backward()?).map(|()| weight.get())
    };
    save_plan(&path, step, (), PlanOptions::default())?;
    let plan = Plan::open(&path)?;
    for _ in 0..3 {
        assert_same(&plan.run(&[])?[0], &step()?);
    }
    Ok(())
}

#[test]
fn a_cache_fills_and_quantised_weights_stay_in_their_blocks() -> Result<()> {
    let (_folder, path) = scratch();
    let (cache, place) =
        (Variable::buffer(Tensor::zeros([2, 2])?)?, Variable::buffer(Tensor::new(0i64))?);
    let weight = Variable::parameter(cases::blocks()?.to_tensor())?;
    let append = |x: &Tensor| {
        cache.write_slice(0, &place.get(), &x.linear(&weight.get().select(0, 0)?, None)?)?;
        place.set(&(place.get() + 1)).map(|()| cache.get())
    };
    let x = Tensor::ones([1, 32])?;
    save_plan(&path, append, &x, PlanOptions::default().with("weight", &weight))?;
    let plan = Plan::open(&path)?;
    assert_eq!(plan.variable("weight")?.dtype(), DType::U8);
    let inputs = [x];
    for _ in 0..2 {
        assert_same(&plan.run(&inputs)?[0], &append(&inputs[0])?);
    }
    assert!(plan.run(&inputs).unwrap_err().message().contains("out of range"));
    Ok(())
}

#[test]
fn a_plan_takes_any_view_and_moves_and_compiles_with_its_caller() -> Result<()> {
    let (_folder, path) = scratch();
    let (layer, shift) = (nn::Linear::new(3, 2)?, tensor![1.0f32, 2.0]);
    let forward = |x: &Tensor| Ok((layer.forward(x)? + &shift, x.t()?, shift.clone()));
    let x = Tensor::randn([3, 5])?.narrow(1, 1, 4)?.t()?;
    save_plan(&path, forward, &x, PlanOptions::default().with("", &layer))?;
    let (plan, (sum, ..)) = (Plan::open(&path)?, forward(&x)?);
    assert_eq!(
        format!("{plan:?}"),
        r#"Plan("input_0" (f32 [4, 3]) -> "output_0" (f32 [4, 2]), "output_1" (f32 [3, 4]), "output_2" (f32 [2]))"#
    );
    assert!(!plan.writes_variables());
    let outputs = plan.run(std::slice::from_ref(&x))?;
    assert_same(&outputs[0], &sum);
    assert_same(&outputs[1], &x.t()?);
    assert_same(&outputs[2], &shift);
    let doubled = compile(|x: &Tensor| Ok(&plan.run(std::slice::from_ref(x))?[0] * 2));
    assert_same(&doubled.call(&x)?, &(&sum * 2));
    drop(doubled);
    plan.variables().to(Device::reference())?;
    assert_same(&plan.run(&[x.to(Device::reference())?])?[0], &sum);
    Ok(())
}

#[test]
fn a_file_holds_no_more_of_a_captured_tensor_than_the_function_uses() -> Result<()> {
    let (_folder, path) = scratch();
    let table = (Tensor::arange(40)? + 100).reshape([10, 4])?;
    let column = table.narrow(0, 2, 3)?.select(1, 1)?;
    let function = |x: &Tensor| Ok(x + &column * x + column.flip([0])?);
    let x = tensor![1i64, 2, 3];
    save_plan(&path, function, &x, PlanOptions::default())?;
    let held = TensorFile::open(&path)?.load("rushlight.constant.0")?;
    assert_eq!(held.to_vec::<i64>()?, [109, 0, 0, 0, 113, 0, 0, 0, 117]);
    assert_same(&Plan::open(&path)?.run(std::slice::from_ref(&x))?[0], &function(&x)?);
    Ok(())
}

#[test]
fn mistakes_are_named_and_leave_the_old_file_whole() -> Result<()> {
    let (_folder, path) = scratch();
    let (layer, x) = (nn::Linear::new(3, 2)?, Tensor::ones([1, 3])?);
    let forward = |x: &Tensor| layer.forward(x);
    let options = || PlanOptions::default().with("", &layer);
    save_plan(&path, forward, &x, options().inputs(["rows"]))?;
    let before = std::fs::read(&path)?;

    assert_refused(save_plan(&path, forward, &x, options().outputs(["a", "b"])), "1 output(s)");
    let (other, dropout) = (nn::Linear::new(2, 2)?, nn::Dropout::new(0.5));
    let both = |x: &Tensor| other.forward(&forward(x)?);
    assert_refused(save_plan(&path, both, &x, options().with("", &other)), "are both called");
    assert_refused(save_plan(&path, |x: &Tensor| dropout.forward(x), &x, options()), "`eval`");
    let on_host = |x: &Tensor| {
        rushlight::host_op("my_solver", [x], [(x.dtype(), x.shape())], |[x]| Ok([x.clone()]))
    };
    assert_refused(save_plan(&path, on_host, &x, options()), "`my_solver` runs code on the host");
    assert_eq!(std::fs::read(&path)?, before);

    let plan = Plan::open(&path)?;
    assert_refused(plan.run(&[]), "takes 1 input(s), not 0");
    let taller = [Tensor::ones([2, 3])?];
    assert_refused(plan.run(&taller), "\"rows\" (f32 [1, 3]) cannot be f32 [2, 3]");
    assert_refused(plan.run(&[x.to(DType::F64)?]), "cannot be f64 [1, 3]");
    assert_refused(plan.variable("weights"), "no variable \"weights\"");
    plan.variables().to(DType::F16)?;
    let error = plan.run(&[x]).unwrap_err();
    assert!(error.message().contains("cannot be f16"), "{error}");
    assert_refused(plan.save(&path), "cannot be f16");
    layer.save(&path)?;
    assert_refused(Plan::open(&path), "is not a plan");
    Ok(())
}
