//! The steps on integers.

use rushlight_kernel::DType;
use rushlight_kernel::program::{Binary, Unary, threefry};

use super::sweep::{Kernel, Sweep, each, numbers, walk};
use crate::simd::{MAX_LANES, Vector, vectorized};

/// Integers below 2 to this power in magnitude go to f64 and back by adding the rounder's bits.
const SMALL_BITS: u32 = 50;
const ROUNDER: f64 = (3u64 << 51) as f64;

pub(super) fn unary<V: Vector>(op: Unary) -> Kernel {
    match op {
        Unary::Not => numbers!(|x: i64| -> i64 { !x }),
        Unary::Neg => numbers!(|x: i64| -> i64 { x.wrapping_neg() }),
        Unary::Abs => numbers!(|x: i64| -> i64 { x.wrapping_abs() }),
        Unary::Relu => numbers!(|x: i64| -> i64 { x.max(0) }),
        _ => unreachable!("the builder casts the argument of {op:?} to a float"),
    }
}

pub(super) fn binary<V: Vector>(op: Binary) -> Kernel {
    match op {
        Binary::Add => numbers!(|a: i64, b: i64| -> i64 { a.wrapping_add(b) }),
        Binary::Sub => numbers!(|a: i64, b: i64| -> i64 { a.wrapping_sub(b) }),
        Binary::Mul => numbers!(|a: i64, b: i64| -> i64 { a.wrapping_mul(b) }),
        Binary::Div => Kernel::Lanes(divide::<V, Quotient>),
        Binary::Rem => Kernel::Lanes(divide::<V, Remainder>),
        Binary::Pow => Kernel::Plain(power),
        Binary::Max => numbers!(|a: i64, b: i64| -> i64 { a.max(b) }),
        Binary::Min => numbers!(|a: i64, b: i64| -> i64 { a.min(b) }),
        Binary::And => numbers!(|a: i64, b: i64| -> i64 { a & b }),
        Binary::Or => numbers!(|a: i64, b: i64| -> i64 { a | b }),
        Binary::Xor => numbers!(|a: i64, b: i64| -> i64 { a ^ b }),
        Binary::Shl => numbers!(|a: i64, b: i64| -> i64 { a.wrapping_shl(b as u32) }),
        Binary::Shr => numbers!(|a: i64, b: i64| -> i64 { a.wrapping_shr(b as u32) }),
        Binary::Threefry => numbers!(|key: i64, counter: i64| -> i64 { threefry(key, counter) }),
        Binary::Lt => numbers!(|a: i64, b: i64| -> bool { a < b }),
        Binary::Le => numbers!(|a: i64, b: i64| -> bool { a <= b }),
        Binary::Eq => numbers!(|a: i64, b: i64| -> bool { a == b }),
        Binary::Ne => numbers!(|a: i64, b: i64| -> bool { a != b }),
        Binary::Atan2 => unreachable!("the builder casts the arguments of Atan2 to floats"),
    }
}

/// The operations on u8 or i32 whose low bits need no others.
pub(super) fn narrow<V: Vector>(op: Binary, dtype: DType) -> Kernel {
    macro_rules! table {
        ($t:ty) => {
            match op {
                Binary::Add => numbers!(|a: $t, b: $t| -> $t { a.wrapping_add(b) }),
                Binary::Sub => numbers!(|a: $t, b: $t| -> $t { a.wrapping_sub(b) }),
                Binary::Mul => numbers!(|a: $t, b: $t| -> $t { a.wrapping_mul(b) }),
                Binary::And => numbers!(|a: $t, b: $t| -> $t { a & b }),
                Binary::Or => numbers!(|a: $t, b: $t| -> $t { a | b }),
                Binary::Xor => numbers!(|a: $t, b: $t| -> $t { a ^ b }),
                _ => unreachable!("the operands of {op:?} are widened first"),
            }
        };
    }
    if dtype == DType::U8 { table!(u8) } else { table!(i32) }
}

unsafe fn power(sweep: &mut Sweep) {
    each!(sweep, |a: i64, b: i64| -> i64 { Binary::Pow.on_integers(a, b).unwrap_or(0) })
}

/// What is wanted of a division.
pub(super) trait Division {
    /// From the quotient, rounded towards zero, and what that leaves.
    fn result(quotient: i64, rest: i64, divisor: i64) -> i64;
}

macro_rules! divisions {
    ($($(#[$doc:meta])* $name:ident |$quotient:pat_param, $rest:pat_param, $divisor:pat_param| $body:expr;)*) => {$(
        $(#[$doc])*
        pub(super) struct $name;
        impl Division for $name {
            #[inline(always)]
            fn result($quotient: i64, $rest: i64, $divisor: i64) -> i64 {
                $body
            }
        }
    )*};
}
divisions! {
    Quotient |quotient, _, _| quotient;
    Remainder |_, rest, _| rest;
    /// The quotient, rounded down.
    Floor |quotient, rest, divisor| quotient.wrapping_sub(overshoots(rest, divisor).into());
    /// What `Floor` leaves.
    Modulo |_, rest, divisor| rest.wrapping_add(if overshoots(rest, divisor) { divisor } else { 0 });
}

/// Whether rounding the quotient towards zero rounded it up.
#[inline(always)]
fn overshoots(rest: i64, divisor: i64) -> bool {
    (rest != 0) & (rest ^ divisor < 0)
}

/// No processor divides vectors of integers, so small ones are divided as f64.
pub(super) unsafe fn divide<V: Vector, D: Division>(sweep: &mut Sweep) {
    // SAFETY: the caller vouches for the views, and `walk` stays within them.
    vectorized!(V, unsafe {
        walk!(sweep, V::LANES, |to, dividends, divisors| {
            let dividends = core::slice::from_raw_parts(dividends.cast::<i64>(), V::LANES);
            let divisors = core::slice::from_raw_parts(divisors.cast::<i64>(), V::LANES);
            // Results wait here until all is read, since they may replace an argument.
            let mut results = [0; MAX_LANES];
            let mut magnitudes = 0;
            for lane in 0..V::LANES {
                let a = dividends[lane];
                let b = divisors[lane];
                // A zero divisor counts as huge.
                magnitudes |= a.unsigned_abs() | b.unsigned_abs().wrapping_sub(1);
                let [quotient, rest] = divide_small(a, b);
                results[lane] = D::result(quotient, rest, b);
            }
            if magnitudes >> SMALL_BITS != 0 {
                for lane in 0..V::LANES {
                    let a = dividends[lane];
                    let b = divisors[lane];
                    if b == 0 {
                        sweep.divided_by_zero.set(true);
                    } else {
                        results[lane] = D::result(a.wrapping_div(b), a.wrapping_rem(b), b);
                    }
                }
            }
            to.cast::<i64>().copy_from_nonoverlapping(results.as_ptr(), V::LANES);
        })
    })
}

/// The quotient, rounded towards zero, and the remainder; or nonsense unless both are small.
#[inline(always)]
fn divide_small(a: i64, b: i64) -> [i64; 2] {
    let bits = ROUNDER.to_bits();
    let magnitude = |x: i64| f64::from_bits(x.unsigned_abs().wrapping_add(bits)) - ROUNDER;
    let dividend = magnitude(a);
    let divisor = magnitude(b);
    let nearest = dividend / divisor + ROUNDER - ROUNDER;
    let quotient = if nearest * divisor > dividend { nearest - 1.0 } else { nearest };
    let signed = |x: f64, sign: i64| {
        let whole = (x + ROUNDER).to_bits().wrapping_sub(bits) as i64;
        if sign < 0 { whole.wrapping_neg() } else { whole }
    };
    [signed(quotient, a ^ b), signed(dividend - quotient * divisor, a)]
}
