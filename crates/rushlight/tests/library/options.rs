//! An option or an argument is followed, or refused. None is passed over.

use rushlight::nn::{AttentionMasks, AttentionOptions, NormOptions};
use rushlight::prelude::*;

use crate::{assert_refused, assert_same, on_each_device};

#[test]
fn grouped_query_attention_is_causal_unless_told_otherwise() -> Result<()> {
    manual_seed(0)?;
    on_each_device(|| {
        let (layer, x) = (nn::GroupedQueryAttention::new(8, 2, 1)?, Tensor::randn([2, 5, 8])?);
        let heads = |projection: &nn::Linear| {
            projection.forward(&x)?.unflatten(2, (-1, 4))?.transpose(1, 2)
        };
        let (q, k, v) = (heads(&layer.q_proj)?, heads(&layer.k_proj)?, heads(&layer.v_proj)?);
        let mixed = (q.matmul(&k.mt()?)? / 2).softmax(-1)?.matmul(&v)?;
        let both_ways = layer.o_proj.forward(&mixed.transpose(1, 2)?.flatten(2, 3)?)?;

        let told = |causal: bool| AttentionOptions::default().is_causal(causal);
        assert_same(&layer.forward_with(&x, None, told(false))?, &both_ways);
        assert_same(&layer.forward_with(&x, None, told(true))?, &layer.forward(&x)?);
        assert!(!layer.forward(&x)?.allclose(&both_ways)?);

        // What an earlier sequence left in the cache stays unseen.
        let cache = nn::KvCache::new(1, [2, 1, 9, 4], DType::F32)?;
        _ = layer.forward_with(&Tensor::randn([2, 9, 8])?, None, told(true).cache(&cache, 0))?;
        assert_same(&layer.forward_with(&x, None, told(false).cache(&cache, 0))?, &both_ways);
        cache.advance(2)?;
        let later = AttentionOptions::default().cache(&cache, 0).is_causal(false);
        assert_same(
            &layer.forward_with(&x.slice(1, 2..)?, None, later)?,
            &both_ways.slice(1, 2..)?,
        );
        Ok(())
    })
}

#[test]
fn a_cached_decoder_follows_its_masks_or_refuses_them() -> Result<()> {
    manual_seed(0)?;
    let options = nn::TransformerOptions::default().dim_feedforward(8).dropout(0.0);
    let decoder = nn::TransformerDecoder::with(4, 2, 1, options)?;
    let (x, none) = (Tensor::randn([3, 1, 4])?, AttentionMasks::default());
    let (cache, told) =
        (decoder.cache(&x, 6)?, |causal| AttentionMasks::default().is_causal(causal));
    assert_refused(decoder.forward_cached(&x, &cache, &none, &told(true)), "cannot be causal");
    let both_ways = decoder.forward(&x, &x, &none, &none)?;
    assert_same(&decoder.forward_cached(&x, &cache, &told(false), &none)?, &both_ways);
    Ok(())
}

#[test]
fn a_norm_refuses_options_that_it_cannot_follow() {
    let tracking = NormOptions::default().track_running_stats(true);
    assert_refused(nn::LayerNorm::with(4, tracking), "running statistics");
    assert_refused(nn::RMSNorm::with(4, tracking), "running statistics");
    assert_refused(nn::GroupNorm::with(2, 4, tracking), "running statistics");
    assert_refused(nn::BatchNorm2d::with(4, NormOptions::default().training(false)), "call `eval`");
}

#[test]
fn unsigned_ids_and_dimensions_are_taken_as_they_are() -> Result<()> {
    let ids: Vec<u32> = vec![7, u32::MAX];
    let x = Tensor::from_slice(&ids, [1, 2])?;
    assert_eq!((x.dtype(), x.to_vec::<i64>()?), (DType::I64, vec![7, u32::MAX.into()]));
    assert_eq!(Tensor::from_slice(&[3usize], 1)?.dtype(), DType::I64);
    assert_eq!(x.sum(x.rank() - 1)?.shape(), [1]);
    assert_eq!(x.sum(Keep(0usize))?.shape(), [1, 2]);
    assert_refused(x.sum(usize::MAX), "out of range");

    // Plain literals still need no annotation.
    assert_eq!(Tensor::from_slice(&[1, 2], 2)?.dtype(), DType::I32);
    assert_eq!((1.0 - &x).log().dtype(), DType::F32);
    assert_eq!((2 * &x).sum([])?.sum(-1)?.dtype(), DType::I64);
    Ok(())
}
