//! The models that generate, against `transformers`. `RUSHLIGHT_REFERENCES` names the folder that
//! `decoders.py` wrote, and `RUSHLIGHT_PYTHON` a Python that can run it.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

use rushlight::io;
use rushlight_models::{Adaptable, EncoderDecoder, ForwardOptions, Lora, LoraOptions, Predictor};
use tempfile::TempDir;

use super::*;

const MODELS: [&str; 14] = [
    "gpt2",
    "llama",
    "mistral",
    "gemma3_text",
    "phi3",
    "phi3-long",
    "qwen2",
    "qwen3",
    "qwen3_moe",
    "gpt_oss",
    "t5",
    "t5-flan",
    "bart",
    "whisper",
];

struct Case {
    name: String,
    folder: PathBuf,
    tensors: BTreeMap<String, Tensor>,
    facts: Value,
}

impl Case {
    fn open(name: &str) -> Result<Self> {
        let root = env::var_os("RUSHLIGHT_REFERENCES").expect("RUSHLIGHT_REFERENCES is not set");
        let folder = Path::new(&root).join(name);
        let facts = serde_json::from_slice(&fs::read(folder.join("expected.json"))?).unwrap();
        let tensors = io::load(folder.join("expected.safetensors"))?;
        Ok(Self { name: name.into(), folder, tensors, facts })
    }

    fn small(name: &str) -> Result<Self> {
        Self::open(&format!("decoders/{name}"))
    }

    fn fact<T: serde::de::DeserializeOwned>(&self, name: &str) -> T {
        serde_json::from_value(self.facts[name].clone()).unwrap()
    }

    #[track_caller]
    fn expect(&self, name: &str, found: &Tensor) {
        assert_same(found, &self.tensors[name], &format!("{}: {name}", self.name));
    }

    /// A copy of the model's folder, to edit.
    fn copy(&self) -> Result<TempDir> {
        let copy = tempfile::tempdir()?;
        for file in ["config.json", "model.safetensors"] {
            fs::copy(self.folder.join(file), copy.path().join(file))?;
        }
        Ok(copy)
    }

    fn source(&self) -> (&Tensor, Option<&Tensor>) {
        let source = self.tensors.get("input_ids").or(self.tensors.get("input_features"));
        (source.unwrap(), self.tensors.get("attention_mask"))
    }
}

#[allow(clippy::large_enum_variant, reason = "a test holds one at a time")]
enum Model {
    Language(LanguageModel),
    Both(EncoderDecoder, Value),
}

impl Model {
    fn load(folder: impl AsRef<Path>) -> Result<Self> {
        let files = Pretrained::open(&folder)?;
        if !EncoderDecoder::is_in(&files)? {
            return LanguageModel::load(&files).map(Self::Language);
        }
        let config = fs::read_to_string(folder.as_ref().join("config.json"))?;
        let config = config.replace("Infinity", "0");
        Ok(Self::Both(EncoderDecoder::load(&files)?, serde_json::from_str(&config).unwrap()))
    }

    fn module(&mut self) -> &mut dyn Adaptable {
        match self {
            Self::Language(model) => model,
            Self::Both(model, _) => model,
        }
    }

    fn loss(&self, case: &Case) -> Result<Tensor> {
        let ((source, mask), labels) = (case.source(), &case.tensors["labels"]);
        match self {
            Self::Language(model) => model.loss(source, labels),
            Self::Both(model, _) => model.loss(source, labels, mask),
        }
    }

    /// What it writes under its own settings.
    fn written(&self, prompts: &[Vec<u32>]) -> Result<Vec<Vec<u32>>> {
        let completions = match self {
            // Limits on the whole length count a batch's padding.
            Self::Language(model) => {
                let alone = |prompt| model.generate(&[prompt], &model.generate_options());
                prompts.iter().map(alone).collect::<Result<Vec<_>>>()?.concat()
            }
            Self::Both(model, _) => model.generate(prompts, &model.generate_options())?,
        };
        Ok(completions.into_iter().map(|completion| completion.tokens).collect())
    }

    fn logits(&self, case: &Case) -> Result<Tensor> {
        let (source, mask) = case.source();
        match self {
            Self::Language(model) => model.forward(source),
            Self::Both(model, config) => model.forward(source, &decoder_ids(case, config)?, mask),
        }
    }
}

/// The labels after the start token, as the reference gives them to its decoder.
fn decoder_ids(case: &Case, config: &Value) -> Result<Tensor> {
    let [start, pad] = ["decoder_start_token_id", "pad_token_id"].map(|key| config[key].as_i64());
    let labels = &case.tensors["labels"];
    let ids = Tensor::cat(&[Tensor::full([2, 1], start.unwrap())?, labels.i((.., ..-1))?], 1)?;
    ids.masked_fill(&ids.eq(-100)?, pad.unwrap_or(0))
}

#[test]
#[ignore = "needs RUSHLIGHT_REFERENCES"]
fn logits_and_gradients_are_the_same() -> Result<()> {
    for name in MODELS {
        let case = Case::small(name)?;
        let mut model = Model::load(&case.folder)?;
        case.expect("logits", &model.logits(&case)?);
        let loss = model.loss(&case)?;
        case.expect("loss", &loss);
        let gradients = loss.backward()?;
        let mut parameters = model.module().named_parameters();
        parameters.retain(|(_, parameter)| parameter.is_trainable());
        let expected = case.tensors.keys().filter(|key| key.starts_with("grad.")).count();
        assert_eq!(parameters.len(), expected, "{name}");
        for (key, parameter) in parameters {
            case.expect(&format!("grad.{key}"), gradients.of(&parameter)?);
        }
    }
    Ok(())
}

#[test]
#[ignore = "needs RUSHLIGHT_REFERENCES"]
fn hidden_states_and_attention_maps_are_the_same() -> Result<()> {
    for name in MODELS {
        let case = Case::small(name)?;
        let (source, mask) = case.source();
        let expect =
            |key, parts: &[Tensor]| Tensor::stack(parts, 0).map(|all| case.expect(key, &all));
        let output = match Model::load(&case.folder)? {
            Model::Language(model) => model.output(source, ForwardOptions::default())?,
            Model::Both(model, config) => {
                let (encoder, decoder) =
                    model.output(source, &decoder_ids(&case, &config)?, mask)?;
                expect("encoder_hidden_states", &encoder.hidden_states)?;
                expect("encoder_attentions", &encoder.attentions)?;
                expect("cross_attentions", &decoder.cross_attentions)?;
                decoder
            }
        };
        expect("hidden_states", &output.hidden_states)?;
        expect("attentions", &output.attentions)?;
    }
    Ok(())
}

#[test]
#[ignore = "needs RUSHLIGHT_REFERENCES"]
fn each_key_of_a_configuration_is_followed_or_refused_by_name() -> Result<()> {
    let mut refused = Vec::new();
    for name in MODELS {
        let case = Case::small(name)?;
        let (folder, original) =
            (case.copy()?, fs::read_to_string(case.folder.join("config.json"))?);
        let changes: Vec<String> = case.fact("changes");
        assert!(changes.len() > 20 || name == "t5-flan", "{name}");
        for (number, change) in changes.iter().enumerate() {
            // As text, since one value is `Infinity`. A key's later value wins.
            let text = format!("{}, {}", &original[..original.len() - 1], &change[1..]);
            fs::write(folder.path().join("config.json"), text)?;
            let what = format!("{name} with {change}");
            match Model::load(&folder) {
                Ok(model) => {
                    let expected = |part| &case.tensors[&format!("{number}.{part}")];
                    assert_same(&model.logits(&case)?, expected("logits"), &what);
                    assert_same(&model.loss(&case)?, expected("loss"), &what);
                }
                Err(error) => {
                    let key = change.split('"').nth(1).unwrap();
                    assert!(error.message().contains(key), "{what}: {error}");
                    if !change.contains("dynamic") {
                        refused.push(format!("{name} {key}"));
                    }
                }
            }
        }
    }
    let expected = [
        "qwen3_moe hidden_act",
        "gpt_oss swiglu_alpha",
        "t5 is_causal",
        "bart is_causal",
        "whisper is_causal",
    ];
    assert_eq!(refused, expected);
    Ok(())
}

#[test]
#[ignore = "needs RUSHLIGHT_REFERENCES"]
fn generation_follows_its_settings_to_the_same_tokens() -> Result<()> {
    for name in MODELS {
        let case = Case::small(name)?;
        let (folder, prompts) = (case.copy()?, case.fact::<Vec<Vec<u32>>>("prompts"));
        for (settings, expected) in case.fact::<Vec<(Value, Vec<Vec<Vec<u32>>>)>>("searches") {
            fs::write(folder.path().join("generation_config.json"), settings.to_string())?;
            let found = Model::load(&folder)?.written(&prompts)?;
            assert_eq!(found, expected.concat(), "{name} with {settings}");
        }
    }
    Ok(())
}

#[test]
#[ignore = "needs RUSHLIGHT_REFERENCES"]
fn each_key_of_generation_is_followed_or_refused_by_name() -> Result<()> {
    const REFUSED: &str = "constraints dola_layers force_words_ids guidance_scale is_assistant \
        num_beam_groups penalty_alpha stop_strings token_healing watermarking_config";
    type Rows = Vec<Vec<Vec<u32>>>;
    for name in ["llama", "bart"] {
        let case = Case::small(name)?;
        let (folder, prompts) = (case.copy()?, case.fact::<Vec<Vec<u32>>>("prompts"));
        let (mut refused, mut compared) = (BTreeSet::new(), 0);
        for (key, settings, expected) in case.fact::<Vec<(String, Value, Option<Rows>)>>("keys") {
            fs::write(folder.path().join("generation_config.json"), settings.to_string())?;
            match (Model::load(&folder)?.written(&prompts), expected) {
                (Ok(found), Some(expected)) => {
                    assert_eq!(found, expected.concat(), "{name} with {settings}");
                    compared += 1;
                }
                // The reference cannot use it on this model, or with this search.
                (Ok(_), None) => {}
                (Err(error), _) => {
                    assert!(error.message().contains(&key), "{name} with {settings}: {error}");
                    refused.insert(key);
                }
            }
        }
        // These models have no tokenizer, which stop strings need.
        assert_eq!(Vec::from_iter(refused).join(" "), REFUSED);
        assert!(compared > 60, "{name}: {compared}");
    }
    Ok(())
}

#[test]
#[ignore = "needs RUSHLIGHT_REFERENCES"]
fn draws_have_the_same_distribution() -> Result<()> {
    const DRAWS: usize = 4096;
    let case = Case::open("decoders")?;
    for (settings, expected) in case.fact::<Vec<(BTreeMap<String, Value>, Vec<f64>)>>("filters") {
        let mut config = config("gpt2");
        config["do_sample"] = json!(true);
        settings.iter().for_each(|(key, value)| config[key] = value.clone());
        let options = random(&config)?.generate_options().max_tokens(1).samples(DRAWS).seed(0);
        let mut model = |_: &[Vec<u32>]| case.tensors["logits"].unsqueeze(0);
        let mut counts = vec![0.0; expected.len()];
        for completion in model.generate(&[[0]], &options)? {
            counts[completion.tokens[0] as usize] += 1.0;
        }
        for (token, (count, share)) in counts.into_iter().zip(expected).enumerate() {
            let mean = share * DRAWS as f64;
            let is_close =
                (count - mean).abs() <= 4.0 * mean.sqrt() && (count == 0.0) == (mean == 0.0);
            assert!(is_close, "token {token}: {count}, not {mean}, with {settings:?}");
        }
    }
    Ok(())
}

#[test]
#[ignore = "needs RUSHLIGHT_REFERENCES and RUSHLIGHT_PYTHON"]
fn transformers_and_peft_load_what_we_save() -> Result<()> {
    let root = tempfile::tempdir()?;
    for name in
        ["mistral", "gemma3_text", "phi3-long", "qwen3_moe", "t5", "t5-flan", "bart", "whisper"]
    {
        let (case, folder) = (Case::small(name)?, root.path().join(name));
        let mut model = Model::load(&case.folder)?;
        match &model {
            Model::Language(model) => model.save_pretrained(&folder)?,
            Model::Both(model, _) => model.save_pretrained(&folder)?,
        }
        case.expect("logits", &Model::load(&folder)?.logits(&case)?);
        let lora = Lora::new(model.module(), LoraOptions::default().rank(2))?;
        let before = model.loss(&case)?;
        optim::Adam::new(lora.parameters(), 0.003)?.step(before.backward()?)?;
        let loss = model.loss(&case)?;
        assert!(loss.item::<f32>()? < 0.999 * before.item::<f32>()?, "{name}");
        lora.save_pretrained(folder.join("adapter"))?;
        let mut expected = case.tensors.clone();
        expected.retain(|key, _| {
            key.starts_with("input_") || key == "labels" || key == "attention_mask"
        });
        expected.insert("loss".into(), loss);
        io::save(folder.join("expected.safetensors"), &expected)?;
    }
    let python = env::var_os("RUSHLIGHT_PYTHON").expect("RUSHLIGHT_PYTHON is not set");
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/models/decoders.py");
    assert!(Command::new(python).args([script, "read"]).arg(root.path()).status()?.success());
    Ok(())
}

#[cfg(feature = "chat")]
#[test]
#[ignore = "needs RUSHLIGHT_REFERENCES"]
fn chat_templates_give_the_same_text() -> Result<()> {
    use rushlight_models::{ChatOptions, Message};

    let case = Case::open("decoders")?;
    let messages: Vec<String> = case.fact("messages");
    let messages =
        messages.iter().map(|json| Message::from_json(json)).collect::<Result<Vec<_>>>()?;
    let options = ChatOptions::default()
        .tools(&case.fact::<String>("tools"))
        .variable("enable_thinking", "false");
    for (template, expected) in case.fact::<Vec<(String, String)>>("templates") {
        let found =
            text::with_template(&template)?.apply_chat_template_with(&messages, &options)?;
        assert_eq!(found, expected, "{template}");
    }
    Ok(())
}

#[cfg(feature = "audio")]
#[test]
#[ignore = "needs RUSHLIGHT_REFERENCES"]
fn transcripts_follow_their_settings_to_the_same_segments() -> Result<()> {
    use rushlight_models::{Audio, TranscribeOptions, Transcriber};

    let case = Case::small("transcriber")?;
    let folder = case.copy()?;
    for file in ["preprocessor_config.json", "tokenizer.json"] {
        fs::copy(case.folder.join(file), folder.path().join(file))?;
    }
    let load = |settings: &Value| {
        fs::write(folder.path().join("generation_config.json"), settings.to_string())?;
        Transcriber::load(&Pretrained::open(&folder)?)
    };
    for (sound, settings, expected) in case.fact::<Vec<(String, Value, Vec<Vec<u32>>)>>("runs") {
        let audio = Audio::new(case.tensors[&sound].to_vec()?, 16_800)?;
        let options =
            TranscribeOptions::default().prompt(settings["prompt"].as_str().unwrap_or(""));
        let segments = load(&settings)?.transcribe(&audio, &options)?.segments;
        let found = Vec::from_iter(segments.into_iter().map(|segment| segment.tokens));
        assert_eq!(found, expected, "{sound} sound with {settings}");
    }
    for (key, value) in [
        ("no_speech_threshold", json!(0.6)),
        ("force_unique_generate_call", json!(true)),
        ("_detect_timestamp_from_logprob", json!(false)),
    ] {
        assert_refused(load(&json!({key: value})), key);
    }
    Ok(())
}

#[cfg(all(feature = "hub", feature = "audio"))]
mod from_the_hub {
    use rushlight_models::{Audio, Tokenizer, TranscribeOptions, Transcriber};

    use super::*;

    #[test]
    #[ignore = "needs RUSHLIGHT_REFERENCES"]
    fn distilgpt2_writes_the_same_under_its_own_settings() -> Result<()> {
        let (case, folder) = (Case::open("distilbert/distilgpt2")?, tempfile::tempdir()?);
        for file in ["config.json", "model.safetensors", "tokenizer.json"] {
            fs::copy(case.fact::<PathBuf>("files").join(file), folder.path().join(file))?;
        }
        let tokenizer = Tokenizer::load(&Pretrained::open(&folder)?)?;
        let prompt = tokenizer.encode("The best way to")?;
        for (settings, expected) in case.fact::<Vec<(Value, String)>>("runs") {
            fs::write(folder.path().join("generation_config.json"), settings.to_string())?;
            let new = Model::load(&folder)?.written(std::slice::from_ref(&prompt))?.concat();
            assert_eq!(tokenizer.decode(&[&prompt[..], &new].concat())?, expected, "{settings}");
        }
        Ok(())
    }

    #[test]
    #[ignore = "needs RUSHLIGHT_REFERENCES and the hub"]
    fn flan_t5_gives_the_same_logits_and_answers() -> Result<()> {
        let name = "google/flan-t5-small";
        let (case, files) = (Case::open(name)?, Pretrained::open(name)?);
        let (model, tokenizer) = (EncoderDecoder::load(&files)?, Tokenizer::load(&files)?);
        let (source, mask) = case.source();
        case.expect(
            "logits",
            &no_grad(|| model.forward(source, &case.tensors["decoder_ids"], mask))?,
        );
        let texts: Vec<String> = case.fact("texts");
        let sources =
            texts.iter().map(|text| tokenizer.encode(text)).collect::<Result<Vec<_>>>()?;
        for (beams, answers) in case.fact::<BTreeMap<usize, Vec<String>>>("answers") {
            let found =
                model.generate(&sources, &model.generate_options().max_tokens(12).beams(beams))?;
            let found = found.iter().map(|completion| tokenizer.decode(completion.content()));
            assert_eq!(found.collect::<Result<Vec<_>>>()?, answers);
        }
        Ok(())
    }

    #[test]
    #[ignore = "needs RUSHLIGHT_REFERENCES and the hub"]
    fn whisper_gives_the_same_features_logits_and_transcripts() -> Result<()> {
        let name = "openai/whisper-tiny";
        let (case, whisper) = (Case::open(name)?, Transcriber::load(&Pretrained::open(name)?)?);
        let (features, ids) = (case.tensors["short"].unsqueeze(0)?, &case.tensors["decoder_ids"]);
        case.expect("logits", &no_grad(|| whisper.model.forward(&features, ids, None))?);
        for run in case.fact::<Vec<Value>>("runs") {
            let sound = run["sound"].as_str().unwrap();
            let audio = Audio::read(case.folder.join(format!("{sound}.wav")))?;
            case.expect(sound, &whisper.features(&audio)?);
            let beams = run["num_beams"].as_u64().unwrap_or(1) as usize;
            let mut options =
                TranscribeOptions::default().generation(whisper.generate_options().beams(beams));
            if let Some(language) = run["language"].as_str() {
                options = options.language(language);
            }
            let transcript = whisper.transcribe(&audio, &options)?;
            assert_eq!(transcript.text, run["text"], "{run}");
            assert_eq!(transcript.language.unwrap(), if beams == 1 { "en" } else { "de" });
            let starts: Vec<f64> = serde_json::from_value(run["starts"].clone()).unwrap();
            let found = Vec::from_iter(transcript.segments.iter().map(|segment| segment.start));
            assert_within(
                1e-6,
                &Tensor::from_slice(&found, found.len())?,
                &Tensor::from_slice(&starts, starts.len())?,
                sound,
            );
        }
        Ok(())
    }
}
