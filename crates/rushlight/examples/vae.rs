//! A variational autoencoder that learns the digits, and draws a new one.

use rushlight::distributions::{Distribution, Normal, kl_divergence};
use rushlight::nn::{BceOptions, Linear, Reduction};
use rushlight::prelude::*;

const LATENT: usize = 8;

fn main() -> Result<()> {
    let encoder =
        nn::sequential![Linear::new(64, 128)?, Tensor::relu, Linear::new(128, 2 * LATENT)?];
    let decoder = nn::sequential![Linear::new(LATENT, 128)?, Tensor::relu, Linear::new(128, 64)?];
    let optimizer = optim::Adam::new([&encoder, &decoder].parameters(), 3e-3)?;
    let negative_elbo = |x: &Tensor| {
        let halves = encoder.forward(x)?.chunk(2, -1)?;
        let posterior = Normal::new(&halves[0], (&halves[1] * 0.5).exp())?;
        let z = posterior.rsample(())?;
        let summed = BceOptions::default().reduction(Reduction::Sum);
        let error = nn::binary_cross_entropy_with_logits_with(&decoder.forward(&z)?, x, summed)?;
        let divergence = kl_divergence(&posterior, &Normal::new(0.0, 1.0)?)?.sum(..)?;
        (error + divergence).try_div(x.size(0)?)
    };
    let step = compile(|x: &Tensor| optimizer.step(negative_elbo(x)?.backward()?));

    let [train, test] = data::digits()?.random_split([0.8, 0.2], 0)?;
    let loader = DataLoader::new(train, 64).shuffle(0);
    for _epoch in 0..50 {
        loader.iter().try_for_each(|batch| step.call(&batch?.0))?;
    }

    let loss = negative_elbo(&test.all()?.0)?.item::<f32>()?;
    println!("{loss:.1} nats a digit");
    let pixels = decoder.forward(&Tensor::randn(LATENT)?)?.sigmoid().to_vec::<f32>()?;
    for row in pixels.chunks(8) {
        println!(
            "{}",
            String::from_iter(
                row.iter().map(|ink| ["  ", "..", "++", "##"][(ink * 3.99) as usize])
            )
        );
    }
    assert!(loss < 25.5);
    Ok(())
}
