//! The profiler, anomaly detection, diagrams and activation checkpointing.

use rushlight::autograd::checkpoint;
use rushlight::inspect::{detect_anomaly, profile, span};
use rushlight::prelude::*;

use crate::{assert_close, assert_refused};

#[test]
fn an_anomaly_names_the_line_that_made_it_even_when_compiled() -> Result<()> {
    let x = tensor![0.0, -1.0].with_grad()?;
    detect_anomaly(|| {
        assert_refused(x.log().sum(..), "log: the result holds a NaN");
        assert_refused(x.abs().log().sum(..), "log: the result holds an infinity");
        assert_refused(x.abs().sqrt().sum(..).unwrap().backward(), "sqrt (backward): the result");
        assert_refused(compile(|x: &Tensor| (x.sqrt() + 1).sum(..)).call(&x), "sqrt: the result");
        let masked = x.lt(0)?.where_(f64::NEG_INFINITY, &x)?;
        masked.softmax(0)?.select(0, 0)?.backward().map(drop)
    })?;
    assert!(x.log().sum(..)?.item::<f32>()?.is_nan());
    Ok(())
}

#[test]
fn a_profile_counts_calls_bytes_and_fallbacks_by_op() -> Result<()> {
    let x = Tensor::ones([4, 8])?.contiguous();
    let (on_reference, compiled) = (x.to(Device::reference())?, compile(|x: &Tensor| Ok(x.tanh())));
    let (result, profile) = profile(|| {
        span("a \"span\"", || compiled.call(&x.exp().exp()))?
            .softmax(1)
            .and(on_reference.log_softmax(1))
    });
    let _ = result?;
    let row = |name| profile.ops().into_iter().find(|row| row.name == name).unwrap();
    assert_eq!((row("exp").calls, row("exp").bytes, row("tanh").calls), (2, 4 * 4 * 32, 1));
    assert_eq!((row("softmax").fallbacks, row("log_softmax").fallbacks), (0, 1));
    assert!(profile.spans()[0].time >= row("exp").time + row("tanh").time);
    assert!(profile.to_string().lines().any(|line| line.starts_with("log_softmax ")), "{profile}");
    let trace: serde_json::Value = serde_json::from_str(&profile.to_chrome_trace()).unwrap();
    assert_eq!(trace["traceEvents"][3]["name"], "a \"span\"");
    Ok(())
}

#[test]
fn diagrams_show_each_step_once_with_its_inputs() -> Result<()> {
    let steps = |text: String| {
        Vec::from_iter(text.lines().map(|line| line.split("  (").next().unwrap().to_owned()))
    };
    let x = tensor![1.0, 2.0].with_grad()?;
    let graph = (x.exp() * &x).diagram();
    let expected = ["%0 = leaf f32[2]", "%1 = exp f32[2] from %0", "%2 = mul f32[2] from %1 %0"];
    assert_eq!(steps(graph.to_string()), expected);
    assert!(graph.to_dot().contains("  1 -> 2;\n  0 -> 2;\n}"), "{}", graph.to_dot());

    let compiled = compile(|x: &Tensor| Ok(x.exp() * x));
    let _ = compiled.call(&x.detach())?;
    assert_eq!(
        steps(compiled.diagram().to_string()),
        ["%0 = argument f32[2]", "%1 = map f32[2] from %0"]
    );
    Ok(())
}

/// The gradients of a deep model with dropout, and the scratch memory of its compiled step.
fn deep_gradients(checkpointed: bool, compiled: bool) -> Result<(Tensor, usize)> {
    manual_seed(0)?;
    let block = || -> Result<_> {
        Ok(nn::sequential![
            nn::Linear::new(8, 64)?,
            Tensor::gelu,
            nn::Dropout::new(0.5),
            nn::Linear::new(64, 8)?
        ])
    };
    let (blocks, x) =
        ((0..8).map(|_| block()).collect::<Result<Vec<_>>>()?, Tensor::randn([256, 8])?);
    let eager = |x: &Tensor| {
        let mut x = x.clone();
        for block in blocks.clone() {
            let forward = move |[x]: [&Tensor; 1]| Ok([x + block.forward(x)?]);
            [x] = if checkpointed { checkpoint([&x], forward)? } else { forward([&x])? };
        }
        let gradients = x.square().mean(..)?.backward()?;
        let all = blocks
            .parameters()
            .into_iter()
            .map(|parameter| gradients.of(&parameter)?.flatten(0, -1));
        Tensor::cat(&all.chain([Tensor::rand(2)]).collect::<Result<Vec<_>>>()?, 0)
    };
    let step = compile(eager);
    let gradients = if compiled { step.call(&x)? } else { eager(&x)? };
    Ok((gradients, step.to_string().split(' ').nth(5).map_or(0, |bytes| bytes.parse().unwrap())))
}

#[test]
fn checkpointing_keeps_the_gradients_and_saves_memory() -> Result<()> {
    let ((plain, all), (recomputed, less)) =
        (deep_gradients(false, true)?, deep_gradients(true, true)?);
    assert_close(&recomputed, &plain.to_vec()?);
    assert_close(&deep_gradients(true, false)?.0, &plain.to_vec()?);
    assert!(less * 3 < all, "{less} bytes against {all}");
    Ok(())
}
