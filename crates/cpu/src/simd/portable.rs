//! Plain Rust, for every other processor. The compiler turns four lanes into SSE2 or WebAssembly's
//! SIMD128. Without a vector unit one lane is as fast, in a quarter of the code.

use core::array::from_fn;

use super::{HAS_VECTORS, Lanewise, Vector, intrinsics, operators};

const LANES: usize = if HAS_VECTORS { 4 } else { 1 };

#[derive(Clone, Copy)]
#[repr(transparent)]
pub(crate) struct Portable([f32; LANES]);

// These are only hinted inline: the compiler then simplifies each once, and not at every use.
impl Portable {
    #[inline]
    fn zip(self, other: Self, join: impl Fn(f32, f32) -> f32) -> Self {
        Self(from_fn(|lane| join(self.0[lane], other.0[lane])))
    }

    #[inline]
    fn zip_bits(self, other: Self, join: impl Fn(u32, u32) -> u32) -> Self {
        self.zip(other, |a, b| f32::from_bits(join(a.to_bits(), b.to_bits())))
    }

    #[inline]
    fn compare(self, other: Self, test: impl Fn(&f32, &f32) -> bool) -> [i32; LANES] {
        from_fn(|lane| -i32::from(test(&self.0[lane], &other.0[lane])))
    }
}

#[inline]
fn lanewise(join: impl Fn(f32, f32) -> f32) -> impl Fn([f32; LANES], [f32; LANES]) -> [f32; LANES] {
    move |a, b| from_fn(|lane| join(a[lane], b[lane]))
}

operators!(Portable: Add add lanewise(|a, b| a + b), Sub sub lanewise(|a, b| a - b),
    Mul mul lanewise(|a, b| a * b), Div div lanewise(|a, b| a / b));

impl Lanewise for Portable {
    type Mask = [i32; LANES];

    intrinsics! {
        fn lt(self, other: Self) -> Self::Mask = self.compare(other, f32::lt);
        fn le(self, other: Self) -> Self::Mask = self.compare(other, f32::le);
        fn eq(self, other: Self) -> Self::Mask = self.compare(other, f32::eq);
        fn select(mask: Self::Mask, a: Self, b: Self) -> Self =
            Self(from_fn(|lane| if mask[lane] != 0 { a.0[lane] } else { b.0[lane] }));
        fn any(mask: Self::Mask) -> bool = mask != [0; LANES];

        fn and(self, other: Self) -> Self = self.zip_bits(other, |a, b| a & b);
        fn xor(self, other: Self) -> Self = self.zip_bits(other, |a, b| a ^ b);
        fn add_bits(self, other: Self) -> Self = self.zip_bits(other, u32::wrapping_add);
        fn shift_left(self, by: u32) -> Self = self.zip_bits(self, |x, _| x << by);
    }
}

impl Vector for Portable {
    const LANES: usize = LANES;
    const REGISTERS: usize = 16;
    const FUSED: bool = false;

    intrinsics! {
        fn splat(value: f32) -> Self = Self([value; LANES]);
        fn mul_add(self, factor: Self, term: Self) -> Self = self * factor + term;
        fn max(self, other: Self) -> Self = self.zip(other, |a, b| if a > b { a } else { b });
        fn min(self, other: Self) -> Self = self.zip(other, |a, b| if a < b { a } else { b });
        fn sqrt(self) -> Self = self.zip(self, |x, _| libm::sqrtf(x));

        fn is_nan(self) -> Self::Mask = self.compare(self, f32::ne);

        fn shift_right(self, by: u32) -> Self = self.zip_bits(self, |x, _| (x as i32 >> by) as u32);
        fn bits_to_float(self) -> Self = self.zip(self, |x, _| x.to_bits() as i32 as f32);

        fn fold(self, join: impl Fn(Self, Self) -> Self) -> f32 = {
            let across = |x: Self, by: usize| join(x, Self(from_fn(|lane| x.0[lane ^ by])));
            if HAS_VECTORS { across(across(self, 2), 1).0[0] } else { self.0[0] }
        };
        fn transpose(rows: &mut [Self]) -> () = {
            let columns: [Self; LANES] = from_fn(|col| Self(from_fn(|row| rows[row].0[col])));
            rows[..LANES].copy_from_slice(&columns);
        };
    }

    intrinsics! { unsafe
        fn load_upper(from: *const u16) -> Self =
            Self(from_fn(|lane| f32::from_bits(u32::from(*from.add(lane)) << 16)));
        fn store_upper(self, to: *mut u16) -> () =
            to.cast::<[u16; LANES]>().write(self.0.map(|x| (x.to_bits() >> 16) as u16));
    }
}
