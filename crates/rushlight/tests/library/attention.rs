//! Attention and its masks, caches, positions and layers.

use rushlight::nn::scaled_dot_product_attention as attend;
use rushlight::nn::{AttentionMasks, AttentionOptions, KvCache, RotaryOptions, RotaryScaling};
use rushlight::prelude::*;

use super::{assert_close, assert_refused, assert_same, gradcheck_twice, gradient, on_each_device};

fn plain() -> AttentionOptions {
    AttentionOptions::default()
}

/// Attention in which all scores are 0, to values 1, 2, 4, 8.
fn mixed(options: AttentionOptions) -> Result<Tensor> {
    let (x, values) = (Tensor::zeros([1, 1, 4, 1])?, tensor![[[[1.0], [2.0], [4.0], [8.0]]]]);
    attend(&x, &x, &values, options)
}

#[test]
fn a_query_that_sees_nothing_gives_zeros_and_no_gradient() -> Result<()> {
    on_each_device(|| {
        let keep = tensor![[true, true], [false, false]];
        for mask in [keep.where_(0.0, f64::NEG_INFINITY)?, keep] {
            let ones = Tensor::ones([1, 1, 2, 1])?;
            let (q, k) = (ones.with_grad()?, ones.with_grad()?);
            let v = tensor![[[[2.0], [4.0]]]].with_grad()?;
            let output = attend(&q, &k, &v, plain().attn_mask(&mask))?;
            assert_close(&output, &[3.0, 0.0]);
            assert_close(&gradient(&output, &q)?, &[0.0, 0.0]);
            assert_close(&gradient(&output, &k)?, &[-0.5, 0.5]);
            assert_close(&gradient(&output, &v)?, &[0.5, 0.5]);
        }
        Ok(())
    })
}

#[test]
fn windows_padding_and_sinks_combine() -> Result<()> {
    on_each_device(|| {
        let causal = || plain().is_causal(true);
        assert_close(&mixed(causal().sliding_window(2))?, &[1.0, 1.5, 3.0, 6.0]);
        assert_close(&mixed(plain().sliding_window(2))?, &[1.5, 7.0 / 3.0, 14.0 / 3.0, 6.0]);
        let padded = || causal().key_padding_mask(&tensor![[true, false, true, false]]);
        assert_close(&mixed(padded())?, &[0.0, 2.0, 2.0, 5.0]);
        // A sink of ln 2 weighs as much as two keys.
        let sinks = tensor![2.0].log();
        for sinks in [sinks.with_grad()?, sinks] {
            assert_close(&mixed(padded().sinks(&sinks))?, &[0.0, 2.0 / 3.0, 2.0 / 3.0, 2.5]);
        }
        Ok(())
    })
}

#[test]
fn attention_has_first_and_second_derivatives() -> Result<()> {
    on_each_device(|| {
        manual_seed(0)?;
        let (q, k) = (Tensor::randn([1, 4, 2, 2])?, Tensor::randn([1, 2, 3, 2])?);
        let (v, mask, sinks) =
            (Tensor::randn([1, 2, 3, 1])?, Tensor::randn([2, 3])?, Tensor::randn(4)?);
        let grouped = || plain().enable_gqa(true).is_causal(true);
        gradcheck_twice(&[&q, &k, &v], |x| attend(&x[0], &x[1], &x[2], grouped()))?;
        gradcheck_twice(&[&q, &k, &v, &mask, &sinks], |x| {
            attend(&x[0], &x[1], &x[2], grouped().attn_mask(&x[3]).sinks(&x[4]))
        })
    })
}

#[test]
fn dropout_falls_on_the_weights() -> Result<()> {
    manual_seed(0)?;
    let x = Tensor::zeros([2000, 1, 1])?;
    let output = attend(&x, &x, &x.ones_like(), plain().dropout_p(0.75))?.to_vec::<f32>()?;
    assert!(output.iter().all(|&y| y == 0.0 || y == 4.0));
    assert!((420..580).contains(&output.iter().filter(|&&y| y == 4.0).count()));
    Ok(())
}

#[test]
fn misfits_are_explained() -> Result<()> {
    let (q, k) = (Tensor::zeros([1, 4, 3, 8])?, Tensor::zeros([1, 2, 3, 8])?);
    assert_refused(attend(&q, &k, &k, plain()), "`enable_gqa`");
    assert_refused(attend(&q, &q.narrow(3, 0, 4)?, &q, plain()), "differ in width");
    assert_refused(attend(&q, &q, &q, plain().attn_mask(&Tensor::full([3, 3], 1)?)), "not i64");
    assert_refused(attend(&q, &q, &q, plain().attn_mask(&Tensor::zeros([3, 2])?)), "[1, 4, 3, 3]");
    let cache = KvCache::new(1, [1, 2, 4, 8], DType::F32)?;
    assert_refused(attend(&q, &q, &q, plain().cache(&cache, 0)), "a cache of [1, 2, 4, 8]");
    assert_refused(attend(&k, &k, &k, plain().cache(&cache, 1)), "no layer 1");
    cache.advance(2)?;
    assert_refused(attend(&k, &k, &k, plain().cache(&cache, 0)), "full cache of 4");
    assert_refused(nn::MultiheadAttention::new(10, 4), "10 features among 4 heads");
    Ok(())
}

/// The outputs for a prompt of two positions and then one at a time, through one compiled `step`.
fn decoded(x: &Tensor, step: impl Fn(&Tensor) -> Result<Tensor>) -> Result<Tensor> {
    let step = compile(|x: &Tensor| no_grad(|| step(x)));
    let mut outputs = vec![step.call(&x.narrow(1, 0, 2)?)?];
    for position in 2..x.size(1)? {
        outputs.push(step.call(&x.narrow(1, position, 1)?.contiguous())?);
    }
    assert_eq!(step.plan_count(), 2);
    Tensor::cat(&outputs, 1)
}

#[test]
fn a_cache_gives_the_outputs_of_the_whole_sequence_from_one_plan() -> Result<()> {
    on_each_device(|| {
        manual_seed(0)?;
        let x = Tensor::randn([2, 6, 8])?;
        let options =
            nn::GroupedQueryOptions::default().sliding_window(3).sinks(true).qk_norm(1e-6);
        let options = options.head_dim(4).rotary(&nn::RotaryEmbedding::new(4)?);
        let layer = nn::GroupedQueryAttention::with(8, 4, 2, options)?;
        let cache = KvCache::new(1, [2, 2, 7, 4], DType::F32)?;
        let step = |x: &Tensor| {
            let output = layer.forward_with(x, None, plain().cache(&cache, 0))?;
            cache.advance(x.size(1)?).map(|()| output)
        };
        assert_same(&decoded(&x, step)?, &layer.forward(&x)?);

        cache.truncate(4)?;
        cache.reorder(&tensor![1, 0])?;
        let swapped = x.flip(0)?;
        assert_same(&step(&swapped.narrow(1, 4, 2)?)?, &layer.forward(&swapped)?.narrow(1, 4, 2)?);

        cache.truncate(3)?;
        let (wider, rows) = (cache.resized(&tensor![1, 1, 0], 20)?, tensor![0, 0, 1]);
        let (three, options) = (x.index_select(0, &rows)?, AttentionOptions::default());
        let next = layer.forward_with(&three.narrow(1, 3, 3)?, None, options.cache(&wider, 0))?;
        assert_same(&next, &layer.forward(&three)?.narrow(1, 3, 3)?);

        cache.truncate(0)?;
        let x = x.with_grad()?;
        assert_same(&gradient(&step(&x)?, &x)?, &gradient(&layer.forward(&x)?, &x)?);
        Ok(())
    })
}

#[test]
fn transformer_stacks_decode_from_a_cache() -> Result<()> {
    manual_seed(0)?;
    let options = nn::TransformerOptions::default().dim_feedforward(12).batch_first(true);
    let model = nn::Transformer::with(8, 2, [2, 2], options)?;
    model.eval()?;
    let (source, target) = (Tensor::randn([2, 3, 8])?, Tensor::randn([2, 5, 8])?);
    let (none, causal) = (AttentionMasks::default(), AttentionMasks::default().is_causal(true));

    let (encoder, decoder) = (&model.encoder, &model.decoder);
    let cache = encoder.cache(2, 6)?;
    let stepped = decoded(&target, |x| encoder.forward_cached(x, &cache, &none))?;
    assert_same(&stepped, &encoder.forward_with(&target, &causal)?);

    let memory = encoder.forward(&source)?;
    let cache = decoder.cache(&memory.zeros_like(), 6)?;
    cache.advance(3)?;
    decoder.restart(&cache, &memory)?;
    let stepped = decoded(&target, |x| decoder.forward_cached(x, &cache, &none, &none))?;
    assert_same(&stepped, &model.forward(&source, &target, &none, &causal)?);

    let names: Vec<_> = model.state().into_iter().map(|(name, _)| name).collect();
    for name in ["encoder.norm.bias", "decoder.layers.1.multihead_attn.out_proj.weight"] {
        assert!(names.iter().any(|own| own == name), "{name} is not in {names:?}");
    }
    Ok(())
}

#[test]
fn a_transformer_hides_the_padding_of_its_source_from_both_stacks() -> Result<()> {
    manual_seed(0)?;
    let options = nn::TransformerOptions::default().dim_feedforward(12).dropout(0.0);
    let model = nn::Transformer::with(8, 2, [1, 1], options)?;
    let (source, target) = (Tensor::randn([5, 1, 8])?, Tensor::randn([4, 1, 8])?);
    let none = AttentionMasks::default();
    let padding = none.clone().key_padding_mask(&tensor![[false, false, false, true, true]]);
    let padded = model.forward(&source, &target, &padding, &none)?;
    assert_same(&padded, &model.forward(&source.i(..3)?, &target, &none, &none)?);
    Ok(())
}

#[test]
fn padding_in_a_layer_is_as_good_as_absent() -> Result<()> {
    on_each_device(|| {
        manual_seed(0)?;
        let (layer, x) = (nn::MultiheadAttention::new(6, 2)?, Tensor::randn([4, 6])?);
        let masks = AttentionMasks::default().key_padding_mask(&tensor![false, false, false, true]);
        let (output, weights) = layer.forward_with_weights(&x, &x, &x, &masks)?;
        let short = x.narrow(0, 0, 3)?;
        assert_same(&output, &layer.forward(&x, &short, &short, &AttentionMasks::default())?);
        assert_close(&weights.select(-1, 3)?, &[0.0; 8]);
        Ok(())
    })
}

#[test]
fn rotary_positions_are_not_rounded_to_the_model_dtype() -> Result<()> {
    on_each_device(|| {
        let rotary = nn::RotaryEmbedding::new(2)?;
        let x = tensor![[1.0, 0.0]].to(DType::BF16)?;
        let expected = tensor![0.8193, -0.5734].to(DType::BF16)?;
        assert_same(&rotary.forward(&x, &tensor![257])?.flatten(0, 1)?, &expected);
        Ok(())
    })
}

#[test]
fn rotary_pairs_halves_or_neighbours_and_leaves_the_rest() -> Result<()> {
    manual_seed(0)?;
    on_each_device(|| {
        let (x, at) = (tensor![[1.0, 2.0, 3.0, 4.0, 5.0]], tensor![1]);
        let turn =
            |a: f64, b: f64, by: f64| [a * by.cos() - b * by.sin(), b * by.cos() + a * by.sin()];
        let options = || RotaryOptions::default().base(4.0);
        let halves = nn::RotaryEmbedding::with(4, options())?;
        let ([a, c], [b, d]) = (turn(1.0, 3.0, 1.0), turn(2.0, 4.0, 0.5));
        assert_close(&halves.forward(&x, &at)?, &[a, b, c, d, 5.0]);
        let neighbours = nn::RotaryEmbedding::with(4, options().interleaved(true))?;
        let ([a, b], [c, d]) = (turn(1.0, 2.0, 1.0), turn(3.0, 4.0, 0.5));
        assert_close(&neighbours.forward(&x, &at)?, &[a, b, c, d, 5.0]);
        gradcheck_twice(&[&Tensor::randn([2, 1, 2, 4])?], |x| {
            halves.forward(&x[0].square(), &tensor![[0, 1], [5, 6]])
        })
    })
}

/// The expected values are those of Hugging Face's `transformers`.
#[test]
fn rotary_frequencies_are_scaled_as_llama_3_and_yarn_do() -> Result<()> {
    let check = |scaling, expected: [f64; 4], gain: f64| {
        let rotary = nn::RotaryEmbedding::with(8, RotaryOptions::default().scaling(scaling))?;
        let x = tensor![[1.0, 1.0, 1.0, 1.0, 0.0, 0.0, 0.0, 0.0]].to(DType::F64)?;
        let turned = rotary.forward(&x, &tensor![1])?;
        let (cos, sin) = (turned.narrow(1, 0, 4)?, turned.narrow(1, 4, 4)?);
        assert_close(&(sin.atan2(&cos)? * 1e3), &expected.map(|frequency| frequency * 1e3));
        assert_close(&(cos.square() + sin.square()).sqrt(), &[gain; 4]);
        Ok::<_, rushlight::Error>(())
    };
    let llama = RotaryScaling::Llama3 {
        factor: 8.0,
        low_freq_factor: 1.0,
        high_freq_factor: 4.0,
        original_max_position_embeddings: 1024,
    };
    let yarn = |truncate| RotaryScaling::Yarn {
        factor: 32.0,
        beta_slow: 1.0,
        beta_fast: 32.0,
        original_max_position_embeddings: 1024,
        truncate,
        attention_factor: None,
    };
    check(llama, [1.0, 0.1, 0.003_086_76, 0.000_125], 1.0)?;
    check(yarn(true), [1.0, 0.067_708_3, 0.003_541_67, 3.125e-5], 1.346_574)?;
    check(yarn(false), [1.0, 0.081_139_9, 0.001_677_75, 3.125e-5], 1.346_574)
}

#[test]
fn sinusoidal_positions_alternate_sine_and_cosine() -> Result<()> {
    on_each_device(|| {
        let (fast, slow) = (3f64, 3.0 / 10_000f64.powf(0.4));
        let last = (3.0 / 10_000f64.powf(0.8)).sin();
        let table = nn::sinusoidal_positions(&tensor![3], 5)?;
        assert_close(&table, &[fast.sin(), fast.cos(), slow.sin(), slow.cos(), last]);
        Ok(())
    })
}
