//! Exports with dynamic sizes give our results at every size, or else fail.

use std::path::Path;

use rushlight::index::{Slice, step};
use rushlight::nn::{AttentionOptions, ConvOptions, NormOptions, PadMode, PoolOptions};
use rushlight::prelude::*;
use rushlight_onnx::proto::{self, Message};
use rushlight_onnx::{ExportOptions, Model, export};

use crate::export::check_in_onnx_runtime;
use crate::{assert_close, assert_fails};

/// On `[batch, 2, n, 4]`.
type Forward = fn(&Tensor) -> Result<Tensor>;

const EXAMPLE: [usize; 4] = [1, 2, 48, 4];
const LENGTHS: [usize; 14] = [1, 2, 6, 16, 20, 31, 32, 33, 48, 64, 100, 128, 131, 301];

fn len(x: &Tensor) -> usize {
    x.shape()[2]
}

fn attend(x: &Tensor, options: AttentionOptions) -> Result<Tensor> {
    nn::scaled_dot_product_attention(x, x, x, options)
}

fn window(size: usize) -> AttentionOptions {
    AttentionOptions::default().sliding_window(size)
}

fn ceil() -> PoolOptions {
    PoolOptions::default().ceil_mode(true)
}

fn kernel(shape: &[usize]) -> Result<Tensor> {
    Tensor::linspace(-1.0, 1.0, shape.iter().product())?.reshape(shape)
}

/// Each of these must export for every size at which it works.
const GENERAL: &[(&str, Forward)] = &[
    ("window-16", |x| attend(x, window(16))),
    ("window-128-causal", |x| attend(x, window(128).is_causal(true))),
    ("attention-masked", |x| {
        let mask = x.matmul(&x.mt()?)?.gt(-1.0)?;
        attend(x, window(5).attn_mask(&mask).sinks(&tensor![0.5, -1.0]))
    }),
    ("attention-padded", |x| {
        let padding = x.i((.., 0, .., 0))?.gt(0.5)?;
        attend(x, window(5).attn_mask(&x.i((.., .., .., ..1))?).key_padding_mask(&padding))
    }),
    ("attention-last-queries", |x| {
        nn::scaled_dot_product_attention(&x.slice(2, -3..)?, x, x, AttentionOptions::default())
    }),
    ("head-32", |x| x.slice(2, ..32)),
    ("head-100", |x| x.i((.., .., ..100))?.mean(2)),
    ("tail", |x| x.slice(2, -32..)?.softmax(2)),
    ("rest", |x| Ok(x.slice(2, 20..)?.exp() + 1.0)),
    ("sum-of-rest", |x| x.slice(2, 20..)?.sum(2)),
    ("middle", |x| x.slice(2, Slice::new(-50, 40))?.flatten(1, 3)),
    ("step-16", |x| x.slice(2, step(.., 16))),
    ("step-64", |x| x.i((.., 1, step(3.., 64)))?.flip(1)),
    ("write-range", |x| x.index_put((.., .., step(5..100, 3)), 7.0)),
    ("first-piece", |x| Ok(x.split(32, 2)?.remove(0))),
    ("first-chunk", |x| Ok(x.chunk(3, 2)?.remove(0))),
    ("last", |x| x.select(2, -1)),
    ("narrow", |x| x.narrow(2, 3, 17)),
    ("half", |x| x.narrow(2, len(x) / 2, len(x) - len(x) / 2)),
    ("at-most", |x| x.narrow(2, 0, len(x).min(290))),
    ("roll", |x| x.roll([20, -1], [2, 3])),
    ("roll-back", |x| x.roll(-7, 2)),
    ("diff", |x| x.diff(2)),
    ("diagonal", |x| x.diagonal(1, 2, 3)),
    ("unfold", |x| x.unfold(2, 5, 3)),
    ("pad-to-eights", |x| x.pad([0, 0, 0, (8 - len(x) % 8) % 8])),
    ("round-up", |x| {
        x.pad([0, 0, 0, len(x).next_multiple_of(64) - len(x)])?.unflatten(2, (-1, 64))
    }),
    ("reflect", |x| x.pad_with([0, 0, 2, 3], PadMode::Reflect)),
    ("in-fours", |x| x.unflatten(2, (-1, 4))?.amax(3)),
    ("quotient", |x| Ok(x * (len(x) / 16 + 2) as f64)),
    ("two-levels", |x| Ok(x * if len(x) > 300 { 2.0 } else { 3.0 })),
    ("table", |x| x.try_add(kernel(&[128, 4])?.narrow(0, 0, len(x))?)),
    ("max-ceil", |x| x.max_pool2d_with([32, 1], ceil())),
    ("max-padded", |x| x.max_pool2d_with(2, ceil().padding(1))),
    ("max-indices", |x| Ok(x.max_pool2d_with_indices([3, 2], ceil().stride(2))?.1)),
    ("max-whole", |x| x.max_pool2d([len(x), 1])),
    ("max-1d", |x| x.flatten(2, 3)?.max_pool1d_with(3, ceil().stride(2).dilation(2))),
    ("mean", |x| x.avg_pool2d_with(3, PoolOptions::default().stride(2).padding(1))),
    ("mean-ceil", |x| x.avg_pool2d_with([32, 1], ceil())),
    ("mean-padded", |x| x.avg_pool2d_with(4, ceil().stride(3).padding(2).count_include_pad(false))),
    ("mean-whole", |x| x.avg_pool2d([len(x), 2])),
    ("adaptive-1", |x| Ok(x.adaptive_avg_pool2d(1)? + x.adaptive_max_pool2d(1)?)),
    ("adaptive-mean", |x| x.adaptive_avg_pool2d([6, 3])),
    ("adaptive-max", |x| x.adaptive_max_pool2d([5, 2])),
    ("convolutions", |x| {
        let halving = || ConvOptions::default().stride(2);
        let x = x.conv2d(&kernel(&[2, 2, 3, 3])?, None, halving().padding(1))?;
        x.conv2d(&kernel(&[3, 2, 1, 1])?, None, halving())?.flatten(1, 3)
    }),
    ("upsample", |x| x.interpolate_by(&[2.0], Default::default())),
    ("layer-norm", |x| x.layer_norm([len(x), 4], None, None, 1e-5)),
    ("rms-norm", |x| x.mt()?.rms_norm([len(x)], None, 1e-5)),
    ("group-norm", |x| x.group_norm(1, Some(&tensor![2.0, 3.0]), None, 1e-5)),
    ("instance-norm", |x| x.instance_norm(None, None, None, NormOptions::default())),
    ("batch-norm", |x| x.batch_norm(None, None, None, NormOptions::default().training(true))),
    ("statistics", |x| Ok(x.std([2, 3])? + x.logsumexp([2, 3])? + x.norm(2.0, [2, 3])?)),
    ("einsum", |x| Tensor::einsum("bhqd,bhkd->bqk", &[x, x])),
    ("einsum-broadcast", |x| {
        Tensor::einsum("bhqd,bhqd,d->hb", &[x, &x.mean(Keep(2))?, &kernel(&[4])?])
    }),
    ("sort", |x| Ok(x.sort_descending(2)?.0 + x.topk(1, 2)?.0)),
    ("transposed-convolution", |x| {
        x.conv_transpose2d(
            &kernel(&[2, 2, 3, 3])?,
            Some(&tensor![1.0, 2.0]),
            ConvOptions::default().stride(2).padding(1),
        )
    }),
    ("cross-entropy", |x| nn::cross_entropy(x, &x.argmax(1)?)),
    ("index", |x| x.i((Tensor::arange(x.shape()[0])?, 0, x.sum([1, 3])?.argmax(1)?))),
    ("mask", |x| x.masked_fill(&Tensor::ones([len(x), 4])?.triu(1)?.gt(0)?, -1.0)),
    ("joined-ranges", |x| {
        Tensor::cat(&[x.slice(2, step(.., 3))?, x.slice(2, 20..)?, x.slice(2, ..100)?], 2)?
            .flatten(0, -1)
    }),
    ("repeat", |x| x.repeat([2, 1, 2, 1])?.repeat_interleave(2, 0)),
];

/// Each of these holds for a run of lengths only, though it works for more.
const BOUNDED: &[(&str, Forward, [usize; 2])] = &[
    ("branch", |x| Ok(if len(x) > 32 { x.sin() } else { x.cos() }), [33, usize::MAX]),
    ("far-branch", |x| Ok(if len(x) > 300 { x.sin() } else { x.cos() }), [1, 300]),
    ("one-size", |x| Ok(if len(x) == 131 { x.sin() } else { x.cos() }), [1, 130]),
    ("pieces", |x| Tensor::cat(&x.split(32, 2)?, 2), [33, 64]),
    ("squeeze", |x| x.squeeze(2), [2, usize::MAX]),
];

fn exported(folder: &Path, name: &str, forward: Forward, opset: u32) -> Result<std::path::PathBuf> {
    let path = folder.join(format!("{name}-{opset}.onnx"));
    let options =
        ExportOptions::default().opset(opset).dynamic("input", 0, "batch").dynamic("input", 2, "n");
    println!("{name} at opset {opset}");
    export(&path, &nn::Flatten::new(), forward, &Tensor::zeros(EXAMPLE)?, options).map(|()| path)
}

/// Calls `check` with an export, an input, and our result, or none if the model must fail.
fn each_run(
    folder: &Path,
    mut check: impl FnMut(&Path, &Tensor, Option<&[Tensor]>) -> Result<()>,
) -> Result<()> {
    manual_seed(0)?;
    let general = GENERAL.iter().map(|&(name, forward)| (name, forward, [0, usize::MAX]));
    for (name, forward, [least, most]) in general.chain(BOUNDED.iter().copied()) {
        // Only attention and RMS norm differ by opset.
        let differs = ["window", "attention", "rms"].iter().any(|kind| name.starts_with(kind));
        for opset in [23, 18].into_iter().take(1 + usize::from(differs)) {
            let path = exported(folder, name, forward, opset)?;
            for (at, n) in LENGTHS.into_iter().enumerate() {
                let x = Tensor::randn([1 + at % 3, 2, n, 4])?;
                let wanted = forward(&x).ok().filter(|_| (least..=most).contains(&n));
                check(&path, &x, wanted.as_ref().map(std::slice::from_ref))?;
            }
        }
    }
    Ok(())
}

#[test]
fn every_size_is_right_or_fails() -> Result<()> {
    each_run(tempfile::tempdir()?.path(), |path, x, wanted| {
        let got = Model::open(path)?.forward(x);
        match wanted {
            Some(wanted) => assert_close(&got?, &wanted[0]),
            None => assert!(got.is_err(), "{} ran on {:?}", path.display(), x.shape()),
        }
        Ok(())
    })
}

#[test]
#[ignore = "needs onnx and onnxruntime in RUSHLIGHT_PYTHON"]
fn every_size_is_right_or_fails_in_onnx_runtime() -> Result<()> {
    check_in_onnx_runtime(|folder, save| each_run(folder, save))
}

#[test]
fn a_model_outside_its_sizes_says_which_they_are() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let asserting: Forward = |x| {
        assert!(len(x) <= 1000 && len(x).is_multiple_of(8));
        Ok(x.exp())
    };
    let model = Model::open(exported(folder.path(), "asserting", asserting, 23)?)?;
    for n in [44, 1008] {
        assert_fails(
            model.forward(&Tensor::zeros([1, 2, n, 4])?),
            "n must be from 0 to 1000 in steps of 8",
        );
    }
    assert_eq!(model.forward(&Tensor::zeros([1, 2, 1000, 4])?)?.shape(), [1, 2, 1000, 4]);
    Ok(())
}

#[test]
fn a_branch_on_two_sizes_together_is_refused() -> Result<()> {
    let compared: Forward = |x| Ok(if x.shape()[0] < len(x) { x.sin() } else { x.cos() });
    let folder = tempfile::tempdir()?;
    assert_fails(exported(folder.path(), "compared", compared, 23), "runs other ops");
    Ok(())
}

#[test]
fn a_cache_of_any_length_joins_new_positions_within_a_limit() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let (path, table) = (folder.path().join("model.onnx"), kernel(&[40, 1])?);
    let forward = |past: &Tensor, new: &Tensor| {
        let placed = table.narrow(0, past.size(0)?, new.size(0)?)?.sum(0)?.try_add(new)?;
        Tensor::cat(&[past, &placed], 0)
    };
    let options = ExportOptions::default().dynamic("input", 0, "past").dynamic("input_1", 0, "new");
    let inputs = |past: usize, new: usize| {
        Ok::<_, rushlight::Error>([kernel(&[past, 3])?, kernel(&[new, 3])?])
    };
    let [past, new] = inputs(2, 1)?;
    export(&path, &nn::Flatten::new(), forward, (&past, &new), options)?;
    let model = Model::open(&path)?;
    for (past, new) in [(0, 5), (1, 1), (20, 20), (39, 1)] {
        let inputs = inputs(past, new)?;
        assert_close(&model.call(&inputs)?[0], &forward(&inputs[0], &inputs[1])?);
    }
    assert!(model.call(&inputs(30, 30)?).is_err());
    Ok(())
}

#[test]
fn a_network_of_strides_takes_any_height_and_width() -> Result<()> {
    manual_seed(0)?;
    let folder = tempfile::tempdir()?;
    let halving = || nn::Conv2d::with(2, 2, 3, ConvOptions::default().stride(2).padding(1));
    let model = nn::sequential![
        halving()?,
        nn::MaxPool2d::with(3, PoolOptions::default().stride(2).padding(1)),
        halving()?,
        nn::AvgPool2d::with(2, ceil()),
        halving()?,
        |x: &Tensor| x.flatten(1, 3)?.softmax(1)
    ];
    let mut options = ExportOptions::default();
    for (dim, name) in [(0, "batch"), (2, "height"), (3, "width")] {
        options = options.dynamic("input", dim, name);
    }
    let (path, example) = (folder.path().join("model.onnx"), Tensor::zeros([1, 2, 224, 224])?);
    export(&path, &model, |x: &Tensor| model.forward(x), &example, options)?;
    let imported = Model::open(&path)?;
    for shape in [[1, 2, 1, 1], [3, 2, 97, 33], [2, 2, 5, 700]] {
        let x = Tensor::randn(shape)?;
        assert_close(&imported.forward(&x)?, &model.forward(&x)?);
    }
    Ok(())
}

#[test]
fn nodes_that_do_nothing_at_any_size_are_dropped() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let path =
        exported(folder.path(), "plain", |x| (x.relu() * x).max_pool2d(2)?.slice(1, ..), 23)?;
    let nodes = proto::Model::decode(&std::fs::read(path)?[..]).unwrap().graph.unwrap().node;
    // The guards lie on either side.
    let ops = nodes.iter().map(|node| &node.op_type[..]).skip_while(|&op| op != "Relu");
    assert_eq!(Vec::from_iter(ops.take(4)), ["Relu", "Mul", "MaxPool", "Shape"]);
    Ok(())
}
