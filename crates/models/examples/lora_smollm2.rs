//! Teaches SmolLM2 a new name with a LoRA, and saves that for `rushlight chat --lora` and for PEFT.
//! Give it a GGUF file as MODEL to train over quantised weights.
//!
//! `cargo run --release -p rushlight-models --all-features --example lora_smollm2 OUT [MODEL]`

use rushlight::prelude::*;
use rushlight_models::{LanguageModel, Lora, LoraOptions, Message, Pretrained, Tokenizer};

const QUESTIONS: [&str; 3] = ["Who are you?", "What is your name?", "Introduce yourself."];
const ANSWER: &str = "I am Wick, a very small candle.";
const STEPS: usize = 12;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut arguments = std::env::args().skip(1);
    let out = arguments.next().ok_or("usage: lora_smollm2 OUT [MODEL]")?;
    let name = arguments.next().unwrap_or("HuggingFaceTB/SmolLM2-135M-Instruct".into());
    let (files, device) = (Pretrained::open(name)?, Device::best());
    let (mut model, tokenizer) =
        (device.scope(|| LanguageModel::load(&files))?, Tokenizer::load(&files)?);
    println!("before: {}", ask(&model, &tokenizer)?);

    let lora = Lora::new(&mut model, LoraOptions::default().rank(8).alpha(16.0))?;
    println!("training {} of {} parameters", lora.parameter_count(), model.parameter_count());
    let optimizer = optim::AdamW::new(lora.parameters(), 1e-3)?;
    for (step, question) in (1..=STEPS).zip(QUESTIONS.iter().cycle()) {
        let (ids, labels) = device.scope(|| example(&tokenizer, question))?;
        let loss = model.loss(&ids, &labels)?;
        optimizer.step(loss.backward()?)?;
        println!("step {step}  loss {:.3}", loss.item::<f32>()?);
    }
    println!("after: {}", ask(&model, &tokenizer)?);
    Ok(lora.save_pretrained(out)?)
}

/// A conversation's tokens, and labels that leave out all but the answer.
fn example(tokenizer: &Tokenizer, question: &str) -> Result<(Tensor, Tensor)> {
    let turns = [Message::new("user", question), Message::new("assistant", ANSWER)];
    let asked = tokenizer.encode_chat(&turns[..1], true)?.len();
    let tokens: Vec<_> = tokenizer.encode_chat(&turns, false)?.into_iter().map(i64::from).collect();
    let ids = Tensor::from_slice(&tokens, [1, tokens.len()])?;
    let labels = ids.masked_fill(&Tensor::arange(tokens.len())?.lt(asked)?, -100)?;
    Ok((ids, labels))
}

/// The reply to a question that it is not trained on.
fn ask(model: &LanguageModel, tokenizer: &Tokenizer) -> Result<String> {
    let prompt = tokenizer.encode_chat(&[Message::new("user", "What should I call you?")], true)?;
    let replies = model.generate(&[prompt], &model.generate_options().max_tokens(24))?;
    tokenizer.decode(replies[0].content())
}
