//! Views. A trace has only their strides, and ONNX has none, so each is worked back into
//! reshapes, slices and transposes, or failing that a lookup of every address.

use std::cmp::Reverse;

use rushlight::__private::exposed::Operand;
use rushlight::{DType, Result};
use rushlight_kernel::Layout;

use super::draft::{Draft, Wire};
use crate::error::bail;

/// The dimensions that move through memory, outermost first.
fn moving(layout: &Layout) -> Vec<usize> {
    let mut dims: Vec<_> =
        (0..layout.rank()).filter(|&d| layout.shape[d] > 1 && layout.strides[d] != 0).collect();
    dims.sort_by_key(|&dim| Reverse(layout.strides[dim].unsigned_abs()));
    dims
}

fn inverse(order: &[usize]) -> Vec<usize> {
    let mut back: Vec<usize> = (0..order.len()).collect();
    back.sort_by_key(|&at| order[at]);
    back
}

/// If `layout` is a box within a row-major array of `total` elements: that array's shape, and
/// where the box starts in it. A last dimension is added if the innermost stride is not 1.
fn as_box(layout: &Layout, total: usize) -> Option<(Vec<usize>, Vec<usize>)> {
    let dims = moving(layout);
    let mut steps: Vec<_> =
        dims.iter().map(|&d| (layout.shape[d], layout.strides[d].unsigned_abs())).collect();
    steps.extend(steps.last().is_none_or(|last| last.1 > 1).then_some((1, 1)));
    let backwards =
        dims.iter().map(|&d| (layout.shape[d] - 1) * layout.strides[d].min(0).unsigned_abs());
    let (mut outer, mut offset) = (total, layout.offset - backwards.sum::<usize>());
    let one = |&(len, stride): &(usize, usize)| {
        let (size, start) = (outer / stride, offset / stride);
        let fits = outer % stride == 0 && start + len <= size;
        (outer, offset) = (stride, offset % stride);
        fits.then_some((size, start))
    };
    steps.iter().map(one).collect()
}

impl Draft {
    /// An operand in its full shape.
    pub fn whole(&mut self, operand: &Operand) -> Result<Wire> {
        let lean = self.lean(operand)?;
        Ok(self.expand(&lean, &operand.1.layout.shape))
    }

    /// An operand in a shape that broadcasts to its own.
    pub fn lean(&mut self, (value, spec): &Operand) -> Result<Wire> {
        let mut spec = spec.clone();
        if spec.layout.numel() == 0 {
            return Ok(self.constant(Vec::new(), spec.dtype, &spec.layout.shape));
        }
        let Some((base, stored)) =
            self.values.get(value).cloned().filter(|it| it.0.dtype == spec.dtype)
        else {
            bail!(Unsupported, "it reads a result that ONNX's operator does not give");
        };
        if spec.layout.matches(&stored) {
            return Ok(base);
        }
        let layout = &mut spec.layout;
        layout.shape =
            layout.dims().map(|(size, stride)| if stride == 0 { 1 } else { size }).collect();
        // Broadcasting puts back the leading ones.
        while layout.strides.first() == Some(&0) {
            _ = (layout.shape.remove(0), layout.strides.remove(0));
        }
        let key = (*value, spec);
        if !self.views.contains_key(&key) {
            let wire = self.derive(&base, &stored, &key.1.layout);
            self.views.insert(key.clone(), wire);
        }
        Ok(self.views[&key].clone())
    }

    fn derive(&mut self, base: &Wire, stored: &Layout, view: &Layout) -> Wire {
        let (dims, own) = (moving(view), moving(stored));
        let steps = |layout: &Layout, dims: &[usize]| {
            Vec::from_iter(dims.iter().map(|&d| (layout.shape[d], layout.strides[d])))
        };
        if view.rank() == stored.rank() && steps(view, &dims) == steps(stored, &own) {
            // Only the order differs. Dimensions of one element fill the places that are left.
            let mut ones = (0..stored.rank()).filter(|dim| !own.contains(dim));
            let source = |dim| {
                dims.iter().position(|&it| it == dim).map(|at| own[at]).or_else(|| ones.next())
            };
            return self.transpose(base, &(0..view.rank()).filter_map(source).collect::<Vec<_>>());
        }
        let memory = self.in_memory_order(base, stored);
        let Some((shape, starts)) = as_box(view, stored.numel()) else {
            let (flat, addresses) =
                (self.reshape(&memory, &[stored.numel()]), self.addresses(view));
            return self.op("Gather", &[&flat, &addresses], &[], &view.shape);
        };
        let is_plain =
            dims.iter().all(|&dim| view.strides[dim] > 0) && view.numel() == stored.numel();
        let mut x = if is_plain { memory } else { self.reshape(&memory, &shape) };
        for (axis, (&size, &start)) in shape.iter().zip(&starts).enumerate().filter(|_| !is_plain) {
            let (len, stride) =
                dims.get(axis).map_or((1, 1), |&dim| (view.shape[dim], view.strides[dim]));
            if len < size {
                x = self.slice(&x, axis, start, len, 1);
            }
            if stride < 0 {
                x = self.slice(&x, axis, len - 1, len, -1);
            }
        }
        let order = view.order();
        let x = self.reshape(&x, &view.permute(&order).shape);
        self.transpose(&x, &inverse(&order))
    }

    pub fn in_memory_order(&mut self, x: &Wire, layout: &Layout) -> Wire {
        self.transpose(x, &layout.order())
    }

    /// The inverse, from a vector.
    pub fn out_of_memory_order(&mut self, flat: &Wire, layout: &Layout) -> Wire {
        let order = layout.order();
        let x = self.reshape(flat, &layout.permute(&order).shape);
        self.transpose(&x, &inverse(&order))
    }

    /// The address of each element, in a shape that broadcasts to the layout's.
    pub fn addresses(&mut self, layout: &Layout) -> Wire {
        let mut sum =
            self.constant(vec![layout.offset.into()], DType::I64, &vec![1; layout.rank()]);
        for (dim, (size, stride)) in
            layout.dims().enumerate().filter(|(_, it)| it.0 != 1 && it.1 != 0)
        {
            let [start, end, step] = [0, size as i64 * stride as i64, stride as i64]
                .map(|it| self.scalar(it, DType::I64));
            let steps = self.op("Range", &[&start, &end, &step], &[], &[size]);
            let shape: Vec<_> =
                (dim..layout.rank()).map(|at| if at == dim { size } else { 1 }).collect();
            let steps = self.reshape(&steps, &shape);
            sum = self.zip("Add", &[&sum, &steps]);
        }
        sum
    }
}
