//! Encoders as they are trained: given a new head, compiled, in other dtypes, and saved again.

use std::fs;

use rushlight::io;
use rushlight_models::{
    Bert, BertForTask, Clip, Lora, LoraOptions, Task, Vit, VitForClassification,
};
use tempfile::TempDir;

use super::*;

const TEXT: [&str; 6] = ["bert", "distilbert", "roberta", "xlm-roberta", "mpnet", "modernbert"];

pub fn small(architecture: &str) -> Value {
    json!({
        "model_type": architecture, "vocab_size": 40, "hidden_size": 16, "num_hidden_layers": 2,
        "num_attention_heads": 2, "intermediate_size": 16, "hidden_dim": 16, "pad_token_id": 0,
        "max_position_embeddings": 32, "image_size": 8, "patch_size": 4, "initializer_range": 0.2,
    })
}

/// An encoder with no head.
fn saved(architecture: &str) -> Result<TempDir> {
    manual_seed(1)?;
    let (folder, config) = (tempfile::tempdir()?, small(architecture).to_string());
    if TEXT.contains(&architecture) {
        Bert::from_config(&config)?.save_pretrained(&folder)?;
    } else {
        Vit::from_config(&config)?.save_pretrained(&folder)?;
    }
    Ok(folder)
}

#[track_caller]
fn assert_learns(
    trained: &dyn Module,
    input: &Tensor,
    loss: impl Fn(&Tensor) -> Result<Tensor> + Sync,
) -> Result<()> {
    let optimizer = optim::AdamW::new(trained.parameters(), 0.005)?;
    let step = compile(|input: &Tensor| optimizer.step(loss(input)?.backward()?));
    let before = loss(input)?.item::<f32>()?;
    trained.train()?;
    (0..40).try_for_each(|_| step.call(input))?;
    trained.eval()?;
    let after = loss(input)?.item::<f32>()?;
    assert!(after < before / 3.0, "from {before} to {after}");
    Ok(())
}

#[test]
fn a_text_encoder_takes_a_head_learns_and_loads_again_in_any_dtype() -> Result<()> {
    for architecture in TEXT {
        let folder = saved(architecture)?;
        let files = Pretrained::open(&folder)?;
        assert_refused(BertForTask::load(&files), "names no head");
        let model = BertForTask::load_for(&files, Task::SequenceClassification, &["no", "yes"])?;
        let mask = Tensor::arange(8)?.lt(tensor![[8i64], [5]])?;
        let logits = |model: &BertForTask, ids: &Tensor| model.forward_with(ids, Some(&mask), None);
        assert_learns(&model, &ids(), |ids| model.loss(&logits(&model, ids)?, &tensor![1i64, 0]))?;
        model.save_pretrained(&folder)?;
        for (dtype, share) in [(DType::F64, 1e-4), (DType::F16, 0.02), (DType::BF16, 0.1)] {
            let again = BertForTask::load_as(&files, dtype)?;
            let found = logits(&again, &ids())?;
            assert_eq!((found.dtype(), again.labels()), (dtype, model.labels()));
            assert_within(share, &found, &logits(&model, &ids())?, architecture);
        }
    }
    Ok(())
}

#[test]
fn an_adapter_carries_the_new_head_of_an_image_model() -> Result<()> {
    for architecture in ["vit", "dinov2"] {
        let (folder, adapter) = (saved(architecture)?, tempfile::tempdir()?);
        let files = Pretrained::open(&folder)?;
        assert_refused(VitForClassification::load(&files), "has no classifier");
        let base = || VitForClassification::load_for(&files, &["cat", "dog"]);
        let (mut model, mut other) = (base()?, base()?);
        let lora = Lora::new(&mut model, LoraOptions::default().rank(2))?;
        let pixels = Tensor::randn([2, 3, 12, 8])?;
        assert_learns(&lora, &pixels, |x| model.loss(&model.forward(x)?, &tensor![1i64, 0]))?;
        lora.save_pretrained(&adapter)?;
        Lora::load(&mut other, &Pretrained::open(&adapter)?)?;
        assert_same(&other.forward(&pixels)?, &model.forward(&pixels)?, architecture);
        other.to(DType::BF16)?;
        assert_within(0.1, &other.forward(&pixels)?, &model.forward(&pixels)?, architecture);
    }
    Ok(())
}

#[test]
fn clip_learns_to_pair_images_with_texts() -> Result<()> {
    manual_seed(1)?;
    let mut text = small("clip_text_model");
    text["eos_token_id"] = json!(4);
    let vision = small("clip_vision_model");
    let config = json!({"text_config": text, "vision_config": vision, "initializer_factor": 10});
    let model = Clip::from_config(&config.to_string())?;
    let pixels = Tensor::randn([2, 3, 8, 8])?;
    assert_learns(&model, &pixels, |pixels| model.loss(&model.logits(pixels, &ids(), None)?))
}

#[test]
fn a_weight_with_no_place_in_the_encoder_is_refused() -> Result<()> {
    let folder = saved("bert")?;
    let path = folder.path().join("model.safetensors");
    let mut tensors = io::load(&path)?;
    let name = "encoder.layer.0.attention.self.distance_embedding.weight";
    tensors.insert(name.into(), Tensor::zeros([63, 8])?);
    io::save(&path, &tensors)?;
    assert_refused(Bert::load(&Pretrained::open(&folder)?), &format!("unexpected: {name}"));
    Ok(())
}

#[test]
fn no_value_of_an_encoders_setting_panics() -> Result<()> {
    let values = [json!(0), json!(-1), json!(1), json!(1 << 24), json!(u64::MAX), json!([])];
    for architecture in ["roberta", "mpnet", "modernbert", "dinov2"] {
        let (good, folder) = (small(architecture), saved(architecture)?);
        let more = ["head_dim", "local_attention", "mlp_ratio", "relative_attention_num_buckets"];
        for key in good.as_object().unwrap().keys().map(String::as_str).chain(more) {
            for value in &values {
                let mut config = good.clone();
                config[key] = value.clone();
                fs::write(folder.path().join("config.json"), config.to_string())?;
                let files = Pretrained::open(&folder)?;
                let states = if architecture == "dinov2" {
                    Vit::load(&files).and_then(|model| model.forward(&Tensor::ones([1, 3, 4, 4])?))
                } else {
                    Bert::load(&files).and_then(|model| model.forward(&tensor![[2i64, 3]]))
                };
                if let Ok(states) = states {
                    assert_eq!(states.shape(), [1, 2, 16], "{key} is {value}");
                }
            }
        }
    }
    Ok(())
}

/// A checkpoint holds an optimiser's state by the position of each parameter.
#[test]
fn parameters_keep_the_order_that_checkpoints_rely_on() -> Result<()> {
    fn weights(model: &impl Module, layer: &str) -> String {
        let names = model.named_parameters().into_iter().map(|(name, _)| name);
        let in_layer =
            |name: String| Some(name.strip_prefix(layer)?.strip_suffix(".weight")?.to_owned());
        names.filter_map(in_layer).collect::<Vec<_>>().join(" ")
    }

    let bert = Bert::from_config(&small("bert").to_string())?;
    assert_eq!(
        weights(&bert, "embeddings."),
        "word_embeddings position_embeddings token_type_embeddings LayerNorm"
    );
    assert_eq!(
        weights(&bert, "encoder.layer.0."),
        "attention.self.query attention.self.key attention.self.value attention.output.dense \
         attention.output.LayerNorm intermediate.dense output.dense output.LayerNorm"
    );
    assert_eq!(
        weights(&random(&config("gpt2"))?, "transformer.h.0."),
        "ln_1 attn.c_attn attn.c_proj ln_2 mlp.c_fc mlp.c_proj"
    );
    assert_eq!(
        weights(&random(&config("llama"))?, "model.layers.0."),
        "input_layernorm self_attn.q_proj self_attn.k_proj self_attn.v_proj self_attn.o_proj \
         post_attention_layernorm mlp.gate_proj mlp.up_proj mlp.down_proj"
    );
    Ok(())
}
