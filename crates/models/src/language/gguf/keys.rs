//! A model's settings as a file's keys. llama.cpp takes much for granted, so a model that differs
//! from what it would compute is refused, by the setting's name.

use std::f64::consts::TAU;

use rushlight::__private::warn;
use rushlight::nn::RotaryScaling;
use rushlight::{Result, Tensor};

use crate::config::{Class, Config};
use crate::error::{bail, ensure};
use crate::language::llama::Variant;
use crate::language::rotary::Rotary;
use crate::language::{Facts, Sizes};
use crate::pretrained::gguf::{self, Architecture};

/// Settings that only training reads, or that the tensors show.
const IMPLIED: Class = Class {
    defaults: "{}",
    aliases: &[],
    harmless: &[
        "attention_dropout",
        "attn_pdrop",
        "embd_pdrop",
        "resid_pdrop",
        "pad_token_id",
        "mlp_bias",
        "quantization_config",
        "tie_word_embeddings",
        "vocab_size",
    ],
};

/// What describes a model in a file.
pub(super) struct Description {
    /// Without the architecture's name.
    pub keys: Config,
    pub divisors: Vec<(String, Tensor)>,
    /// What must multiply the queries, where no key can say how scores are scaled.
    pub query_gain: f64,
}

impl Description {
    pub fn new(facts: &Facts, architecture: &Architecture) -> Result<Self> {
        let classes = [facts.architecture.classes, &[&IMPLIED]].concat();
        facts.config.follow(&classes, |settings| {
            let mut this = Self { keys: Config::default(), divisors: Vec::new(), query_gain: 1.0 };
            for [theirs, ours] in architecture.numbers() {
                match settings.optional::<f64>(ours)? {
                    Some(number) if theirs.ends_with("epsilon") => this.keys.set(theirs, number),
                    Some(number) => this.keys.set(theirs, number as usize),
                    None => {}
                }
            }
            let sizes = &facts.sizes;
            if let Some(variant) = facts.architecture.variant {
                this.add_variant(architecture.name, settings, sizes, variant(settings)?)?;
            } else {
                this.keys.map.entry("feed_forward_length").or_insert((4 * sizes.width).into());
            }
            if !settings.or("is_causal", true)? {
                this.keys.set("attention.causal", false);
            }
            Ok(this)
        })
    }

    fn add_variant(
        &mut self,
        name: &str,
        settings: &Config,
        sizes: &Sizes,
        variant: Variant,
    ) -> Result<()> {
        self.keys.set("attention.head_count_kv", sizes.kv_heads);
        self.keys.set("attention.key_length", sizes.head_dim);
        self.keys.set("attention.value_length", sizes.head_dim);
        if matches!(name, "qwen2" | "phi3") {
            settings.expect("head_dim", sizes.width / sizes.heads)?;
        }
        if name != "llama" {
            settings.expect("attention_bias", name == "gpt-oss")?;
        }
        if settings.value("hidden_act").is_some_and(|activation| activation != "swish")
            && !matches!(name, "gemma3" | "gpt-oss")
        {
            settings.expect("hidden_act", "silu".to_owned())?;
        }
        settings.expect("norm_topk_prob", true)?;
        if let Some(cap) = variant.logit_cap {
            self.keys.set("final_logit_softcapping", cap);
        }
        if let Some(scale) = variant.attention_scale {
            self.query_gain = scale * (gguf::gemma3_query_scalar(settings)? as f64).sqrt();
        }
        if let Some(local) = &variant.local_rotary {
            let is_plain = local.scaling == RotaryScaling::None && variant.rotary.gain == 1.0;
            ensure!(is_plain, Unsupported, "these `rope_parameters` are not supported");
            self.keys.set("rope.freq_base_swa", local.base);
        }
        self.add_rotary(name, &variant.rotary)?;
        if matches!(name, "gemma3" | "gpt-oss") {
            let why = "`is_causal` is false, or `use_bidirectional_attention` is true";
            ensure!(variant.is_causal, Unsupported, "{why}");
            return self.add_windows(&variant.windows, sizes.context);
        }
        // Up to its length, a window changes nothing.
        if let Some(&window) = variant.windows.iter().flatten().min()
            && window < sizes.context
        {
            let is_plain = variant.rotary.scaling == RotaryScaling::None;
            ensure!(is_plain, Unsupported, "there is no key for this model's `sliding_window`");
            warn(format_args!(
                "GGUF has no key for this model's `sliding_window`, so the context is cut to {window}"
            ));
            self.keys.set("context_length", window);
        }
        Ok(())
    }

    fn add_windows(&mut self, windows: &[Option<usize>], context: usize) -> Result<()> {
        let fits = |&period: &usize| {
            let mut counted = windows.iter().zip(1usize..);
            counted.all(|(window, count)| window.is_none() == count.is_multiple_of(period))
        };
        let Some(period) = (1..=windows.len() + 1).find(fits) else {
            bail!(Unsupported, "`layer_types` has no period")
        };
        let window = windows.iter().flatten().next().unwrap_or(&context);
        self.keys.set("attention.sliding_window", *window);
        self.keys.set("attention.sliding_window_pattern", period);
        Ok(())
    }

    fn add_rotary(&mut self, name: &str, rotary: &Rotary) -> Result<()> {
        self.keys.set("rope.freq_base", rotary.base);
        self.keys.set("rope.dimension_count", rotary.width);
        let mut gain = rotary.gain;
        match (&rotary.scaling, name) {
            (RotaryScaling::None, _) => {}
            (&RotaryScaling::Linear { factor }, _) => {
                self.add_scaling("linear", factor, (rotary.context as f64 / factor) as usize);
            }
            (
                &RotaryScaling::Yarn {
                    factor,
                    beta_slow: 1.0,
                    beta_fast: 32.0,
                    original_max_position_embeddings: original,
                    truncate,
                    attention_factor,
                },
                _,
            ) if truncate == (name != "gpt-oss") => {
                self.add_scaling("yarn", factor, original);
                let usual_gain = 0.1 * factor.max(1.0).ln() + 1.0;
                gain = attention_factor.map_or(1.0, |given| given / usual_gain);
            }
            (RotaryScaling::Yarn { .. }, _) => {
                bail!(Unsupported, "there are no keys for `beta_fast`, `beta_slow` or `truncate`")
            }
            (
                &RotaryScaling::Llama3 {
                    factor,
                    low_freq_factor: low,
                    high_freq_factor: high,
                    original_max_position_embeddings: original,
                },
                "llama",
            ) => {
                let divisor = |pair: usize| {
                    let frequency = rotary.base.powf(-2.0 * pair as f64 / rotary.width as f64);
                    let turns = original as f64 * frequency / TAU;
                    let kept = ((turns - low) / (high - low)).clamp(0.0, 1.0);
                    1.0 / (kept + (1.0 - kept) / factor)
                };
                let divisors = Vec::from_iter((0..rotary.width / 2).map(divisor));
                self.add_divisors(gguf::DIVISORS, &divisors)?;
            }
            (RotaryScaling::Divisors(divisors), "llama") if rotary.long_divisors.is_empty() => {
                self.add_divisors(gguf::DIVISORS, divisors)?;
            }
            (RotaryScaling::Divisors(short), "llama" | "phi3") => {
                let long = &rotary.long_divisors;
                self.add_scaling("longrope", 1.0, rotary.short_context().unwrap_or(rotary.context));
                self.add_divisors(gguf::SHORT_DIVISORS, short)?;
                self.add_divisors(gguf::LONG_DIVISORS, if long.is_empty() { short } else { long })?;
            }
            _ => bail!(Unsupported, "llama.cpp does not run {name} with this `rope_type`"),
        }
        if gain != 1.0 {
            ensure!(name != "gemma3", Unsupported, "there is no key for its `attention_factor`");
            self.keys.set("rope.scaling.attn_factor", gain);
        }
        Ok(())
    }

    fn add_scaling(&mut self, kind: &str, factor: f64, original: usize) {
        self.keys.set("rope.scaling.type", kind);
        self.keys.set("rope.scaling.factor", factor);
        self.keys.set("rope.scaling.original_context_length", original);
    }

    fn add_divisors(&mut self, name: &str, divisors: &[f64]) -> Result<()> {
        let narrow = Vec::from_iter(divisors.iter().map(|&divisor| divisor as f32));
        self.divisors.push((name.into(), Tensor::from_slice(&narrow, narrow.len())?));
        Ok(())
    }
}
