//! T5, BART and Whisper: the cache against whole passes, training, and what they refuse.

use rushlight_models::{EncoderDecoder, GenerateOptions, Predictor};

use super::*;

pub const NAMES: [&str; 3] = ["t5", "bart", "whisper"];

pub fn small(architecture: &str) -> Result<EncoderDecoder> {
    let config = json!({
        "model_type": architecture, "vocab_size": 40, "d_model": 16, "init_std": 0.4,
        "d_kv": 4, "d_ff": 16, "num_layers": 2, "num_heads": 2, "dropout_rate": 0.01,
        "encoder_layers": 1, "encoder_ffn_dim": 16, "encoder_attention_heads": 2, "dropout": 0.01,
        "decoder_layers": 2, "decoder_ffn_dim": 16, "decoder_attention_heads": 4,
        "decoder_layerdrop": 0.01, "max_position_embeddings": 16, "max_target_positions": 16,
        "num_mel_bins": 4, "max_source_positions": 5, "pad_token_id": 0, "decoder_start_token_id": 2,
    });
    manual_seed(2)?;
    let model = EncoderDecoder::from_config(&config.to_string())?;
    model.eval().map(|()| model)
}

pub fn source(architecture: &str) -> Result<Tensor> {
    if architecture == "whisper" { Tensor::randn([2, 4, 10]) } else { Ok(ids()) }
}

#[test]
fn a_session_decodes_each_batch_as_whole_passes_do() -> Result<()> {
    for name in NAMES {
        let (model, usual) = (small(name)?, GenerateOptions::default().max_tokens(6));
        for options in
            [usual.clone(), usual.clone().beams(3), usual.temperature(1.0).samples(2).seed(3)]
        {
            let mut session = model.session(&options);
            for source in [source(name)?, source(name)?.flip(0)?] {
                let mut uncached = |sequences: &[Vec<u32>]| {
                    let ids = Tensor::from_slice(
                        &sequences.concat(),
                        [sequences.len(), sequences[0].len()],
                    )?;
                    let sources = source.repeat_interleave(sequences.len() / 2, 0)?;
                    model.forward(&sources, &ids, None)?.select(1, -1)
                };
                let prompts = session.read(&source, None)?;
                let expected = uncached.generate(&prompts, &options)?;
                assert_eq!(session.generate(&prompts, &options)?, expected, "{name} {options:?}");
            }
        }
    }
    Ok(())
}

#[test]
fn a_session_reads_batches_of_any_shape_with_and_without_padding() -> Result<()> {
    let batches = [
        vec![vec![3, 4, 5], vec![6, 7, 8]],
        vec![vec![3, 4, 5], vec![9]],
        vec![vec![3, 4], vec![6, 7]],
        vec![vec![5], vec![6, 7, 8, 9], vec![4, 4]],
        vec![vec![8, 3]],
    ];
    for name in ["t5", "bart"] {
        let model = small(name)?;
        for beams in [1, 2] {
            let options = GenerateOptions::default().max_tokens(4).beams(beams);
            let mut session = model.session(&options);
            for sources in &batches {
                let prompts = session.read_tokens(sources)?;
                let alone = sources.iter().map(|source| model.generate(&[source], &options));
                let expected = alone.collect::<Result<Vec<_>>>()?.concat();
                assert_eq!(session.generate(&prompts, &options)?, expected, "{name} {sources:?}");
            }
        }
    }
    Ok(())
}

#[test]
fn each_learns_in_a_compiled_step_and_loads_in_any_dtype() -> Result<()> {
    for name in NAMES {
        let (model, source, folder) = (small(name)?, source(name)?, tempfile::tempdir()?);
        model.train()?;
        let optimizer = optim::AdamW::new(model.parameters(), 0.03)?;
        let step = compile(|source: &Tensor, labels: &Tensor| {
            let loss = model.loss(source, labels, None)?;
            optimizer.step(loss.backward()?).map(|()| loss)
        });
        let losses = (0..25).map(|_| step.call((&source, &ids()))?.item::<f32>());
        let losses = losses.collect::<Result<Vec<_>>>()?;
        assert!(losses[24] < losses[0] / 3.0, "{name}: {losses:?}");

        model.eval()?;
        model.save_pretrained(&folder)?;
        let half = EncoderDecoder::load_as(&Pretrained::open(&folder)?, DType::BF16)?;
        let logits = half.forward(&source, &ids(), None)?;
        assert_eq!(logits.dtype(), DType::BF16);
        assert_within(0.1, &logits.to(DType::F32)?, &model.forward(&source, &ids(), None)?, name);
        let options = half.generate_options().max_tokens(2);
        let mut session = half.session(&options);
        let prompts = session.read(&source, None)?;
        assert_eq!(session.generate(&prompts, &options)?[1].tokens.len(), 2);
    }
    Ok(())
}

#[test]
fn what_does_not_fit_is_refused() -> Result<()> {
    let (bart, whisper, options) = (small("bart")?, small("whisper")?, GenerateOptions::default());
    assert_refused(
        bart.generate(&[[1; 17]], &options),
        "17 tokens are past the model's context of 16",
    );
    assert_refused(bart.generate(&[[40]], &options), "token 40 is outside a vocabulary of 40");
    assert_refused(bart.generate(&[[0; 0]], &options), "a source has no tokens");
    assert_refused(bart.forward(&ids(), &tensor![[1i64]], None), "as [2, positions]");
    assert_refused(bart.session(&options).generate(&[[2]], &options), "has read no source");
    assert_refused(whisper.generate(&[[1]], &options), "Whisper reads sound");
    assert_refused(whisper.encode(&Tensor::zeros([1, 4, 9])?, None), "[batch, 4, 10]");
    assert_refused(EncoderDecoder::from_config(r#"{"model_type": "marian"}"#), "ONNX");
    Ok(())
}
