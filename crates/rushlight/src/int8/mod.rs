//! int8 models: a float function becomes one that computes in integers, with the same bits on this
//! machine as on a chip.
//!
//! ```
//! use rushlight::{int8, prelude::*};
//!
//! let (hidden, last) = (nn::Linear::new(16, 32)?, nn::Linear::new(32, 4)?);
//! let float = |x: &Tensor| last.forward(&hidden.forward(x)?.relu());
//! let samples = Tensor::randn([100, 16])?;
//!
//! let (model, report) = int8::quantize(float, &samples.split(1, 0)?)?;
//! assert!(report.output_errors()[0] < 0.02, "{report}");
//! assert_eq!(model.forward(&samples)?.shape(), [100, 4]);
//! # Ok::<(), rushlight::Error>(())
//! ```

// To read it: `rewrite` walks the graph, with `rules` for each kernel. It knows each value by a
// `form`, most often a `linear` one, which `fixed_point` turns into kernels.
mod calibration;
mod fixed_point;
mod form;
mod graphs;
mod grid;
mod linear;
mod model;
mod numbers;
mod report;
mod rewrite;
mod rules;
mod training;

use alloc::vec::Vec;

use calibration::Calibration;
pub use model::Model;
pub use report::{LayerReport, Report};
use rewrite::Rewriter;
pub use training::{FakeQuantize, with_rounded_weights};

use crate::compile::{Capture, Flat};
use crate::context::{hostless, op};
use crate::error::{bail, ensure};
use crate::{Device, Function, Result, Tensor, autocast, no_grad};

/// Quantises `function`, which is one that [`compile`](crate::compile) takes, with its weights as they
/// are now. Each sample is the arguments of one call, and all have the same shapes.
///
/// Weights become int8, with a scale for each channel. Activations become bytes, over the range that
/// they have on the samples, so those should be real inputs: a few hundred are enough.
#[track_caller]
pub fn quantize<'a, Signature, F: Function<Signature>>(
    function: F,
    samples: impl IntoIterator<Item = F::Arguments<'a>>,
) -> Result<(Model, Report)> {
    let samples: Vec<Flat> = samples.into_iter().map(F::flatten).collect();
    let function = |arguments| Ok(Flat::of(&function.invoke(arguments)?));
    op("int8::quantize", || for_inference(|| quantize_flat(&function, &samples)))
}

/// For a function that is quantised already, such as an int8 ONNX model: does the rescaling between its
/// integer products in fixed point, so that a chip needs no floats there. A value that was
/// halfway between two bytes may round to the other. It gives `None` if there is no integer product.
#[track_caller]
pub fn to_fixed_point<Signature, F: Function<Signature>>(
    function: F,
    example: F::Arguments<'_>,
) -> Result<Option<Model>> {
    let function = |arguments| Ok(Flat::of(&function.invoke(arguments)?));
    op("int8::to_fixed_point", || {
        for_inference(|| {
            let example = packed(&F::flatten(example))?;
            let capture = Capture::trace(&example, &function)?;
            if !capture.graph.nodes.iter().any(graphs::is_integer_product) {
                return Ok(None);
            }
            let float = graphs::frozen(&capture)?;
            let integer = graphs::traced(&example.tensors, |inputs| {
                let mut rewriter = Rewriter::run(&float, None, inputs)?;
                float.results.iter().map(|view| rewriter.tensor(view)).collect()
            })?;
            Ok(Some(Model::new(integer)))
        })
    })
}

fn for_inference<T>(f: impl FnOnce() -> Result<T>) -> Result<T> {
    Device::cpu().scope(|| no_grad(|| autocast(None, || hostless(f))))
}

fn packed(arguments: &Flat) -> Result<Flat> {
    let tensors = arguments.tensors.iter().map(|tensor| tensor.detach().decoded()?.packed());
    Ok(arguments.with_tensors(tensors.collect::<Result<_>>()?))
}

fn quantize_flat(
    function: &dyn Fn(Flat) -> Result<Flat>,
    samples: &[Flat],
) -> Result<(Model, Report)> {
    let Some(first) = samples.first() else { bail!(Argument, "there must be at least one sample") };
    let example = packed(first)?;
    let samples = checked(samples)?;
    let float = graphs::frozen(&Capture::trace(&example, function)?)?;
    let calibration = Calibration::new(&float, &samples)?;

    // To measure each layer, both graphs also give the result of each product.
    let mut probed = float.clone();
    let mut products = Vec::new();
    let mut left_in_floats = Vec::new();
    let mut integer = graphs::traced(&example.tensors, |inputs| {
        let mut rewriter = Rewriter::run(&float, Some(&calibration), inputs)?;
        probed.results.extend(rewriter.products.iter().map(|node| node.outputs[0].clone()));
        let results = probed.results.iter().map(|view| rewriter.tensor(view)).collect();
        products = rewriter.products;
        left_in_floats = rewriter.left_in_floats;
        results
    })?;
    ensure!(
        !products.is_empty(),
        Unsupported,
        "nothing can be quantised: the function has no convolution or linear layer whose weight is \
         fixed and whose input is finite"
    );
    let errors = report::errors(&probed, &integer, &samples)?;
    integer.results.truncate(float.results.len());
    integer.prune();
    Ok((Model::new(integer), Report::new(&products, &left_in_floats, errors)))
}

/// The tensors of each sample, if they are finite and like the first's.
fn checked(samples: &[Flat]) -> Result<Vec<Vec<Tensor>>> {
    let kinds = |sample: &Flat| {
        Vec::from_iter(sample.tensors.iter().map(|x| (x.dtype(), x.shape().to_vec())))
    };
    let first = kinds(&samples[0]);
    let mut all = Vec::new();
    for (number, sample) in samples.iter().enumerate() {
        let own = kinds(sample);
        ensure!(own == first, Shape, "sample {number} is {own:?}, but the first is {first:?}");
        let tensors = packed(sample)?.tensors;
        for tensor in &tensors {
            ensure!(tensor.device().is_cpu(), Device, "sample {number} is not on the CPU");
            let is_finite = tensor.isfinite().all(..)?.item::<bool>()?;
            ensure!(is_finite, Argument, "sample {number} holds NaN or an infinity");
        }
        all.push(tensors.into_vec());
    }
    Ok(all)
}
