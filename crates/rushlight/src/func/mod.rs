//! Transforms of functions, as in `torch.func`. They nest in any order, work under
//! [`compile`](crate::compile), and gradients flow back through their results.
//!
//! To transform a model as a function of its weights, see
//! [`functional_call`](crate::nn::functional_call).

mod derivatives;
mod vmap;

pub use derivatives::{hessian, jacobian, jvp};
pub use vmap::{Vmapped, vmap};
