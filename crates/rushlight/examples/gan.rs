//! A Wasserstein GAN that learns a ring. Its penalty on the critic's slope takes the gradient of
//! a gradient, inside a compiled step.

use rushlight::autograd::{GradOptions, grad};
use rushlight::nn::Linear;
use rushlight::prelude::*;

const BATCH: usize = 128;

fn network(outputs: usize) -> Result<nn::Sequential> {
    let [first, second] = [Linear::new(2, 64)?, Linear::new(64, 64)?];
    Ok(nn::sequential![first, Tensor::relu, second, Tensor::relu, Linear::new(64, outputs)?])
}

/// Points at a distance of 2 from the origin.
fn ring() -> Result<Tensor> {
    let x = Tensor::randn([BATCH, 2])?;
    Ok(2.0 * &x / x.norm(2.0, Keep(-1))?)
}

fn main() -> Result<()> {
    let (generator, critic) = (network(2)?, network(1)?);
    let options = optim::AdamOptions::default().betas((0.5, 0.9));
    let for_generator = optim::Adam::with(generator.parameters(), 1e-3, options)?;
    let for_critic = optim::Adam::with(critic.parameters(), 1e-3, options)?;
    let generate = || generator.forward(&Tensor::randn([BATCH, 2])?);
    let score = |x: &Tensor| critic.forward(x)?.mean(..);

    let step = compile(|| {
        for _ in 0..3 {
            let (real, fake) = (ring()?, no_grad(generate)?);
            let between = real.lerp(&fake, Tensor::rand([BATCH, 1])?)?.with_grad()?;
            let options = GradOptions::default().create_graph(true);
            let slope = grad(&[&critic.forward(&between)?.sum(..)?], &[&between], options)?;
            let penalty = (slope[0].norm(2.0, -1)? - 1.0).square().mean(..)?;
            for_critic.step((score(&fake)? - score(&real)? + penalty * 0.1).backward()?)?;
        }
        for_generator.step((-score(&generate()?)?).backward()?)
    });
    (0..1000).try_for_each(|_| step.call(()))?;

    let radii = generate()?.norm(2.0, -1)?;
    let (mean, spread) = (radii.mean(..)?.item::<f32>()?, radii.std(..)?.item::<f32>()?);
    println!("radius {mean:.2} ± {spread:.2}");
    assert!((mean - 2.0).abs() < 0.3 && spread < 0.4);
    Ok(())
}
