//! Quantising models, and writing GGUF files. `llama_cpp.py` runs such files in llama.cpp.

use rushlight::BlockFormat;
use rushlight::io::TensorFile;
use rushlight_models::{Lora, LoraOptions, Quantization, Tokenizer};

use super::text::{byte_level, sentence_piece, tokenizer, with_template};
use super::*;

/// A model with room for the test vocabularies, and with what llama.cpp takes for granted.
fn model(architecture: &str, changes: Value) -> Result<LanguageModel> {
    let mut config = config(architecture);
    config["vocab_size"] = 270.into();
    config["moe_intermediate_size"] = 32.into();
    config["norm_topk_prob"] = true.into();
    config["sliding_window_pattern"] = 2.into();
    if matches!(architecture, "mistral" | "phi3") {
        config["sliding_window"] = Value::Null;
    }
    config.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    random(&config)
}

fn saved(model: &LanguageModel, tokenizer: &Tokenizer) -> Result<tempfile::TempPath> {
    let path = tempfile::NamedTempFile::new()?.into_temp_path();
    model.save_gguf(&path, tokenizer).map(|()| path)
}

fn format(model: &LanguageModel, name: &str) -> Option<BlockFormat> {
    variable(model, name).get().quantized().map(|blocks| blocks.format())
}

#[test]
fn every_architecture_comes_back_from_its_file() -> Result<()> {
    let tokenizer = with_template("")?;
    for architecture in ARCHITECTURES {
        let model = model(architecture, json!({}))?;
        let floats = model.forward(&ids())?;
        assert_same(&load(saved(&model, &tokenizer)?)?.forward(&ids())?, &floats, architecture);

        let folder = tempfile::tempdir()?;
        model.save_pretrained(&folder)?;
        let direct =
            LanguageModel::load_quantized(&Pretrained::open(&folder)?, Quantization::Q8_0)?;
        model.quantize(Quantization::Q8_0)?;
        assert_eq!(format(&model, "lm_head.weight"), Some(BlockFormat::Q8_0));
        let (first, second) = (saved(&model, &tokenizer)?, saved(&direct, &tokenizer)?);
        let (first_file, second_file) = (TensorFile::open(&first)?, TensorFile::open(&second)?);
        for stored in first_file.tensors() {
            assert!(stored.to_bytes()? == second_file.get(stored.name())?.to_bytes()?);
        }
        assert_same(&load(&first)?.forward(&ids())?, &model.forward(&ids())?, architecture);
    }
    Ok(())
}

#[test]
fn a_mix_spends_its_bits_as_llama_cpp_does() -> Result<()> {
    let model = model("llama", json!({"hidden_size": 256, "intermediate_size": 40}))?;
    model.quantize(Quantization::Q4KM)?;
    for (name, expected) in [
        ("lm_head.weight", Some(BlockFormat::Q6K)),
        ("model.embed_tokens.weight", Some(BlockFormat::Q4K)),
        ("model.layers.0.self_attn.v_proj.weight", Some(BlockFormat::Q4K)),
        ("model.layers.1.self_attn.v_proj.weight", Some(BlockFormat::Q6K)),
        ("model.layers.1.self_attn.o_proj.weight", Some(BlockFormat::Q5_0)),
        ("model.layers.1.mlp.down_proj.weight", None),
        ("model.norm.weight", None),
    ] {
        assert_eq!(format(&model, name), expected, "{name}");
    }
    Ok(())
}

#[test]
fn a_weight_that_is_not_finite_leaves_the_model_in_floats() -> Result<()> {
    let model = model("llama", json!({}))?;
    let head = variable(&model, "lm_head.weight");
    head.set(&(head.get() * f64::NAN))?;
    assert_refused(model.quantize(Quantization::Q4_0), "lm_head.weight");
    assert_eq!(format(&model, "model.embed_tokens.weight"), None);
    Ok(())
}

#[test]
fn the_tokenizer_and_the_stop_tokens_go_with_it() -> Result<()> {
    let model = model("llama", json!({"eos_token_id": [257, 9]}))?;
    let merges: [[&[u8]; 2]; 3] = [[b"1", b"2"], [b" ", b" "], [b"a", b"B"]];
    let names = ["gpt-2", "smollm", "llama-bpe", "qwen2", "tekken", "smaug-bpe", "deepseek-llm"];
    let mut files = Vec::from(names.map(|name| byte_level(name, &merges)));
    files.push(sentence_piece());
    for mut file in files {
        file.metadata.insert("tokenizer.chat_template".into(), "{{ eos_token }}".into());
        file.metadata.insert("tokenizer.ggml.eos_token_id".into(), 257.into());
        let first = tokenizer(&file)?;
        let path = saved(&model, &first)?;
        let second = Tokenizer::load(&Pretrained::open(&path)?)?;
        let text = "ab aB b  1212<s>é\n";
        assert_eq!(second.encode(text)?, first.encode(text)?);
        assert_eq!(second.apply_chat_template(&[], false)?, "</s>");
        assert_eq!(load(&path)?.stop_tokens(), [9, 257]);
    }
    Ok(())
}

#[test]
fn what_llama_cpp_would_not_follow_is_refused_by_name() -> Result<()> {
    let tokenizer = with_template("")?;
    let yarn = json!({"rope_type": "yarn", "factor": 2, "beta_fast": 8});
    for (architecture, key, value, named) in [
        ("llama", "hidden_act", json!("gelu"), "hidden_act"),
        ("llama", "rope_scaling", yarn, "beta_fast"),
        ("llama", "vocab_size", json!(40), "of 40 tokens"),
        ("gpt2", "scale_attn_weights", json!(false), "scale_attn_weights"),
        ("gpt_oss", "swiglu_limit", json!(5), "swiglu_limit"),
        ("qwen3", "attention_bias", json!(true), "attention_bias"),
        ("qwen3_moe", "norm_topk_prob", json!(false), "norm_topk_prob"),
        ("qwen3_moe", "mlp_only_layers", json!([0]), "mlp_only_layers"),
    ] {
        assert_refused(saved(&model(architecture, json!({key: value}))?, &tokenizer), named);
    }
    let windowed = model("mistral", json!({"sliding_window": 9}))?;
    assert_eq!(load(saved(&windowed, &tokenizer)?)?.context(), 9);

    let mut adapted = model("llama", json!({}))?;
    Lora::new(&mut adapted, LoraOptions::default())?;
    assert_refused(saved(&adapted, &tokenizer), "merged first");
    Ok(())
}
