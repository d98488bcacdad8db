//! The table of kernels: one for each operation and dtype. What has no vector loop at
//! some level takes its meaning, element by element, from the vocabulary's own evaluator.

use half::{bf16, f16};
use rushlight_kernel::program::{Binary, Function, Unary};
use rushlight_kernel::{Computed, DType, Stored};

use super::code::{Operation, Then};
use super::idioms::Idiom;
use super::sweep::{Kernel, Sweep, each, numbers, vectors, walk};
use super::{copy, idioms, integers, reals};
use crate::Level;
use crate::simd::{Float, Lanes, MAX_LANES, Math, Vector, vectorized, with_doubles, with_vector};
use crate::wide::Wide;

/// The kernel for an operation whose last argument is of `dtype`, and which may have only a
/// `single` element to compute.
pub(super) fn kernel(level: Level, operation: Operation, dtype: DType, single: bool) -> Kernel {
    let doubled: Option<Kernel> =
        with_doubles!(level, R => reals::with_doubles::<R>(operation, dtype));
    doubled.unwrap_or_else(|| with_vector!(level, V => kernel_for::<V>(operation, dtype, single)))
}

fn kernel_for<V: Vector>(operation: Operation, dtype: DType, single: bool) -> Kernel {
    if single && let Some(kernel) = self::single::<V>(operation, dtype) {
        return kernel;
    }
    macro_rules! horner {
        ($count:ident, $t:ty) => {
            match $count {
                1 => numbers!(|s: $t, x: $t, a: $t| -> $t { s * x + a }),
                2 => numbers!(|s: $t, x: $t, a: $t, b: $t| -> $t { (s * x + a) * x + b }),
                3 => numbers!(|s: $t, x: $t, a: $t, b: $t, c: $t| -> $t {
                    ((s * x + a) * x + b) * x + c
                }),
                _ => numbers!(|s: $t, x: $t, a: $t, b: $t, c: $t, d: $t| -> $t {
                    (((s * x + a) * x + b) * x + c) * x + d
                }),
            }
        };
    }
    use Computed::{Bool, F32, F64, I64};
    match (operation, Computed::of(dtype)) {
        (Operation::Copy, _) => Kernel::Plain(copy::kernel::<V>(dtype.size())),
        (Operation::Idiom(idiom), _) => idioms::kernel::<V>(idiom),
        (Operation::Count, _) => Kernel::Plain(copy::count::<V>),
        (Operation::Convert(to), _) => convert::<V>(dtype, to),
        (Operation::Binary(op), I64) if dtype != DType::I64 => integers::narrow::<V>(op, dtype),
        (Operation::Binary(op), F32) if dtype == DType::F16 => halves::<V, f16>(op),
        (Operation::Binary(op), F32) if dtype == DType::BF16 => halves::<V, bf16>(op),
        _ if dtype != dtype.widened() => unreachable!("arithmetic on {dtype} is widened first"),
        (Operation::Unary(op), F32) => reals::unary::<Lanes<V>>(op),
        (Operation::Unary(_), F64) => Kernel::Plain(any_unary),
        (Operation::Unary(op), I64) => integers::unary::<V>(op),
        (Operation::Unary(_), Bool) => numbers!(|x: u8| -> bool { x == 0 }),
        (Operation::Binary(op), F32) => binary::<V>(op),
        (Operation::Binary(op), F64) => double_binary::<V>(op),
        (Operation::Binary(op), I64) => integers::binary::<V>(op),
        (Operation::Binary(op), Bool) => bool_binary::<V>(op),
        (Operation::Select, F32) => numbers!(|c: u8, a: u32, b: u32| -> u32 { pick(c, a, b) }),
        (Operation::Select, Bool) => numbers!(|c: u8, a: u8, b: u8| -> u8 { pick(c, a, b) }),
        (Operation::Select, I64 | F64) => {
            numbers!(|c: u8, a: u64, b: u64| -> u64 { pick(c, a, b) })
        }
        (Operation::Call(function), F32) => reals::call::<Lanes<V>>(function),
        (Operation::Call(_), F64) => Kernel::Plain(any_call),
        (Operation::Call(_), Bool | I64) => unreachable!("functions take floats"),
        (Operation::Activate { activation, adds }, _) => activation.kernel::<V>(adds),
        (Operation::Horner(count), F32) => horner!(count, f32),
        (Operation::Horner(count), F64) => horner!(count, f64),
        (Operation::Horner(_), Bool | I64) => unreachable!("polynomials are of floats"),
        (Operation::Chain(first, then), F32) => chain::<V>(first, then),
        (Operation::Choose(Binary::Lt), F32) => vectors!(|a, b, x, y| V::select(a.lt(b), x, y)),
        (Operation::Choose(Binary::Le), F32) => vectors!(|a, b, x, y| V::select(a.le(b), x, y)),
        (Operation::Choose(Binary::Eq), F32) => vectors!(|a, b, x, y| V::select(a.eq(b), x, y)),
        (Operation::Choose(_), F32) => vectors!(|a, b, x, y| V::select(a.eq(b), y, x)),
        (Operation::Chain(..) | Operation::Choose(_), Bool | I64 | F64) => {
            unreachable!("only steps on f32 are fused")
        }
    }
}

/// An optimiser's update begins with some twenty steps on single numbers, which would cost more
/// than the rest for a small tensor. These give the same bits as the vector loops.
fn single<V: Vector>(operation: Operation, dtype: DType) -> Option<Kernel> {
    use DType::{F32, I64};
    macro_rules! one {
        (|$($arg:ident: $type:ty),*| $body:expr) => {
            // SAFETY: a kernel's caller vouches for the addresses.
            Kernel::Single(|to, [$($arg),*, ..]| unsafe {
                $(let $arg = *$arg.cast::<$type>();)*
                *to.cast() = $body;
            })
        };
        ($function:ident) => {
            one!(|x: f32| vectorized!(V, V::splat(x).$function().to_array()[0]))
        };
    }
    Some(match (operation, dtype) {
        (Operation::Convert(F32), I64) => one!(|x: i64| x as f32),
        (Operation::Binary(Binary::Add), I64) => one!(|a: i64, b: i64| a.wrapping_add(b)),
        (Operation::Binary(Binary::Add), F32) => one!(|a: f32, b: f32| a + b),
        (Operation::Binary(Binary::Sub), F32) => one!(|a: f32, b: f32| a - b),
        (Operation::Binary(Binary::Mul), F32) => one!(|a: f32, b: f32| a * b),
        (Operation::Binary(Binary::Div), F32) => one!(|a: f32, b: f32| a / b),
        (Operation::Unary(Unary::Neg), F32) => one!(|x: f32| -x),
        (Operation::Unary(Unary::Sqrt), F32) => one!(sqrt),
        (Operation::Unary(Unary::Expm1), F32) => one!(expm1),
        (Operation::Unary(Unary::Log), F32) => one!(log),
        _ => return None,
    })
}

/// Roughly the time for one element, where 1 is a load, a store or an addition.
pub(super) fn cost(operation: Operation, dtype: DType) -> usize {
    match operation {
        Operation::Unary(Unary::Not | Unary::Neg | Unary::Abs | Unary::Relu) => 1,
        Operation::Binary(Binary::Rem | Binary::Pow | Binary::Atan2) => 32,
        Operation::Unary(_) | Operation::Call(_) if dtype == DType::F64 => 32,
        Operation::Binary(Binary::Div) if dtype == DType::I64 => 16,
        Operation::Horner(count) => count.into(),
        Operation::Activate { activation, .. } => activation.cost(),
        Operation::Call(Function::Blend) => 1,
        Operation::Idiom(Idiom::FloorDivide | Idiom::Modulo) => 16,
        Operation::Idiom(Idiom::Gaussian) => 16,
        Operation::Idiom(_) => 3,
        Operation::Unary(_) | Operation::Call(_) | Operation::Binary(Binary::Threefry) => 8,
        _ => 1,
    }
}

#[inline(always)]
fn pick<T>(condition: u8, then: T, otherwise: T) -> T {
    if condition != 0 { then } else { otherwise }
}

/// `x as i64 as u8`, in a form that vectorises. Floats beyond an i32 are multiples of 256.
#[inline(always)]
fn lowest_byte(x: f32) -> u8 {
    let small = if x.abs() < i32::MAX as f32 { x } else { 0.0 };
    let small = if x >= i64::MAX as f32 { -1.0 } else { small };
    // SAFETY: it is finite, and its whole part fits.
    unsafe { small.to_int_unchecked::<i32>() as u8 }
}

fn convert<V: Vector>(from: DType, to: DType) -> Kernel {
    use Stored::{BF16, Bool, F16, F32, F64, I32, I64, U8};
    match (Stored::of(from), Stored::of(to)) {
        (F16, F32) => vectors!(f16 => f32, |x| x),
        (BF16, F32) => vectors!(bf16 => f32, |x| x),
        (F32, F16) => vectors!(f32 => f16, |x| x),
        (F32, BF16) => vectors!(f32 => bf16, |x| x),
        (U8, F32) => numbers!(|x: u8| -> f32 { x.into() }),
        (I32, F32) => numbers!(|x: i32| -> f32 { x as f32 }),
        (F32, U8) => numbers!(|x: f32| -> u8 { lowest_byte(x) }),
        (U8, I64) => numbers!(|x: u8| -> i64 { x.into() }),
        (I32, I64) => numbers!(|x: i32| -> i64 { x.into() }),
        (I64, U8) => numbers!(|x: i64| -> u8 { x as u8 }),
        (I64, I32) => numbers!(|x: i64| -> i32 { x as i32 }),
        (Bool, I64) => numbers!(|x: u8| -> i64 { pick(x, 1, 0) }),
        (Bool, F32) => numbers!(|x: u8| -> f32 { pick(x, 1.0, 0.0) }),
        (Bool, F64) => numbers!(|x: u8| -> f64 { pick(x, 1.0, 0.0) }),
        (I64, Bool) => numbers!(|x: i64| -> bool { x != 0 }),
        (I64, F32) => numbers!(|x: i64| -> f32 { x as f32 }),
        (I64, F64) => numbers!(|x: i64| -> f64 { x as f64 }),
        (F32, Bool) => numbers!(|x: f32| -> bool { x != 0.0 }),
        (F32, I64) => numbers!(|x: f32| -> i64 { saturated(x.into()) }),
        (F32, F64) => numbers!(|x: f32| -> f64 { x.into() }),
        (F64, Bool) => numbers!(|x: f64| -> bool { x != 0.0 }),
        (F64, I64) => numbers!(|x: f64| -> i64 { saturated(x) }),
        (F64, F32) => numbers!(|x: f64| -> f32 { x as f32 }),
        (Bool | U8 | I32 | I64 | F16 | BF16 | F32 | F64, _) => {
            unreachable!("{from} becomes {to} by way of the widened types")
        }
    }
}

/// `x as i64`, in a form that vectorises.
#[inline(always)]
fn saturated(x: f64) -> i64 {
    const LIMIT: f64 = (1u64 << 63) as f64;
    let inside = if x.abs() < LIMIT { x } else { 0.0 };
    // SAFETY: it is finite, and its whole part fits.
    let whole = unsafe { inside.to_int_unchecked() };
    let whole = if x >= LIMIT { i64::MAX } else { whole };
    if x <= -LIMIT { i64::MIN } else { whole }
}

fn binary<V: Vector>(op: Binary) -> Kernel {
    match op {
        Binary::Add => vectors!(|a, b| a + b),
        Binary::Sub => vectors!(|a, b| a - b),
        Binary::Mul => vectors!(|a, b| a * b),
        Binary::Div => vectors!(|a, b| a / b),
        Binary::Max => vectors!(|a, b| a.maximum(b)),
        Binary::Min => vectors!(|a, b| a.minimum(b)),
        Binary::Lt => numbers!(|a: f32, b: f32| -> bool { a < b }),
        Binary::Le => numbers!(|a: f32, b: f32| -> bool { a <= b }),
        Binary::Eq => numbers!(|a: f32, b: f32| -> bool { a == b }),
        Binary::Ne => numbers!(|a: f32, b: f32| -> bool { a != b }),
        Binary::Atan2 => reals::atan2::<Lanes<V>>(),
        // SAFETY: a loop's caller vouches for the views.
        Binary::Pow => Kernel::Plain(|sweep| unsafe {
            reals::power::<Lanes<V>>(sweep, Kernel::Plain(scalar_power))
        }),
        _ => Kernel::Plain(any_binary::<f32>),
    }
}

fn halves<V: Vector, T: Float>(op: Binary) -> Kernel {
    match op {
        Binary::Add => vectors!(T => T, |a, b| a + b),
        Binary::Sub => vectors!(T => T, |a, b| a - b),
        Binary::Mul => vectors!(T => T, |a, b| a * b),
        Binary::Div => vectors!(T => T, |a, b| a / b),
        _ => unreachable!("the operands of {op:?} are widened first"),
    }
}

unsafe fn scalar_power(sweep: &mut Sweep) {
    each!(sweep, |a: f32, b: f32| -> f32 { libm::powf(a, b) })
}

fn chain<V: Vector>(first: Binary, then: Then) -> Kernel {
    macro_rules! after {
        ($op:tt) => {
            match then {
                Then::Add => vectors!(|a, b, c| (a $op b) + c),
                Then::Sub => vectors!(|a, b, c| (a $op b) - c),
                Then::SubFrom => vectors!(|a, b, c| c - (a $op b)),
                Then::Mul => vectors!(|a, b, c| (a $op b) * c),
                Then::Relu => vectors!(|a, b| V::zero().max(a $op b)),
            }
        };
    }
    match first {
        Binary::Add => after!(+),
        Binary::Sub => after!(-),
        _ => after!(*),
    }
}

fn double_binary<V: Vector>(op: Binary) -> Kernel {
    match op {
        Binary::Add => numbers!(|a: f64, b: f64| -> f64 { a + b }),
        Binary::Sub => numbers!(|a: f64, b: f64| -> f64 { a - b }),
        Binary::Mul => numbers!(|a: f64, b: f64| -> f64 { a * b }),
        Binary::Div => numbers!(|a: f64, b: f64| -> f64 { a / b }),
        Binary::Max => numbers!(|a: f64, b: f64| -> f64 { a.combine(Binary::Max, b) }),
        Binary::Min => numbers!(|a: f64, b: f64| -> f64 { a.combine(Binary::Min, b) }),
        Binary::Lt => numbers!(|a: f64, b: f64| -> bool { a < b }),
        Binary::Le => numbers!(|a: f64, b: f64| -> bool { a <= b }),
        Binary::Eq => numbers!(|a: f64, b: f64| -> bool { a == b }),
        Binary::Ne => numbers!(|a: f64, b: f64| -> bool { a != b }),
        _ => Kernel::Plain(any_binary::<f64>),
    }
}

/// Any byte but 0 is true, as it is to the reference.
fn bool_binary<V: Vector>(op: Binary) -> Kernel {
    match op {
        Binary::And | Binary::Min => numbers!(|a: u8, b: u8| -> bool { (a != 0) & (b != 0) }),
        Binary::Or | Binary::Max => numbers!(|a: u8, b: u8| -> bool { a | b != 0 }),
        Binary::Xor | Binary::Ne => numbers!(|a: u8, b: u8| -> bool { (a != 0) != (b != 0) }),
        Binary::Eq => numbers!(|a: u8, b: u8| -> bool { (a != 0) == (b != 0) }),
        Binary::Lt => numbers!(|a: u8, b: u8| -> bool { (a == 0) & (b != 0) }),
        Binary::Le => numbers!(|a: u8, b: u8| -> bool { (a == 0) | (b != 0) }),
        _ => unreachable!("bools have no {op:?}"),
    }
}

/// A float that the evaluator's f64 results are rounded to.
trait Rounded: Copy + Into<f64> {
    fn of(value: f64) -> Self;
}

impl Rounded for f32 {
    fn of(value: f64) -> Self {
        value as f32
    }
}

impl Rounded for f64 {
    fn of(value: f64) -> Self {
        value
    }
}

fn unary_of(sweep: &Sweep) -> Unary {
    let Operation::Unary(op) = sweep.operation else { unreachable!("a unary kernel's step") };
    op
}

fn binary_of(sweep: &Sweep) -> Binary {
    let Operation::Binary(op) = sweep.operation else { unreachable!("a binary kernel's step") };
    op
}

unsafe fn any_unary(sweep: &mut Sweep) {
    let op = unary_of(sweep);
    each!(sweep, |x: f64| -> f64 { op.on_float(x) })
}

unsafe fn any_binary<T: Rounded>(sweep: &mut Sweep) {
    let op = binary_of(sweep);
    each!(sweep, |a: T, b: T| -> T { T::of(op.on_floats(a.into(), b.into())) })
}

unsafe fn any_call(sweep: &mut Sweep) {
    let Operation::Call(function) = sweep.operation else { unreachable!("a call's step") };
    for (row, col) in (0..sweep.rows).flat_map(|row| (0..sweep.cols).map(move |col| (row, col))) {
        let at = |i: usize| sweep.views[i].at(row, col).cast::<f64>();
        // SAFETY: the caller vouches for the views, which are of f64.
        unsafe { *at(0) = function.apply(|arg| *at(1 + arg)) };
    }
}
