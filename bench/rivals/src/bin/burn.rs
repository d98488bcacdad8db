//! burn's side, on its `flex` backend.

use burn::nn::conv::{Conv2d, Conv2dConfig};
use burn::nn::loss::{CrossEntropyLossConfig, HuberLossConfig, Reduction};
use burn::nn::pool::MaxPool2dConfig;
use burn::nn::{Embedding, EmbeddingConfig, Initializer, LayerNorm, LayerNormConfig};
use burn::nn::{Linear, LinearConfig, Lstm, LstmConfig, PaddingConfig2d};
use burn::optim::{AdamWConfig, GradientsParams};
use burn::prelude::*;
use burn::tensor::activation::{elu, gelu_approximate, relu};
use burn::tensor::ops::AttentionModuleOptions;
use burn::tensor::{Distribution, module::attention};

/// The layers of any of the workloads, each kind in its order.
#[derive(Module, Debug, Default)]
struct Layers {
    dense: Vec<Linear>,
    convolutions: Vec<Conv2d>,
    tables: Vec<Embedding>,
    recurrent: Vec<Lstm>,
    norms: Vec<LayerNorm>,
}

impl Layers {
    fn new(name: &str, device: &Device) -> Self {
        let mut layers = Self::default();
        let dense: &[(usize, usize)] = match name {
            "tiny" => &[(1, 64), (64, 32), (32, 1)],
            "mlp" => &[(784, 512), (512, 256), (256, 10)],
            "cnn" => {
                let padded = |channels| {
                    Conv2dConfig::new(channels, [3, 3])
                        .with_padding(PaddingConfig2d::Same)
                        .init(device)
                };
                layers.convolutions = [[1, 32], [32, 64]].map(padded).into();
                &[(3136, 128), (128, 10)]
            }
            "lstm" => {
                layers.tables.push(EmbeddingConfig::new(256, 128).init(device));
                layers.recurrent =
                    [128, 256].map(|inputs| LstmConfig::new(inputs, 256, true).init(device)).into();
                &[(256, 256)]
            }
            "gpt-mini" => {
                let small = Initializer::Normal { mean: 0.0, std: 0.02 };
                let table = |rows| EmbeddingConfig::new(rows, 256).with_initializer(small.clone());
                layers.tables = [256, 128].map(|rows| table(rows).init(device)).into();
                layers.norms = (0..9).map(|_| LayerNormConfig::new(256).init(device)).collect();
                &[(256, 768), (256, 256), (256, 1024), (1024, 256)].repeat(4)
            }
            _ => panic!("there is no workload called {name}"),
        };
        layers.dense = dense.iter().map(|it| LinearConfig::new(it.0, it.1).init(device)).collect();
        layers
    }

    fn mlp(&self, x: Tensor<2>, activation: fn(Tensor<2>) -> Tensor<2>) -> Tensor<2> {
        let x = self.dense[0].forward(x);
        self.dense[1..].iter().fold(x, |x, layer| layer.forward(activation(x)))
    }

    fn cnn(&self, x: Tensor<4>) -> Tensor<2> {
        let pool = MaxPool2dConfig::new([2, 2]).init();
        let x = self.convolutions.iter().fold(x, |x, layer| pool.forward(relu(layer.forward(x))));
        self.mlp(x.flatten(1, 3), relu)
    }

    fn lstm(&self, ids: Tensor<2, Int>) -> Tensor<2> {
        let x = self.tables[0].forward(ids);
        let x = self.recurrent.iter().fold(x, |x, layer| layer.forward(x, None).0);
        self.mlp(x.flatten(0, 1), relu)
    }

    fn gpt(&self, ids: Tensor<2, Int>) -> Tensor<2> {
        let mut x = self.tables[0].forward(ids) + self.tables[1].weight.val().unsqueeze();
        for (dense, norms) in self.dense.chunks(4).zip(self.norms.chunks(2)) {
            let parts = dense[0].forward(norms[0].forward(x.clone()));
            let [q, k, v] = [0, 256, 512].map(|start| {
                parts.clone().narrow(2, start, 256).reshape([16, 128, 4, 64]).swap_dims(1, 2)
            });
            let options = AttentionModuleOptions { is_causal: true, ..Default::default() };
            let seen = attention(q, k, v, None, None, options);
            x = x + dense[1].forward(seen.swap_dims(1, 2).reshape([16, 128, 256]));
            let hidden = gelu_approximate(dense[2].forward(norms[1].forward(x.clone())));
            x = x + dense[3].forward(hidden);
        }
        self.norms[8].forward(x).flatten::<2>(0, 1).matmul(self.tables[0].weight.val().transpose())
    }
}

fn main() {
    let (name, device) = (rivals::workload(), &Device::flex().autodiff());
    let normal =
        |shape: [usize; 2]| Tensor::<2>::random(shape, Distribution::Normal(0.0, 1.0), device);
    let below = |count, shape: [usize; 2]| {
        Tensor::<2, Int>::random(shape, Distribution::Uniform(0.0, count), device)
    };
    let (x, ids, labels) = match &*name {
        "tiny" => (normal([64, 1]) * 3.0, [1, 1], below(1.0, [1, 1])),
        "mlp" => (normal([128, 784]), [1, 1], below(10.0, [1, 128])),
        "cnn" => (normal([64, 784]), [1, 1], below(10.0, [1, 64])),
        "lstm" => (normal([1, 1]), [32, 64], below(256.0, [1, 2048])),
        _ => (normal([1, 1]), [16, 128], below(256.0, [1, 2048])),
    };
    let (ids, labels, sines) = (below(256.0, ids), labels.flatten::<1>(0, 1), x.clone().sin());
    let (huber, entropy) =
        (HuberLossConfig::new(1.0).init(), CrossEntropyLossConfig::new().init(device));

    let (mut model, mut optimizer) = (Layers::new(&name, device), AdamWConfig::new().init());
    rivals::measure(model.num_params(), || {
        let output = match &*name {
            "tiny" => model.mlp(x.clone(), |x| elu(x, 1.0)),
            "mlp" => model.mlp(x.clone(), relu),
            "cnn" => model.cnn(x.clone().reshape([64, 1, 28, 28])),
            "lstm" => model.lstm(ids.clone()),
            _ => model.gpt(ids.clone()),
        };
        let loss = match &*name {
            "tiny" => huber.forward(output, sines.clone(), Reduction::Mean),
            _ => entropy.forward(output, labels.clone()),
        };
        let gradients = GradientsParams::from_grads(loss.backward(), &model);
        model = optimizer.step(1e-3, std::mem::take(&mut model), gradients);
        loss.into_scalar()
    });
}
