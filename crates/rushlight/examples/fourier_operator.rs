//! A Fourier neural operator learns where Burgers' equation takes a wave. It is trained on a coarse
//! grid, and then works on one that is four times as fine.

use rushlight::prelude::*;
use rushlight::{ComplexTensor, FftNorm, FftOptions};

const COARSE: usize = 32;
const FINE: usize = 128;
const WIDTH: usize = 16;
/// The frequencies that a layer has weights for.
const MODES: usize = 12;
const EXAMPLES: usize = 512;
const BATCH: usize = 16;
const STEPS: usize = 400;

/// A convolution over the whole domain, beside a linear layer on each point.
#[derive(Module)]
struct FourierLayer {
    /// `[modes, inputs, outputs]` complex numbers, in pairs.
    weight: Variable,
    pointwise: nn::Linear,
}

impl FourierLayer {
    fn new() -> Result<Self> {
        let weight = Variable::parameter(Tensor::randn([MODES, WIDTH, WIDTH, 2])? / WIDTH)?;
        Ok(Self { weight, pointwise: nn::Linear::new(WIDTH, WIDTH)? })
    }

    /// `x` is `[batch, points, width]`.
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        let low = x.rfft(1)?.narrow(1, 0, MODES)?;
        let weight = self.weight.get().view_as_complex()?;
        let mixed = ComplexTensor::einsum("bki,kio->bko", [&low, &weight])?;
        let spread = mixed.irfft_with(1, FftOptions::default().sizes(x.size(1)?))?;
        Ok((spread + self.pointwise.forward(x)?).gelu())
    }
}

#[derive(Module)]
struct Operator {
    lift: nn::Linear,
    layers: Vec<FourierLayer>,
    project: nn::Linear,
}

impl Operator {
    fn new() -> Result<Self> {
        Ok(Self {
            lift: nn::Linear::new(1, WIDTH)?,
            layers: vec![FourierLayer::new()?, FourierLayer::new()?, FourierLayer::new()?],
            project: nn::Linear::new(WIDTH, 1)?,
        })
    }

    fn forward(&self, waves: &Tensor) -> Result<Tensor> {
        let mut x = self.lift.forward(&waves.unsqueeze(2)?)?;
        for layer in &self.layers {
            x = layer.forward(&x)?;
        }
        self.project.forward(&x)?.squeeze(2)
    }
}

/// Smooth waves on the fine grid, and what `u' = 0.1 · u_xx - u · u_x` makes of them by time 1.
fn solutions(count: usize) -> Result<(Tensor, Tensor)> {
    const VISCOSITY: f64 = 0.1;
    const TIME_STEPS: usize = 100;
    let falling = tensor![0.0, 0.25, 0.12, 0.06].unsqueeze(1)?;
    let terms = (Tensor::randn([count, 4, 2])? * falling).view_as_complex()?;
    let start = terms.irfft_with(1, FftOptions::default().sizes(FINE).norm(FftNorm::Forward))?;

    // Diffusion is exact for each frequency, and the flow takes Euler's steps.
    let k = Tensor::arange(FINE / 2 + 1)?.to(DType::F32)?;
    let derivative = Tensor::complex(&k.zeros_like(), &k)?;
    let decay = (k.square() * -VISCOSITY / TIME_STEPS).exp();
    let mut u = start.clone();
    for _ in 0..TIME_STEPS {
        let flow = (u.square() / 2).rfft(1)? * &derivative;
        u = ((u.rfft(1)? - flow / TIME_STEPS) * &decay).irfft(1)?;
    }
    Ok((start, u))
}

fn main() -> Result<()> {
    manual_seed(0)?;
    let coarse = |waves: &Tensor| waves.unflatten(1, [COARSE, FINE / COARSE])?.select(2, 0);
    let (starts, ends) = solutions(EXAMPLES)?;
    let (starts, ends) = (coarse(&starts)?, coarse(&ends)?);

    let model = Operator::new()?;
    let optimizer = optim::Adam::new(model.parameters(), 0.01)?;
    let scheduler = optim::Scheduler::new(&optimizer, optim::CosineAnnealingLR::new(STEPS))?;
    let step = compile(|| {
        let chosen = Tensor::randint(0, EXAMPLES as i64, BATCH)?;
        let predicted = model.forward(&starts.index_select(0, &chosen)?)?;
        optimizer.step(nn::mse_loss(&predicted, &ends.index_select(0, &chosen)?)?.backward()?)
    });
    for _ in 0..STEPS {
        step.call(())?;
        scheduler.step()?;
    }

    let (starts, ends) = solutions(64)?;
    let error =
        |found: &Tensor| ((found - &ends).norm(2.0, ..)? / ends.norm(2.0, ..)?).item::<f32>();
    let (learnt, unmoved) = (error(&model.forward(&starts)?)?, error(&starts)?);
    println!(
        "relative error on the fine grid {learnt:.3}; leaving the wave as it is, {unmoved:.3}"
    );
    assert!(learnt < 0.05);
    Ok(())
}
