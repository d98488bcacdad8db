//! Writing variables in place: an optimiser's step, or a cache's.

use alloc::vec::Vec;

use rushlight_kernel::op::{Background, Shift, WriteSlice};
use rushlight_kernel::program::{Builder, Expr};
use rushlight_kernel::{Op, Spec};
use rushlight_system::Guard;
use smallvec::SmallVec;

use super::{Variable, expect_one_value, expect_reachable};
use crate::autograd::cuts;
use crate::context::op;
use crate::dispatch::{Kernel, map_kernel};
use crate::error::ensure;
use crate::tensor::shape::{expands_to, resized};
use crate::{Result, Tensor, overlay, trace};

/// From the old values and the inputs to the new values. Behind `dyn`, it lets all updates share
/// one compiled copy of the code around it.
type UpdateFormula<'f> = &'f mut dyn for<'a> FnMut(Vec<Expr<'a>>, &[Expr<'a>]) -> Vec<Expr<'a>>;

type List<T> = SmallVec<[T; 8]>;

impl Variable {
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
        f: UpdateFormula,
    ) -> Result<()> {
        ensure!(!variables.is_empty(), Argument, "there are no variables to update");
        let builder = Builder::default();
        let dtypes: List<_> = variables.iter().map(|variable| variable.dtype()).collect();
        let old = dtypes.iter().map(|&dtype| builder.input(dtype)).collect();
        let elements: List<_> = inputs.iter().map(|input| builder.input(input.dtype())).collect();
        let program = builder.finish(f(old, &elements));
        rewrite(variables, inputs, |operands| {
            let shape = operands[0].shape();
            for (number, operand) in operands.iter().enumerate() {
                let found = operand.shape();
                let is_variable = number < variables.len();
                let fits = if is_variable { found == shape } else { expands_to(found, shape) };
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
                let whole = operands[0].shape();
                let found = values.shape();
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
}

/// Replaces `variables` by the outputs of a kernel whose inputs are their values, then `others`.
fn rewrite(
    variables: &[&Variable],
    others: &[&Tensor],
    describe: impl for<'a> FnOnce(&'a [&'a Tensor]) -> Result<Kernel<'a>>,
) -> Result<()> {
    expect_reachable()?;
    for other in others {
        expect_one_value(other)?;
    }
    let order = locking_order(variables)?;

    // A trace or an overlay takes the new values, so the old buffers must stay as they are.
    if trace::is_tracing() || overlay::is_active() {
        let values: List<_> = variables.iter().map(|variable| variable.current()).collect();
        let operands: List<_> = values.iter().chain(others.iter().copied()).collect();
        let results = describe(&operands)?.run()?;
        return variables.iter().zip(results).try_for_each(|(variable, new)| variable.store(new));
    }

    let mut values = lock_for_writing(variables, &order);
    let operands: List<_> =
        values.iter().map(|value| &**value).chain(others.iter().copied()).collect();
    let reusable = (0..values.len()).filter(|&number| operands[number].is_reusable());
    let in_place: List<_> = reusable.map(|number| (number, number)).collect();
    let results = describe(&operands)?.run_in_place(&in_place)?;
    drop(operands);
    // None is replaced until all are known to fit their pools.
    let results = values.iter().zip(results).map(|(old, new)| new.in_pool_of(old));
    let results = results.collect::<Result<List<_>>>()?;
    for (value, new) in values.iter_mut().zip(results) {
        **value = new;
    }
    Ok(())
}

/// The positions of `variables` by their identity. Threads that lock in this order cannot deadlock.
fn locking_order(variables: &[&Variable]) -> Result<List<usize>> {
    let mut order: List<_> = (0..variables.len()).collect();
    order.sort_unstable_by_key(|&number| variables[number].id());
    let repeats = order.windows(2).any(|pair| variables[pair[0]] == variables[pair[1]]);
    ensure!(!repeats, Argument, "one variable is listed twice");
    Ok(order)
}

/// The values of `variables`, which are locked in `order` but given in their own.
fn lock_for_writing<'a>(variables: &[&'a Variable], order: &[usize]) -> List<Guard<'a, Tensor>> {
    let mut guards: List<_> = variables.iter().map(|_| None).collect();
    for &number in order {
        guards[number] = Some(variables[number].lock());
        variables[number].note_write();
    }
    guards.into_iter().flatten().collect()
}
