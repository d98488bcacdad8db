//! From a state for each token to one vector for the sentence.

use rushlight::prelude::*;
use serde_json::Value;

use crate::config::{Class, Config};
use crate::error::{bail, ensure};

const KEYS: Class = Class {
    defaults: r#"{"include_prompt": true, "pooling_mode": null}"#,
    aliases: &[],
    harmless: &[],
};

/// Each way to pool, with its name, and the flag by which older files chose it.
const MODES: [(Mode, &str, &str); 6] = [
    (Mode::First, "cls", "pooling_mode_cls_token"),
    (Mode::Max, "max", "pooling_mode_max_tokens"),
    (Mode::Mean, "mean", "pooling_mode_mean_tokens"),
    (Mode::SumOverRoot, "mean_sqrt_len_tokens", "pooling_mode_mean_sqrt_len_tokens"),
    (Mode::WeightedMean, "weightedmean", "pooling_mode_weightedmean_tokens"),
    (Mode::Last, "lasttoken", "pooling_mode_lasttoken"),
];

#[derive(Clone, Debug)]
pub(super) struct Pooling {
    /// Their results are joined.
    modes: Vec<Mode>,
    pub includes_prompt: bool,
}

#[derive(Clone, Copy, Debug)]
enum Mode {
    First,
    Max,
    Mean,
    SumOverRoot,
    /// Each token counts in proportion to its position.
    WeightedMean,
    Last,
}

impl Default for Pooling {
    fn default() -> Self {
        Self { modes: vec![Mode::Mean], includes_prompt: true }
    }
}

impl Pooling {
    pub fn read(settings: &Config) -> Result<Self> {
        let mut flagged = Vec::new();
        for (_, name, flag) in MODES {
            if settings.or(flag, false)? {
                flagged.push(name.to_owned());
            }
        }
        settings.follow(&[&KEYS], |seen| {
            let names = match seen.value("pooling_mode") {
                Some(Value::String(only)) => vec![only.clone()],
                Some(_) => seen.get("pooling_mode")?,
                None if flagged.is_empty() => vec![String::from("mean")],
                None => flagged,
            };
            ensure!(!names.is_empty(), Format, "`pooling_mode` is empty");
            let mode = |name: &String| match MODES.iter().find(|(_, known, _)| known == name) {
                Some(&(mode, ..)) => Ok(mode),
                None => bail!(Unsupported, "`pooling_mode` is {name:?}, which is not supported"),
            };
            let modes = names.iter().map(mode).collect::<Result<_>>()?;
            Ok(Self { modes, includes_prompt: seen.or("include_prompt", false)? })
        })
    }

    /// Pools `[batch, positions, width]` states over the tokens in `mask`, but for the first
    /// `skipped` of each row.
    pub fn apply(&self, states: &Tensor, mask: &Tensor, skipped: usize) -> Result<Tensor> {
        let states = crate::labels::widened(states)?;
        let skipped = skipped as i64;
        // Tokens are numbered from 1, and padding is 0.
        let numbers = mask.cumsum(1)?.try_mul(mask)?.unsqueeze(2)?;
        let counted = numbers.gt(skipped)?;
        let sum = |chosen: &Tensor| chosen.where_(&states, 0)?.sum(1);
        let count = || counted.sum(1)?.clamp_min(1);
        let pool = |mode: &Mode| match mode {
            Mode::First => sum(&numbers.eq(skipped + 1)?),
            Mode::Max => counted.where_(&states, f64::NEG_INFINITY)?.amax(1),
            Mode::Mean => sum(&counted)?.try_div(count()?),
            Mode::SumOverRoot => sum(&counted)?.try_div(count()?.to(states.dtype())?.sqrt()),
            Mode::WeightedMean => {
                let weights = counted.where_(&numbers, 0)?;
                states.try_mul(&weights)?.sum(1)?.try_div(weights.sum(1)?.clamp_min(1)?)
            }
            Mode::Last => sum(&numbers.eq(numbers.amax(1)?.unsqueeze(1)?)?),
        };
        Tensor::cat(&self.modes.iter().map(pool).collect::<Result<Vec<_>>>()?, 1)
    }
}
