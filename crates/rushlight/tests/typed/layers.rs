//! Typed layers are their untyped twins: in results, gradients, compilation and files.

use rushlight::prelude::*;
use rushlight::typed::nn as layers;
use rushlight::typed::prelude::*;

use crate::{Batch, Seq, assert_refused, index, sample};

#[derive(Clone, Module)]
struct Net {
    conv: layers::Conv2d<dim![1], dim![4], 3, 2, 1>,
    norm: layers::BatchNorm2d<dim![4]>,
    head: layers::Linear<dim![4 * 3 * 3], dim![10]>,
}

#[derive(Module)]
struct Twin {
    conv: nn::Conv2d,
    norm: nn::BatchNorm2d,
    head: nn::Linear,
}

#[test]
fn a_model_saves_compiles_and_learns_as_its_twin() -> Result<()> {
    let net = Net {
        conv: layers::Conv2d::new()?,
        norm: layers::BatchNorm2d::new()?,
        head: layers::Linear::new()?,
    };
    let twin = Twin {
        conv: nn::Conv2d::with(1, 4, 3, nn::ConvOptions::default().stride(2).padding(1))?,
        norm: nn::BatchNorm2d::new(4)?,
        head: nn::Linear::new(36, 10)?,
    };
    let folder = tempfile::tempdir()?;
    net.save(folder.path().join("net.safetensors"))?;
    twin.load(folder.path().join("net.safetensors"))?;
    let before = net.deep_clone()?;

    let optimizer = optim::SGD::new(net.parameters(), 0.1)?;
    let step = compile(|x: &Typed<shape![Batch, 1, 6, 6]>, y: &Typed<shape![Batch]>| {
        let features = net.norm.forward(&net.conv.forward(x)?)?.flatten::<1, -1>()?;
        let loss = layers::cross_entropy(&net.head.forward(&features)?, y)?;
        optimizer.step(loss.backward()?)?;
        Ok(loss)
    });
    let twin_optimizer = optim::SGD::new(twin.parameters(), 0.1)?;
    for _ in 0..2 {
        let (x, y) = (sample(), index());
        let loss: Typed<shape![]> = step.call((&x, &y))?;
        let features = twin.norm.forward(&twin.conv.forward(&x)?)?.flatten(1, -1)?;
        let expected = nn::cross_entropy(&twin.head.forward(&features)?, &y)?;
        twin_optimizer.step(expected.backward()?)?;
        assert!((loss.item::<f32>()? - expected.item::<f32>()?).abs() < 1e-4);
    }
    assert_eq!(step.plan_count(), 1);
    assert!(!before.head.weight.get().equal(&net.head.weight.get())?);
    Ok(())
}

#[test]
fn attention_layers_keep_their_input_shape() -> Result<()> {
    let table = layers::Embedding::<dim![50], dim![8]>::new()?;
    let x = table.forward(&index::<shape![Batch, Seq]>())?;
    let memory = sample::<shape![Batch, 3, 8]>();
    let cross = layers::MultiheadAttention::<dim![8], dim![2]>::new()?;
    let x = cross.forward(&x, &memory, &memory, &Default::default())?;
    let x = layers::GroupedQueryAttention::<dim![8]>::new(4, 2)?.forward(&x)?;
    let mask = sample::<shape![Seq, 3]>().gt(0)?;
    let x = layers::masked_attention(&x, &memory, &memory, &mask, Default::default())?;
    let logits: Typed<shape![Batch, Seq, 50]> = table.tied().forward(&x)?;
    assert_eq!(logits.shape(), [2, 5, 50]);
    Ok(())
}

#[test]
fn converting_a_layer_checks_it() -> Result<()> {
    type Conv = layers::Conv1d<dim![2], dim![3], 3>;
    let (linear, conv) = (nn::Linear::new(4, 5)?, nn::Conv1d::new(3, 2, 3)?);
    assert_refused(layers::Linear::<Seq, Seq>::try_from(linear), "Seq is both 5 and 4");
    assert_refused(Conv::try_from(conv), "expected [2, 3], but the shape is [3, 2]");
    let padded = Conv::try_from(nn::Conv1d::with(2, 3, 3, nn::ConvOptions::default().same())?)?;
    assert_refused(padded.forward(&sample::<shape![1, 2, 9]>()), "dimension 2 is 9, not 7");
    Ok(())
}
