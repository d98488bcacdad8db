//! What each option of attention costs beside plain attention, in time and in peak memory, forward
//! and backward together; and what a step of decoding costs as a cache fills.
//!
//! `cargo run --release --example bench_attention [-- DEVICE]`

use std::process::Command;
use std::time::{Duration, Instant};

use rushlight::nn::{AttentionOptions, KvCache, scaled_dot_product_attention};
use rushlight::prelude::*;

type Outcome<T> = std::result::Result<T, Box<dyn std::error::Error>>;

/// `[batch, heads, positions, width]`, and whether it is causal.
const SHAPES: [([usize; 4], bool); 4] = [
    ([16, 4, 128, 32], false),
    ([4, 12, 512, 64], false),
    ([2, 12, 1024, 64], true),
    ([1, 4, 2048, 128], true),
];
const VARIANTS: [&str; 7] =
    ["plain", "dropout", "fixed bias", "bias per head", "shared bias", "window of 128", "sinks"];
/// Each time is the least of this many, taken in turn with those that it is compared with.
const ROUNDS: usize = 7;
const MIB: f64 = (1 << 20) as f64;

/// The operands of one training step.
struct Step {
    qkv: [Tensor; 3],
    gradient: Tensor,
    options: AttentionOptions,
    /// The bytes of the bias and of its gradient.
    bias_bytes: usize,
}

impl Step {
    fn new((shape, causal): ([usize; 4], bool), variant: &str) -> Result<Self> {
        let [_, heads, positions, _] = shape;
        let bias = match variant {
            "fixed bias" => Some(Tensor::rand([heads, positions, positions])?),
            "bias per head" => Some(Tensor::rand([heads, positions, positions])?.with_grad()?),
            "shared bias" => Some(Tensor::rand([positions, positions])?.with_grad()?),
            _ => None,
        };
        let mut options = AttentionOptions::default().is_causal(causal);
        let mut bias_bytes = 0;
        if let Some(bias) = &bias {
            options = options.attn_mask(bias);
            bias_bytes = size_of::<f32>() * bias.numel() * if bias.requires_grad() { 2 } else { 1 };
        }
        let options = match variant {
            "dropout" => options.dropout_p(0.1),
            "window of 128" => options.sliding_window(128),
            "sinks" => options.sinks(&Tensor::rand(heads)?.with_grad()?),
            _ => options,
        };
        let operand = || Tensor::rand(shape)?.with_grad();
        let qkv = [operand()?, operand()?, operand()?];
        Ok(Self { qkv, gradient: Tensor::rand(shape)?, options, bias_bytes })
    }

    fn run(&self) -> Result<()> {
        let [q, k, v] = &self.qkv;
        let output = scaled_dot_product_attention(q, k, v, self.options.clone())?;
        output.backward_with(&self.gradient).map(drop)
    }
}

fn timed(work: impl FnOnce() -> Result<()>) -> Result<Duration> {
    let start = Instant::now();
    work()?;
    Device::current().synchronize()?;
    Ok(start.elapsed())
}

/// A step's peak beyond its bias. A peak lasts as long as its process, so each gets a new one.
fn peak_mib(device: &str, shape: usize, variant: &str) -> Outcome<f64> {
    let mut child = Command::new(std::env::current_exe()?);
    let output = child.args([device, &shape.to_string(), variant]).output()?;
    Ok(String::from_utf8(output.stdout)?.trim().parse::<f64>()? / MIB)
}

fn print_peak(shape: usize, variant: &str) -> Outcome<()> {
    let step = Step::new(SHAPES[shape], variant)?;
    step.run()?;
    println!("{}", Device::current().memory().peak - step.bias_bytes);
    Ok(())
}

fn training(device: &str) -> Outcome<()> {
    for (number, shape) in SHAPES.into_iter().enumerate() {
        println!("{:?}{}", shape.0, if shape.1 { ", causal" } else { "" });
        let steps = VARIANTS.iter().map(|variant| Step::new(shape, variant));
        let steps = steps.collect::<Result<Vec<_>>>()?;
        let mut times = [Duration::MAX; VARIANTS.len()];
        for _ in 0..ROUNDS {
            for (step, least) in steps.iter().zip(&mut times) {
                *least = timed(|| step.run())?.min(*least);
            }
        }
        let peaks = VARIANTS.iter().map(|variant| peak_mib(device, number, variant));
        let peaks = peaks.collect::<Outcome<Vec<_>>>()?;
        for ((variant, time), peak) in VARIANTS.iter().zip(times).zip(&peaks) {
            let (ms, slower) = (time.as_secs_f64() * 1e3, time.div_duration_f64(times[0]));
            let larger = peak / peaks[0];
            println!("  {variant:14} {ms:8.2} ms {slower:5.2}x {peak:8.1} MiB {larger:5.2}x");
        }
    }
    Ok(())
}

fn decoding() -> Outcome<()> {
    let (heads, key_heads, capacity, width) = (32, 8, 16384, 64);
    println!("one token, {heads} heads on {key_heads}, in a cache of {capacity}");
    let cache = KvCache::new(1, [1, key_heads, capacity, width], DType::F32)?;
    let query = Tensor::rand([1, heads, 1, width])?;
    let key = Tensor::rand([1, key_heads, 1, width])?;
    for (filled, window) in [(128, None), (2048, None), (16000, None), (16000, Some(128))] {
        cache.truncate(0)?;
        cache.advance(filled)?;
        let options = AttentionOptions::default().enable_gqa(true).sliding_window(window);
        let options = options.cache(&cache, 0);
        let step = || scaled_dot_product_attention(&query, &key, &key, options.clone()).map(drop);
        let mut least = Duration::MAX;
        for _ in 0..ROUNDS * ROUNDS {
            least = timed(step)?.min(least);
        }
        let window = window.map_or(String::new(), |window| format!(", window of {window}"));
        println!("  {:8.3} ms at {filled}{window}", least.as_secs_f64() * 1e3);
    }
    Ok(())
}

fn main() -> Outcome<()> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let device = arguments.first().map_or("cpu", String::as_str);
    device.parse::<Device>()?.scope(|| match &arguments[..] {
        [_, shape, variant] => print_peak(shape.parse()?, variant),
        _ => training(device).and_then(|()| decoding()),
    })
}
