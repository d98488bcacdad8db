//! The types whose arithmetic is done in f32: they widen as they are loaded into a vector, and
//! round to nearest as they are stored.

use half::{bf16, f16};

use super::{MAX_LANES, Vector};

/// `f32`, `f16` or `bf16`.
///
/// # Safety
/// Each method's pointer must reach the values that it moves: `V::LANES`, or `count` if fewer.
pub(crate) trait Float: Copy + Default + Send + Sync + 'static {
    fn widen(self) -> f32;
    fn narrow(value: f32) -> Self;
    unsafe fn load<V: Vector>(from: *const Self) -> V;
    unsafe fn store<V: Vector>(value: V, to: *mut Self);

    /// Loads the first `count <= V::LANES` lanes. The rest are zero.
    #[inline(always)]
    unsafe fn load_first<V: Vector>(from: *const Self, count: usize) -> V {
        let mut lanes = [Self::default(); MAX_LANES];
        // SAFETY: the caller's `count` values are read, and `lanes` holds a whole vector.
        unsafe {
            from.copy_to_nonoverlapping(lanes.as_mut_ptr(), count);
            Self::load(lanes.as_ptr())
        }
    }

    /// Stores the first `count <= V::LANES` lanes.
    #[inline(always)]
    unsafe fn store_first<V: Vector>(value: V, to: *mut Self, count: usize) {
        let mut lanes = [Self::default(); MAX_LANES];
        // SAFETY: `lanes` holds a whole vector, and the caller's `count` values are written.
        unsafe {
            Self::store(value, lanes.as_mut_ptr());
            to.copy_from_nonoverlapping(lanes.as_ptr(), count);
        }
    }

    /// Loads a whole vector, or `count` lanes if that is fewer.
    #[inline(always)]
    unsafe fn load_up_to<V: Vector>(from: *const Self, count: usize) -> V {
        // SAFETY: no more than `count` values are read.
        unsafe { if count >= V::LANES { Self::load(from) } else { Self::load_first(from, count) } }
    }

    /// Stores a whole vector, or `count` lanes if that is fewer.
    #[inline(always)]
    unsafe fn store_up_to<V: Vector>(value: V, to: *mut Self, count: usize) {
        // SAFETY: no more than `count` values are written.
        unsafe {
            if count >= V::LANES {
                Self::store(value, to)
            } else {
                Self::store_first(value, to, count)
            }
        }
    }
}

/// Evaluates `$body` with `$float` as the [`Float`] in which `$dtype` is stored.
macro_rules! with_float {
    ($dtype:expr, $float:ident => $body:expr) => {{
        use rushlight_kernel::Stored;
        match Stored::of($dtype) {
            Stored::F16 => {
                type $float = half::f16;
                $body
            }
            Stored::BF16 => {
                type $float = half::bf16;
                $body
            }
            Stored::F32 => {
                type $float = f32;
                $body
            }
            Stored::Bool | Stored::U8 | Stored::I32 | Stored::I64 | Stored::F64 => {
                unreachable!("only these are computed in f32")
            }
        }
    }};
}
pub(crate) use with_float;

/// Defines methods that pass their pointer on to one of [`Vector`]'s.
macro_rules! forward {
    ($(fn $name:ident($($args:tt)*) $(-> $result:ty)? = $body:expr;)*) => {$(
        #[inline(always)]
        unsafe fn $name<V: Vector>($($args)*) $(-> $result)? {
            // SAFETY: the caller vouches for as many values as this moves.
            unsafe { $body }
        }
    )*};
}

impl Float for f32 {
    #[inline(always)]
    fn widen(self) -> f32 {
        self
    }
    #[inline(always)]
    fn narrow(value: f32) -> Self {
        value
    }
    forward! {
        fn load(from: *const Self) -> V = V::load(from);
        fn store(value: V, to: *mut Self) = value.store(to);
        fn load_first(from: *const Self, count: usize) -> V = V::load_first(from, count);
        fn store_first(value: V, to: *mut Self, count: usize) = value.store_first(to, count);
    }
}

impl Float for f16 {
    #[inline]
    fn widen(self) -> f32 {
        self.to_f32()
    }
    #[inline]
    fn narrow(value: f32) -> Self {
        Self::from_f32(value)
    }
    forward! {
        fn load(from: *const Self) -> V = V::load_f16(from.cast());
        fn store(value: V, to: *mut Self) = value.store_f16(to.cast());
    }
}

impl Float for bf16 {
    #[inline(always)]
    fn widen(self) -> f32 {
        f32::from_bits(u32::from(self.to_bits()) << 16)
    }
    #[inline(always)]
    fn narrow(value: f32) -> Self {
        Self::from_f32(value)
    }
    forward! {
        fn load(from: *const Self) -> V = V::load_upper(from.cast());
        fn store(value: V, to: *mut Self) = round_to_upper(value).store_upper(to.cast());
        fn load_first(from: *const Self, count: usize) -> V = V::load_upper_first(from.cast(), count);
        fn store_first(value: V, to: *mut Self, count: usize) =
            round_to_upper(value).store_upper_first(to.cast(), count);
    }
}

/// Only for whole numbers from 0 to 255.
impl Float for u8 {
    #[inline(always)]
    fn widen(self) -> f32 {
        self.into()
    }
    #[inline(always)]
    fn narrow(value: f32) -> Self {
        // Unlike `as`, which saturates, this vectorises.
        (value + (1 << 23) as f32).to_bits() as u8
    }
    forward! {
        fn load(from: *const Self) -> V = {
            let mut lanes = [0.0; MAX_LANES];
            for (lane, value) in lanes[..V::LANES].iter_mut().enumerate() {
                *value = (*from.add(lane)).widen();
            }
            V::read(&lanes)
        };
        fn store(value: V, to: *mut Self) = {
            for (lane, &value) in value.to_array()[..V::LANES].iter().enumerate() {
                *to.add(lane) = Self::narrow(value);
            }
        };
    }
}

/// Leaves the nearest bf16, ties to even, in the upper half of each lane.
#[inline(always)]
pub(crate) fn round_to_upper<V: Vector>(x: V) -> V {
    let odd = x.shift_right(16).and(V::from_bits(1));
    V::select(x.is_nan(), V::splat(f32::NAN), x.add_bits(V::from_bits(0x7fff)).add_bits(odd))
}

/// Copies `count <= most` values. A constant `most` unrolls this, where `memcpy` would be a call.
///
/// # Safety
/// Both pointers reach `count` values.
#[inline(always)]
pub(super) unsafe fn copy_few(from: *const f32, to: *mut f32, count: usize, most: usize) {
    for lane in 0..most {
        if lane < count {
            // SAFETY: the lane is one of the caller's `count`.
            unsafe { to.add(lane).write_unaligned(from.add(lane).read_unaligned()) }
        }
    }
}
