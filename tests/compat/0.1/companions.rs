//! `rushlight-models` and `rushlight-onnx`.

use rushlight::prelude::*;
use rushlight_models::{Bert, Finish, ForwardOptions, GenerateOptions, LanguageModel, Lora};
use rushlight_models::{LoraOptions, Message, Predictor, Pretrained, Tokenizer};
use rushlight_onnx::{Dimension, ElementType, ExportOptions, Model, Value};

use crate::support::{close, file};

#[test]
fn a_language_model_writes_and_is_tuned() -> Result<()> {
    let files = Pretrained::open(file("llama"))?;
    let (mut model, tokenizer) = (LanguageModel::load(&files)?, Tokenizer::load(&files)?);
    let prompts = [tokenizer.encode_chat(&[Message::new("user", "cab")], true)?];
    assert_eq!(tokenizer.decode(&prompts[0])?, "cab|");
    let (options, mut streamed) = (model.generate_options().max_tokens(4), Vec::new());
    let mut session = model.session(&prompts, &options);
    session.stream(&prompts, &options, |_, token| Ok(streamed.push(token)))?;
    let whole = model.generate(&prompts, &options)?.remove(0);
    assert_eq!((whole.content(), whole.finish), (&streamed[..], Finish::Length));
    let drawn = options.temperature(0.8).top_k(5).top_p(0.9).samples(2).seed(1);
    assert_eq!(model.generate(&prompts, &drawn)?, model.generate(&prompts, &drawn)?);

    let ids = tensor![[2, 0, 1, 15]];
    let masked = ForwardOptions::default().attention_mask(&ids.ones_like());
    close(&model.forward_with(&ids, masked)?, &model.forward(&ids)?.to_vec()?);
    let lora = Lora::new(&mut model, LoraOptions::default().rank(2).target_modules(&["v_proj"]))?;
    let before = model.loss(&ids, &ids)?;
    optim::SGD::new(lora.parameters(), 1e-3)?.step(before.backward()?)?;
    lora.merge(&mut model)?;
    assert!(model.loss(&ids, &ids)?.item::<f32>()? < before.item::<f32>()?);
    Ok(())
}

struct Counting;

impl Predictor for Counting {
    fn predict(&mut self, sequences: &[Vec<u32>]) -> Result<Tensor> {
        let next = Vec::from_iter(sequences.iter().map(|it| i64::from(it[it.len() - 1] + 1) % 5));
        Tensor::from_slice(&next, next.len())?.one_hot(5)?.to(DType::F32)
    }
}

#[test]
fn other_models() -> Result<()> {
    let options = GenerateOptions::default().stop_tokens(&[4]);
    assert_eq!(Counting.generate(&[[1]], &options)?[0].tokens, [2, 3, 4]);
    let bert = Bert::from_config(
        r#"{"model_type": "bert", "vocab_size": 9, "hidden_size": 8, "num_hidden_layers": 1,
            "num_attention_heads": 2, "intermediate_size": 8, "max_position_embeddings": 8}"#,
    )?;
    assert_eq!(bert.forward_with(&tensor![[1, 2, 3]], None, None)?.shape(), [1, 3, 8]);
    Ok(())
}

#[test]
fn a_model_goes_through_onnx_and_still_has_gradients() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let (path, layer) = (folder.path().join("linear.onnx"), nn::Linear::new(4, 2)?);
    let options = ExportOptions::default().inputs(["x"]).outputs(["y"]).dynamic("x", 0, "n");
    let forward = |x: &Tensor| layer.forward(x);
    rushlight_onnx::export(&path, &layer, forward, &Tensor::zeros([1, 4])?, options.opset(18))?;

    let model = Model::from_bytes(std::fs::read(&path)?)?;
    let (port, x) = (&model.inputs()[0], Tensor::randn([3, 4])?);
    assert_eq!((port.name(), port.element_type()), ("x", Some(ElementType::from(DType::F32))));
    assert_eq!(port.shape(), Some(&[Dimension::Named("n".into()), Dimension::Fixed(4)][..]));
    let value = port.decode(port.encode(&Value::from(&x))?)?;
    close(model.run(&[value])?[0].tensor()?, &layer.forward(&x)?.to_vec()?);
    let gradients = model.call(&[x])?[0].sum(..)?.backward()?;
    assert!(model.parameters().iter().all(|parameter| gradients.get(parameter).is_some()));
    Ok(())
}
