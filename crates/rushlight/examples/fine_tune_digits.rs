//! The tutorial's last program: pretrains on the digits 0 to 4, fine-tunes on 5 to 9, and writes
//! `pretrained.safetensors` and `digits.plan` into the current folder.

use std::ops::Range;

use rushlight::io::{PlanOptions, save_plan};
use rushlight::prelude::*;

#[derive(Module)]
struct Classifier {
    trunk: nn::Sequential,
    head: nn::Linear,
    #[module(skip)]
    digits: Range<i64>,
}

impl Classifier {
    fn new(digits: Range<i64>) -> Result<Self> {
        let trunk = nn::sequential![nn::Linear::new(64, 128)?, Tensor::relu];
        let head = nn::Linear::new(128, digits.clone().count())?;
        Ok(Self { trunk, head, digits })
    }

    fn forward(&self, images: &Tensor) -> Result<Tensor> {
        self.head.forward(&self.trunk.forward(images)?)
    }

    fn predict(&self, images: &Tensor) -> Result<Tensor> {
        Ok(self.forward(images)?.argmax(-1)? + self.digits.start)
    }
}

/// Trains `weights` on the model's digits, and returns its accuracy on images that it has not seen.
fn train(model: &Classifier, weights: Vec<Variable>) -> Result<f32> {
    let labels = data::digits()?.all()?.1.to_vec::<i64>()?;
    let wanted = (0..labels.len()).filter(|&row| model.digits.contains(&labels[row]));
    let [train, test] = data::digits()?.subset(wanted)?.random_split([0.8, 0.2], 0)?;

    let optimizer = optim::AdamW::new(weights, 0.01)?;
    let step = compile(|images: &Tensor, labels: &Tensor| {
        let classes = labels - model.digits.start;
        let loss = nn::cross_entropy(&model.forward(images)?, &classes)?;
        optimizer.step(loss.backward()?)
    });
    let loader = DataLoader::new(train, 64).shuffle(0);
    for _epoch in 0..20 {
        for batch in &loader {
            let (images, labels) = batch?;
            step.call((&images, &labels))?;
        }
    }

    let (images, labels) = test.all()?;
    let is_right = no_grad(|| model.predict(&images))?.eq(&labels)?;
    is_right.to(DType::F32)?.mean(..)?.item()
}

fn main() -> Result<()> {
    manual_seed(0)?;

    // 1. Pretrain every weight.
    let pretrained = Classifier::new(0..5)?;
    println!("0 to 4: {:.3}", train(&pretrained, pretrained.parameters())?);
    pretrained.trunk.save("pretrained.safetensors")?;

    // 2. Fine-tune: keep the trunk as it is, and train a new head.
    let model = Classifier::new(5..10)?;
    model.trunk.load("pretrained.safetensors")?;
    model.trunk.freeze()?;
    let accuracy = train(&model, model.head.parameters())?;
    println!("5 to 9: {accuracy:.3}");
    assert!(accuracy > 0.9);

    // 3. Save `predict` with its weights, for one image at a time.
    model.eval()?;
    let example = Tensor::zeros([1, 64])?;
    let options = PlanOptions::default().with("", &model);
    save_plan("digits.plan", |image: &Tensor| model.predict(image), &example, options)
}
