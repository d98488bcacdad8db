//! An LSTM that reads each digit a row of pixels at a time.

use rushlight::prelude::*;

#[derive(Module)]
struct Reader {
    lstm: nn::LSTM,
    head: nn::Linear,
}

impl Reader {
    fn forward(&self, pixels: &Tensor) -> Result<Tensor> {
        let (outputs, _state) = self.lstm.forward(&pixels.reshape([-1, 8, 8])?, None)?;
        self.head.forward(&outputs.select(1, -1)?)
    }
}

fn main() -> Result<()> {
    let lstm = nn::LSTM::with(8, 64, nn::RNNOptions::default().batch_first(true))?;
    let model = Reader { lstm, head: nn::Linear::new(64, 10)? };
    let optimizer = optim::AdamW::new(model.parameters(), 0.01)?;
    let step = compile(|x: &Tensor, y: &Tensor| {
        let gradients = nn::cross_entropy(&model.forward(x)?, y)?.backward()?;
        optimizer.step(gradients.clip_norm(1.0)?)
    });

    let [train, test] = data::digits()?.random_split([0.8, 0.2], 0)?;
    let loader = DataLoader::new(train, 32).shuffle(0);
    for _epoch in 0..15 {
        loader.iter().try_for_each(|batch| batch.and_then(|(x, y)| step.call((&x, &y))))?;
    }

    let (x, y) = test.all()?;
    let accuracy =
        model.forward(&x)?.argmax(-1)?.eq(&y)?.to(DType::F32)?.mean(..)?.item::<f32>()?;
    println!("accuracy {:.1}%", 100.0 * accuracy);
    assert!(accuracy > 0.9);
    Ok(())
}
