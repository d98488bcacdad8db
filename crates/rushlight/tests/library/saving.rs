//! Saving, loading, copying and summarising modules.

use rushlight::io;
use rushlight::nn::{Embedding, Linear, StateDict, sequential};
use rushlight::prelude::*;

use crate::{assert_close, assert_refused};

#[derive(Clone, Module)]
struct Tied {
    embed: Embedding,
    head: Box<Linear>,
}

fn tied(weight: Tensor) -> Result<Tied> {
    let weight = Variable::parameter(weight)?;
    let head = Box::new(Linear::from_variables(weight.clone(), None));
    Ok(Tied { embed: Embedding::from_variable(weight), head })
}

fn bytes(module: &impl Module) -> Vec<Vec<u8>> {
    module.state().iter().map(|(_, variable)| variable.get().to_bytes().unwrap()).collect()
}

#[test]
fn loading_converts_to_each_variables_dtype_and_device() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let path = folder.path().join("model.safetensors");
    let saved = Linear::new(3, 2)?;
    saved.save(&path)?;
    let model = nn::uninitialized(|| Linear::new(3, 2))?;
    model.to(DType::F64)?;
    model.to(Device::reference())?;
    model.load(&path)?;
    assert_eq!((model.weight.dtype(), model.weight.device()), (DType::F64, Device::reference()));
    assert_eq!(model.weight.get().to_vec::<f32>()?, saved.weight.get().to_vec::<f32>()?);
    Ok(())
}

#[test]
fn a_view_is_saved_as_its_packed_copy() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let path = folder.path().join("view.safetensors");
    io::save(&path, [("weight", Tensor::arange(6.0)?.reshape([2, 3])?.transpose(0, 1)?)])?;
    let model = Linear::with_bias(2, 3, false)?;
    model.load(&path)?;
    assert_close(&model.weight.get(), &[0.0, 3.0, 1.0, 4.0, 2.0, 5.0]);
    Ok(())
}

#[test]
fn tied_weights_need_one_of_their_names_and_one_value() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let path = folder.path().join("tied.safetensors");
    tied(tensor![[1.0], [2.0]])?.save(&path)?;
    assert!(StateDict::open(&path)?.names().eq(["embed.weight"]));
    let model = tied(Tensor::zeros([2, 1])?)?;
    model.load(&path)?;
    assert_close(&model.head.weight.get(), &[1.0, 2.0]);

    let mut values = StateDict::from_iter([("head.weight", tensor![[3.0], [4.0]])]);
    model.load_state_dict(&values)?;
    model.load_state_dict(&model.state_dict())?;
    values.insert("embed.weight", tensor![[5.0], [6.0]]);
    assert_refused(model.load_state_dict(&values), "tied, but their values differ");
    assert_close(&model.embed.weight.get(), &[3.0, 4.0]);
    Ok(())
}

#[test]
fn a_strict_load_lists_every_fault_and_changes_nothing() -> Result<()> {
    let model = sequential![Linear::new(2, 2)?, Linear::with_bias(2, 3, false)?];
    let before = bytes(&model);
    let ones = Tensor::ones([2, 2])?;
    let values: StateDict =
        ["0.weight", "1.weight", "x"].map(|n| (n, ones.clone())).into_iter().collect();
    let faults =
        "missing: 0.bias\n  unexpected: x\n  misshapen: 1.weight is [2, 2], expected [3, 2]";
    assert_refused(model.load_state_dict(&values), faults);
    assert_eq!(bytes(&model), before);

    assert_eq!(model.load_partial(&values)?.loaded, ["0.weight"]);
    assert_close(&model.parameters()[0].get(), &[1.0; 4]);
    assert_refused(values.rename(|_| Some("same".into())), "would both be");
    Ok(())
}

#[test]
fn a_deep_clone_keeps_ties_and_shares_nothing() -> Result<()> {
    manual_seed(0)?;
    let model = tied(tensor![[1.0], [2.0]])?;
    model.freeze()?;
    let copy = model.deep_clone()?;
    assert!(copy.embed.weight == copy.head.weight && !copy.head.weight.is_trainable());
    Variable::update([&model.embed.weight], [], |[w], []| [w + 1.0])?;
    assert_close(&copy.head.weight.get(), &[1.0, 2.0]);

    let shared = Linear::new(2, 2)?;
    let model =
        sequential![shared.clone(), Tensor::relu, sequential![shared, nn::BatchNorm1d::new(2)?]];
    let (copy, before) = (model.deep_clone()?, bytes(&model));
    assert_eq!((copy.parameters().len(), bytes(&copy)), (4, before.clone()));
    model.eval()?;
    _ = copy.forward(&Tensor::randn([4, 2])?)?;
    assert!(bytes(&model) == before && bytes(&copy) != before);
    Ok(())
}

#[test]
fn built_in_layers_can_be_copied_and_one_that_cannot_is_named() -> Result<()> {
    nn::LSTM::new(2, 3)?.deep_clone()?;
    nn::GRUCell::new(2, 3)?.deep_clone()?;
    _ = sequential![nn::Conv2d::new(1, 2, 3)?, nn::LayerNorm::new(2)?].deep_clone()?;

    #[derive(Module)]
    struct Scale(Variable);
    impl Layer for Scale {
        fn forward(&self, x: &Tensor) -> Result<Tensor> {
            x.try_mul(self.0.get())
        }
    }
    let model = sequential![Scale(Variable::parameter(tensor![1.0])?)];
    assert_refused(model.deep_clone(), "0.0 cannot be copied");
    Ok(())
}

#[test]
fn the_summary_shows_layers_shapes_and_counts() -> Result<()> {
    let first = Linear::new(100, 20)?;
    first.freeze()?;
    let last = Linear::with_bias(20, 20, false)?;
    let expected = "\
Name      Layer or shape  Parameters
(all)     Sequential           2,420
0         Linear               2,020
0.weight  f32 [20, 100]        2,000  frozen
0.bias    f32 [20]                20  frozen
1         relu
2         Linear                 400
2.weight  f32 [20, 20]           400  trainable
3         Linear
3.weight  f32 [20, 20]                tied to 2.weight
2,420 parameters: 400 trainable, 2,020 frozen";
    assert_eq!(sequential![first, Tensor::relu, last.clone(), last].summary(), expected);
    Ok(())
}
