//! Each kind of file that the libraries stored opens whole, and gives the values that it gave.

use rushlight::io::{self, Checkpoint, CsvOptions, Schema, Table, TensorFile};
use rushlight::prelude::*;
use rushlight_models::{LanguageModel, Lora, Pretrained};

use crate::support::{close, file, recorded};

fn wave(shape: &[usize]) -> Result<Tensor> {
    Tensor::arange(shape.iter().product::<usize>())?.to(DType::F32)?.sin().reshape(shape)
}

/// Each kind of layer that has variables, since their names and layouts are part of the format.
#[derive(Module)]
pub struct Layers {
    pub images: nn::Sequential,
    tokens: nn::Sequential,
    rnn: nn::RNN,
    gru: nn::GRUCell,
    lstm: nn::LSTM,
    transformer: nn::Transformer,
    head: nn::Linear,
}

impl Layers {
    pub fn new() -> Result<Self> {
        let embedding = nn::Embedding::new(5, 4)?;
        let attention = nn::GroupedQueryOptions::default().qk_norm(1e-6).sinks(true);
        let transformer = nn::TransformerOptions::default().dim_feedforward(4);
        Ok(Self {
            head: nn::Linear::from_variables(embedding.weight.clone(), None),
            images: nn::sequential![
                nn::Conv2d::new(1, 4, 2)?,
                nn::BatchNorm2d::new(4)?,
                nn::PReLU::new(4)?,
                nn::ConvTranspose2d::new(4, 2, 2)?,
                nn::GroupNorm::new(1, 2)?,
                nn::Flatten::new(),
                nn::Linear::new(18, 2)?,
            ],
            tokens: nn::sequential![
                embedding,
                nn::GroupedQueryAttention::with(4, 2, 1, attention)?,
                nn::RMSNorm::new(4)?,
                nn::SwiGLU::new(4, 4)?,
                nn::LayerNorm::new(4)?,
                nn::MixtureOfExperts::new(4, 2, 2, 2)?,
            ],
            rnn: nn::RNN::new(4, 4)?,
            gru: nn::GRUCell::new(4, 4)?,
            lstm: nn::LSTM::with(4, 2, nn::RNNOptions::default().bidirectional(true))?,
            transformer: nn::Transformer::with(4, 2, [1, 1], transformer)?,
        })
    }
}

#[test]
fn weights() -> Result<()> {
    let model = nn::uninitialized(Layers::new)?;
    model.load(file("weights.safetensors"))?;
    model.eval()?;
    recorded("images", &model.images.forward(&wave(&[2, 1, 3, 3])?)?);
    let tokens = model.tokens.forward(&tensor![[1, 4]])?;
    recorded("tokens", &model.head.forward(&tokens)?);
    let (x, none) = (wave(&[2, 4])?, nn::AttentionMasks::default());
    recorded("rnn", &model.rnn.forward(&x, None)?.0);
    recorded("gru", &model.gru.forward(&x, Some(&x))?);
    recorded("lstm", &model.lstm.forward(&x, None)?.0);
    recorded("transformer", &model.transformer.forward(&x, &x, &none, &none)?);
    Ok(())
}

#[test]
fn tensors_of_each_dtype() -> Result<()> {
    use DType::{BF16, Bool, F16, F32, F64, I32, I64, U8};
    let stored = TensorFile::open(file("dtypes.safetensors"))?;
    assert_eq!(stored.value("colour").and_then(|value| value.as_str()), Some("green"));
    assert_eq!((stored.tensors().len(), io::load(file("dtypes.safetensors"))?.len()), (8, 8));
    for dtype in [Bool, U8, I32, I64, F16, BF16, F32, F64] {
        let tensor = stored.load(dtype.name())?;
        assert_eq!((tensor.dtype(), tensor.shape()), (dtype, &[2, 2][..]));
        close(&tensor, if dtype == Bool { &[0.0, 1.0, 1.0, 1.0] } else { &[0.0, 1.0, 2.0, 100.0] });
    }
    close(&io::load_tensor(file("flower.npy"))?, &[5.0, 3.5, 1.5]);
    Ok(())
}

#[test]
fn a_schema() -> Result<()> {
    let schema = Schema::from_json(&std::fs::read_to_string(file("schema.json"))?)?;
    let options = CsvOptions::default().schema(&schema);
    let table = Table::from_csv_bytes(b"colour,size\nred,2.5\n", options)?;
    close(&table.to_tensor()?, &[2.5, 0.0, 0.0, 1.0]);
    Ok(())
}

/// Every optimiser, each on a layer of its own, and all that goes around them.
pub struct Training {
    layers: Vec<nn::Linear>,
    optimizers: Vec<Box<dyn Optimizer>>,
    scheduler: optim::Scheduler<optim::OneCycleLR>,
    plateau: optim::ReduceLROnPlateau,
    average: optim::Ema,
    scaler: optim::GradScaler,
    pub loader: DataLoader,
}

impl Training {
    pub fn new() -> Result<Self> {
        let layers = (0..8).map(|_| nn::Linear::new(4, 1)).collect::<Result<Vec<_>>>()?;
        let own = |layer: usize| layers[layer].parameters();
        let rmsprop = optim::RMSpropOptions::default().momentum(0.5).centered(true);
        let sgd = optim::SGD::with(own(7), 0.001, optim::SGDOptions::default().momentum(0.9))?;
        let optimizers: Vec<Box<dyn Optimizer>> = vec![
            Box::new(optim::AdamW::new(own(0), 0.1)?),
            Box::new(optim::Adam::with(own(1), 0.1, optim::AdamOptions::default().amsgrad(true))?),
            Box::new(optim::RAdam::new(own(2), 0.01)?),
            Box::new(optim::RMSprop::with(own(3), 0.01, rmsprop)?),
            Box::new(optim::Adagrad::new(own(4), 0.1)?),
            Box::new(optim::Adadelta::new(own(5), 5.0)?),
            Box::new(optim::Lion::new(own(6), 0.01)?),
            Box::new(optim::Lookahead::new(sgd, 2, 0.5)?),
        ];
        let impatient = optim::PlateauOptions::default().patience(1).factor(0.5);
        Ok(Self {
            scheduler: optim::Scheduler::new(&optimizers[0], optim::OneCycleLR::new(0.1, 10))?,
            plateau: optim::ReduceLROnPlateau::with(&optimizers[1], impatient)?,
            average: optim::Ema::new(layers.parameters(), 0.5)?,
            scaler: optim::GradScaler::new()?,
            loader: DataLoader::new(data::iris()?, 30).shuffle(3),
            layers,
            optimizers,
        })
    }

    pub fn checkpoint(&self) -> Checkpoint<'_> {
        let checkpoint = Checkpoint::new().with("model", &self.layers).with("loader", &self.loader);
        let checkpoint = checkpoint.with("optimizers", &self.optimizers);
        let checkpoint = checkpoint.with("scheduler", &self.scheduler);
        let checkpoint = checkpoint.with("plateau", &self.plateau);
        checkpoint.with("average", &self.average).with("scaler", &self.scaler)
    }

    pub fn step(&self, (x, y): (Tensor, Tensor)) -> Result<()> {
        let (x, y) = (x.dropout(0.25, true)?, y.to(DType::F32)?.unsqueeze(1)?);
        for (layer, optimizer) in self.layers.iter().zip(&self.optimizers) {
            let loss = nn::mse_loss(&layer.forward(&x)?, &y)?;
            self.scaler.step(optimizer, self.scaler.backward(&loss)?)?;
        }
        self.scheduler.step()?;
        self.plateau.step(1.0)?;
        self.average.update()
    }
}

#[test]
fn a_checkpoint_resumes_within_an_epoch() -> Result<()> {
    let (training, path) = (Training::new()?, file("checkpoint.safetensors"));
    assert!(training.checkpoint().resume(&path)?);
    assert_eq!(Checkpoint::read_notes(&path)?.unwrap()["remark"], "three steps in");
    assert_eq!((training.loader.position()?, training.scheduler.steps()?), ((0, 3), 3));
    training.loader.iter().try_for_each(|batch| training.step(batch?))?;
    let weights =
        || Tensor::cat(&Vec::from_iter(training.layers.iter().map(|it| it.weight.get())), 0);
    recorded("resumed", &weights()?);
    recorded("averaged", &training.average.scope(weights)?);
    Ok(())
}

#[test]
fn a_language_model_and_its_adapter() -> Result<()> {
    let mut model = LanguageModel::load(&Pretrained::open(file("llama"))?)?;
    let last = |model: &LanguageModel| model.forward(&tensor![[2, 0, 1]])?.select(1, -1);
    recorded("llama", &last(&model)?);
    Lora::load(&mut model, &Pretrained::open(file("lora"))?)?;
    recorded("lora", &last(&model)?);
    Ok(())
}

#[test]
fn an_exported_model() -> Result<()> {
    let model = rushlight_onnx::Model::open(file("images.onnx"))?;
    assert!(model.metadata().any(|entry| entry == ("colour", "green")));
    recorded("images", &model.forward(&wave(&[2, 1, 3, 3])?)?);
    Ok(())
}
