//! Windows over the last dimensions of a tensor: the geometry that convolution, pooling and
//! resampling share, in any number of dimensions.

use rushlight_graph::array::Span;
use rushlight_kernel::named::Window;
use rushlight_kernel::{Layout, Shape, Spec};
use smallvec::SmallVec;

use crate::error::{bail, ensure};
use crate::tensor::shape::{check_size, resized};
use crate::trace::arrays;
use crate::{DType, Expr, Result, Scalar, Tensor};

/// An exported window keeps any stride up to this, since a larger input may travel it.
const LONGEST_EXPORTED: usize = 1 << 20;

/// How a window slides along one dimension. Position `k` of window `i` is at
/// `i * stride + k * dilation - padding`.
#[derive(Clone, Copy, Debug)]
pub(super) struct Slide {
    /// The size of the dimension.
    pub len: usize,
    pub size: usize,
    pub stride: usize,
    pub dilation: usize,
    pub padding: usize,
    /// The number of windows.
    pub count: usize,
}

pub(super) type Slides = SmallVec<[Slide; 3]>;

impl Slide {
    /// What a dimension of size 1 does.
    pub const STILL: Self = Self { len: 1, size: 1, stride: 1, dilation: 1, padding: 0, count: 1 };

    /// As many windows as fit. With `ceil`, the last may hang over the end.
    pub fn new(
        len: usize,
        [size, stride, dilation]: [usize; 3],
        [before, after]: [usize; 2],
        ceil: bool,
    ) -> Result<Self> {
        let padded = len.saturating_add(before).saturating_add(after);
        let span = span(size, dilation);
        check_size(&[padded])?;
        let available = padded + if ceil { stride - 1 } else { 0 };
        ensure!(
            span <= available,
            Shape,
            "a window spanning {span} does not fit in a size of {len}, padded to {padded}"
        );
        check_size(&[span])?;
        let mut count = (available - span) / stride + 1;
        if ceil && (count - 1) * stride >= len + before {
            count -= 1;
        }
        // Distances that are never travelled may be of any size, and must not reach an address.
        let farthest = padded.max(if arrays::is_active() { LONGEST_EXPORTED } else { 1 });
        let stride = stride.min(farthest);
        let dilation = dilation.min(span);
        Ok(Self { len, size, stride, dilation, padding: before, count })
    }

    /// A length that holds the padding, the dimension and every window.
    fn padded(&self) -> usize {
        if arrays::windows_vary() {
            // The least such length goes up in uneven steps.
            return self.len + 2 * self.padding + self.stride + span(self.size, self.dilation);
        }
        let reach = (self.count - 1) * self.stride + span(self.size, self.dilation);
        reach.max(self.padding + self.len)
    }

    /// Whether no window leaves the dimension.
    pub fn stays_inside(&self) -> bool {
        self.padded() == self.len
    }

    /// Whether each position is in exactly one window.
    pub fn tiles(&self) -> bool {
        let is_dense = self.dilation == 1 && self.stride == self.size;
        is_dense && self.padding == 0 && self.count * self.size == self.len
    }
}

/// The distance that one window covers.
pub(super) fn span(size: usize, dilation: usize) -> usize {
    (size - 1).saturating_mul(dilation).saturating_add(1)
}

/// `leading`, and then one number from each slide.
pub(super) fn shape_of(leading: &[usize], slides: &[Slide], of: fn(&Slide) -> usize) -> Shape {
    leading.iter().copied().chain(slides.iter().map(of)).collect()
}

/// Two slides, as backends know them.
pub(super) fn named_window(slides: &[Slide]) -> Window {
    let both = |of: fn(&Slide) -> usize| [of(&slides[0]), of(&slides[1])];
    Window {
        size: both(|slide| slide.size),
        stride: both(|slide| slide.stride),
        padding: both(|slide| slide.padding),
        dilation: both(|slide| slide.dilation),
    }
}

/// The slides of a backend's `window`, over the last two of `lens` and of `counts`.
pub(super) fn slides_of(window: &Window, lens: &[usize], counts: &[usize]) -> Slides {
    let slide = |dim: usize| Slide {
        len: lens[dim + 2],
        size: window.size[dim],
        stride: window.stride[dim],
        dilation: window.dilation[dim],
        padding: window.padding[dim],
        count: counts[dim + 2],
    };
    (0..2).map(slide).collect()
}

/// An argument that has one number for each of `dims` dimensions, or one for them all.
pub(crate) fn per_dim(name: &str, given: &[isize], dims: usize, least: isize) -> Result<Shape> {
    let valid = given.iter().all(|&number| number >= least);
    ensure!(valid, Argument, "the {name} must be at least {least}, not {given:?}");
    match given {
        [one] => Ok(Shape::from_elem(*one as usize, dims)),
        _ if given.len() == dims => Ok(given.iter().map(|&number| number as usize).collect()),
        _ => bail!(Argument, "the {name} {given:?} does not suit {dims} spatial dimension(s)"),
    }
}

impl Tensor {
    /// Checks that this is `[channels, ..]` or `[batch, channels, ..]` with `dims` more sizes,
    /// and returns those.
    pub(crate) fn spatial(&self, dims: usize) -> Result<&[usize]> {
        let shape = self.shape();
        let names = ["length", "height, width", "depth, height, width"];
        ensure!(
            shape.len() == dims + 1 || shape.len() == dims + 2,
            Shape,
            "expected [batch, channels, {0}] or [channels, {0}], not {shape:?}",
            names[dims - 1]
        );
        Ok(&shape[shape.len() - dims..])
    }

    /// Runs `f` on this tensor with a batch dimension, which is only lent if it had none.
    pub(crate) fn batched(
        &self,
        dims: usize,
        f: impl FnOnce(&Self) -> Result<Self>,
    ) -> Result<Self> {
        self.spatial(dims)?;
        if self.rank() == dims + 2 { f(self) } else { f(&self.unsqueeze(0)?)?.without(&[0]) }
    }

    /// From `[.., lens..]`, the windows `[.., counts.., sizes..]`, with `fill` outside.
    pub(super) fn slid(&self, slides: &[Slide], fill: Scalar) -> Result<Self> {
        let first = self.rank() - slides.len();
        let shape = shape_of(&self.shape()[..first], slides, |slide| slide.count);
        check_size(&shape_of(&shape, slides, |slide| slide.size))?;
        let shape = shape_of(&shape[..first], slides, Slide::padded);
        let padded = self.framed(&shape, inside(first, slides), fill)?;
        Ok((first..).zip(slides).fold(padded, |x, (dim, slide)| {
            x.windows(dim, slide.size, slide.stride, slide.dilation).sliced(dim, 0, slide.count, 1)
        }))
    }

    /// The adjoint of [`slid`](Self::slid): adds the windows up where they overlap.
    pub(super) fn overlapped(&self, slides: &[Slide]) -> Result<Self> {
        let first = self.rank() - 2 * slides.len();
        let mut sum = self.clone();
        for (dim, slide) in slides.iter().enumerate().rev().map(|(i, slide)| (first + i, slide)) {
            let last = sum.rank() - 1;
            let shape = resized(&sum.shape()[..last], dim, slide.padded());
            check_size(&shape)?;
            let order = sum.layout().order().into_iter().filter(|&axis| axis != last);
            sum = sum.folded(Layout::dense(&shape, order), dim, slide.stride, slide.dilation)?;
        }
        Ok(sum.spanned(inside(first, slides)))
    }

    /// A gather whose result, and gradient, nest their dimensions as this tensor does.
    pub(super) fn gathered_in_order(&self, dim: usize, index: &Self) -> Result<Self> {
        let order = self.layout().order();
        let mut back = order.clone();
        order.iter().enumerate().for_each(|(to, &from)| back[from] = to);
        Ok(self.permuted(&order).gathered(back[dim], &index.permuted(&order))?.permuted(&back))
    }

    /// `len` positions of `dim`, of which number `i` is this tensor's `source(i)`.
    pub(super) fn picked(
        &self,
        dim: usize,
        len: usize,
        source: &dyn Fn(Expr<'_>) -> Expr<'_>,
    ) -> Result<Self> {
        check_size(&resized(self.shape(), dim, len))?;
        let spec = Spec::contiguous(DType::I64, &[len]);
        let index = Self::tabulate(spec, self.device(), [], |i, []| source(i))?;
        self.gathered_in_order(dim, &index.spread_along(dim, self.shape())?)
    }
}

/// Where the tensor itself lies within its padding.
fn inside(first: usize, slides: &[Slide]) -> Span {
    let cut = |all: Span, (dim, slide): (usize, &Slide)| all.and(dim, slide.padding, slide.len, 1);
    (first..).zip(slides).fold(Span::default(), cut)
}
