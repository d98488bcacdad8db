//! Weight and spectral normalisation: a module whose weight is computed from others at each call.

use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;
use core::any::TypeId;

use super::{ConvTranspose1d, ConvTranspose2d, ConvTranspose3d};
use super::{Copies, Layer, Mode, Module, Visitor, functional_call};
use crate::context::op;
use crate::error::{bail, ensure};
use crate::options::options;
use crate::{DistanceOptions, Keep, Result, Tensor, Variable, autocast, no_grad};

options! {
    /// The options of [`weight_norm_with`].
    pub struct WeightNormOptions {
        /// The name of the weight in the module.
        name: &'static str = "weight",
        /// The dimension whose positions each have a length; or `None`, for one length.
        dim: Option<isize> = Some(0),
    }
}

options! {
    /// The options of [`spectral_norm_with`].
    pub struct SpectralNormOptions {
        /// The name of the weight in the module.
        name: &'static str = "weight",
        /// The steps of the power method at each call, while training.
        n_power_iterations: usize = 1,
        /// The least length that a vector is divided by.
        eps: f64 = 1e-12,
        /// The dimension of the outputs, if not 1 for a transposed convolution and otherwise 0.
        dim: Option<isize> = None,
    }
}

/// A module one of whose weights is computed at each call, from [`weight_norm`] or
/// [`spectral_norm`]. Its state has the names of `torch.nn.utils.parametrizations`, such as
/// `parametrizations.weight.original0`.
#[derive(Clone, Debug)]
pub struct Parametrized<M> {
    module: M,
    name: &'static str,
    /// The module's own variable, which now holds the weight before it is normalised.
    original: Variable,
    norm: Normalization,
}

#[derive(Clone, Debug)]
enum Normalization {
    /// The weight has these lengths, each over `dims`.
    Weight {
        lengths: Variable,
        dims: Vec<isize>,
    },
    Spectral(Spectral),
}

/// Trains the length of `module`'s weight apart from its direction (Salimans and Kingma, 2016).
///
/// ```
/// # use rushlight::prelude::*;
/// let layer = nn::weight_norm(nn::Linear::new(3, 2)?)?;
/// assert_eq!(layer.forward(&Tensor::ones([5, 3])?)?.shape(), [5, 2]);
/// assert_eq!(layer.parameter_count(), 6 + 2 + 2);
/// # Ok::<(), rushlight::Error>(())
/// ```
#[track_caller]
pub fn weight_norm<M: Module>(module: M) -> Result<Parametrized<M>> {
    weight_norm_with(module, WeightNormOptions::default())
}

/// [`weight_norm`], with options.
#[track_caller]
pub fn weight_norm_with<M: Module>(
    module: M,
    options: WeightNormOptions,
) -> Result<Parametrized<M>> {
    op("weight_norm", || {
        let original = parameter_of(&module, options.name)?;
        let weight = original.get().detach();
        let kept = options.dim.map(|dim| weight.axis(dim)).transpose()?;
        let dims = (0..weight.rank()).filter(|&axis| Some(axis) != kept);
        let dims: Vec<_> = dims.map(|axis| axis as isize).collect();
        let lengths = lengths_of(&weight, &dims)?.cast(weight.dtype())?;
        let lengths = if kept.is_some() { lengths } else { lengths.reshape(())? };
        let lengths = Variable::parameter(lengths)?;
        lengths.set_trainable(original.is_trainable())?;
        let norm = Normalization::Weight { lengths, dims };
        Ok(Parametrized { module, name: options.name, original, norm })
    })
}

/// Divides `module`'s weight by its greatest singular value (Miyato et al., 2018), whose estimate
/// each call improves while training.
#[track_caller]
pub fn spectral_norm<M: Module + 'static>(module: M) -> Result<Parametrized<M>> {
    spectral_norm_with(module, SpectralNormOptions::default())
}

/// [`spectral_norm`], with options.
#[track_caller]
pub fn spectral_norm_with<M: Module + 'static>(
    module: M,
    options: SpectralNormOptions,
) -> Result<Parametrized<M>> {
    op("spectral_norm", || {
        let transposed = [
            TypeId::of::<ConvTranspose1d>(),
            TypeId::of::<ConvTranspose2d>(),
            TypeId::of::<ConvTranspose3d>(),
        ];
        let dim = options.dim.unwrap_or(transposed.contains(&TypeId::of::<M>()).into());
        let original = parameter_of(&module, options.name)?;
        let spectral = Spectral::new(&original.get().detach(), dim, options)?;
        Ok(Parametrized {
            module,
            name: options.name,
            original,
            norm: Normalization::Spectral(spectral),
        })
    })
}

fn parameter_of(module: &dyn Module, name: &str) -> Result<Variable> {
    match module.state().into_iter().find(|(own, variable)| own == name && variable.is_parameter())
    {
        Some((_, parameter)) => Ok(parameter),
        None => bail!(Argument, "a `{}` has no parameter called {name:?}", module.kind()),
    }
}

fn lengths_of(weight: &Tensor, dims: &[isize]) -> Result<Tensor> {
    // A reduction takes an empty list for all the dimensions.
    if dims.is_empty() { Ok(weight.abs()) } else { weight.norm(2.0, Keep(dims)) }
}

impl<M> Parametrized<M> {
    /// The weight that the module is called with.
    #[track_caller]
    pub fn weight(&self) -> Result<Tensor> {
        let weight = || {
            let original = self.original.get();
            match &self.norm {
                Normalization::Weight { lengths, dims } => {
                    let inputs = [&original, &lengths.get(), &lengths_of(&original, dims)?];
                    Tensor::map_as(inputs, original.dtype(), |[x, wanted, own]| x * (wanted / own))
                }
                Normalization::Spectral(spectral) => original.try_div(spectral.norm(&original)?),
            }
        };
        op("Parametrized::weight", || autocast(None, weight))
    }

    /// Lends `f` the module with its [`weight`](Self::weight) in place: the way to call one that
    /// is not a [`Layer`], as in `lstm.with(|lstm| lstm.forward(&x, None))`.
    #[track_caller]
    pub fn with<T>(&self, f: impl FnOnce(&M) -> Result<T>) -> Result<T> {
        functional_call([(self.original.clone(), self.weight()?)], || f(&self.module))
    }

    /// The plain module, with the weight as it is now.
    #[doc(alias = "remove_parametrizations", alias = "remove_weight_norm")]
    #[track_caller]
    pub fn into_inner(self) -> Result<M> {
        self.original.set(&self.weight()?.detach())?;
        Ok(self.module)
    }
}

impl<M: Layer> Layer for Parametrized<M> {
    fn forward(&self, input: &Tensor) -> Result<Tensor> {
        self.with(|module| module.forward(input))
    }
}

impl<M: Module> Module for Parametrized<M> {
    fn visit(&self, visitor: &mut Visitor<'_>) {
        let (owner, own) = self.name.split_at(self.name.rfind('.').map_or(0, |dot| dot + 1));
        let named = |part: &str| -> String { format!("{owner}parametrizations.{own}.{part}") };
        match &self.norm {
            Normalization::Weight { lengths, .. } => {
                visitor.child(&named("original0"), lengths);
                visitor.renaming(&self.module, self.name, &named("original1"));
            }
            Normalization::Spectral(spectral) => {
                visitor.renaming(&self.module, self.name, &named("original"));
                visitor.child(&named("0"), spectral);
            }
        }
    }

    fn try_clone(&self) -> Option<Self> {
        Some(Self {
            module: self.module.try_clone()?,
            name: self.name,
            original: self.original.clone(),
            norm: self.norm.clone(),
        })
    }

    fn unshare(&mut self, copies: &Copies) {
        self.module.unshare(copies);
        self.original.unshare(copies);
        match &mut self.norm {
            Normalization::Weight { lengths, .. } => lengths.unshare(copies),
            Normalization::Spectral(spectral) => spectral.unshare(copies),
        }
    }
}

/// The power method's estimate of a weight's first pair of singular vectors.
#[derive(Clone, Debug, Module)]
struct Spectral {
    #[module(rename = "_u")]
    left: Variable,
    #[module(rename = "_v")]
    right: Variable,
    mode: Mode,
    dim: isize,
    #[module(skip)]
    options: SpectralNormOptions,
}

impl Spectral {
    fn new(weight: &Tensor, dim: isize, options: SpectralNormOptions) -> Result<Self> {
        /// The steps that PyTorch takes before the first call.
        const FIRST_ITERATIONS: usize = 15;
        ensure!(options.n_power_iterations > 0, Argument, "n_power_iterations must be positive");
        let matrix = as_matrix(weight, dim)?;
        let random = |len| {
            Variable::buffer(weight.device().scope(|| Tensor::randn_as([len], weight.dtype()))?)
        };
        let [rows, columns] = matrix.sizes()?;
        let left = random(rows)?;
        let right = random(columns)?;
        let spectral = Self { left, right, mode: Mode::default(), dim, options };
        autocast(None, || spectral.iterate(&matrix, FIRST_ITERATIONS))?;
        Ok(spectral)
    }

    fn iterate(&self, matrix: &Tensor, steps: usize) -> Result<()> {
        let options = DistanceOptions::default().eps(self.options.eps);
        for _ in 0..steps {
            self.left.set(&matrix.mv(&self.right.get())?.normalize_with(0, options)?)?;
            self.right.set(&matrix.t()?.mv(&self.left.get())?.normalize_with(0, options)?)?;
        }
        Ok(())
    }

    fn norm(&self, weight: &Tensor) -> Result<Tensor> {
        let matrix = as_matrix(weight, self.dim)?;
        if self.mode.is_training() {
            no_grad(|| self.iterate(&matrix, self.options.n_power_iterations))?;
        }
        self.left.get().dot(&matrix.mv(&self.right.get())?)
    }
}

fn as_matrix(weight: &Tensor, dim: isize) -> Result<Tensor> {
    weight.movedim(dim, 0)?.reshape((weight.size(dim)?, -1))
}
