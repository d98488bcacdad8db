//! The tokens with a role. A file names few, and llama.cpp knows the others by their spelling.

use rushlight::io::{TensorFile, Value};

/// Tokens that end a turn or a text.
#[rustfmt::skip]
const ENDINGS: &[&str] = &[
    "</s>", "<eos>", "<EOT>", "_<EOT>", "[EOS]", "[EOT]", "[e~[", "<end_of_turn>",
    "<end_of_utterance>", "<turn|>", "<|tool_response>", "<｜end▁of▁sentence｜>", "<|endoftext|>",
    "<|end_of_text|>", "<|end|>", "<|eom_id|>", "<|eot_id|>", "<|eot|>", "<|im_end|>",
    "<|ifm|im_end|>", "<|return|>", "<|call|>", "<|calls|>", "<|flush|>",
];

/// The roles that stop generation, and the spellings that have each if the file does not say.
const STOPPING_ROLES: [(&str, &[&str]); 6] = [
    ("eos", &[]),
    ("eot", &[]),
    ("eom", &[]),
    ("fim_pad", &["<|fim_pad|>", "<fim-pad>", "<fim_pad>", "<PAD>", "[PAD]"]),
    ("fim_rep", &["<|fim_repo|>", "<|repo_name|>", "<fim-repo>", "<REPO>", "<reponame>"]),
    ("fim_sep", &["<|file_sep|>"]),
];

/// The token with this `role`, such as `bos`.
pub(crate) fn id(file: &TensorFile, role: &str) -> Option<u32> {
    let value = |key: &str| file.value(&format!("tokenizer.ggml.{key}"));
    let count = value("tokens").and_then(Value::as_list).map_or(usize::MAX, |all| all.len());
    let usual = match (value("model").and_then(Value::as_str), role) {
        (Some("llama"), "unknown") => Some(0),
        (Some("llama"), "bos") => Some(1),
        (Some("llama"), "eos") => Some(2),
        (Some("gpt2"), "bos" | "eos") => Some(11),
        _ => None,
    };
    let given = value(&format!("{role}_token_id")).and_then(Value::as_int::<u32>);
    given.into_iter().chain(usual).find(|&id| (id as usize) < count)
}

/// The tokens at which generation stops, in order.
pub(crate) fn stops(file: &TensorFile) -> Vec<u32> {
    let mut ids = Vec::new();
    let mut spellings = ENDINGS.to_vec();
    for (role, usual) in STOPPING_ROLES {
        match id(file, role) {
            Some(id) => ids.push(id),
            None => spellings.extend(usual),
        }
    }
    let tokens = file.value("tokenizer.ggml.tokens").and_then(Value::as_list).into_iter().flatten();
    let mut found: Vec<(&str, u32)> = tokens
        .zip(0..)
        .filter_map(|(token, id)| Some((token.as_str()?, id)))
        .filter(|(text, id)| spellings.contains(text) || ids.contains(id))
        .collect();

    let has = |any: &[&str]| found.iter().any(|(text, _)| any.contains(text));
    let mut spared = Vec::new();
    // In gpt-oss's format, this ends a message, of which a turn has several.
    if has(&["<|call|>", "<|calls|>"]) && has(&["<|return|>", "<|flush|>"]) {
        spared.push("<|end|>");
    }
    // In these vocabularies, it is a tag of HTML.
    if has(&["<|tool_response>"]) {
        spared.push("</s>");
    }
    if !found.is_empty() {
        found.retain(|(text, _)| !spared.contains(text));
        ids = found.into_iter().map(|(_, id)| id).collect();
    }
    ids.sort_unstable();
    ids.dedup();
    ids
}
