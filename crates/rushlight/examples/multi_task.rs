//! One trunk and two heads: which digit it is, and how much ink it has.

use rushlight::prelude::*;

#[derive(Module)]
struct Net {
    trunk: nn::Linear,
    digit: nn::Linear,
    ink: nn::Linear,
}

impl Net {
    fn losses(&self, x: &Tensor, y: &Tensor) -> Result<[Tensor; 2]> {
        let hidden = self.trunk.forward(x)?.relu();
        let digit = nn::cross_entropy(&self.digit.forward(&hidden)?, y)?;
        Ok([digit, nn::mse_loss(&self.ink.forward(&hidden)?, &x.mean(Keep(-1))?)?])
    }
}

fn main() -> Result<()> {
    let (trunk, digit) = (nn::Linear::new(64, 64)?, nn::Linear::new(64, 10)?);
    let model = Net { trunk, digit, ink: nn::Linear::new(64, 1)? };
    // The regression head gets a lower rate and no weight decay.
    let shared = [model.trunk.parameters(), model.digit.parameters()].concat();
    let gentle = optim::AdamWOptions::default().weight_decay(0.0);
    let optimizer = optim::AdamW::new(shared, 0.01)?.and(model.ink.parameters(), 0.002, gentle)?;

    let [train, test] = data::digits()?.random_split([0.8, 0.2], 0)?;
    let (x, y) = train.all()?;
    let step = compile(|| {
        let [digit, ink] = model.losses(&x, &y)?;
        optimizer.step((digit + ink * 10.0).backward()?)
    });
    (0..400).try_for_each(|_| step.call(()))?;

    let (x, y) = test.all()?;
    let [digit, ink] = model.losses(&x, &y)?;
    println!("cross-entropy {digit}, squared error {ink}");
    assert!(digit.item::<f32>()? < 0.25 && ink.item::<f32>()? < 5e-4);
    Ok(())
}
