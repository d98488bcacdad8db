//! Measures how well a language model predicts a text, in separate windows of 512 tokens.
//!
//! `cargo run --release -p rushlight-models --all-features --example perplexity MODEL TEXT`

use rushlight::io;
use rushlight::prelude::*;
use rushlight_models::{LanguageModel, Pretrained, Tokenizer};

const WINDOW: usize = 512;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut arguments = std::env::args().skip(1);
    let (Some(name), Some(text)) = (arguments.next(), arguments.next()) else {
        return Err("usage: perplexity MODEL TEXT".into());
    };
    let files = Pretrained::open(name)?;
    let tokens = Tokenizer::load(&files)?.encode(&io::read_text(text)?)?;
    if tokens.len() < 2 {
        return Err("the text is too short".into());
    }
    let model = Device::best().scope(|| LanguageModel::load(&files))?;

    let (mut total, mut count) = (0.0, 0);
    for window in tokens.chunks(WINDOW.min(model.context())).filter(|window| window.len() > 1) {
        let ids: Vec<_> = window.iter().map(|&id| i64::from(id)).collect();
        let ids = Tensor::from_slice(&ids, [1, ids.len()])?.to(model.device())?;
        total += no_grad(|| model.loss(&ids, &ids))?.item::<f64>()? * (window.len() - 1) as f64;
        count += window.len() - 1;
    }
    println!("{:.4} over {count} tokens", (total / count as f64).exp());
    Ok(())
}
