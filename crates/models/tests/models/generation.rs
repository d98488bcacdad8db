//! The cache against whole passes, and the samplers and beams against their definitions.

use rushlight_models::{Completion, Finish, GenerateOptions, Predictor, Session};

use super::*;

fn options(max_tokens: usize) -> GenerateOptions {
    GenerateOptions::default().max_tokens(max_tokens)
}

/// A predictor with no cache and no padding: each sequence goes through the model alone.
pub fn uncached(model: &LanguageModel) -> impl Predictor {
    |sequences: &[Vec<u32>]| {
        let last = |sequence: &Vec<u32>| {
            let ids: Vec<_> = sequence.iter().map(|&id| i64::from(id)).collect();
            model.forward(&Tensor::from_slice(&ids, (1, ids.len()))?)?.select(1, -1)
        };
        Tensor::cat(&sequences.iter().map(last).collect::<Result<Vec<_>>>()?, 0)
    }
}

/// A predictor whose probabilities depend only on the last token, which picks a row.
fn chain<const N: usize>(table: &[[f32; N]]) -> impl Predictor {
    |sequences: &[Vec<u32>]| {
        let rows = sequences.iter().map(|row| table[row[row.len() - 1] as usize % table.len()]);
        Ok(Tensor::from_slice(&Vec::from_iter(rows.flatten()), [sequences.len(), N])?.log())
    }
}

fn tokens(completions: Vec<Completion>) -> Vec<Vec<u32>> {
    completions.into_iter().map(|completion| completion.tokens).collect()
}

#[test]
fn a_padded_batch_decodes_by_one_plan_as_each_prompt_does_alone() -> Result<()> {
    let prompts = [vec![1, 2, 3, 4, 5], vec![6], vec![7, 8]];
    for architecture in ARCHITECTURES {
        let model = random(&config(architecture))?;
        let usual = options(6).stop_tokens(&[11, 20]);
        for options in
            [usual.clone(), usual.clone().beams(3), usual.temperature(1.0).samples(2).seed(3)]
        {
            let mut session = model.session(&prompts, &options);
            let expected = uncached(&model).generate(&prompts, &options)?;
            assert_eq!(
                session.generate(&prompts, &options)?,
                expected,
                "{architecture} {options:?}"
            );
            assert_eq!(session.plan_count(), 1);
        }
    }
    Ok(())
}

#[test]
fn a_long_prompt_and_its_continuation_take_one_plan_each() -> Result<()> {
    let (model, options) = (random(&config("mistral"))?, options(3));
    let prompts = [Vec::from_iter((0..530).map(|at| at * at % 37))];
    let mut session = model.session(&prompts, &options);
    assert_eq!(
        session.generate(&prompts, &options)?,
        uncached(&model).generate(&prompts, &options)?
    );
    assert_eq!(session.plan_count(), 2);
    Ok(())
}

#[test]
fn a_session_is_right_whatever_it_saw_before() -> Result<()> {
    let long: Vec<u32> = (0..530).map(|at| at * at % 37).collect();
    let calls = [
        vec![vec![1, 2, 3]],
        vec![vec![1, 2, 3]],
        vec![vec![1, 2, 3, 4, 5, 6]],
        vec![vec![1, 2, 9]],
        vec![vec![1, 2, 9, 4], vec![1, 2, 9, 5]],
        vec![vec![1, 2, 9, 5, 6], vec![1, 2, 9, 4, 7]],
        vec![vec![8], vec![1, 2, 9, 5, 6, 7]],
        vec![long[..520].into()],
        vec![long],
    ];
    for architecture in ["gpt2", "gpt_oss"] {
        let model = random(&config(architecture))?;
        let mut session = Session::new(&model, 4);
        for (number, sequences) in calls.iter().enumerate() {
            let expected = uncached(&model).predict(sequences)?;
            assert_same(
                &session.predict(sequences)?,
                &expected,
                &format!("{architecture} {number}"),
            );
        }
    }
    Ok(())
}

#[test]
fn the_context_bounds_prompts_and_completions() -> Result<()> {
    let mut short = config("gpt2");
    short["max_position_embeddings"] = json!(8);
    let model = random(&short)?;
    let filled = model.generate(&[[1; 5]], &options(usize::MAX))?.remove(0);
    assert_eq!((filled.tokens.len(), filled.finish), (3, Finish::Context));
    assert_eq!(model.generate(&[[1; 5]], &options(3))?[0].finish, Finish::Length);
    assert_eq!(tokens(model.generate(&[[1]], &options(0).beams(2))?), [[0; 0]]);
    assert_refused(
        model.generate(&[[1; 9]], &options(1)),
        "9 tokens, which leaves no room in the model's context of 8",
    );
    assert_refused(model.forward(&Tensor::full([1, 9], 0)?), "context of 8");
    assert_refused(model.generate(&[[0; 0]], &options(1)), "a prompt has no tokens");
    assert_refused(model.generate(&[[40]], &options(1)), "token 40 is outside a vocabulary of 40");
    Ok(())
}

#[test]
fn draws_follow_the_filtered_distribution() -> Result<()> {
    let table = [[0.1, 0.4, 0.05, 0.25, 0.1, 0.1]];
    let squared = table[0].map(|p| p * p);
    let drawing = options(1).temperature(1.0).samples(4000).seed(0);
    for (options, weights) in [
        (drawing.clone(), table[0]),
        (drawing.clone().temperature(0.5), squared),
        (drawing.clone().top_k(2), [0.0, 0.4, 0.0, 0.25, 0.0, 0.0]),
        (drawing.clone().top_k(3), [0.1, 0.4, 0.0, 0.25, 0.1, 0.1]),
        (drawing.clone().top_p(0.5), [0.0, 0.4, 0.0, 0.25, 0.0, 0.0]),
        (drawing.clone().top_p(0.0), [0.0, 1.0, 0.0, 0.0, 0.0, 0.0]),
        // Top-p sees what the temperature and top-k have left.
        (drawing.clone().top_p(0.6).temperature(0.5), [0.0, 1.0, 0.0, 0.0, 0.0, 0.0]),
        (drawing.clone().top_p(0.6).top_k(2), [0.0, 1.0, 0.0, 0.0, 0.0, 0.0]),
        // The prompt's token has a negative logit, which is doubled once however often it occurs.
        (drawing.clone().repetition_penalty(2.0), [0.1, 0.16, 0.05, 0.25, 0.1, 0.1]),
    ] {
        let drawn = tokens(chain(&table).generate(&[[1, 1]], &options)?).concat();
        for (token, weight) in (0..).zip(weights) {
            let share = drawn.iter().filter(|&&draw| draw == token).count() as f32 / 4000.0;
            let expected = weight / weights.iter().sum::<f32>();
            let close = (share - expected).abs() < 0.03 && (share == 0.0) == (expected == 0.0);
            assert!(close, "token {token}: {share}, not {expected}, with {options:?}");
        }
    }
    Ok(())
}

#[test]
fn a_seed_repeats_the_draws() -> Result<()> {
    let draw =
        |seed| chain(&[[0.25; 4]]).generate(&[[0]], &options(20).temperature(1.0).seed(seed));
    assert_eq!(draw(7)?, draw(7)?);
    assert_ne!(draw(7)?, draw(8)?);
    Ok(())
}

#[test]
fn each_completion_streams_until_its_own_stop_token() -> Result<()> {
    let counting = [[0.0, 1.0, 0.0, 0.0], [0.0, 0.0, 1.0, 0.0], [0.0, 0.0, 0.0, 1.0], [0.25; 4]];
    let mut seen = Vec::new();
    let note = |number, token| {
        seen.push((number, token));
        Ok(())
    };
    let completions =
        chain(&counting).stream(&[[0], [2], [1]], &options(9).stop_tokens(&[3]), note)?;
    assert_eq!(seen, [(0, 1), (2, 2), (0, 2)]);
    assert_eq!(completions[0].content(), [1, 2]);
    assert_eq!(tokens(completions), [vec![1, 2, 3], vec![3], vec![2, 3]]);
    Ok(())
}

#[test]
fn beams_find_what_greed_misses_and_keep_finished_ones_in_the_contest() -> Result<()> {
    // 3 stops. The totals are 0.35 for [3], 0.25 · 0.98 for [2, 3], and at most 0.16 after 1.
    let table = [[0.0, 0.4, 0.25, 0.35], [0.3, 0.4, 0.3, 0.0], [0.01, 0.01, 0.0, 0.98], [0.25; 4]];
    let search =
        |options: GenerateOptions| chain(&table).generate(&[[0]], &options.stop_tokens(&[3]));
    assert_eq!(tokens(search(options(2))?), [[1, 1]]);
    assert_eq!(tokens(search(options(2).beams(2).samples(2))?), [[2, 3], [1, 1]]);
    assert_eq!(
        tokens(search(options(2).beams(2).samples(2).length_penalty(0.0))?),
        [vec![3], vec![2, 3]]
    );
    Ok(())
}

#[test]
fn senseless_options_and_logits_are_refused() {
    let run = |options: GenerateOptions| chain(&[[0.5; 2]]).generate(&[[0]], &options);
    assert_refused(run(options(1).temperature(f64::NAN)), "temperature must be 0 or more");
    assert_refused(run(options(1).top_p(1.5)), "top-p must be 0 to 1");
    assert_refused(run(options(1).repetition_penalty(0.0)), "must be positive");
    assert_refused(run(options(1).beams(0)), "1 to 4096 beams");
    assert_refused(run(options(1).beams(2).samples(3)), "2 beams cannot give 3 samples");
    assert_refused(run(options(1).beams(3).samples(3)), "only 2 can be made");
    for options in [options(1), options(1).temperature(1.0), options(1).beams(2)] {
        assert_refused(chain(&[[0.5, f32::NAN, 0.7]]).generate(&[[0]], &options), "a logit of NaN");
    }
}
