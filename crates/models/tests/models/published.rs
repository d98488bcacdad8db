//! Published encoders, from the text or the photo on. `published.py` wrote the cases.

use rushlight_models::{ImageClassifier, ImageEncoder, Prediction, SentenceEncoder};
use rushlight_models::{Task, TextClassifier};

use super::peers::Reference;
use super::*;

const RERANKER: &str = "cross-encoder/ms-marco-MiniLM-L6-v2";

fn open(name: &str) -> Result<(Reference, Pretrained)> {
    Ok((Reference::open(&format!("published/{name}"))?, Pretrained::open(name)?))
}

#[track_caller]
fn expect_best(case: &Reference, found: &Prediction) {
    let (label, score): (String, f32) = case.fact("said");
    assert_eq!(found.label, label);
    assert!((found.score - score).abs() < 1e-4, "{label}: {}, not {score}", found.score);
}

#[test]
#[ignore = "needs RUSHLIGHT_REFERENCES and the hub"]
fn text_models_have_the_same_logits_and_say_the_same() -> Result<()> {
    for name in [
        RERANKER,
        "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
        "dslim/bert-base-NER",
        "distilbert/distilbert-base-cased-distilled-squad",
        "FacebookAI/roberta-base",
    ] {
        let (case, files) = open(name)?;
        let (classifier, texts) =
            (TextClassifier::load(&files)?, case.fact::<Vec<String>>("texts"));
        let (text, pair) = (texts[0].as_str(), texts.get(1).map(String::as_str));
        case.expect("logits", &classifier.logits(text, pair)?);
        let spans = || case.fact::<Vec<(String, usize, usize)>>("said");
        match (classifier.model().task(), pair) {
            (Task::QuestionAnswering, Some(passage)) => {
                let answer = classifier.answer(text, passage)?;
                let place = answer.characters;
                assert_eq!(spans(), [(answer.text.clone(), place.start, place.end)]);
                // It is now past the end of the first window.
                let long = "The weather was mild that day. ".repeat(75) + passage;
                assert_eq!(classifier.answer(text, &long)?.text, answer.text);
            }
            (Task::TokenClassification, _) => {
                let entities = classifier.entities(text)?.into_iter();
                let found =
                    entities.map(|one| (one.label, one.characters.start, one.characters.end));
                assert_eq!(Vec::from_iter(found), spans());
            }
            (Task::MaskedLm, _) => expect_best(&case, &classifier.fill_mask(text)?[0]),
            (_, Some(pair)) => expect_best(&case, &classifier.classify_pairs(&[(text, pair)])?[0]),
            (_, None) => expect_best(&case, &classifier.classify(&["Good.", text])?[1]),
        }
    }
    Ok(())
}

#[test]
#[ignore = "needs RUSHLIGHT_REFERENCES and the hub"]
fn mpnet_gives_the_same_embeddings_and_a_reranker_gives_none() -> Result<()> {
    let (case, files) = open("sentence-transformers/all-mpnet-base-v2")?;
    let texts: Vec<String> = case.fact("texts");
    case.expect("embeddings", &SentenceEncoder::load(&files)?.encode(&texts)?);
    assert_refused(SentenceEncoder::load(&Pretrained::open(RERANKER)?), "rushlight classify");
    Ok(())
}

#[test]
#[ignore = "needs RUSHLIGHT_REFERENCES and the hub"]
fn image_models_see_the_same_in_a_photo() -> Result<()> {
    for name in ["google/vit-base-patch16-224", "microsoft/resnet-50"] {
        let (case, files) = open(name)?;
        let photos = [case.tensors["image"].clone()];
        let found = ImageClassifier::load(&files)?.classify(&photos)?.remove(0);
        case.expect("logits", &Tensor::from_slice(&found.logits, [found.logits.len()])?);
        expect_best(&case, &found);
    }
    let (case, files) = open("facebook/dinov2-small")?;
    let photos = [case.tensors["image"].clone()];
    case.expect("embeddings", &ImageEncoder::load(&files)?.encode(&photos)?);
    Ok(())
}
