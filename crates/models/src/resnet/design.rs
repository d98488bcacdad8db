//! Which ResNet a configuration describes, in the words of timm or of `transformers`.

use rushlight::Result;

use crate::config::{Class, Config, MAX_LAYERS, MAX_SIZE, MODEL, within};
use crate::error::{about, bail, ensure, unsupported_architecture};
use crate::labels::Labels;

const KEYS: Class = Class {
    defaults: r#"{
        "depths": [3, 4, 6, 3], "downsample_in_bottleneck": false,
        "downsample_in_first_stage": false, "embedding_size": 64, "hidden_act": "relu",
        "hidden_sizes": [256, 512, 1024, 2048], "layer_type": "bottleneck", "num_channels": 3
    }"#,
    aliases: &[],
    harmless: &["is_causal", "out_features", "out_indices", "tie_last_hidden_states"],
};

/// The arguments of timm's class, which `model_args` may set.
const TIMM_KEYS: Class = Class {
    defaults: r#"{
        "aa_layer": null, "act_layer": "relu", "avg_down": false, "base_width": 64, "block": null,
        "block_args": null, "block_reduce_first": 1, "cardinality": 1,
        "channels": [64, 128, 256, 512], "down_kernel_size": 1, "drop_block_rate": 0,
        "drop_path_rate": 0, "drop_rate": 0, "features_only": false, "global_pool": "avg",
        "in_chans": 3, "layers": null, "norm_layer": null, "num_classes": null, "output_stride": 32,
        "replace_stem_pool": false, "stem_type": ""
    }"#,
    aliases: &[],
    // The first is the width of a deep stem.
    harmless: &["stem_width", "zero_init_last"],
};

pub(super) struct Design {
    pub channels: usize,
    pub stem: usize,
    /// The number of blocks in each stage, and the channels that they give.
    pub stages: Vec<(usize, usize)>,
    pub bottleneck: bool,
    /// Once the image has shrunk by this factor, stages dilate instead of striding.
    pub output_stride: usize,
    pub pool: Pool,
    pub classes: usize,
    pub dropout: f64,
    /// How often the last block's branch is dropped. Earlier ones are in proportion.
    pub drop_path: f64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Pool {
    Mean,
    Max,
    /// Halfway between the two.
    Between,
    /// One after the other.
    Both,
}

impl Design {
    pub fn standard(depth: usize, classes: usize) -> Result<Self> {
        let (blocks, bottleneck) = match depth {
            18 => ([2, 2, 2, 2], false),
            34 => ([3, 4, 6, 3], false),
            50 => ([3, 4, 6, 3], true),
            101 => ([3, 4, 23, 3], true),
            152 => ([3, 8, 36, 3], true),
            _ => bail!(Unsupported, "a ResNet has 18, 34, 50, 101 or 152 layers, not {depth}"),
        };
        let channels = [64, 128, 256, 512].map(|width| if bottleneck { 4 * width } else { width });
        Ok(Self {
            channels: 3,
            stem: 64,
            stages: blocks.into_iter().zip(channels).collect(),
            bottleneck,
            output_stride: 32,
            pool: Pool::Mean,
            classes,
            dropout: 0.0,
            drop_path: 0.0,
        })
    }

    pub fn read(config: &Config) -> Result<Self> {
        if let Some(name) = config.optional::<String>("architecture")? {
            return Self::read_timm(config, &name);
        }
        let model_type = config.text_or("model_type", "resnet")?;
        if model_type != "resnet" {
            return Err(unsupported_architecture(&model_type, "a ResNet"));
        }
        let class_names: Vec<String> = config.or("architectures", Vec::new())?;
        let has_head = !class_names.iter().any(|name| name == "ResNetModel");
        let classes = if has_head { Labels::read(config)?.names.len() } else { 0 };
        config.follow(&[&MODEL, &KEYS], |seen| {
            let blocks: Vec<u16> = seen.get("depths")?;
            let blocks = Vec::from_iter(blocks.into_iter().map(|count| usize::from(count.max(1))));
            within("depths", blocks.iter().sum(), MAX_LAYERS)?;
            within("the number of stages", blocks.len(), 4)?;
            let channels: Vec<usize> = seen.get("hidden_sizes")?;
            let bottleneck = match seen.get::<String>("layer_type")?.as_str() {
                "basic" => false,
                "bottleneck" => true,
                other => bail!(Format, "`layer_type` is {other:?}, which is unknown"),
            };
            Ok(Self {
                channels: seen.size("num_channels")?,
                stem: seen.size("embedding_size")?,
                stages: blocks.into_iter().zip(channels).collect(),
                bottleneck,
                ..Self::standard(18, classes)?
            })
        })
    }

    fn read_timm(config: &Config, name: &str) -> Result<Self> {
        let Some(depth) = name.strip_prefix("resnet").and_then(|depth| depth.parse().ok()) else {
            return Err(unsupported_architecture(name, "a plain ResNet"));
        };
        let classes = config.section("pretrained_cfg")?.or("num_classes", 1000)?;
        let classes = config.or("num_classes", classes)?;
        let design = config.section("model_args")?.follow(&[&TIMM_KEYS], |seen| {
            let classes = seen.or("num_classes", classes)?;
            ensure!(classes <= MAX_SIZE, Format, "`num_classes` is {classes}, over {MAX_SIZE}");
            let output_stride = seen.or("output_stride", 32)?;
            ensure!(
                matches!(output_stride, 8 | 16 | 32),
                Format,
                "`output_stride` is not 8, 16 or 32"
            );
            let pool = match seen.text_or("global_pool", "avg")?.as_str() {
                "avg" | "fast" | "fastavg" => Pool::Mean,
                "max" | "fastmax" => Pool::Max,
                "avgmax" | "fastavgmax" => Pool::Between,
                "catavgmax" | "fastcatavgmax" => Pool::Both,
                other => bail!(Unsupported, "`global_pool` is {other:?}, which is not supported"),
            };
            Ok(Self {
                channels: seen.size_or("in_chans", 3)?,
                output_stride,
                pool,
                dropout: seen.or("drop_rate", 0.0)?,
                drop_path: seen.or("drop_path_rate", 0.0)?,
                ..Self::standard(depth, classes)?
            })
        });
        design.map_err(about("`model_args`"))
    }
}
