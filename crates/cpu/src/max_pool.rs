//! Max pooling, with channels in the lanes. Other layouts and dtypes are [staged](crate::staged).

use alloc::boxed::Box;
use core::ops::Range;

use rushlight_kernel::named::Window;
use rushlight_kernel::{Buffer, Call, DType, Launch, Result, Spec};
use smallvec::SmallVec;

use crate::map::task_count;
use crate::simd::{Float, Vector, vectorized, with_vector};
use crate::{Level, pool, staged};

pub(crate) fn prepare(level: Level, window: Window, call: &Call) -> Box<dyn Launch> {
    let replace = |_, spec: &Spec| {
        let dtype = if spec.dtype == DType::U8 { DType::U8 } else { DType::F32 };
        staged::adjacent(spec, dtype, &[0, 2, 3, 1])
    };
    staged::prepare(level, call, &replace, &|call| {
        let (specs, kernel): (_, Kernel) = match (call.inputs, call.outputs) {
            ([x], [y, choice]) => ([x, y, choice], with_vector!(level, V => forward::<V>)),
            (grads, dx) => {
                ([&dx[0], &grads[0], &grads[1]], with_vector!(level, V => backward::<V>))
            }
        };
        let (shape, written) = (&specs[1].layout.shape, &call.outputs[0].layout.shape);
        let work = specs[1].layout.numel().saturating_mul(4 * window.size[0] * window.size[1]);
        let (channels, rows) = (shape[1], written[0] * written[2]);
        Box::new(MaxPool { window, images: specs.map(Images::new), channels, rows, work, kernel })
    })
}

/// Images whose channels are adjacent. Offsets are in elements.
#[derive(Clone, Copy)]
struct Images {
    size: [usize; 2],
    /// Those of the image, the row and the column.
    strides: [isize; 3],
    offset: usize,
}

impl Images {
    fn new(Spec { layout, .. }: &Spec) -> Self {
        let strides = [0, 2, 3].map(|dim| layout.strides[dim]);
        Self { size: [layout.shape[2], layout.shape[3]], strides, offset: layout.offset }
    }

    /// The first pixel of a row.
    #[inline(always)]
    fn row<T>(self, buffer: usize, image: usize, row: usize) -> *mut T {
        let offset = image as isize * self.strides[0] + row as isize * self.strides[1];
        (buffer as *mut T).wrapping_add(self.offset).wrapping_offset(offset)
    }

    #[inline(always)]
    fn pixel<T>(self, row: *mut T, col: usize) -> *mut T {
        row.wrapping_offset(col as isize * self.strides[2])
    }
}

/// Writes some rows of the output, counted through all images.
///
/// # Safety
/// The buffers hold the pool's images, and nothing else is using those rows.
type Kernel = unsafe fn(&MaxPool, [usize; 3], Range<usize>);

struct MaxPool {
    window: Window,
    /// The large images, the pooled ones, and the choices.
    images: [Images; 3],
    channels: usize,
    rows: usize,
    work: usize,
    kernel: Kernel,
}

impl MaxPool {
    /// The positions of window number `number` along `axis` that lie in the image, and where the
    /// first of them is.
    #[inline(always)]
    fn inside(&self, axis: usize, number: usize) -> (Range<usize>, usize) {
        let Window { size, stride, padding, dilation } = self.window;
        let at = |position: usize| {
            (number * stride[axis] + position * dilation[axis]).wrapping_sub(padding[axis])
        };
        let (mut positions, len) = (0..size[axis], self.images[0].size[axis]);
        while !positions.is_empty() && at(positions.start) >= len {
            positions.start += 1;
        }
        while !positions.is_empty() && at(positions.end - 1) >= len {
            positions.end -= 1;
        }
        (positions.clone(), at(positions.start))
    }
}

impl Launch for MaxPool {
    unsafe fn run(&self, inputs: &[&Buffer], outputs: &[&Buffer]) -> Result<()> {
        let buffers = match (inputs, outputs) {
            ([x], [y, choice]) => [x, y, choice],
            (grads, dx) => [&dx[0], &grads[0], &grads[1]],
        };
        let (buffers, tasks) =
            (buffers.map(|buffer| buffer.handle()), task_count(self.work, self.rows));
        // SAFETY: the buffers are the call's, and each row goes to one task.
        pool::run(tasks, |task| unsafe {
            (self.kernel)(self, buffers, pool::split(self.rows, tasks, task))
        });
        Ok(())
    }
}

/// A position of a window: its offset from the first that lies in the image, and its number.
type Tap = (isize, f32);

unsafe fn forward<V: Vector>(pool: &MaxPool, buffers: [usize; 3], rows: Range<usize>) {
    let ([large, small, choices], Window { size, dilation, .. }) = (pool.images, pool.window);
    let [down, across] = [0, 1].map(|axis| dilation[axis] as isize * large.strides[axis + 1]);
    // SAFETY: only positions inside the image are read, and only the caller's rows written.
    vectorized!(V, unsafe {
        // The taps only change at the edges.
        let (mut taps, mut listed) = (SmallVec::<[Tap; 32]>::new(), (0..0, 0..0));
        for (image, row) in rows.map(|row| (row / small.size[0], row % small.size[0])) {
            let (heights, top) = pool.inside(0, row);
            let x = large.row::<f32>(buffers[0], image, top);
            let y = small.row::<f32>(buffers[1], image, row);
            let choice = choices.row::<u8>(buffers[2], image, row);
            for col in 0..small.size[1] {
                let (widths, left) = pool.inside(1, col);
                if (&heights, &widths) != (&listed.0, &listed.1) {
                    taps.clear();
                    for (i, height) in (0..).zip(heights.clone()) {
                        let tap =
                            |(j, width)| (i * down + j * across, (height * size[1] + width) as f32);
                        taps.extend((0isize..).zip(widths.clone()).map(tap));
                    }
                    listed = (heights.clone(), widths);
                }
                let pixel = (large.pixel(x, left), small.pixel(y, col), choices.pixel(choice, col));
                let (taps, mut channel) = (&taps[..], 0);
                while channel + 2 * V::LANES <= pool.channels {
                    choose::<V, 2>(taps, pixel, channel, V::LANES);
                    channel += 2 * V::LANES;
                }
                while channel < pool.channels {
                    choose::<V, 1>(taps, pixel, channel, pool.channels - channel);
                    channel += V::LANES;
                }
            }
        }
    })
}

/// Pools one window, for `N` vectors of up to `count` channels each.
#[inline(always)]
unsafe fn choose<V: Vector, const N: usize>(
    taps: &[Tap],
    (x, y, choice): (*mut f32, *mut f32, *mut u8),
    channel: usize,
    count: usize,
) {
    let first = V::splat(taps.first().map_or(0.0, |tap| tap.1));
    let (mut best, mut winner) = ([V::splat(f32::NEG_INFINITY); N], [first; N]);
    // A NaN among the values shows in their sum, which spares the loop from looking for it.
    let mut sum = [V::zero(); N];
    let at =
        |offset: isize, i: usize| x.wrapping_offset(offset).wrapping_add(channel + i * V::LANES);
    // SAFETY: the caller vouches for these channels of each tap, and of both outputs.
    unsafe {
        for &(offset, number) in taps {
            for i in 0..N {
                let value: V = f32::load_up_to(at(offset, i), count);
                winner[i] = V::select(best[i].lt(value), V::splat(number), winner[i]);
                (best[i], sum[i]) = (value.max(best[i]), sum[i] + value);
            }
        }
        for i in 0..N {
            if V::any(sum[i].is_nan()) {
                for &(offset, number) in taps.iter().rev() {
                    let value: V = f32::load_up_to(at(offset, i), count);
                    winner[i] = V::select(value.is_nan(), V::splat(number), winner[i]);
                    best[i] = V::select(value.is_nan(), value, best[i]);
                }
            }
            f32::store_up_to(best[i], y.add(channel + i * V::LANES), count);
            u8::store_up_to(winner[i], choice.add(channel + i * V::LANES), count);
        }
    }
}

/// Each row of `dx` collects from the windows that cover it, so no two tasks write one element.
unsafe fn backward<V: Vector>(pool: &MaxPool, buffers: [usize; 3], rows: Range<usize>) {
    let ([large, small, choices], Window { size, stride, padding, dilation }) =
        (pool.images, pool.window);
    // SAFETY: only windows that exist are read, and only positions inside the caller's rows written.
    vectorized!(V, unsafe {
        for (image, row) in rows.map(|row| (row / large.size[0], row % large.size[0])) {
            let dx = large.row::<f32>(buffers[0], image, row);
            match large.strides[2] == pool.channels as isize {
                true => dx.write_bytes(0, large.size[1] * pool.channels),
                false => (0..large.size[1])
                    .for_each(|col| large.pixel(dx, col).write_bytes(0, pool.channels)),
            }
            for height in 0..size[0] {
                let Some(start) = (row + padding[0]).checked_sub(height * dilation[0]) else {
                    break;
                };
                let window = start / stride[0];
                if start % stride[0] != 0 || window >= small.size[0] {
                    continue;
                }
                let (grads, choice) = (
                    small.row::<f32>(buffers[1], image, window),
                    choices.row::<u8>(buffers[2], image, window),
                );
                for col in 0..small.size[1] {
                    let (widths, left) = pool.inside(1, col);
                    let first = V::splat((height * size[1] + widths.start) as i32 as f32);
                    let mut channel = 0;
                    while channel < pool.channels {
                        let count = pool.channels - channel;
                        let grad: V = f32::load_up_to(small.pixel(grads, col).add(channel), count);
                        let winner: V =
                            u8::load_up_to(choices.pixel(choice, col).add(channel), count);
                        let mut position = first;
                        for width in 0..widths.len() {
                            let to = large.pixel(dx, left + width * dilation[1]).add(channel);
                            let share = V::select(winner.eq(position), grad, V::zero());
                            f32::store_up_to(f32::load_up_to::<V>(to, count) + share, to, count);
                            position = position + V::splat(1.0);
                        }
                        channel += V::LANES;
                    }
                }
            }
        }
    })
}
