//! The smallest problem that needs a hidden layer.

use rushlight::prelude::*;

fn main() -> Result<()> {
    let x = tensor![[0.0, 0.0], [0.0, 1.0], [1.0, 0.0], [1.0, 1.0]];
    let y = tensor![[0.0], [1.0], [1.0], [0.0]];
    let model = nn::sequential![nn::Linear::new(2, 8)?, Tensor::tanh, nn::Linear::new(8, 1)?];
    let optimizer = optim::Adam::new(model.parameters(), 0.05)?;
    for _ in 0..200 {
        let loss = nn::binary_cross_entropy_with_logits(&model.forward(&x)?, &y)?;
        optimizer.step(loss.backward()?)?;
    }
    let predicted = model.forward(&x)?.sigmoid();
    println!("{predicted}");
    assert!(predicted.round().equal(&y)?);
    Ok(())
}
