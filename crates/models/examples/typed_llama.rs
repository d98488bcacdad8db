//! SmolLM2-135M, written with shapes that the compiler checks. It continues two prompts, and must
//! give the tokens that [`LanguageModel`] does. `untyped_llama` is the same without the types.
//!
//! `cargo run --release -p rushlight-models --example typed_llama FOLDER`

use rushlight::nn::{AttentionOptions, KvCache, NormOptions, RotaryOptions, StateDict};
use rushlight::prelude::*;
use rushlight::typed::Constant;
use rushlight::typed::nn::{Embedding, Linear, RMSNorm, RotaryEmbedding, grouped_attention};
use rushlight::typed::prelude::*;
use rushlight_models::{LanguageModel, Pretrained};

dims!(Batch, Seq, Vocab = 49152, Hidden = 576, Inner = 1536);
dims!(Heads = 9, KvHeads = 3, HeadDim = Hidden / Heads);
type States = Typed<shape![Batch, Seq, Hidden]>;

const LAYERS: usize = 30;
const NEW_TOKENS: usize = 16;
/// "The capital of France is" and "Once upon a time,".
const PROMPTS: [[u32; 5]; 2] = [[504, 3575, 282, 4649, 314], [6403, 1980, 253, 655, 28]];

#[derive(Module)]
struct Attention {
    q_proj: Linear<Hidden, dim![Heads * HeadDim]>,
    k_proj: Linear<Hidden, dim![KvHeads * HeadDim]>,
    v_proj: Linear<Hidden, dim![KvHeads * HeadDim]>,
    o_proj: Linear<dim![Heads * HeadDim], Hidden>,
    rotary: RotaryEmbedding<HeadDim>,
}

impl Attention {
    fn forward(
        &self,
        x: &States,
        at: &Typed<shape![Seq]>,
        options: AttentionOptions,
    ) -> Result<States> {
        let q = self.q_proj.forward(x)?.reshape::<shape![Batch, Seq, Heads, HeadDim]>()?;
        let k = self.k_proj.forward(x)?.reshape::<shape![Batch, Seq, KvHeads, HeadDim]>()?;
        let v = self.v_proj.forward(x)?.reshape::<shape![Batch, Seq, KvHeads, HeadDim]>()?;
        let q = self.rotary.forward(&q.transpose::<1, 2>()?, at)?;
        let k = self.rotary.forward(&k.transpose::<1, 2>()?, at)?;
        let mixed = grouped_attention(&q, &k, &v.transpose::<1, 2>()?, options)?;
        self.o_proj.forward(&mixed.transpose::<1, 2>()?.flatten::<2, 3>()?)
    }
}

#[derive(Module)]
struct Mlp {
    gate_proj: Linear<Hidden, Inner>,
    up_proj: Linear<Hidden, Inner>,
    down_proj: Linear<Inner, Hidden>,
}

impl Mlp {
    fn forward(&self, x: &States) -> Result<States> {
        self.down_proj.forward(&(self.gate_proj.forward(x)?.silu() * self.up_proj.forward(x)?))
    }
}

#[derive(Module)]
struct Block {
    input_layernorm: RMSNorm<Hidden>,
    self_attn: Attention,
    post_attention_layernorm: RMSNorm<Hidden>,
    mlp: Mlp,
}

#[derive(Module)]
struct Llama {
    embed_tokens: Embedding<Vocab, Hidden>,
    layers: Vec<Block>,
    norm: RMSNorm<Hidden>,
}

impl Llama {
    fn new() -> Result<Self> {
        let norm = || RMSNorm::with(NormOptions::default().eps(1e-5));
        let block = |_| {
            Ok(Block {
                input_layernorm: norm()?,
                self_attn: Attention {
                    q_proj: Linear::with_bias(false)?,
                    k_proj: Linear::with_bias(false)?,
                    v_proj: Linear::with_bias(false)?,
                    o_proj: Linear::with_bias(false)?,
                    rotary: RotaryEmbedding::with(RotaryOptions::default().base(100_000.0))?,
                },
                post_attention_layernorm: norm()?,
                mlp: Mlp {
                    gate_proj: Linear::with_bias(false)?,
                    up_proj: Linear::with_bias(false)?,
                    down_proj: Linear::with_bias(false)?,
                },
            })
        };
        let layers = (0..LAYERS).map(block).collect::<Result<_>>()?;
        Ok(Self { embed_tokens: Embedding::new()?, layers, norm: norm()? })
    }

    /// The logits of the token that follows `ids`.
    fn forward(
        &self,
        ids: &Typed<shape![Batch, Seq]>,
        cache: &KvCache,
    ) -> Result<Typed<shape![Batch, Vocab]>> {
        let len = ids.size(1)?;
        let at = cache.positions(len)?.typed()?;
        let mut x = self.embed_tokens.forward(ids)?;
        for (number, layer) in self.layers.iter().enumerate() {
            let options = AttentionOptions::default().cache(cache, number);
            x += layer.self_attn.forward(&layer.input_layernorm.forward(&x)?, &at, options)?;
            x += layer.mlp.forward(&layer.post_attention_layernorm.forward(&x)?)?;
        }
        cache.advance(len)?;
        self.embed_tokens.tied().forward(&self.norm.forward(&x.select::<1>(-1)?)?)
    }
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let folder = std::env::args().nth(1).ok_or("give the folder of SmolLM2-135M")?;
    let model = nn::uninitialized(Llama::new)?;
    let weights = StateDict::open(format!("{folder}/model.safetensors"))?;
    model.load_state_dict(&weights.rename(|name| name.strip_prefix("model.").map(Into::into))?)?;

    let cache =
        KvCache::new(LAYERS, [PROMPTS.len(), KvHeads::VALUE, 32, HeadDim::VALUE], DType::F32)?;
    let mut ids = Tensor::new(PROMPTS.map(|prompt| prompt.map(i64::from))).typed()?;
    let mut tokens = PROMPTS.map(|_| Vec::new());
    for _ in 0..NEW_TOKENS {
        let next = no_grad(|| model.forward(&ids, &cache))?.argmax_keep::<-1>()?;
        tokens.iter_mut().zip(next.to_vec::<i64>()?).for_each(|(row, id)| row.push(id as u32));
        ids = next.typed()?;
    }

    let reference = LanguageModel::load(&Pretrained::open(folder)?)?;
    let options = reference.generate_options().max_tokens(NEW_TOKENS).stop_tokens(&[]);
    for (tokens, expected) in tokens.iter().zip(reference.generate(&PROMPTS, &options)?) {
        println!("{tokens:?}");
        assert_eq!(*tokens, expected.tokens);
    }
    Ok(())
}
