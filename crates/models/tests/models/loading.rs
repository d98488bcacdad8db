//! Models from folders, and the faults that a folder can have.

use std::fs;

use rushlight::io;
use rushlight_models::{Bert, ResNet};
use tempfile::TempDir;

use super::*;

fn saved(config: &Value) -> Result<TempDir> {
    let folder = tempfile::tempdir()?;
    random(config)?.save_pretrained(&folder).map(|()| folder)
}

#[test]
fn a_saved_model_loads_in_any_dtype() -> Result<()> {
    for architecture in ARCHITECTURES {
        let (model, folder) = (random(&config(architecture))?, saved(&config(architecture))?);
        assert_same(&load(&folder)?.forward(&ids())?, &model.forward(&ids())?, architecture);
        for dtype in [DType::BF16, DType::F16] {
            let half = LanguageModel::load_as(&Pretrained::open(&folder)?, dtype)?;
            model.to(dtype)?;
            assert_eq!(half.forward(&ids())?.dtype(), dtype);
            assert_within(
                0.02,
                &half.loss(&ids(), &ids())?,
                &model.loss(&ids(), &ids())?,
                architecture,
            );
            assert_eq!(
                half.generate(&[[1, 2]], &half.generate_options().max_tokens(3))?[0].tokens.len(),
                3
            );
        }
    }
    Ok(())
}

#[test]
fn every_architecture_learns_in_a_compiled_step() -> Result<()> {
    for architecture in ARCHITECTURES {
        let model = random(&config(architecture))?;
        model.train()?;
        let optimizer = optim::AdamW::new(model.parameters(), 0.02)?;
        let step = compile(|ids: &Tensor| {
            let loss = model.loss(ids, ids)?;
            optimizer.step(loss.backward()?).map(|()| loss)
        });
        let losses =
            (0..20).map(|_| step.call(&ids())?.item::<f32>()).collect::<Result<Vec<_>>>()?;
        assert!(losses[19] < losses[0] / 5.0, "{architecture}: {losses:?}");
    }
    Ok(())
}

#[test]
fn tied_embeddings_need_no_output_layer_in_the_file() -> Result<()> {
    let mut tied = config("llama");
    tied["tie_word_embeddings"] = json!(true);
    let folder = saved(&tied)?;
    let path = folder.path().join("model.safetensors");
    let mut tensors = io::load(&path)?;
    assert!(!tensors.contains_key("lm_head.weight"));
    let (model, embedding) = (load(&folder)?, tensors["model.embed_tokens.weight"].clone());
    assert_same(&model.logits(&Tensor::eye(32)?)?, &embedding.t()?, "the output layer");
    assert_eq!(model.parameters().len(), tensors.len());

    tensors.insert("lm_head.weight".into(), embedding.clone());
    io::save(&path, &tensors)?;
    assert_eq!(load(&folder)?.parameters().len(), tensors.len() - 1);
    tensors.insert("lm_head.weight".into(), embedding * 2.0);
    io::save(&path, &tensors)?;
    assert_refused(load(&folder), "although `tie_word_embeddings` is true");
    Ok(())
}

#[test]
fn the_older_form_of_a_configuration_gives_the_same_model() -> Result<()> {
    let [mut old, mut new] = [config("llama"), config("llama")];
    old["rope_scaling"] = json!({"type": "linear", "factor": 3});
    old["rope_theta"] = json!(50);
    new["rope_parameters"] = json!({"rope_type": "linear", "factor": 3.0, "rope_theta": 50.0});
    let folder = saved(&config("llama"))?;
    let plain = load(&folder)?.forward(&ids())?;
    // As Notepad saves it.
    let text = format!("\u{feff}{old:#}").replace('\n', "\r\n");
    fs::write(folder.path().join("config.json"), text)?;
    let scaled = load(&folder)?.forward(&ids())?;
    assert_same(&scaled, &random(&new)?.forward(&ids())?, "logits");
    assert!(!scaled.allclose(&plain)?);
    Ok(())
}

#[test]
fn a_faulty_configuration_is_refused_with_its_cause() -> Result<()> {
    let folder = saved(&config("llama"))?;
    for (key, value, cause) in [
        ("model_type", json!("mamba"), "the architecture \"mamba\" is not"),
        ("model_type", json!(null), "`model_type` is not set"),
        ("quantization_config", json!({"quant_method": "gptq"}), "the quantisation \"gptq\""),
        ("vocab_size", json!(41), "embed_tokens.weight is [40, 32], expected [41, 32]"),
        ("hidden_size", json!(1 << 24), "wrong shape"),
        ("hidden_size", json!("wide"), "`hidden_size`: invalid type"),
        ("num_attention_heads", json!(0), "`num_attention_heads` is 0"),
        ("num_hidden_layers", json!(3), "missing: model.layers.2."),
        ("num_hidden_layers", json!(1), "unexpected: model.layers.1."),
        ("num_hidden_layers", json!(1u64 << 40), "must be 1 to 1024"),
        ("rope_scaling", json!({"rope_type": "dynamic"}), "\"dynamic\" is not supported"),
        ("hidden_act", json!("cubic"), "`hidden_act`: the activation \"cubic\""),
    ] {
        let mut config = config("llama");
        config[key] = value;
        fs::write(folder.path().join("config.json"), config.to_string())?;
        assert_refused(load(&folder), cause);
    }
    let files = Pretrained::open(&folder)?;
    assert_refused(Bert::load(&files), "\"llama\" is not a text encoder");
    assert_refused(ResNet::load(&files), "\"llama\" is not a ResNet");
    for supported in ["mistral", "whisper", "modernbert", "dinov2", "optimum-cli export onnx"] {
        assert_refused(Bert::load(&files), supported);
    }
    Ok(())
}

#[test]
fn no_value_of_any_setting_panics() -> Result<()> {
    let values =
        [json!(0), json!(-1), json!(1), json!(7), json!(1 << 24), json!(u64::MAX), json!([])];
    for architecture in ARCHITECTURES {
        let (good, folder) = (config(architecture), saved(&config(architecture))?);
        let more = ["pad_token_id", "eos_token_id", "rope_theta", "rms_norm_eps", "layer_types"];
        for key in good.as_object().unwrap().keys().map(String::as_str).chain(more) {
            for value in &values {
                let mut config = good.clone();
                config[key] = value.clone();
                fs::write(folder.path().join("config.json"), config.to_string())?;
                if let Ok(logits) = load(&folder).and_then(|model| model.forward(&tensor![[0i64]]))
                {
                    assert_eq!(logits.shape(), [1, 1, 40], "{key} is {value}");
                }
            }
        }
    }
    Ok(())
}

#[test]
fn damaged_or_missing_files_are_refused_with_their_cause() -> Result<()> {
    let folder = saved(&config("gpt2"))?;
    let [weights, config] =
        ["model.safetensors", "config.json"].map(|name| folder.path().join(name));
    assert_refused(load(&weights), "name the model's folder");
    let bytes = fs::read(&weights)?;
    fs::write(&weights, &bytes[..bytes.len() - 100])?;
    assert_refused(load(&folder), "truncated");
    fs::write(&weights, [&(1u64 << 60).to_le_bytes(), &bytes[8..]].concat())?;
    assert_refused(load(&folder), "model.safetensors");
    fs::remove_file(&weights)?;
    assert_refused(load(&folder), "has no model.safetensors");

    let index = json!({"weight_map": {"wte.weight": "../elsewhere.safetensors"}});
    fs::write(folder.path().join("model.safetensors.index.json"), index.to_string())?;
    assert_refused(load(&folder), "outside the model's folder");
    fs::write(&config, "{\"model_type\": \"gp")?;
    assert_refused(load(&folder), "config.json: the JSON is not valid");
    fs::remove_file(&config)?;
    assert_refused(load(&folder), "has no config.json");
    assert_refused(load(folder.path().join("absent")), "absent: ");
    Ok(())
}

#[test]
fn padding_does_not_change_what_bert_reads() -> Result<()> {
    let bert = Bert::from_config(&config("bert").to_string())?;
    bert.eval()?;
    let mask = Tensor::arange(8)?.lt(tensor![[8i64], [5]])?;
    let padded = bert.forward_with(&ids(), Some(&mask), None)?;
    assert_same(&padded.i((1..2, ..5))?, &bert.forward(&ids().i((1..2, ..5))?)?, "states");
    assert_refused(bert.forward(&Tensor::full([1, 601], 0)?), "context of 600");
    Ok(())
}

#[test]
fn resnets_have_torchvisions_parameters() -> Result<()> {
    for (depth, count) in [(18, 11_689_512), (34, 21_797_672), (50, 25_557_032)] {
        let model = nn::uninitialized(|| ResNet::new(depth, 1000))?;
        assert_eq!(model.deep_clone()?.parameter_count(), count);
        assert_refused(model.prepare(&Tensor::zeros([3, 1, 5000])?), "over 100 times");
    }
    assert_refused(ResNet::new(20, 10), "not 20");
    Ok(())
}
