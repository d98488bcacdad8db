//! Common formulas whose steps are each so short that passing over the block again and again would
//! take most of the time. Each has a loop of its own, wherever it turns up in a program.
//!
//! A formula on f32 is written once. Traced, it is the pattern to look for, and on vectors it is the
//! loop, which so gives the same bits as the steps that it stands for. The patterns are the forms that
//! the core's ops have. Any other form is merely run step by step.

use alloc::vec::Vec;

use rushlight_kernel::program::{Builder, Expr, Register};
use rushlight_kernel::{DType, Program};

use super::integers::{Floor, Modulo, divide};
use super::pattern::{self, Arguments};
use super::sweep::{Kernel, walk};
use crate::simd::{Math, Vector, intrinsics, operators_of_wrapper, vectorized};

macro_rules! idioms {
    ($($name:ident |$($arg:ident),*| $body:expr;)*) => {
        #[derive(Clone, Copy, PartialEq, Eq)]
        pub(super) enum Idiom {
            $($name,)*
            /// The quotient of two integers, rounded down.
            FloorDivide,
            /// What that leaves.
            Modulo,
        }

        fn patterns() -> Vec<(Idiom, Program)> {
            let floats = [$({
                let builder = Builder::default();
                $(let $arg = builder.input(DType::F32);)*
                (Idiom::$name, builder.finish([$body]))
            }),*];
            floats.into_iter().chain(divisions()).collect()
        }

        pub(super) fn kernel<V: Vector>(idiom: Idiom) -> Kernel {
            match idiom {
                // SAFETY: a loop's caller vouches for the views, and `walk` stays within them.
                $(Idiom::$name => Kernel::Lanes(|sweep| vectorized!(V, unsafe {
                    walk!(sweep, V::LANES, |to, $($arg),*| {
                        $(let $arg = Numbers(V::load($arg.cast()));)*
                        let Numbers(result) = $body;
                        result.store(to.cast());
                    })
                })),)*
                Idiom::FloorDivide => Kernel::Lanes(divide::<V, Floor>),
                Idiom::Modulo => Kernel::Lanes(divide::<V, Modulo>),
            }
        }
    };
}

/// A lower bound, in the form that gives NaN no gradient.
macro_rules! raised {
    ($x:ident, $low:ident, $nan:ident) => {
        $low.lt($x).select($x, $x.le($low).select($low, $nan))
    };
}

macro_rules! clamped {
    ($x:ident, $low:ident, $high:ident, $nan:ident) => {{
        let raised = raised!($x, $low, $nan);
        $high.le(raised).select($high, raised)
    }};
}

// Constants are arguments like any other. Of two formulas that both fit, the first is taken.
idioms! {
    Clamp |x, low, high, nan| clamped!(x, low, high, nan);
    AtLeast |x, low, nan| raised!(x, low, nan);
    AtMost |x, high, nan| x.lt(high).select(x, high.le(x).select(high, nan));
    HardSigmoid |x, low, high, nan, width| (clamped!(x, low, high, nan) + high) / width;
    Sign |x, zero, above, below| zero.lt(x).select(above, x.lt(zero).select(below, zero));
    LeakyRelu |x, zero, slope| zero.lt(x).select(x, x * slope);
    // `factor · exp(-x²)`, where the square of `x` is split into an exact part and a small one.
    Gaussian |x, factor, steps, step| {
        let coarse = (x * steps).round() * step;
        factor * ((coarse - x) * (coarse + x)).exp() * (-coarse * coarse).exp()
    };
    Ratio |x, centre| (x - centre) / (x + centre);
    Lerp |a, b, weight, half, one| {
        weight.abs().lt(half).select(a + weight * (b - a), b - (b - a) * (one - weight))
    };
}

/// The patterns whose loops are [`divide`]'s.
fn divisions() -> [(Idiom, Program); 2] {
    fn overshoots<'a>(rest: Expr<'a>, divisor: Expr<'a>) -> Expr<'a> {
        rest.ne(0) & (rest.lt(0) ^ divisor.lt(0))
    }
    fn trace(formula: for<'a> fn(Expr<'a>, Expr<'a>) -> Expr<'a>) -> Program {
        let builder = Builder::default();
        builder.finish([formula(builder.input(DType::I64), builder.input(DType::I64))])
    }
    [
        (Idiom::FloorDivide, trace(|a, b| a / b - overshoots(a - a / b * b, b))),
        (Idiom::Modulo, trace(|a, b| overshoots(a % b, b).select(a % b + b, a % b))),
    ]
}

/// The formula whose result is in `register`, if there is one.
pub(super) fn find(program: &Program, register: Register) -> Option<(Idiom, Arguments)> {
    /// No formula is shorter than this, with its arguments.
    const SHORTEST: usize = 5;
    static PATTERNS: spin::Once<Vec<(Idiom, Program)>> = spin::Once::new();
    if register + 1 < SHORTEST {
        return None;
    }
    pattern::find(PATTERNS.call_once(patterns), program, register)
}

/// A vector with the methods of a traced value.
#[derive(Clone, Copy)]
struct Numbers<V>(V);

struct Truths<V: Vector>(V::Mask);

impl<V: Vector> Numbers<V> {
    intrinsics! {
        fn abs(self) -> Self = Self(self.0.abs());
        fn round(self) -> Self = Self(self.0.round());
        fn exp(self) -> Self = Self(self.0.exp());
        fn lt(self, other: Self) -> Truths<V> = Truths(self.0.lt(other.0));
        fn le(self, other: Self) -> Truths<V> = Truths(self.0.le(other.0));
    }
}

impl<V: Vector> Truths<V> {
    #[inline(always)]
    fn select(self, then: Numbers<V>, otherwise: Numbers<V>) -> Numbers<V> {
        Numbers(V::select(self.0, then.0, otherwise.0))
    }
}

operators_of_wrapper!(Numbers);
