//! Fits a noisy sine, with a compiled step and a schedule.

use rushlight::prelude::*;

const STEPS: usize = 2000;

fn main() -> Result<()> {
    let (first, second) = (nn::Linear::new(1, 64)?, nn::Linear::new(64, 32)?);
    let model = nn::sequential![first, Tensor::tanh, second, Tensor::tanh, nn::Linear::new(32, 1)?];
    let optimizer = optim::Adam::new(model.parameters(), 0.01)?;
    let scheduler = optim::Scheduler::new(&optimizer, optim::CosineAnnealingLR::new(STEPS))?;

    // Each replay draws a new batch.
    let step = compile(|| {
        let x = Tensor::rand([64, 1])? * 12.0 - 6.0;
        let y = x.sin() + x.randn_like()? * 0.05;
        optimizer.step(nn::mse_loss(&model.forward(&x)?, &y)?.backward()?)
    });
    for _ in 0..STEPS {
        step.call(())?;
        scheduler.step()?;
    }

    let x = Tensor::linspace(-6.0, 6.0, 200)?.unsqueeze(1)?;
    let error = nn::mse_loss(&model.forward(&x)?, &x.sin())?.item::<f32>()?;
    println!("mean squared error {error:.5}");
    assert!(error < 0.005);
    Ok(())
}
