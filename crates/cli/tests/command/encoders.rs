//! `embed` and `classify`, on small random models.

use std::fs::File;

use rushlight::data::image;
use rushlight::prelude::*;
use rushlight_models::{Bert, BertForTask, Clip, VitForClassification};
use serde_json::json;

use super::*;

const WORDS: &str = "[PAD]\r\n[UNK]\r\n[CLS]\r\n[SEP]\r\n[MASK]\r\na\r\ncat\r\n,\r\n";

fn sizes() -> Value {
    json!({
        "vocab_size": 8, "hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2,
        "intermediate_size": 8, "image_size": 8, "patch_size": 4, "initializer_range": 0.5,
        "id2label": {"0": "B-PET", "1": "I-PET"}, "eos_token_id": 3,
    })
}

/// A desk with a photo, and a folder for each kind of model.
fn desk() -> Result<Desk> {
    manual_seed(0)?;
    let desk = Desk::new();
    let at = |name: &str| desk.0.path().join(name);
    image::save(&Tensor::rand([3, 11, 14])?, at("cat.png"))?;
    let mut config = sizes();
    Bert::from_config(&config.to_string())?.save_pretrained(at("plain"))?;
    let heads = ["SequenceClassification", "TokenClassification", "QuestionAnswering", "MaskedLM"];
    for head in heads {
        config["architectures"] = json!([format!("BertFor{head}")]);
        BertForTask::from_config(&config.to_string())?.save_pretrained(at(head))?;
    }
    config["model_type"] = json!("vit");
    VitForClassification::from_config(&config.to_string())?.save_pretrained(at("vit"))?;
    let both = json!({"text_config": sizes(), "vision_config": sizes(), "projection_dim": 3});
    Clip::from_config(&both.to_string())?.save_pretrained(at("clip"))?;
    for folder in heads.into_iter().chain(["plain", "clip"]) {
        desk.write(&format!("{folder}/vocab.txt"), WORDS);
    }
    for folder in ["vit", "clip"] {
        desk.write(&format!("{folder}/preprocessor_config.json"), r#"{"size": 8, "crop_size": 8}"#);
    }
    Ok(desk)
}

fn numbers(list: &Value) -> Tensor {
    let values: Vec<f32> = serde_json::from_value(list.clone()).unwrap();
    Tensor::from_slice(&values, [values.len()]).unwrap()
}

#[test]
fn embed_gives_a_line_for_each_input_in_order() -> Result<()> {
    let desk = desk()?;
    let flagged = desk.json("embed plain --text cat --text a,cat");
    assert_eq!(numbers(&flagged[1]["embedding"]).shape(), [8]);
    assert_ne!(flagged[0], flagged[1]);

    desk.write("lines.txt", "\u{feff}cat\r\na,cat\r\n");
    let lines = File::open(desk.0.path().join("lines.txt"))?;
    let piped = desk.command("embed plain --json").stdin(lines).output()?.stdout;
    let piped = serde_json::Deserializer::from_slice(&piped).into_iter::<Value>();
    assert_eq!(Vec::from_iter(piped.map(Result::unwrap)), flagged);

    let mixed = desk.json("embed clip --text cat --image cat.png --text a");
    let alone = ["--text cat", "--image cat.png", "--text a"];
    assert_eq!(mixed, alone.map(|input| desk.json(&format!("embed clip {input}"))).concat());
    assert_eq!(numbers(&mixed[1]["embedding"]).shape(), [3]);
    Ok(())
}

#[test]
fn a_head_is_never_dropped_in_silence() -> Result<()> {
    let desk = desk()?;
    desk.fails("embed SequenceClassification --text cat", 1, "rushlight classify");
    for line in ["embed MaskedLM --text cat", "embed vit --image cat.png"] {
        let (lines, said) = desk.said(line);
        assert_eq!(numbers(&lines[0]["embedding"]).shape(), [8]);
        assert!(said.starts_with("warning: ") && said.contains("left out: cl"), "{said}");
    }
    Ok(())
}

#[test]
fn classify_runs_whichever_head_the_model_has() -> Result<()> {
    let desk = desk()?;
    let inputs = ["SequenceClassification --text cat", "vit --image cat.png"];
    for input in inputs.into_iter().chain(["SequenceClassification --text a --pair cat"]) {
        let line = &desk.json(&format!("classify {input}"))[0];
        let (score, class) = numbers(&line["logits"]).softmax(0)?.max_dim(0)?;
        assert_eq!(line["label"], ["B-PET", "I-PET"][class.item::<i64>()? as usize]);
        assert!((line["score"].as_f64().unwrap() - score.item::<f64>()?).abs() < 1e-6);
    }

    // Every token is in some entity, and `á` is one character.
    let entities = &desk.json("classify TokenClassification --text á,cat")[0]["entities"];
    let (first, last) = (&entities[0], entities.as_array().unwrap().last().unwrap());
    assert_eq!(
        [&first["label"], &first["start"], &last["end"]],
        [&json!("PET"), &json!(0), &json!(5)]
    );
    assert_eq!(desk.json("classify QuestionAnswering --text a --pair Cát")[0]["answer"], "Cát");
    assert_eq!(desk.json("classify MaskedLM --text [MASK],[MASK]").len(), 2);
    Ok(())
}

#[test]
fn an_input_of_the_wrong_kind_is_refused_with_the_right_one() -> Result<()> {
    let desk = desk()?;
    desk.fails("classify QuestionAnswering --text a", 1, "give the passage as --pair");
    desk.fails("classify TokenClassification --text a --pair a", 1, "takes no --pair");
    desk.fails("classify plain --text a", 1, "only gives embeddings");
    desk.fails("classify vit --text a", 1, "--image");
    desk.fails("classify vit --image cat.png --pair a", 2, "cannot be used with");
    desk.fails("embed vit --text a", 1, "reads no text");
    desk.fails("embed plain --image cat.png", 1, "\"bert\" is not a vision Transformer");
    desk.write("plain/config.json", r#"{"model_type": "deberta-v2"}"#);
    desk.fails("embed plain --text a", 1, "modernbert");
    desk.fails("classify plain --text a", 1, "optimum-cli export onnx");
    Ok(())
}
