//! The models that are timed, each with a random batch.

use std::path::Path;

use clap::ValueEnum;
use rushlight::nn::{Conv2d, ConvOptions, Linear, PoolOptions, Sequential, sequential};
use rushlight::prelude::*;

use crate::gpt::Gpt;

#[derive(Clone, Copy, ValueEnum)]
pub enum Workload {
    Tiny,
    Mlp,
    Cnn,
    Lstm,
    GptMini,
    Resnet18,
    Resnet18Large,
    Gpt2,
}

pub struct Task {
    pub model: Box<dyn Layer>,
    pub input: Tensor,
    pub target: Tensor,
    pub loss: fn(&Tensor, &Tensor) -> Result<Tensor>,
}

impl Task {
    /// Writes the batch, and the parameters by their positions, which other libraries share.
    pub fn save(&self, path: &Path) -> Result<()> {
        let mut tensors = vec![("input".into(), self.input.clone())];
        tensors.push(("target".into(), self.target.clone()));
        for (number, parameter) in self.model.parameters().iter().enumerate() {
            tensors.push((format!("parameters.{number}"), parameter.get()));
        }
        rushlight::io::save(path, tensors)
    }
}

impl Workload {
    /// Those that suit a CPU.
    pub const SMALL: &[Self] =
        &[Self::Tiny, Self::Mlp, Self::Cnn, Self::Lstm, Self::GptMini, Self::Resnet18];

    pub fn build(self, batch_size: Option<usize>) -> Result<Task> {
        let batch = |usual| batch_size.unwrap_or(usual);
        match self {
            Self::Tiny => tiny(batch(64)),
            Self::Mlp => classifier(mlp()?, 10, &[batch(128), 784]),
            Self::Cnn => classifier(cnn()?, 10, &[batch(64), 1, 28, 28]),
            Self::Lstm => language_model(CharLstm::new()?, 256, [batch(32), 64]),
            Self::GptMini => language_model(Gpt::new(256, 128, 256, 4, 4)?, 256, [batch(16), 128]),
            Self::Resnet18 => classifier(resnet18()?, 1000, &[batch(8), 3, 224, 224]),
            Self::Resnet18Large => classifier(resnet18()?, 1000, &[batch(256), 3, 224, 224]),
            Self::Gpt2 => {
                language_model(Gpt::new(50304, 1024, 768, 12, 12)?, 50304, [batch(32), 1024])
            }
        }
    }
}

fn classifier(model: Sequential, classes: i64, shape: &[usize]) -> Result<Task> {
    let mut input = Tensor::randn(shape)?;
    if input.rank() == 4 {
        // Channels last, as image decoders give them and as PyTorch's side has them.
        input = input.permute([0, 2, 3, 1])?.contiguous().permute([0, 3, 1, 2])?;
    }
    let target = Tensor::randint(0, classes, shape[0])?;
    Ok(Task { model: Box::new(model), input, target, loss: nn::cross_entropy })
}

fn language_model(model: impl Layer + 'static, vocabulary: i64, shape: [usize; 2]) -> Result<Task> {
    let input = Tensor::randint(0, vocabulary, shape)?;
    let target = Tensor::randint(0, vocabulary, shape)?;
    let loss = |logits: &Tensor, ids: &Tensor| {
        nn::cross_entropy(&logits.flatten(0, 1)?, &ids.flatten(0, 1)?)
    };
    Ok(Task { model: Box::new(model), input, target, loss })
}

fn tiny(batch: usize) -> Result<Task> {
    let elu = |x: &Tensor| x.elu(1.0);
    let model =
        sequential![Linear::new(1, 64)?, elu, Linear::new(64, 32)?, elu, Linear::new(32, 1)?];
    let input = Tensor::randn([batch, 1])? * 3.0;
    Ok(Task { model: Box::new(model), target: input.sin(), input, loss: nn::huber_loss })
}

fn mlp() -> Result<Sequential> {
    let [first, second] = [Linear::new(784, 512)?, Linear::new(512, 256)?];
    Ok(sequential![first, Tensor::relu, second, Tensor::relu, Linear::new(256, 10)?])
}

fn cnn() -> Result<Sequential> {
    let stage = |inputs, outputs| -> Result<_> {
        let conv = Conv2d::with(inputs, outputs, 3, ConvOptions::default().padding(1))?;
        Ok(sequential![conv, Tensor::relu, nn::MaxPool2d::new(2)])
    };
    let head = sequential![
        nn::Flatten::new(),
        Linear::new(3136, 128)?,
        Tensor::relu,
        Linear::new(128, 10)?
    ];
    Ok(sequential![stage(1, 32)?, stage(32, 64)?, head])
}

#[derive(Module)]
struct CharLstm {
    embed: nn::Embedding,
    lstm: nn::LSTM,
    head: Linear,
}

impl CharLstm {
    fn new() -> Result<Self> {
        let options = nn::RNNOptions::default().num_layers(2).batch_first(true);
        let embed = nn::Embedding::new(256, 128)?;
        let lstm = nn::LSTM::with(128, 256, options)?;
        Ok(Self { embed, lstm, head: Linear::new(256, 256)? })
    }
}

impl Layer for CharLstm {
    fn forward(&self, ids: &Tensor) -> Result<Tensor> {
        let (outputs, _) = self.lstm.forward(&self.embed.forward(ids)?, None)?;
        self.head.forward(&outputs)
    }
}

fn conv_norm(inputs: usize, outputs: usize, size: usize, stride: usize) -> Result<Sequential> {
    let options = ConvOptions::default().stride(stride).padding(size / 2).bias(false);
    Ok(sequential![Conv2d::with(inputs, outputs, size, options)?, nn::BatchNorm2d::new(outputs)?])
}

#[derive(Module)]
struct Residual {
    branch: Sequential,
    skip: Sequential,
}

impl Residual {
    fn new(inputs: usize, outputs: usize) -> Result<Self> {
        let stride = outputs / inputs;
        let first = conv_norm(inputs, outputs, 3, stride)?;
        let second = conv_norm(outputs, outputs, 3, 1)?;
        let skip =
            if stride > 1 { conv_norm(inputs, outputs, 1, stride)? } else { Sequential::new() };
        Ok(Self { branch: sequential![first, Tensor::relu, second], skip })
    }
}

impl Layer for Residual {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        Ok((self.branch.forward(x)? + self.skip.forward(x)?).relu())
    }
}

fn resnet18() -> Result<Sequential> {
    let pool = nn::MaxPool2d::with(3, PoolOptions::default().stride(2).padding(1));
    let mut model = sequential![conv_norm(3, 64, 7, 2)?, Tensor::relu, pool];
    for pair in [64, 64, 64, 128, 128, 256, 256, 512, 512].windows(2) {
        model = model.then(Residual::new(pair[0], pair[1])?);
    }
    Ok(model
        .then(nn::AdaptiveAvgPool2d::new(1))
        .then(nn::Flatten::new())
        .then(Linear::new(512, 1000)?))
}
