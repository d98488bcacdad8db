//! Small random encoders of text and images, against `transformers`. `RUSHLIGHT_REFERENCES` names
//! the folder that `encoders.py` wrote, and `RUSHLIGHT_PYTHON` a Python that can run it.

use rushlight::io;
use rushlight_models::{Adaptable, BertForTask, Clip, Lora, LoraOptions, Output};
use rushlight_models::{Task, VitForClassification};

use super::peers::Reference;
use super::sweep::{Found, Sweep, found, read_in_python};
use super::*;

fn names() -> Vec<String> {
    let text = "bert bert+untied distilbert roberta xlm-roberta mpnet modernbert modernbert+biases";
    let heads = ["SequenceClassification", "TokenClassification", "QuestionAnswering", "MaskedLM"];
    let mut names = vec![String::from("clip")];
    names.extend(text.split(' ').flat_map(|name| heads.map(|head| format!("{name}-{head}"))));
    names.extend(
        ["vit", "dinov2", "dinov2+swiglu"].map(|name| format!("{name}-ImageClassification")),
    );
    names
}

fn open(name: &str) -> Result<Reference> {
    Reference::open(&format!("encoders/{name}"))
}

enum Model {
    Text(Box<BertForTask>),
    Images(Box<VitForClassification>),
    Both(Box<Clip>),
}

impl Model {
    fn load(name: &str, files: &Pretrained) -> Result<Self> {
        if name == "clip" {
            Clip::load(files).map(Box::new).map(Self::Both)
        } else if name.ends_with("ImageClassification") {
            VitForClassification::load(files).map(Box::new).map(Self::Images)
        } else {
            BertForTask::load(files).map(Box::new).map(Self::Text)
        }
    }

    fn module(&mut self) -> &mut dyn Adaptable {
        match self {
            Self::Text(model) => &mut **model,
            Self::Images(model) => &mut **model,
            Self::Both(model) => &mut **model,
        }
    }

    fn save(&self, folder: &Path) -> Result<()> {
        match self {
            Self::Text(model) => model.save_pretrained(folder),
            Self::Images(model) => model.save_pretrained(folder),
            Self::Both(model) => model.save_pretrained(folder),
        }
    }

    fn results(&self, case: &Reference) -> Result<Found> {
        let given = &case.tensors;
        let (mask, types) = (given.get("attention_mask"), given.get("token_type_ids"));
        let mut results = Found::new();
        // The first row has no padding.
        let mut show = |prefix: &str, output: Output| -> Result<()> {
            for (name, layers) in
                [("hidden_states", output.hidden_states), ("attentions", output.attentions)]
            {
                results.insert(format!("{prefix}{name}"), Tensor::stack(&layers, 0)?.select(1, 0)?);
            }
            Ok(())
        };
        let (loss, logits) = match self {
            Self::Text(model) => {
                show("", model.encoder().output(&given["input_ids"], mask, types)?)?;
                let logits = model.forward_with(&given["input_ids"], mask, types)?;
                let loss = model.loss(&logits, &given["labels"])?;
                match model.task() {
                    Task::SequenceClassification => (loss, logits),
                    _ => (loss, logits * given["attention_mask"].unsqueeze(2)?),
                }
            }
            Self::Images(model) => {
                show("", model.encoder().output(&given["pixel_values"])?)?;
                let logits = model.forward(&given["pixel_values"])?;
                (model.loss(&logits, &given["labels"])?, logits)
            }
            Self::Both(model) => {
                show("", model.text_output(&given["input_ids"], mask)?)?;
                show("image.", model.image_output(&given["pixel_values"])?)?;
                let logits = model.logits(&given["pixel_values"], &given["input_ids"], mask)?;
                (model.loss(&logits)?, logits)
            }
        };
        results.extend(found([("logits", logits), ("loss", loss)]));
        Ok(results)
    }
}

#[test]
#[ignore = "needs RUSHLIGHT_REFERENCES"]
fn logits_states_attention_maps_and_gradients_are_the_same() -> Result<()> {
    for name in names() {
        let case = open(&name)?;
        let mut model = Model::load(&name, &Pretrained::open(&case.folder)?)?;
        let results = model.results(&case)?;
        results.iter().for_each(|(key, value)| case.expect(key, value));
        let gradients = results["loss"].backward()?;
        let mut learnt = model.module().named_parameters();
        learnt.retain(|(_, parameter)| gradients.of(parameter).is_ok());
        let expected = case.tensors.keys().filter(|key| key.starts_with("grad.")).count();
        assert_eq!(learnt.len(), expected, "{name}");
        // Of a tied weight's two names, the reference gives one.
        for key in case.tensors.keys() {
            let Some(own) = key.strip_prefix("grad.") else { continue };
            let state = model.module().state();
            let (_, parameter) = state.iter().find(|(known, _)| known == own).expect(own);
            case.expect(key, gradients.of(parameter)?);
        }
    }
    Ok(())
}

/// In training, so that each dropout shows when it is set to 1.
#[test]
#[ignore = "needs RUSHLIGHT_REFERENCES"]
fn each_key_of_a_configuration_is_followed_or_refused_by_name() -> Result<()> {
    let mut sweep = Sweep::default();
    for name in names() {
        let case = open(&name)?;
        sweep.run(&case, |files| {
            let mut model = Model::load(&name, files)?;
            model.module().train()?;
            no_grad(|| model.results(&case))
        })?;
    }
    sweep.finish(300, "is_causal is_decoder rope_scaling");
    Ok(())
}

#[test]
#[ignore = "needs RUSHLIGHT_REFERENCES and RUSHLIGHT_PYTHON"]
fn the_references_load_what_we_save() -> Result<()> {
    let root = tempfile::tempdir()?;
    for name in names() {
        let (case, folder) = (open(&name)?, root.path().join(&name));
        let mut model = Model::load(&name, &Pretrained::open(&case.folder)?)?;
        model.save(&folder)?;
        let lora = Lora::new(model.module(), LoraOptions::default().rank(2))?;
        let before = model.results(&case)?["loss"].clone();
        optim::Adam::new(lora.parameters(), 0.003)?.step(before.backward()?)?;
        let loss = model.results(&case)?["loss"].clone();
        assert!(loss.item::<f32>()? < before.item::<f32>()?, "{name}");
        lora.save_pretrained(folder.join("adapter"))?;

        let mut again = Model::load(&name, &Pretrained::open(&folder)?)?;
        let lora = Lora::load(again.module(), &Pretrained::open(folder.join("adapter"))?)?;
        assert_same(&again.results(&case)?["loss"], &loss, &name);
        lora.merge(again.module())?;
        assert_same(&again.results(&case)?["loss"], &loss, &name);

        let inputs = ["input_ids", "attention_mask", "token_type_ids", "pixel_values", "labels"];
        let mut expected = case.tensors.clone();
        expected.retain(|key, _| inputs.contains(&key.as_str()));
        expected.insert("loss".into(), loss);
        io::save(folder.join("expected.safetensors"), &expected)?;
    }
    #[cfg(feature = "tokenizer")]
    super::settings::save_text_models(root.path())?;
    read_in_python(root.path())
}
