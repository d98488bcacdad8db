//! Hooks, borrowed weights, and optimisers that see whole tensors.

use rushlight::optim::{TensorRule, TensorUpdate, Tensorwise};
use rushlight::prelude::*;

use super::support::close;

#[derive(Module)]
struct Gain {
    factor: Variable,
    hooks: nn::Hooks,
}

impl Gain {
    fn new(factor: f32) -> Result<Self> {
        Ok(Self { factor: Variable::parameter(Tensor::new(factor))?, hooks: nn::Hooks::default() })
    }

    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        self.hooks.apply(x * self.factor.get())
    }
}

#[test]
fn hooks_read_and_replace() -> Result<()> {
    let model = vec![Gain::new(2.0)?, Gain::new(3.0)?];
    let forward = || model[1].forward(&model[0].forward(&Tensor::new(1.0f32))?);
    assert_eq!(model.hook_points().len(), 2);

    let tap = model.register_tap("0")?;
    model.register_backward_hook("1", |gradient| Ok(-gradient))?;
    close(forward()?.backward()?.of(&model[0].factor)?, &[-3.0]);
    close(&tap.output()?, &[2.0]);
    close(&tap.gradient()?, &[-3.0]);

    let handle = model.register_forward_hook("0", |output| Ok(output + 1))?;
    close(&forward()?, &[9.0]);
    handle.remove()?;
    close(&forward()?, &[6.0]);
    Ok(())
}

#[test]
fn a_module_runs_on_other_weights() -> Result<()> {
    let gain = Gain::new(2.0)?;
    let other = Tensor::new(5.0f32).with_grad()?;
    let swapped = [(gain.factor.clone(), other.square())];
    let output = nn::functional_call(swapped, || gain.forward(&Tensor::new(1.0f32)))?;
    close(output.backward()?.of(&other)?, &[10.0]);
    close(&gain.factor.get(), &[2.0]);
    Ok(())
}

/// Steps a fixed distance along the sum of the gradients so far.
struct UnitSteps;

impl TensorRule for UnitSteps {
    fn state(&self, weight: &Tensor) -> Result<Vec<(&'static str, Tensor)>> {
        Ok(vec![("total", weight.zeros_like())])
    }

    fn update(&self, at: TensorUpdate, state: &mut [Tensor]) -> Result<Tensor> {
        state[0] = &state[0] + at.grad;
        Ok(&at.weight - state[0].normalize(..)? * at.lr)
    }
}

#[test]
fn a_rule_on_whole_tensors() -> Result<()> {
    let weight = Variable::parameter(tensor![3.0, 4.0])?;
    let optimizer = Tensorwise::with([weight.clone()], 1.0, UnitSteps)?;
    optimizer.step(weight.get().square().sum(..)?.backward()?)?;
    close(&weight.get(), &[2.4, 3.2]);
    Ok(())
}
