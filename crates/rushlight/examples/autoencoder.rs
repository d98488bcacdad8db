//! Squeezes the digits' 64 pixels through 12 numbers.

use rushlight::prelude::*;

fn main() -> Result<()> {
    let encoder = nn::sequential![nn::Linear::new(64, 64)?, Tensor::gelu, nn::Linear::new(64, 12)?];
    let decoder = nn::sequential![nn::Linear::new(12, 64)?, Tensor::gelu, nn::Linear::new(64, 64)?];
    let model = nn::sequential![encoder, decoder, Tensor::sigmoid];
    let optimizer = optim::AdamW::new(model.parameters(), 5e-3)?;
    let error = |x: &Tensor| nn::mse_loss(&model.forward(x)?, x);
    let step = compile(|x: &Tensor| optimizer.step(error(x)?.backward()?));

    let [train, test] = data::digits()?.random_split([0.8, 0.2], 0)?;
    let loader = DataLoader::new(train, 64).shuffle(0);
    for _epoch in 0..40 {
        loader.iter().try_for_each(|batch| step.call(&batch?.0))?;
    }

    let x = test.all()?.0;
    let explained = 1.0 - error(&x)?.item::<f32>()? / x.var(0)?.mean(..)?.item::<f32>()?;
    println!("the code explains {:.0}% of the variance", 100.0 * explained);
    assert!(explained > 0.7);
    Ok(())
}
