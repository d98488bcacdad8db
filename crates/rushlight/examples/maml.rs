//! Second-order MAML: learns starting weights from which a few steps fit any new sine. The tasks of
//! a batch adapt side by side under `vmap`, and the whole meta-step is one plan.
//!
//! Given a path, it saves a batch with its gradients there, for comparing with PyTorch's.

use rushlight::autograd::{GradOptions, Source, grad};
use rushlight::func::vmap;
use rushlight::prelude::*;

const TASKS: usize = 16;
const INNER_STEPS: usize = 2;
const INNER_RATE: f64 = 0.01;

/// Inputs and targets `[tasks, 2, 10, 1]`: ten points to adapt on, and ten to be judged on.
fn sines() -> Result<(Tensor, Tensor)> {
    let amplitude = Tensor::rand([TASKS, 1, 1, 1])? * 4.9 + 0.1;
    let phase = Tensor::rand([TASKS, 1, 1, 1])? * std::f64::consts::PI;
    let x = Tensor::rand([TASKS, 2, 10, 1])? * 10.0 - 5.0;
    Ok((x.clone(), (x + phase).sin() * amplitude))
}

fn main() -> Result<()> {
    let (first, second) = (nn::Linear::new(1, 40)?, nn::Linear::new(40, 40)?);
    let model = nn::sequential![first, Tensor::tanh, second, Tensor::tanh, nn::Linear::new(40, 1)?];
    let loss_at = |weights: &[Tensor], x: &Tensor, y: &Tensor| {
        let pairs = model.parameters().into_iter().zip(weights.iter().cloned());
        nn::functional_call(pairs, || nn::mse_loss(&model.forward(x)?, y))
    };
    let adapted_loss = vmap(|x: &Tensor, y: &Tensor| {
        let mut weights: Vec<Tensor> = model.parameters().iter().map(Variable::get).collect();
        for _ in 0..INNER_STEPS {
            let loss = loss_at(&weights, &x.i(0)?, &y.i(0)?)?;
            let sources: Vec<&dyn Source> = weights.iter().map(|weight| weight as _).collect();
            let slopes = grad(&[&loss], &sources, GradOptions::default().create_graph(true))?;
            weights = weights.iter().zip(slopes).map(|(w, slope)| w - slope * INNER_RATE).collect();
        }
        loss_at(&weights, &x.i(1)?, &y.i(1)?)
    });
    let meta_gradients = compile(|x: &Tensor, y: &Tensor| {
        let loss = adapted_loss.call((x, y))?.mean(..)?;
        Ok((loss.backward()?, loss))
    });

    let optimizer = optim::Adam::new(model.parameters(), 3e-3)?;
    let mut average = 4.0;
    for _ in 0..600 {
        let (x, y) = sines()?;
        let (gradients, loss) = meta_gradients.call((&x, &y))?;
        optimizer.step(gradients)?;
        average += 0.05 * (loss.item::<f32>()? - average);
    }
    // The best guess that does not adapt has an error of about 3.
    println!("mean squared error after {INNER_STEPS} steps on a new sine: {average:.2}");
    assert!(average < 1.5);

    let Some(path) = std::env::args().nth(1) else { return Ok(()) };
    let (x, y) = sines()?;
    let (gradients, _) = meta_gradients.call((&x, &y))?;
    let mut saved = vec![("x".to_owned(), x), ("y".to_owned(), y)];
    for (name, weight) in model.state() {
        saved.push((format!("gradient.{name}"), gradients.of(&weight)?.clone()));
        saved.push((name, weight.get()));
    }
    rushlight::io::save(path, saved)
}
