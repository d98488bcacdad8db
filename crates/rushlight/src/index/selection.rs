//! Reading and writing through an index. Its numbers and ranges make a view. The dimensions that
//! its tensors index are then merged into one, so that a single gather or scatter serves them all.

use alloc::vec::Vec;

use rushlight_graph::array::Span;
use rushlight_kernel::op::{Background, WriteSlice};
use rushlight_kernel::{Op, Reduction, Shape};

use super::{Index, Indices, Slice};
use crate::context::op;
use crate::dispatch::Kernel;
use crate::error::{bail, ensure};
use crate::ops::{Value, broadcast_all, moving};
use crate::tensor::shape::{check_size, expands_to, wrap};
use crate::{DType, Operand, Result, Tensor, autograd};

impl Tensor {
    /// Python's `self[indices]`; see [`index`](crate::index). Without tensors in the index it
    /// copies nothing. With a mask, the result's shape depends on its values, and so it cannot be
    /// compiled.
    #[doc(alias = "index", alias = "getitem")]
    #[track_caller]
    pub fn i(&self, indices: impl Indices) -> Result<Self> {
        let indices = indices.into_indices();
        op("index", || read(self, &indices))
    }

    /// A copy after Python's `self[indices] = values`, which broadcast.
    #[doc(alias = "setitem")]
    #[track_caller]
    pub fn index_put(&self, indices: impl Indices, values: impl Operand) -> Result<Self> {
        let indices = indices.into_indices();
        op("index_put", || {
            self.autocast_write(values.value(), |base, values| {
                write(base, &indices, values, Write::COPY)
            })
        })
    }

    /// As [`index_put`](Self::index_put), but adding, as often as a position is listed.
    #[track_caller]
    pub fn index_put_add(&self, indices: impl Indices, values: impl Operand) -> Result<Self> {
        let indices = indices.into_indices();
        op("index_put_add", || {
            self.autocast_write(values.value(), |base, values| {
                write(base, &indices, values, Write { add: true, ..Write::COPY })
            })
        })
    }

    /// [`index_put`](Self::index_put), with the result in place of this tensor. If nothing else
    /// shares its memory and no gradient is needed, only the selected elements are written, so a loop
    /// of small writes is cheap. Clones and views keep their values, and so does `self` on an error.
    ///
    /// ```
    /// # use rushlight::prelude::*;
    /// let mut x = Tensor::zeros([3, 2])?;
    /// for row in 0..3 {
    ///     x.index_put_(row, row)?;
    /// }
    /// assert_eq!(x.to_vec::<f32>()?, [0.0, 0.0, 1.0, 1.0, 2.0, 2.0]);
    /// # Ok::<(), rushlight::Error>(())
    /// ```
    #[track_caller]
    pub fn index_put_(&mut self, indices: impl Indices, values: impl Operand) -> Result<()> {
        let indices = indices.into_indices();
        op("index_put", || self.write_over(&indices, values.value(), false))
    }

    /// As [`index_put_`](Self::index_put_), but adding, as often as a position is listed.
    #[track_caller]
    pub fn index_put_add_(&mut self, indices: impl Indices, values: impl Operand) -> Result<()> {
        let indices = indices.into_indices();
        op("index_put_add", || self.write_over(&indices, values.value(), true))
    }

    fn write_over(&mut self, indices: &[Index], values: Value, add: bool) -> Result<()> {
        let is_tracked = matches!(values, Value::Tensor(values) if autograd::wanted(&[values]));
        let in_place = self.is_reusable() && !self.requires_grad() && !is_tracked;
        *self = self.autocast_write(values, |base, values| {
            write(
                base,
                indices,
                values,
                Write { add, in_place: in_place && base.dtype() == self.dtype() },
            )
        })?;
        Ok(())
    }

    /// A `range` of one dimension: `x.slice(-1, 1..)`.
    #[track_caller]
    pub fn slice(&self, dim: isize, range: impl Into<Slice>) -> Result<Self> {
        op("slice", || Ok(self.spanned(self.span(dim, range.into())?)))
    }

    /// A copy with `source` in place of that [`slice`](Self::slice), whose shape it has.
    #[track_caller]
    pub fn slice_scatter(
        &self,
        source: &Tensor,
        dim: isize,
        range: impl Into<Slice>,
    ) -> Result<Self> {
        op("slice_scatter", || {
            let span = self.span(dim, range.into())?;
            let shape = span.of(self.layout()).shape;
            let found = source.shape();
            ensure!(*found == *shape, Shape, "expected a source of {shape:?}, not {found:?}");
            self.replaced(span, source.cast(self.dtype())?)
        })
    }

    fn span(&self, dim: isize, range: Slice) -> Result<Span> {
        let dim = self.axis_among(dim, self.rank())?;
        Ok(Span::default().with(range.within(dim, self.shape()[dim])?))
    }
}

/// An index, checked against one tensor.
#[derive(Default)]
struct Selection {
    span: Span,
    /// The span's shape, with dimensions dropped and added.
    shape: Shape,
    /// The dimensions of `shape` that tensors index, and the positions for each.
    dims: Shape,
    positions: Vec<Tensor>,
}

impl Selection {
    fn new(x: &Tensor, indices: &[Index]) -> Result<Self> {
        let own = x.shape();
        let used = indices.iter().map(dims_used).sum::<usize>();
        ensure!(used <= own.len(), Index, "{used} indices are too many for the shape {own:?}");
        let ellipses = indices.iter().filter(|index| matches!(index, Index::Ellipsis)).count();
        ensure!(ellipses <= 1, Index, "an index can have only one ellipsis");
        let mut all = Self::default();
        let mut dim = 0;
        for index in indices {
            let len =
                if matches!(index, Index::Ellipsis) { own.len() - used } else { dims_used(index) };
            all.add(x, dim, &own[dim..dim + len], index)?;
            dim += len;
        }
        all.shape.extend_from_slice(&own[dim..]);
        Ok(all)
    }

    /// Applies `index` to the dimensions of `x` from `dim`, which have these `sizes`.
    fn add(&mut self, x: &Tensor, dim: usize, sizes: &[usize], index: &Index) -> Result<()> {
        match index {
            Index::Ellipsis => self.shape.extend_from_slice(sizes),
            Index::NewAxis => self.shape.push(1),
            &Index::Position(position) => {
                let size = sizes[0];
                let Some(start) = wrap(position, size) else {
                    bail!(
                        Index,
                        "index {position} is out of range for dimension {dim} of size {size}"
                    );
                };
                self.span = self.span.clone().and(dim, start, 1, 1);
            }
            Index::Slice(slice) => {
                let cut = slice.within(dim, sizes[0])?;
                self.span = self.span.clone().with(cut);
                self.shape.push(cut.len);
            }
            Index::List(list) => {
                let positions = x.device().scope(|| Tensor::from_slice(list, list.len()))?;
                self.pick(sizes[0], positions.wrapped(sizes[0])?);
            }
            Index::Tensor(mask) if mask.dtype() == DType::Bool => {
                let found = mask.shape();
                ensure!(found == sizes, Index, "a mask of {found:?} for dimensions of {sizes:?}");
                // Its dimensions are merged into one.
                self.pick(mask.numel(), mask.true_positions()?.moved(x.device())?);
            }
            Index::Tensor(positions) => {
                self.pick(sizes[0], positions.moved(x.device())?.wrapped(sizes[0])?)
            }
        }
        Ok(())
    }

    fn pick(&mut self, size: usize, positions: Tensor) {
        self.dims.push(self.shape.len());
        self.positions.push(positions);
        self.shape.push(size);
    }

    fn view(&self, x: &Tensor) -> Result<Tensor> {
        x.spanned(self.span.clone()).reshaped(&self.shape)
    }

    /// Where the dimensions of the index tensors go: in place of those that they index if these
    /// are neighbours, and otherwise first. A single position has no say, as a number has none.
    fn place(&self) -> usize {
        let listed = self.dims.iter().zip(&self.positions).enumerate();
        let mut places = listed.filter(|(_, pair)| pair.1.rank() > 0).map(|(i, pair)| pair.0 - i);
        places.next().filter(|&first| places.all(|place| place == first)).unwrap_or(0)
    }

    fn lookup(&self, x: &Tensor) -> Result<Lookup> {
        let dim = self.place();
        let count = self.dims.len();
        let places: Shape = (dim..dim + count).collect();
        let turned = self.view(x)?.permuted(&moving(self.shape.len(), &self.dims, &places));
        let merged = turned.flatten(dim as isize, (dim + count - 1) as isize)?;

        let common = broadcast_all(&self.positions.iter().collect::<Vec<_>>())?;
        let mut shape = Shape::from_slice(merged.shape());
        shape.remove(dim);
        shape.insert_from_slice(dim, &common);
        check_size(&shape)?;
        let index =
            self.merged_positions(&common)?.flatten(0, -1)?.spread_along(dim, merged.shape())?;
        Ok(Lookup { turned: turned.shape().into(), places, merged, index, shape })
    }

    fn merged_positions(&self, shape: &[usize]) -> Result<Tensor> {
        if let [only] = &self.positions[..] {
            return Ok(only.clone());
        }
        let mut merged = Tensor::filled(shape, 0.into(), DType::I64, self.positions[0].device())?;
        if shape.contains(&0) {
            return Ok(merged);
        }
        for (&dim, positions) in self.dims.iter().zip(&self.positions) {
            // Looking each position up checks it, before it can spill into the next dimension.
            let valid = Tensor::positions(self.shape[dim], positions.device())?;
            let checked =
                valid.gathered(0, &positions.flatten(0, -1)?)?.reshaped(positions.shape())?;
            merged = checked.add_scaled(&merged, self.shape[dim])?;
        }
        Ok(merged)
    }
}

/// The tensors of an index, as the operands of one gather or scatter along `places[0]`.
struct Lookup {
    /// The view's shape once the indexed dimensions have moved to `places`.
    turned: Shape,
    places: Shape,
    merged: Tensor,
    index: Tensor,
    /// The shape of what is selected.
    shape: Shape,
}

fn dims_used(index: &Index) -> usize {
    match index {
        Index::NewAxis | Index::Ellipsis => 0,
        Index::Tensor(mask) if mask.dtype() == DType::Bool => mask.rank(),
        _ => 1,
    }
}

fn read(x: &Tensor, indices: &[Index]) -> Result<Tensor> {
    let selection = Selection::new(x, indices)?;
    if selection.dims.is_empty() {
        return selection.view(x);
    }
    let Lookup { merged, places, index, shape, .. } = selection.lookup(x)?;
    merged.gathered(places[0], &index)?.reshaped(&shape)
}

#[derive(Clone, Copy)]
struct Write {
    add: bool,
    /// Whether the tensor is packed, and its buffer may be overwritten.
    in_place: bool,
}

impl Write {
    const COPY: Self = Self { add: false, in_place: false };
}

fn write(
    x: &Tensor,
    indices: &[Index],
    values: Value,
    Write { add, in_place }: Write,
) -> Result<Tensor> {
    // One value under one mask needs no positions, so this much can be compiled.
    if let ([Index::Tensor(mask)], Value::Scalar(_), false) = (indices, values, add)
        && mask.dtype() == DType::Bool
        && x.shape().starts_with(mask.shape())
    {
        let mut shape = Shape::from_slice(mask.shape());
        shape.resize(x.rank(), 1);
        return x.masked_fill(&mask.moved(x.device())?.reshaped(&shape)?, values);
    }
    let selection = Selection::new(x, indices)?;
    let values = values.to_write(x, &[])?;
    let view = if selection.dims.is_empty() {
        let values = fitted(&values, &selection.shape)?;
        if add { selection.view(x)?.try_add(values)? } else { values }
    } else {
        let Lookup { turned, places, merged, index, shape } = selection.lookup(x)?;
        let values = fitted(&values, &shape)?.reshaped(index.shape())?;
        let written = if in_place && merged.is_packed() && merged.numel() == x.numel() {
            scatter_over(&merged, places[0], &index, &values, add)?
        } else if add {
            merged.accumulated(places[0], &index, &values)?
        } else {
            merged.overwritten(places[0], &index, &values)?
        };
        written.reshaped(&turned)?.permuted(&moving(turned.len(), &places, &selection.dims))
    };
    let part = view.reshaped(&selection.span.of(x.layout()).shape)?;
    if !in_place || part.shape() == x.shape() || !part.has_values() {
        return x.replaced(selection.span, part);
    }
    let regions = alloc::vec![selection.span.of(x.layout())];
    let write = WriteSlice { background: Background::Input, regions, add: false, shift: None };
    overwrite(Op::WriteSlice(write), &[x, &part])
}

fn scatter_over(
    x: &Tensor,
    dim: usize,
    index: &Tensor,
    values: &Tensor,
    add: bool,
) -> Result<Tensor> {
    // A scatter would stop halfway at a position that is out of range, so a gather looks first.
    x.gathered(dim, index)?.check()?;
    let sum = if x.dtype() == DType::Bool { Reduction::Max } else { Reduction::Sum };
    overwrite(Op::Scatter { dim, reduction: add.then_some(sum) }, &[x, index, values])
}

/// Runs a kernel whose output is the buffer of its first input.
fn overwrite(op: Op, inputs: &[&Tensor]) -> Result<Tensor> {
    Ok(Kernel::new(op, inputs, [inputs[0].spec().clone()]).run_in_place(&[(0, 0)])?.swap_remove(0))
}

/// `values` broadcast to `shape`. As in Python, they may have extra leading dimensions of size 1.
fn fitted(values: &Tensor, shape: &[usize]) -> Result<Tensor> {
    let found = values.shape();
    let (extra, rest) = found.split_at(found.len().saturating_sub(shape.len()));
    let fits = extra.iter().all(|&size| size == 1) && expands_to(rest, shape);
    ensure!(fits, Shape, "cannot write values of {found:?} to a selection of {shape:?}");
    values.reshaped(rest)?.expanded(shape)
}
