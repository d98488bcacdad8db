//! Writes GGUF files, and checks how models come out of them.

use std::collections::BTreeSet;

use serde_json::Map;
use tempfile::TempPath;

use super::*;

pub const F32: u32 = 0;
pub const Q8_0: u32 = 8;

#[derive(Clone, Default)]
pub struct Gguf {
    pub metadata: Map<String, Value>,
    /// The name, shape, type and bytes of each.
    pub tensors: Vec<(String, Vec<usize>, u32, Vec<u8>)>,
}

impl Gguf {
    pub fn new(metadata: Value) -> Self {
        Self { metadata: serde_json::from_value(metadata).unwrap(), tensors: Vec::new() }
    }

    /// A Llama or Qwen2 of the usual [`config`], with its rows as they are, and matrices as `kind`.
    pub fn of(model: &LanguageModel, architecture: &str, kind: u32) -> Result<Self> {
        let mut file = Self::new(json!({"general.architecture": architecture}));
        for (key, value) in [
            ("block_count", 2),
            ("context_length", 600),
            ("embedding_length", 32),
            ("feed_forward_length", 32),
            ("attention.head_count", 4),
            ("attention.head_count_kv", 2),
        ] {
            file.metadata.insert(format!("{architecture}.{key}"), value.into());
        }
        let words = "model.embed_tokens:token_embd model.norm:output_norm lm_head:output \
            model.layers:blk input_layernorm:attn_norm post_attention_layernorm:ffn_norm \
            self_attn.o_:attn_output_ self_attn.:attn_ mlp.:ffn_ _proj:";
        for (name, weight) in model.named_parameters() {
            let pairs = words.split_whitespace().filter_map(|pair| pair.split_once(':'));
            let name = pairs.fold(name, |name, (from, to)| name.replace(from, to));
            let (kind, bytes) = match (kind, weight.shape().len()) {
                (Q8_0, 2) => (Q8_0, quantized(&weight.get())?),
                _ => (F32, weight.get().to_bytes()?),
            };
            file.tensors.push((name, weight.shape(), kind, bytes));
        }
        Ok(file)
    }

    pub fn bytes(&self) -> Vec<u8> {
        let [tensors, keys] = [self.tensors.len(), self.metadata.len()].map(count);
        let (mut head, mut data) = ([&b"GGUF\x03\0\0\0"[..], &tensors, &keys].concat(), Vec::new());
        for (key, value) in &self.metadata {
            let (kind, bytes) = encoded(value);
            head.extend([&text(key)[..], &kind.to_le_bytes(), &bytes].concat());
        }
        for (name, shape, kind, bytes) in &self.tensors {
            head.extend([&text(name)[..], &(shape.len() as u32).to_le_bytes()].concat());
            head.extend(shape.iter().rev().flat_map(|&size| count(size)));
            head.extend([&kind.to_le_bytes()[..], &count(data.len())].concat());
            data.extend(bytes);
            data.resize(data.len().next_multiple_of(32), 0);
        }
        head.resize(head.len().next_multiple_of(32), 0);
        [head, data].concat()
    }

    pub fn save(&self) -> TempPath {
        let path = tempfile::NamedTempFile::new().unwrap().into_temp_path();
        std::fs::write(&path, self.bytes()).unwrap();
        path
    }
}

fn count(count: usize) -> [u8; 8] {
    (count as u64).to_le_bytes()
}

fn text(text: &str) -> Vec<u8> {
    [&count(text.len()), text.as_bytes()].concat()
}

fn encoded(value: &Value) -> (u32, Vec<u8>) {
    match value {
        Value::Bool(flag) => (7, vec![u8::from(*flag)]),
        Value::String(string) => (8, text(string)),
        Value::Array(items) => {
            let (kind, bytes) = (items.first().map_or(8, |item| encoded(item).0), items.iter());
            let bytes: Vec<_> = bytes.flat_map(|item| encoded(item).1).collect();
            (9, [&kind.to_le_bytes()[..], &count(items.len()), &bytes].concat())
        }
        number => match number.as_i64() {
            Some(whole) => (5, (whole as i32).to_le_bytes().into()),
            None => (6, (number.as_f64().unwrap() as f32).to_le_bytes().into()),
        },
    }
}

/// Q8_0 blocks, all with the scale 2⁻⁶.
fn quantized(values: &Tensor) -> Result<Vec<u8>> {
    let block = |values: &[f32]| {
        let steps = values.iter().map(|value| (value * 64.0).round() as i8 as u8);
        [0x00, 0x24].into_iter().chain(steps).collect::<Vec<_>>()
    };
    Ok(values.to_vec::<f32>()?.chunks(32).flat_map(block).collect())
}

#[test]
fn the_rows_of_queries_and_keys_are_put_back_for_llama_alone() -> Result<()> {
    const STORED_AS: [i64; 8] = [0, 4, 1, 5, 2, 6, 3, 7];
    for (architecture, kind) in [("llama", F32), ("llama", Q8_0), ("qwen2", F32)] {
        let model = random(&config(architecture))?;
        let stored = model.deep_clone()?;
        for (name, weight) in stored.named_parameters() {
            if architecture == "llama" && (name.contains("q_proj") || name.contains("k_proj")) {
                let heads = weight.get().reshape((-1, 8, 32))?;
                weight.set(&heads.index_select(1, &Tensor::new(STORED_AS))?.flatten(0, 1)?)?;
            }
        }
        let loaded = load(Gguf::of(&stored, architecture, kind)?.save())?;
        for name in ["q_proj", "k_proj", "v_proj"] {
            let name = format!("model.layers.1.self_attn.{name}.weight");
            let (found, expected) = (variable(&loaded, &name).get(), variable(&model, &name).get());
            assert_eq!(found.quantized().is_some(), kind == Q8_0);
            assert_within(0.01, &found, &expected, &name);
        }
        if kind == F32 {
            assert_same(&loaded.forward(&ids())?, &model.forward(&ids())?, architecture);
        }
    }
    Ok(())
}

#[test]
fn a_file_without_an_output_layer_uses_the_embedding() -> Result<()> {
    let mut file = Gguf::of(&random(&config("llama"))?, "llama", Q8_0)?;
    file.tensors.retain(|tensor| tensor.0 != "output.weight");
    let model = load(file.save())?;
    assert!(variable(&model, "lm_head.weight") == variable(&model, "model.embed_tokens.weight"));
    Ok(())
}

#[test]
fn stop_tokens_are_those_named_and_those_that_end_a_turn() -> Result<()> {
    let mut file = Gguf::of(&random(&config("llama"))?, "llama", F32)?;
    file.metadata.insert("tokenizer.ggml.tokens".into(), json!(["a", "<|eot_id|>", "b", "</s>"]));
    file.metadata.insert("tokenizer.ggml.eos_token_id".into(), json!(3));
    assert_eq!(load(file.save())?.stop_tokens(), [1, 3]);
    Ok(())
}

#[test]
fn a_faulty_file_is_refused_with_its_cause() -> Result<()> {
    let good = Gguf::of(&random(&config("llama"))?, "llama", F32)?;
    let with = |key: &str, value: Value| {
        let mut file = good.clone();
        file.metadata.insert(key.into(), value);
        load(file.save())
    };
    assert_refused(with("general.architecture", json!("mamba")), "architecture \"mamba\"");
    assert_refused(with("llama.embedding_length", json!(1 << 14)), "wrong shape");
    assert_refused(with("llama.block_count", json!(i32::MAX)), "must be 1 to 1024");
    assert_refused(with("llama.attention.head_count", json!([4, 2])), "not a single number");
    assert_refused(with("llama.rope.dimension_count", json!(4)), "rotating only 4");
    for key in ["attention.value_length", "expert_count", "nextn_predict_layers"] {
        assert_refused(with(&format!("llama.{key}"), json!(4)), &format!("`{key}` is 4"));
    }
    assert_refused(with("llama.rope.scaling.type", json!("dynamic")), "rope.scaling.type");

    let mut file = good.clone();
    file.tensors[0].2 = 16;
    assert_refused(load(file.save()), "iq2_xxs");
    let (path, bytes) = (good.save(), good.bytes());
    std::fs::write(&path, &bytes[..bytes.len() / 2])?;
    assert_refused(load(&path), "truncated");
    Ok(())
}

#[test]
fn no_mutation_of_a_header_panics() -> Result<()> {
    let file = Gguf::of(&random(&config("llama"))?, "llama", Q8_0)?;
    let (path, good) = (file.save(), file.bytes());
    let header = good.len() - file.tensors.iter().map(|tensor| tensor.3.len()).sum::<usize>();
    let draws = Tensor::randint(0, 1 << 30, [400, 2])?.to_vec::<i64>()?;
    let mut refused = 0;
    for draw in draws.chunks(2) {
        let mut bytes = good.clone();
        bytes[draw[0] as usize % header] ^= 1 << (draw[1] % 8);
        std::fs::write(&path, bytes)?;
        refused += usize::from(load(&path).and_then(|model| model.forward(&ids())).is_err());
    }
    assert!((200..400).contains(&refused), "{refused} were refused");
    Ok(())
}

fn llama_with(keys: Value) -> Result<Gguf> {
    let mut file = Gguf::of(&random(&config("llama"))?, "llama", F32)?;
    file.metadata.extend(Gguf::new(keys).metadata);
    Ok(file)
}

#[test]
fn generation_stops_wherever_llama_cpp_does() -> Result<()> {
    let stops = |tokens: &str, mut keys: Value| {
        keys["tokenizer.ggml.tokens"] = tokens.split(' ').collect();
        Ok::<_, rushlight::Error>(load(llama_with(keys)?.save())?.stop_tokens().to_vec())
    };
    let code = "a <|end|> <|fim_pad|> <|repo_name|> <|file_sep|> </s> <|fim_prefix|>";
    assert_eq!(stops(code, json!({"tokenizer.ggml.eos_token_id": 0}))?, [0, 1, 2, 3, 4, 5]);
    assert_eq!(stops(code, json!({"tokenizer.ggml.fim_pad_token_id": 6}))?, [1, 3, 4, 5, 6]);
    assert_eq!(stops("<|end|> <|return|> <|call|>", json!({}))?, [1, 2]);

    let unnamed =
        json!({"tokenizer.ggml.model": "llama", "tokenizer.ggml.tokens": ["a", "b", "c"]});
    let model = load(llama_with(unnamed)?.save())?;
    assert_eq!((model.start_token(), model.stop_tokens()), (Some(1), &[2][..]));
    Ok(())
}

/// `llama_cpp.py` holds the same keys to llama.cpp itself.
#[test]
fn each_key_does_what_a_setting_of_the_folder_does() -> Result<()> {
    let linear = json!({"rope_scaling": {"rope_type": "linear", "factor": 4}});
    let yarn = json!({"rope_scaling": {"rope_type": "yarn", "factor": 4}});
    let ones = [1; 4];
    let gain = json!({"rope_scaling": {
        "rope_type": "longrope", "short_factor": ones, "long_factor": ones, "attention_factor": 1.2,
    }});
    let ignored = json!({
        "qwen2.rope.scaling.type": "yarn", "qwen2.rope.scaling.factor": 4.0,
        "qwen2.rope.scaling.yarn_attn_factor": 0.878, "qwen2.attention.sliding_window": 2,
    });
    for (keys, settings) in [
        (json!({"qwen2.rope.scale_linear": 4.0}), linear.clone()),
        (json!({"qwen2.rope.scaling.factor": 4.0}), linear),
        (json!({"qwen2.rope.scaling.factor": 4.0, "qwen2.rope.scaling.type": "none"}), json!({})),
        (json!({"qwen2.rope.scaling.attn_factor": 1.2}), gain),
        (json!({"qwen2.attention.causal": false}), json!({"is_causal": false})),
        (ignored, yarn),
    ] {
        let mut changed = config("qwen2");
        changed.as_object_mut().unwrap().extend(Gguf::new(settings).metadata);
        let model = random(&changed)?;
        let mut file = Gguf::of(&model, "qwen2", F32)?;
        file.metadata.extend(Gguf::new(keys.clone()).metadata);
        assert_same(
            &load(file.save())?.forward(&ids())?,
            &model.forward(&ids())?,
            &keys.to_string(),
        );
    }
    Ok(())
}

#[test]
fn linear_scaling_multiplies_a_tensor_of_divisors() -> Result<()> {
    let with = |factor: f64, divisors: Tensor| {
        let mut file = llama_with(json!({"llama.rope.scaling.factor": factor}))?;
        file.tensors.push(("rope_freqs.weight".into(), vec![4], F32, divisors.to_bytes()?));
        load(file.save())?.forward(&ids())
    };
    let divisors = tensor![1.0f32, 2.0, 3.0, 4.0];
    assert_same(&with(4.0, divisors.clone())?, &with(1.0, divisors * 4.0)?, "logits");
    Ok(())
}

#[test]
fn projections_may_be_fused_and_their_biases_absent() -> Result<()> {
    let model = random(&config("qwen2"))?;
    let mut file = Gguf::of(&model, "qwen2", Q8_0)?;
    let expected = load(file.save())?.forward(&ids())?;
    // A new model's biases are zero.
    file.tensors.retain(|tensor| !tensor.0.ends_with(".bias"));
    let mut rows = Vec::new();
    for letter in ["q", "k", "v"] {
        let name = format!("blk.1.attn_{letter}.weight");
        rows.extend(file.tensors.extract_if(.., |tensor| tensor.0 == name).flat_map(|one| one.3));
    }
    file.tensors.push(("blk.1.attn_qkv.weight".into(), vec![64, 32], Q8_0, rows));
    assert_same(&load(file.save())?.forward(&ids())?, &expected, "logits");
    Ok(())
}

#[test]
fn sampling_keys_are_followed_as_llama_cpp_orders_its_samplers() -> Result<()> {
    let firsts = |keys: Value| {
        let model = load(llama_with(keys)?.save())?;
        let options = model.generate_options().max_tokens(1).samples(200).seed(0);
        let drawn = model.generate(&[[3, 1, 4]], &options)?;
        Ok::<_, rushlight::Error>(BTreeSet::from_iter(drawn.iter().map(|one| one.tokens[0])))
    };
    // Coming last, a temperature cannot change which tokens pass.
    let usual = firsts(json!({"general.sampling.temp": 3.0}))?;
    assert!((2..30).contains(&usual.len()), "{usual:?}");
    assert_eq!(firsts(json!({"general.sampling.temp": 1000.0}))?, usual);
    let early = json!({"general.sampling.temp": 1000.0, "general.sampling.sequence": "temp;min_p"});
    assert!(firsts(early)?.len() > 30);
    assert_eq!(firsts(json!({"general.sampling.top_k": 1}))?.len(), 1);
    let suppressed = json!({"general.sampling.temp": 3.0, "tokenizer.ggml.suppress_tokens": usual});
    assert!(firsts(suppressed)?.is_disjoint(&usual));
    assert_refused(firsts(json!({"general.sampling.mirostat": 2})), "`mirostat` is 2");

    let model = load(
        llama_with(json!({
            "general.sampling.temp": 0.0, "general.sampling.penalty_repeat": 1e6,
            "general.sampling.penalty_last_n": 3,
        }))?
        .save(),
    )?;
    let tokens = model.generate(&[[3]], &model.generate_options().max_tokens(30))?.remove(0).tokens;
    assert!(tokens.windows(4).all(|run| !run[..3].contains(&run[3])), "{tokens:?}");
    assert!(BTreeSet::from_iter(&tokens).len() < tokens.len());
    Ok(())
}
