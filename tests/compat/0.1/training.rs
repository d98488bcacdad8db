//! Models, data, optimisers and `compile`.

use rushlight::distributed::{DataParallel, World};
use rushlight::prelude::*;
use rushlight::{Compiled, aot};

use crate::support::close;

#[derive(Clone, Module)]
struct Classifier {
    #[module(rename = "scale")]
    standardize: data::Standardize,
    body: nn::Sequential,
    #[module(skip)]
    #[allow(dead_code, reason = "it is here to be skipped")]
    name: char,
}

impl Layer for Classifier {
    fn forward(&self, input: &Tensor) -> Result<Tensor> {
        self.body.forward(&self.standardize.forward(input)?)
    }
}

#[test]
fn a_classifier_learns() -> Result<()> {
    manual_seed(0)?;
    let (world, device) = (World::init()?, Device::cpu());
    let [train, test] = data::iris()?.random_split([0.8, 0.2], 0)?;
    let (hidden, output) = (nn::Linear::new(4, 16)?, nn::Linear::with_bias(16, 3, false)?);
    let body = nn::sequential![hidden, Tensor::gelu, nn::Dropout::new(0.05), output];
    let standardize = data::Standardize::fit(&train.all()?.0)?;
    let model = Classifier { standardize, body, name: 'a' };
    model.to(device)?;
    assert_eq!((model.parameter_count(), &model.state()[0].0[..]), (128, "scale.mean"));
    let untrained = model.deep_clone()?;

    let options = optim::AdamWOptions::default().betas((0.9, 0.99)).weight_decay(0.01);
    let optimizer = optim::AdamW::with(model.parameters(), 0.03, options)?;
    let schedule = optim::Warmup::new(optim::CosineAnnealingLR::new(200).eta_min(1e-3), 5);
    let scheduler = optim::Scheduler::new(&optimizer, schedule)?;
    let parallel = DataParallel::new(&world, &model)?;
    let step = compile(|x: &Tensor, y: &Tensor| {
        let loss = nn::cross_entropy(&model.forward(x)?, y)?;
        optimizer.step(parallel.backward(&loss, x.size(0)?)?.clip_norm(1.0)?)
    });
    let loader = DataLoader::new(train, 30).shuffle(1).num_workers(1).on(device);
    for _epoch in 0..30 {
        for batch in &loader {
            let (x, y) = batch?;
            step.call((&x, &y))?;
            scheduler.step()?;
        }
    }

    model.eval()?;
    let (x, y) = test.all()?;
    assert!(model.forward(&x)?.argmax(-1)?.eq(&y)?.sum(..)?.item::<i64>()? >= 24);
    let folder = tempfile::tempdir()?;
    model.save(folder.path().join("model.safetensors"))?;
    untrained.load(folder.path().join("model.safetensors"))?;
    untrained.eval()?;
    assert!(untrained.forward(&x)?.allclose(&model.forward(&x)?)?);
    assert!(untrained.load_partial(&model.state_dict())?.is_exact());
    model.freeze()?;
    assert!(!model.parameters()[0].is_trainable() && model.summary().contains("body"));
    Ok(())
}

#[test]
fn a_compiled_function_is_kept_in_a_field_and_exported() -> Result<()> {
    type Step = Box<dyn Fn(&Tensor) -> Result<Tensor> + Send + Sync>;
    struct Counter(Compiled<fn(Tensor) -> Tensor, Step>);

    let total = Variable::buffer(Tensor::zeros(2)?)?;
    let add: Step = Box::new(move |x| total.set(&(total.get() + x)).map(|()| total.get()));
    let counter = Counter(compile(add));
    let _ = counter.0.call(&tensor![1.0, 2.0])?;
    close(&counter.0.call(&tensor![1.0, 2.0])?, &[2.0, 4.0]);

    let export = aot::Export::new("counter")?.function("add", &counter.0, &Tensor::zeros(2)?)?;
    let source = export.finish()?;
    assert!(source.rust().contains("pub fn add(") && source.c_header().contains("counter_add("));

    let many = compile(|all: &[Tensor]| Ok((Tensor::stack(all, 0)?, vec![all[0].neg()])));
    close(&many.call(&[tensor![1.0], tensor![2.0]])?.0, &[1.0, 2.0]);
    Ok(())
}

#[test]
fn padded_batches_and_a_cache() -> Result<()> {
    let lists = data::from_fn(3, |i| Tensor::arange(i + 1)).map(|list| Ok(list + 1)).padded(0);
    let ids = DataLoader::new(lists, 2).drop_last(true).iter().next().unwrap()?;
    close(&ids, &[1.0, 0.0, 1.0, 2.0]);

    let options = nn::TransformerOptions::default().dim_feedforward(8).dropout(0.0);
    let model = nn::TransformerEncoder::with(4, 2, 1, options.batch_first(true))?;
    let x = nn::Embedding::with_padding(3, 4, 0)?.forward(&ids)?;
    let (cache, none) = (model.cache(2, 4)?, nn::AttentionMasks::default());
    let _ = model.forward_cached(&x.i((.., ..1))?, &cache, &none)?;
    let last = model.forward_cached(&x.i((.., 1..))?, &cache, &none)?;
    let whole = model.forward_with(&x, &none.is_causal(true))?;
    close(&last, &whole.i((.., 1..))?.to_vec()?);
    Ok(())
}
