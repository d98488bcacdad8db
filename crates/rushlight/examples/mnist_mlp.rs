//! A perceptron on MNIST, which it downloads; or on the IDX files in the folder given.

use rushlight::prelude::*;

fn main() -> Result<()> {
    let [train, test] = std::env::args().nth(1).map_or_else(data::mnist, data::idx_folder)?;
    let device = Device::best();
    let (hidden, output) = (nn::Linear::new(784, 256)?, nn::Linear::new(256, 10)?);
    let model = nn::sequential![nn::Flatten::new(), hidden, Tensor::relu, output];
    model.to(device)?;
    let optimizer = optim::AdamW::new(model.parameters(), 1e-3)?;
    let step = compile(|x: &Tensor, y: &Tensor| {
        optimizer.step(nn::cross_entropy(&model.forward(x)?, y)?.backward()?)
    });

    let (loader, (x, y)) = (DataLoader::new(train, 128).shuffle(0).on(device), test.all()?);
    let mut accuracy = 0.0;
    for epoch in 1..=2 {
        for batch in &loader {
            let (x, y) = batch?;
            step.call((&x, &y))?;
        }
        let right = no_grad(|| model.forward(&x.to(device)?))?.argmax(-1)?.eq(y.to(device)?)?;
        accuracy = right.to(DType::F32)?.mean(..)?.item::<f32>()?;
        println!("epoch {epoch}: {:.1}%", 100.0 * accuracy);
    }
    assert!(accuracy > 0.8);
    Ok(())
}
