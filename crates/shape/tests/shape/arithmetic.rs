//! Equal sizes are one type, and their values are those of ordinary arithmetic.

use std::any::TypeId;

use rushlight_shape::{Dim, Dyn, Fixed, Sizes, describe, digits, dim, dims, shape};

dims!(Batch, Seq, Step, Hidden, Heads);

#[track_caller]
fn same<A: Dim, B: Dim>() {
    let both = describe::<(A, B)>();
    assert_eq!(TypeId::of::<A>(), TypeId::of::<B>(), "{both}");
}

/// In braces the compiler does the sum itself.
macro_rules! against {
    ($($a:literal)*; $others:tt) => { $(against!(@row $a $others);)* };
    (@row $a:literal [$($b:literal)*]) => {$(
        same::<dim![$a + $b], dim![{ $a + $b }]>();
        same::<dim![$a * $b], dim![{ $a * $b }]>();
        same::<dim![$a * $b / $b], dim![$a]>();
        same::<dim![$a + $b - $b], dim![$a]>();
        assert_eq!(<dim![$a * $b]>::SIZE, Some($a * $b));
    )*};
}

#[test]
fn fixed_sizes_follow_ordinary_arithmetic() {
    against!(0 1 999 4999 50257 262144; [1 8 1001 3_456_789]);
    same::<dim![49152], Fixed<49, digits::_152>>();
    same::<dim![999_999 * 1_000_001], dim![999_999_999_999]>();
    same::<dim![1_000_000 * 1_000_000], Dyn>();
}

#[test]
fn named_sizes_have_one_form() {
    same::<dim![Batch * Seq * Step], dim![Step * (Seq * Batch)]>();
    same::<dim![4 * Seq], dim![Seq + Seq * 3]>();
    same::<dim![Hidden / Heads * Heads], Hidden>();
    same::<dim![Seq / 6 * 4], dim![2 * Seq / 3]>();
    same::<dim![Seq / 2 + Seq / 2], Seq>();
    same::<dim![(Seq + 1) * (Seq + Step)], dim![Step + Seq + Step * Seq + Seq * Seq]>();
    same::<dim![Seq / Seq], dim![1]>();
    same::<dim![0 * Seq], dim![0]>();
    same::<dim![Seq + _], Dyn>();
    same::<dim![Batch / (Seq + 1)], Dyn>();
    assert_eq!(
        describe::<shape![1 + Seq * Batch * 2, Hidden / Heads / 2]>(),
        "[2 * Batch * Seq + 1, Hidden / (2 * Heads)]"
    );
}

#[test]
fn spelling_tells_constants_from_types() {
    mod config {
        pub const VOCAB_2: usize = 151_936;
    }
    const N: usize = 7;
    #[allow(clippy::upper_case_acronyms, reason = "this is the case under test")]
    type KV = Seq;
    type D2 = dim![2usize];
    assert_eq!(
        describe::<shape![config::VOCAB_2, { N }, type KV * D2, Fixed<N>,]>(),
        "[151936, 7, 2 * Seq, 7]"
    );
}

#[test]
fn computed_sizes_are_solved_and_checked() {
    let mut sizes = Sizes::new();
    sizes.bind::<shape![Batch * Seq, Hidden / Heads]>(&[12, 8]).unwrap();
    assert!(sizes.bind::<shape![Batch * Seq]>(&[13]).is_err());
    assert!(sizes.bind::<shape![Seq]>(&[5]).is_err(), "5 does not divide 12");
    sizes.bind::<shape![(Seq + 1) / 2, Hidden]>(&[2, 32]).unwrap();
    assert_eq!(
        [sizes.get::<Batch>(), sizes.get::<Seq>(), sizes.get::<Heads>()],
        [4, 3, 4].map(Some)
    );
    assert!(Sizes::new().bind::<shape![Seq + 5]>(&[4]).is_err());
    assert!(Sizes::new().bind::<shape![Seq, Seq * Batch]>(&[0, 1]).is_err());
    assert!(Sizes::new().bind::<shape![Seq, Seq * Batch]>(&[0, 0]).is_ok());
}

#[test]
fn twelve_dimensions_need_no_deeper_recursion() {
    use rushlight_shape::rules::{Broadcast, Flatten, Permute, Reshape};
    type S = shape![Batch, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, Seq];
    type Order = rushlight_shape::axes![11, 10, 9, 8, 7, 6, 5, 4, 3, 2, 1, 0];
    type Reversed = <<S as Broadcast<shape![11, 1]>>::Output as Permute<Order>>::Output;
    fn reshapes<A: Reshape<B>, B>() {}
    reshapes::<S, Reversed>();
    assert_eq!(describe::<<Reversed as Flatten<-12, 11>>::Output>(), "[39916800 * Batch * Seq]");
}
