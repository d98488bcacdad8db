//! Hooks on the parts of each architecture, under the names that its weights have.

use rushlight_models::{Bert, Clip, Predictor, ResNet, Session, Vit};

use super::*;

/// Asserts that the parts that are `named` take hooks, that a compiled pass shows each part's
/// output and gradient as an eager one does, and that the result follows a change to those named.
fn assert_hooked(
    model: &(impl Module + Sync),
    named: &[&str],
    run: impl Fn() -> Result<Tensor> + Sync,
) -> Result<()> {
    let plain = run()?;
    for name in named {
        let handle = model.register_forward_hook(name, |output| Ok(output.cos()))?;
        assert!(!run()?.allclose(&plain)?, "{name}");
        handle.remove()?;
    }

    let names: Vec<_> = model.hook_points().into_iter().map(|(name, _)| name).collect();
    let taps = names.iter().map(|name| model.register_tap(name)).collect::<Result<Vec<_>>>()?;
    let pass = || run()?.square().mean(..)?.backward().map(drop);
    pass()?;
    let mut eager = Vec::new();
    for (name, tap) in names.iter().zip(&taps) {
        // Not every pass calls these.
        if !name.contains("dropout") && !name.contains("pooler") {
            eager.push((name, tap, tap.output().expect(name), tap.gradient().ok()));
        }
    }
    compile(pass).unwatched().call(())?;
    for (name, tap, output, gradient) in eager {
        assert_same(&tap.output()?, &output, name);
        if let Some(gradient) = &gradient {
            assert_within(1e-3, &tap.gradient()?, gradient, name);
        }
        assert!(gradient.is_some() || !named.contains(&&**name), "{name}");
    }
    Ok(())
}

#[test]
fn each_part_of_a_language_model_can_be_read_and_replaced() -> Result<()> {
    for architecture in ARCHITECTURES {
        let model = random(&config(architecture))?;
        let named = if architecture == "gpt2" {
            ["transformer", "transformer.h.1", "transformer.h.0.attn", "transformer.h.0.mlp"]
        } else {
            ["model", "model.layers.1", "model.layers.0.self_attn", "model.layers.0.mlp"]
        };
        assert_hooked(&model, &named, || model.forward(&ids()))?;
    }
    Ok(())
}

#[test]
fn each_part_of_an_encoder_decoder_can_be_read_and_replaced() -> Result<()> {
    for architecture in encoder_decoders::NAMES {
        let model = encoder_decoders::small(architecture)?;
        let source = encoder_decoders::source(architecture)?;
        let named = if architecture == "t5" {
            ["encoder", "decoder.block.1", "decoder.block.0.layer.1.EncDecAttention"]
        } else {
            ["model.encoder", "model.decoder.layers.1", "model.decoder.layers.0.encoder_attn"]
        };
        assert_hooked(&model, &named, || model.forward(&source, &ids(), None))?;
    }
    Ok(())
}

#[test]
fn each_part_of_an_encoder_can_be_read_and_replaced() -> Result<()> {
    manual_seed(0)?;
    for (architecture, named) in [
        (
            "bert",
            [
                "embeddings",
                "encoder.layer.1",
                "encoder.layer.0.attention",
                "encoder.layer.0.output",
            ],
        ),
        (
            "mpnet",
            ["", "encoder.layer.1", "encoder.layer.0.attention", "encoder.layer.0.attention.attn"],
        ),
        ("modernbert", ["embeddings", "layers.1", "layers.0.attn", "layers.0.mlp"]),
    ] {
        let model = Bert::from_config(&fine_tuning::small(architecture).to_string())?;
        model.eval()?;
        assert_hooked(&model, &named, || model.forward(&ids()))?;
    }

    let pixels = Tensor::randn([2, 3, 8, 8])?;
    let model = Vit::from_config(&fine_tuning::small("vit").to_string())?;
    model.eval()?;
    let named = ["embeddings", "layers.1", "layers.0.attention", "layers.0.mlp"];
    assert_hooked(&model, &named, || model.forward(&pixels))?;

    let tower = json!({
        "hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16,
    });
    let mut config = json!({ "model_type": "clip", "text_config": tower, "vision_config": tower });
    config["text_config"]["vocab_size"] = 40.into();
    config["vision_config"]["image_size"] = 8.into();
    config["vision_config"]["patch_size"] = 4.into();
    let model = Clip::from_config(&config.to_string())?;
    model.eval()?;
    let named = ["text_model", "vision_model", "vision_model.encoder.layers.0.self_attn"];
    assert_hooked(&model, &named, || {
        model.image_features(&pixels)?.try_add(model.text_features(&ids(), None)?)
    })
}

#[test]
fn each_part_of_a_resnet_can_be_read_and_replaced() -> Result<()> {
    manual_seed(0)?;
    let (model, image) = (ResNet::new(18, 3)?, Tensor::randn([1, 3, 16, 16])?);
    model.eval()?;
    assert_hooked(&model, &["layer4", "layer1.1"], || model.forward(&image))
}

#[test]
fn a_session_reads_its_sequence_again_once_the_hooks_change() -> Result<()> {
    let (model, mut tokens) = (random(&config("llama"))?, vec![3, 1, 4]);
    let mut session = Session::new(&model, 16);
    let mut assert_follows = |what: &str| -> Result<()> {
        for _ in 0..2 {
            tokens.push(tokens.len() as u32);
            let found = session.predict(std::slice::from_ref(&tokens))?;
            let all = model.forward(&Tensor::from_slice(&tokens, [1, tokens.len()])?)?;
            assert_same(&found, &all.select(1, -1)?, what);
        }
        Ok(())
    };
    assert_follows("at first")?;
    let direction = Tensor::randn(32)?;
    let steering = model.register_forward_hook("model.layers.0", move |x| Ok(x + &direction))?;
    assert_follows("while it is steered")?;
    steering.remove()?;
    assert_follows("afterwards")
}
