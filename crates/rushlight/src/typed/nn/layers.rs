//! Linear layers, embeddings, norms and dropout.

use super::{expect, wrapper};
use crate::nn::{self, Layer, NormOptions};
use crate::typed::rules::{Channels, Lookup, Normalize, Project};
use crate::typed::tensor::run;
use crate::typed::{Constant, Dim, Shape, Typed};
use crate::{Error, Result};

wrapper! {
    /// [`nn::Linear`], from `In` features to `Out`.
    Linear[In, Out][In, Out](nn::Linear) (In, Out)
}

impl<In: Constant, Out: Constant> Linear<In, Out> {
    /// A layer with a bias.
    #[track_caller]
    pub fn new() -> Result<Self> {
        Self::with_bias(true)
    }

    /// A layer with or without a bias.
    #[track_caller]
    pub fn with_bias(bias: bool) -> Result<Self> {
        nn::Linear::with_bias(In::VALUE, Out::VALUE, bias).map(Self::wrap)
    }
}

impl<In: Dim, Out: Dim> Linear<In, Out> {
    /// Applies the layer to the last dimension.
    #[track_caller]
    pub fn forward<S: Shape + Project<In, Out>>(
        &self,
        input: &Typed<S>,
    ) -> Result<Typed<S::Output>> {
        run("linear", &[input], || self.0.forward(input))
    }
}

impl<In: Dim, Out: Dim> TryFrom<nn::Linear> for Linear<In, Out> {
    type Error = Error;

    #[track_caller]
    fn try_from(layer: nn::Linear) -> Result<Self> {
        expect::<(Out, In)>("Linear", Some(&layer.weight)).map(|()| Self::wrap(layer))
    }
}

wrapper! {
    /// [`nn::Embedding`], with a row of `Width` for each of `Tokens`.
    Embedding[Tokens, Width][Tokens, Width](nn::Embedding) (Tokens, Width)
}

impl<Tokens: Constant, Width: Constant> Embedding<Tokens, Width> {
    /// A table drawn from the standard normal distribution.
    #[track_caller]
    pub fn new() -> Result<Self> {
        nn::Embedding::new(Tokens::VALUE, Width::VALUE).map(Self::wrap)
    }
}

impl<Tokens: Dim, Width: Dim> Embedding<Tokens, Width> {
    /// The row for each integer.
    #[track_caller]
    pub fn forward<S>(&self, input: &Typed<S>) -> Result<Typed<S::Output>>
    where
        S: Shape + Lookup<(Tokens, Width)>,
    {
        run("embedding", &[input], || self.0.forward(input))
    }

    /// An output layer that shares this table.
    pub fn tied(&self) -> Linear<Width, Tokens> {
        Linear::wrap(nn::Linear::from_variables(self.0.weight.clone(), None))
    }
}

impl<Tokens: Dim, Width: Dim> TryFrom<nn::Embedding> for Embedding<Tokens, Width> {
    type Error = Error;

    #[track_caller]
    fn try_from(layer: nn::Embedding) -> Result<Self> {
        expect::<(Tokens, Width)>("Embedding", Some(&layer.weight)).map(|()| Self::wrap(layer))
    }
}

macro_rules! norms {
    ($($name:ident $over:literal $rule:ident ($($before:ident)?);)*) => {$(
        wrapper! {
            #[doc = concat!("[`nn::", stringify!($name), "`], over ", $over, ".")]
            $name[D][D](nn::$name) D
        }

        impl<D: Constant> $name<D> {
            /// A layer with PyTorch's defaults.
            #[track_caller]
            pub fn new($($before: usize)?) -> Result<Self> {
                Self::with($($before,)? NormOptions::default())
            }

            /// A layer with options.
            #[track_caller]
            pub fn with($($before: usize,)? options: NormOptions) -> Result<Self> {
                nn::$name::with($($before,)? D::VALUE, options).map(Self::wrap)
            }
        }

        impl<D: Dim> $name<D> {
            /// Applies the layer.
            #[track_caller]
            pub fn forward<S: Shape + $rule<D>>(&self, input: &Typed<S>) -> Result<Typed<S>> {
                self.0.forward(input).map(Typed::proved)
            }
        }

        impl<D: Dim> TryFrom<nn::$name> for $name<D> {
            type Error = Error;

            #[track_caller]
            fn try_from(layer: nn::$name) -> Result<Self> {
                expect::<(D,)>(stringify!($name), layer.weight.as_ref()).map(|()| Self::wrap(layer))
            }
        }
    )*};
}

norms! {
    LayerNorm "a last dimension of `D`" Normalize ();
    RMSNorm "a last dimension of `D`" Normalize ();
    GroupNorm "`D` channels" Channels (groups);
    BatchNorm1d "`D` channels" Channels ();
    BatchNorm2d "`D` channels" Channels ();
    BatchNorm3d "`D` channels" Channels ();
}

wrapper! {
    /// [`nn::Dropout`], for any shape.
    Dropout[][](nn::Dropout) ()
}

impl Dropout {
    /// Zeroes each element with probability `p`.
    pub fn new(p: f64) -> Self {
        Self::wrap(nn::Dropout::new(p))
    }

    /// Applies the layer.
    #[track_caller]
    pub fn forward<S>(&self, input: &Typed<S>) -> Result<Typed<S>> {
        self.0.forward(input).map(Typed::proved)
    }
}

impl From<nn::Dropout> for Dropout {
    fn from(layer: nn::Dropout) -> Self {
        Self::wrap(layer)
    }
}
