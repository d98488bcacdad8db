//! The gradient of each image of a batch, in one pass: what differential privacy clips, and what
//! influence functions compare.
//!
//! Given a path, it saves the batch with its gradients there, for comparing with PyTorch's.

use rushlight::func::vmap;
use rushlight::prelude::*;

fn main() -> Result<()> {
    let model = nn::sequential![
        nn::Conv2d::new(1, 8, 3)?,
        Tensor::relu,
        nn::MaxPool2d::new(2),
        nn::Flatten::default(),
        nn::Linear::new(8 * 13 * 13, 10)?
    ];
    let of_one = |image: &Tensor, label: &Tensor| {
        nn::cross_entropy(&model.forward(&image.unsqueeze(0)?)?, &label.unsqueeze(0)?)?.backward()
    };
    let of_each = compile(|images: &Tensor, labels: &Tensor| vmap(of_one).call((images, labels)));

    let (x, y) = (Tensor::randn([32, 1, 28, 28])?, Tensor::randint(0, 10, [32])?);
    let each = of_each.call((&x, &y))?;
    let of_batch = nn::cross_entropy(&model.forward(&x)?, &y)?.backward()?;

    let mut saved = vec![("x".to_owned(), x), ("y".to_owned(), y)];
    for (name, weight) in model.state() {
        let gradients = each.of(&weight)?;
        println!("{name}: {:?}", gradients.shape());
        let error = (gradients.mean(0)? - of_batch.of(&weight)?).abs().amax(..)?;
        assert!(error.item::<f32>()? < 1e-5);
        saved.push((format!("gradient.{name}"), gradients.clone()));
        saved.push((name, weight.get()));
    }
    std::env::args().nth(1).map_or(Ok(()), |path| rushlight::io::save(path, saved))
}
