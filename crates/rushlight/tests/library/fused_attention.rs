//! Each option of attention reaches the fused kernel, and gives what the definition does.

use rushlight::autograd::{GradOptions, Source, grad};
use rushlight::inspect::{Profile, profile};
use rushlight::nn::scaled_dot_product_attention as attend;
use rushlight::nn::{AttentionMasks, AttentionOptions, KvCache};
use rushlight::prelude::*;
use rushlight::{Generator, autograd};

use super::{assert_close, assert_same, gradcheck_twice, on_each_device};

/// Options, from a learnt bias and learnt sinks that they may use.
type Options = fn(&Tensor, &Tensor) -> Result<AttentionOptions>;

fn grouped() -> AttentionOptions {
    AttentionOptions::default().enable_gqa(true)
}

/// Pads the first of two sequences on the left, and the second on the right.
fn padding(keys: usize) -> Result<Tensor> {
    let positions = Tensor::arange(keys)?;
    Tensor::stack(&[positions.lt(3)?, positions.ge(keys - 5)?], 0)
}

fn everything(bias: &Tensor, sinks: &Tensor) -> Result<AttentionOptions> {
    let keys = bias.size(-1)?;
    let options = grouped().attn_mask(bias).sinks(sinks).key_padding_mask(&padding(keys)?);
    Ok(options.is_causal(true).sliding_window(keys / 3).dropout_p(0.2))
}

const OPTIONS: [Options; 8] = [
    |_, _| Ok(grouped().dropout_p(0.3)),
    |_, _| Ok(grouped().sliding_window(4)),
    |_, sinks| Ok(grouped().sinks(sinks)),
    |bias, _| Ok(grouped().attn_mask(bias).key_padding_mask(&padding(bias.size(-1)?)?)),
    |bias, _| Ok(grouped().attn_mask(&bias.i(0)?)),
    |bias, _| Ok(grouped().attn_mask(&bias.narrow(1, 0, 1)?)),
    |bias, _| Ok(grouped().key_padding_mask(&bias.i((..2, 0))?)),
    everything,
];

/// Queries, keys, values, a bias whose heads are adjacent as T5's are, and sinks.
fn operands(len: usize) -> Result<Vec<Tensor>> {
    Generator::new(0)?.scope(|| {
        Ok(vec![
            Tensor::randn([2, 4, len, 8])?,
            Tensor::randn([2, 2, len, 8])?,
            Tensor::randn([2, 2, len, 8])?,
            Tensor::randn([len, len, 4])?.permute([2, 0, 1])?,
            Tensor::randn(4)?,
        ])
    })
}

/// The output, and a gradient for each operand.
fn step(operands: &[Tensor], options: Options) -> Result<Vec<Tensor>> {
    let x = operands.iter().map(Tensor::with_grad).collect::<Result<Vec<_>>>()?;
    let output = attend(&x[0], &x[1], &x[2], options(&x[3], &x[4])?)?;
    let sources: Vec<_> = x.iter().map(|x| x as &dyn Source).collect();
    let loss = output.sin().sum(..)?;
    let mut results = grad(&[&loss], &sources, GradOptions::default().allow_unused(true))?;
    results.push(output.detach());
    Ok(results)
}

fn seeded<T>(run: impl FnOnce() -> Result<T>) -> Result<T> {
    Generator::new(1)?.scope(run)
}

fn fallbacks(profile: &Profile) -> usize {
    profile.ops().iter().map(|row| row.fallbacks).sum()
}

#[test]
fn every_option_stays_fused_and_follows_the_definition() -> Result<()> {
    for options in OPTIONS {
        let defined = || seeded(|| step(&operands(21)?, options));
        let (expected, declined) = profile(|| Device::reference().scope(defined));
        assert!(fallbacks(&declined) > 0);

        let x = operands(21)?;
        let plan = compile(|x: &[Tensor]| step(x, options));
        let (eager, taken) = profile(|| seeded(|| step(&x, options)));
        assert_eq!(fallbacks(&taken), 0);
        let (compiled, taken) = profile(|| seeded(|| plan.call(&x)));
        assert_eq!(fallbacks(&taken), 0);
        for ((eager, compiled), expected) in eager?.iter().zip(&compiled?).zip(&expected?) {
            assert_same(eager, expected);
            assert_same(compiled, expected);
        }
    }
    Ok(())
}

#[test]
fn a_shared_bias_beside_padding_needs_nothing_as_large_as_the_scores() -> Result<()> {
    let (batch, heads, len) = (16, 4, 256);
    let x = Tensor::randn([batch, heads, len, 2])?.with_grad()?;
    let bias = Tensor::randn([len, len])?.with_grad()?;
    let padding = Tensor::rand([batch, len])?.lt(0.1)?;
    let options = grouped().attn_mask(&bias).key_padding_mask(&padding).dropout_p(0.1);
    let (gradients, profile) = profile(|| attend(&x, &x, &x, options)?.sum(..)?.backward());
    assert_eq!(gradients?.of(&bias)?.shape(), [len, len]);
    let touched: usize = profile.ops().iter().map(|row| row.bytes).sum();
    assert!(touched < batch * heads * len * len * size_of::<f32>() / 2, "{profile}");
    Ok(())
}

#[test]
fn results_do_not_depend_on_the_number_of_threads() -> Result<()> {
    let x = operands(300)?;
    let shared_by_all: Options = |bias, _| Ok(grouped().attn_mask(&bias.i(0)?).dropout_p(0.1));
    let usual = rushlight::num_threads();
    for options in [everything, shared_by_all] {
        // These share the backward out by teams of heads, by heads, and by keys and rows.
        let [alone, shared @ ..] = [1, 2, 4, 7].map(|threads| {
            rushlight::set_num_threads(threads);
            let results = seeded(|| step(&x, options))?;
            results.iter().map(Tensor::to_vec::<f32>).collect::<Result<Vec<_>>>()
        });
        rushlight::set_num_threads(usual);
        let alone = alone?;
        for shared in shared {
            assert!(shared? == alone);
        }
    }
    Ok(())
}

#[test]
fn dropout_keeps_weights_independently_and_draws_anew_on_each_replay() -> Result<()> {
    manual_seed(0)?;
    // With equal scores and the identity for values, the output is the mask.
    let (q, v) = (Tensor::zeros([2, 4, 128, 1])?, Tensor::eye(128)?);
    let kept =
        compile(|q: &Tensor| attend(q, q, &v, grouped().dropout_p(0.5))?.gt(0)?.to(DType::F32));
    let (first, second) = (kept.call(&q)?, kept.call(&q)?);
    let share = |x: Tensor| x.mean(..)?.item::<f32>();
    assert!((share(first.clone())? - 0.5).abs() < 0.01);
    assert!((share(&first * &second)? - 0.25).abs() < 0.01);
    for dim in 0..4 {
        let len = first.size(dim)? - 1;
        let neighbours = first.narrow(dim, 0, len)? * first.narrow(dim, 1, len)?;
        assert!((share(neighbours)? - 0.25).abs() < 0.01, "along dimension {dim}");
    }
    on_each_device(|| {
        let x = Tensor::ones([1, 1, 3, 1])?;
        assert_close(&attend(&x, &x, &x, grouped().dropout_p(1.0))?, &[0.0; 3]);
        Ok(())
    })
}

#[test]
fn second_derivatives_and_recomputation_see_the_same_dropout() -> Result<()> {
    let x = Tensor::randn([1, 2, 5, 2])?;
    let dropped = |x: &Tensor| attend(x, x, x, grouped().dropout_p(0.4));
    gradcheck_twice(&[&x], |x| seeded(|| dropped(&x[0])))?;

    let x = x.with_grad()?;
    let slope = |output: Tensor, create_graph: bool| {
        let options = GradOptions::default().create_graph(create_graph);
        Ok::<_, rushlight::Error>(grad(&[&output.sin().sum(..)?], &[&x], options)?.remove(0))
    };
    let by_kernel = slope(seeded(|| dropped(&x))?, false)?;
    assert_same(&slope(seeded(|| dropped(&x))?, true)?, &by_kernel);
    let recompute = |[x]: [&Tensor; 1]| Ok([attend(x, x, x, grouped().dropout_p(0.4))?]);
    let [output] = seeded(|| autograd::checkpoint([&x], recompute))?;
    assert_same(&slope(output, false)?, &by_kernel);
    Ok(())
}

#[test]
fn a_cache_is_not_read_past_its_fill() -> Result<()> {
    let cache = KvCache::new(1, [1, 2, 600, 8], DType::F32)?;
    let stale = Tensor::full([1, 2, 600, 8], f32::NAN)?;
    _ = attend(&stale, &stale, &stale, grouped().cache(&cache, 0))?;

    let x = Tensor::randn([1, 2, 300, 8])?;
    let options = || grouped().sliding_window(40);
    let mut outputs = Vec::new();
    for (start, len) in [(0, 270), (270, 29), (299, 1)] {
        let new = x.narrow(2, start, len)?;
        outputs.push(attend(&new, &new, &new, options().cache(&cache, 0))?);
        cache.advance(len)?;
    }
    assert_same(&Tensor::cat(&outputs, 2)?, &attend(&x, &x, &x, options().is_causal(true))?);
    Ok(())
}

#[test]
fn the_profile_shows_each_way_of_leaving_the_kernel() -> Result<()> {
    let x = Tensor::randn([3, 4])?.with_grad()?;
    let layer = nn::MultiheadAttention::with(4, 2, nn::MultiheadOptions::default().dropout(0.1))?;
    let masks = AttentionMasks::default();
    let count = |run: &dyn Fn() -> Result<()>| {
        let (result, profile) = profile(run);
        result.map(|()| fallbacks(&profile))
    };
    assert_eq!(count(&|| layer.forward(&x, &x, &x, &masks).map(drop))?, 0);
    assert_eq!(count(&|| layer.forward_with_weights(&x, &x, &x, &masks).map(drop))?, 1);
    let wide = x.to(DType::F64)?;
    assert!(count(&|| attend(&wide, &wide, &wide, grouped().dropout_p(0.1)).map(drop))? > 0);
    let loss = attend(&x, &x, &x, grouped())?.sum(..)?;
    let twice = || grad(&[&loss], &[&x], GradOptions::default().create_graph(true)).map(drop);
    assert!(count(&twice)? > 0);
    Ok(())
}

#[test]
fn a_plan_writes_the_gradients_of_one_projection_side_by_side() -> Result<()> {
    // One head with many keys is shared out by keys and by rows, and several heads each go whole.
    for [batch, length, heads] in [[1, 300, 1], [3, 20, 2]] {
        let gradient = |qkv: &Tensor| {
            let qkv = qkv.detach().with_grad()?;
            let [q, k, v] = [0, 1, 2].map(|part| qkv.select(2, part)?.transpose(1, 2));
            let out = attend(&q?, &k?, &v?, grouped().is_causal(true))?;
            super::gradient(&out.sin(), &qkv)
        };
        let compiled = compile(gradient);
        let qkv = Tensor::randn([batch, length, 3, heads, 12])?;
        for _ in 0..3 {
            assert_same(&compiled.call(&qkv)?, &gradient(&qkv)?);
        }
        let plan = format!("{compiled:#}");
        assert!(plan.contains("attention_backward") && !plan.contains("write_slice"), "{plan}");
    }
    Ok(())
}
