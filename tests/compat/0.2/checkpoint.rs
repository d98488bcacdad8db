//! A checkpoint of each new optimiser, schedule, loader and kind of layer that has variables.

use rushlight::data::{StreamLoader, WeightedRandomSampler};
use rushlight::io::Checkpoint;
use rushlight::optim::*;
use rushlight::prelude::*;

use super::support::{copy_as_version_9, file, recorded, refuses_version_9, wave};

#[derive(Module)]
struct Model {
    bag: nn::EmbeddingBag,
    rounding: rushlight::int8::FakeQuantize,
    directed: nn::Parametrized<nn::Linear>,
    bounded: nn::Parametrized<nn::Linear>,
    head: nn::Linear,
}

struct Training {
    model: Model,
    optimizers: Vec<Box<dyn Optimizer>>,
    scheduler: Scheduler<SequentialLR>,
    point: Variable,
    lbfgs: LBFGS,
    loader: DataLoader,
    stream: StreamLoader<Tensor>,
}

impl Training {
    fn new() -> Result<Self> {
        let model = Model {
            bag: nn::EmbeddingBag::new(3, 4, nn::BagMode::Mean)?,
            rounding: rushlight::int8::FakeQuantize::new()?,
            directed: nn::weight_norm(nn::Linear::new(4, 4)?)?,
            bounded: nn::spectral_norm(nn::Linear::new(4, 4)?)?,
            head: nn::Linear::new(4, 3)?,
        };
        let muon = Muon::new([model.head.weight.clone()], 0.05)?;
        let optimizers: Vec<Box<dyn Optimizer>> = vec![
            Box::new(Combined::new(muon, SGD::new(model.head.bias.clone(), 0.1)?)?),
            Box::new(SparseAdam::new(model.bag.parameters(), 0.05)?),
            Box::new(NAdam::new(model.directed.parameters(), 0.05)?),
            Box::new(Adafactor::new(model.bounded.parameters(), 0.05)?),
        ];
        let decay = ChainedScheduler::new(ExponentialLR::new(0.9)).and(StepLR::new(2, 0.5));
        let schedule = SequentialLR::new(LinearLR::new(0.5, 1.0, 2)).then(2, decay);
        let point = Variable::parameter(tensor![-1.0, 1.5].to(DType::F64)?)?;
        let sampler = WeightedRandomSampler::new((1..=150).map(f64::from), 150)?;
        let numbers = || Ok((0..12i64).map(|number| Ok(Tensor::new(number))));
        Ok(Self {
            scheduler: Scheduler::new(&optimizers[0], schedule)?,
            lbfgs: LBFGS::with([point.clone()], 0.5, LBFGSOptions::default().max_iter(1))?,
            loader: DataLoader::new(data::iris()?, 30).sampler(sampler, 3),
            stream: StreamLoader::new(numbers, 4).shuffle(1, 6),
            model,
            optimizers,
            point,
        })
    }

    fn checkpoint(&self) -> Checkpoint<'_> {
        Checkpoint::new()
            .with("model", &self.model)
            .with("optimizers", &self.optimizers)
            .with("scheduler", &self.scheduler)
            .with("point", &self.point)
            .with("lbfgs", &self.lbfgs)
            .with("loader", &self.loader)
            .with("stream", &self.stream)
    }

    fn step(&self, (x, y): (Tensor, Tensor)) -> Result<()> {
        let model = &self.model;
        let bags = model.bag.forward_with(&y.unsqueeze(1)?, nn::BagOptions::default())?;
        let hidden = model.directed.forward(&(model.rounding.forward(&x)? / 4 + bags))?.tanh();
        let logits = model.head.forward(&model.bounded.forward(&hidden)?)?;
        let gradients = nn::cross_entropy(&logits, &y)?.backward()?;
        for optimizer in &self.optimizers {
            optimizer.step(gradients.clone())?;
        }
        self.lbfgs.step_with(|| self.point.get().cosh().sum(..))?;
        self.scheduler.step()
    }
}

#[test]
fn it_resumes_within_an_epoch() -> Result<()> {
    let training = Training::new()?;
    assert!(training.checkpoint().resume(file("checkpoint.safetensors"))?);
    assert_eq!((training.loader.position()?, training.stream.position()?), ((0, 3), (0, 1)));
    for batch in &training.loader {
        training.step(batch?)?;
    }
    let model = &training.model;
    recorded("muon", &model.head.weight.get());
    recorded("sparse adam", &model.bag.weight.get());
    recorded("nadam", &model.directed.weight()?);
    recorded("adafactor", &model.bounded.weight()?);
    recorded("lbfgs", &training.point.get());
    recorded("rate", &Tensor::new(training.optimizers[0].learning_rate()? as f32));
    let rest = training.stream.iter().collect::<Result<Vec<_>>>()?;
    recorded("rest of the stream", &Tensor::cat(&rest, 0)?);
    Ok(())
}

#[test]
fn a_model_loads_out_of_it() -> Result<()> {
    let model = Training::new()?.model;
    model.load(file("checkpoint.safetensors"))?;
    model.eval()?;
    recorded("stored head", &model.head.forward(&wave(&[1, 4])?)?);
    Ok(())
}

#[test]
fn a_later_version_of_it_or_of_a_loader_is_refused() -> Result<()> {
    let training = Training::new()?;
    let folder = tempfile::tempdir()?;
    let path = folder.path().join("later.safetensors");
    copy_as_version_9(&file("checkpoint.safetensors"), &path, "rushlight.checkpoint");
    refuses_version_9(training.checkpoint().resume(&path));

    let (_, position) = training.loader.state().remove(0);
    position.set(&position.get().index_put(0, 9)?)?;
    assert!(training.loader.position().unwrap_err().to_string().contains("version"));
    Ok(())
}
