//! Reading and replacing what a part of a model gives, and the gradient that comes back to it.

use alloc::collections::BTreeMap;
use alloc::string::String;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::fmt;

use rushlight_system::Lock;

use super::module::{Item, walk};
use super::{Copies, Module, Visitor};
use crate::autograd::parts;
use crate::context::{self, op};
use crate::error::bail;
use crate::variable::Flag;
use crate::{Result, Tensor};

type Hook = Arc<dyn Fn(&Tensor) -> Result<Tensor> + Send + Sync>;

/// Where [hooks](Module::register_forward_hook) on a module run.
///
/// The built-in layers have this, and so does whatever stands in a
/// [`Sequential`](super::Sequential). Rust cannot step into any other call of `forward`, so a
/// module of your own keeps one as a field, and passes its result through it.
///
/// ```
/// # use rushlight::prelude::*;
/// #[derive(Module)]
/// struct Residual {
///     inner: nn::Linear,
///     hooks: nn::Hooks,
/// }
///
/// impl Layer for Residual {
///     fn forward(&self, x: &Tensor) -> Result<Tensor> {
///         self.hooks.apply(x + self.inner.forward(x)?)
///     }
/// }
/// ```
///
/// The field's name does not matter, but its path does. With `#[module(rename = "body.hooks")]`,
/// it takes the hooks for `body`, which may be a list or a type from another crate.
///
/// Clones share their hooks, as they do their variables. A [`deep_clone`](Module::deep_clone)
/// starts with none.
#[derive(Clone)]
pub struct Hooks(Arc<Shared>);

struct Shared {
    /// A plan that was traced without hooks follows this, and serves again once they are gone.
    in_use: Flag,
    chain: Lock<Option<Arc<Chain>>>,
}

/// The hooks between one change and the next.
struct Chain {
    hooks: Vec<Hook>,
    version: usize,
    /// A plan that was traced with these hooks follows this.
    is_current: Flag,
}

impl Hooks {
    /// `output`, after each hook in the order that they were registered.
    pub fn apply(&self, output: Tensor) -> Result<Tensor> {
        if !self.0.in_use.get() {
            return Ok(output);
        }
        let Some(chain) = self.0.chain.lock().clone() else { return Ok(output) };
        // Reading the flag is what has a trace follow it.
        chain.is_current.get();
        output.check()?;
        context::at(None, || chain.hooks.iter().try_fold(output, |output, hook| hook(&output)))
    }

    /// A number that grows whenever a hook is registered or removed. A cache of a model's results,
    /// such as of keys and values, holds only while this and each
    /// [`Variable::version`](crate::Variable::version) stay the same.
    pub fn version(&self) -> usize {
        self.0.chain.lock().as_ref().map_or(0, |chain| chain.version)
    }

    pub(super) fn register(&self, hook: Hook) -> Result<HookHandle> {
        self.change(|hooks| hooks.push(hook.clone()))?;
        Ok(HookHandle { hooks: self.clone(), hook })
    }

    fn change(&self, edit: impl FnOnce(&mut Vec<Hook>)) -> Result<()> {
        let mut chain = self.0.chain.lock();
        let mut hooks = chain.as_ref().map(|old| old.hooks.clone()).unwrap_or_default();
        edit(&mut hooks);
        self.0.in_use.set(!hooks.is_empty())?;
        let mut version = 1;
        if let Some(old) = chain.take() {
            old.is_current.set(false)?;
            version += old.version;
        }
        *chain = Some(Arc::new(Chain { hooks, version, is_current: Flag::new(true) }));
        Ok(())
    }

    pub(super) fn id(&self) -> usize {
        self.0.in_use.id()
    }
}

impl Default for Hooks {
    fn default() -> Self {
        Self(Arc::new(Shared { in_use: Flag::new(false), chain: Lock::new(None) }))
    }
}

impl fmt::Debug for Hooks {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let count = self.0.chain.lock().as_ref().map_or(0, |chain| chain.hooks.len());
        f.debug_tuple("Hooks").field(&count).finish()
    }
}

impl Module for Hooks {
    fn visit(&self, visitor: &mut Visitor<'_>) {
        visitor.show(Item::Hooks(self));
    }

    fn unshare(&mut self, copies: &Copies) {
        if let Some(copy) = copies.hooks.get(&self.id()) {
            self.clone_from(copy);
        }
    }
}

/// What a walk over a module finds of its parts, by their names.
#[derive(Default)]
pub(super) struct Points {
    kinds: BTreeMap<String, &'static str>,
    /// In the order of the walk.
    pub hooks: Vec<(String, Hooks)>,
    /// Whether the walk is in a field of hooks, whose path is not that of their owner.
    in_field: bool,
}

impl Points {
    pub fn of(module: &(impl Module + ?Sized)) -> Self {
        let mut points = Self::default();
        points.kinds.insert(String::new(), module.kind());
        walk(module, |path, item| points.see(path, item));
        points
    }

    fn see(&mut self, path: &str, item: Item) {
        match item {
            Item::Enter(kind) => {
                self.in_field = kind == "Hooks";
                self.kinds.insert(path.into(), kind);
            }
            Item::Leave => self.in_field = false,
            Item::Hooks(hooks) => {
                let parent = path.rsplit_once('.').map_or("", |(parent, _)| parent);
                let name = if self.in_field { parent } else { path };
                // A wrapper's hooks come after those of what it wraps, and take their place.
                self.hooks.retain(|(earlier, _)| earlier != name);
                self.hooks.push((name.into(), hooks.clone()));
            }
            Item::Variable(_) | Item::Mode(_) => {}
        }
    }

    /// The hooks of the part that is called `name`.
    pub fn find(&self, name: &str) -> Result<&Hooks> {
        if let Some((_, hooks)) = self.hooks.iter().find(|(own, _)| own == name) {
            return Ok(hooks);
        }
        match self.kinds.get(name).copied() {
            None | Some("None") => {
                bail!(Argument, "there is no part called {name:?}; `hook_points` lists the names")
            }
            Some("Variable") => {
                bail!(Argument, "{name:?} is a variable; its gradient is among those of `backward`")
            }
            Some("Vec" | "Array" | "Tuple" | "BTreeMap") => {
                bail!(Argument, "{name:?} is a list, which has no output; name one of its members")
            }
            Some(kind) => bail!(
                Argument,
                "{name:?} is a `{kind}`, which does not show its output; give that type a field of \
                 `nn::Hooks` and end its `forward` with `self.hooks.apply(output)`, or name a layer \
                 inside it"
            ),
        }
    }
}

/// A hook that has been registered. It stays until it is removed, even if this is dropped.
#[doc(alias = "RemovableHandle")]
pub struct HookHandle {
    hooks: Hooks,
    hook: Hook,
}

impl HookHandle {
    /// Removes the hook, if it is still there.
    #[track_caller]
    pub fn remove(&self) -> Result<()> {
        let is_other = |hook: &Hook| !Arc::ptr_eq(hook, &self.hook);
        op("HookHandle::remove", || self.hooks.change(|hooks| hooks.retain(is_other)))
    }
}

impl fmt::Debug for HookHandle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("HookHandle").finish_non_exhaustive()
    }
}

/// The forward hook that has the gradient of its output go through `hook`.
pub(super) fn on_gradient(hook: Hook) -> Hook {
    Arc::new(move |output| {
        if !crate::autograd::wanted(&[output]) {
            return Ok(output.clone());
        }
        crate::trace::note_user_rule();
        let hook = hook.clone();
        Ok(output.detach().with_rule(&[output], move |step| {
            let grad = context::at(None, || hook(step.grad()))?;
            step.grad().expect_like(&grad).map_err(|e| e.within(format_args!("a hook")))?;
            Ok(parts![grad])
        }))
    })
}
