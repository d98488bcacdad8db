//! Putting tensors together: all of it is one kernel, which writes pieces into regions.

use alloc::vec::Vec;

use rushlight_graph::array::ArrayOp;
use rushlight_graph::array::Span;
use rushlight_kernel::op::{Background, WriteSlice};
use rushlight_kernel::{Layout, Op, Shape, Spec};

use crate::autograd::{GradientPart, GradientParts};
use crate::context::op;
use crate::dispatch::Kernel;
use crate::error::{bail, ensure};
use crate::tensor::shape::{check_size, resized};
use crate::trace::arrays;
use crate::{DType, Result, Tensor};

impl Tensor {
    /// Joins tensors along `dim`, in which alone their shapes may differ.
    #[track_caller]
    pub fn cat(tensors: &[impl AsRef<Tensor>], dim: isize) -> Result<Self> {
        op("cat", || cat(&tensors.iter().map(AsRef::as_ref).collect::<Vec<_>>(), dim))
    }

    /// Joins tensors of one shape along a new dimension `dim`.
    #[track_caller]
    pub fn stack(tensors: &[impl AsRef<Tensor>], dim: isize) -> Result<Self> {
        op("stack", || {
            let lifted = tensors.iter().map(|tensor| {
                let first = tensors[0].as_ref().shape();
                let shape = tensor.as_ref().shape();
                ensure!(first == shape, Shape, "cannot stack {first:?} with {shape:?}");
                tensor.as_ref().unsqueeze(dim)
            });
            Self::cat(&lifted.collect::<Result<Vec<_>>>()?, dim)
        })
    }

    /// A tensor of this dense `layout`: `base`, or zeros, with each piece written over its span or
    /// added to it. There is at least one piece; only if they `add` may they overlap.
    pub(crate) fn assembled(
        layout: Layout,
        base: Option<&Tensor>,
        pieces: &[(Span, Tensor)],
        add: bool,
    ) -> Result<Self> {
        let spans: Vec<Span> = pieces.iter().map(|piece| piece.0.clone()).collect();
        let background = match base {
            Some(_) => Background::Input,
            None if tile(&spans, &layout.shape) => Background::Covered,
            None if !add && fill(pieces, &layout) => Background::Covered,
            None => Background::Zeros,
        };
        let regions = spans.iter().map(|span| span.of(&layout)).collect();
        let adds = add && background != Background::Covered;
        let write = Op::WriteSlice(WriteSlice { background, regions, add: adds, shift: None });
        let inputs: Vec<_> = base.into_iter().chain(pieces.iter().map(|piece| &piece.1)).collect();
        let output = Spec { dtype: inputs[0].dtype(), layout };
        let has_base = base.is_some();
        let work = || ArrayOp::Assemble { spans: spans.clone(), add };
        Ok(Kernel::new(write, &inputs, [output]).one_as(work)?.with_rule(&inputs, move |step| {
            let grad = step.grad();
            let mut parts = GradientParts::new();
            if has_base {
                let under =
                    step.when(0, || if add { Ok(grad.clone()) } else { grad.blanked(&spans) })?;
                parts.push(under.map(GradientPart::Whole));
            }
            parts.extend(
                spans.iter().map(|span| Some(GradientPart::Whole(grad.spanned(span.clone())))),
            );
            Ok(parts)
        }))
    }

    /// This tensor with `part` in place of `span`, whose shape it has.
    pub(crate) fn replaced(&self, span: Span, part: Self) -> Result<Self> {
        let covers = part.shape() == self.shape() && part.device() == self.device();
        if covers && !arrays::sizes_vary() {
            return self.check().map(|()| part);
        }
        Self::assembled(self.layout().dense_like(self.shape()), Some(self), &[(span, part)], false)
    }

    /// This tensor with zeros in `spans`.
    fn blanked(&self, spans: &[Span]) -> Result<Self> {
        let zeros = self.zeros_like();
        let pieces: Vec<_> = spans.iter().map(|s| (s.clone(), zeros.spanned(s.clone()))).collect();
        Self::assembled(self.layout().dense_like(self.shape()), Some(self), &pieces, false)
    }
}

/// Whether `spans` lie end to end along one dimension, and so cover `shape` exactly once.
fn tile(spans: &[Span], shape: &[usize]) -> bool {
    let Some(dim) = spans[0].0.first().map(|cut| cut.dim) else { return false };
    let run = |span: &Span| match span.0[..] {
        [cut] if cut.dim == dim && cut.step == 1 => Some((cut.start, cut.len)),
        _ => None,
    };
    let Some(mut runs) = spans.iter().map(run).collect::<Option<Vec<_>>>() else { return false };
    runs.sort_unstable();
    runs.iter().try_fold(0, |end, &(start, len)| (start == end).then_some(end + len))
        == Some(shape[dim])
}

/// Whether `pieces` that do not overlap are blocks that leave no gap. They must then form a grid.
fn fill(pieces: &[(Span, Tensor)], layout: &Layout) -> bool {
    let has_steps = pieces.iter().flat_map(|(span, _)| &span.0).any(|cut| cut.step != 1);
    !has_steps && pieces.iter().map(|(_, piece)| piece.numel()).sum::<usize>() == layout.numel()
}

fn cat(tensors: &[&Tensor], dim: isize) -> Result<Tensor> {
    let Some(dtype) = tensors.iter().map(|tensor| tensor.dtype()).reduce(DType::promote) else {
        bail!(Argument, "there are no tensors to join");
    };
    // PyTorch lets the shape `[0]` stand beside any other.
    let tensors_that_count = || tensors.iter().filter(|tensor| tensor.shape() != [0]);
    let Some(first) = tensors_that_count().next() else { return tensors[0].cast(dtype) };
    let dim = first.axis_among(dim, first.rank())?;
    let mut pieces = Vec::new();
    let mut end = 0usize;
    for tensor in tensors_that_count() {
        let expected = first.shape();
        let found = tensor.shape();
        let fits =
            found.len() == expected.len() && resized(found, dim, expected[dim])[..] == *expected;
        ensure!(fits, Shape, "cannot join {expected:?} and {found:?} along dimension {dim}");
        pieces.push((Span::along(dim, end, found[dim], 1), tensor.cast(dtype)?));
        end = end.saturating_add(found[dim]);
    }
    let shape: Shape = resized(first.shape(), dim, end);
    check_size(&shape)?;
    Tensor::assembled(first.layout().dense_like(&shape), None, &pieces, false)
}
