//! Saves a ResNet with random weights as a plan, and times it as `examples/c/classify.c` does:
//! `resnet_plan FOLDER DEPTH BATCH SIDE RUNS`. It leaves `resnet.plan` and `images.safetensors`.

use std::error::Error;
use std::path::Path;
use std::time::{Duration, Instant};

use rushlight::io::{self, Plan, PlanOptions};
use rushlight::prelude::*;
use rushlight_models::ResNet;

fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [folder, depth, batch, side, runs] = &arguments[..] else {
        return Err("usage: resnet_plan FOLDER DEPTH BATCH SIDE RUNS".into());
    };
    let (folder, side, runs) = (Path::new(folder), side.parse::<usize>()?, runs.parse()?);
    let model = ResNet::new(depth.parse()?, 1000)?;
    model.eval()?;
    model.freeze()?;
    let images = Tensor::randn([batch.parse()?, 3, side, side])?;
    io::save(folder.join("images.safetensors"), [("images", &images)])?;

    let (path, forward) = (folder.join("resnet.plan"), |x: &Tensor| model.forward(x));
    let options = PlanOptions::default().with("", &model).inputs(["images"]).outputs(["logits"]);
    no_grad(|| io::save_plan(&path, forward, &images, options))?;

    let compiled = compile(forward);
    let (expected, compiled_time) = fastest(runs, || no_grad(|| compiled.call(&images)))?;
    let started = Instant::now();
    let plan = Plan::open(&path)?;
    let opening_time = started.elapsed();
    let (logits, plan_time) = fastest(runs, || plan.run(std::slice::from_ref(&images)))?;
    assert!(logits[0].allclose(&expected)?);

    println!("{}", logits[0].argmax(-1)?);
    println!("compiled {compiled_time:.3?}, plan {plan_time:.3?}, opening {opening_time:.3?}");
    Ok(())
}

/// What `run` gives, and the least time that it takes.
fn fastest<T>(runs: usize, run: impl Fn() -> Result<T>) -> Result<(T, Duration)> {
    let (result, mut best) = (run()?, Duration::MAX);
    for _ in 0..runs {
        let started = Instant::now();
        run()?;
        best = best.min(started.elapsed());
    }
    Ok((result, best))
}
