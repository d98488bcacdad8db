//! Trains a convolutional network whose shapes the compiler checks. With `--compare`, it then times
//! its steps in turns with those of the same network without types.

use std::time::Instant;

use rushlight::prelude::*;
use rushlight::typed::nn::{BatchNorm2d, Conv2d, Linear, cross_entropy};
use rushlight::typed::prelude::*;

dims!(Batch, Narrow = 16, Wide = 32, Classes = 10);
type Pixels = Typed<shape![Batch, 64]>;
type Labels = Typed<shape![Batch]>;

#[derive(Module)]
struct Net {
    first: Conv2d<dim![1], Narrow, 3, 1, 1>,
    second: Conv2d<Narrow, Wide, 3>,
    norm: BatchNorm2d<Wide>,
    output: Linear<dim![Wide * 3 * 3], Classes>,
}

impl Net {
    fn new() -> Result<Self> {
        let (first, second) = (Conv2d::new()?, Conv2d::new()?);
        Ok(Self { first, second, norm: BatchNorm2d::new()?, output: Linear::new()? })
    }

    fn forward(&self, x: &Pixels) -> Result<Typed<shape![Batch, Classes]>> {
        let x = self.first.forward(&x.reshape::<shape![Batch, 1, 8, 8]>()?)?.relu();
        let x = self.norm.forward(&self.second.forward(&x)?)?.relu().max_pool2d::<2>()?;
        assert_shape!(x, [Batch, Wide, 3, 3]);
        self.output.forward(&x.flatten::<1, -1>()?)
    }

    fn untyped(&self, x: &Tensor) -> Result<Tensor> {
        let x = (*self.first).forward(&x.reshape([-1, 1, 8, 8])?)?.relu();
        let x = (*self.norm).forward(&(*self.second).forward(&x)?)?.relu().max_pool2d(2)?;
        (*self.output).forward(&x.flatten(1, -1)?)
    }
}

fn main() -> Result<()> {
    manual_seed(0)?;
    let [train, test] = data::digits()?.random_split([0.8, 0.2], 0)?;
    let model = Net::new()?;
    let optimizer = optim::AdamW::new(model.parameters(), 3e-3)?;
    let learn =
        |x: &Pixels, y: &Labels| optimizer.step(cross_entropy(&model.forward(x)?, y)?.backward()?);
    let step = compile(learn);
    let loader = DataLoader::new(train, 32).shuffle(0);
    for _epoch in 0..10 {
        for batch in &loader {
            let (x, y) = batch?.typed()?;
            step.call((&x, &y))?;
        }
    }

    model.eval()?;
    let (x, y): (Pixels, Labels) = test.all()?.typed()?;
    let right = model.forward(&x)?.argmax::<-1>()?.eq(&y)?.sum_all()?.item::<i64>()?;
    let accuracy = right as f64 / y.numel() as f64;
    println!("{right} of {} right: {:.1}%", y.numel(), 100.0 * accuracy);
    assert!(accuracy >= 0.97);

    if std::env::args().any(|argument| argument == "--compare") {
        model.train()?;
        let (x, y) = (x.narrow_as::<0, dim![_]>(0, 32)?, y.narrow_as::<0, dim![_]>(0, 32)?);
        let plain = |x: &Tensor, y: &Tensor| {
            optimizer.step(nn::cross_entropy(&model.untyped(x)?, y)?.backward()?)
        };
        let plain_step = compile(plain);
        let checked = || -> Result<(Pixels, Labels)> { (&x, &y).typed() };
        compare("eager", || checked().and_then(|(x, y)| learn(&x, &y)), || plain(&x, &y))?;
        let compiled = || checked().and_then(|(x, y)| step.call((&x, &y)));
        compare("compiled", compiled, || plain_step.call((&x, &y)))?;
    }
    Ok(())
}

/// Prints the median time of each step, and their ratio.
fn compare(
    mode: &str,
    typed: impl Fn() -> Result<()>,
    plain: impl Fn() -> Result<()>,
) -> Result<()> {
    let mut times = [Vec::new(), Vec::new()];
    for _ in 0..1000 {
        for (step, times) in [&typed as &dyn Fn() -> _, &plain].iter().zip(&mut times) {
            let start = Instant::now();
            step()?;
            times.push(start.elapsed());
        }
    }
    let [typed, plain] = times.map(|mut times| *times.select_nth_unstable(500).1);
    println!("{mode}: typed {typed:?}, untyped {plain:?}, {:.3}x", typed.div_duration_f64(plain));
    Ok(())
}
