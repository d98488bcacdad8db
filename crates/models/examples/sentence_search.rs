//! Finds the lines that are nearest in meaning to a query, with MiniLM.
//!
//! `cargo run --release -p rushlight-models --all-features --example sentence_search QUERY [FILE]`

use rushlight::io;
use rushlight::prelude::*;
use rushlight_models::{Pretrained, SentenceEncoder};

const SAMPLE: &str = "The bakery opens at seven.
A puppy is chasing its tail in the yard.
Interest rates rose again this quarter.
The last train leaves at midnight.
She tuned her violin before the concert.";

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut arguments = std::env::args().skip(1);
    let query = arguments.next().ok_or("usage: sentence_search QUERY [FILE]")?;
    let text = arguments.next().map_or(Ok(SAMPLE.into()), io::read_text)?;
    let lines: Vec<_> = text.lines().map(str::trim).filter(|line| !line.is_empty()).collect();

    let encoder =
        SentenceEncoder::load(&Pretrained::open("sentence-transformers/all-MiniLM-L6-v2")?)?;
    // The vectors have length 1, so their products are cosines.
    let cosines = no_grad(|| encoder.encode(&[query])?.linear(&encoder.encode(&lines)?, None))?;
    let (best, positions) = cosines.topk(lines.len().min(3), 1)?;
    for (cosine, position) in best.to_vec::<f32>()?.iter().zip(positions.to_vec::<i64>()?) {
        println!("{cosine:5.2}  {}", lines[position as usize]);
    }
    Ok(())
}
