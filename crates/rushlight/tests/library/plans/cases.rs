//! Small functions that between them use every op and opcode that a file can hold.
//!
//! `kernels-1.plan` holds these, by name. So none may change, though more may be added.

use rushlight::autograd::{GradOptions, checkpoint, grad};
use rushlight::nn::{AttentionOptions, ConvOptions, PoolOptions};
use rushlight::prelude::*;
use rushlight::{BlockFormat, Expr, Quantized, SparseTensor};

/// A function of the [`inputs`].
pub type Case = fn(&Tensor, &Tensor) -> Result<Tensor>;

/// f32 `[2, 4, 4, 6]` between -1 and 1, and i64 `[2, 4]` from 0 to 3.
pub fn inputs() -> Result<[Tensor; 2]> {
    let positions = Tensor::arange(192)?.to(DType::F32)?;
    Ok([(positions * 1.7).sin().reshape([2, 4, 4, 6])?, tensor![[3i64, 0, 2, 2], [1, 3, 0, 1]]])
}

/// A case's result and, if it has one, a gradient.
pub fn outputs(case: Case, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
    let x = inputs[0].with_grad()?;
    let y = case(&x, &inputs[1])?;
    if !y.requires_grad() {
        return Ok(vec![y]);
    }
    let dx = grad(&[&y.sin().sum(..)?], &[&x], GradOptions::default())?.remove(0);
    Ok(vec![y.detach(), dx])
}

pub const CASES: &[(&str, Case)] = &[
    ("float opcodes", |x, _| Ok(x.detach().map(float_opcodes))),
    ("integer opcodes", |_, ids| Ok(ids.map(integer_opcodes))),
    (
        "activations",
        |x, _| Ok(x.map(|x| x.sigmoid() + x.silu() * 2 + x.gelu() * 3 + x.gelu_tanh())),
    ),
    ("dtypes", |x, _| {
        let dtypes =
            DType::ALL.iter().map(|&dtype| (x.detach().abs() * 3).to(dtype)?.to(DType::F64));
        Tensor::stack(&dtypes.collect::<Result<Vec<_>>>()?, 0)
    }),
    ("reduce", |x, _| Ok(x.amax(1)? + x.amin(2)? + x.prod(1)? + x.argmax(1)? - x.argmin(2)?)),
    ("scan", |x, _| Ok(x.cumsum(3)? + x.cummax(1)?.0)),
    ("matmul", |x, _| x.linear(&part(x, &[3, 6])?, Some(&part(x, &[3])?))),
    ("lookup", |x, ids| ids.embedding(&part(x, &[4, 5])?, None)),
    ("sort", |x, _| Ok(x.sort(3)?.0)),
    ("join", |x, _| Tensor::cat(&[x.flip([1])?.narrow(2, 1, 2)?, x.transpose(1, 2)?], 2)),
    ("fold", |x, _| x.avg_pool2d_with(2, PoolOptions::default().stride(1))),
    ("conv", |x, _| {
        let options = ConvOptions::default().stride(2).padding(1).groups(2);
        x.conv2d(&part(x, &[6, 2, 3, 3])?, Some(&part(x, &[6])?), options)
    }),
    ("transposed conv", |x, _| {
        x.conv_transpose2d(&part(x, &[4, 2, 2, 2])?, None, ConvOptions::default().dilation(2))
    }),
    ("max pool", |x, _| x.max_pool2d_with(3, PoolOptions::default().stride(2).padding(1))),
    ("attention", |x, _| {
        let (keys, values) = (x.narrow(1, 0, 2)?, x.narrow(1, 2, 2)?);
        let options = AttentionOptions::default().enable_gqa(true).is_causal(true).dropout_p(0.25);
        let options = options.sliding_window(3).sinks(&part(x, &[4])?);
        nn::scaled_dot_product_attention(x, &keys, &values, options)
    }),
    ("biased attention", |x, _| {
        let options = AttentionOptions::default().attn_mask(&part(x, &[4, 4, 4])?);
        nn::scaled_dot_product_attention(x, x, x, options)
    }),
    ("norms", |x, _| {
        let weight = part(x, &[6])?;
        x.layer_norm(6, Some(&weight), Some(&weight), 1e-5)?.rms_norm(6, Some(&weight), 1e-6)
    }),
    ("softmax", |x, _| x.softmax(1)?.log_softmax(3)),
    ("cross-entropy", |x, ids| nn::cross_entropy(&part(x, &[8, 5])?, &ids.flatten(0, 1)?)),
    ("recurrence", |x, _| {
        let layer = nn::uninitialized(|| nn::LSTM::new(6, 3))?;
        let standing_in = |weight: Variable| part(x, &weight.shape()).map(|part| (weight, part));
        let weights = layer.parameters().into_iter().map(standing_in);
        let weights = weights.collect::<Result<Vec<_>>>()?;
        nn::functional_call(weights, || Ok(layer.forward(&part(x, &[4, 4, 6])?, None)?.0))
    }),
    ("sparse", |x, ids| SparseTensor::coo(ids, &part(x, &[4])?, [4, 4])?.mm(&part(x, &[4, 6])?)),
    ("quantised", |x, ids| {
        let (rows, weights) = (part(x, &[4, 32])?, blocks()?.to_tensor());
        let picked = rows.detach().indexed_linear(&ids.select(0, 0)?, &weights, None)?;
        Ok(rows.linear(&weights.select(0, 1)?, None)? + picked)
    }),
    ("recomputed", |x, _| Ok(checkpoint([x], |[x]| Ok([x.exp().tanh()]))?[0].clone())),
    ("adam", |x, _| {
        let weight = Variable::parameter(Tensor::ones(x.shape())?)?;
        let gradients = (weight.get() * x.detach()).sum(..)?.backward()?;
        optim::Adam::new([weight.clone()], 0.1)?.step(gradients)?;
        Ok(weight.get().detach())
    }),
    ("check", |x, _| nn::binary_cross_entropy(&x.sigmoid(), &x.detach().abs())),
];

/// The first elements of `x`, as a weight that has a gradient.
fn part(x: &Tensor, shape: &[usize]) -> Result<Tensor> {
    x.flatten(0, -1)?.narrow(0, 0, shape.iter().product::<usize>())?.reshape(shape)
}

/// Four weights of `[2, 32]`.
pub fn blocks() -> Result<Quantized> {
    // Each block starts with its scale, 2⁻⁷ as an f16.
    let block = |number: u8| [0, 0x20].into_iter().chain((0..32).map(move |i| i * 7 + number));
    Quantized::from_bytes(&Vec::from_iter((0..8).flat_map(block)), [4, 2, 32], BlockFormat::Q8_0)
}

/// Each term has a weight of its own, so that two opcodes cannot change places unseen.
fn weighted<'a>(terms: &[Expr<'a>]) -> Expr<'a> {
    terms.iter().zip(1..).map(|(&term, weight)| term * weight).reduce(|a, b| a + b).unwrap()
}

#[rustfmt::skip]
fn float_opcodes(x: Expr) -> Expr {
    let (small, large) = (x * 0.9, x.abs() * 3.1 + 1.5);
    weighted(&[
        -x, x.relu(), large.floor(), large.ceil(), large.round(), (-large).trunc(), large.sqrt(),
        x.exp(), x.expm1(), large.log(), large.log1p(), x.sin(), x.cos(), x.tan(), small.asin(),
        small.acos(), x.atan(), x.sinh(), x.cosh(), x.tanh(), x.asinh(), large.acosh(),
        small.atanh(), x.erf(), x - large, x / large, large % 0.7, large.pow(x), x.atan2(large),
        x.maximum(0.3), x.minimum(f32::INFINITY), x.lt(0).select(x, 2.0),
    ])
}

#[rustfmt::skip]
fn integer_opcodes(n: Expr) -> Expr {
    weighted(&[!n, n & 2, n | 1, n ^ 3, n << 2, n >> 1, n.lt(2), n.le(2), n.eq(1), n.ne(3)])
}
