//! Rotary positions from a configuration: `rope_parameters`, or the older `rope_scaling`.

use rushlight::Result;
use rushlight::nn::{RotaryEmbedding, RotaryOptions, RotaryScaling};

use super::Sizes;
use crate::config::{Config, within};
use crate::error::bail;

/// The frequencies take memory before any weight is checked.
const MAX_HEAD_DIM: usize = 4096;

pub(super) fn read(config: &Config, sizes: &Sizes, usual_theta: f64) -> Result<RotaryEmbedding> {
    let mut rope = config.section("rope_parameters")?;
    rope.0.extend(config.section("rope_scaling")?.0);
    [config, &rope].iter().try_for_each(|it| it.expect("partial_rotary_factor", 1.0))?;
    let original = rope.size_or("original_max_position_embeddings", sizes.context)?;
    let scaling = match &*rope.or("rope_type", rope.text_or("type", "default")?)? {
        "default" => RotaryScaling::None,
        "divisors" => RotaryScaling::Divisors(rope.get("divisors")?),
        "linear" => RotaryScaling::Linear { factor: rope.get("factor")? },
        "llama3" => RotaryScaling::Llama3 {
            factor: rope.get("factor")?,
            low_freq_factor: rope.get("low_freq_factor")?,
            high_freq_factor: rope.get("high_freq_factor")?,
            original_max_position_embeddings: original,
        },
        "yarn" => {
            let factor = rope.or("factor", sizes.context as f64 / original as f64)?;
            let gain = |weight: f64| 0.1 * weight * factor.max(1.0).ln() + 1.0;
            let weights = rope.optional("mscale")?.zip(rope.optional("mscale_all_dim")?);
            let weighted = weights.map(|(own, all)| gain(own) / gain(all));
            RotaryScaling::Yarn {
                factor,
                beta_slow: rope.or("beta_slow", 1.0)?,
                beta_fast: rope.or("beta_fast", 32.0)?,
                original_max_position_embeddings: original,
                truncate: rope.or("truncate", true)?,
                attention_factor: rope.optional("attention_factor")?.or(weighted),
            }
        }
        other => bail!(Unsupported, "the rotary scaling {other:?} is not supported"),
    };
    let base = rope.or("rope_theta", config.or("rope_theta", usual_theta)?)?;
    let width = within("head_dim", sizes.head_dim, MAX_HEAD_DIM)?;
    RotaryEmbedding::with(width, RotaryOptions::default().base(base).scaling(scaling))
}
