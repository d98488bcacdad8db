//! Whole models, which must give on the device what they give on the CPU. Random numbers do not
//! depend on the device, so both start alike.

use rushlight::nn::{AttentionOptions, KvCache, Linear, RMSNorm, RotaryEmbedding};
use rushlight::prelude::*;
use rushlight::{Generator, autocast};

use super::Tally;
use crate::gpt::Gpt;
use crate::networks;

/// Enough for a compiled step to be recorded as a graph, and replayed.
const STEPS: usize = 6;

/// A way to run a model, and how far its results may then be from the CPU's in f32, as a share of
/// the largest.
struct Mode {
    name: &'static str,
    dtype: DType,
    is_compiled: bool,
    tolerance: f64,
}

const EXACT: Mode = Mode { name: "eager", dtype: DType::F32, is_compiled: false, tolerance: 1e-4 };
const MODES: [Mode; 3] = [
    EXACT,
    Mode { name: "compiled", is_compiled: true, ..EXACT },
    Mode { name: "compiled in bf16", dtype: DType::BF16, is_compiled: true, tolerance: 3e-2 },
];

pub fn train(device: Device, tally: &mut Tally) {
    compare("cnn", device, tally, |mode| {
        let images = Tensor::randn([6, 3, 8, 8])?;
        let classes = Tensor::randint(0, 5, 6)?;
        losses(&networks::cnn([3, 8, 8], 5)?, &images, &classes, mode)
    });
    compare("gpt", device, tally, |mode| {
        let ids = Tensor::randint(0, 40, [2, 24])?;
        let next = Tensor::randint(0, 40, 48)?;
        losses(&Gpt::new(40, 24, 32, 2, 1)?, &ids, &next, mode)
    });
}

pub fn decode(device: Device, tally: &mut Tally) {
    compare("decoder", device, tally, decoded);
}

fn compare(name: &str, device: Device, tally: &mut Tally, run: impl Fn(&Mode) -> Result<Vec<f64>>) {
    let run_on = |device: Device, mode| device.scope(|| Generator::new(0)?.scope(|| run(mode)));
    for mode in &MODES {
        tally.count(&format!("{name}, {}", mode.name), || {
            let expected = run_on(Device::cpu(), &EXACT)?;
            let found = run_on(device, mode)?;
            let allowed = mode.tolerance * expected.iter().fold(0.0, |most, x| x.abs().max(most));
            let is_close = |at: usize| (found[at] - expected[at]).abs() <= allowed;
            let wrong = (0..expected.len()).find(|&at| !is_close(at));
            Ok(wrong.map(|at| format!("result {at} is {}, not {}", found[at], expected[at])))
        });
    }
}

/// The loss at each step of training on one batch.
fn losses(model: &dyn Layer, x: &Tensor, targets: &Tensor, mode: &Mode) -> Result<Vec<f64>> {
    let optimizer = optim::SGD::new(model.parameters(), 0.1)?;
    let mixed = (mode.dtype != DType::F32).then_some(mode.dtype);
    let step = |x: &Tensor, targets: &Tensor| {
        let loss =
            autocast(mixed, || nn::cross_entropy(&model.forward(x)?.flatten(0, -2)?, targets))?;
        optimizer.step(loss.backward()?)?;
        Ok(loss)
    };
    let compiled = compile(step);
    let loss = || if mode.is_compiled { compiled.call((x, targets)) } else { step(x, targets) };
    (0..STEPS).map(|_| loss()?.item()).collect()
}

const WIDTH: usize = 64;
const HEAD_WIDTH: usize = 16;
const KEY_HEADS: usize = 2;
/// So long that a GPU splits the keys among blocks.
const PROMPT: usize = 530;

/// One layer of a Llama.
#[derive(Module)]
struct Decoder {
    norms: [RMSNorm; 2],
    attention: [Linear; 4],
    feed_forward: [Linear; 3],
    rotary: RotaryEmbedding,
}

impl Decoder {
    fn new() -> Result<Self> {
        let from_width = |outputs| Linear::new(WIDTH, outputs);
        let keys = KEY_HEADS * HEAD_WIDTH;
        Ok(Self {
            norms: [RMSNorm::new(WIDTH)?, RMSNorm::new(WIDTH)?],
            attention: [
                from_width(WIDTH)?,
                from_width(keys)?,
                from_width(keys)?,
                from_width(WIDTH)?,
            ],
            feed_forward: [from_width(96)?, from_width(96)?, Linear::new(96, WIDTH)?],
            rotary: RotaryEmbedding::new(HEAD_WIDTH)?,
        })
    }

    fn forward(&self, x: &Tensor, cache: &KvCache) -> Result<Tensor> {
        let [query, key, value, out] = &self.attention;
        let [gate, up, down] = &self.feed_forward;
        let normed = self.norms[0].forward(x)?;
        let positions = cache.positions(1)?;
        let heads = |layer: &Linear| {
            layer.forward(&normed)?.unflatten(2, (-1, HEAD_WIDTH))?.transpose(1, 2)
        };
        let [q, k, v] = [heads(query)?, heads(key)?, heads(value)?];
        let [q, k] = [self.rotary.forward(&q, &positions)?, self.rotary.forward(&k, &positions)?];
        let options = AttentionOptions::default().enable_gqa(true).cache(cache, 0);
        let mixed = nn::scaled_dot_product_attention(&q, &k, &v, options)?;
        cache.advance(1)?;
        let x = x + out.forward(&mixed.transpose(1, 2)?.flatten(2, 3)?)?;
        let normed = self.norms[1].forward(&x)?;
        Ok(x + down.forward(&gate.forward(&normed)?.swiglu(&up.forward(&normed)?)?)?)
    }
}

/// What the layer adds to each of a few tokens, in two sequences that follow a prompt.
fn decoded(mode: &Mode) -> Result<Vec<f64>> {
    let decoder = Decoder::new()?;
    decoder.to(mode.dtype)?;
    let cache = KvCache::new(1, [2, KEY_HEADS, 2 * PROMPT, HEAD_WIDTH], mode.dtype)?;
    for (_, store) in cache.state() {
        if store.dtype().is_floating_point() {
            store.set(&(Tensor::randn(&store.shape()[..])? * 3.0).to(mode.dtype)?)?;
        }
    }
    cache.advance(PROMPT)?;
    let step = |x: &Tensor| no_grad(|| decoder.forward(x, &cache));
    let compiled = compile(step);
    let mut outputs = Vec::new();
    for _ in 0..STEPS {
        let x = (Tensor::randn([2, 1, WIDTH])? * 0.1).to(mode.dtype)?;
        let y = if mode.is_compiled { compiled.call(&x)? } else { step(&x)? };
        outputs.extend(y.to_vec::<f64>()?);
    }
    Ok(outputs)
}
