//! Each op that multiplies and sums, as products over views of its operands. Nothing is copied.

use rushlight_kernel::named::Conv;
use rushlight_kernel::{Layout, Map, Named, Op};

use super::Product;
use crate::KernelCall;
use crate::slide::Slide;

impl Product {
    /// The products that do the work of `step`, if it is of their kind.
    pub fn of(step: &KernelCall) -> Option<Vec<Self>> {
        let start = |zero: Option<u8>, epilogue: &Map| Self {
            x: step.inputs[0].clone(),
            weight: step.inputs[1].clone(),
            slides: [Slide::PLAIN; 2],
            zero,
            start: None,
            epilogue: epilogue.clone(),
            others: step.inputs[2..].to_vec(),
            outputs: step.outputs.clone(),
        };
        Some(match &step.op {
            Op::Matmul(epilogue) => vec![start(None, epilogue).matmul()],
            Op::Named(Named::IntegerMatmul(zero, epilogue)) => {
                vec![start(Some(*zero), epilogue).matmul()]
            }
            Op::Named(Named::Conv(conv, epilogue)) => vec![start(None, epilogue).conv(conv)],
            Op::Named(Named::IntegerConv(conv, zero, epilogue)) => {
                vec![start(Some(*zero), epilogue).conv(conv)]
            }
            Op::Named(Named::ConvBackwardInput(conv, epilogue)) => {
                start(None, epilogue).conv_backward_input(conv)
            }
            Op::Named(Named::ConvBackwardWeight(conv)) => {
                let identity = Map::identity(step.inputs[0].spec.dtype);
                vec![start(None, &identity).conv_backward_weight(conv)]
            }
            _ => return None,
        })
    }

    /// The rows of the left factor are one row of pixels, and the window is a single tap.
    fn matmul(mut self) -> Self {
        let outer = self.x.spec.layout.rank() - 2;
        let transpose = |layout: &mut Layout, ones: &[usize]| {
            layout.shape.swap(outer, outer + 1);
            layout.strides.swap(outer, outer + 1);
            for dim in ones.iter() {
                insert(layout, outer + dim, 1);
            }
        };
        transpose(&mut self.x.spec.layout, &[1]);
        transpose(&mut self.weight.spec.layout, &[2, 3]);
        for layout in self.output_layouts() {
            transpose(layout, &[1]);
        }
        self
    }

    /// The outer dimensions are the batch and the groups.
    fn conv(mut self, conv: &Conv) -> Self {
        let batch = self.x.spec.layout.shape[0];
        split(&mut self.x.spec.layout, 1, conv.groups);
        split(&mut self.weight.spec.layout, 0, conv.groups);
        insert(&mut self.weight.spec.layout, 0, batch);
        for layout in self.output_layouts() {
            split(layout, 1, conv.groups);
        }
        self.slides = Slide::of(&conv.window);
        self
    }

    /// Positions that are a stride apart receive from the same taps. So each such phase of the
    /// result is a convolution of the gradient by those taps, in reverse.
    fn conv_backward_input(self, conv: &Conv) -> Vec<Self> {
        let mut whole = self.conv(conv);
        whole.weight.spec.layout = whole.weight.spec.layout.permute(&[0, 1, 3, 2, 4, 5]);
        whole.phases(0).iter().flat_map(|phase| phase.phases(1)).collect()
    }

    fn phases(&self, axis: usize) -> Vec<Self> {
        let forward = self.slides[axis];
        let sizes = self.axes()[axis];
        let stride = forward.stride as isize;
        let phase = |first: usize| {
            // How far each tap of window 0 is past the phase's first position.
            let lead = |tap: usize| forward.position(0, tap) - first as isize;
            let taps = Vec::from_iter((0..sizes.taps).filter(|&tap| lead(tap) % stride == 0));
            let gap = if taps.len() > 1 { taps[1] - taps[0] } else { forward.stride };
            let padding = taps.last().map_or(0, |&tap| lead(tap) / stride);

            let mut phase = self.clone();
            let weight = &mut phase.weight.spec.layout;
            let first_tap = taps.first().copied().unwrap_or(0);
            *weight = weight.slice(4 + axis, first_tap, taps.len(), gap).flip(4 + axis);
            let skipped = padding.min(0).unsigned_abs().min(sizes.len);
            let x = &mut phase.x.spec.layout;
            *x = x.slice(3 + axis, skipped, sizes.len - skipped, 1);
            let count = (sizes.windows - first).div_ceil(forward.stride);
            for layout in phase.output_layouts() {
                *layout = layout.slice(3 + axis, first, count, forward.stride);
            }
            let dilation = gap * forward.dilation / forward.stride;
            phase.slides[axis] = Slide { stride: 1, dilation, padding: padding.max(0) as usize };
            phase
        };
        (0..forward.stride.min(sizes.windows)).map(phase).collect()
    }

    /// The gradient is the window that slides over the input, and the batch is the depth. The outer
    /// dimensions are the groups and the input's channels in one.
    fn conv_backward_weight(mut self, conv: &Conv) -> Self {
        std::mem::swap(&mut self.x, &mut self.weight);
        let x = &mut self.x.spec.layout;
        let grad = &mut self.weight.spec.layout;
        split(x, 1, conv.groups);
        *x = x.permute(&[1, 2, 0, 3, 4]);
        split(grad, 1, conv.groups);
        *grad = grad.permute(&[1, 2, 0, 3, 4]);
        insert(grad, 1, x.shape[1]);
        for layout in self.output_layouts() {
            split(layout, 0, conv.groups);
            *layout = layout.permute(&[0, 2, 1, 3, 4]);
        }
        let exchange =
            |slide: Slide| Slide { stride: slide.dilation, dilation: slide.stride, ..slide };
        self.slides = Slide::of(&conv.window).map(exchange);
        self
    }
}

/// Adds a dimension along which the layout stands still.
fn insert(layout: &mut Layout, dim: usize, size: usize) {
    layout.shape.insert(dim, size);
    layout.strides.insert(dim, 0);
}

/// Divides `dim` into a dimension of `parts`, and one that runs through each.
pub(super) fn split(layout: &mut Layout, dim: usize, parts: usize) {
    layout.shape[dim] /= parts;
    layout.strides.insert(dim, layout.strides[dim] * layout.shape[dim] as isize);
    layout.shape.insert(dim, parts);
}
