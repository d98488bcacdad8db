//! Grad-CAM: where a classifier looked. It is shown two digits side by side, and a tap on its last
//! feature maps tells which half made it think of each.

use rushlight::nn::{Conv2d, ConvOptions};
use rushlight::prelude::*;

fn main() -> Result<()> {
    let padded = ConvOptions::default().padding(2);
    let model = nn::sequential![
        Conv2d::with(1, 16, 5, padded.clone())?,
        Tensor::relu,
        Conv2d::with(16, 32, 5, padded)?,
        Tensor::relu,
        nn::AdaptiveAvgPool2d::new(1),
        nn::Flatten::new(),
        nn::Linear::new(32, 10)?,
    ];
    let (images, labels) = data::digits()?.all()?;
    let images = images.reshape([-1, 1, 8, 8])?;
    let optimizer = optim::Adam::new(model.parameters(), 0.01)?;
    let step = compile(|| {
        let picks = Tensor::randint(0, images.size(0)? as i64, 32)?;
        let logits = model.forward(&images.index_select(0, &picks)?.pad([2, 2])?)?;
        optimizer.step(nn::cross_entropy(&logits, &labels.index_select(0, &picks)?)?.backward()?)
    });
    (0..300).try_for_each(|_| step.call(()))?;

    // Each feature map counts by how much more of it would raise the class's score.
    let tap = model.register_tap("3")?;
    let heat = compile(|images: &Tensor, classes: &Tensor| {
        let scores = model.forward(images)?.gather(1, &classes.unsqueeze(1)?)?;
        _ = scores.sum(..)?.backward()?;
        let weights = tap.gradient()?.mean(Keep([2, 3]))?;
        Ok((tap.output()?.detach() * weights).sum(1)?.relu())
    });

    // The set begins with the digits in order, so neighbours differ.
    let halves = [0, 1].map(|first| images.narrow(0, first, 20)?.pad([2, 2]));
    let pairs = Tensor::cat(&halves.into_iter().collect::<Result<Vec<_>>>()?, -1)?;
    for (side, name) in ["left", "right"].into_iter().enumerate() {
        let heat = heat.call((&pairs, &labels.narrow(0, side, 20)?))?;
        let hottest_column = heat.amax(1)?.argmax(-1)?;
        let found = hottest_column.floor_divide(12)?.eq(side)?.sum(..)?.item::<i64>()?;
        println!("asked about the {name} digit, it looks {name} in {found} pairs of 20:");
        let first = heat.select(0, 0)?;
        for row in (&first / first.max()?).to_vec::<f32>()?.chunks(24) {
            let shades = row.iter().map(|heat| [' ', '.', '+', '#'][(heat * 3.99) as usize]);
            println!("|{}|", String::from_iter(shades));
        }
        assert!(found >= 16);
    }
    Ok(())
}
