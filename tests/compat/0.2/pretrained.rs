//! The models that release 0.2 saved, each small and random, and what is new in generation.

use rushlight::prelude::*;
use rushlight_models::*;

use super::support::{close, file, recorded, wave};

fn open(name: &str) -> Result<Pretrained> {
    Pretrained::open(file("models").join(name))
}

fn numbers<T: rushlight::IntoElement>(values: &[T]) -> Result<Tensor> {
    Tensor::from_slice(values, values.len())
}

#[test]
fn a_gguf_file_runs_and_is_written_again() -> Result<()> {
    let files = open("llama.gguf")?;
    let (model, tokenizer) = (LanguageModel::load(&files)?, Tokenizer::load(&files)?);
    assert_eq!(tokenizer.encode("abcab")?, [3, 2, 3]);
    // Products round their inputs to 8 bits, in ways that differ by processor.
    let stored = rushlight::io::load_tensor(file("models/llama-logits.npy"))?;
    let check = |model: &LanguageModel| -> Result<()> {
        let gap = (model.forward(&tensor![[3, 2, 3]])? - &stored).abs().max()?;
        assert!((gap / stored.abs().max()?).item::<f32>()? < 0.05);
        Ok(())
    };
    check(&model)?;

    let folder = tempfile::tempdir()?;
    let path = folder.path().join("again.gguf");
    model.quantize(Quantization::Q8_0)?;
    model.save_gguf(&path, &tokenizer)?;
    check(&LanguageModel::load_quantized(&Pretrained::open(&path)?, "q8_0".parse()?)?)
}

#[test]
fn generation_is_steered() -> Result<()> {
    let mut model = |rows: &[Vec<u32>]| tensor![[0.0, 1.0, 2.0, 3.0]].expand([rows.len(), 4]);
    let mut tokens = |options: GenerateOptions| -> Result<Vec<u32>> {
        Ok(model.generate(&[[0]], &options.max_tokens(3))?.remove(0).tokens)
    };
    let plain = GenerateOptions::default;
    assert_eq!(tokens(plain().suppress_tokens(&[3]))?, [2, 2, 2]);
    assert_eq!(tokens(plain().no_repeat_ngram_size(1))?, [3, 2, 1]);
    assert_eq!(tokens(plain().bad_words(&[vec![3, 3]]))?, [3, 2, 3]);
    assert_eq!(tokens(plain().stop_tokens(&[3]).min_tokens(1))?, [2, 3]);
    assert_eq!(tokens(plain().temperature(1.0).min_p(0.9))?, [3, 3, 3]);
    let favour_one = plain().process_logits(|_, _, scores| Ok(scores[1] = 9.0));
    assert_eq!(tokens(favour_one)?, [1, 1, 1]);

    let spell = |tokens: &[u32]| Ok(tokens.iter().map(u32::to_string).collect::<String>());
    let stopped = model.generate(&[[0]], &plain().stop_strings(&["33"], spell).logprobs(1))?;
    assert_eq!((stopped[0].tokens.len(), stopped[0].finish), (2, Finish::StopString));
    close(&Tensor::new(stopped[0].logprobs[0].chosen), &[-0.4402]);
    Ok(())
}

#[test]
fn a_chat_template_takes_tools_and_variables() -> Result<()> {
    let tokenizer = Tokenizer::load(&open("llama.gguf")?)?;
    let tools = r#"[{"type": "function", "function": {"name": "time"}}]"#;
    let options = ChatOptions::default().tools(tools).variable("mood", r#""calm""#);
    let messages = [Message::from_json(r#"{"role": "user", "content": "ab"}"#)?];
    assert_eq!(tokenizer.apply_chat_template_with(&messages, &options)?, "calm time ab");
    Ok(())
}

#[test]
fn a_text_classifier_and_its_adapter() -> Result<()> {
    let files = open("classifier")?;
    let found = TextClassifier::load(&files)?.classify_pairs(&[("a cat", "sat")])?.remove(0);
    assert!(["bad", "good"].contains(&found.label.as_str()));
    recorded("classifier", &numbers(&found.logits)?);

    let batch =
        Tokenizer::load(&files)?.encode_batch(&["a cat", "sat"], EncodeOptions::default())?;
    close(&batch.attention_mask.sum(1)?, &[4.0, 3.0]);
    let mut model = BertForTask::load(&files)?;
    assert_eq!(model.task(), Task::SequenceClassification);
    Lora::load(&mut model, &open("adapter")?)?;
    let logits = model.forward_with(&batch.input_ids, Some(&batch.attention_mask), None)?;
    recorded("adapted loss", &model.loss(&logits, &tensor![0, 1])?);
    Ok(())
}

#[test]
fn a_sentence_encoder() -> Result<()> {
    recorded("sentence", &SentenceEncoder::load(&open("sentences")?)?.encode(&["a cat"])?);
    Ok(())
}

#[test]
fn image_models() -> Result<()> {
    let photo = [data::image::read_bytes(file("data/pictures/light/0.png"))?];
    let found = ImageClassifier::load(&open("vit")?)?.classify(&photo)?;
    recorded("vit", &numbers(&found[0].logits)?);
    recorded("clip image", &ImageEncoder::load(&open("clip")?)?.encode(&photo)?);
    let clip = Clip::load(&open("clip")?)?;
    recorded("clip text", &clip.text_features(&tensor![[2, 5, 3]], None)?);
    Ok(())
}

#[test]
fn an_encoder_decoder() -> Result<()> {
    let model = EncoderDecoder::load(&open("t5")?)?;
    recorded("t5 loss", &model.loss(&tensor![[3, 4, 5]], &tensor![[6, 1]], None)?);
    let options = model.generate_options().max_tokens(4).beams(2);
    recorded("t5 tokens", &numbers(&model.generate(&[[3, 4, 5]], &options)?[0].tokens)?);
    Ok(())
}

#[test]
fn speech() -> Result<()> {
    let whisper = Transcriber::load(&open("whisper")?)?;
    let audio = Audio::read(file("data/tone.wav"))?;
    assert_eq!((audio.rate(), audio.seconds()), (1000, 0.5));
    recorded("mel", &whisper.features(&audio)?.mean(1)?);
    let logits = whisper.model.forward(&wave(&[1, 4, 10])?, &tensor![[2]], None)?;
    recorded("whisper", &logits);
    let options = TranscribeOptions::default().language("english");
    let transcript = whisper.transcribe(&audio, &options)?;
    recorded("whisper tokens", &numbers(&transcript.segments[0].tokens)?);
    Ok(())
}
