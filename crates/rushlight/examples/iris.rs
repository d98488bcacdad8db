//! Classifies irises, with the inputs standardised as part of the model.

use rushlight::prelude::*;

fn main() -> Result<()> {
    let [train, test] = data::iris()?.random_split([0.8, 0.2], 0)?;
    let scale = data::Standardize::fit(&train.all()?.0)?;
    let model =
        nn::sequential![scale, nn::Linear::new(4, 32)?, Tensor::relu, nn::Linear::new(32, 3)?];
    let optimizer = optim::AdamW::new(model.parameters(), 0.01)?;

    let loader = DataLoader::new(train, 20).shuffle(0);
    for _epoch in 0..30 {
        for batch in &loader {
            let (x, y) = batch?;
            optimizer.step(nn::cross_entropy(&model.forward(&x)?, &y)?.backward()?)?;
        }
    }

    let (x, y) = test.all()?;
    let right = model.forward(&x)?.argmax(-1)?.eq(&y)?.sum(..)?.item::<i64>()?;
    println!("{right} of {} right", y.numel());
    assert!(right >= 27);
    Ok(())
}
