//! What steers generation: a model's own settings, stop strings, hooks and log-probabilities.

use std::fs;

use rushlight_models::{Finish, GenerateOptions, Predictor};

use super::*;

/// A predictor that counts up to 9, and starts again.
fn counter() -> impl Predictor {
    |sequences: &[Vec<u32>]| {
        let next: Vec<_> = sequences.iter().map(|row| (row[row.len() - 1] + 1) % 10).collect();
        Tensor::from_slice(&next, next.len())?.one_hot(10)?.try_mul(5.0)
    }
}

/// Each token is its digit twice.
fn doubled(tokens: &[u32]) -> Result<String> {
    Ok(tokens.iter().map(|token| token.to_string().repeat(2)).collect())
}

#[test]
fn without_a_file_of_their_own_the_settings_come_from_the_configuration() -> Result<()> {
    let (folder, mut settings) = (tempfile::tempdir()?, config("gpt2"));
    let plain = random(&settings)?;
    plain.save_pretrained(&folder)?;
    settings["repetition_penalty"] = json!(1.5);
    settings["max_new_tokens"] = json!(20);
    fs::write(folder.path().join("config.json"), settings.to_string())?;
    let written = |folder: &Path| {
        let model = load(folder)?;
        model.generate(&[[1, 2]], &model.generate_options().default_max_tokens(30))
    };
    let expected = |options: GenerateOptions| plain.generate(&[[1, 2]], &options);
    assert_eq!(written(folder.path())?, expected(GenerateOptions::default().max_tokens(30))?);

    fs::remove_file(folder.path().join("generation_config.json"))?;
    let penalised = expected(GenerateOptions::default().max_tokens(20).repetition_penalty(1.5))?;
    assert_eq!(written(folder.path())?, penalised);
    assert_ne!(expected(GenerateOptions::default().max_tokens(20))?, penalised);
    load(&folder)?.save_pretrained(folder.path().join("again"))?;
    assert_eq!(written(&folder.path().join("again"))?, penalised);
    Ok(())
}

#[test]
fn a_setting_that_is_not_followed_stops_generation_and_not_loading() -> Result<()> {
    for (key, value) in [
        ("guidance_scale", json!(2)),
        ("num_beam_groups", json!(2)),
        ("force_words_ids", json!([[1]])),
        ("encoder_repetition_penalty", json!(-1)),
        ("stop_strings", json!("no tokenizer")),
        ("max_length", json!(2)),
    ] {
        let mut settings = config("llama");
        settings[key] = value;
        let model = random(&settings)?;
        assert_refused(model.generate(&[[1, 2]], &model.generate_options()), &format!("`{key}`"));
        assert_eq!(model.generate(&[[1]], &GenerateOptions::default().max_tokens(1))?.len(), 1);
    }
    Ok(())
}

#[test]
fn a_stop_string_ends_at_the_token_that_completes_it() -> Result<()> {
    for beams in [1, 2] {
        for (stop, expected) in [
            ("34", &[3, 4][..]),
            ("4455", &[3, 4, 5]),
            ("23", &[3]),
            ("11", &[3, 4, 5, 6, 7, 8, 9, 0, 1]),
        ] {
            let options = GenerateOptions::default().max_tokens(9).beams(beams);
            let options = options.length_penalty(0.0).stop_strings(&["x", stop], doubled);
            let completion = counter().generate(&[[1, 2]], &options)?.remove(0);
            assert_eq!((completion.content(), completion.finish), (expected, Finish::StopString));
        }
    }
    let empty = GenerateOptions::default().stop_strings(&[""], doubled);
    assert_refused(counter().generate(&[[1]], &empty), "a stop string is empty");
    Ok(())
}

#[cfg(feature = "tokenizer")]
#[test]
fn a_stream_holds_back_what_may_start_a_stop_string() -> Result<()> {
    let options = GenerateOptions::default().stop_strings(&["1224", "34"], doubled);
    for (tokens, expected) in [(&[1, 2, 3, 4, 5][..], "1||1223|||"), (&[1, 2], "1||122")] {
        let mut stream = rushlight_models::TextStream::new(&doubled, &[0])?.until(&options);
        let mut pieces =
            tokens.iter().map(|&token| stream.push(token)).collect::<Result<Vec<_>>>()?;
        pieces.push(stream.finish()?);
        assert_eq!(pieces.join("|"), expected);
    }
    Ok(())
}

#[test]
fn log_probabilities_are_the_models_own() -> Result<()> {
    let model = random(&config("llama"))?;
    let usual = GenerateOptions::default().max_tokens(4).repetition_penalty(2.0).logprobs(2);
    for options in [usual.clone(), usual.clone().beams(3), usual.temperature(2.0).samples(2)] {
        for completion in model.generate(&[[1]], &options)? {
            let ids = Tensor::from_slice(&[&[1], &completion.tokens[..3]].concat(), [1, 4])?;
            let expected = model.forward(&ids)?.select(0, 0)?.log_softmax(1)?;
            let steps = &completion.logprobs;
            let chosen = Vec::from_iter(steps.iter().map(|step| step.chosen));
            let index = Tensor::from_slice(&completion.tokens, [4, 1])?;
            assert_same(
                &Tensor::from_slice(&chosen, [4, 1])?,
                &expected.gather(1, &index)?,
                "chosen",
            );
            let (tokens, values): (Vec<_>, Vec<_>) =
                steps.iter().flat_map(|step| step.top.clone()).unzip();
            let (best, places) = expected.topk(2, 1)?;
            assert_same(&Tensor::from_slice(&values, [4, 2])?, &best, "the likeliest");
            assert!(Tensor::from_slice(&tokens, [4, 2])?.equal(&places)?);
        }
    }
    Ok(())
}

#[test]
fn a_hook_binds_every_kind_of_search_and_knows_its_prompt() -> Result<()> {
    let usual =
        GenerateOptions::default().max_tokens(3).seed(1).process_logits(|prompt, new, scores| {
            let allowed = [2 * new.len() + prompt, 9];
            (0..scores.len())
                .filter(|token| !allowed.contains(token))
                .for_each(|token| scores[token] = f32::NEG_INFINITY);
            Ok(())
        });
    let (drawn, searched) = (usual.clone().temperature(9.0), usual.clone().beams(4));
    for options in [drawn.clone().samples(3), searched.samples(3), drawn.beams(4).samples(3)] {
        let completions = counter().generate(&[vec![1], vec![5, 6]], &options)?;
        assert_eq!(completions.len(), 6);
        for (number, completion) in (0..).zip(completions) {
            let is_allowed =
                |(step, &token): (u32, &u32)| token == 2 * step + number / 3 || token == 9;
            assert!((0..).zip(&completion.tokens).all(is_allowed), "{options:?}");
        }
    }
    let silenced = usual.suppress_tokens(&[0, 9]);
    for options in [silenced.clone(), silenced.beams(2)] {
        assert_refused(counter().generate(&[[1]], &options), "ban every token");
    }
    Ok(())
}

#[test]
fn beams_with_a_temperature_are_drawn() -> Result<()> {
    let search = |temperature, seed| {
        let options = GenerateOptions::default().max_tokens(6).beams(2);
        counter().generate(&[[0]], &options.temperature(temperature).seed(seed))
    };
    assert_eq!(search(0.01, 1)?, search(0.0, 1)?);
    assert_eq!(search(50.0, 1)?, search(50.0, 1)?);
    assert_ne!(search(50.0, 1)?, search(50.0, 2)?);
    Ok(())
}

#[test]
fn a_key_may_have_its_other_name() -> Result<()> {
    let [own, other] = ["n_embd", "hidden_size"]
        .map(|key| random(&json!({"model_type": "gpt2", key: 24, "n_layer": 1, "vocab_size": 40})));
    assert_same(&other?.forward(&ids())?, &own?.forward(&ids())?, "logits");
    Ok(())
}

#[test]
fn a_context_is_the_architectures_own_and_grows_with_its_scaling() -> Result<()> {
    let mut settings = config("qwen2");
    settings.as_object_mut().unwrap().remove("max_position_embeddings");
    assert_eq!(random(&settings)?.context(), 32_768);
    settings["max_position_embeddings"] = json!(64);
    settings["rope_scaling"] = json!({"type": "yarn", "factor": 4});
    let model = random(&settings)?;
    assert_eq!(
        model.generate(&[[1; 99]], &model.generate_options().max_tokens(1))?[0].finish,
        Finish::Length
    );
    Ok(())
}

#[cfg(feature = "chat")]
#[test]
fn tools_and_their_results_stay_text() -> Result<()> {
    use rushlight_models::{ChatOptions, Message};

    let tokenizer = text::with_template(
        "{{ tools | tojson(ensure_ascii=True) }}{{ messages[0].name }}{{ eos_token }}",
    )?;
    let turns = [Message::from_json(r#"{"role": "tool", "name": "<s>"}"#)?];
    let options = ChatOptions::default().tools(r#"[{"</s>": "<s>"}]"#);
    let end = tokenizer.token_id("</s>");
    let expected: Vec<_> = r#"[{"</s>": "<s>"}]<s>"#.bytes().map(u32::from).chain(end).collect();
    assert_eq!(tokenizer.encode_chat_with(&turns, &options)?, expected);
    assert_refused(tokenizer.encode_chat_with(&turns, &options.tools("{}")), "must be an array");
    assert_refused(Message::from_json(r#"{"content": "a"}"#), "`role` is not set");
    Ok(())
}

#[cfg(feature = "chat")]
#[test]
fn tools_choose_the_template_that_a_model_has_for_them() -> Result<()> {
    use rushlight_models::{ChatOptions, Tokenizer};

    let folder = tempfile::tempdir()?;
    let load = || Tokenizer::load(&Pretrained::open(&folder)?);
    let texts = |tokenizer: &Tokenizer| {
        let choices = [ChatOptions::default(), ChatOptions::default().tools("[]")];
        let text = |options| tokenizer.apply_chat_template_with(&[], options);
        choices.iter().map(text).collect::<Result<Vec<_>>>()
    };
    text::with_template("plain")?.save_pretrained(&folder)?;
    assert_eq!(texts(&load()?)?, ["plain", "plain"]);

    let settings = json!({
        "image_token": "<s>",
        "chat_template": [
            {"name": "tool_use", "template": "{{ tools }}"},
            {"name": "default", "template": "{{ image_token }}"},
        ],
    });
    fs::write(folder.path().join("tokenizer_config.json"), settings.to_string())?;
    assert_eq!(texts(&load()?)?, ["<s>", "[]"]);
    load()?.save_pretrained(&folder)?;
    assert_eq!(texts(&load()?)?, ["<s>", "[]"]);

    fs::write(folder.path().join("chat_template.jinja"), "file")?;
    assert_eq!(texts(&load()?)?, ["file", "file"]);
    fs::create_dir(folder.path().join("additional_chat_templates"))?;
    fs::write(folder.path().join("additional_chat_templates/tool_use.jinja"), "tools")?;
    assert_eq!(texts(&load()?)?, ["file", "tools"]);
    Ok(())
}
