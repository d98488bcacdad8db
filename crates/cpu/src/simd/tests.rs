//! Each level's instructions against scalar code. The maths is tested through maps, in `tests/`.

use half::{bf16, f16};

use super::{Float, Level, MAX_LANES, Vector, with_vector};

macro_rules! on_every_level {
    ($($test:ident => $check:ident),*) => {$(
        #[test]
        fn $test() {
            Level::available().for_each(|level| with_vector!(level, V => $check::<V>()));
        }
    )*};
}
on_every_level! {
    a_transpose_swaps_rows_and_lanes => transposes,
    partial_vectors_touch_only_their_lanes => partial,
    folds_see_every_lane => folds,
    halves_convert_as_scalars_do => halves
}

fn transposes<V: Vector>() {
    let mut rows: [V; MAX_LANES] =
        core::array::from_fn(|row| V::iota() + V::splat(100.0 * row as f32));
    V::transpose(&mut rows);
    for (row, vector) in rows[..V::LANES].iter().enumerate() {
        let expected = V::iota() * V::splat(100.0) + V::splat(row as f32);
        assert_eq!(vector.to_array(), expected.to_array());
    }
}

fn partial<V: Vector>() {
    for count in 0..=V::LANES {
        assert_eq!(V::read(&[1.0; MAX_LANES][..count]).sum(), count as f32);
        assert_eq!(V::select(V::first(count), V::splat(1.0), V::zero()).sum(), count as f32);
        let mut values = [0.0; MAX_LANES];
        V::splat(1.0).write(&mut values[..count]);
        assert_eq!(values, core::array::from_fn(|lane| f32::from(lane < count)));
    }
}

fn folds<V: Vector>() {
    for lane in 0..V::LANES {
        let chosen = V::iota().eq(V::splat(lane as f32));
        let one_hot = V::select(chosen, V::splat(3.0), V::zero());
        assert_eq!((one_hot.sum(), one_hot.greatest(), V::any(chosen)), (3.0, 3.0, true));
    }
    assert!(!V::any(V::first(0)));
}

fn halves<V: Vector>() {
    converts::<V, f16>();
    converts::<V, bf16>();
}

fn converts<V: Vector, T: Float>() {
    let same = |a: f32, b: f32| a.to_bits() == b.to_bits() || a.is_nan() && b.is_nan();
    // Steps of 2^12 meet every tie of both types.
    let ties = (0..=u32::MAX).step_by(7 << 12);
    for (i, bits) in ties.chain((0..=u32::MAX).step_by(100_003)).enumerate() {
        let value = f32::from_bits(bits);
        let lane = i % V::LANES;
        let mut stored = [T::default(); MAX_LANES];
        let vector = V::select(V::iota().eq(V::splat(lane as f32)), V::splat(value), V::zero());
        // SAFETY: the array holds a whole vector.
        let loaded: V = unsafe {
            T::store_up_to(vector, stored.as_mut_ptr(), lane + 1);
            T::load_up_to(stored.as_ptr(), lane + 1)
        };
        let expected = T::narrow(value).widen();
        assert!(same(stored[lane].widen(), expected), "storing {bits:x}");
        assert!(same(loaded.to_array()[lane], expected), "loading {bits:x}");
    }
}
