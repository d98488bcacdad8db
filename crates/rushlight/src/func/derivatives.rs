//! Derivatives of whole functions. Each is made of backward passes, so no op needs a rule for
//! forward mode: a backward pass is linear in the gradient that it starts from, and going back
//! through it in turn multiplies by the Jacobian from the other side.

use alloc::vec::Vec;

use super::vmap;
use crate::autograd::{
    GradOptions, Moment, Source, Transposing, grad, is_grad_enabled, set_grad_enabled,
};
use crate::context::{Ambient, op};
use crate::{Result, Tensor};

/// `f` of `primals`, and how fast that changes as they move along `tangents`.
///
/// ```
/// # use rushlight::prelude::*;
/// let (x, direction) = (tensor![1.0, 2.0], tensor![1.0, 0.0]);
/// let (y, slope) = rushlight::func::jvp(|[x]| x.pow(3), [&x], [&direction])?;
/// assert_eq!((y.to_vec::<f32>()?, slope.to_vec::<f32>()?), (vec![1.0, 8.0], vec![3.0, 0.0]));
/// # Ok::<(), rushlight::Error>(())
/// ```
#[track_caller]
pub fn jvp<const N: usize>(
    f: impl FnOnce([&Tensor; N]) -> Result<Tensor>,
    primals: [&Tensor; N],
    tangents: [&Tensor; N],
) -> Result<(Tensor, Tensor)> {
    op("jvp", || primals.iter().zip(tangents).try_for_each(|(x, tangent)| x.expect_like(tangent)))?;
    let call = Call::of(&primals, |inputs| f(core::array::from_fn(|i| &inputs[i])))?;
    op("jvp", || {
        let slope = call.transposed()?.push_forward(&tangents)?;
        Ok((if call.is_tracked { call.output } else { call.output.detach() }, slope))
    })
}

/// The derivative of each element of `f(x)` by each element of `x`, with the dimensions of the
/// result first. It takes one batched pass for all of whichever has fewer elements.
///
/// ```
/// # use rushlight::prelude::*;
/// let found = rushlight::func::jacobian(|x| Ok(x * x), &tensor![1.0, 2.0])?;
/// assert_eq!(found.to_vec::<f32>()?, [2.0, 0.0, 0.0, 4.0]);
/// # Ok::<(), rushlight::Error>(())
/// ```
#[doc(alias = "jacrev", alias = "jacfwd")]
#[track_caller]
pub fn jacobian(f: impl FnOnce(&Tensor) -> Result<Tensor>, x: &Tensor) -> Result<Tensor> {
    let call = Call::of(&[x], |inputs| f(&inputs[0]))?;
    op("jacobian", || {
        let y = &call.output;
        let shape = [y.shape(), x.shape()].concat();
        // A custom op may have no forward mode. Any other error comes again below.
        if x.numel() < y.numel()
            && let Ok(transposed) = call.transposed()
        {
            let column = |tangent: &Tensor| transposed.push_forward(&[tangent]);
            return vmap(column).out_dim(-1).call(&basis_like(x)?)?.reshape(shape);
        }
        let row = |seed: &Tensor| Ok(call.pull_back(seed, call.is_tracked)?.swap_remove(0));
        vmap(row).call(&basis_like(y)?)?.reshape(shape)
    })
}

/// The second derivatives of `f(x)`: the [`jacobian`] of its Jacobian.
#[track_caller]
pub fn hessian(f: impl FnOnce(&Tensor) -> Result<Tensor>, x: &Tensor) -> Result<Tensor> {
    jacobian(|x| jacobian(f, x), x)
}

/// A tensor like `x` for each of its elements, with 1 there and 0 elsewhere.
fn basis_like(x: &Tensor) -> Result<Tensor> {
    let identity = x.device().scope(|| Tensor::eye_as(x.numel(), x.numel(), x.dtype()))?;
    identity.reshape([&[x.numel()], x.shape()].concat())
}

/// One call of a function, with its graph of gradients.
struct Call {
    inputs: Vec<Tensor>,
    output: Tensor,
    /// Whether anything outside may want gradients of the derivatives.
    is_tracked: bool,
}

/// The backward pass of a [`Call`], as a function of the gradient that it starts from.
struct Transposed {
    seed: Tensor,
    grads: Vec<Tensor>,
    is_tracked: bool,
}

impl Call {
    #[track_caller]
    fn of(arguments: &[&Tensor], f: impl FnOnce(&[Tensor]) -> Result<Tensor>) -> Result<Self> {
        let start = Moment::now();
        let is_recording = is_grad_enabled();
        // Fresh nodes keep an argument apart from the same tensor, if the function captures it.
        let mut inputs = Vec::new();
        for &argument in arguments {
            let fresh = argument.detach().standing_for(argument);
            inputs.push(if fresh.requires_grad() { fresh } else { fresh.with_grad()? });
        }
        let output = set_grad_enabled(true, || f(&inputs))?;
        output.check()?;
        let is_tracked = is_recording && !start.edges_back(output.edge().into_iter()).is_empty();
        Ok(Self { inputs, output, is_tracked })
    }

    /// The gradient of each input, given that of the output.
    fn pull_back(&self, seed: &Tensor, create_graph: bool) -> Result<Vec<Tensor>> {
        let inputs: Vec<&dyn Source> = self.inputs.iter().map(|input| input as _).collect();
        grad(&[&self.output], &inputs, options([seed.clone()], create_graph))
    }

    fn transposed(&self) -> Result<Transposed> {
        let seed = self.output.zeros_like().with_grad()?;
        let grads = Transposing::scoped(true, || self.pull_back(&seed, true))?;
        Ok(Transposed { grads, seed, is_tracked: self.is_tracked })
    }
}

impl Transposed {
    /// How the call's output changes as its inputs move along `tangents`.
    fn push_forward(&self, tangents: &[&Tensor]) -> Result<Tensor> {
        let is_tracked = self.is_tracked || crate::autograd::wanted(tangents);
        let options = options(tangents.iter().copied().cloned(), is_tracked);
        Ok(grad(&self.grads.iter().collect::<Vec<_>>(), &[&self.seed], options)?.swap_remove(0))
    }
}

fn options(seeds: impl IntoIterator<Item = Tensor>, create_graph: bool) -> GradOptions {
    let options = GradOptions::default().retain_graph(true).allow_unused(true);
    options.grad_outputs(seeds).create_graph(create_graph)
}
