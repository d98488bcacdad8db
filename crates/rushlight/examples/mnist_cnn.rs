//! A convolutional network on MNIST, which it downloads; or on the IDX files in the folder given.

use rushlight::prelude::*;

#[derive(Module)]
struct Net {
    first: nn::Conv2d,
    second: nn::Conv2d,
    norm: nn::BatchNorm2d,
    dropout: nn::Dropout,
    output: nn::Linear,
}

impl Net {
    fn new() -> Result<Self> {
        Ok(Self {
            first: nn::Conv2d::new(1, 16, 3)?,
            second: nn::Conv2d::new(16, 32, 3)?,
            norm: nn::BatchNorm2d::new(32)?,
            dropout: nn::Dropout::new(0.1),
            output: nn::Linear::new(32 * 5 * 5, 10)?,
        })
    }

    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        let x = self.first.forward(x)?.relu().max_pool2d(2)?;
        let x = self.norm.forward(&self.second.forward(&x)?)?.relu().max_pool2d(2)?;
        self.output.forward(&self.dropout.forward(&x.flatten(1, -1)?)?)
    }
}

fn main() -> Result<()> {
    let [train, test] = std::env::args().nth(1).map_or_else(data::mnist, data::idx_folder)?;
    let device = Device::best();
    let model = device.scope(Net::new)?;
    println!("{}", model.summary());
    let optimizer = optim::AdamW::new(model.parameters(), 2e-3)?;
    let step = compile(|x: &Tensor, y: &Tensor| {
        optimizer.step(nn::cross_entropy(&model.forward(x)?, y)?.backward()?)
    });
    for batch in DataLoader::new(train, 64).shuffle(0).num_workers(1).on(device) {
        let (x, y) = batch?;
        step.call((&x, &y))?;
    }

    model.eval()?;
    let (total, mut right) = (test.len(), 0);
    for batch in DataLoader::new(test, 500).on(device) {
        let (x, y) = batch?;
        right += no_grad(|| model.forward(&x))?.argmax(-1)?.eq(&y)?.sum(..)?.item::<i64>()?;
    }
    println!("{right} of {total} right");
    assert!(right as f64 > 0.8 * total as f64);
    Ok(())
}
