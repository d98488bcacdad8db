//! Max pooling, with channels in the lanes. Other layouts and dtypes are [staged](crate::staged).

use alloc::boxed::Box;
use core::ops::Range;

use rushlight_kernel::named::Window;
use rushlight_kernel::{Buffer, Call, DType, Launch, Result, Spec};
use smallvec::SmallVec;

use crate::map::task_count;
use crate::simd::{Float, Vector, vectorized, with_vector};
use crate::{Level, pool, staged};

/// The time for one tap of one channel, in a map's units: a comparison, a selection, a maximum and
/// an addition.
const TAP_COST: usize = 4;

const DOWN: usize = 0;
const ACROSS: usize = 1;

pub(crate) fn prepare(level: Level, window: Window, call: &Call) -> Box<dyn Launch> {
    let replace = |_, spec: &Spec| {
        let dtype = if spec.dtype == DType::U8 { DType::U8 } else { DType::F32 };
        staged::adjacent(spec, dtype, &[0, 2, 3, 1])
    };
    staged::prepare(level, call, &replace, &|call| Box::new(MaxPool::new(level, window, call)))
}

/// Something for each operand. In the backward pass, the first two are gradients.
#[derive(Clone, Copy)]
struct PoolOperands<T> {
    large: T,
    pooled: T,
    /// For each pooled element, the number of the tap that gave it.
    choices: T,
}

impl<'a, T> PoolOperands<&'a T> {
    fn new(inputs: &'a [T], outputs: &'a [T]) -> Self {
        match (inputs, outputs) {
            ([large], [pooled, choices]) | ([pooled, choices], [large]) => {
                Self { large, pooled, choices }
            }
            _ => unreachable!("max pooling has three operands"),
        }
    }

    fn map<U>(self, convert: impl Fn(&T) -> U) -> PoolOperands<U> {
        PoolOperands {
            large: convert(self.large),
            pooled: convert(self.pooled),
            choices: convert(self.choices),
        }
    }
}

/// Images whose channels are adjacent. Offsets are in elements.
#[derive(Clone, Copy)]
struct Images {
    size: [usize; 2],
    offset: usize,
    image_stride: isize,
    line_stride: isize,
    pixel_stride: isize,
}

impl Images {
    fn new(Spec { layout, .. }: &Spec) -> Self {
        Self {
            size: [layout.shape[2], layout.shape[3]],
            offset: layout.offset,
            image_stride: layout.strides[0],
            line_stride: layout.strides[2],
            pixel_stride: layout.strides[3],
        }
    }

    /// One line of an image, in the buffer at `address`.
    #[inline(always)]
    fn line<T>(self, address: usize, image: usize, line: usize) -> Line<T> {
        let offset = image as isize * self.image_stride + line as isize * self.line_stride;
        let start = (address as *mut T).wrapping_add(self.offset).wrapping_offset(offset);
        Line { start, pixel_stride: self.pixel_stride }
    }
}

#[derive(Clone, Copy)]
struct Line<T> {
    start: *mut T,
    pixel_stride: isize,
}

impl<T> Line<T> {
    #[inline(always)]
    fn pixel(self, column: usize) -> *mut T {
        self.start.wrapping_offset(column as isize * self.pixel_stride)
    }
}

/// Writes some lines of the output, counted through all images.
///
/// # Safety
/// The addresses are those of the pool's images, and nothing else is using those lines.
type LinesKernel = unsafe fn(&MaxPool, PoolOperands<usize>, Range<usize>);

struct MaxPool {
    window: Window,
    images: PoolOperands<Images>,
    channels: usize,
    /// The lines that are written.
    lines: usize,
    work: usize,
    kernel: LinesKernel,
}

/// Along one dimension, the taps of a window that lie in the image.
struct TapsInside {
    taps: Range<usize>,
    /// Where the first of them is.
    first_pixel: usize,
}

impl MaxPool {
    fn new(level: Level, window: Window, call: &Call) -> Self {
        let specs = PoolOperands::new(call.inputs, call.outputs);
        let is_forward = call.inputs.len() == 1;
        let written = &call.outputs[0].layout.shape;
        let taps = window.size[DOWN] * window.size[ACROSS];
        Self {
            window,
            images: specs.map(Images::new),
            channels: written[1],
            lines: written[0] * written[2],
            work: specs.pooled.layout.numel().saturating_mul(TAP_COST * taps),
            kernel: with_vector!(level, V => if is_forward { forward::<V> } else { backward::<V> }),
        }
    }

    /// Of window number `number` along `dim`.
    #[inline(always)]
    fn taps_inside(&self, dim: usize, number: usize) -> TapsInside {
        let Window { size, stride, padding, dilation } = self.window;
        // Before the image this wraps round, and so is past its end too.
        let pixel =
            |tap: usize| (number * stride[dim] + tap * dilation[dim]).wrapping_sub(padding[dim]);
        let len = self.images.large.size[dim];
        let mut taps = 0..size[dim];
        while !taps.is_empty() && pixel(taps.start) >= len {
            taps.start += 1;
        }
        while !taps.is_empty() && pixel(taps.end - 1) >= len {
            taps.end -= 1;
        }
        TapsInside { first_pixel: pixel(taps.start), taps }
    }

    /// Lists some rows and columns of a window's taps.
    fn list_taps(&self, rows: Range<usize>, columns: Range<usize>, taps: &mut Taps) {
        let Window { size, dilation, .. } = self.window;
        let down = dilation[DOWN] as isize * self.images.large.line_stride;
        let across = dilation[ACROSS] as isize * self.images.large.pixel_stride;
        taps.clear();
        for (i, row) in (0..).zip(rows) {
            for (j, column) in (0..).zip(columns.clone()) {
                let number = (row * size[ACROSS] + column) as f32;
                taps.push(Tap { offset: i * down + j * across, number });
            }
        }
    }
}

impl Launch for MaxPool {
    unsafe fn run(&self, inputs: &[&Buffer], outputs: &[&Buffer]) -> Result<()> {
        let addresses = PoolOperands::new(inputs, outputs).map(|buffer| buffer.handle());
        let tasks = task_count(self.work, self.lines);
        pool::run(tasks, |task| {
            // SAFETY: the buffers are the call's, and each line goes to one task.
            unsafe { (self.kernel)(self, addresses, pool::split(self.lines, tasks, task)) }
        });
        Ok(())
    }
}

#[derive(Clone, Copy)]
struct Tap {
    /// From the first tap that lies in the image.
    offset: isize,
    number: f32,
}

/// Those of a 5×5 window fit on the stack.
type Taps = SmallVec<[Tap; 32]>;

/// One window's first tap in the image, and where its results go.
#[derive(Clone, Copy)]
struct WindowPixels {
    first_tap: *const f32,
    pooled: *mut f32,
    choices: *mut u8,
}

/// # Safety
/// As a [`LinesKernel`].
unsafe fn forward<V: Vector>(pool: &MaxPool, addresses: PoolOperands<usize>, lines: Range<usize>) {
    let PoolOperands { large, pooled, choices } = pool.images;
    vectorized!(V, {
        let mut taps = Taps::new();
        let mut listed = [0..0, 0..0];
        for number in lines {
            let image = number / pooled.size[DOWN];
            let line = number % pooled.size[DOWN];
            let rows = pool.taps_inside(DOWN, line);
            let large_line = large.line::<f32>(addresses.large, image, rows.first_pixel);
            let pooled_line = pooled.line(addresses.pooled, image, line);
            let choices_line = choices.line(addresses.choices, image, line);
            for column in 0..pooled.size[ACROSS] {
                let columns = pool.taps_inside(ACROSS, column);
                // The taps only change at the edges.
                if rows.taps != listed[DOWN] || columns.taps != listed[ACROSS] {
                    pool.list_taps(rows.taps.clone(), columns.taps.clone(), &mut taps);
                    listed = [rows.taps.clone(), columns.taps];
                }
                let pixels = WindowPixels {
                    first_tap: large_line.pixel(columns.first_pixel),
                    pooled: pooled_line.pixel(column),
                    choices: choices_line.pixel(column),
                };
                // SAFETY: the taps lie inside the image, and the line is one of the caller's.
                unsafe { pool_window::<V>(&taps, pixels, pool.channels) };
            }
        }
    })
}

/// Takes two vectors at a time while it can, since each waits on its own last maximum.
///
/// # Safety
/// Each tap, and both results, have this many channels.
#[inline(always)]
unsafe fn pool_window<V: Vector>(taps: &[Tap], pixels: WindowPixels, channels: usize) {
    let mut first = 0;
    while first + 2 * V::LANES <= channels {
        // SAFETY: these are some of the caller's channels.
        unsafe { pool_vectors::<V, 2>(taps, pixels, first, V::LANES) };
        first += 2 * V::LANES;
    }
    while first < channels {
        // SAFETY: as above.
        unsafe { pool_vectors::<V, 1>(taps, pixels, first, channels - first) };
        first += V::LANES;
    }
}

/// Pools `N` vectors of up to `lanes` channels each, from channel `first`.
///
/// # Safety
/// Each tap, and both results, have those channels.
#[inline(always)]
unsafe fn pool_vectors<V: Vector, const N: usize>(
    taps: &[Tap],
    pixels: WindowPixels,
    first: usize,
    lanes: usize,
) {
    let source = |tap: &Tap, channel: usize| {
        pixels.first_tap.wrapping_offset(tap.offset).wrapping_add(channel)
    };
    let mut greatest = [V::splat(f32::NEG_INFINITY); N];
    let mut choices = [V::splat(taps.first().map_or(0.0, |tap| tap.number)); N];
    // A NaN among the values shows in their sum, which spares the loop from looking for it.
    let mut sums = [V::zero(); N];
    for tap in taps {
        for i in 0..N {
            // SAFETY: the caller vouches for these channels of each tap.
            let values: V = unsafe { f32::load_up_to(source(tap, first + i * V::LANES), lanes) };
            choices[i] = V::select(greatest[i].lt(values), V::splat(tap.number), choices[i]);
            greatest[i] = values.max(greatest[i]);
            sums[i] = sums[i] + values;
        }
    }
    for i in 0..N {
        let channel = first + i * V::LANES;
        if V::any(sums[i].is_nan()) {
            // Backwards, so that the first NaN is the one that stays.
            for tap in taps.iter().rev() {
                // SAFETY: as above.
                let values: V = unsafe { f32::load_up_to(source(tap, channel), lanes) };
                choices[i] = V::select(values.is_nan(), V::splat(tap.number), choices[i]);
                greatest[i] = V::select(values.is_nan(), values, greatest[i]);
            }
        }
        // SAFETY: the caller vouches for these channels of both results.
        unsafe {
            f32::store_up_to(greatest[i], pixels.pooled.add(channel), lanes);
            u8::store_up_to(choices[i], pixels.choices.add(channel), lanes);
        }
    }
}

/// Each large line collects from the windows that cover it, so no two tasks write one element.
///
/// # Safety
/// As a [`LinesKernel`].
unsafe fn backward<V: Vector>(pool: &MaxPool, addresses: PoolOperands<usize>, lines: Range<usize>) {
    let PoolOperands { large, pooled, choices } = pool.images;
    let Window { size, stride, padding, dilation } = pool.window;
    vectorized!(V, {
        for number in lines {
            let image = number / large.size[DOWN];
            let line = number % large.size[DOWN];
            let sums = large.line(addresses.large, image, line);
            // SAFETY: the line is one of the caller's.
            unsafe { clear(sums, large.size[ACROSS], pool.channels) };
            for tap_row in 0..size[DOWN] {
                let Some(top) = (line + padding[DOWN]).checked_sub(tap_row * dilation[DOWN]) else {
                    break;
                };
                let pooled_line = top / stride[DOWN];
                if top % stride[DOWN] != 0 || pooled_line >= pooled.size[DOWN] {
                    continue;
                }
                let grads = pooled.line(addresses.pooled, image, pooled_line);
                let choices = choices.line(addresses.choices, image, pooled_line);
                // SAFETY: as above; and those windows exist.
                unsafe { add_chosen::<V>(pool, tap_row, grads, choices, sums) };
            }
        }
    })
}

/// # Safety
/// The line has this many pixels, of this many channels.
#[inline(always)]
unsafe fn clear(line: Line<f32>, pixels: usize, channels: usize) {
    if line.pixel_stride == channels as isize {
        // SAFETY: the caller's pixels follow one another.
        return unsafe { line.start.write_bytes(0, pixels * channels) };
    }
    for column in 0..pixels {
        // SAFETY: this is one of the caller's pixels.
        unsafe { line.pixel(column).write_bytes(0, channels) };
    }
}

/// Adds the gradients of a line of windows to `sums`, wherever they chose a tap in `tap_row`.
///
/// # Safety
/// The three lines are of the pool's operands, and nothing else is using `sums`.
#[inline(always)]
unsafe fn add_chosen<V: Vector>(
    pool: &MaxPool,
    tap_row: usize,
    grads: Line<f32>,
    choices: Line<u8>,
    sums: Line<f32>,
) {
    let Window { size, dilation, .. } = pool.window;
    for column in 0..pool.images.pooled.size[ACROSS] {
        let TapsInside { taps, first_pixel } = pool.taps_inside(ACROSS, column);
        let first_number = V::splat((tap_row * size[ACROSS] + taps.start) as i32 as f32);
        let mut channel = 0;
        while channel < pool.channels {
            let lanes = pool.channels - channel;
            // SAFETY: the window exists, and the load stops at its last channel.
            let grad: V = unsafe { f32::load_up_to(grads.pixel(column).add(channel), lanes) };
            // SAFETY: as above.
            let choice: V = unsafe { u8::load_up_to(choices.pixel(column).add(channel), lanes) };
            let mut number = first_number;
            for tap in 0..taps.len() {
                let share = V::select(choice.eq(number), grad, V::zero());
                // SAFETY: the tap lies inside the line, and both accesses stop at its last channel.
                unsafe {
                    let sum = sums.pixel(first_pixel + tap * dilation[ACROSS]).add(channel);
                    f32::store_up_to(f32::load_up_to::<V>(sum, lanes) + share, sum, lanes);
                }
                number = number + V::splat(1.0);
            }
            channel += V::LANES;
        }
    }
}
