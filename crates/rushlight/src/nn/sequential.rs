//! Layers, activations and closures, applied one after another.

use alloc::sync::Arc;
use alloc::vec::Vec;
use core::any::type_name;
use core::fmt;
use core::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::{Copies, Hooks, Layer, Module, Visitor};
use crate::autograd::{Edge, Moment, Role, is_grad_enabled};
use crate::context::op;
use crate::error::ensure;
use crate::{Result, Tensor};

/// Layers applied in order, and named by their positions: `0.weight`, `2.bias`. An empty one is
/// the identity.
///
/// ```
/// # use rushlight::prelude::*;
/// let model = nn::sequential![
///     nn::Linear::new(4, 8)?,
///     Tensor::relu,
///     nn::Linear::new(8, 2)?,
///     |x: &Tensor| x.log_softmax(-1),
/// ];
/// assert_eq!(model.forward(&Tensor::ones([5, 4])?)?.shape(), [5, 2]);
/// assert_eq!(model.state()[2].0, "2.weight");
/// # Ok::<(), rushlight::Error>(())
/// ```
#[doc(alias = "Identity")]
#[derive(Clone, Default)]
#[must_use]
pub struct Sequential {
    members: Vec<Member>,
    hooks: Hooks,
}

/// A layer at its place in a sequence, where hooks can reach it whatever it is.
#[derive(Clone)]
struct Member {
    name: &'static str,
    layer: Arc<dyn Stage>,
    hooks: Hooks,
}

impl Module for Member {
    fn visit(&self, visitor: &mut Visitor<'_>) {
        self.layer.visit(visitor);
        self.hooks.visit(visitor);
    }

    fn kind(&self) -> &'static str {
        self.layer.kind()
    }

    fn unshare(&mut self, copies: &Copies) {
        // The `Arc` is a stage too, but one that cannot be copied.
        if let Some(copy) = Stage::unshared(&*self.layer, copies) {
            self.layer = copy;
        }
        self.hooks.unshare(copies);
    }
}

impl Layer for Member {
    fn forward(&self, input: &Tensor) -> Result<Tensor> {
        self.hooks.apply(self.layer.forward(input)?)
    }
}

/// A layer whose type is forgotten, but which can still be copied.
pub trait Stage: Layer {
    fn unshared(&self, copies: &Copies) -> Option<Arc<dyn Stage>>;
}

impl<L: Layer + 'static> Stage for L {
    fn unshared(&self, copies: &Copies) -> Option<Arc<dyn Stage>> {
        let mut copy = self.try_clone()?;
        copy.unshare(copies);
        Some(Arc::new(copy))
    }
}

/// A [`Sequential`] of the listed layers and functions.
#[doc(hidden)]
#[macro_export]
macro_rules! __sequential {
    ($($layer:expr),* $(,)?) => {
        $crate::nn::Sequential::new()$(.then($layer))*
    };
}

impl Sequential {
    /// No layers yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a [`Layer`], or a function from `&Tensor` to `Tensor` or `Result<Tensor>`. A function
    /// lists no variables, so it is an error for it to use a parameter that nothing else lists.
    pub fn then<Kind, L: IntoLayer<Kind>>(mut self, layer: L) -> Self {
        let layer = layer.into_layer();
        self.members.push(Member { name: short_name::<L>(), layer, hooks: Hooks::default() });
        self
    }

    /// The number of layers.
    pub fn len(&self) -> usize {
        self.members.len()
    }

    /// Whether there are no layers.
    pub fn is_empty(&self) -> bool {
        self.members.is_empty()
    }

    /// Each layer, in order.
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = &dyn Layer> + ExactSizeIterator {
        self.members.iter().map(|member| member as &dyn Layer)
    }
}

impl Layer for Sequential {
    fn forward(&self, input: &Tensor) -> Result<Tensor> {
        input.check()?;
        let mut x = input.clone();
        for (number, member) in self.members.iter().enumerate() {
            let name = member.name;
            let output = member.forward(&x).and_then(|y| y.check().map(|()| y));
            x = output.map_err(|error| error.within(format_args!("layer {number} ({name})")))?;
        }
        self.hooks.apply(x)
    }
}

impl Module for Sequential {
    fn visit(&self, visitor: &mut Visitor<'_>) {
        self.members.visit(visitor);
        self.hooks.visit(visitor);
    }

    fn try_clone(&self) -> Option<Self> {
        Some(self.clone())
    }

    fn unshare(&mut self, copies: &Copies) {
        self.members.unshare(copies);
        self.hooks.unshare(copies);
    }
}

impl<L: Layer + 'static> FromIterator<L> for Sequential {
    fn from_iter<I: IntoIterator<Item = L>>(layers: I) -> Self {
        layers.into_iter().fold(Self::new(), Self::then::<(), L>)
    }
}

impl fmt::Debug for Sequential {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut list = f.debug_tuple("Sequential");
        for member in &self.members {
            list.field(&format_args!("{}", member.name));
        }
        list.finish()
    }
}

/// What can stand in a [`Sequential`]. `Kind` only tells layers from functions, and is inferred.
pub trait IntoLayer<Kind> {
    #[doc(hidden)]
    fn into_layer(self) -> Arc<dyn Stage>;
}

impl<L: Layer + 'static> IntoLayer<()> for L {
    fn into_layer(self) -> Arc<dyn Stage> {
        Arc::new(self)
    }
}

impl<F: Fn(&Tensor) -> Result<Tensor> + Send + Sync + 'static> IntoLayer<Result<Tensor>> for F {
    fn into_layer(self) -> Arc<dyn Stage> {
        Arc::new(Function::new(self, op_name::<F>()))
    }
}

impl<F: Fn(&Tensor) -> Tensor + Send + Sync + 'static> IntoLayer<Tensor> for F {
    fn into_layer(self) -> Arc<dyn Stage> {
        Arc::new(Function::new(move |x: &Tensor| Ok(self(x)), op_name::<F>()))
    }
}

struct Function<F> {
    call: F,
    /// An op that is passed by name has no line of the user's, so it takes the sequence's.
    op: Option<&'static str>,
    /// Whether the model has been asked for its variables, so that those it has are marked.
    is_visited: AtomicBool,
    /// Whether a call since then has found no stray parameter.
    is_checked: AtomicBool,
}

impl<F> Function<F> {
    fn new(call: F, op: Option<&'static str>) -> Self {
        Self { call, op, is_visited: AtomicBool::new(false), is_checked: AtomicBool::new(false) }
    }
}

/// Refuses an `output`, computed since `start`, that uses a parameter which no module has listed.
fn expect_listed(start: Moment, input: &Tensor, output: &Tensor) -> Result<()> {
    let is_input = |edge: &Edge| input.edge().is_some_and(|own| own.id() == edge.id());
    let is_stray = |edge: &Edge| {
        edge.node.role == Role::Parameter && !edge.node.is_listed.load(Relaxed) && !is_input(edge)
    };
    ensure!(
        !start.edges_back(output.edge().into_iter()).iter().any(is_stray),
        Argument,
        "this function uses a parameter that the model does not list, which would be neither \
         trained nor saved; put its layer in the sequence, or in a struct that derives `Module` and \
         implements `Layer`"
    );
    Ok(())
}

impl<F> Module for Function<F> {
    fn visit(&self, _: &mut Visitor<'_>) {
        self.is_visited.store(true, Relaxed);
    }

    fn kind(&self) -> &'static str {
        self.op.unwrap_or("function")
    }
}

impl<F: Fn(&Tensor) -> Result<Tensor> + Send + Sync> Layer for Function<F> {
    fn forward(&self, input: &Tensor) -> Result<Tensor> {
        if let Some(name) = self.op {
            return op(name, || (self.call)(input));
        }
        if self.is_checked.load(Relaxed) || !self.is_visited.load(Relaxed) || !is_grad_enabled() {
            return (self.call)(input);
        }
        let start = Moment::now();
        let output = (self.call)(input)?;
        op("Sequential", || expect_listed(start, input, &output))?;
        self.is_checked.store(true, Relaxed);
        Ok(output)
    }
}

fn op_name<F>() -> Option<&'static str> {
    type_name::<F>().starts_with("rushlight::ops::").then(short_name::<F>)
}

/// The name of a type or function, without its path or its generic arguments.
pub(super) fn short_name<T: ?Sized>() -> &'static str {
    let name = type_name::<T>();
    let path = if name.ends_with('>') { name.split('<').next().unwrap_or(name) } else { name };
    path.rsplit("::").next().unwrap_or(path).trim_matches(['{', '}'])
}
