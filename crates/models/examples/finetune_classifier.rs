//! Teaches a text encoder to classify, and saves it where `rushlight classify` can use it. Each
//! line of the file is a label, a tab, and a text. One line in five is kept aside for testing.
//!
//! `cargo run --release -p rushlight-models --all-features --example finetune_classifier OUT [FILE [MODEL]]`

use std::collections::BTreeSet;

use rushlight::data::TensorDataset;
use rushlight::io;
use rushlight::prelude::*;
use rushlight_models::{BertForTask, EncodeOptions, Pretrained, Task, TextClassifier, Tokenizer};

const MODEL: &str = "sentence-transformers/all-MiniLM-L6-v2";
const EPOCHS: usize = 4;
const BATCH: usize = 8;
const MAX_TOKENS: usize = 128;

const SAMPLE: &str = "billing\tI was charged twice this month.
billing\tWhere can I find my last invoice?
billing\tPlease refund my payment.
billing\tMy credit card was declined.
billing\tWhy has the price gone up?
delivery\tMy parcel has not arrived.
delivery\tThe courier left it at the wrong house.
delivery\tHow long does shipping take?
delivery\tCan I track my package?
delivery\tThe box came three days late.";

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut arguments = std::env::args().skip(1);
    let out = arguments.next().ok_or("usage: finetune_classifier OUT [FILE [MODEL]]")?;
    let table = arguments.next().map_or(Ok(SAMPLE.into()), io::read_text)?;
    let files = Pretrained::open(arguments.next().unwrap_or(MODEL.into()))?;

    let (mut training, mut testing) = (Vec::new(), Vec::new());
    for (index, line) in table.lines().filter(|line| !line.trim().is_empty()).enumerate() {
        let example = line.split_once('\t').ok_or(format!("{line:?} has no tab"))?;
        if index % 5 == 4 { testing.push(example) } else { training.push(example) }
    }
    let (names, texts): (Vec<_>, Vec<_>) = training.into_iter().unzip();
    let labels = Vec::from_iter(BTreeSet::from_iter(names.iter().copied()));
    let class = |name| labels.partition_point(|label| label < name) as i64;
    let classes = Tensor::from_slice(&Vec::from_iter(names.iter().map(class)), [names.len()])?;

    let tokenizer = Tokenizer::load(&files)?;
    let tokens = tokenizer.encode_batch(&texts, EncodeOptions::default().max_length(MAX_TOKENS))?;
    let examples = TensorDataset::new((tokens.input_ids, tokens.attention_mask, classes))?;
    let device = Device::best();
    let loader = DataLoader::new(examples, BATCH).shuffle(0).on(device);

    manual_seed(0)?;
    let model =
        device.scope(|| BertForTask::load_for(&files, Task::SequenceClassification, &labels))?;
    model.train()?;
    let optimizer = optim::AdamW::new(model.parameters(), 1e-4)?;
    let step = compile(|ids: &Tensor, mask: &Tensor, classes: &Tensor| {
        let loss = model.loss(&model.forward_with(ids, Some(mask), None)?, classes)?;
        optimizer.step(loss.backward()?.clip_norm(1.0)?)?;
        Ok(loss)
    });
    for epoch in 1..=EPOCHS {
        let mut losses = Vec::new();
        for batch in &loader {
            let (ids, mask, classes) = batch?;
            losses.push(step.call((&ids, &mask, &classes))?.item::<f32>()?);
        }
        println!("epoch {epoch}  loss {:.3}", losses.iter().sum::<f32>() / losses.len() as f32);
    }
    model.eval()?;
    model.save_pretrained(&out)?;
    tokenizer.save_pretrained(&out)?;

    let (expected, texts): (Vec<_>, Vec<_>) = testing.into_iter().unzip();
    let found = TextClassifier::new(model.clone(), tokenizer).classify(&texts)?;
    let right = found.iter().zip(&expected).filter(|(found, name)| found.label == **name).count();
    println!("{right} of {} unseen texts are right", expected.len());
    Ok(())
}
