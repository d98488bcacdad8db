//! Against `transformers`, `peft` and `timm`. `RUSHLIGHT_REFERENCES` names the folder that
//! `peers.py write` made, and `RUSHLIGHT_PYTHON` a Python that has those packages.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

use rushlight::{Gradients, io};
use rushlight_models::{Bert, Completion, Lora, LoraOptions, ResNet};

use super::*;

const LANGUAGE_MODELS: [&str; 7] =
    ["gpt2", "llama", "llama3", "qwen2", "qwen2-window", "qwen3", "gpt-oss"];

pub(super) struct Reference {
    pub folder: PathBuf,
    pub tensors: BTreeMap<String, Tensor>,
    facts: Value,
}

impl Reference {
    pub fn open(name: &str) -> Result<Self> {
        let root = env::var_os("RUSHLIGHT_REFERENCES").expect("RUSHLIGHT_REFERENCES is not set");
        let folder = Path::new(&root).join(name);
        let facts = serde_json::from_slice(&fs::read(folder.join("expected.json"))?).unwrap();
        Ok(Self { tensors: io::load(folder.join("expected.safetensors"))?, facts, folder })
    }

    pub fn fact<T: serde::de::DeserializeOwned>(&self, name: &str) -> T {
        serde_json::from_value(self.facts[name].clone()).unwrap()
    }

    #[track_caller]
    pub fn expect(&self, name: &str, found: &Tensor) {
        let what = format!("{}: {name}", self.folder.display());
        assert_same(found, self.tensors.get(name).expect(&what), &what);
    }

    #[track_caller]
    fn expect_logits(&self, model: &LanguageModel) -> Result<()> {
        model.forward(&self.tensors["ids"]).map(|logits| self.expect("logits", &logits))
    }

    #[track_caller]
    fn expect_gradients(&self, module: &impl Module, gradients: &Gradients) -> Result<()> {
        let (parameters, names) = (module.named_parameters(), self.tensors.keys());
        assert_eq!(parameters.len(), names.filter(|name| name.starts_with("grad.")).count());
        for (name, parameter) in parameters {
            self.expect(&format!("grad.{name}"), gradients.of(&parameter)?);
        }
        Ok(())
    }
}

fn tokens(completions: Vec<Completion>) -> Vec<Vec<u32>> {
    completions.into_iter().map(|completion| completion.tokens).collect()
}

#[test]
#[ignore = "needs RUSHLIGHT_REFERENCES"]
fn language_models_have_the_same_logits_and_gradients() -> Result<()> {
    for name in LANGUAGE_MODELS {
        let reference = Reference::open(name)?;
        let (model, ids) = (load(&reference.folder)?, &reference.tensors["ids"]);
        reference.expect_logits(&model)?;
        let loss = model.loss(ids, ids)?;
        reference.expect("loss", &loss);
        reference.expect_gradients(&model, &loss.backward()?)?;
    }
    Ok(())
}

#[test]
#[ignore = "needs RUSHLIGHT_REFERENCES"]
fn greedy_and_beam_search_give_the_same_tokens() -> Result<()> {
    for name in LANGUAGE_MODELS {
        let reference = Reference::open(name)?;
        let (model, prompts) =
            (load(&reference.folder)?, reference.fact::<Vec<Vec<u32>>>("prompts"));
        let usual = || model.generate_options().max_tokens(12);
        for (search, options) in [
            ("greedy", usual()),
            ("penalised", usual().repetition_penalty(1.7)),
            ("beams", usual().beams(3).samples(2)),
            ("short beams", usual().beams(4).length_penalty(0.3).repetition_penalty(1.2)),
        ] {
            let expected: Vec<Vec<u32>> = reference.fact(search);
            assert_eq!(tokens(model.generate(&prompts, &options)?), expected, "{name}: {search}");
        }
    }
    Ok(())
}

#[test]
#[ignore = "needs RUSHLIGHT_REFERENCES"]
fn gguf_files_have_the_same_logits() -> Result<()> {
    // GGUF has no way to say that Qwen2 has windows.
    for name in LANGUAGE_MODELS.into_iter().filter(|&name| name != "qwen2-window") {
        let reference = Reference::open(name)?;
        reference.expect_logits(&load(reference.folder.join("model.gguf"))?)?;
    }
    Ok(())
}

#[test]
#[ignore = "needs RUSHLIGHT_REFERENCES"]
fn mxfp4_experts_stay_in_their_blocks_and_hold_the_same_values() -> Result<()> {
    let reference = Reference::open("gpt-oss-mxfp4")?;
    for path in [reference.folder.clone(), reference.folder.join("model.gguf")] {
        let (model, decoded) = (load(path)?, tempfile::tempdir()?);
        for name in ["gate_up_proj", "down_proj"] {
            let weight = variable(&model, &format!("model.layers.1.mlp.experts.{name}"));
            assert!(weight.get().quantized().is_some());
        }
        // Products on the blocks round their inputs, which can send a token to another expert.
        let error = model.forward(&reference.tensors["ids"])? - &reference.tensors["logits"];
        let [error, size] =
            [&error, &reference.tensors["logits"]].map(|values| values.abs().mean(..));
        assert!(error?.item::<f32>()? < 0.03 * size?.item::<f32>()?);
        model.save_pretrained(&decoded)?;
        reference.expect_logits(&load(&decoded)?)?;
    }
    Ok(())
}

#[test]
#[ignore = "needs RUSHLIGHT_REFERENCES"]
fn a_pickled_state_dict_loads_and_a_pickled_module_is_refused() -> Result<()> {
    let reference = Reference::open("qwen3")?;
    reference.expect_logits(&load(reference.folder.with_file_name("state-dict"))?)?;
    assert_refused(load(reference.folder.with_file_name("whole-module")), "state_dict");
    Ok(())
}

#[test]
#[ignore = "needs RUSHLIGHT_REFERENCES"]
fn an_adapter_from_peft_fits_a_folder_and_a_gguf_file() -> Result<()> {
    for (name, base) in [("gpt2", ""), ("llama", ""), ("llama", "model.gguf")] {
        let reference = Reference::open(&format!("{name}/adapter"))?;
        let (mut model, ids) =
            (load(reference.folder.with_file_name(base))?, &reference.tensors["ids"]);
        let lora = Lora::load(&mut model, &Pretrained::open(&reference.folder)?)?;
        reference.expect_logits(&model)?;
        reference.expect_gradients(&lora, &model.loss(ids, ids)?.backward()?)?;
    }
    Ok(())
}

#[test]
#[ignore = "needs RUSHLIGHT_REFERENCES and RUSHLIGHT_PYTHON"]
fn transformers_and_peft_load_what_we_save() -> Result<()> {
    let root = tempfile::tempdir()?;
    for (name, base) in [("gpt2", ""), ("llama", "model.gguf"), ("qwen3", ""), ("gpt-oss", "")] {
        let mut model = load(Reference::open(name)?.folder.join(base))?;
        let folder = root.path().join(name);
        model.save_pretrained(&folder)?;
        let lora = Lora::new(&mut model, LoraOptions::default().rank(4).alpha(6.0))?;
        super::lora::train(&model, &lora)?;
        lora.save_pretrained(folder.join("adapter"))?;
        io::save(
            folder.join("expected.safetensors"),
            [("ids", ids()), ("logits", model.forward(&ids())?)],
        )?;
    }
    let python = env::var_os("RUSHLIGHT_PYTHON").expect("RUSHLIGHT_PYTHON is not set");
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/models/peers.py");
    assert!(Command::new(python).args([script, "read"]).arg(root.path()).status()?.success());
    Ok(())
}

#[test]
#[ignore = "needs RUSHLIGHT_REFERENCES"]
fn bert_has_the_same_states_and_gradients() -> Result<()> {
    let reference = Reference::open("bert")?;
    let (bert, given) = (Bert::load(&Pretrained::open(&reference.folder)?)?, &reference.tensors);
    let states = bert.forward_with(&given["ids"], Some(&given["mask"]), Some(&given["types"]))?;
    let pooled = bert.pool(&states)?;
    reference.expect("states", &states);
    reference.expect("pooled", &pooled);
    reference.expect_gradients(&bert, &(states.sin().sum(..)? + pooled.sum(..)?).backward()?)
}

#[test]
#[ignore = "needs RUSHLIGHT_REFERENCES"]
fn resnets_have_the_same_logits_and_gradients() -> Result<()> {
    for name in ["resnet-basic", "resnet-bottleneck"] {
        let reference = Reference::open(name)?;
        let load = |part| ResNet::load(&Pretrained::open(reference.folder.join(part))?);
        let (model, given) = (load("")?, &reference.tensors);
        reference.expect("logits", &model.forward(&given["images"])?);
        model.train()?;
        let loss = nn::cross_entropy(&model.forward(&given["images"])?, &given["labels"])?;
        let (gradients, expected) = (loss.backward()?, load("gradients")?);
        for (name, parameter) in model.named_parameters() {
            assert_same(gradients.of(&parameter)?, &variable(&expected, &name).get(), &name);
        }
    }
    Ok(())
}

#[cfg(all(feature = "hub", feature = "chat"))]
mod from_the_hub {
    use rushlight_models::{Message, SentenceEncoder, Tokenizer};

    use super::*;

    #[test]
    #[ignore = "needs RUSHLIGHT_REFERENCES and the hub"]
    fn gpt2_and_smollm2_give_the_same_greedy_tokens() -> Result<()> {
        for name in ["openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"] {
            let (reference, files) = (Reference::open(name)?, Pretrained::open(name)?);
            let (model, tokenizer) = (LanguageModel::load(&files)?, Tokenizer::load(&files)?);
            let texts: Vec<String> = reference.fact("texts");
            let mut prompts =
                texts.iter().map(|text| tokenizer.encode(text)).collect::<Result<Vec<_>>>()?;
            if let Some(question) = reference.facts["question"].as_str() {
                prompts.push(tokenizer.encode_chat(&[Message::new("user", question)], true)?);
            }
            assert_eq!(json!(prompts), reference.facts["prompts"], "{name}");
            let completions = model.generate(&prompts, &model.generate_options().max_tokens(32))?;
            let decoded =
                completions.iter().map(|completion| tokenizer.decode(completion.content()));
            assert_eq!(json!(decoded.collect::<Result<Vec<_>>>()?), reference.facts["decoded"]);
            assert_eq!(json!(tokens(completions)), reference.facts["greedy"], "{name}");
        }
        Ok(())
    }

    #[test]
    #[ignore = "needs RUSHLIGHT_REFERENCES and the hub"]
    fn minilm_gives_the_same_embeddings() -> Result<()> {
        let name = "sentence-transformers/all-MiniLM-L6-v2";
        let (reference, encoder) =
            (Reference::open(name)?, SentenceEncoder::load(&Pretrained::open(name)?)?);
        reference
            .expect("embeddings", &encoder.encode(&reference.fact::<Vec<String>>("sentences"))?);
        Ok(())
    }

    #[test]
    #[ignore = "needs RUSHLIGHT_REFERENCES and the hub"]
    fn resnet18_prepares_a_photo_and_scores_it_the_same() -> Result<()> {
        let name = "timm/resnet18.a1_in1k";
        let (reference, model) = (Reference::open(name)?, ResNet::load(&Pretrained::open(name)?)?);
        let prepared = model.prepare(&reference.tensors["photo"])?;
        reference.expect("prepared", &prepared);
        reference.expect("logits", &model.forward(&prepared)?);
        Ok(())
    }
}
