//! A Transformer that learns to sort lists of different lengths, which are padded into batches.

use rushlight::nn::{AttentionMasks, CrossEntropyOptions, TransformerOptions};
use rushlight::prelude::*;

const PAD: i64 = 0;
const START: i64 = 1;
const END: i64 = 2;
const TOKENS: usize = 13;
const WIDTH: usize = 32;

#[derive(Module)]
struct Sorter {
    token: nn::Embedding,
    position: nn::Embedding,
    body: nn::Transformer,
    head: nn::Linear,
}

impl Sorter {
    fn new() -> Result<Self> {
        let options = TransformerOptions::default().dim_feedforward(64).dropout(0.0);
        Ok(Self {
            token: nn::Embedding::new(TOKENS, WIDTH)?,
            position: nn::Embedding::new(16, WIDTH)?,
            body: nn::Transformer::with(WIDTH, 4, [1, 1], options.batch_first(true))?,
            head: nn::Linear::new(WIDTH, TOKENS)?,
        })
    }

    fn embed(&self, ids: &Tensor) -> Result<Tensor> {
        Ok(self.token.forward(ids)? + self.position.forward(&Tensor::arange(ids.size(1)?)?)?)
    }

    fn forward(&self, source: &Tensor, target: &Tensor) -> Result<Tensor> {
        let padding = AttentionMasks::default().key_padding_mask(&source.eq(PAD)?);
        let causal = AttentionMasks::default().is_causal(true);
        let (source, target) = (self.embed(source)?, self.embed(target)?);
        self.head.forward(&self.body.forward(&source, &target, &padding, &causal)?)
    }
}

fn main() -> Result<()> {
    let model = Sorter::new()?;
    let optimizer = optim::AdamW::new(model.parameters(), 3e-3)?;
    let step = compile(|source: &Tensor, target: &Tensor| {
        let logits = model.forward(source, &target.i((.., ..-1))?)?.transpose(1, 2)?;
        let options = CrossEntropyOptions::default().ignore_index(PAD);
        let loss = nn::cross_entropy_with(&logits, &target.i((.., 1..))?, options)?;
        optimizer.step(loss.backward()?.clip_norm(1.0)?)
    });

    // Each list is drawn when it is asked for, so none is seen twice.
    let pairs = data::from_fn(400 * 64, |i| {
        let list = Tensor::randint(END + 1, TOKENS as i64, 3 + i % 6)?;
        let sorted = Tensor::cat(&[tensor![START], list.sort(0)?.0, tensor![END]], 0)?;
        Ok((list, sorted))
    });
    let pairs = pairs.padded_with([PAD, PAD]);
    for batch in DataLoader::new(pairs.clone(), 64).shuffle(0) {
        let (source, target) = batch?;
        step.call((&source, &target))?;
    }

    let (source, target) = pairs.subset(0..200)?.all()?;
    let mut written = target.i((.., ..1))?;
    for _ in 1..target.size(1)? {
        let next = no_grad(|| model.forward(&source, &written))?.i((.., -1..))?.argmax(-1)?;
        written = Tensor::cat(&[written, next], 1)?;
    }
    let right = written.eq(&target)?.logical_or(target.eq(PAD)?)?.all(1)?;
    let share: f32 = right.to(DType::F32)?.mean(..)?.item()?;
    println!("{} becomes {}", source.i(5)?, written.i((5, 1..9))?);
    println!("{:.1}% of new lists are sorted without a mistake", 100.0 * share);
    assert!(share > 0.8);
    Ok(())
}
