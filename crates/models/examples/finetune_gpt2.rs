//! Fine-tunes GPT-2 on a text file, and saves it where `rushlight generate` can use it.
//!
//! `cargo run --release -p rushlight-models --all-features --example finetune_gpt2 TEXT OUT [STEPS]`

use rushlight::data::TensorDataset;
use rushlight::io;
use rushlight::prelude::*;
use rushlight_models::{LanguageModel, Pretrained, Tokenizer};

const WINDOW: usize = 128;
const BATCH: usize = 2;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut arguments = std::env::args().skip(1);
    let (Some(text), Some(out)) = (arguments.next(), arguments.next()) else {
        return Err("usage: finetune_gpt2 TEXT OUT [STEPS]".into());
    };
    let steps: usize = arguments.next().map_or(Ok(100), |steps| steps.parse())?;

    let (files, device) = (Pretrained::open("openai-community/gpt2")?, Device::best());
    let tokenizer = Tokenizer::load(&files)?;
    let tokens = tokenizer.encode(&io::read_text(text)?)?;
    if tokens.len() < 2 {
        return Err("the text is too short to learn from".into());
    }
    let ids =
        Tensor::from_slice(&Vec::from_iter(tokens.iter().map(|&id| i64::from(id))), tokens.len())?;
    let windows = TensorDataset::new(ids.unfold(0, WINDOW.min(tokens.len()), WINDOW / 2)?)?;
    let loader = DataLoader::new(windows, BATCH).shuffle(0).on(device);

    let model = device.scope(|| LanguageModel::load(&files))?;
    model.train()?;
    let optimizer = optim::AdamW::new(model.parameters(), 5e-5)?;
    let step = compile(|ids: &Tensor| {
        let loss = model.loss(ids, ids)?;
        optimizer.step(loss.backward()?.clip_norm(1.0)?)?;
        Ok(loss)
    });
    for (number, batch) in (1..=steps).zip(std::iter::repeat_with(|| loader.iter()).flatten()) {
        println!("step {number}  loss {:.3}", step.call(&batch?)?.item::<f32>()?);
    }
    model.save_pretrained(&out)?;
    tokenizer.save_pretrained(&out)?;

    model.eval()?;
    let prompt = &tokens[..tokens.len().min(8)];
    let options = model.generate_options().max_tokens(40).temperature(0.8).top_k(40);
    let completion = model.generate(&[prompt], &options)?.remove(0);
    println!("{}", tokenizer.decode(&[prompt, completion.content()].concat())?);
    Ok(())
}
