//! A frozen weight is packed once, and a plan still sees every change to it.

use rushlight::prelude::*;

/// More calls than it takes for a weight to be packed.
const CALLS: usize = 5;

/// Holds the compiled `model` to the eager one, bit for bit, as its weights are changed in each way.
fn check(model: &impl Layer, shapes: &[&[usize]]) -> Result<()> {
    model.freeze()?;
    let weights = model.parameters();
    let function = compile(|x: &Tensor| model.forward(x));
    let shrink = |weight: &Variable| Variable::update([weight], [], |[w], []| [w * 0.5]);
    let compiled_shrink = compile(|| weights.iter().try_for_each(shrink));
    let changes: [&dyn Fn() -> Result<()>; 4] = [
        &|| Ok(()),
        &|| weights.iter().try_for_each(shrink),
        &|| compiled_shrink.call(()),
        &|| weights.iter().try_for_each(|weight| weight.set(&weight.get().randn_like()?)),
    ];
    for change in changes {
        change()?;
        for &shape in shapes {
            let x = Tensor::randn(shape)?;
            let expected = model.forward(&x)?.to_vec::<f32>()?;
            for _ in 0..CALLS {
                assert!(function.call(&x)?.to_vec::<f32>()? == expected, "{shape:?}");
            }
        }
    }
    Ok(())
}

#[test]
fn products_follow_their_frozen_weights() -> Result<()> {
    for (inputs, outputs) in [(3, 5), (70, 130), (1100, 333)] {
        check(
            &nn::Linear::new(inputs, outputs)?,
            &[&[2, inputs], &[20, inputs], &[3, 33, inputs]],
        )?;
    }
    Ok(())
}

#[test]
fn convolutions_follow_their_frozen_weights() -> Result<()> {
    let cases = [
        (3, 7, 3, 1),
        (40, 24, 3, 1),
        (150, 70, 3, 1),
        (600, 70, 1, 1),
        (24, 24, 3, 24),
        (8, 12, 2, 2),
    ];
    for (inputs, outputs, size, groups) in cases {
        let options = nn::ConvOptions::default().groups(groups);
        let shapes: [&[usize]; 2] = [&[1, inputs, 4, 5], &[1, inputs, 12, 13]];
        check(&nn::Conv2d::with(inputs, outputs, size, options)?, &shapes)?;
    }
    let options = nn::ConvOptions::default().stride(2);
    check(&nn::ConvTranspose2d::with(6, 20, 4, options)?, &[&[1, 6, 5, 5]])
}
