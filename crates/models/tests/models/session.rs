//! A session that is kept while its model changes.

use rushlight_models::{Lora, LoraOptions, Predictor, Session};

use super::*;

/// Has `session` read one more token, and holds it to the model's own logits.
#[track_caller]
fn assert_follows(session: &mut Session, model: &LanguageModel, tokens: &mut Vec<u32>, what: &str) {
    tokens.push(tokens.len() as u32);
    let all = model.forward(&Tensor::from_slice(tokens, [1, tokens.len()]).unwrap()).unwrap();
    let found = session.predict(std::slice::from_ref(tokens)).unwrap();
    assert_same(&found, &all.select(1, -1).unwrap(), what);
}

#[test]
fn it_follows_training_loading_and_loras() -> Result<()> {
    let (mut model, mut tokens) = (random(&config("llama"))?, vec![3, 1, 4]);
    let (mut session, start) = (Session::new(&model, 32), model.state_dict());
    assert_follows(&mut session, &model, &mut tokens, "at first");
    assert_follows(&mut session, &model, &mut tokens, "with nothing changed");
    assert_eq!(session.plan_count(), 1);

    optim::SGD::new(model.parameters(), 0.5)?.step(model.loss(&ids(), &ids())?.backward()?)?;
    assert_follows(&mut session, &model, &mut tokens, "after a step");
    model.load_state_dict(&start)?;
    assert_follows(&mut session, &model, &mut tokens, "after loading");

    let base = model.clone();
    let mut of_base = Session::new(&base, 32);
    let lora = Lora::new(&mut model, LoraOptions::default())?;
    assert_follows(&mut session, &model, &mut tokens, "with a new LoRA");
    lora::train(&model, &lora)?;
    assert_follows(&mut session, &model, &mut tokens, "after compiled steps");
    assert_follows(&mut of_base, &base, &mut tokens.clone(), "on a clone without the LoRA");
    lora.merge(&mut model)?;
    assert_follows(&mut session, &model, &mut tokens, "after merging");
    Ok(())
}

#[test]
fn merging_a_lora_leaves_clones_with_the_results_that_they_had() -> Result<()> {
    let mut model = random(&config("gpt2"))?;
    let lora = Lora::new(&mut model, LoraOptions::default())?;
    lora::train(&model, &lora)?;
    let (before, mut shallow, deep) = (model.forward(&ids())?, model.clone(), model.deep_clone()?);
    lora.clone().merge(&mut model)?;
    assert_same(&shallow.forward(&ids())?, &before, "a clone");
    assert_same(&deep.forward(&ids())?, &before, "a deep clone");
    lora.merge(&mut shallow)?;
    assert_same(&model.forward(&ids())?, &before, "merged through each clone");
    Ok(())
}
