//! The files around a model, with each key changed in turn. `settings.py` wrote the cases.

use rushlight::io;
use rushlight_models::{Batch, EncodeOptions, ImageProcessor, Lora, ResNet};
use rushlight_models::{SentenceEncoder, Tokenizer};

use super::peers::Reference;
use super::sweep::{Found, Sweep, found};
use super::*;

const TOKENIZERS: &str = "Bert DistilBert MPNet Roberta XLMRoberta T5 GPT2 Qwen2 CLIP Llama Gemma \
    Bert-lists GPT2-lists Roberta-lists";
const SENTENCE_ENCODERS: [&str; 2] = ["sentences", "prompted"];

fn open(name: &str) -> Result<Reference> {
    Reference::open(&format!("settings/{name}"))
}

fn spelt(parts: &[impl AsRef<str>]) -> Result<Tensor> {
    let text = Vec::from_iter(parts.iter().map(AsRef::as_ref)).join("|");
    let bytes: Vec<i64> = [0].into_iter().chain(text.bytes().map(i64::from)).collect();
    Tensor::from_slice(&bytes, [bytes.len()])
}

fn tokenized(tokenizer: &Tokenizer, texts: &[String]) -> Result<Found> {
    let decoded = texts.iter().map(|text| {
        let batch = tokenizer.encode_batch(&[text], EncodeOptions::default().max_length(9999))?;
        let ids = batch.input_ids.to_vec::<i64>()?;
        tokenizer.decode(&Vec::from_iter(ids.into_iter().map(|id| id as u32)))
    });
    let decoded = decoded.collect::<Result<Vec<_>>>()?;
    let roles = ["bos_token", "eos_token", "pad_token"];
    let roles = roles.map(|role| tokenizer.special_token(role).unwrap_or_default());
    let mut all = found([("decoded", spelt(&decoded)?), ("roles", spelt(&roles)?)]);

    let pairs = Vec::from_iter(texts.iter().zip(texts.iter().rev()));
    let one = tokenizer.encode_batch(texts, EncodeOptions::default())?;
    let two = tokenizer.encode_pairs(&pairs, EncodeOptions::default())?;
    for (name, batch) in [("one", one), ("two", two)] {
        let Batch { input_ids, attention_mask, token_type_ids, spans, .. } = batch;
        let ranges =
            spans.into_iter().flatten().map(|span| span.map_or(0..0, |span| span.characters));
        let offsets =
            Vec::from_iter(ranges.flat_map(|range| [range.start as i64, range.end as i64]));
        let [rows, len] = input_ids.sizes()?;
        all.insert(format!("{name}.offset_mapping"), Tensor::from_slice(&offsets, [rows, len, 2])?);
        all.insert(format!("{name}.input_ids"), input_ids);
        all.insert(format!("{name}.attention_mask"), attention_mask);
        all.extend(token_type_ids.map(|types| (format!("{name}.token_type_ids"), types)));
    }
    Ok(all)
}

/// For the references to load.
pub fn save_text_models(root: &Path) -> Result<()> {
    for name in TOKENIZERS.split_whitespace().chain(SENTENCE_ENCODERS) {
        let (case, folder) = (open(name)?, root.join(format!("text-{name}")));
        let (files, texts) = (Pretrained::open(&case.folder)?, case.fact::<Vec<String>>("texts"));
        let expected = if SENTENCE_ENCODERS.contains(&name) {
            let encoder = SentenceEncoder::load(&files)?;
            encoder.save_pretrained(&folder)?;
            found([("embeddings", encoder.encode(&texts)?)])
        } else {
            let tokenizer = Tokenizer::load(&files)?;
            tokenizer.save_pretrained(&folder)?;
            let again = Tokenizer::load(&Pretrained::open(&folder)?)?;
            assert_eq!(again.max_length(), tokenizer.max_length(), "{name}");
            let expected = tokenized(&tokenizer, &texts)?;
            for (key, value) in tokenized(&again, &texts)? {
                assert_within(0.0, &value, &expected[&key], name);
            }
            expected
        };
        io::save(folder.join("expected.safetensors"), &expected)?;
    }
    Ok(())
}

#[test]
#[ignore = "needs RUSHLIGHT_REFERENCES"]
fn each_key_of_a_tokenizer_is_followed() -> Result<()> {
    let mut sweep = Sweep::default();
    for name in TOKENIZERS.split_whitespace() {
        let case = open(name)?;
        let texts: Vec<String> = case.fact("texts");
        sweep.run(&case, |files| tokenized(&Tokenizer::load(files)?, &texts))?;
    }
    sweep.finish(380, "");
    Ok(())
}

#[test]
#[ignore = "needs RUSHLIGHT_REFERENCES"]
fn each_key_of_a_sentence_encoder_is_followed_or_refused_by_name() -> Result<()> {
    let mut sweep = Sweep::default();
    for name in SENTENCE_ENCODERS {
        let case = open(name)?;
        let texts: Vec<String> = case.fact("texts");
        sweep.run(&case, |files| {
            Ok(found([("embeddings", SentenceEncoder::load(files)?.encode(&texts)?)]))
        })?;
    }
    sweep.finish(24, "use_residual");
    Ok(())
}

#[test]
#[ignore = "needs RUSHLIGHT_REFERENCES"]
fn each_key_of_an_image_processor_is_followed_or_refused_by_name() -> Result<()> {
    let mut sweep = Sweep::default();
    for name in ["ViT", "Bit", "CLIP", "ConvNext"] {
        let case = open(&format!("{name}-processor"))?;
        sweep.run(&case, |files| {
            let saved = tempfile::tempdir()?;
            ImageProcessor::load(files)?.save_pretrained(&saved)?;
            let processor = ImageProcessor::load(&Pretrained::open(&saved)?)?;
            Ok(found([("pixels", processor.prepare(&case.tensors["image"])?)]))
        })?;
    }
    sweep.finish(120, "do_pad input_data_format resample size");
    Ok(())
}

#[test]
#[ignore = "needs RUSHLIGHT_REFERENCES"]
fn each_key_of_timm_is_followed_or_refused_by_name() -> Result<()> {
    let (case, mut sweep) = (open("timm")?, Sweep::default());
    sweep.run(&case, |files| {
        let model = ResNet::load(files)?;
        let pixels = model.prepare(&case.tensors["image"])?;
        Ok(found([("logits", no_grad(|| model.forward(&pixels))?), ("pixels", pixels)]))
    })?;
    sweep.finish(15, "act_layer crop_mode");
    Ok(())
}

#[test]
#[ignore = "needs RUSHLIGHT_REFERENCES"]
fn each_key_of_an_adapter_is_followed_or_refused_by_name() -> Result<()> {
    let mut sweep = Sweep::default();
    for name in ["plain", "ends", "whole", "biases", "ranks"] {
        let case = open(&format!("adapter-{name}"))?;
        let ids = &case.tensors["ids"];
        let adapted = |files: &Pretrained| {
            let mut model = load(case.folder.with_file_name("base"))?;
            Lora::load(&mut model, files).map(|lora| (model, lora))
        };
        sweep.run(&case, |files| Ok(found([("logits", adapted(files)?.0.forward(ids)?)])))?;

        let (mut model, lora) = adapted(&Pretrained::open(&case.folder)?)?;
        let gradients = model.loss(ids, ids)?.backward()?;
        let mut learnt = lora.named_parameters();
        learnt.retain(|(_, parameter)| parameter.is_trainable());
        let expected = case.tensors.keys().filter(|key| key.starts_with("grad.")).count();
        assert_eq!(learnt.len(), expected, "{name}");
        for (key, parameter) in learnt {
            case.expect(&format!("grad.{key}"), gradients.of(&parameter)?);
        }

        // The base's output layer is tied to its embeddings, which a merge must undo.
        let saved = tempfile::tempdir()?;
        lora.save_pretrained(&saved)?;
        case.expect("0.logits", &adapted(&Pretrained::open(&saved)?)?.0.forward(ids)?);
        lora.merge(&mut model)?;
        model.save_pretrained(&saved)?;
        case.expect("0.logits", &load(&saved)?.forward(ids)?);
    }
    let refused = "alora_invocation_tokens init_lora_weights layer_replication lora_bias use_dora \
        use_qalora";
    sweep.finish(20, refused);
    Ok(())
}
