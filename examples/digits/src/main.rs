use rushlight::prelude::*;

fn main() -> Result<()> {
    let device = Device::best();
    let model = nn::sequential![nn::Linear::new(64, 128)?, Tensor::relu, nn::Linear::new(128, 10)?];
    model.to(device)?;
    let optimizer = optim::AdamW::new(model.parameters(), 1e-2)?;

    // Without `compile`, the same closure runs eagerly, op by op.
    let step = compile(|images: &Tensor, labels: &Tensor| {
        let loss = nn::cross_entropy(&model.forward(images)?, labels)?;
        optimizer.step(loss.backward()?)
    });

    let [train, test] = data::digits()?.random_split([0.8, 0.2], 0)?;
    let loader = DataLoader::new(train, 64).shuffle(0).on(device);
    let (test_images, test_labels) = test.all()?;
    println!("Learning to read handwritten digits on {device}");

    for epoch in 1..=15 {
        for batch in &loader {
            let (images, labels) = batch?;
            step.call((&images, &labels))?;
        }
        let guesses = model.forward(&test_images.to(device)?)?.argmax(-1)?;
        let right = guesses.eq(test_labels.to(device)?)?;
        let accuracy: f32 = right.to(DType::F32)?.mean(..)?.item()?;
        println!("epoch {epoch:2}: accuracy {:.1}% on unseen digits", 100.0 * accuracy);
    }
    Ok(())
}
