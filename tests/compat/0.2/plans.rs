//! Saved plans: the stored ones give what they gave, and new ones are saved in the same way.

use rushlight::int8::{self, FakeQuantize};
use rushlight::io::{Plan, PlanOptions, save_plan};
use rushlight::prelude::*;

use super::support::{close, copy_as_version_9, file, recorded, refuses_version_9, wave};

#[test]
fn a_predictor_for_each_of_two_shapes() -> Result<()> {
    for shape in [[2, 1, 6, 6], [1, 1, 8, 4]] {
        let name = format!("plans/predictor-{}.plan", shape[0]);
        let plan = Plan::open(file(&name))?;
        let (input, output) = (&plan.inputs()[0], &plan.outputs()[0]);
        assert_eq!(input.name(), "images");
        assert_eq!((input.dtype(), input.shape()), (DType::F32, &shape[..]));
        assert_eq!(output.name(), "scores");
        assert_eq!(Vec::from_iter(plan.notes()), [("classes", "cat dog owl")]);
        assert!(!plan.writes_variables());
        recorded(&name, &plan.run(&[wave(&shape)?])?[0]);
        assert!(plan.run(&[wave(&[3, 1, 6, 6])?]).is_err());
    }
    Ok(())
}

/// It has batch norm, dropout and AdamW, and was saved after three steps.
#[test]
fn a_training_step_goes_on_and_is_saved_again() -> Result<()> {
    let batch = [wave(&[4, 3])?, tensor![0, 1, 1, 0]];
    let plan = Plan::from_bytes(std::fs::read(file("plans/step.plan"))?)?;
    assert!(plan.writes_variables());
    recorded("fourth loss", &plan.run(&batch)?[0]);
    plan.variable("optimizer.groups.0.lr.rounded")?.set(&Tensor::new(0.2f32))?;

    let folder = tempfile::tempdir()?;
    let path = folder.path().join("step.plan");
    plan.save(&path)?;
    assert!(Plan::is_at(&path));
    let plan = Plan::open(&path)?;
    recorded("fifth loss", &plan.run(&batch)?[0]);
    recorded("trained weight", &plan.variable("model.0.weight")?.get());
    recorded("running mean", &plan.variable("model.1.running_mean")?.get());
    Ok(())
}

#[test]
fn an_int8_model() -> Result<()> {
    let plan = Plan::open(file("plans/int8.plan"))?;
    recorded("int8", &plan.run(&[wave(&[1, 1, 6, 6])?])?[0]);
    Ok(())
}

#[test]
fn a_plan_of_a_later_version_is_refused() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let path = folder.path().join("later.plan");
    copy_as_version_9(&file("plans/step.plan"), &path, "rushlight.plan");
    refuses_version_9(Plan::open(&path).map(drop));
    Ok(())
}

#[test]
fn a_model_is_quantised_and_saved() -> Result<()> {
    manual_seed(0)?;
    let float = nn::sequential![FakeQuantize::new()?, nn::Linear::new(4, 2)?];
    let forward = |x: &Tensor| int8::with_rounded_weights(&float, || float.forward(x));
    let rows = wave(&[16, 4])?;
    forward(&rows)?;
    float.eval()?;
    let samples = rows.split(1, 0)?;
    let (model, report) = int8::quantize(forward, &samples)?;
    assert_eq!(report.layers()[0].output_shape(), [1, 2]);
    assert!(report.output_errors()[0] < 0.05);

    let folder = tempfile::tempdir()?;
    let path = folder.path().join("int8.plan");
    let options = PlanOptions::default().inputs(["row"]).outputs(["scores"]).note("unit", "m");
    save_plan(&path, |x: &Tensor| model.forward(x), &samples[0], options)?;
    close(&Plan::open(&path)?.run(&samples[1..2])?[0], &model.forward(&samples[1])?.to_vec()?);
    Ok(())
}
