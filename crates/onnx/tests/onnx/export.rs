//! Exports give our results at other sizes: when imported again, and in ONNX Runtime.

use std::path::Path;
use std::process::Command;

use rushlight::index::step;
use rushlight::nn::{AttentionOptions, ConvOptions, PoolOptions, RNNOptions, sequential};
use rushlight::prelude::*;
use rushlight_onnx::proto::{self, Message};
use rushlight_onnx::{Dimension, ExportOptions, Model, export};

use crate::{assert_close, assert_fails, import, load, run};

type Forward = Box<dyn Fn(&Tensor) -> Result<Vec<Tensor>>>;

struct Case {
    name: &'static str,
    module: Box<dyn Module>,
    forward: Forward,
    /// The input, for a batch size and a length.
    input: fn(usize, usize) -> Result<Tensor>,
    /// Which dimension has the length, if that is dynamic.
    sequence: Option<usize>,
}

fn case<M: Module + 'static>(
    name: &'static str,
    module: M,
    forward: fn(&M, &Tensor) -> Result<Vec<Tensor>>,
    input: fn(usize, usize) -> Result<Tensor>,
    sequence: Option<usize>,
) -> Case {
    module.eval().unwrap();
    let module = std::sync::Arc::new(module);
    Case {
        name,
        module: Box::new(module.clone()),
        forward: Box::new(move |x| forward(&module, x)),
        input,
        sequence,
    }
}

#[derive(Module)]
struct Gpt {
    token: nn::Embedding,
    position: nn::Embedding,
    norm: nn::LayerNorm,
    qkv: nn::Linear,
    mlp: nn::Sequential,
}

fn gpt(model: &Gpt, ids: &Tensor) -> Result<Vec<Tensor>> {
    let [batch, time] = ids.sizes()?;
    let x = model.token.forward(ids)? + model.position.forward(&Tensor::arange(time)?)?;
    let qkv = model.qkv.forward(&model.norm.forward(&x)?)?.reshape((batch, time, 3, 2, -1))?;
    let [q, k, v] = [0, 1, 2].map(|part| qkv.select(2, part)?.transpose(1, 2));
    let mixed = nn::scaled_dot_product_attention(
        &q?,
        &k?,
        &v?,
        AttentionOptions::default().is_causal(true),
    )?;
    let x = x + mixed.transpose(1, 2)?.flatten(2, 3)?;
    Ok(vec![(&x + model.mlp.forward(&x)?).linear(&model.token.weight.get(), None)?])
}

/// A view or kernel of each kind, on `[batch, length, 6]`.
fn ops(x: &Tensor) -> Result<Vec<Tensor>> {
    let ([batch, len, _], heads) = (x.sizes()?, x.unflatten(2, [2, 3])?.transpose(1, 2)?);
    let (sorted, order) = x.sort(1)?;
    let (padding, shared) = (x.select(2, 0)?.gt(1.0)?, heads.narrow(1, 0, 1)?);
    let masks = AttentionOptions::default().enable_gqa(true).key_padding_mask(&padding);
    Ok(vec![
        x.clone(),
        x.permute([2, 0, 1])?.flip([1, 2])?,
        x.i((.., -1, step(1.., 2)))?,
        x.slice(2, step(.., 4))?.unsqueeze(0)?.expand([2, batch, len, 2])?,
        x.unfold(2, 3, 1)?.amax(-1)?,
        Tensor::cat(&[x, &x.sin(), &Tensor::ones([batch, 1, 6])?], 1)?.pad([1, 2])?,
        x.slice_scatter(&x.narrow(2, 0, 3)?.exp(), 2, step(.., 2))?,
        x.mean(1)? + x.var([0, 1])?,
        x.argmax(..)? + x.argmin(-1)? + x.gt(0)?.any(2)?,
        x.cumsum(1)?.log_softmax(1)?,
        sorted + x.gather(1, &order)? + x.scatter_add(1, &order, x)?,
        x.matmul(&x.mt()?)?.tril(0)?,
        x.rms_norm([6], None, 1e-5)?.silu().mish().elu(1.0).gelu(),
        x.atan2(x.flip(2)?)? + (x * 3.0).trunc() + x.remainder(0.7)?,
        nn::scaled_dot_product_attention(&heads, &shared, &shared, masks)?,
    ])
}

fn cases() -> Result<Vec<Case>> {
    manual_seed(0)?;
    let only = |model: &nn::Sequential, x: &Tensor| Ok(vec![model.forward(x)?]);
    let padded = || ConvOptions::default().padding(1);
    let cnn = sequential![
        nn::Conv2d::with(3, 4, 3, padded())?,
        nn::BatchNorm2d::new(4)?,
        Tensor::relu,
        nn::MaxPool2d::with(2, PoolOptions::default().ceil_mode(true)),
        nn::ConvTranspose2d::with(4, 4, 3, padded().stride(2).output_padding(1))?,
        nn::Conv2d::with(4, 6, 3, padded().stride(2).groups(2).bias(false))?,
        nn::AvgPool2d::with(3, PoolOptions::default().stride(2).padding(1)),
        nn::Flatten::new(),
        nn::Dropout::new(0.5),
        nn::Linear::new(54, 5)?,
    ];
    // This moves the running statistics off their first values.
    _ = cnn.forward(&Tensor::randn([4, 3, 9, 9])?)?;
    let (token, position) = (nn::Embedding::new(11, 8)?, nn::Embedding::new(16, 8)?);
    let mlp = sequential![nn::Linear::new(8, 32)?, Tensor::gelu_tanh, nn::Linear::new(32, 8)?];
    let transformer =
        Gpt { token, position, norm: nn::LayerNorm::new(8)?, qkv: nn::Linear::new(8, 24)?, mlp };
    let deep = RNNOptions::default().batch_first(true).num_layers(2).bidirectional(true);
    let series = |batch, len| Tensor::randn([batch, len, 6]);
    let mlp = sequential![nn::Linear::new(6, 9)?, Tensor::relu, nn::Linear::new(9, 3)?];
    let lstm =
        |model: &nn::LSTM, x: &Tensor| model.forward(x, None).map(|(y, (h, c))| vec![y, h, c]);
    let rotary = nn::RotaryEmbedding::new(4)?;
    let grouped = nn::GroupedQueryOptions::default().head_dim(4).rotary(&rotary).sliding_window(6);
    let experts = sequential![
        nn::GroupedQueryAttention::with(6, 4, 2, grouped.qk_norm(1e-5))?,
        nn::MixtureOfExperts::with(6, 5, 3, 2, nn::MixtureOptions::default().bias(true))?,
    ];
    let imported = |model: &Model, x: &Tensor| model.call(&[x.clone(), Tensor::zeros([1])?]);
    Ok(vec![
        case("mlp", mlp, only, |batch, _| Tensor::randn([batch, 6]), None),
        case("cnn", cnn, only, |batch, _| Tensor::randn([batch, 3, 9, 9]), None),
        case("lstm", nn::LSTM::with(6, 5, deep)?, lstm, series, Some(1)),
        case(
            "gru",
            nn::GRU::with(6, 5, deep)?,
            |it, x| it.forward(x, None).map(|(y, h)| vec![y, h]),
            series,
            Some(1),
        ),
        case(
            "rnn",
            nn::RNN::with(6, 5, deep.bias(false))?,
            |it, x| Ok(vec![it.forward(x, None)?.0]),
            series,
            Some(1),
        ),
        case("gpt", transformer, gpt, |batch, len| Tensor::randint(0, 11, [batch, len]), Some(1)),
        case(
            "encoder",
            sequential![nn::TransformerEncoderLayer::new(6, 2)?],
            only,
            series,
            Some(1),
        ),
        case("experts", experts, only, series, Some(1)),
        case("ops", nn::Flatten::new(), |_, x| ops(x), series, Some(1)),
        case(
            "imported",
            load(&import::spelled_out(Tensor::randn([4])?))?,
            imported,
            |batch, len| Tensor::randn([batch, 2, len, 4]),
            Some(2),
        ),
    ])
}

/// Exports each case at the oldest and the newest opset, and calls `check` at several sizes.
fn each_export(
    folder: &Path,
    mut check: impl FnMut(&Path, &Tensor, &[Tensor]) -> Result<()>,
) -> Result<()> {
    for case in cases()? {
        for opset in [18, 23] {
            let path = folder.join(format!("{}-{opset}.onnx", case.name));
            let options = ExportOptions::default()
                .opset(opset)
                .external_data(opset == 18)
                .dynamic("input", 0, "batch");
            let options = case
                .sequence
                .iter()
                .fold(options, |options, &dim| options.dynamic("input", dim, "sequence"));
            println!("{}", path.display());
            export(&path, &*case.module, &case.forward, &(case.input)(1, 4)?, options)?;
            for (batch, len) in [(1, 4), (7, 13), (2, 1)] {
                let x = (case.input)(batch, len)?;
                check(&path, &x, &(case.forward)(&x)?)?;
            }
        }
    }
    Ok(())
}

#[test]
fn exports_import_again() -> Result<()> {
    each_export(tempfile::tempdir()?.path(), |path, x, wanted| {
        let got = run(&Model::open(path)?, std::slice::from_ref(x));
        assert_eq!(got.len(), wanted.len());
        got.iter().zip(wanted).for_each(|(got, wanted)| assert_close(got, wanted));
        // On another device, shapes and constants start on the host and must follow the rest.
        if x.shape()[0] == 2 {
            let (model, device) = (Model::open(path)?, Device::reference());
            model.to(device)?;
            for (got, wanted) in run(&model, &[x.to(device)?]).iter().zip(wanted) {
                assert_close(got, &wanted.to(device)?);
            }
        }
        Ok(())
    })
}

#[test]
#[ignore = "needs onnx and onnxruntime in RUSHLIGHT_PYTHON"]
fn exports_pass_the_checker_and_run_in_onnx_runtime() -> Result<()> {
    check_in_onnx_runtime(|folder, save| {
        each_export(folder, |path, x, wanted| save(path, x, Some(wanted)))
    })
}

/// Takes an export, an input, and the results, or none if the model must fail.
type Save<'a> = &'a mut dyn FnMut(&Path, &Tensor, Option<&[Tensor]>) -> Result<()>;

/// Has ONNX Runtime repeat the runs that `write` saves of the models that it puts in a folder.
pub fn check_in_onnx_runtime(write: impl FnOnce(&Path, Save) -> Result<()>) -> Result<()> {
    let (folder, mut runs) = (tempfile::tempdir()?, 0..);
    write(folder.path(), &mut |path, x, wanted| {
        let names = (0..).map(|at| if at == 0 { "input".into() } else { format!("{}", at - 1) });
        let path = path.with_extension(format!("{}.safetensors", runs.next().unwrap()));
        rushlight::io::save(path, names.zip([x].into_iter().chain(wanted.unwrap_or_default())))
    })?;
    let python = std::env::var_os("RUSHLIGHT_PYTHON").expect("RUSHLIGHT_PYTHON is not set");
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/onnx/exports.py");
    assert!(Command::new(python).arg(script).arg(folder.path()).status()?.success());
    Ok(())
}

#[test]
fn named_ops_weights_and_dimensions_keep_their_names() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let path = folder.path().join("model.onnx");
    let expected = [
        ("cnn", "Conv ConvTranspose MaxPool Gemm"),
        ("lstm", "LSTM"),
        ("gpt", "Attention LayerNormalization Gelu Gather"),
    ];
    for (name, operators) in expected {
        let case = cases()?.into_iter().find(|case| case.name == name).unwrap();
        let options = ExportOptions::default()
            .inputs(["x"])
            .dynamic("x", 0, "batch")
            .metadata("key", "value");
        export(&path, &*case.module, &case.forward, &(case.input)(2, 4)?, options)?;
        let nodes = proto::Model::decode(&std::fs::read(&path)?[..]).unwrap().graph.unwrap().node;
        assert!(operators.split(' ').all(|wanted| nodes.iter().any(|node| node.op_type == wanted)));
        let model = Model::open(&path)?;
        let (ours, theirs) = (case.module.named_parameters(), model.state_dict());
        ours.iter()
            .for_each(|(name, weight)| assert_close(&theirs.get(name).unwrap(), &weight.get()));
        assert_eq!(model.outputs()[0].shape().unwrap()[0], Dimension::Named("batch".into()));
        assert_eq!(Vec::from_iter(model.metadata()), [("key", "value")]);
        assert_fails(model.call(&[Tensor::zeros([2])?]), "the input \"x\" (");
    }
    Ok(())
}

#[test]
fn what_cannot_be_exported_says_why_and_writes_nothing() -> Result<()> {
    let (folder, x, dropout) =
        (tempfile::tempdir()?, Tensor::zeros([4, 2])?, nn::Dropout::new(0.5));
    let (path, options) =
        (folder.path().join("model.onnx"), ExportOptions::default().dynamic("input", 0, "batch"));
    let attempt =
        |f: &dyn Fn(&Tensor) -> Result<Tensor>| export(&path, &dropout, f, &x, options.clone());
    assert_fails(attempt(&|x| dropout.forward(x)), "call `eval`");
    assert_fails(attempt(&|x| x.cumprod(0)), "cumprod");
    assert_fails(attempt(&|x| x.nonzero()), "compiled");
    assert_fails(
        attempt(&|x| x.unbind(0)?.iter().try_fold(x.clone(), |sum, row| sum.try_add(row))),
        "runs other ops",
    );
    assert_fails(attempt(&|x| Ok(x * (x.size(0)? as f64).sqrt())), "not a sum, product");
    let mode = nn::Mode::default();
    assert_fails(
        attempt(&|x| Ok(if mode.is_training() { x.sin() } else { x.cos() })),
        "call `eval`",
    );
    assert_fails(
        export(&path, &dropout, |x: &Tensor| Ok(x.exp()), &x, options.dynamic("y", 0, "n")),
        "no input \"y\"",
    );
    assert!(!path.exists());
    Ok(())
}
