//! What holds state. A module only says where its variables are; listing, moving, freezing and
//! saving them all follow from that.

use alloc::collections::BTreeSet;
use alloc::string::{String, ToString};
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::fmt;
#[cfg(feature = "std")]
use std::path::Path;

use super::hooks::{Points, on_gradient};
use super::sequential::short_name;
use super::{Copies, HookHandle, Hooks, LoadReport, Mode, StateDict, Tap};
use crate::context::{self, op};
use crate::{Result, Target, Tensor, Variable};

/// Something that holds variables: a layer, a model, an optimiser. Derive it.
///
/// Names are PyTorch's: the path of fields and list positions, such as `blocks.0.norm.weight`.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a `Module`",
    note = "mark a field that holds no weights `#[module(skip)]`",
    note = "keep a tensor that is to be trained, moved or saved in a `Variable`",
    note = "give a type of your own that holds layers `#[derive(Module)]`"
)]
pub trait Module {
    /// Shows `visitor` each part that holds state.
    fn visit(&self, visitor: &mut Visitor<'_>);

    /// Every variable under every name that it has, as PyTorch's `state_dict`.
    fn state(&self) -> Vec<(String, Variable)> {
        let mut state = Vec::new();
        walk(self, |path, item| {
            if let Item::Variable(variable) = item {
                state.push((path.to_string(), variable.clone()));
            }
        });
        state
    }

    /// Each parameter, frozen or not, under its first name.
    fn named_parameters(&self) -> Vec<(String, Variable)> {
        first_names(self.state(), Variable::is_parameter)
    }

    /// Each parameter, frozen or not. One that is shared appears once.
    fn parameters(&self) -> Vec<Variable> {
        without_names(self.named_parameters())
    }

    /// The number of elements in all [`parameters`](Self::parameters).
    fn parameter_count(&self) -> usize {
        count(self.parameters())
    }

    /// Moves every variable to a device, or every float variable to a dtype.
    #[track_caller]
    fn to(&self, target: impl Target) -> Result<()>
    where
        Self: Sized,
    {
        op("to", || {
            let (dtype, _) = target.split();
            for (_, variable) in self.state() {
                if dtype.is_none() || variable.dtype().is_floating_point() {
                    variable.to(target)?;
                }
            }
            Ok(())
        })
    }

    /// Turns on dropout and the updating of running statistics, as they are at first.
    #[track_caller]
    fn train(&self) -> Result<()> {
        op("train", || set_mode(self, true))
    }

    /// Turns off dropout, and has norms use their running statistics.
    #[track_caller]
    fn eval(&self) -> Result<()> {
        op("eval", || set_mode(self, false))
    }

    /// Stops every parameter from getting gradients.
    #[track_caller]
    fn freeze(&self) -> Result<()> {
        op("freeze", || set_trainable(self.parameters(), false))
    }

    /// Lets every parameter get gradients again.
    #[track_caller]
    fn unfreeze(&self) -> Result<()> {
        op("unfreeze", || set_trainable(self.parameters(), true))
    }

    /// The values now, under every name. They keep these values however training goes on.
    fn state_dict(&self) -> StateDict {
        values(self.state())
    }

    /// Sets every variable, converting to its dtype and device. Tied variables need only one of
    /// their names. A missing, unexpected or misshapen name is an error, and then nothing changes.
    /// Only batch norm's `num_batches_tracked` may be missing, as in PyTorch.
    #[track_caller]
    fn load_state_dict(&self, values: &StateDict) -> Result<()> {
        op("load_state_dict", || values.load_into(&self.state(), true).map(drop))
    }

    /// Sets the variables whose names and shapes match, and reports the rest.
    #[track_caller]
    fn load_partial(&self, values: &StateDict) -> Result<LoadReport> {
        op("load_partial", || values.load_into(&self.state(), false))
    }

    /// Saves every variable as safetensors, a tied one under its first name only.
    #[cfg(feature = "std")]
    #[track_caller]
    fn save(&self, path: impl AsRef<Path>) -> Result<()>
    where
        Self: Sized,
    {
        let values = distinct(self).into_iter().map(|(name, variable)| (name, variable.get()));
        crate::files::save(path, values)
    }

    /// [`load_state_dict`](Self::load_state_dict), from a file in any supported format. From a
    /// [`Checkpoint`](crate::io::Checkpoint), it takes the one part that fits.
    #[cfg(feature = "std")]
    #[track_caller]
    fn load(&self, path: impl AsRef<Path>) -> Result<()>
    where
        Self: Sized,
    {
        op("load", || {
            let path = path.as_ref();
            let state = self.state();
            let weights = super::weights_file::weights_for(path, &state)?;
            let in_file = |error: crate::Error| error.within(format_args!("{}", path.display()));
            weights.load_into(&state, true).map(drop).map_err(in_file)
        })
    }

    /// A copy with variables and modes of its own, where `clone` shares them. What was tied stays
    /// tied within the copy. The values take no more memory until one side changes them.
    #[doc(alias = "deepcopy")]
    #[track_caller]
    fn deep_clone(&self) -> Result<Self>
    where
        Self: Clone,
    {
        op("deep_clone", || super::copy::deep_clone(self))
    }

    /// Each part that takes hooks, under its name.
    #[doc(alias = "named_modules")]
    fn hook_points(&self) -> Vec<(String, Hooks)> {
        Points::of(self).hooks
    }

    /// Has the output of the part called `name` replaced by `hook` of it. The empty name is this
    /// module itself. Of a layer that gives several tensors, a hook sees the first.
    ///
    /// Compiled functions follow the hooks that are there at each call. They repeat a hook's ops
    /// and not its Rust, so read an output by a [tap](Self::register_tap). See also [`Hooks`].
    ///
    /// ```
    /// # use rushlight::prelude::*;
    /// let model = nn::sequential![nn::Linear::new(2, 8)?, Tensor::relu, nn::Linear::new(8, 1)?];
    /// let ablation = model.register_forward_hook("1", |hidden| Ok(hidden.zeros_like()))?;
    /// let only_bias = model.forward(&Tensor::ones([2])?)?;
    /// ablation.remove()?;
    /// # Ok::<(), rushlight::Error>(())
    /// ```
    #[track_caller]
    fn register_forward_hook(
        &self,
        name: &str,
        hook: impl Fn(&Tensor) -> Result<Tensor> + Send + Sync + 'static,
    ) -> Result<HookHandle>
    where
        Self: Sized,
    {
        op("register_forward_hook", || Points::of(self).find(name)?.register(Arc::new(hook)))
    }

    /// As [`register_forward_hook`](Self::register_forward_hook), for the gradient of that
    /// output, before it flows into the part.
    #[doc(alias = "register_full_backward_pre_hook", alias = "register_full_backward_hook")]
    #[track_caller]
    fn register_backward_hook(
        &self,
        name: &str,
        hook: impl Fn(&Tensor) -> Result<Tensor> + Send + Sync + 'static,
    ) -> Result<HookHandle>
    where
        Self: Sized,
    {
        op("register_backward_hook", || {
            Points::of(self).find(name)?.register(on_gradient(Arc::new(hook)))
        })
    }

    /// Starts keeping the latest output of the part called `name`, and its gradient.
    #[doc(alias = "retain_grad")]
    #[track_caller]
    fn register_tap(&self, name: &str) -> Result<Tap> {
        op("register_tap", || Tap::new(Points::of(self).find(name)?))
    }

    /// A table of the layers and variables: shapes, parameter counts, and which are frozen.
    fn summary(&self) -> String {
        super::summary::summary(self)
    }

    /// The type's name, for the summary.
    #[doc(hidden)]
    fn kind(&self) -> &'static str {
        short_name::<Self>()
    }

    /// A clone, if the type has one.
    #[doc(hidden)]
    fn try_clone(&self) -> Option<Self>
    where
        Self: Sized,
    {
        None
    }

    /// Swaps each variable and mode for its copy.
    #[doc(hidden)]
    fn unshare(&mut self, _copies: &Copies) {}
}

/// A module that takes one tensor to another, and so can stand in a sequence.
///
/// An `Option` of a layer is one too: `None` gives back its input, as PyTorch's `Identity`.
pub trait Layer: Module + Send + Sync {
    /// Applies the layer.
    #[track_caller]
    fn forward(&self, input: &Tensor) -> Result<Tensor>;
}

/// Builds layers without spending time or memory on initial weights, because others are about to
/// be loaded. Until then the weights are zeros.
pub fn uninitialized<T>(build: impl FnOnce() -> T) -> T {
    context::scoped(|context| &mut context.uninitialized, true, build)
}

/// Walks a module's parts, keeping track of their names.
pub struct Visitor<'a> {
    path: String,
    found: &'a mut dyn FnMut(&str, Item),
}

pub(crate) enum Item<'a> {
    Variable(&'a Variable),
    Mode(&'a Mode),
    Hooks(&'a Hooks),
    /// A part of this kind begins.
    Enter(&'static str),
    Leave,
}

impl Visitor<'_> {
    /// Visits a part called `name`.
    pub fn child(&mut self, name: &str, child: &dyn Module) {
        let parent = self.path.len();
        if parent > 0 {
            self.path.push('.');
        }
        self.path.push_str(name);
        self.show(Item::Enter(child.kind()));
        child.visit(self);
        self.show(Item::Leave);
        self.path.truncate(parent);
    }

    /// Visits `module` as a part of this one, with its variable `old` under the name `new`.
    pub(super) fn renaming(&mut self, module: &dyn Module, old: &str, new: &str) {
        let dot = if self.path.is_empty() { "" } else { "." };
        let [old, new] = [old, new].map(|name| alloc::format!("{}{dot}{name}", self.path));
        let found = &mut |path: &str, item: Item| {
            (self.found)(if path == old { &new } else { path }, item);
        };
        module.visit(&mut Visitor { path: self.path.clone(), found });
    }

    pub(super) fn show(&mut self, item: Item) {
        (self.found)(&self.path, item);
    }
}

impl fmt::Debug for Visitor<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Visitor").field("path", &self.path).finish_non_exhaustive()
    }
}

pub(crate) fn walk(module: &(impl Module + ?Sized), mut found: impl FnMut(&str, Item)) {
    module.visit(&mut Visitor { path: String::new(), found: &mut found });
}

/// Each variable under its first name.
pub(crate) fn distinct(module: &(impl Module + ?Sized)) -> Vec<(String, Variable)> {
    first_names(module.state(), |_| true)
}

// The trait's methods are compiled for each kind of module, so they leave their work to these.

type State = Vec<(String, Variable)>;

fn first_names(mut state: State, wanted: fn(&Variable) -> bool) -> State {
    let mut seen = BTreeSet::new();
    state.retain(|(_, variable)| wanted(variable) && seen.insert(variable.id()));
    state
}

fn without_names(state: State) -> Vec<Variable> {
    state.into_iter().map(|(_, variable)| variable).collect()
}

fn values(state: State) -> StateDict {
    state.into_iter().map(|(name, variable)| (name, variable.get().detach())).collect()
}

fn count(parameters: Vec<Variable>) -> usize {
    parameters.iter().map(|parameter| parameter.stored().numel()).sum()
}

fn set_trainable(parameters: Vec<Variable>, trainable: bool) -> Result<()> {
    parameters.iter().try_for_each(|parameter| parameter.set_trainable(trainable))
}

fn set_mode(module: &(impl Module + ?Sized), training: bool) -> Result<()> {
    let mut result = Ok(());
    walk(module, |_, item| {
        if let (Item::Mode(mode), Ok(())) = (item, &result) {
            result = mode.set(training);
        }
    });
    result
}

impl Module for Variable {
    fn visit(&self, visitor: &mut Visitor<'_>) {
        self.mark_listed();
        visitor.show(Item::Variable(self));
    }

    fn unshare(&mut self, copies: &Copies) {
        if let Some(copy) = copies.variables.get(&self.id()) {
            self.clone_from(copy);
        }
    }
}
