//! What `compile` gains over eager mode where shapes vary, how long it takes as a model grows, and
//! the time of per-sample gradients, which `bench/per_sample.py` sets beside PyTorch's.
//!
//! `cargo run --release --example bench_compile [-- lengths|new-shapes|depth|per-sample|frozen]`

use std::time::{Duration, Instant};

use rushlight::func::vmap;
use rushlight::prelude::*;

/// Width, layers and batch size.
const TRANSFORMERS: [[usize; 3]; 3] = [[32, 2, 8], [64, 2, 16], [128, 4, 16]];
const VOCABULARY: usize = 500;

fn timed(work: impl FnOnce() -> Result<()>) -> Result<Duration> {
    let start = Instant::now();
    work().map(|()| start.elapsed())
}

/// The least of some tries, in milliseconds.
fn least_ms(tries: usize, work: impl Fn() -> Result<()>) -> Result<f64> {
    let least =
        (0..tries).try_fold(Duration::MAX, |least, _| timed(&work).map(|t| t.min(least)))?;
    Ok(least.as_secs_f64() * 1e3)
}

/// Trains a Transformer on batches of these shapes, eagerly and compiled in turn, tracing included.
fn train_on(width: usize, layers: usize, shapes: &[[usize; 2]]) -> Result<()> {
    let options = nn::TransformerOptions::default().dim_feedforward(4 * width).batch_first(true);
    let model = nn::sequential![
        nn::Embedding::new(VOCABULARY, width)?,
        nn::TransformerEncoder::with(width, 4, layers, options)?,
        nn::Linear::new(width, VOCABULARY)?
    ];
    let optimizer = optim::AdamW::new(model.parameters(), 1e-3)?;
    let step = |tokens: &Tensor| {
        let loss =
            nn::cross_entropy(&model.forward(tokens)?.flatten(0, 1)?, &tokens.flatten(0, 1)?)?;
        optimizer.step(loss.backward()?.clip_norm(1.0)?)
    };
    let function = compile(step);
    let (mut eager, mut compiled) = (Duration::ZERO, Duration::ZERO);
    for &shape in shapes {
        let tokens = Tensor::randint(0, VOCABULARY as i64, shape)?;
        eager += timed(|| step(&tokens))?;
        compiled += timed(|| function.call(&tokens))?;
    }
    println!(
        "  width {width}, {layers} layers, {} steps: eager {eager:.2?}, compiled {compiled:.2?} \
         in {} plans, {:.2}x",
        shapes.len(),
        function.plan_count(),
        eager.div_duration_f64(compiled)
    );
    Ok(())
}

fn lengths() -> Result<()> {
    for [width, layers, batch] in TRANSFORMERS {
        let lengths =
            Tensor::randint(8, 58, [if width > 64 { 300 } else { 500 }])?.to_vec::<i64>()?;
        train_on(width, layers, &Vec::from_iter(lengths.iter().map(|&len| [batch, len as usize])))?;
    }
    Ok(())
}

fn new_shapes() -> Result<()> {
    let order = Tensor::randperm(200)?.to_vec::<i64>()?;
    let shapes = Vec::from_iter(order.iter().map(|&n| [4 + n as usize % 5, 8 + n as usize / 5]));
    TRANSFORMERS.into_iter().try_for_each(|[width, layers, _]| train_on(width, layers, &shapes))
}

/// The first call of a training step with clipping, for models of up to 10,000 parameter tensors.
fn depth() -> Result<()> {
    let mut last = None;
    for layers in [20, 78, 312, 1250, 5000] {
        let blocks = (0..layers).map(|_| nn::Linear::new(8, 8)).collect::<Result<Vec<_>>>()?;
        let optimizer = optim::AdamW::new(blocks.parameters(), 1e-3)?;
        let step = |x: &Tensor| {
            let y = blocks
                .iter()
                .try_fold(x.clone(), |x, block| block.forward(&x).map(|y| y.tanh() + x))?;
            optimizer.step(y.square().mean(..)?.backward()?.clip_norm(1.0)?)
        };
        let x = Tensor::randn([4, 8])?;
        let ms = least_ms(3, || compile(step).call(&x))?;
        let growth = last.replace(ms).map_or(String::new(), |last| format!(", {:.1}x", ms / last));
        println!("  {} parameters: {ms:.1} ms{growth}", 2 * layers);
    }
    Ok(())
}

fn per_sample() -> Result<()> {
    let time = |name: &str, model: &dyn Layer, shape: &[usize]| -> Result<()> {
        let (x, y) = (Tensor::randn(shape)?, Tensor::randint(0, 10, [shape[0]])?);
        let each = vmap(|x: &Tensor, y: &Tensor| {
            nn::cross_entropy(&model.forward(&x.unsqueeze(0)?)?, &y.unsqueeze(0)?)?.backward()
        });
        let function = compile(|x: &Tensor, y: &Tensor| each.call((x, y)));
        let eager = least_ms(20, || each.call((&x, &y)).map(drop))?;
        let compiled = least_ms(20, || function.call((&x, &y)).map(drop))?;
        println!(r#"{{"model": "{name}", "eager": {eager:.3}, "compiled": {compiled:.3}}}"#);
        Ok(())
    };
    let linear = nn::Linear::new;
    let mlp = nn::sequential![linear(784, 256)?, Tensor::relu, linear(256, 10)?];
    let cnn = nn::sequential![
        nn::Conv2d::new(1, 16, 3)?,
        Tensor::relu,
        nn::MaxPool2d::new(2),
        nn::Conv2d::new(16, 32, 3)?,
        Tensor::relu,
        nn::MaxPool2d::new(2),
        nn::Flatten::default(),
        linear(800, 10)?
    ];
    let options =
        nn::TransformerOptions::default().dim_feedforward(256).dropout(0.0).batch_first(true);
    let block = nn::TransformerEncoderLayer::with(64, 4, options)?;
    let transformer = nn::sequential![block, |x: &Tensor| x.mean(1), linear(64, 10)?];
    time("mlp", &mlp, &[64, 784])?;
    time("cnn", &cnn, &[64, 1, 28, 28])?;
    time("transformer", &transformer, &[64, 32, 64])
}

/// What packing frozen weights once gains on small requests.
fn frozen() -> Result<()> {
    let time = |name: &str, model: &dyn Layer, shape: &[usize]| -> Result<()> {
        let x = Tensor::randn(shape)?;
        let mut times = Vec::new();
        for trainable in [true, false] {
            model.parameters().iter().try_for_each(|weight| weight.set_trainable(trainable))?;
            let function = compile(|x: &Tensor| model.forward(x));
            times.push(least_ms(50, || no_grad(|| function.call(&x)).map(drop))?);
        }
        println!("  {name} on {shape:?}: {:.3} ms, frozen {:.3} ms", times[0], times[1]);
        Ok(())
    };
    let options = nn::TransformerOptions::default().dim_feedforward(1536).dropout(0.0);
    let encoder = nn::TransformerEncoder::with(384, 12, 6, options)?;
    [20, 64, 250].into_iter().try_for_each(|len| time("encoder", &encoder, &[len, 1, 384]))?;
    for (channels, size) in [(128, 28), (256, 14), (512, 7)] {
        let conv = nn::Conv2d::with(channels, channels, 3, nn::ConvOptions::default().padding(1))?;
        time("convolution", &conv, &[1, channels, size, size])?;
    }
    Ok(())
}

fn main() -> Result<()> {
    let chosen: Vec<String> = std::env::args().skip(1).collect();
    let parts = [
        ("lengths", lengths as fn() -> Result<()>),
        ("new-shapes", new_shapes),
        ("depth", depth),
        ("per-sample", per_sample),
        ("frozen", frozen),
    ];
    for (name, run) in parts {
        if chosen.is_empty() || chosen.iter().any(|wanted| wanted == name) {
            eprintln!("{name}");
            run()?;
        }
    }
    Ok(())
}
