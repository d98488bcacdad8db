//! LoRA over float and quantised weights.

use rushlight_models::{Lora, LoraOptions};

use super::gguf::{Gguf, Q8_0};
use super::*;

/// Trains `lora`, and gives the first and last losses.
pub fn train(model: &LanguageModel, lora: &Lora) -> Result<[f32; 2]> {
    let optimizer = optim::AdamW::new(lora.parameters(), 0.02)?;
    let step = compile(|ids: &Tensor| {
        let loss = model.loss(ids, ids)?;
        optimizer.step(loss.backward()?).map(|()| loss)
    });
    let losses = (0..15).map(|_| step.call(&ids())?.item()).collect::<Result<Vec<_>>>()?;
    Ok([losses[0], losses[14]])
}

#[test]
fn it_starts_as_the_base_learns_alone_and_saves_loads_and_merges() -> Result<()> {
    let quantized = Gguf::of(&random(&config("llama"))?, "llama", Q8_0)?.save();
    for kind in ["gpt2", "qwen3", "quantised"] {
        let base = || if kind == "quantised" { load(&quantized) } else { random(&config(kind)) };
        // A quantised product rounds its input, which merged weights no longer do.
        let share = if kind == "quantised" { 0.1 } else { 1e-4 };
        let (mut model, before) = (base()?, base()?.forward(&ids())?);
        let untouched = model.clone();
        let lora = Lora::new(&mut model, LoraOptions::default().rank(4).dropout(0.5))?;
        assert_within(share, &model.forward(&ids())?, &before, kind);
        let trainable = model.parameters().into_iter().filter(Variable::is_trainable);
        assert_eq!(trainable.collect::<Vec<_>>(), lora.parameters());

        let [first, last] = train(&model, &lora)?;
        assert!(last < first / 2.0, "{kind}: from {first} to {last}");
        assert_same(&untouched.forward(&ids())?, &before, kind);

        let (folder, after, mut other) = (tempfile::tempdir()?, model.forward(&ids())?, base()?);
        lora.save_pretrained(&folder)?;
        let loaded = Lora::load(&mut other, &Pretrained::open(&folder)?)?;
        assert_same(&other.forward(&ids())?, &after, kind);
        assert_refused(other.save_pretrained(&folder), "merge it first");
        assert_refused(lora.merge(&mut other), "not part of that model");
        loaded.merge(&mut other)?;
        other.save_pretrained(&folder)?;
        assert_within(share, &load(&folder)?.forward(&ids())?, &after, kind);
    }
    Ok(())
}

#[test]
fn it_stays_in_f32_beside_half_weights() -> Result<()> {
    let mut model = random(&config("llama"))?;
    model.to(DType::BF16)?;
    let lora = Lora::new(&mut model, LoraOptions::default())?;
    let [first, last] = train(&model, &lora)?;
    assert!(last < first / 2.0, "from {first} to {last}");
    assert!(lora.parameters().iter().all(|weight| weight.dtype() == DType::F32));
    assert_eq!(model.forward(&ids())?.dtype(), DType::BF16);
    Ok(())
}

#[test]
fn one_that_does_not_fit_is_refused_and_changes_nothing() -> Result<()> {
    let (mut model, folder) = (random(&config("llama"))?, tempfile::tempdir()?);
    let targets = |names| LoraOptions::default().target_modules(names);
    assert_refused(
        Lora::new(&mut model, targets(&["proj"])),
        "no layer \"proj\" to adapt; it has down_proj",
    );
    assert_refused(Lora::new(&mut model, LoraOptions::default().rank(0)), "must be 1 to 4096");
    let lora = Lora::new(&mut model, targets(&["k_proj"]))?;
    assert_eq!(lora.state()[0].0, "base_model.model.model.layers.0.self_attn.k_proj.lora_A.weight");
    assert_refused(Lora::new(&mut model, targets(&["q_proj"])), "already has a LoRA");

    lora.save_pretrained(&folder)?;
    let (files, mut wider) = (Pretrained::open(&folder)?, config("llama"));
    wider["num_key_value_heads"] = json!(4);
    let mut other = random(&wider)?;
    assert_refused(Lora::load(&mut other, &files), "lora_B.weight is [16, 8], expected [32, 8]");
    assert!(other.parameters().iter().all(Variable::is_trainable));
    assert_refused(Lora::load(&mut random(&config("gpt2"))?, &files), "adapts none");
    std::fs::write(folder.path().join("adapter_config.json"), r#"{"use_dora": true}"#)?;
    assert_refused(Lora::load(&mut other, &files), "`use_dora` is true");
    Ok(())
}
