//! A diffusion model that learns to take the noise out of digits, and then draws each digit from
//! noise alone. It saves the grid as the file given, or in the temporary folder.

use std::f64::consts::FRAC_PI_2;

use rushlight::data::image::{self, GridOptions};
use rushlight::nn::{Embedding, Linear};
use rushlight::prelude::*;

const WIDTH: usize = 192;
const BATCH: usize = 128;
const TRAINING_STEPS: usize = 800;
const SAMPLING_STEPS: usize = 25;

/// From a noisy image, its time and its class to the clean image.
#[derive(Module)]
struct Denoiser {
    pixels: Linear,
    time: Linear,
    class: Embedding,
    body: nn::Sequential,
}

impl Denoiser {
    fn new() -> Result<Self> {
        let (hidden, output) = (Linear::new(WIDTH, WIDTH)?, Linear::new(WIDTH, 64)?);
        Ok(Self {
            pixels: Linear::new(64, WIDTH)?,
            time: Linear::new(1, WIDTH)?,
            class: Embedding::new(10, WIDTH)?,
            body: nn::sequential![Tensor::silu, hidden, Tensor::silu, output],
        })
    }

    fn forward(&self, noisy: &Tensor, time: &Tensor, class: &Tensor) -> Result<Tensor> {
        let x =
            self.pixels.forward(noisy)? + self.time.forward(time)? + self.class.forward(class)?;
        self.body.forward(&x)
    }
}

/// The shares of the image and of the noise, at a time from 0 to 1.
fn shares(time: &Tensor) -> (Tensor, Tensor) {
    ((time * FRAC_PI_2).cos(), (time * FRAC_PI_2).sin())
}

fn main() -> Result<()> {
    let (images, labels) = data::digits()?.all()?;
    let images = images * 2.0 - 1.0;
    let model = Denoiser::new()?;
    let optimizer = optim::Adam::new(model.parameters(), 4e-3)?;
    let scheduler =
        optim::Scheduler::new(&optimizer, optim::CosineAnnealingLR::new(TRAINING_STEPS))?;
    let step = compile(|| {
        let picks = Tensor::randint(0, images.size(0)? as i64, BATCH)?;
        let (clean, class) = (images.index_select(0, &picks)?, labels.index_select(0, &picks)?);
        let time = Tensor::rand([BATCH, 1])?;
        let (signal, noise) = shares(&time);
        let noisy = &clean * signal + clean.randn_like()? * noise;
        optimizer.step(nn::mse_loss(&model.forward(&noisy, &time, &class)?, &clean)?.backward()?)
    });
    for _ in 0..TRAINING_STEPS {
        step.call(())?;
        scheduler.step()?;
    }

    // DDIM: guess the image, and keep a little less of the noise that this leaves.
    let class = Tensor::arange(10)?.repeat(8)?;
    let denoise = compile(|x: &Tensor, time: &Tensor| {
        let clean = model.forward(x, time, &class)?.clamp(-1.0, 1.0)?;
        let (signal, noise) = shares(time);
        let (next_signal, next_noise) = shares(&(time - 1.0 / SAMPLING_STEPS as f64));
        Ok(&clean * next_signal + (x - &clean * signal) / noise * next_noise)
    });
    let mut samples = Tensor::randn([80, 64])?;
    for left in (1..=SAMPLING_STEPS).rev() {
        let time = Tensor::full([1, 1], left as f64 / SAMPLING_STEPS as f64)?;
        samples = no_grad(|| denoise.call((&samples, &time)))?;
    }

    let path = std::env::args().nth(1).map_or(std::env::temp_dir().join("digits.png"), Into::into);
    let pictures = (samples.reshape([80, 1, 8, 8])? + 1.0) / 2.0;
    image::save(&image::make_grid_with(&pictures, GridOptions::default().nrow(10))?, &path)?;
    let nearest = labels.index_select(0, &samples.cdist(&images, 2.0)?.argmin(-1)?)?;
    let right = nearest.eq(&class)?.sum(..)?.item::<i64>()?;
    println!("saved {}: {right} of 80 are nearest to a digit of their class", path.display());
    assert!(right >= 70);
    Ok(())
}
