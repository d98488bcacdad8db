//! `typed_llama` without the types: SmolLM2-135M from the library's layers.
//!
//! `cargo run --release -p rushlight-models --example untyped_llama FOLDER`

use rushlight::nn::{AttentionOptions, KvCache, NormOptions, RotaryOptions, StateDict};
use rushlight::nn::{Embedding, Linear, RMSNorm, RotaryEmbedding, scaled_dot_product_attention};
use rushlight::prelude::*;
use rushlight_models::{LanguageModel, Pretrained};

const VOCAB: usize = 49152;
const HIDDEN: usize = 576;
const INNER: usize = 1536;
const HEADS: usize = 9;
const KV_HEADS: usize = 3;
const HEAD_DIM: usize = HIDDEN / HEADS;
const LAYERS: usize = 30;
const NEW_TOKENS: usize = 16;
/// "The capital of France is" and "Once upon a time,".
const PROMPTS: [[u32; 5]; 2] = [[504, 3575, 282, 4649, 314], [6403, 1980, 253, 655, 28]];

#[derive(Module)]
struct Attention {
    q_proj: Linear,
    k_proj: Linear,
    v_proj: Linear,
    o_proj: Linear,
    rotary: RotaryEmbedding,
}

impl Attention {
    fn forward(&self, x: &Tensor, at: &Tensor, options: AttentionOptions) -> Result<Tensor> {
        let [batch, seq, _] = x.sizes()?;
        let q = self.q_proj.forward(x)?.reshape([batch, seq, HEADS, HEAD_DIM])?;
        let k = self.k_proj.forward(x)?.reshape([batch, seq, KV_HEADS, HEAD_DIM])?;
        let v = self.v_proj.forward(x)?.reshape([batch, seq, KV_HEADS, HEAD_DIM])?;
        let q = self.rotary.forward(&q.transpose(1, 2)?, at)?;
        let k = self.rotary.forward(&k.transpose(1, 2)?, at)?;
        let mixed =
            scaled_dot_product_attention(&q, &k, &v.transpose(1, 2)?, options.enable_gqa(true))?;
        self.o_proj.forward(&mixed.transpose(1, 2)?.flatten(2, 3)?)
    }
}

#[derive(Module)]
struct Mlp {
    gate_proj: Linear,
    up_proj: Linear,
    down_proj: Linear,
}

impl Mlp {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        self.down_proj.forward(&(self.gate_proj.forward(x)?.silu() * self.up_proj.forward(x)?))
    }
}

#[derive(Module)]
struct Block {
    input_layernorm: RMSNorm,
    self_attn: Attention,
    post_attention_layernorm: RMSNorm,
    mlp: Mlp,
}

#[derive(Module)]
struct Llama {
    embed_tokens: Embedding,
    layers: Vec<Block>,
    norm: RMSNorm,
}

impl Llama {
    fn new() -> Result<Self> {
        let norm = || RMSNorm::with(HIDDEN, NormOptions::default().eps(1e-5));
        let block = |_| {
            Ok(Block {
                input_layernorm: norm()?,
                self_attn: Attention {
                    q_proj: Linear::with_bias(HIDDEN, HEADS * HEAD_DIM, false)?,
                    k_proj: Linear::with_bias(HIDDEN, KV_HEADS * HEAD_DIM, false)?,
                    v_proj: Linear::with_bias(HIDDEN, KV_HEADS * HEAD_DIM, false)?,
                    o_proj: Linear::with_bias(HEADS * HEAD_DIM, HIDDEN, false)?,
                    rotary: RotaryEmbedding::with(
                        HEAD_DIM,
                        RotaryOptions::default().base(100_000.0),
                    )?,
                },
                post_attention_layernorm: norm()?,
                mlp: Mlp {
                    gate_proj: Linear::with_bias(HIDDEN, INNER, false)?,
                    up_proj: Linear::with_bias(HIDDEN, INNER, false)?,
                    down_proj: Linear::with_bias(INNER, HIDDEN, false)?,
                },
            })
        };
        let layers = (0..LAYERS).map(block).collect::<Result<_>>()?;
        Ok(Self { embed_tokens: Embedding::new(VOCAB, HIDDEN)?, layers, norm: norm()? })
    }

    /// The logits of the token that follows `ids`.
    fn forward(&self, ids: &Tensor, cache: &KvCache) -> Result<Tensor> {
        let len = ids.size(1)?;
        let at = cache.positions(len)?;
        let mut x = self.embed_tokens.forward(ids)?;
        for (number, layer) in self.layers.iter().enumerate() {
            let options = AttentionOptions::default().cache(cache, number);
            x += layer.self_attn.forward(&layer.input_layernorm.forward(&x)?, &at, options)?;
            x += layer.mlp.forward(&layer.post_attention_layernorm.forward(&x)?)?;
        }
        cache.advance(len)?;
        self.norm.forward(&x.select(1, -1)?)?.linear(&self.embed_tokens.weight.get(), None)
    }
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let folder = std::env::args().nth(1).ok_or("give the folder of SmolLM2-135M")?;
    let model = nn::uninitialized(Llama::new)?;
    let weights = StateDict::open(format!("{folder}/model.safetensors"))?;
    model.load_state_dict(&weights.rename(|name| name.strip_prefix("model.").map(Into::into))?)?;

    let cache = KvCache::new(LAYERS, [PROMPTS.len(), KV_HEADS, 32, HEAD_DIM], DType::F32)?;
    let mut ids = Tensor::new(PROMPTS.map(|prompt| prompt.map(i64::from)));
    let mut tokens = PROMPTS.map(|_| Vec::new());
    for _ in 0..NEW_TOKENS {
        let next = no_grad(|| model.forward(&ids, &cache))?.argmax(Keep(-1))?;
        tokens.iter_mut().zip(next.to_vec::<i64>()?).for_each(|(row, id)| row.push(id as u32));
        ids = next;
    }

    let reference = LanguageModel::load(&Pretrained::open(folder)?)?;
    let options = reference.generate_options().max_tokens(NEW_TOKENS).stop_tokens(&[]);
    for (tokens, expected) in tokens.iter().zip(reference.generate(&PROMPTS, &options)?) {
        println!("{tokens:?}");
        assert_eq!(*tokens, expected.tokens);
    }
    Ok(())
}
