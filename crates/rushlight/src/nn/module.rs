//! What holds state. A module only says where its variables are; listing, moving, freezing and
//! saving them all follow from that.

use alloc::boxed::Box;
use alloc::collections::BTreeSet;
use alloc::string::{String, ToString};
use alloc::sync::Arc;
use alloc::vec::Vec;

use crate::context::{self, op};
use crate::variable::Flag;
use crate::{Result, Target, Tensor, Variable};

/// Something that holds variables: a layer, a model, an optimiser. Derive it.
///
/// Names are PyTorch's: the path of fields and list positions, such as `blocks.0.norm.weight`.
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
        let (mut state, mut seen) = (self.state(), BTreeSet::new());
        state.retain(|(_, variable)| variable.is_parameter() && seen.insert(variable.id()));
        state
    }

    /// Each parameter, frozen or not. One that is shared appears once.
    fn parameters(&self) -> Vec<Variable> {
        self.named_parameters().into_iter().map(|(_, parameter)| parameter).collect()
    }

    /// The number of elements in all [`parameters`](Self::parameters).
    fn parameter_count(&self) -> usize {
        self.parameters().iter().map(|parameter| parameter.stored().numel()).sum()
    }

    /// Moves every variable to a device, or every float variable to a dtype.
    #[track_caller]
    fn to(&self, target: impl Target) -> Result<()>
    where
        Self: Sized,
    {
        let moves = |v: &Variable| target.split().0.is_none() || v.dtype().is_floating_point();
        op("to", || {
            self.state().iter().filter(|(_, v)| moves(v)).try_for_each(|(_, v)| v.to(target))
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
        op("freeze", || self.parameters().iter().try_for_each(|p| p.set_trainable(false)))
    }

    /// Lets every parameter get gradients again.
    #[track_caller]
    fn unfreeze(&self) -> Result<()> {
        op("unfreeze", || self.parameters().iter().try_for_each(|p| p.set_trainable(true)))
    }
}

/// A module that takes one tensor to another, and so can stand in a sequence.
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
}

impl Visitor<'_> {
    /// Visits a part called `name`.
    pub fn child(&mut self, name: &str, child: &dyn Module) {
        let parent = self.path.len();
        if parent > 0 {
            self.path.push('.');
        }
        self.path.push_str(name);
        child.visit(self);
        self.path.truncate(parent);
    }
}

pub(crate) fn walk(module: &(impl Module + ?Sized), mut found: impl FnMut(&str, Item)) {
    module.visit(&mut Visitor { path: String::new(), found: &mut found });
}

fn set_mode(module: &(impl Module + ?Sized), training: bool) -> Result<()> {
    let mut result = Ok(());
    walk(module, |_, item| {
        if let (Item::Mode(mode), Ok(())) = (item, &result) {
            result = mode.0.set(training);
        }
    });
    result
}

/// Whether a layer is training. Keep one as a field, and [`Module::train`] and [`Module::eval`]
/// will set it; a compiled function has a plan for each setting.
#[derive(Clone, Debug)]
pub struct Mode(Flag);

impl Mode {
    /// Whether the layer is training, as it is at first.
    pub fn is_training(&self) -> bool {
        self.0.get()
    }
}

impl Default for Mode {
    fn default() -> Self {
        Self(Flag::new(true))
    }
}

impl Module for Mode {
    fn visit(&self, visitor: &mut Visitor<'_>) {
        (visitor.found)(&visitor.path, Item::Mode(self));
    }
}

impl Module for Variable {
    fn visit(&self, visitor: &mut Visitor<'_>) {
        (visitor.found)(&visitor.path, Item::Variable(self));
    }
}

impl<M: Module> Module for [M] {
    fn visit(&self, visitor: &mut Visitor<'_>) {
        self.iter().enumerate().for_each(|(i, module)| visitor.child(&i.to_string(), module));
    }
}

impl<M: Module, const N: usize> Module for [M; N] {
    fn visit(&self, visitor: &mut Visitor<'_>) {
        self[..].visit(visitor);
    }
}

impl<M: Module> Module for Vec<M> {
    fn visit(&self, visitor: &mut Visitor<'_>) {
        self[..].visit(visitor);
    }
}

impl<M: Module> Module for Option<M> {
    fn visit(&self, visitor: &mut Visitor<'_>) {
        self.iter().for_each(|module| module.visit(visitor));
    }
}

macro_rules! pointers {
    ($($pointer:ty),*) => {$(
        impl<M: Module + ?Sized> Module for $pointer {
            fn visit(&self, visitor: &mut Visitor<'_>) {
                M::visit(self, visitor);
            }
        }
    )*};
}
pointers!(&M, Box<M>, Arc<M>);

// Settings may stand beside layers in a derived module without being marked `skip`.
macro_rules! stateless {
    ($($setting:ty),*) => {$(
        impl Module for $setting {
            fn visit(&self, _: &mut Visitor<'_>) {}
        }
    )*};
}
stateless!(bool, usize, isize, u32, u64, i32, i64, f32, f64, str, String);
