//! The only things that change: variables, which hold a tensor, and flags, which hold a mode.
//! Keeping all state in these is what lets `compile` find it.
//!
//! Two things may stand between a variable and its readers and writers. A *trace* gives stand-ins
//! for what it holds, and records what is written. An *overlay* hides its value for the length of a
//! closure, to run a module again as it was, or with other weights.
//!
//! A variable keeps no history, so storing a computed tensor in one *cuts* the graph. Cuts are
//! noted, so that a gradient which one has spoilt is an error.

mod flag;
mod freezing;
mod loading;
mod properties;
mod update;

use alloc::sync::Arc;
use core::sync::atomic::{AtomicBool, AtomicUsize};

pub(crate) use flag::Flag;
use loading::Loading;
use rushlight_system::{Guard, Lock};

use crate::autograd::{Edge, Node, Role, cuts, is_grad_enabled};
use crate::context::{self, op};
use crate::error::ensure;
use crate::overlay::{self, Seen};
use crate::{Result, Tensor, trace};

/// A cell that holds a tensor: a weight, a running mean, an optimiser's moment, a cache.
///
/// Clones are the same cell, which is how weights are tied. A tensor that was read from it keeps
/// its values whatever is written later; a write reuses the memory only if no such tensor lives.
///
/// ```
/// # use rushlight::prelude::*;
/// let w = Variable::parameter(tensor![3.0])?;
/// let gradients = w.get().square().sum(..)?.backward()?;
/// Variable::update([&w], [gradients.of(&w)?], |[w], [grad]| [w - grad * 0.25])?;
/// assert_eq!(w.get().item::<f32>()?, 1.5);
/// # Ok::<(), rushlight::Error>(())
/// ```
#[derive(Clone)]
pub struct Variable(Arc<Cell>);

struct Cell {
    /// Has no edge, and is packed unless it is waiting to be loaded.
    value: Lock<Tensor>,
    /// Where its gradients end, whatever it holds.
    leaf: Edge,
    /// Only a parameter has this, which is off while it is frozen.
    trainable: Option<Flag>,
    /// Whether it is frozen only because its value is quantised.
    thaws: AtomicBool,
    /// Counts the writes.
    version: AtomicUsize,
    /// What to do when it is loaded from a file.
    loading: Loading,
}

impl Variable {
    /// A variable that gets gradients. One that is [quantised](crate::Quantized) starts frozen.
    #[track_caller]
    pub fn parameter(value: Tensor) -> Result<Self> {
        op("parameter", || {
            value.expect_float()?;
            let is_quantized = value.is_quantized();
            Self::new(value, Some(Flag::new(!is_quantized)), is_quantized)
        })
    }

    /// A variable that never gets gradients. Like [`set`](Self::set), it keeps only the values.
    #[track_caller]
    pub fn buffer(value: Tensor) -> Result<Self> {
        op("buffer", || {
            let buffer = Self::new(value.clone(), None, false)?;
            cuts::note(buffer.leaf(), &value);
            Ok(buffer)
        })
    }

    fn new(value: Tensor, trainable: Option<Flag>, thaws: bool) -> Result<Self> {
        value.check()?;
        expect_one_value(&value)?;
        ensure!(
            value.has_values(),
            Compile,
            "make variables outside the compiled function, and `set` them inside"
        );
        // A constant that is about to be loaded over stays one stored element.
        let is_constant = value.layout().strides.iter().all(|&stride| stride == 0);
        let is_waiting = is_constant && context::with(|context| context.uninitialized);
        let value = if is_waiting { value.detach() } else { value.detach().packed()? };

        let role = if trainable.is_some() { Role::Parameter } else { Role::Buffer };
        Ok(Self(Arc::new(Cell {
            leaf: Node::leaf(&value, role),
            value: Lock::new(value),
            trainable,
            thaws: AtomicBool::new(thaws),
            version: AtomicUsize::new(0),
            loading: Loading::default(),
        })))
    }

    /// The value now. Gradients flow from it to this variable, if that is trainable.
    pub fn get(&self) -> Tensor {
        if let Err(error) = expect_reachable() {
            // The next op on this tensor reports the error.
            return self.leaf().failed(error);
        }
        match self.seen() {
            // An overlay's tensor keeps the edge that it came with.
            Seen::Substitute(value) if is_grad_enabled() => value,
            Seen::Substitute(value) => value.detach(),
            Seen::Own(value) if !is_grad_enabled() => value,
            Seen::Own(value) if self.is_trainable() => value.with_edge(Some(self.leaf().clone())),
            // It has an edge only if a backward pass must learn that it has come to a cut.
            Seen::Own(value) => value.with_edge(cuts::marker(self.leaf())),
        }
    }

    /// Replaces the value by another of the same shape, dtype and device. A
    /// [quantised](crate::Quantized) value stays in its blocks, and freezes the variable until
    /// it holds floats again.
    ///
    /// Only the values are kept. If the next backward pass would have gone on through them, asking
    /// for a gradient that it missed is an error; [`functional_call`](crate::nn::functional_call)
    /// lets gradients through.
    #[track_caller]
    pub fn set(&self, value: &Tensor) -> Result<()> {
        op("set", || {
            expect_reachable()?;
            self.stored().expect_like(value)?;
            let packed = value.detach().packed()?;
            let is_quantized = packed.is_quantized();
            self.store(packed)?;
            cuts::note(self.leaf(), value);
            self.freeze_while_quantized(is_quantized)
        })
    }

    /// Changes the real value, and counts the write.
    fn replace(&self, value: Tensor) {
        let mut held = self.lock();
        self.note_write();
        *held = value;
    }

    pub(crate) fn leaf(&self) -> &Edge {
        &self.0.leaf
    }

    pub(crate) fn lock(&self) -> Guard<'_, Tensor> {
        self.0.value.lock()
    }

    /// The real value, even while tracing.
    pub(crate) fn stored(&self) -> Tensor {
        self.lock().clone()
    }

    /// What an overlay or a trace has for it, or else the real value.
    fn seen(&self) -> Seen {
        overlay::read(self, || trace::read(self).unwrap_or_else(|| self.stored()))
    }

    /// What [`get`](Self::get) gives, with no edge.
    pub(crate) fn current(&self) -> Tensor {
        match self.seen() {
            Seen::Own(value) => value,
            Seen::Substitute(value) => value.detach(),
        }
    }

    /// Gives it a packed `value` like its last, unless an overlay or a trace takes the write.
    pub(crate) fn store(&self, value: Tensor) -> Result<()> {
        expect_one_value(&value)?;
        let Some(value) = overlay::write(self, value) else { return Ok(()) };
        let Some(value) = trace::write(self, value)? else { return Ok(()) };
        // If the user made it in a pool of memory, it stays there.
        self.replace(value.in_pool_of(&self.stored())?);
        Ok(())
    }
}

/// A plan holds the variables that it writes, so a host op that waited for one would wait for ever.
#[inline]
pub(crate) fn expect_reachable() -> Result<()> {
    ensure!(
        !context::with(|context| context.in_host_op),
        Unsupported,
        "a host op can use no variables or random numbers; give it what it needs as an input"
    );
    Ok(())
}

fn expect_one_value(value: &Tensor) -> Result<()> {
    ensure!(
        !value.is_batched(),
        Unsupported,
        "a variable cannot hold a value for each example of a `vmap`; if this is batch norm, call \
         `eval` on it, or use group norm"
    );
    Ok(())
}
