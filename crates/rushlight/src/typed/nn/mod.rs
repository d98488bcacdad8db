//! Layers and losses over typed tensors.
//!
//! Each layer holds its untyped twin and nothing else, and dereferences to it. So it has the same
//! variables under the same names, and trains, moves, compiles and saves as that does. `new` and
//! `with` need fixed sizes. For named ones, or a layer that exists, convert with `try_into`, which
//! checks the weights.
//!
//! ```
//! # use rushlight::{prelude::*, typed::prelude::*};
//! dims!(Batch, Features);
//! let layer: typed::nn::Linear<Features, dim![10]> = nn::Linear::new(30, 10)?.try_into()?;
//! let x: Typed<shape![Batch, Features]> = Tensor::randn([4, 30])?.typed()?;
//! assert_shape!(layer.forward(&x)?, [Batch, 10]);
//! # Ok::<(), rushlight::Error>(())
//! ```

mod attention;
mod conv;
mod layers;
mod loss;

pub use attention::*;
pub use conv::*;
pub use layers::*;
pub use loss::*;

/// Declares a typed layer around an untyped one.
macro_rules! wrapper {
    (
        $(#[$doc:meta])*
        $name:ident[$($generics:tt)*][$($argument:ident),*]($inner:ty) $marker:ty
    ) => {
        $(#[$doc])*
        pub struct $name<$($generics)*>($inner, core::marker::PhantomData<fn() -> $marker>);

        impl<$($generics)*> $name<$($argument),*> {
            /// The untyped layer.
            pub fn into_inner(self) -> $inner {
                self.0
            }

            fn wrap(layer: $inner) -> Self {
                Self(layer, core::marker::PhantomData)
            }
        }

        impl<$($generics)*> core::ops::Deref for $name<$($argument),*> {
            type Target = $inner;

            fn deref(&self) -> &$inner {
                &self.0
            }
        }

        impl<$($generics)*> Clone for $name<$($argument),*> {
            fn clone(&self) -> Self {
                Self::wrap(self.0.clone())
            }
        }

        impl<$($generics)*> core::fmt::Debug for $name<$($argument),*> {
            fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
                self.0.fmt(f)
            }
        }

        impl<$($generics)*> $crate::nn::Module for $name<$($argument),*> {
            fn visit(&self, visitor: &mut $crate::nn::Visitor<'_>) {
                self.0.visit(visitor);
            }

            fn kind(&self) -> &'static str {
                self.0.kind()
            }

            fn try_clone(&self) -> Option<Self> {
                Some(self.clone())
            }

            fn unshare(&mut self, copies: &$crate::nn::Copies) {
                self.0.unshare(copies);
            }
        }
    };
}
use wrapper;

/// Checks a layer's weight, if it has one, against the shape `S`.
#[track_caller]
fn expect<S: super::Shape>(
    layer: &'static str,
    weight: Option<&crate::Variable>,
) -> crate::Result<()> {
    let check = |weight: &crate::Variable| Ok(super::Sizes::new().bind::<S>(&weight.shape())?);
    crate::context::op(layer, || weight.map_or(Ok(()), check))
}
