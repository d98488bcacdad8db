//! Memory stays flat through a long run.

use rushlight::prelude::*;

use crate::{allocator, alone};

/// Runs 10,000 steps, and compares the heap and the device after the 100th and after the last.
fn assert_flat(name: &str, mut step: impl FnMut(&Tensor, &Tensor) -> Result<Tensor>) -> Result<()> {
    // Five batches an epoch, the last of them short.
    let loader = DataLoader::new(data::iris()?, 32).shuffle(0);
    let mut run = |steps| -> Result<_> {
        for batch in std::iter::repeat(&loader).flatten().take(steps) {
            let (x, y) = batch?;
            _ = step(&x, &y)?;
        }
        Ok((allocator::live(), Device::cpu().memory().in_use))
    };
    assert_eq!(run(100)?, run(9_900)?, "{name}");
    Ok(())
}

#[test]
fn memory_is_flat_over_ten_thousand_steps() -> Result<()> {
    let _alone = alone();
    let (first, last) = (nn::Linear::new(4, 8)?, nn::Linear::new(8, 3)?);
    let model = nn::sequential![first, Tensor::relu, nn::Dropout::new(0.1), last];
    let optimizer = optim::AdamW::new(model.parameters(), 0.01)?;
    let scheduler = optim::Scheduler::new(&optimizer, optim::ExponentialLR::new(0.999))?;
    let eager = |x: &Tensor, y: &Tensor| {
        let loss = nn::cross_entropy(&model.forward(x)?, y)?;
        optimizer.step(loss.backward()?).map(|()| loss)
    };
    let compiled = compile(eager);
    assert_flat("without backward", |x, _| model.forward(x))?;
    assert_flat("eager", eager)?;
    assert_flat("compiled", |x, y| scheduler.step().and_then(|()| compiled.call((x, y))))
}
