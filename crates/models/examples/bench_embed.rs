//! Times a sentence encoder on the lines of a file, for `bench/embed.py`. For each line of standard
//! input it encodes them all, prints the milliseconds, and saves the embeddings.
//!
//! `bench_embed MODEL TEXT OUT.safetensors THREADS`

use std::time::Instant;

use rushlight::io;
use rushlight_models::{Pretrained, SentenceEncoder};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [model, text, out, threads] = &arguments[..] else {
        return Err("usage: bench_embed MODEL TEXT OUT.safetensors THREADS".into());
    };
    rushlight::set_num_threads(threads.parse()?);
    let encoder = SentenceEncoder::load(&Pretrained::open(model)?)?;
    let text = io::read_text(text)?;
    let sentences: Vec<_> = text.lines().collect();
    for _ in std::io::stdin().lines() {
        let started = Instant::now();
        let embeddings = encoder.encode(&sentences)?;
        let elapsed = started.elapsed();
        io::save(out, [("embeddings", embeddings)])?;
        println!("{}", 1000.0 * elapsed.as_secs_f64());
    }
    Ok(())
}
