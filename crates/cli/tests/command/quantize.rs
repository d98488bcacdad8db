//! `quantize`, on a small random model.

use rushlight_models::LanguageModel;
use serde_json::json;

use super::generate::desk_with_model;
use super::*;

fn desk() -> Desk {
    let config = json!({
        "model_type": "llama", "vocab_size": 4, "hidden_size": 32, "intermediate_size": 32,
        "num_hidden_layers": 1, "num_attention_heads": 2, "eos_token_id": 3,
    });
    let desk = Desk::new();
    let model = LanguageModel::from_config(&config.to_string()).unwrap();
    model.save_pretrained(desk.0.path().join("model")).unwrap();
    let bytes = json!({"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": false});
    let vocabulary = json!({"a": 0, "b": 1, "ab": 2, "<|im_end|>": 3});
    let bpe = json!({"type": "BPE", "vocab": vocabulary, "merges": ["a b"]});
    let tokenizer = json!({"model": bpe, "pre_tokenizer": bytes, "decoder": bytes});
    desk.write("model/tokenizer.json", tokenizer.to_string());
    desk
}

#[test]
fn the_file_has_the_type_asked_for_and_generates_by_itself() {
    let desk = desk();
    for (name, stored) in [("q8_0", "q8_0"), ("q4_0", "q4_0"), ("Q4_K_M", "q5_0"), ("f16", "f16")] {
        let line = &desk.json(&format!("quantize model out.gguf --type {name} --overwrite"))[0];
        assert_eq!(line["bytes"], desk.read("out.gguf").len());
        let tensors = desk.json("inspect out.gguf");
        let up = tensors.iter().find(|tensor| tensor["name"] == "blk.0.ffn_up.weight").unwrap();
        assert_eq!(up["dtype"], stored);
        let generated = desk.json("generate out.gguf --prompt abb --max-tokens 2");
        assert_eq!(generated[0]["prompt_tokens"], json!([2, 1]));
    }
}

#[test]
fn the_split_is_the_published_one_whatever_the_class_makes_of_it() {
    let desk = desk();
    let mut tokenizer: Value = serde_json::from_slice(&desk.read("model/tokenizer.json")).unwrap();
    let steps =
        [json!({"type": "Digits", "individual_digits": true}), tokenizer["decoder"].clone()];
    tokenizer["pre_tokenizer"] = json!({"type": "Sequence", "pretokenizers": steps});
    desk.write("model/tokenizer.json", tokenizer.to_string());
    let class = json!({"tokenizer_class": "GPT2Tokenizer", "bos_token": "<|im_end|>", "eos_token": "<|im_end|>", "unk_token": "<|im_end|>"});
    desk.write("model/tokenizer_config.json", class.to_string());
    desk.run("quantize model out.gguf");
    assert!(desk.run("inspect out.gguf").contains("tokenizer.ggml.pre = smollm"));
}

#[test]
fn a_file_that_is_its_own_source_is_kept() {
    let desk = desk();
    desk.run("quantize model out.gguf --type f32");
    let floats = desk.read("out.gguf");
    desk.run("quantize out.gguf out.gguf --type q4_0");
    let shelter = desk.list(".").into_iter().find(|name| name != "model" && name != "out.gguf");
    assert!(desk.read(&format!("{}/out.gguf", shelter.unwrap())) == floats);
    assert!(desk.read("out.gguf").len() < floats.len() / 4);
}

#[test]
fn mistakes_are_named_and_write_nothing() {
    let (desk, _) = desk_with_model();
    desk.fails("quantize model out.gguf --type q9", 2, "q4_k_m");
    desk.fails("quantize model out.bin --type q8_0", 2, "must end in .gguf");
    desk.fails("quantize model out.gguf --type q8_0", 1, "`pre_tokenizer` has no name in GGUF");
    assert_eq!(desk.list("."), ["model"]);
}
