//! A small Transformer that learns the bytes of the file given, or of this one, and writes more.
//! Muon trains its hidden matrices, and AdamW the rest.

use rushlight::nn::{AttentionMasks, TransformerEncoder, TransformerOptions};
use rushlight::prelude::*;

const CONTEXT: usize = 64;
const WIDTH: usize = 64;

#[derive(Module)]
struct Gpt {
    token: nn::Embedding,
    position: nn::Embedding,
    body: TransformerEncoder,
    head: nn::Linear,
}

impl Gpt {
    fn new() -> Result<Self> {
        let options = TransformerOptions::default().batch_first(true).norm_first(true);
        let options = options.dim_feedforward(4 * WIDTH).dropout(0.0).final_norm(true);
        Ok(Self {
            token: nn::Embedding::new(256, WIDTH)?,
            position: nn::Embedding::new(CONTEXT, WIDTH)?,
            body: TransformerEncoder::with(WIDTH, 4, 2, options)?,
            head: nn::Linear::new(WIDTH, 256)?,
        })
    }
}

fn main() -> Result<()> {
    let text = match std::env::args().nth(1) {
        Some(path) => std::fs::read(path)?,
        None => include_bytes!("char_gpt.rs").into(),
    };
    let windows =
        Tensor::from_slice(&text, text.len())?.to(DType::I64)?.unfold(0, CONTEXT + 1, 1)?;
    let model = Gpt::new()?;
    let hidden = model.body.parameters();
    let is_hidden_matrix = |weight: &Variable| weight.shape().len() == 2 && hidden.contains(weight);
    let (matrices, rest): (Vec<_>, Vec<_>) =
        model.parameters().into_iter().partition(is_hidden_matrix);
    let optimizer =
        optim::Combined::new(optim::Muon::new(matrices, 0.02)?, optim::AdamW::new(rest, 5e-3)?)?;
    let step = compile(|| {
        let batch = windows.index_select(0, &Tensor::randint(0, windows.size(0)? as i64, 16)?)?;
        let x = model.token.forward(&batch.i((.., ..-1))?)? + model.position.weight.get();
        let x = model.body.forward_with(&x, &AttentionMasks::default().is_causal(true))?;
        let logits = model.head.forward(&x)?.flatten(0, 1)?;
        let loss = nn::cross_entropy(&logits, &batch.i((.., 1..))?.flatten(0, 1)?)?;
        optimizer.step(loss.backward()?).map(|()| loss)
    });
    let losses = (0..200).map(|_| step.call(())?.item()).collect::<Result<Vec<f32>>>()?;
    println!("loss {:.2} to {:.2}", losses[0], losses[199]);
    assert!(losses[199] < losses[0] / 2.0);

    // The cache holds its position in a variable, so every byte replays one plan.
    let cache = model.body.cache(1, CONTEXT)?;
    let next = compile(|byte: &Tensor| {
        let x = model.token.forward(byte)? + model.position.forward(&cache.positions(1)?)?;
        let x = model.body.forward_cached(&x, &cache, &AttentionMasks::default())?;
        (model.head.forward(&x.select(1, 0)?)? / 0.5).softmax(-1)?.multinomial(1)
    });
    let (mut byte, mut written) = (tensor![[i64::from(b'\n')]], Vec::new());
    for _ in 0..CONTEXT {
        byte = no_grad(|| next.call(&byte))?;
        written.push(byte.item::<u8>()?);
    }
    println!("{}", String::from_utf8_lossy(&written));
    Ok(())
}
