//! Rotary positions from a configuration: `rope_parameters`, or the older `rope_scaling`.

use rushlight::nn::{RotaryEmbedding, RotaryOptions, RotaryScaling};
use rushlight::{Result, Tensor};
use serde_json::json;

use super::{Pass, llama};
use crate::config::{Config, MAX_SIZE, within};
use crate::error::{about, bail};

/// The frequencies take memory before any weight is checked.
const MAX_HEAD_DIM: usize = 4096;

#[derive(Clone, Debug)]
#[cfg_attr(not(feature = "tokenizer"), allow(dead_code, reason = "`save_gguf` reads some fields"))]
pub(super) struct Rotary {
    usual: RotaryEmbedding,
    /// LongRoPE's other frequencies, and the longest sequence that does not use them.
    long: Option<(RotaryEmbedding, usize)>,
    /// The features of a head that turn, and what then multiplies them.
    pub width: usize,
    pub gain: f64,
    /// What the frequencies were made from. Only LongRoPE has a second set of divisors.
    pub base: f64,
    pub scaling: RotaryScaling,
    pub long_divisors: Vec<f64>,
    /// The most positions that these frequencies are meant for.
    pub context: usize,
}

impl Rotary {
    pub fn short_context(&self) -> Option<usize> {
        self.long.as_ref().map(|&(_, short)| short)
    }

    /// Rotates `[batch, heads, positions, features]`.
    pub fn forward(&self, x: &Tensor, pass: &Pass) -> Result<Tensor> {
        let mut rotated = self.usual.forward(x, &pass.positions)?;
        if let Some((long, _)) = &self.long
            && let Some(is_long) = &pass.is_long
        {
            rotated = is_long.where_(long.forward(x, &pass.positions)?, rotated)?;
        }
        if self.gain == 1.0 {
            return Ok(rotated);
        }
        let features = x.device().scope(|| Tensor::arange(x.size(-1)?))?;
        features.lt(self.width)?.where_(rotated.try_mul(self.gain)?, rotated)
    }
}

/// The older key replaces the newer one.
pub(super) fn parameters(config: &Config) -> Result<Config> {
    let older = config.section("rope_scaling")?;
    let newer = config.section("rope_parameters")?;
    let mut rope = if older.map.is_empty() { newer } else { older };
    if let Some(original) = config.value("original_max_position_embeddings") {
        rope.set("original_max_position_embeddings", original.clone());
    }
    Ok(rope)
}

pub(super) fn kind(rope: &Config) -> Result<String> {
    rope.or("rope_type", rope.text_or("type", "default")?)
}

/// The embedding that `rope` describes, with what it leaves out taken from `config`.
pub(super) fn read(config: &Config, rope: Config, may_be_partial: bool) -> Result<Rotary> {
    let share = rope.or("partial_rotary_factor", config.or("partial_rotary_factor", 1.0)?)?;
    if share != 1.0 && !(may_be_partial && (0.0..1.0).contains(&share)) {
        bail!(Unsupported, "a `partial_rotary_factor` of {share} is not supported in this model");
    }
    let head_dim = within("head_dim", llama::head_dim(config)?, MAX_HEAD_DIM)?;
    let width = (head_dim as f64 * share) as usize;
    let base = rope.or("rope_theta", config.get("rope_theta")?)?;
    let context = config.size("max_position_embeddings")?;
    let built = Rotary::new(&rope, width, base, context);
    built.map_err(about("`rope_parameters` or `rope_scaling`"))
}

impl Rotary {
    fn new(rope: &Config, width: usize, base: f64, mut context: usize) -> Result<Self> {
        let embedding = |scaling| {
            RotaryEmbedding::with(width, RotaryOptions::default().base(base).scaling(scaling))
        };
        let original = rope.size_or("original_max_position_embeddings", context)?;
        let implied_factor = context as f64 / original as f64;
        let mut stretch = |factor: f64| {
            context = context.max(((original as f64 * factor) as usize).min(MAX_SIZE));
            factor
        };
        let mut long = None;
        let mut gain = 1.0;
        let mut long_divisors = Vec::new();
        let scaling = match &*kind(rope)? {
            "default" => RotaryScaling::None,
            // GGUF's form of any scaling that does not depend on the length.
            "divisors" => {
                gain = rope.or("attention_factor", 1.0)?;
                RotaryScaling::Divisors(rope.get("divisors")?)
            }
            "linear" => RotaryScaling::Linear { factor: stretch(rope.get("factor")?) },
            "llama3" => RotaryScaling::Llama3 {
                factor: rope.get("factor")?,
                low_freq_factor: rope.get("low_freq_factor")?,
                high_freq_factor: rope.get("high_freq_factor")?,
                original_max_position_embeddings: original,
            },
            "yarn" => yarn(rope, stretch(rope.or("factor", implied_factor)?), original)?,
            "longrope" => {
                let factor = stretch(rope.or("factor", implied_factor)?).max(1.0);
                let usual_gain = (1.0 + factor.ln() / (original as f64).ln()).sqrt();
                gain = rope.or("attention_factor", usual_gain)?;
                let divisors = |key| rope.get(key).map(RotaryScaling::Divisors);
                let short = divisors("short_factor")?;
                let other = divisors("long_factor")?;
                if other != short {
                    long = Some((embedding(other)?, original));
                    long_divisors = rope.get("long_factor")?;
                }
                short
            }
            other => bail!(Unsupported, "the `rope_type` {other:?} is not supported"),
        };
        let usual = embedding(scaling.clone())?;
        Ok(Self { usual, long, width, gain, base, scaling, long_divisors, context })
    }
}

fn yarn(rope: &Config, factor: f64, original: usize) -> Result<RotaryScaling> {
    // To the reference, a zero means that the number is not given.
    let given = |key| Ok::<_, rushlight::Error>(rope.optional::<f64>(key)?.filter(|&x| x != 0.0));
    let gain = |weight: f64| 0.1 * weight * factor.max(1.0).ln() + 1.0;
    let weights = given("mscale")?.zip(given("mscale_all_dim")?);
    let weighted = weights.map(|(own, all)| gain(own) / gain(all));
    Ok(RotaryScaling::Yarn {
        factor,
        beta_slow: given("beta_slow")?.unwrap_or(1.0),
        beta_fast: given("beta_fast")?.unwrap_or(32.0),
        original_max_position_embeddings: original,
        truncate: rope.or("truncate", true)?,
        attention_factor: rope.optional("attention_factor")?.or(weighted),
    })
}

/// Rewrites GGUF's divisors as a LongRoPE with one set of them, which `transformers` can read.
pub(super) fn make_portable(config: &mut Config) -> Result<()> {
    let rope = config.section("rope_scaling")?;
    if kind(&rope)? == "divisors" {
        let divisors = rope.value("divisors");
        let portable = json!({
            "rope_type": "longrope", "short_factor": divisors, "long_factor": divisors,
            "factor": 1.0, "attention_factor": rope.or("attention_factor", 1.0)?,
        });
        config.set("rope_scaling", portable);
    }
    Ok(())
}
