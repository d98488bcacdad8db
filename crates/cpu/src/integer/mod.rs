//! Exact products of unsigned and signed bytes. A matmul is a convolution whose window is one pixel.
//!
//! [`pack`] lays the weight out in panels, once if it is frozen. [`windows`] gives the rows of the
//! left side, [`tile`] is the microkernel, and [`product`] loops over it and applies the epilogue.
//! [`dynamic`] makes the bytes of a left side that is given as floats.

#[cfg(all(target_arch = "aarch64", target_feature = "neon"))]
mod arm;
mod dynamic;
mod pack;
mod portable;
mod product;
mod tile;
mod windows;
#[cfg(target_arch = "x86_64")]
mod x86;

use alloc::boxed::Box;

pub use dynamic::quantize_dynamically;
use pack::Weight;
use product::Product;
use rushlight_kernel::named::Conv;
use rushlight_kernel::{Call, DType, Launch, Spec};
use tile::Kernels;
use windows::Windows;

use crate::conv::Depthwise;
use crate::map::Epilogue;
use crate::simd::{Isa, Level};
use crate::staged;

pub(crate) fn matmul(level: Level, zero: u8, call: &Call) -> Box<dyn Launch> {
    with_adjacent_input(level, call, &[0, 1], &|call, is_frozen| {
        let windows = Windows::of_matrix(&call.inputs[0].layout, zero);
        let weight = Weight::of_matrix(&call.inputs[1].layout, kernels(level));
        let epilogue = Epilogue::on_sums(level, call, &[0, 1], DType::I32);
        Box::new(Product::new(windows, weight, epilogue, is_frozen))
    })
}

pub(crate) fn conv(level: Level, conv: &Conv, zero: u8, call: &Call) -> Box<dyn Launch> {
    const CHANNELS_LAST: &[usize] = &[0, 2, 3, 1];
    with_adjacent_input(level, call, CHANNELS_LAST, &|call, is_frozen| {
        if let Some(depthwise) = Depthwise::of_bytes(level, conv, zero, call, is_frozen) {
            return Box::new(depthwise);
        }
        let windows = Windows::of_images(&call.inputs[0].layout, conv, &call.outputs[0], zero);
        let weight = Weight::of_filters(&call.inputs[1].layout, conv.groups, kernels(level));
        let epilogue = Epilogue::on_sums(level, call, CHANNELS_LAST, DType::I32);
        Box::new(Product::new(windows, weight, epilogue, is_frozen))
    })
}

/// Has `prepare` see an input whose last dimension in `order` is adjacent, and tells it whether the
/// weight is frozen.
fn with_adjacent_input(
    level: Level,
    call: &Call,
    order: &[usize],
    prepare: &dyn Fn(&Call, bool) -> Box<dyn Launch>,
) -> Box<dyn Launch> {
    let is_frozen = call.constants.contains(&1);
    let replace = |operand: usize, spec: &Spec| match operand {
        0 => staged::adjacent(spec, DType::U8, order),
        _ => None,
    };
    staged::prepare(level, call, &replace, &|call| prepare(call, is_frozen))
}

fn kernels(level: Level) -> &'static Kernels {
    match level.isa() {
        #[cfg(all(target_arch = "aarch64", target_feature = "neon"))]
        Isa::Neon if crate::simd::byte_dot::is_available() => {
            &const { Kernels::new::<arm::Dotprod>() }
        }
        #[cfg(all(target_arch = "aarch64", target_feature = "neon"))]
        Isa::Neon => &const { Kernels::new::<arm::Widening>() },
        #[cfg(target_arch = "x86_64")]
        Isa::Avx512 if crate::simd::byte_dot::is_available() => {
            &const { Kernels::new::<x86::Vnni>() }
        }
        #[cfg(target_arch = "x86_64")]
        Isa::Avx2 | Isa::Avx512 => &const { Kernels::new::<x86::Words>() },
        Isa::Portable => &const { Kernels::new::<portable::Plain>() },
    }
}
