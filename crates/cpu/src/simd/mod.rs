//! Vectors of f32, for kernels that are written once and run on any processor.
//!
//! A kernel is a function generic over [`Vector`] whose body is inside [`vectorized!`]. That
//! compiles it with the vector's instructions, which plain loops in it then use as well. All that
//! it calls with vectors, closures included, must be `#[inline(always)]`, or each instruction
//! becomes a call. [`with_vector!`] picks the instance for a [`Level`]:
//!
//! ```text
//! fn double<V: Vector>(values: &mut [f32]) {
//!     vectorized!(V, {
//!         for chunk in values.chunks_mut(V::LANES) {
//!             (V::read(chunk) * V::splat(2.0)).write(chunk);
//!         }
//!     })
//! }
//! let kernel: fn(&mut [f32]) = with_vector!(level, V => double::<V>);
//! ```

#[cfg(target_arch = "x86_64")]
pub(crate) mod avx2;
#[cfg(target_arch = "x86_64")]
pub(crate) mod avx512;
#[cfg(any(target_arch = "x86_64", all(target_arch = "aarch64", target_feature = "neon")))]
pub(crate) mod byte_dot;
mod doubles;
mod elementary;
mod float;
mod lanewise;
mod level;
mod math;
#[cfg(all(target_arch = "aarch64", target_feature = "neon"))]
pub(crate) mod neon;
pub(crate) mod portable;
#[cfg(test)]
mod tests;

use core::ops::{Add, Div, Mul, Neg, Sub};

pub(crate) use doubles::{Doubles, Register, with_doubles};
pub(crate) use elementary::{Elementary, Precision};
pub(crate) use float::{Float, round_to_upper, with_float};
pub(crate) use lanewise::Lanewise;
pub use level::Level;
pub(crate) use level::{Isa, with_vector};
pub(crate) use math::{Lanes, Math, operators_of_wrapper};

/// The most lanes that any vector has.
pub(crate) const MAX_LANES: usize = 16;

/// Whether the target has a vector unit. If not, every level has one lane.
pub(crate) const HAS_VECTORS: bool = cfg!(any(
    target_arch = "x86_64",
    target_feature = "sse2",
    target_feature = "simd128",
    target_feature = "neon"
));

/// Compiles a block with the instructions of a [`Vector`], as a function of its own.
macro_rules! vectorized {
    ($vector:ty, $body:expr) => {
        <$vector as $crate::simd::Vector>::enter(
            #[inline(always)]
            move || $body,
        )
    };
}
pub(crate) use vectorized;

/// Some f32 side by side, in one register.
///
/// The methods are safe because only [`with_vector!`] names the types, and only for a level that
/// this processor has.
pub(crate) trait Vector:
    Lanewise
    + Send
    + Sync
    + Add<Output = Self>
    + Sub<Output = Self>
    + Mul<Output = Self>
    + Div<Output = Self>
    + Neg<Output = Self>
    + 'static
{
    /// The number of lanes: 1, 4, 8 or 16.
    const LANES: usize;
    /// The number of vector registers.
    const REGISTERS: usize;
    /// Whether [`mul_add`](Self::mul_add) rounds once.
    const FUSED: bool;

    /// Calls `body` with this vector's instructions enabled. Use it through [`vectorized!`].
    #[inline(never)]
    fn enter<R>(body: impl FnOnce() -> R) -> R {
        body()
    }

    /// `value` in every lane.
    fn splat(value: f32) -> Self;
    /// `self * factor + term`.
    fn mul_add(self, factor: Self, term: Self) -> Self;
    /// The greater. NaN if `other` is; either of them if only `self` is.
    fn max(self, other: Self) -> Self;
    /// The lesser, with NaN as in [`max`](Self::max).
    fn min(self, other: Self) -> Self;
    fn sqrt(self) -> Self;
    fn is_nan(self) -> Self::Mask;

    /// Takes each lane's bits as a signed integer.
    fn shift_right(self, by: u32) -> Self;
    /// The float nearest to the bits, taken as an i32.
    fn bits_to_float(self) -> Self;

    /// Joins the lanes pairwise into one value.
    fn fold(self, join: impl Fn(Self, Self) -> Self) -> f32;
    /// Transposes the square whose rows are the first `LANES` vectors.
    fn transpose(rows: &mut [Self]);

    #[inline(always)]
    fn zero() -> Self {
        Self::splat(0.0)
    }

    /// The same bits in every lane.
    #[inline(always)]
    fn from_bits(bits: u32) -> Self {
        Self::splat(f32::from_bits(bits))
    }

    /// 0, 1, 2 and so on.
    #[inline(always)]
    fn iota() -> Self {
        const COUNT: [f32; MAX_LANES] =
            [0., 1., 2., 3., 4., 5., 6., 7., 8., 9., 10., 11., 12., 13., 14., 15.];
        Self::read(&COUNT)
    }

    /// True in the first `count` lanes, where `count <= LANES`.
    #[inline(always)]
    fn first(count: usize) -> Self::Mask {
        Self::iota().lt(Self::splat(count as i32 as f32))
    }

    /// In each lane, the lane whose number is the bits of `lanes` there.
    #[inline(always)]
    fn permute(self, lanes: Self) -> Self {
        let values = self.to_array();
        Self::read(&lanes.to_array().map(|lane| values[lane.to_bits() as usize % Self::LANES]))
    }

    /// The sum of the lanes.
    #[inline(always)]
    fn sum(self) -> f32 {
        self.fold(Self::add)
    }

    /// A vector whose lane `i` joins the lanes of `rows[i]`. It leaves the rows changed.
    #[inline(always)]
    fn fold_each(rows: &mut [Self; MAX_LANES], join: impl Fn(Self, Self) -> Self) -> Self {
        Self::transpose(rows);
        let mut joined = rows[0];
        for &row in &rows[1..Self::LANES] {
            joined = join(joined, row);
        }
        joined
    }

    /// The greatest lane, if none is NaN.
    #[inline(always)]
    fn greatest(self) -> f32 {
        self.fold(Self::max)
    }

    /// `self * 2^power`, for whole powers from -250 to 250.
    #[inline(always)]
    fn scale(self, power: Self) -> Self {
        // Two factors reach the ends of the range, where one would not be a normal number.
        let half = (power * Self::splat(0.5)).round_small();
        self * half.power_of_two() * (power - half).power_of_two()
    }

    /// # Safety
    /// `from` points to `LANES` readable values. They need no alignment.
    #[inline(always)]
    unsafe fn load(from: *const f32) -> Self {
        // SAFETY: a vector is its lanes in order, and the caller vouches for the pointer.
        unsafe { from.cast::<Self>().read_unaligned() }
    }

    /// # Safety
    /// `to` points to `LANES` writable values.
    #[inline(always)]
    unsafe fn store(self, to: *mut f32) {
        // SAFETY: as in `load`.
        unsafe { to.cast::<Self>().write_unaligned(self) }
    }

    /// Loads the first `count <= LANES` lanes. The rest are zero.
    ///
    /// # Safety
    /// `from` points to `count` readable values.
    #[inline(always)]
    unsafe fn load_first(from: *const f32, count: usize) -> Self {
        let mut lanes = [0.0; MAX_LANES];
        // SAFETY: the caller's `count` values are read, and `lanes` holds a whole vector.
        unsafe {
            float::copy_few(from, lanes.as_mut_ptr(), count, Self::LANES);
            Self::load(lanes.as_ptr())
        }
    }

    /// Stores the first `count <= LANES` lanes.
    ///
    /// # Safety
    /// `to` points to `count` writable values.
    #[inline(always)]
    unsafe fn store_first(self, to: *mut f32, count: usize) {
        // SAFETY: the caller's `count` values are written.
        unsafe { float::copy_few(self.to_array().as_ptr(), to, count, Self::LANES) }
    }

    /// Widens the bits of `LANES` IEEE halves.
    ///
    /// # Safety
    /// As [`load`](Self::load).
    #[inline(always)]
    unsafe fn load_f16(from: *const u16) -> Self {
        let mut lanes = [0.0; MAX_LANES];
        for (lane, value) in lanes[..Self::LANES].iter_mut().enumerate() {
            // SAFETY: the caller vouches for `LANES` values.
            *value = half::f16::from_bits(unsafe { *from.add(lane) }).to_f32();
        }
        Self::read(&lanes)
    }

    /// Rounds to `LANES` IEEE halves.
    ///
    /// # Safety
    /// As [`store`](Self::store).
    #[inline(always)]
    unsafe fn store_f16(self, to: *mut u16) {
        for (lane, &value) in self.to_array()[..Self::LANES].iter().enumerate() {
            // SAFETY: the caller vouches for `LANES` values.
            unsafe { *to.add(lane) = half::f16::from_f32(value).to_bits() }
        }
    }

    /// Puts each of `LANES` words into the upper half of a lane, which widens a bf16.
    ///
    /// # Safety
    /// As [`load`](Self::load).
    unsafe fn load_upper(from: *const u16) -> Self;

    /// Stores the upper half of each lane.
    ///
    /// # Safety
    /// As [`store`](Self::store).
    unsafe fn store_upper(self, to: *mut u16);

    /// As [`load_upper`](Self::load_upper), for the first `count <= LANES` lanes. The rest are zero.
    ///
    /// # Safety
    /// `from` points to `count` readable values.
    #[inline(always)]
    unsafe fn load_upper_first(from: *const u16, count: usize) -> Self {
        let mut lanes = [0; MAX_LANES];
        // SAFETY: the caller's `count` values are read, and `lanes` holds a whole vector.
        unsafe {
            from.copy_to_nonoverlapping(lanes.as_mut_ptr(), count);
            Self::load_upper(lanes.as_ptr())
        }
    }

    /// As [`store_upper`](Self::store_upper), for the first `count <= LANES` lanes.
    ///
    /// # Safety
    /// `to` points to `count` writable values.
    #[inline(always)]
    unsafe fn store_upper_first(self, to: *mut u16, count: usize) {
        let mut lanes = [0; MAX_LANES];
        // SAFETY: `lanes` holds a whole vector, and the caller's `count` values are written.
        unsafe {
            self.store_upper(lanes.as_mut_ptr());
            to.copy_from_nonoverlapping(lanes.as_ptr(), count);
        }
    }

    /// Loads from the start of a slice. Lanes past its end are zero.
    #[inline(always)]
    fn read(from: &[f32]) -> Self {
        // SAFETY: no more than the slice's length is read.
        unsafe { f32::load_up_to(from.as_ptr(), from.len()) }
    }

    /// Stores as many lanes as fit at the start of a slice.
    #[inline(always)]
    fn write(self, to: &mut [f32]) {
        // SAFETY: no more than the slice's length is written.
        unsafe { f32::store_up_to(self, to.as_mut_ptr(), to.len()) }
    }

    /// The lanes, followed by zeros.
    #[inline(always)]
    fn to_array(self) -> [f32; MAX_LANES] {
        let mut lanes = [0.0; MAX_LANES];
        self.write(&mut lanes);
        lanes
    }
}

/// Defines methods that are each one expression of intrinsics.
macro_rules! intrinsics {
    (unsafe $(fn $name:ident($($args:tt)*) -> $result:ty = $body:expr;)*) => {$(
        #[inline(always)]
        unsafe fn $name($($args)*) -> $result {
            // SAFETY: as below; and the caller vouches for the pointer.
            unsafe { $body }
        }
    )*};
    ($(fn $name:ident($($args:tt)*) -> $result:ty = $body:expr;)*) => {$(
        #[inline(always)]
        fn $name($($args)*) -> $result {
            // SAFETY: this type is only used where its instructions exist; see `Vector`.
            #[allow(unused_unsafe)]
            unsafe { $body }
        }
    )*};
}
pub(crate) use intrinsics;

/// Implements the arithmetic operators, given a function for each that joins two registers.
macro_rules! operators {
    ($vector:ident: $($trait:ident $name:ident $function:expr),*) => {
        $(impl core::ops::$trait for $vector {
            type Output = Self;
            super::intrinsics! {
                fn $name(self, other: Self) -> Self = Self($function(self.0, other.0));
            }
        })*
        impl core::ops::Neg for $vector {
            type Output = Self;
            super::intrinsics! { fn neg(self) -> Self = self.xor(Self::splat(-0.0)); }
        }
    };
}
use operators;
