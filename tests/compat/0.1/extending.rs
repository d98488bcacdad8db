//! Each trait that users implement, with only its required methods; and ops of their own.

use rushlight::data::Batch;
use rushlight::optim::{Elementwise, Group, Rule, Schedule, Update};
use rushlight::prelude::*;
use rushlight::{Error, ErrorKind, Expr, Gradients, autograd};

use crate::support::close;

struct Gain {
    weight: Variable,
    mode: nn::Mode,
}

impl Module for Gain {
    fn visit(&self, visitor: &mut nn::Visitor<'_>) {
        visitor.child("weight", &self.weight);
        visitor.child("mode", &self.mode);
    }
}

impl Layer for Gain {
    fn forward(&self, input: &Tensor) -> Result<Tensor> {
        Ok(if self.mode.is_training() { input * self.weight.get() } else { input.clone() })
    }
}

struct Example {
    value: Tensor,
}

impl Batch for Example {
    fn stack(items: Vec<Self>) -> Result<Self> {
        Ok(Self { value: Batch::stack(items.into_iter().map(|item| item.value).collect())? })
    }

    fn map_tensors(&self, f: &mut dyn FnMut(&Tensor) -> Result<Tensor>) -> Result<Self> {
        Ok(Self { value: f(&self.value)? })
    }
}

struct Counting;

impl Dataset for Counting {
    type Item = Example;

    fn len(&self) -> usize {
        4
    }

    fn get(&self, index: usize) -> Result<Example> {
        match index < 4 {
            true => Ok(Example { value: Tensor::new(index as f32) }),
            false => Err(Error::new(ErrorKind::Index, "past the end")),
        }
    }
}

struct SignSgd;

impl Rule for SignSgd {
    fn update<'a>(&self, at: Update<'a>, _state: &mut [Expr<'a>]) -> Expr<'a> {
        at.weight - at.lr * at.grad.sign()
    }
}

#[derive(Module)]
struct Twice(Elementwise<SignSgd>);

impl Optimizer for Twice {
    fn groups(&self) -> &[Group] {
        self.0.groups()
    }

    fn step_if(&self, gradients: Gradients, condition: Option<&Tensor>) -> Result<()> {
        self.0.step_if(gradients.clone(), condition)?;
        self.0.step_if(gradients, condition)
    }
}

struct Halving;

impl Schedule for Halving {
    fn rate(&self, base: f64, step: usize) -> Result<f64> {
        Ok(base / f64::from(1 << step))
    }
}

#[test]
fn a_loop_made_of_the_users_own_parts() -> Result<()> {
    let layer = Gain { weight: Variable::parameter(tensor![10.0])?, mode: nn::Mode::default() };
    let optimizer = Twice(Elementwise::with(layer.parameters(), 1.0, SignSgd)?);
    let scheduler = optim::Scheduler::new(&optimizer, Halving)?;
    for batch in DataLoader::new(Counting, 2) {
        optimizer.step(layer.forward(&batch?.value)?.sum(..)?.backward()?)?;
        scheduler.step()?;
    }
    close(&layer.forward(&tensor![1.0])?, &[7.0]);
    layer.eval()?;
    close(&layer.forward(&tensor![1.0])?, &[1.0]);
    Ok(())
}

#[test]
fn ops_of_the_users_own() -> Result<()> {
    let x = tensor![-1.5, 2.25].with_grad()?;
    let leaky = x.map(|x| x.gt(0).select(x * x, 0.5 * x));
    close(leaky.sum(..)?.backward()?.of(&x)?, &[0.5, 4.5]);
    let [sum, greater] = Tensor::zip_map([&x, &leaky], |[a, b]| [a + b, a.maximum(b)])?;
    close(&(sum - greater), &[-1.5, 2.25]);
    let [rounded] =
        autograd::custom([&x], |[x]| Ok([x.floor()]), |_, _, [grad]| Ok([Some(grad * 3)]))?;
    close(rounded.sum(..)?.backward()?.of(&x)?, &[3.0, 3.0]);

    let state = Variable::buffer(tensor![1.0, 1.0])?;
    Variable::update([&state], [&x], |[old], [x]| [old + x.abs()])?;
    close(&state.get(), &[2.5, 3.25]);
    Ok(())
}
