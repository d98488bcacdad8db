//! The conditions that [`Named`](rushlight_kernel::Named) states for convolution and max pooling.

use rushlight_kernel::named::{Conv, Window};
use rushlight_kernel::{Call, DType, Layout, Map, Spec};

use super::call::{epilogue, expect, factors, float, integer_sums, operands, sizes};
use super::{Checked, MAX_DISTANCE, require};

/// The positions that a max pool's u8 `choice` can tell apart.
const MAX_POOLED: usize = 256;

pub(super) fn conv(conv: &Conv, map: &Map, call: &Call) -> Checked {
    let ([x, weight], y) = (factors(call)?, &call.outputs[0]);
    convolution(conv, x, weight, y)?;
    channels_last(y)?;
    epilogue(map, call, &y.layout.shape)
}

pub(super) fn conv_backward_input(conv: &Conv, map: &Map, call: &Call) -> Checked {
    let ([grad, weight], dx) = (factors(call)?, &call.outputs[0]);
    convolution(conv, dx, weight, grad)?;
    channels_last(dx)?;
    epilogue(map, call, &dx.layout.shape)
}

pub(super) fn conv_backward_weight(conv: &Conv, call: &Call) -> Checked {
    let ([grad, x], [dweight]) = operands(call)?;
    convolution(conv, x, dweight, grad)
}

pub(super) fn integer_conv(conv: &Conv, map: &Map, call: &Call) -> Checked {
    let ([x, weight], [y]) = operands(call)?;
    require!(x.dtype == DType::U8, "the images must be u8, not {}", x.dtype);
    sides(conv, x, weight, y, DType::I32)?;
    channels_last(y)?;
    integer_sums(map, weight.layout.shape[1..].iter().product())
}

fn convolution(conv: &Conv, x: &Spec, weight: &Spec, y: &Spec) -> Checked {
    sides(conv, x, weight, y, float("the images", x)?)
}

/// Checks the three sides of a convolution, whichever of them is computed. `y` holds `sums`.
fn sides(conv: &Conv, x: &Spec, weight: &Spec, y: &Spec, sums: DType) -> Checked {
    let Conv { window, groups } = *conv;
    let [batch, channels, height, width] = sizes("the images", x)?;
    let [_, outputs, rows, columns] = sizes("the convolved images", y)?;
    require!(
        channels.is_multiple_of(groups) && outputs.is_multiple_of(groups),
        "{channels} and {outputs} channels do not split into {groups} groups"
    );
    let taps = [outputs, channels / groups, window.size[0], window.size[1]];
    expect("the weight", weight, x.dtype, &taps)?;
    expect("the convolved images", y, sums, &[batch, outputs, rows, columns])?;
    Slide::new(&window, 0, height, rows)?;
    Slide::new(&window, 1, width, columns).map(drop)
}

fn channels_last(output: &Spec) -> Checked {
    let wanted = Layout::dense(&output.layout.shape, [0, 2, 3, 1].into_iter());
    require!(output.layout.matches(&wanted), "the output must be channels-last");
    Ok(())
}

pub(super) fn max_pool(window: &Window, call: &Call) -> Checked {
    let ([x], [y, choice]) = operands(call)?;
    pooling(window, x, y, choice)?;
    require!(choice.layout.matches(&y.layout), "the choices must be laid out as the output is");
    Ok(())
}

pub(super) fn max_pool_backward(window: &Window, call: &Call) -> Checked {
    let ([grad, choice], [dx]) = operands(call)?;
    pooling(window, dx, grad, choice)
}

fn pooling(window: &Window, x: &Spec, y: &Spec, choice: &Spec) -> Checked {
    let [batch, channels, height, width] = sizes("the images", x)?;
    let [_, _, rows, columns] = sizes("the pooled images", y)?;
    let pooled = [batch, channels, rows, columns];
    expect("the pooled images", y, float("the images", x)?, &pooled)?;
    expect("the choices", choice, DType::U8, &pooled)?;
    let slides = [Slide::new(window, 0, height, rows)?, Slide::new(window, 1, width, columns)?];
    require!(slides.iter().all(Slide::always_touches), "a window of {window:?} misses the input");
    require!(
        window.size[0].saturating_mul(window.size[1]) <= MAX_POOLED,
        "a window of {:?} has more than {MAX_POOLED} positions",
        window.size
    );
    Ok(())
}

/// Windows along one dimension. The limits keep each number far from overflow in 64 bits.
struct Slide {
    len: u64,
    padding: u64,
    dilation: u64,
    /// The distance that one window covers.
    span: u64,
    /// Where the last window starts, counting from the start of the padding.
    last: u64,
}

impl Slide {
    fn new(window: &Window, axis: usize, len: usize, count: usize) -> Checked<Self> {
        let Window { size, stride, padding, dilation } = *window;
        let numbers = [size[axis], stride[axis], dilation[axis], padding[axis].max(1)];
        require!(
            numbers.iter().all(|number| (1..=MAX_DISTANCE).contains(number)),
            "{window:?} has a number that is 0 or passes the limit of {MAX_DISTANCE}"
        );
        let [size, stride, padding, dilation] =
            [size, stride, padding, dilation].map(|pair| pair[axis] as u64);
        let span = (size - 1) * dilation + 1;
        let last = (count as u64 - 1) * stride;
        // The far side's padding may be one more than the near side's, or a pool's last window
        // may hang over it.
        require!(
            last + span <= len as u64 + 2 * padding + stride,
            "{count} windows of {window:?} do not fit in a size of {len}"
        );
        Ok(Self { len: len as u64, padding, dilation, span, last })
    }

    /// Whether every window has a position in the input, and so a winner.
    fn always_touches(&self) -> bool {
        self.span > self.padding && self.last < self.padding + self.len && self.dilation <= self.len
    }
}
