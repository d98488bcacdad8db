//! The six views, and writing into spans. Each gives the same nodes at any size; those that turn
//! out to do nothing are dropped later.

use rushlight::DType;
use rushlight_graph::View;
use rushlight_graph::array::{Cut, Span, ViewOp};
use rushlight_kernel::Layout;

use super::draft::{Draft, Wire};
use crate::proto::Attribute;

impl Draft {
    /// The `view` of an operand that has this `shape`.
    pub fn view(&mut self, view: &ViewOp, x: &Wire, shape: &[usize]) -> Wire {
        match view {
            ViewOp::Reshape => self.reshape(x, shape),
            ViewOp::Permute(order) => self.transpose(x, order),
            ViewOp::Expand => self.expand(x, shape),
            ViewOp::Slice(span) => self.spanned(x, span),
            ViewOp::Flip(axes) => axes.iter().fold(x.clone(), |x, &axis| {
                self.slice(&x, axis, [-1, i64::MIN, -1], x.shape[axis])
            }),
            &ViewOp::Window { dim, step, dilation } => self.windows(x, dim, step, dilation, shape),
        }
    }

    fn spanned(&mut self, x: &Wire, span: &Span) -> Wire {
        span.0.iter().fold(x.clone(), |x, cut| self.cut(&x, cut))
    }

    pub fn cut(&mut self, x: &Wire, cut: &Cut) -> Wire {
        let step = i64::try_from(cut.step).unwrap_or(i64::MAX);
        if let Some([start, end]) = cut.range {
            return self.slice(x, cut.dim, [start as i64, end as i64, step], cut.len);
        }
        // Nothing reads these, but the bounds are found in terms of them.
        self.sizes(&[cut.len, cut.step]);
        let start = cut.start as i64;
        let len = cut.len as i64;
        let part = self.slice(x, cut.dim, [start, start + len * step, step], cut.len);
        // `Slice` cuts its bounds to fit, where our op would fail. This fails in its place.
        self.reshape(&part, &part.shape)
    }

    /// Windows along `dim`, which counts them, while a new last dimension runs through each.
    fn windows(
        &mut self,
        x: &Wire,
        dim: usize,
        step: usize,
        dilation: usize,
        shape: &[usize],
    ) -> Wire {
        let rank = x.shape.len();
        let count = shape[dim];
        let size = shape[shape.len() - 1];
        let starts = self.positions(&[count, 1]);
        let starts = self.with("Mul", &starts, step);
        let offsets = self.positions(&[size]);
        let offsets = self.with("Mul", &offsets, dilation);
        let index = self.zip("Add", &[&starts, &offsets]);
        let mut gathered = shape[..rank].to_vec();
        gathered.insert(dim + 1, size);
        let axis = [Attribute::int("axis", dim as i64)];
        let windows = self.op("Gather", &[x, &index], &axis, &gathered);
        let order: Vec<_> = (0..=dim).chain(dim + 2..=rank).chain([dim + 1]).collect();
        self.transpose(&windows, &order)
    }

    /// Each element's row-major position in an array of `shape`.
    pub fn positions(&mut self, shape: &[usize]) -> Wire {
        // As in `cut`.
        self.sizes(shape);
        let count: usize = shape.iter().product();
        let [start, end, step] = [0, count, 1].map(|number| self.scalar(number, DType::I64));
        let flat = self.op("Range", &[&start, &end, &step], &[], &[count]);
        self.reshape(&flat, shape)
    }

    /// The address of each element, in a shape that broadcasts to the layout's.
    pub fn addresses(&mut self, layout: &Layout) -> Wire {
        if *layout == Layout::contiguous(&layout.shape) {
            return self.positions(&layout.shape);
        }
        let mut sum = self.scalar(layout.offset, DType::I64);
        for (dim, (size, stride)) in layout.dims().enumerate() {
            let mut shape = vec![1; layout.rank() - dim];
            shape[0] = size;
            let positions = self.positions(&shape);
            let steps = self.with("Mul", &positions, stride);
            sum = self.zip("Add", &[&sum, &steps]);
        }
        sum
    }

    /// An array of `shape` with each piece in its span. An input before the pieces lies beneath.
    pub fn assemble(
        &mut self,
        spans: &[Span],
        add: bool,
        inputs: &[View],
        dtype: DType,
        shape: &[usize],
    ) -> rushlight::Result<Wire> {
        let (base, pieces) = inputs.split_at(inputs.len() - spans.len());
        let pieces = self.all(pieces)?;
        let background = match base {
            [base] => self.lean(base)?,
            _ => self.scalar(0, dtype),
        };
        if base.is_empty()
            && let Some(dim) = end_to_end(spans, shape)
        {
            return Ok(self.concat(&pieces, dim));
        }
        if let [span] = spans
            && span.0.iter().all(|cut| cut.step == 1 && cut.range.is_none())
            && background.shape.is_empty()
            && (base.is_empty() || !add)
        {
            let mut amounts = vec![0; 2 * shape.len()];
            for cut in &span.0 {
                amounts[cut.dim] = cut.start;
                amounts[shape.len() + cut.dim] = shape[cut.dim] - cut.start - cut.len;
            }
            // As in `cut`.
            self.sizes(shape);
            let amounts = self.sizes(&amounts);
            return Ok(self.op("Pad", &[&pieces[0], &amounts, &background], &[], shape));
        }
        let mut all = self.expand(&background, shape);
        let positions = self.positions(shape);
        for (span, piece) in spans.iter().zip(&pieces) {
            let places = self.spanned(&positions, span);
            all = self.place(&all, &places, piece, add);
        }
        Ok(all)
    }

    /// The adjoint of a window view: adds `windows` back into an array of `shape`.
    pub fn fold(
        &mut self,
        windows: &Wire,
        dim: usize,
        step: usize,
        dilation: usize,
        shape: &[usize],
    ) -> Wire {
        let zero = self.scalar(0, windows.dtype);
        let zeros = self.expand(&zero, shape);
        let positions = self.positions(shape);
        let places = self.windows(&positions, dim, step, dilation, &windows.shape);
        self.place(&zeros, &places, windows, true)
    }

    /// `base`, with each of `values` written or added at the row-major position in `places`.
    fn place(&mut self, base: &Wire, places: &Wire, values: &Wire, add: bool) -> Wire {
        let [flat, places, values] =
            [base, places, values].map(|wire| self.reshape(wire, &[wire.shape.iter().product()]));
        let reduction = [Attribute::text("reduction", if add { "add" } else { "none" })];
        let written =
            self.op("ScatterElements", &[&flat, &places, &values], &reduction, &flat.shape);
        self.reshape(&written, &base.shape)
    }
}

/// The dimension of `shape` that several `spans` fill in turn, if they do.
fn end_to_end(spans: &[Span], shape: &[usize]) -> Option<usize> {
    let dim = spans[0].0.first()?.dim;
    let mut end = 0;
    for span in spans {
        let [cut] = span.0[..] else { return None };
        if (cut.dim, cut.start, cut.step) != (dim, end, 1) {
            return None;
        }
        end += cut.len;
    }
    (spans.len() > 1 && end == shape[dim]).then_some(dim)
}
