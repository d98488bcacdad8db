//! What compiled functions take at their peak. A peak lasts as long as its process, so each case
//! runs in a new one.

use std::process::Command;

use rushlight::Gradients;
use rushlight::prelude::*;

const CASE: &str = "RUSHLIGHT_TEST_CASE";
const MICRO_BATCHES: usize = 12;

/// The peak of each of the `cases`, which `run` is given in a process that runs only this test.
fn peaks<const N: usize>(cases: [&str; N], run: fn(&str) -> Result<()>) -> [f64; N] {
    if let Ok(case) = std::env::var(CASE) {
        run(&case).unwrap();
        eprint!("{}", Device::cpu().memory().peak);
        std::process::exit(0);
    }
    let test = std::thread::current().name().unwrap().to_owned();
    cases.map(|case| {
        let mut command = Command::new(std::env::current_exe().unwrap());
        let output = command.args([&test, "--exact", "--nocapture"]).env(CASE, case).output();
        let text = String::from_utf8(output.unwrap().stderr).unwrap();
        text.parse().unwrap_or_else(|_| panic!("{case}: {text}"))
    })
}

fn transformer() -> Result<nn::TransformerEncoder> {
    nn::TransformerEncoder::with(32, 2, 3, nn::TransformerOptions::default().dim_feedforward(128))
}

fn accumulate(case: &str) -> Result<()> {
    let model = transformer()?;
    let optimizer = optim::AdamW::new(model.parameters(), 1e-3)?;
    let of_one = || model.forward(&Tensor::randn([48, 4, 32])?)?.square().mean(..)?.backward();
    let compiled = compile(of_one);
    let step = |count: usize, of_one: &dyn Fn() -> Result<Gradients>| {
        let mut total = Gradients::default();
        (0..count).try_for_each(|_| total.accumulate(of_one()?))?;
        optimizer.step(total.clip_norm(1.0)?)
    };
    let whole = compile(|count: usize| step(count, &of_one));
    (0..2).try_for_each(|_| match case {
        "eager" => step(1, &of_one),
        "one" => whole.call(1),
        "in one plan" => whole.call(MICRO_BATCHES),
        _ => step(MICRO_BATCHES, &|| compiled.call(())),
    })
}

#[test]
fn micro_batches_take_little_more_than_one() {
    let [eager, one, plan, calls] = peaks(["eager", "one", "in one plan", "in calls"], accumulate);
    assert!(one <= 1.1 * eager, "{one} against {eager}");
    assert!(plan <= 1.5 * one && calls <= 1.5 * one, "{plan} and {calls} against {one}");
}

fn train_on_lengths(case: &str) -> Result<()> {
    let model = transformer()?;
    let optimizer = optim::AdamW::new(model.parameters(), 1e-3)?;
    let loss = |x: &Tensor| model.forward(x)?.square().mean(..);
    let step = |x: &Tensor| optimizer.step(loss(x)?.backward()?);
    let (compiled_loss, compiled_step) = (compile(loss), compile(step));
    for call in 0..24 {
        let x = Tensor::randn([40 + call * 3 % 8, 4, 32])?;
        match case {
            "eager" => step(&x)?,
            "whole" => compiled_step.call(&x)?,
            _ => optimizer.step(compiled_loss.call(&x)?.backward()?)?,
        }
    }
    Ok(())
}

#[test]
fn plans_for_many_lengths_and_their_backward_halves_peak_as_eager_mode_does() {
    let [eager, whole, part] = peaks(["eager", "whole", "part"], train_on_lengths);
    assert!(whole <= 1.1 * eager && part <= 1.1 * eager, "{whole} and {part} against {eager}");
}

fn train_through_parts(case: &str) -> Result<()> {
    let (lstm, linear) = (nn::LSTM::new(32, 32)?, nn::Linear::new(32, 32)?);
    let recurrent = |x: &Tensor| Ok(lstm.forward(x, None)?.0);
    let activation = |x: &Tensor| Ok((x * 2.0).tanh());
    let (compiled_recurrent, compiled_activation) = (compile(recurrent), compile(activation));
    let layers = |x: Tensor, activation: &dyn Fn(&Tensor) -> Result<Tensor>| {
        (0..8).try_fold(x, |h, _| activation(&linear.forward(&h)?))
    };
    for _ in 0..3 {
        let x = Tensor::randn([40, 32, 32])?;
        let y = match case {
            "lstm" => recurrent(&x),
            "compiled lstm" => compiled_recurrent.call(&x),
            "layers" => layers(x, &activation),
            _ => layers(x, &|x| compiled_activation.call(x)),
        };
        drop(y?.square().mean(..)?.backward()?);
    }
    Ok(())
}

#[test]
fn a_compiled_part_keeps_no_more_than_eager_mode_and_frees_it_as_soon() {
    let cases = ["lstm", "compiled lstm", "layers", "compiled activations"];
    let [lstm, compiled_lstm, layers, activations] = peaks(cases, train_through_parts);
    assert!(compiled_lstm <= 1.1 * lstm, "{compiled_lstm} against {lstm}");
    assert!(activations <= 1.1 * layers, "{activations} against {layers}");
}

fn predict(case: &str) -> Result<()> {
    let layer = || nn::Linear::new(512, 512);
    let model = nn::sequential![layer()?, layer()?, layer()?, layer()?];
    if case != "trainable" {
        model.freeze()?;
    }
    let function = compile(|x: &Tensor| model.forward(x));
    let mut lengths = if case == "many shapes" { 20..30 } else { 20..21 };
    lengths.try_for_each(|rows| {
        (0..5).try_for_each(|_| no_grad(|| function.call(&Tensor::ones([rows, 512])?)).map(drop))
    })
}

#[test]
fn only_a_frozen_weight_is_packed_and_all_shapes_share_it() {
    let [trainable, frozen, many] = peaks(["trainable", "frozen", "many shapes"], predict);
    let weight = f64::from(4 * 512 * 512 * 4);
    assert!(
        frozen > trainable + weight / 2.0 && many < frozen + weight / 2.0,
        "{trainable} {frozen} {many}"
    );
}

fn train_mapped(case: &str) -> Result<()> {
    let model =
        nn::sequential![nn::Linear::new(256, 256)?, Tensor::tanh, nn::Linear::new(256, 256)?];
    let (x, mapped) =
        (Tensor::randn([64, 256])?, rushlight::func::vmap(|x: &Tensor| model.forward(x)));
    let y = if case == "mapped" { mapped.call(&x)? } else { model.forward(&x)? };
    y.square().sum(..)?.backward().map(drop)
}

#[test]
fn a_backward_pass_through_vmap_keeps_one_gradient_of_a_linear_layer() {
    let [plain, mapped] = peaks(["plain", "mapped"], train_mapped);
    assert!(mapped <= 1.5 * plain, "{mapped} against {plain}");
}
