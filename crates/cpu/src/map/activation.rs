//! Activations that a program spells out in several instructions, each as one step. That step also
//! adds the bias before it, so the usual epilogue of a convolution is one pass over its sums.
//!
//! Each gives the same numbers as its instructions would.

use rushlight_kernel::program::{Builder, Expr, Register};
use rushlight_kernel::{DType, Program};

use super::pattern;
use super::sweep::{Kernel, vectors, walk};
use crate::simd::{Float, Math, Vector, vectorized};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Activation {
    Silu,
    Relu6,
    /// PyTorch's, which divides by 6.
    Hardswish,
    /// ONNX's, which multiplies by a sixth.
    OnnxHardswish,
}

const SIXTH: f32 = 1.0 / 6.0;

fn patterns() -> [(Activation, Program); 5] {
    fn trace(formula: for<'a> fn(Expr<'a>) -> Expr<'a>) -> Program {
        let builder = Builder::default();
        builder.finish([formula(builder.input(DType::F32))])
    }
    /// As the core's `clamp` writes it for the sake of its gradient.
    fn clamped(x: Expr<'_>, low: i32, high: i32) -> Expr<'_> {
        let raised = x.gt(low).select(x, x.le(low).select(low, f64::NAN));
        raised.ge(high).select(high, raised)
    }
    [
        (Activation::Silu, trace(|x| x.silu())),
        (Activation::Silu, trace(|x| x * x.sigmoid())),
        (Activation::Relu6, trace(|x| clamped(x, 0, 6))),
        (Activation::Hardswish, trace(|x| x * ((clamped(x, -3, 3) + 3) / 6))),
        (Activation::OnnxHardswish, trace(|x| x * (x * SIXTH + 0.5).relu().minimum(1))),
    ]
}

impl Activation {
    /// The activation of f32 whose result is `register`, and its argument.
    #[inline]
    pub fn ending_at(program: &Program, register: Register) -> Option<(Self, Register)> {
        static PATTERNS: spin::Once<[(Activation, Program); 5]> = spin::Once::new();
        let (activation, arguments) =
            pattern::find(PATTERNS.call_once(patterns), program, register)?;
        Some((activation, arguments[0]))
    }

    /// Roughly the time for one element, where 1 is a load, a store or an addition.
    pub fn cost(self) -> usize {
        match self {
            Self::Silu => 8,
            Self::Hardswish => 4,
            Self::Relu6 | Self::OnnxHardswish => 2,
        }
    }

    /// The kernel for one argument, or for the sum of two if it `adds`.
    pub fn kernel<V: Vector>(self, adds: bool) -> Kernel {
        macro_rules! of {
            ($function:ident) => {
                if adds { vectors!(|a, b| $function(a + b)) } else { vectors!(|x| $function(x)) }
            };
        }
        match self {
            Self::Silu => of!(silu),
            Self::Relu6 => of!(relu6),
            Self::Hardswish => of!(hardswish),
            Self::OnnxHardswish => of!(onnx_hardswish),
        }
    }
}

#[inline(always)]
fn silu<V: Vector>(x: V) -> V {
    x * x.sigmoid()
}

#[inline(always)]
fn relu6<V: Vector>(x: V) -> V {
    // Unlike a maximum, this turns -0 into 0 on every processor.
    V::splat(6.0).min(V::select(x.le(V::zero()), V::zero(), x))
}

#[inline(always)]
fn hardswish<V: Vector>(x: V) -> V {
    let clamped = V::splat(3.0).min(V::splat(-3.0).max(x));
    x * ((clamped + V::splat(3.0)) / V::splat(6.0))
}

#[inline(always)]
fn onnx_hardswish<V: Vector>(x: V) -> V {
    let ramp = x * V::splat(SIXTH) + V::splat(0.5);
    x * V::splat(1.0).min(V::zero().max(ramp))
}

#[cfg(test)]
mod tests {
    use alloc::vec::Vec;

    use rushlight_kernel::{Buffer, Call, Op, Spec};

    use super::*;
    use crate::{Level, backend_at};

    /// Takes its argument twice. Given two inputs of equal value, it matches no pattern.
    type Formula = for<'a> fn(Expr<'a>, Expr<'a>) -> Expr<'a>;

    const FORMULAS: [(Activation, Formula); 4] = [
        (Activation::Silu, |x, twin| x * twin.sigmoid()),
        (Activation::Relu6, |x, twin| clamp(x, twin, 0, 6)),
        (Activation::Hardswish, |x, twin| x * ((clamp(twin, twin, -3, 3) + 3) / 6)),
        (Activation::OnnxHardswish, |x, twin| x * (twin * (1.0 / 6.0) + 0.5).relu().minimum(1)),
    ];

    fn clamp<'a>(x: Expr<'a>, twin: Expr<'a>, low: i32, high: i32) -> Expr<'a> {
        let raised = x.gt(low).select(twin, x.le(low).select(low, f64::NAN));
        raised.ge(high).select(high, raised)
    }

    /// The bits of the results, with every NaN alike.
    fn run(level: Level, program: &Program, inputs: [&[f32]; 3]) -> Vec<u32> {
        let backend = backend_at(level);
        let upload = |values: &[f32]| {
            let bytes = Vec::from_iter(values.iter().flat_map(|value| value.to_ne_bytes()));
            Buffer::from_bytes(backend, &bytes).unwrap()
        };
        let specs = inputs.map(|values| Spec::contiguous(DType::F32, &[values.len()]));
        let op = Op::Map(program.clone().into());
        let call =
            Call { op: &op, inputs: &specs, outputs: &specs[..1], in_place: &[], constants: &[] };
        let buffers = inputs.map(upload);
        let result = upload(inputs[0]);
        // SAFETY: the buffers were made for the call's specs.
        unsafe { backend.prepare(&call).unwrap().run(&buffers.each_ref(), &[&result]) }.unwrap();
        let mut bytes = alloc::vec![0; result.bytes()];
        result.read(0, &mut bytes).unwrap();
        let values = bytes.as_chunks().0.iter().copied().map(f32::from_ne_bytes);
        values.map(|value| if value.is_nan() { u32::MAX } else { value.to_bits() }).collect()
    }

    #[test]
    fn one_step_gives_the_bits_of_the_instructions() {
        let special = [0.0, 1e-45, 3.0, 6.0, 100.0, f32::MAX, f32::INFINITY, f32::NAN];
        let magnitudes = (0..999).map(|i| i as f32 * 0.0071).chain(special);
        let values = Vec::from_iter(magnitudes.flat_map(|x| [x, -x]));
        // Adding -0 changes nothing, so the special values reach the activation.
        let biases =
            Vec::from_iter(values.iter().map(|x| if x.abs() < 3.0 { x * 0.3 } else { -0.0 }));
        for ((activation, formula), adds) in
            FORMULAS.into_iter().flat_map(|row| [(row, false), (row, true)])
        {
            let program = |has_twin: bool| {
                let builder = Builder::default();
                let [x, twin, bias] = [(); 3].map(|()| builder.input(DType::F32));
                let [x, twin] = if adds { [x + bias, twin + bias] } else { [x, twin] };
                builder.finish([formula(x, if has_twin { twin } else { x })])
            };
            let [fused, plain] = [false, true].map(program);
            let found = |program: &Program| Activation::ending_at(program, program.outputs[0]);
            assert!(found(&fused).is_some_and(|found| found.0 == activation), "{fused}");
            assert!(found(&plain).is_none(), "{plain}");
            for level in Level::available() {
                let inputs = [&values[..], &values, &biases];
                assert!(
                    run(level, &fused, inputs) == run(level, &plain, inputs),
                    "{level}: {fused}"
                );
            }
        }
    }
}
