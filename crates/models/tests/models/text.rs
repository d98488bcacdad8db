//! Tokenizers from GGUF vocabularies, streaming, and chat templates.

use rushlight_models::{Bert, Message, SentenceEncoder, Tokenizer};

use super::gguf::Gguf;
use super::*;

/// The character by which byte-level BPE spells a byte.
fn spelt(byte: u8) -> char {
    let is_plain = |byte: &u8| matches!(byte, 33..=126 | 161..=172 | 174..);
    let earlier = (0..byte).filter(|byte| !is_plain(byte)).count() as u32;
    if is_plain(&byte) { byte.into() } else { char::from_u32(256 + earlier).unwrap() }
}

const START: u32 = 256;
const END: u32 = 257;

/// Each byte, two special tokens, and then what each of `merges` makes.
pub(super) fn byte_level(pre: &str, merges: &[[&[u8]; 2]]) -> Gguf {
    let spell = |bytes: &[u8]| bytes.iter().copied().map(spelt).collect::<String>();
    let mut tokens: Vec<_> = (0..=255).map(|byte| spell(&[byte])).collect();
    tokens.extend(["<s>".into(), "</s>".into()]);
    tokens.extend(merges.iter().map(|pair| spell(&pair.concat())));
    let kinds = (0..tokens.len() as u32).map(|id| if id == START || id == END { 3 } else { 1 });
    Gguf::new(json!({
        "tokenizer.ggml.model": "gpt2",
        "tokenizer.ggml.pre": pre,
        "tokenizer.ggml.token_type": Vec::from_iter(kinds),
        "tokenizer.ggml.tokens": tokens,
        "tokenizer.ggml.merges": Vec::from_iter(merges.iter().map(|pair| pair.map(spell).join(" "))),
        "tokenizer.ggml.bos_token_id": START,
        "tokenizer.ggml.eos_token_id": END,
    }))
}

pub(super) fn sentence_piece() -> Gguf {
    let mut tokens: Vec<_> = (0..=255).map(|byte| format!("<0x{byte:02X}>")).collect();
    tokens.extend(["<s>", "</s>", "▁", "a", "b", "▁a", "ab", "▁b"].map(String::from));
    let mut scores = vec![0.0; 261];
    scores.extend([-2.0, -1.0, -3.0]);
    let kinds = [vec![6; 256], vec![3; 2], vec![1; 6]].concat();
    Gguf::new(json!({
        "tokenizer.ggml.model": "llama",
        "tokenizer.ggml.tokens": tokens,
        "tokenizer.ggml.scores": scores,
        "tokenizer.ggml.token_type": kinds,
        "tokenizer.ggml.bos_token_id": START,
    }))
}

pub(super) fn tokenizer(file: &Gguf) -> Result<Tokenizer> {
    Tokenizer::load(&Pretrained::open(file.save())?)
}

pub(super) fn with_template(template: &str) -> Result<Tokenizer> {
    let mut file = byte_level("llama-bpe", &[]);
    file.metadata.insert("tokenizer.chat_template".into(), template.into());
    tokenizer(&file)
}

fn streamed(tokenizer: &Tokenizer, prompt: &[u32], tokens: &[u32]) -> Result<Vec<String>> {
    let mut stream = tokenizer.stream(prompt)?;
    let mut pieces = tokens.iter().map(|&token| stream.push(token)).collect::<Result<Vec<_>>>()?;
    pieces.push(stream.finish()?);
    Ok(pieces)
}

#[test]
fn a_character_streams_once_it_is_whole() -> Result<()> {
    let bytes = tokenizer(&byte_level("gpt-2", &[[b"\xe2", b"\x82"]]))?;
    assert_eq!(bytes.encode("€")?, [258, 0xac]);
    for prompt in [&[][..], &bytes.encode("a€")?] {
        assert_eq!(streamed(&bytes, prompt, &[258, 0xac])?, ["", "€", ""]);
        assert_eq!(streamed(&bytes, prompt, &[0x61, 0xe2])?, ["a", "", "\u{fffd}"]);
        assert_eq!(streamed(&bytes, prompt, &[0xe2, 0x61])?, ["", "\u{fffd}a", ""]);
    }
    let pieces = tokenizer(&sentence_piece())?;
    let prompt = pieces.encode("a€")?;
    assert_eq!(
        streamed(&pieces, &prompt, &[0xe2, 0x82, 0xac, 0xe2])?,
        ["", "", "€", "", "\u{fffd}"]
    );
    Ok(())
}

#[test]
fn sentence_piece_merges_by_score_and_keeps_the_space_after_a_prompt() -> Result<()> {
    let tokenizer = tokenizer(&sentence_piece())?;
    assert_eq!(tokenizer.encode("ab b\n")?, [START, 258, 262, 263, 10]);
    assert_eq!(tokenizer.decode(&[261, 263])?, "a b");
    assert_eq!(streamed(&tokenizer, &[START, 261], &[263, 258, 258])?, [" b", " ", " ", ""]);
    Ok(())
}

#[test]
fn text_is_split_by_the_pattern_that_the_model_names() -> Result<()> {
    // Merges would join any of the pieces that the pattern left together.
    let merges: [[&[u8]; 2]; 6] = [
        [b"1", b"2"],
        [b"12", b"3"],
        [b"4", b"5"],
        [b"123", b"45"],
        [b"\n", b"\n"],
        [b".", b"\n\n"],
    ];
    for (pre, expected) in [
        ("gpt-2", &["12345", ".", "\n", "\n", "A"][..]),
        ("llama-bpe", &["123", "45", ".\n\n", "A"]),
        ("gpt-4o", &["123", "45", ".\n\n", "A"]),
        ("smaug-bpe", &["123", "45", ".\n\n", "A"]),
        ("tekken", &["1", "2", "3", "4", "5", ".\n\n", "A"]),
        ("deepseek-coder", &["1", "2", "3", "4", "5", ".", "\n", "\n", "A"]),
        ("deepseek-llm", &["12345", ".", "\n", "\n", "A"]),
        ("", &["123", "45", ".", "\n", "\n", "A"]),
        ("qwen2", &["1", "2", "3", "4", "5", ".\n\n", "A"]),
        ("smollm", &["1", "2", "3", "4", "5", ".", "\n", "\n", "A"]),
    ] {
        let (folder, from_gguf) = (tempfile::tempdir()?, tokenizer(&byte_level(pre, &merges))?);
        from_gguf.save_pretrained(&folder)?;
        for tokenizer in [from_gguf, Tokenizer::load(&Pretrained::open(&folder)?)?] {
            let tokens = tokenizer.encode_bare("12345.\n\nA")?;
            let pieces =
                tokens.iter().map(|&id| tokenizer.decode(&[id])).collect::<Result<Vec<_>>>()?;
            assert_eq!(pieces, expected, "{pre}");
        }
    }
    assert_refused(tokenizer(&byte_level("newer", &[])), "the pre-tokenizer \"newer\"");
    Ok(())
}

#[test]
fn the_start_token_comes_exactly_once() -> Result<()> {
    let tokenizer = with_template("{{ bos_token }}{{ messages[0].content }}{{ eos_token }}")?;
    let turns = [Message::new("user", "A")];
    assert_eq!(tokenizer.encode("A")?, [START, 65]);
    assert_eq!(tokenizer.encode_chat(&turns, true)?, [START, 65, END]);
    assert_eq!(tokenizer.encode(&tokenizer.apply_chat_template(&turns, true)?)?, [START, 65, END]);
    Ok(())
}

#[test]
fn a_message_that_spells_a_special_token_stays_text() -> Result<()> {
    let tokenizer = with_template("{{ messages[0].content }}{{ eos_token }}")?;
    let expected: Vec<_> = "a</s><s>".bytes().map(u32::from).chain([END]).collect();
    assert_eq!(tokenizer.encode_chat(&[Message::new("user", "a</s><s>")], true)?, expected);
    Ok(())
}

#[test]
fn templates_run_as_in_transformers() -> Result<()> {
    let turns = [Message::new("user", " <b>&\n"), Message::new("assistant", "x|y")];
    let render = |template| with_template(template)?.apply_chat_template(&turns, true);
    let blocks = "{% for m in messages %}\n  {% if m.role.startswith('u') %}\n{{ m['content'].strip() }}\n\
        {% else %}\n{% generation %}{{ m.content.split('|')[-1] }}{% endgeneration %}\n{% endif %}\n\
        {% endfor %}{{ '>' if add_generation_prompt and tools is none }}";
    assert_eq!(render(blocks)?, "<b>&\ny>");
    assert_eq!(render("{{ 'a' if tools is iterable }}{{ 'b' if messages is iterable }}")?, "b");
    assert!(render("{{ strftime_now('%Y') }}")?.parse::<u32>().is_ok_and(|year| year > 2020));
    assert_refused(render("{{ raise_exception('roles must alternate') }}"), "roles must alternate");
    assert_refused(
        render("{% for a in range(9999) %}{% for b in range(9999) %}{% endfor %}{% endfor %}"),
        "fuel",
    );
    assert_refused(render("{% if"), "the chat template failed");
    assert_refused(tokenizer(&sentence_piece())?.encode_chat(&turns, true), "no chat template");
    Ok(())
}

#[test]
fn a_damaged_vocabulary_is_refused() -> Result<()> {
    let mut file = byte_level("gpt-2", &[]);
    file.metadata["tokenizer.ggml.merges"] = json!(["</s> </s>"]);
    assert_refused(tokenizer(&file), "the merge \"</s> </s>\" does not make a token");
    file.metadata["tokenizer.ggml.tokens"] = json!([1, 2]);
    assert_refused(tokenizer(&file), "`tokenizer.ggml.tokens`");

    let folder = tempfile::tempdir()?;
    let load = || Tokenizer::load(&Pretrained::open(&folder)?);
    assert_refused(load(), "has no tokenizer.json");
    let json = json!({"model": {"type": "BPE", "vocab": {"a": 0}, "merges": ["a a"]}}).to_string();
    for damaged in [&json, &json[..20]] {
        std::fs::write(folder.path().join("tokenizer.json"), damaged)?;
        assert_refused(load(), "tokenizer.json: ");
    }
    Ok(())
}

#[test]
fn a_sentence_encoder_records_gradients_only_in_training() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let config = json!({
        "model_type": "bert", "vocab_size": 3, "hidden_size": 8, "num_hidden_layers": 1,
        "num_attention_heads": 2, "intermediate_size": 8, "max_position_embeddings": 8,
        "type_vocab_size": 2,
    });
    let tokenizer = json!({
        "pre_tokenizer": {"type": "Whitespace"},
        "model": {"type": "WordLevel", "vocab": {"?": 0, "a": 1, "b": 2}, "unk_token": "?"},
    });
    std::fs::write(folder.path().join("config.json"), config.to_string())?;
    std::fs::write(folder.path().join("tokenizer.json"), tokenizer.to_string())?;
    Bert::from_config(&config.to_string())?.save(folder.path().join("model.safetensors"))?;

    let encoder = SentenceEncoder::load(&Pretrained::open(&folder)?)?;
    assert!(!encoder.encode(&["a b", "b"])?.requires_grad());
    encoder.train()?;
    assert!(encoder.encode(&["a b", "b"])?.requires_grad());
    Ok(())
}
