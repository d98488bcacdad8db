//! The only things that change: variables, which hold a tensor, and flags, which hold a mode.
//! Keeping all state in these is what lets `compile` find it.

use alloc::boxed::Box;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::fmt;
use core::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use rushlight_kernel::op::{Background, Shift, WriteSlice};
use rushlight_kernel::program::{Builder, Expr};
use rushlight_kernel::{Op, Spec};
use rushlight_system::{Guard, Lock};
use smallvec::SmallVec;

use crate::autograd::{Edge, Node, Role, cuts, is_grad_enabled};
use crate::context::{self, op};
use crate::dispatch::Kernel;
use crate::dispatch::map_kernel;
use crate::error::ensure;
use crate::overlay::{self, Seen};
use crate::tensor::Data;
use crate::tensor::shape::{expands_to, resized};
use crate::{DType, Device, Result, Target, Tensor, trace};

/// From the old values and the inputs to the new values. Behind `dyn`, it lets all updates share
/// one compiled copy of the code around it.
type Formula<'f> = &'f mut dyn for<'a> FnMut(Vec<Expr<'a>>, &[Expr<'a>]) -> Vec<Expr<'a>>;

/// From what any release stored for a variable, of whatever shape, to its value in this one.
type Upgrade = fn(&Tensor) -> Result<Tensor>;

type Hook = Box<dyn Fn() -> Result<()> + Send + Sync>;

type List<T> = SmallVec<[T; 8]>;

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
    leaf: Edge,
    /// Only a parameter has this.
    trainable: Option<Flag>,
    /// Whether it is frozen only because its value is quantised.
    thaws: AtomicBool,
    version: AtomicUsize,
    /// If the value is this rank's shard of a tensor, that tensor's shape.
    whole: Option<Box<[usize]>>,
    upgrade: Option<Upgrade>,
    before_load: Lock<Option<Hook>>,
}

impl Variable {
    /// A variable that gets gradients. One that is [quantised](crate::Quantized) starts frozen.
    #[track_caller]
    pub fn parameter(value: Tensor) -> Result<Self> {
        op("parameter", || {
            value.expect_float()?;
            let quantized = value.is_quantized();
            Ok(Self::new(value, Some(Flag::new(!quantized)))?.thawing(quantized))
        })
    }

    /// A variable that never gets gradients. Like [`set`](Self::set), it keeps only the values.
    #[track_caller]
    pub fn buffer(value: Tensor) -> Result<Self> {
        op("buffer", || {
            let buffer = Self::new(value.clone(), None)?;
            cuts::note(buffer.leaf(), &value);
            Ok(buffer)
        })
    }

    fn new(value: Tensor, trainable: Option<Flag>) -> Result<Self> {
        value.check()?;
        expect_one_value(&value)?;
        let traced = !value.has_values();
        ensure!(
            !traced,
            Compile,
            "make variables outside the compiled function, and `set` them inside"
        );
        let constant = value.layout().strides.iter().all(|&stride| stride == 0);
        let waiting = constant && context::with(|context| context.uninitialized);
        let value = if waiting { value.detach() } else { value.detach().packed()? };
        let leaf =
            Node::leaf(&value, if trainable.is_some() { Role::Parameter } else { Role::Buffer });
        let (thaws, version) = (AtomicBool::new(false), AtomicUsize::new(0));
        let value = Lock::new(value);
        Ok(Self(Arc::new(Cell {
            leaf,
            value,
            trainable,
            thaws,
            version,
            whole: None,
            upgrade: None,
            before_load: Lock::new(None),
        })))
    }

    fn thawing(self, thaws: bool) -> Self {
        self.0.thaws.store(thaws, Ordering::Relaxed);
        self
    }

    /// Marks a new variable as a shard of a tensor of this `shape`.
    pub(crate) fn shard_of(mut self, shape: &[usize]) -> Self {
        Arc::get_mut(&mut self.0).expect("a new variable").whole = Some(shape.into());
        self
    }

    /// Has loading pass a new variable's stored value through `upgrade`.
    pub(crate) fn upgraded_by(mut self, upgrade: Upgrade) -> Self {
        Arc::get_mut(&mut self.0).expect("a new variable").upgrade = Some(upgrade);
        self
    }

    pub(crate) fn upgrade(&self) -> Option<Upgrade> {
        self.0.upgrade
    }

    /// Has `hook` run whenever saved state is about to be loaded into this variable, before any of
    /// that state is set.
    pub(crate) fn before_load(&self, hook: impl Fn() -> Result<()> + Send + Sync + 'static) {
        *self.0.before_load.lock() = Some(Box::new(hook));
    }

    pub(crate) fn announce_load(&self) -> Result<()> {
        self.0.before_load.lock().as_ref().map_or(Ok(()), |hook| hook())
    }

    pub(crate) fn whole_shape(&self) -> Option<&[usize]> {
        self.0.whole.as_deref().filter(|_| cfg!(feature = "mpi"))
    }

    /// The value now. Gradients flow from it to this variable, if that is trainable.
    pub fn get(&self) -> Tensor {
        if let Err(error) = expect_reachable() {
            let spec = self.0.leaf.node.outputs.lock()[0].clone();
            return Tensor::of(spec, Device::cpu(), Data::Failed(error));
        }
        match self.seen() {
            Seen::Substitute(value) if is_grad_enabled() => value,
            Seen::Substitute(value) => value.detach(),
            Seen::Own(value) if !is_grad_enabled() => value,
            Seen::Own(value) if self.is_trainable() => value.with_edge(Some(self.0.leaf.clone())),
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
            let quantized = packed.is_quantized();
            self.store(packed)?;
            cuts::note(self.leaf(), value);
            self.follow_format(quantized)
        })
    }

    /// Blocks cannot be trained. What the user froze stays frozen, whatever it holds.
    fn follow_format(&self, quantized: bool) -> Result<()> {
        if quantized && self.0.trainable.as_ref().is_some_and(Flag::peek) {
            self.set_trainable(false)?;
            self.0.thaws.store(true, Ordering::Relaxed);
        } else if !quantized && self.0.thaws.load(Ordering::Relaxed) {
            self.set_trainable(true)?;
        }
        Ok(())
    }

    /// A count that moves on at each write, by which a cache can tell that it is out of date.
    pub fn version(&self) -> usize {
        self.0.version.load(Ordering::Relaxed)
    }

    /// Moves the [`version`](Self::version) on. Whoever writes calls it while holding the lock,
    /// which spares each step an atomic addition for each of its variables.
    pub(crate) fn note_write(&self) {
        let next = self.0.version.load(Ordering::Relaxed).wrapping_add(1);
        self.0.version.store(next, Ordering::Relaxed);
    }

    fn replace(&self, value: Tensor) {
        let mut held = self.lock();
        self.note_write();
        *held = value;
    }

    /// Rewrites variables of one shape, element by element, from themselves and from `inputs`
    /// that broadcast to it. It is one pass, in place, and records no gradient: an optimiser's step.
    #[track_caller]
    pub fn update<const V: usize, const N: usize>(
        variables: [&Variable; V],
        inputs: [&Tensor; N],
        f: impl for<'a> FnOnce([Expr<'a>; V], [Expr<'a>; N]) -> [Expr<'a>; V],
    ) -> Result<()> {
        let mut f = Some(f);
        op("update", || {
            Self::update_all(&variables, &inputs, &mut |old, inputs| {
                let f = f.take().expect("a formula is traced once");
                f(core::array::from_fn(|i| old[i]), core::array::from_fn(|i| inputs[i])).into()
            })
        })
    }

    /// [`update`](Self::update), for lists of any length.
    pub(crate) fn update_all(
        variables: &[&Variable],
        inputs: &[&Tensor],
        f: Formula,
    ) -> Result<()> {
        ensure!(!variables.is_empty(), Argument, "there are no variables to update");
        let builder = Builder::default();
        let dtypes: List<_> = variables.iter().map(|variable| variable.dtype()).collect();
        let old = dtypes.iter().map(|&dtype| builder.input(dtype)).collect();
        let elements: List<_> = inputs.iter().map(|input| builder.input(input.dtype())).collect();
        let program = builder.finish(f(old, &elements));
        rewrite(variables, inputs, |operands| {
            let shape = operands[0].shape();
            for (i, found) in operands.iter().map(|operand| operand.shape()).enumerate() {
                let fits = if i < dtypes.len() { found == shape } else { expands_to(found, shape) };
                ensure!(fits, Shape, "cannot update a variable of {shape:?} with {found:?}");
            }
            let mut kernel = map_kernel(program, operands, shape, &[]);
            kernel.outputs.extend(dtypes.iter().map(|&dtype| Spec::contiguous(dtype, shape)));
            Ok(kernel)
        })
    }

    /// Writes `values` along `dim` from position `start`, a single i64, in place: a KV cache's
    /// step. The position is a tensor so that one compiled plan serves them all.
    #[track_caller]
    pub fn write_slice(&self, dim: isize, start: &Tensor, values: &Tensor) -> Result<()> {
        op("write_slice", || {
            let start = start.as_index()?.reshape(())?;
            rewrite(&[self], &[values, &start], |operands| {
                let (whole, found) = (operands[0].shape(), values.shape());
                let dim = operands[0].axis_among(dim, whole.len())?;
                let len = found.get(dim).copied().unwrap_or(0);
                let fits = len <= whole[dim] && resized(whole, dim, len)[..] == *found;
                ensure!(fits, Shape, "cannot write {found:?} along dimension {dim} of {whole:?}");
                operands[0].expect_same_dtype(values)?;
                let output = Spec::contiguous(values.dtype(), whole);
                let write = WriteSlice {
                    background: Background::Input,
                    regions: alloc::vec![output.layout.slice(dim, 0, len, 1)],
                    add: false,
                    shift: Some(Shift {
                        stride: output.layout.strides[dim] as usize,
                        size: whole[dim] - len + 1,
                    }),
                };
                Ok(Kernel::new(Op::WriteSlice(write), operands, [output]))
            })?;
            if values.requires_grad() {
                cuts::note(self.leaf(), values);
            }
            Ok(())
        })
    }

    /// Writes `rows` in place, in order, at an `index` of their shape.
    pub(crate) fn write_rows(&self, index: &Tensor, rows: &Tensor) -> Result<()> {
        rewrite(&[self], &[index, rows], |operands| {
            let output = Spec::contiguous(operands[0].dtype(), operands[0].shape());
            Ok(Kernel::new(Op::Scatter { dim: 0, reduction: None }, operands, [output]))
        })
    }

    /// Moves the value to another device or dtype. It stays the same variable.
    #[track_caller]
    pub fn to(&self, target: impl Target) -> Result<()> {
        op("to", || {
            let (old, (dtype, device)) = (self.stored(), target.split());
            if dtype.is_none_or(|d| d == old.dtype()) && device.is_none_or(|d| d == old.device()) {
                return Ok(());
            }
            let used = trace::has_used(self);
            ensure!(!used, Compile, "move variables before calling the compiled function");
            // One that is waiting to be loaded goes on taking no memory.
            let new = match old.numel() > 1 && old.layout().strides.iter().all(|&step| step == 0) {
                true => old.flatten(0, -1)?.select(0, 0)?.to(target)?.expanded(old.shape())?,
                false => old.to(target)?,
            };
            if self.is_parameter() {
                new.expect_float()?;
            }
            let new = new.in_pool_of(&old)?;
            self.0.leaf.node.outputs.lock()[0] = new.spec().clone();
            self.replace(new);
            Ok(())
        })
    }

    /// The shape of the value.
    pub fn shape(&self) -> Vec<usize> {
        self.lock().shape().into()
    }

    /// The dtype of the value.
    pub fn dtype(&self) -> DType {
        self.lock().dtype()
    }

    /// The device of the value.
    pub fn device(&self) -> Device {
        self.lock().device()
    }

    /// Whether this was made by [`parameter`](Self::parameter), even if it is now frozen.
    pub fn is_parameter(&self) -> bool {
        self.0.trainable.is_some()
    }

    /// Whether this is a parameter that is not frozen.
    pub fn is_trainable(&self) -> bool {
        self.0.trainable.as_ref().is_some_and(Flag::get)
    }

    /// Freezes or thaws a parameter. A buffer is left as it is.
    #[track_caller]
    pub fn set_trainable(&self, trainable: bool) -> Result<()> {
        op("set_trainable", || self.0.trainable.iter().try_for_each(|flag| flag.set(trainable)))?;
        self.0.thaws.store(false, Ordering::Relaxed);
        Ok(())
    }

    /// Another cell with the same value and role.
    pub(crate) fn copy(&self) -> Result<Self> {
        let trainable = self.0.trainable.as_ref().map(|flag| Flag::new(flag.peek()));
        Ok(Self::new(self.current(), trainable)?.thawing(self.0.thaws.load(Ordering::Relaxed)))
    }

    /// Notes that someone has found this variable, to train, move or save it.
    pub(crate) fn mark_listed(&self) {
        self.0.leaf.node.is_listed.store(true, Ordering::Relaxed);
    }

    pub(crate) fn leaf(&self) -> &Edge {
        &self.0.leaf
    }

    /// Its identity. Whoever locks several variables does so in this order.
    pub(crate) fn id(&self) -> usize {
        Arc::as_ptr(&self.0) as usize
    }

    pub(crate) fn is_unique(&self) -> bool {
        Arc::strong_count(&self.0) == 1
    }

    pub(crate) fn lock(&self) -> Guard<'_, Tensor> {
        self.0.value.lock()
    }

    /// The real value, even while tracing.
    pub(crate) fn stored(&self) -> Tensor {
        self.lock().clone()
    }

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

    /// Gives it a packed `value` like its last.
    pub(crate) fn store(&self, value: Tensor) -> Result<()> {
        expect_one_value(&value)?;
        if let Some(value) = overlay::write(self, value)
            && let Some(value) = trace::write(self, value)?
        {
            let value = value.in_pool_of(&self.stored())?;
            self.replace(value);
        }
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

/// Replaces `variables` by the outputs of a kernel whose inputs are their values, then `others`.
fn rewrite(
    variables: &[&Variable],
    others: &[&Tensor],
    describe: impl for<'a> FnOnce(&'a [&'a Tensor]) -> Result<Kernel<'a>>,
) -> Result<()> {
    expect_reachable()?;
    others.iter().try_for_each(|other| expect_one_value(other))?;
    let mut order: List<_> = variables.iter().map(|variable| variable.id()).zip(0usize..).collect();
    order.sort_unstable();
    let repeats = order.windows(2).any(|pair| pair[0].0 == pair[1].0);
    ensure!(!repeats, Argument, "one variable is listed twice");

    if trace::is_tracing() || overlay::is_active() {
        let values: List<_> = variables.iter().map(|variable| variable.current()).collect();
        let operands: List<_> = values.iter().chain(others.iter().copied()).collect();
        let results = describe(&operands)?.run()?;
        return variables.iter().zip(results).try_for_each(|(variable, new)| variable.store(new));
    }
    let mut guards: List<_> = variables.iter().map(|_| None).collect();
    order.iter().for_each(|&(_, i)| guards[i] = Some(variables[i].lock()));
    variables.iter().for_each(|variable| variable.note_write());
    let mut values: List<_> = guards.into_iter().flatten().collect();
    let operands: List<_> =
        values.iter().map(|value| &**value).chain(others.iter().copied()).collect();
    let in_place: List<_> =
        (0..values.len()).filter(|&i| operands[i].is_reusable()).map(|i| (i, i)).collect();
    let results = describe(&operands)?.run_in_place(&in_place)?;
    drop(operands);
    let settled = values.iter().zip(results).map(|(old, new)| new.in_pool_of(old));
    let results: List<_> = settled.collect::<Result<_>>()?;
    values.iter_mut().zip(results).for_each(|(value, new)| **value = new);
    Ok(())
}

/// Variables are equal if they are the same cell.
impl PartialEq for Variable {
    fn eq(&self, other: &Self) -> bool {
        self.id() == other.id()
    }
}

impl Eq for Variable {}

impl core::hash::Hash for Variable {
    fn hash<H: core::hash::Hasher>(&self, state: &mut H) {
        self.id().hash(state);
    }
}

impl fmt::Debug for Variable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (value, role) =
            (self.stored(), if self.is_parameter() { "parameter" } else { "buffer" });
        write!(f, "{role}({} {:?} on {})", value.dtype(), value.shape(), value.device())
    }
}

/// A shared switch. A plan that read it is reused only while it has the same setting.
#[derive(Clone, Debug)]
pub(crate) struct Flag(Arc<AtomicBool>);

impl Flag {
    pub fn new(value: bool) -> Self {
        Self(Arc::new(value.into()))
    }

    pub fn get(&self) -> bool {
        let value = self.peek();
        trace::depend_on(self, value);
        overlay::setting(self, value)
    }

    /// The setting, without a trace learning of it.
    pub fn peek(&self) -> bool {
        self.0.load(Ordering::Relaxed)
    }

    pub fn set(&self, value: bool) -> Result<()> {
        ensure!(
            !trace::is_tracing(),
            Compile,
            "a replay would not repeat this change of mode; make it outside the compiled function"
        );
        if !overlay::switch(self, value) {
            self.0.store(value, Ordering::Relaxed);
        }
        Ok(())
    }

    pub fn id(&self) -> usize {
        Arc::as_ptr(&self.0) as usize
    }
}
