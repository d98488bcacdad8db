//! Products with weights in GGML's blocks, which are read where they lie.
//!
//! The input is rounded to eight bits ([`rounded`]), so that all but the scales is integer work.
//! A few rows take [`dots`] with each row of weights as it is unpacked ([`blocks`]), which runs at
//! the speed of memory. Many rows share [`panels`] of unpacked weights.

#[cfg(all(target_arch = "aarch64", target_feature = "neon"))]
mod arm;
mod blocks;
mod decode;
mod dots;
mod panels;
mod portable;
mod product;
mod rounded;
#[cfg(target_arch = "x86_64")]
mod x86;

use alloc::boxed::Box;

use blocks::Run;
use panels::Multiplier;
use rushlight_kernel::{Call, DType, Launch, Named, Quant, Spec};

use crate::simd::{HAS_VECTORS, Isa, Level};
use crate::staged;

/// Whether these kernels are built. A microcontroller saves the flash, and decodes by plain ops.
pub(crate) const BUILT: bool = HAS_VECTORS || cfg!(feature = "std");

/// The format of a named op's blocks, if it has any.
pub(crate) fn format(named: &Named) -> Option<Quant> {
    match *named {
        Named::Dequantize(format)
        | Named::QuantizedMatmul(format, _)
        | Named::IndexedQuantizedMatmul(format) => Some(format),
        _ => None,
    }
}

pub(crate) fn prepare(level: Level, named: &Named, call: &Call) -> Box<dyn Launch> {
    let kernels = Kernels::new(level, format(named).expect("an op on blocks"));
    let in_f32 = |spec: &Spec| staged::adjacent(spec, DType::F32, &[0, 1]);
    match named {
        Named::Dequantize(_) => staged::prepare(
            level,
            call,
            &|operand, spec| if operand == 1 { in_f32(spec) } else { None },
            &|call| Box::new(decode::Decode::new(kernels, call)),
        ),
        // An epilogue converts its own operands.
        _ => staged::prepare(
            level,
            call,
            &|operand, spec| {
                let output = operand == call.inputs.len() && call.op.epilogue().is_none();
                if operand == 0 || output { in_f32(spec) } else { None }
            },
            &|call| Box::new(product::Product::new(level, kernels, call)),
        ),
    }
}

/// The functions for one format and one set of instructions.
#[derive(Clone, Copy)]
struct Kernels {
    format: Quant,
    factors: blocks::Factors,
    unpack: blocks::Unpack,
    expand: decode::Expand,
    dots: dots::Dots,
    for_dots: rounded::Rounding,
    pack: panels::Pack,
    multiply: panels::Multiply,
    for_panels: rounded::Rounding,
}

impl Kernels {
    fn new(level: Level, format: Quant) -> Self {
        use portable::{Floats, Plain};
        match level.isa() {
            Isa::Portable => Self::of::<Plain, Floats<crate::simd::portable::Portable>>(format),
            #[cfg(all(target_arch = "aarch64", target_feature = "neon"))]
            Isa::Neon if crate::simd::byte_dot::is_available() => {
                Self::of::<arm::Halves, arm::Dotprod>(format)
            }
            #[cfg(all(target_arch = "aarch64", target_feature = "neon"))]
            Isa::Neon => Self::of::<Plain, Floats<crate::simd::neon::Neon>>(format),
            #[cfg(target_arch = "x86_64")]
            Isa::Avx512 if crate::simd::byte_dot::is_available() => {
                Self::of::<x86::Masked, x86::Vnni>(format)
            }
            #[cfg(target_arch = "x86_64")]
            Isa::Avx2 | Isa::Avx512 => match format {
                Quant::Q8_0 | Quant::Iq4Nl | Quant::Iq4Xs => {
                    Self::of::<x86::Whole, x86::Words>(format)
                }
                _ => Self::of::<x86::Whole, x86::Bytes>(format),
            },
        }
    }

    fn of<R: Run, M: Multiplier>(format: Quant) -> Self {
        macro_rules! instances {
            ($($number:literal)*) => {
                [$((
                    blocks::factors::<R::Vector, $number> as blocks::Factors,
                    blocks::unpack::<R, $number> as blocks::Unpack,
                    dots::dots::<R, $number> as dots::Dots,
                )),*]
            };
        }
        let all: &[_; Quant::ALL.len()] = &const { instances!(0 1 2 3 4 5 6 7 8 9 10 11 12) };
        let (factors, unpack, dots) = all[format as usize];
        Self {
            format,
            factors,
            unpack,
            expand: decode::expand::<R::Vector>,
            dots,
            for_dots: rounded::Rounding::new::<M::Vector, i8, 0, false>(),
            pack: panels::pack::<M>,
            multiply: panels::multiply::<M>,
            for_panels: M::ROUNDING,
        }
    }
}
