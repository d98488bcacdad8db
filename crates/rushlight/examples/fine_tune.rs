//! Learns the digits, then freezes that trunk and learns odd from even with 100 examples.

use rushlight::prelude::*;

fn fit(model: &nn::Sequential, x: &Tensor, y: &Tensor) -> Result<()> {
    let optimizer = optim::AdamW::new(model.parameters(), 0.01)?;
    let step = compile(|| optimizer.step(nn::cross_entropy(&model.forward(x)?, y)?.backward()?));
    (0..200).try_for_each(|_| step.call(()))
}

fn main() -> Result<()> {
    let [train, test] = data::digits()?.random_split([0.8, 0.2], 0)?;
    let (x, digit) = train.all()?;
    let trunk = nn::sequential![
        nn::Linear::new(64, 64)?,
        Tensor::relu,
        nn::Linear::new(64, 32)?,
        Tensor::tanh
    ];
    // A clone shares the trunk's parameters.
    fit(&nn::sequential![trunk.clone(), nn::Linear::new(32, 10)?], &x, &digit)?;

    trunk.freeze()?;
    let features = trunk.forward(&x)?;
    let model = nn::sequential![trunk.clone(), nn::Linear::new(32, 2)?];
    fit(&model, &x.i(..100)?, &(digit.i(..100)? % 2))?;
    println!("{}", model.summary());
    assert!(trunk.forward(&x)?.equal(&features)?);

    let (x, digit) = test.all()?;
    let right = model.forward(&x)?.argmax(-1)?.eq(digit % 2)?;
    let accuracy = right.to(DType::F32)?.mean(..)?.item::<f32>()?;
    println!("accuracy {:.1}%", 100.0 * accuracy);
    assert!(accuracy > 0.9);
    Ok(())
}
