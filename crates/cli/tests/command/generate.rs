//! `generate`, `chat` and `bench generate`, on a small random model.

use std::io::Write;
use std::process::Stdio;

use rushlight::prelude::*;
use rushlight_models::{GenerateOptions, LanguageModel, Lora, LoraOptions};
use serde_json::json;

use super::*;

const LETTERS: &str = "abcdefghijklmno|";

/// A desk with a folder `model`, which has a token for each of [`LETTERS`] and a context of 64.
pub fn desk_with_model() -> (Desk, LanguageModel) {
    let config = json!({
        "model_type": "llama", "vocab_size": 16, "hidden_size": 16, "intermediate_size": 16,
        "num_hidden_layers": 1, "num_attention_heads": 2, "max_position_embeddings": 64,
        "initializer_range": 0.5, "bos_token_id": 15,
    });
    manual_seed(0).unwrap();
    let (desk, model) = (Desk::new(), LanguageModel::from_config(&config.to_string()).unwrap());
    model.save_pretrained(desk.0.path().join("model")).unwrap();
    let vocabulary = Value::from_iter(LETTERS.chars().map(String::from).zip(0..));
    let bpe = json!({"type": "BPE", "vocab": vocabulary, "merges": []});
    desk.write(
        "model/tokenizer.json",
        json!({"model": bpe, "decoder": {"type": "Fuse"}}).to_string(),
    );
    (desk, model)
}

fn spelt(tokens: &[u32]) -> String {
    tokens.iter().map(|&token| &LETTERS[token as usize..][..1]).collect()
}

fn greedy(model: &LanguageModel, prompt: &[u32], count: usize) -> Vec<u32> {
    model
        .generate(&[prompt], &GenerateOptions::default().max_tokens(count))
        .unwrap()
        .remove(0)
        .tokens
}

#[test]
fn it_continues_a_prompt_as_text_or_as_one_line_of_json() {
    let (desk, model) = desk_with_model();
    let (tokens, line) =
        (greedy(&model, &[2, 0, 1], 6), "generate model --prompt cab --max-tokens 6");
    let expected = json!({"text": spelt(&tokens), "prompt_tokens": [2, 0, 1], "tokens": tokens, "finish": "length"});
    assert_eq!(desk.json(line), [expected]);
    assert_eq!(desk.run(line), format!("cab{}\n", spelt(&tokens)));
    assert_eq!(
        desk.json("generate model --prompt= --max-tokens 1")[0]["prompt_tokens"],
        json!([15])
    );
    assert_eq!(
        desk.json(&format!("{line} --dtype bf16"))[0]["tokens"].as_array().unwrap().len(),
        6
    );

    desk.write("model/generation_config.json", json!({"eos_token_id": tokens[0]}).to_string());
    let stopped = &desk.json(line)[0];
    assert_eq!(
        json!([stopped["text"], stopped["tokens"], stopped["finish"]]),
        json!(["", tokens[..1], "stop"])
    );
}

#[test]
fn flags_choose_draws_batches_beams_and_an_adapter() {
    let (desk, mut model) = desk_with_model();
    let texts = |flags: &str| {
        let lines = desk.json(&format!("generate model --prompt ab --max-tokens 20 {flags}"));
        Vec::from_iter(lines.iter().map(|line| line["text"].as_str().unwrap().to_owned()))
    };
    let plain = texts("").remove(0);
    assert_eq!(texts("--temperature 3 --seed 1"), texts("--temperature 3 --seed 1"));
    assert_ne!(texts("--temperature 3"), texts("--temperature 3"));
    assert_eq!(texts("--temperature 3 --top-k 1"), [&*plain]);
    assert_eq!(texts("--temperature 3 --top-p 0"), [&*plain]);
    assert_ne!(texts("--repetition-penalty 50"), [&*plain]);
    assert_eq!(texts("--prompt deaf"), [plain.clone(), spelt(&greedy(&model, &[3, 4, 0, 5], 20))]);
    let beams = texts("--beams 3 --samples 2");
    assert!(beams.len() == 2 && beams[0] != beams[1]);

    let lora = Lora::new(&mut model, LoraOptions::default()).unwrap();
    lora.parameters()
        .iter()
        .for_each(|weight| weight.set(&weight.get().randn_like().unwrap()).unwrap());
    lora.save_pretrained(desk.0.path().join("adapter")).unwrap();
    assert_eq!(texts("--lora adapter"), [spelt(&greedy(&model, &[0, 1], 20))]);
    assert_ne!(texts("--lora adapter"), [plain]);
}

#[test]
fn mistakes_are_named() {
    let (desk, _) = desk_with_model();
    let long = "a".repeat(70);
    desk.fails(
        &format!("generate model --prompt {long}"),
        1,
        "70 tokens, which leaves no room in the model's context of 64",
    );
    assert_eq!(desk.json("generate model --prompt a")[0]["finish"], "context");
    desk.fails("generate model --prompt a --top-p 2", 2, "a number from 0 to 1");
    desk.fails("generate model --prompt a --beams 0", 2, "from 1 to 4096");
    desk.fails("generate ./absent --prompt a", 1, "./absent: ");
    desk.fails("chat model", 1, "no chat template");
}

#[test]
fn a_chat_keeps_its_history() {
    let (desk, model) = desk_with_model();
    desk.write(
        "model/chat_template.jinja",
        "{% for turn in messages %}{{ turn.content }}|{% endfor %}",
    );
    let mut command = desk.command("chat model --system o --max-tokens 3 --json");
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    child.stdin.take().unwrap().write_all("\u{feff}ab\r\n\r\nc".as_bytes()).unwrap();
    let output = String::from_utf8(child.wait_with_output().unwrap().stdout).unwrap();
    let replies: Vec<Value> =
        output.lines().map(|line| serde_json::from_str(line).unwrap()).collect();

    let first = [14, 15, 0, 1, 15];
    let second = [&first[..], &greedy(&model, &first, 3), &[15, 2, 15]].concat();
    assert_eq!(replies.len(), 2);
    for (reply, prompt) in replies.iter().zip([&first[..], &second]) {
        assert_eq!(reply["prompt_tokens"], json!(prompt));
        assert_eq!(reply["text"], spelt(&greedy(&model, prompt, 3)));
    }
}

#[test]
fn a_run_that_was_trained_on_text_writes_past_its_context() {
    let desk = Desk::new();
    desk.write("text.txt", "héllo ".repeat(20));
    desk.run("train text.txt --epochs 40");
    let line = &desk.json("generate run --prompt he\u{301}l --max-tokens 27 --temperature 0")[0];
    assert_eq!(line["text"], format!("lo {}", "héllo ".repeat(4)));
    desk.fails("generate run --prompt hex", 1, "'e', which the training text did not");
}

#[test]
fn the_benchmark_reports_both_rates() {
    let line = &desk_with_model().0.json("bench generate --model model --repeat 1")[0];
    for key in ["prefill_tokens_per_s", "decode_tokens_per_s"] {
        assert!(line[key].as_f64().unwrap() > 0.0);
    }
}

#[test]
fn a_models_own_settings_hold_until_a_flag_replaces_them() {
    let (desk, model) = desk_with_model();
    let plain = spelt(&greedy(&model, &[0, 1], 20));
    let text =
        |flags: &str| desk.json(&format!("generate model --prompt ab {flags}"))[0]["text"].clone();
    desk.write("model/generation_config.json", r#"{"max_new_tokens": 5}"#);
    assert_eq!(text(""), plain[..5]);
    assert_eq!(text("--max-tokens 20 --temperature 3 --min-p 1"), plain);

    let settings = json!({"max_new_tokens": 9, "num_beams": 3, "num_return_sequences": 2});
    desk.write("model/generation_config.json", settings.to_string());
    let beams =
        model.generate(&[[0, 1]], &GenerateOptions::default().max_tokens(9).beams(3).samples(2));
    let lines = desk.json("generate model --prompt ab");
    assert_eq!(
        json!([lines[0]["tokens"], lines[1]["tokens"]]),
        Value::from_iter(beams.unwrap().into_iter().map(|one| one.tokens))
    );

    // The first place where its last letters occur.
    let stop = &plain[6..9];
    let before = &plain[..format!("ab{plain}").find(stop).unwrap() - 2];
    desk.write("model/generation_config.json", json!({"stop_strings": stop}).to_string());
    let line = &desk.json("generate model --prompt ab --logprobs 2")[0];
    assert_eq!(json!([line["text"], line["finish"]]), json!([before, "stop"]));
    assert_eq!(line["tokens"].as_array().unwrap().len(), before.len() + stop.len());
    assert_eq!(line["logprobs"][0], line["top_logprobs"][0][0][1]);
    assert_eq!(text("--max-tokens 20 --stop z"), plain);
    desk.write("model/generation_config.json", "{}");
    desk.write("prompt.txt", "\u{feff}ab");
    assert_eq!(
        desk.run(&format!("generate model --prompt-file prompt.txt --stop z --stop {stop}")),
        format!("ab{before}\n")
    );
    desk.fails("generate model --prompt-file absent.txt", 1, "absent.txt: ");
}

#[test]
fn an_encoder_decoder_answers_without_an_echo() {
    let (desk, _) = desk_with_model();
    let config = json!({
        "model_type": "t5", "vocab_size": 16, "d_model": 8, "d_kv": 4, "d_ff": 8, "num_layers": 1,
        "num_heads": 2, "decoder_start_token_id": 15, "tie_word_embeddings": false,
    });
    let model = rushlight_models::EncoderDecoder::from_config(&config.to_string()).unwrap();
    model.eval().and_then(|()| model.save_pretrained(desk.0.path().join("model"))).unwrap();
    let tokens = model
        .generate(&[[2, 0]], &GenerateOptions::default().max_tokens(6))
        .unwrap()
        .remove(0)
        .tokens;
    let line = "generate model --prompt ca --max-tokens 6";
    assert_eq!(desk.run(line), format!("{}\n", spelt(&tokens)));
    let batch = desk.json(&format!("{line} --prompt deaf"));
    assert_eq!(json!([batch[0]["prompt_tokens"], batch[0]["tokens"]]), json!([[2, 0], tokens]));
    desk.fails("transcribe model model/config.json", 1, "config.json: it cannot be read as WAV");
}
