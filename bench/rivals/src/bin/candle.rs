//! candle's side. Its fused layer norm and softmax have no gradients, so the plain ones are used.

use candle_core::{D, DType, Device, Module, Result, Tensor};
use candle_nn::{Activation, AdamW, Conv2dConfig, Init, Optimizer, RNN, Sequential};
use candle_nn::{VarBuilder, VarMap, conv2d, embedding, func, linear, loss, lstm, ops, seq};

const CPU: &Device = &Device::Cpu;

fn classes(count: f32, shape: &[usize]) -> Result<Tensor> {
    Tensor::rand(0.0, count - 0.01, shape, CPU)?.to_dtype(DType::U32)
}

fn dense(widths: &[usize], activation: Activation, names: &VarBuilder) -> Result<Sequential> {
    widths.windows(2).enumerate().try_fold(seq(), |layers, (number, pair)| {
        let layers = if number > 0 { layers.add(activation) } else { layers };
        Ok(layers.add(linear(pair[0], pair[1], names.pp(number))?))
    })
}

fn norm(names: VarBuilder) -> Result<impl Module + use<>> {
    let weight = names.get_with_hints(256, "weight", Init::Const(1.0))?;
    let bias = names.get(256, "bias")?;
    Ok(func(move |x| ops::layer_norm_slow(x, &weight, &bias, 1e-5)))
}

fn block(names: VarBuilder) -> Result<impl Module + use<>> {
    let project = seq().add(norm(names.pp("first"))?).add(linear(256, 768, names.pp("project"))?);
    let mix = linear(256, 256, names.pp("mix"))?;
    let feed = dense(&[256, 1024, 256], Activation::GeluPytorchTanh, &names)?;
    let feed = seq().add(norm(names.pp("second"))?).add(feed);
    let mask = Tensor::tril2(128, DType::F32, CPU)?.log()?;
    Ok(move |x: &Tensor| {
        let parts = project.forward(x)?.reshape((16, 128, 3, 4, 64))?.permute((2, 0, 3, 1, 4))?;
        let part = |number| parts.get(number)?.contiguous();
        let scores = (part(0)?.matmul(&part(1)?.t()?)? / 8.0)?.broadcast_add(&mask)?;
        let seen = ops::softmax(&scores, D::Minus1)?.matmul(&part(2)?)?;
        let x = (x + mix.forward(&seen.transpose(1, 2)?.reshape(x.shape())?)?)?;
        feed.forward(&x)? + x
    })
}

fn gpt(names: &VarBuilder) -> Result<Sequential> {
    let small = Init::Randn { mean: 0.0, stdev: 0.02 };
    let tokens = names.get_with_hints((256, 256), "tokens", small)?;
    let places = names.get_with_hints((128, 256), "places", small)?;
    let mut layers = seq().add(candle_nn::Embedding::new(tokens.clone(), 256));
    layers = layers.add_fn(move |x| x.broadcast_add(&places));
    for number in 0..4 {
        layers = layers.add(block(names.pp(number))?);
    }
    Ok(layers.add(norm(names.pp("last"))?).add(candle_nn::Linear::new(tokens, None)))
}

/// The model, its inputs and its targets.
fn workload(name: &str, names: &VarBuilder) -> Result<(Sequential, Tensor, Tensor)> {
    let normal = |shape: &[usize]| Tensor::randn(0f32, 1.0, shape, CPU);
    Ok(match name {
        "tiny" => {
            let x = (normal(&[64, 1])? * 3.0)?;
            (dense(&[1, 64, 32, 1], Activation::Elu(1.0), names)?, x.clone(), x.sin()?)
        }
        "mlp" => {
            let model = dense(&[784, 512, 256, 10], Activation::Relu, names)?;
            (model, normal(&[128, 784])?, classes(10.0, &[128])?)
        }
        "cnn" => {
            let (mut model, padded) = (seq(), Conv2dConfig { padding: 1, ..Default::default() });
            for (inputs, outputs) in [(1, 32), (32, 64)] {
                model = model.add(conv2d(inputs, outputs, 3, padded, names.pp(outputs))?);
                model = model.add_fn(|x| x.relu()?.max_pool2d(2));
            }
            let head = dense(&[3136, 128, 10], Activation::Relu, names)?;
            let model = model.add_fn(|x| x.flatten_from(1)).add(head);
            (model, normal(&[64, 1, 28, 28])?, classes(10.0, &[64])?)
        }
        "lstm" => {
            let mut model = seq().add(embedding(256, 128, names.pp("embed"))?);
            for inputs in [128, 256] {
                let layer = lstm(inputs, 256, Default::default(), names.pp(inputs))?;
                model = model.add_fn(move |x| layer.states_to_tensor(&layer.seq(x)?));
            }
            let model = model.add(linear(256, 256, names.pp("head"))?);
            (model, classes(256.0, &[32, 64])?, classes(256.0, &[2048])?)
        }
        "gpt-mini" => (gpt(names)?, classes(256.0, &[16, 128])?, classes(256.0, &[2048])?),
        _ => candle_core::bail!("there is no workload called {name}"),
    })
}

fn main() -> Result<()> {
    let (name, variables) = (rivals::workload(), VarMap::new());
    let (model, x, y) = workload(&name, &VarBuilder::from_varmap(&variables, DType::F32, CPU))?;
    let mut optimizer = AdamW::new_lr(variables.all_vars(), 1e-3)?;
    let mut step = || {
        let output = model.forward(&x)?.flatten_to(D::Minus2)?;
        let loss = match &*name {
            "tiny" => loss::huber(&output, &y, 1.0)?,
            _ => loss::cross_entropy(&output, &y)?,
        };
        optimizer.backward_step(&loss)?;
        loss.to_scalar()
    };
    let parameters = variables.all_vars().iter().map(|it| it.elem_count()).sum();
    rivals::measure(parameters, || step().expect("a step"));
    Ok(())
}
