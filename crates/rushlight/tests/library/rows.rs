//! The maps beside a norm, a softmax or a cross-entropy join its kernel, and change no result.

use rushlight::Generator;
use rushlight::autograd::{GradOptions, Source, grad};
use rushlight::func::vmap;
use rushlight::inspect::profile;
use rushlight::prelude::*;

use crate::assert_same;
use crate::compile::kernels;

/// A function of `x` and `y`, which are `[2, 3, width]`, and of a weight `[width]`.
type Block = fn(&Tensor, &Tensor, &Tensor) -> Result<Tensor>;

fn norm(x: &Tensor, weight: &Tensor) -> Result<Tensor> {
    x.layer_norm(weight.numel(), Some(weight), Some(weight), 1e-5)
}

const BLOCKS: [Block; 12] = [
    |x, y, w| norm(&(x.dropout(0.25, true)? + y), w),
    |x, y, w| Ok(norm(x, w)?.gelu().dropout(0.25, true)? + y),
    |x, y, w| Ok((x * y).rms_norm(w.numel(), Some(w), 1e-5)?.tanh()),
    |x, y, w| (x * 0.5 + w).softmax(-1)?.dropout(0.25, true)?.try_mul(y),
    |x, y, _| Ok((x + y).log_softmax(1)?.exp()),
    // The sum is read on both sides of the norm, and in its backward.
    |x, y, w| {
        let sum = x + y;
        Ok(norm(&sum, w)? * sum)
    },
    // The map makes the weight too.
    |x, _, w| norm(&x.sin(), &(w * 2.0)),
    |x, y, w| norm(&(norm(&(x + y), w)? + y), w),
    |x, y, _| Ok((x + y).flatten(1, 2)?.softmax(1)?.reshape(x.shape())? * y),
    |x, y, _| (x.transpose(0, 2)? * 2.0).softmax(2)?.transpose(0, 2)?.try_sub(y),
    |x, y, w| norm(&x.gt(y)?.to(x.dtype())?, w)?.gt(0.1)?.where_(x, y),
    |x, y, w| {
        let logits = ((x + y * w).tanh() * 3.0).flatten(0, 1)?.to(DType::F32)?;
        nn::cross_entropy(&logits, &tensor![0, 4, 2, -100, 1, 3])
    },
];

fn operands(width: usize, dtype: DType) -> Result<Vec<Tensor>> {
    let shapes = [&[2, 3, width][..], &[2, 3, width], &[width]];
    Generator::new(0)?.scope(|| shapes.iter().map(|&s| Tensor::randn(s)?.to(dtype)).collect())
}

/// The gradient of each operand, and the result.
fn step(block: Block, operands: &[Tensor]) -> Result<Vec<Tensor>> {
    let x = operands.iter().map(Tensor::with_grad).collect::<Result<Vec<_>>>()?;
    let output = block(&x[0], &x[1], &x[2])?;
    let sources: Vec<_> = x.iter().map(|x| x as &dyn Source).collect();
    let options = GradOptions::default().allow_unused(true);
    let mut results = grad(&[&output.sin().sum(..)?], &sources, options)?;
    results.push(output.detach());
    Ok(results)
}

/// Compares compiled results with eager ones, on the current device.
fn assert_fusion_keeps_results(blocks: &[Block], width: usize, dtype: DType) -> Result<()> {
    let x = operands(width, dtype)?;
    for &block in blocks {
        let plan = compile(|x: &[Tensor]| step(block, x));
        let expected = Generator::new(1)?.scope(|| step(block, &x))?;
        let found = Generator::new(1)?.scope(|| plan.call(&x))?;
        found.iter().zip(&expected).for_each(|(found, expected)| assert_same(found, expected));
    }
    Ok(())
}

/// For GPUs, which also take ends that store a result of their own. Each kernel must be compiled,
/// so this is a sample.
pub fn assert_ends_with_several_results_work() -> Result<()> {
    assert_fusion_keeps_results(&[BLOCKS[0], BLOCKS[3], BLOCKS[7]], 40, DType::F32)?;

    let plan = compile(|x: &[Tensor]| {
        let sum = &x[0] + &x[1];
        let normal = norm(&sum, &x[2])?;
        Ok((normal.tanh(), normal, sum))
    });
    let _ = plan.call(&operands(40, DType::F32)?)?;
    assert_eq!(kernels(&plan), ["norm"], "{plan}");

    // Joined, the scores, their softmax and its square would all exist at once.
    let plan = compile(|x: &Tensor| {
        let weights = x.matmul(&x.transpose(0, 1)?)?.softmax(1)?;
        Ok((weights.square().matmul(x)?, weights.matmul(x)?))
    });
    let _ = plan.call(&Tensor::randn([128, 2])?)?;
    assert_eq!(kernels(&plan), ["matmul", "softmax", "map", "matmul", "matmul"], "{plan}");
    Ok(())
}

#[test]
fn compiled_results_are_eager_ones_with_rows_of_any_length() -> Result<()> {
    assert_fusion_keeps_results(&BLOCKS, 5, DType::F32)?;
    assert_fusion_keeps_results(&BLOCKS, 2100, DType::F32)?;
    assert_fusion_keeps_results(&BLOCKS, 40, DType::BF16)
}

#[test]
fn a_dropout_a_residual_and_a_cast_join_the_norm() -> Result<()> {
    let x = operands(64, DType::F32)?;
    let plan = compile(|x: &[Tensor]| {
        let sum = x[0].dropout(0.1, true)? + &x[1];
        norm(&sum, &x[2])?.to(DType::BF16)
    });
    let (result, profile) = profile(|| plan.call(&x));
    assert_eq!(result?.dtype(), DType::BF16);
    let listing = plan.to_string();
    let whole: Vec<_> = listing.lines().filter(|line| line.contains("[2, 3, 64]")).collect();
    assert!(whole.len() == 1 && whole[0].starts_with("  norm "), "{listing}");
    assert!(profile.ops().iter().all(|row| row.fallbacks == 0));
    Ok(())
}

#[test]
fn both_passes_take_the_maps_beside_them() -> Result<()> {
    let x = operands(64, DType::F32)?;
    let plan = compile(|x: &[Tensor]| {
        let leaf = x[0].with_grad()?;
        let output = (&leaf * 0.125).softmax(-1)?;
        let gradients = (&output * 2.0).backward_with(&x[1])?;
        Ok((gradients.of(&leaf)?.clone(), output.detach()))
    });
    let _ = plan.call(&x)?;
    assert_eq!(kernels(&plan), ["softmax", "softmax_backward"], "{plan}");
    Ok(())
}

#[test]
fn vmap_keeps_rows_and_attention_in_their_kernels() -> Result<()> {
    let attention: Block = |x, y, w| {
        let options = nn::AttentionOptions::default().is_causal(true);
        nn::scaled_dot_product_attention(&(x * w), y, y, options)
    };
    let x = operands(8, DType::F32)?;
    let examples = Tensor::randn([4, 2, 3, 8])?;
    for block in [BLOCKS[2], BLOCKS[4], BLOCKS[7], BLOCKS[11], attention] {
        let one = |example: &Tensor| step(block, &[example.clone(), x[1].clone(), x[2].clone()]);
        let (all, profile) = profile(|| vmap(one).call(&examples));
        assert!(profile.ops().iter().all(|row| row.fallbacks == 0), "{profile}");
        let all = all?;
        for example in 0..4 {
            for (all, expected) in all.iter().zip(&one(&examples.i(example)?)?) {
                assert_same(&all.i(example)?, expected);
            }
        }
    }
    Ok(())
}
