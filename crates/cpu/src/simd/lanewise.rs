//! What every kind of vector does alike, whatever its floats' precision.

/// Comparisons, selection and operations on bits, each lane on its own.
pub(crate) trait Lanewise: Copy {
    /// A truth value for each lane.
    type Mask: Copy;

    // These are false where either side is NaN.
    fn lt(self, other: Self) -> Self::Mask;
    fn le(self, other: Self) -> Self::Mask;
    fn eq(self, other: Self) -> Self::Mask;

    fn select(mask: Self::Mask, then: Self, otherwise: Self) -> Self;
    /// Whether any lane is true.
    fn any(mask: Self::Mask) -> bool;

    // These take each lane's bits as an integer.
    fn and(self, other: Self) -> Self;
    fn xor(self, other: Self) -> Self;
    fn add_bits(self, other: Self) -> Self;
    fn shift_left(self, by: u32) -> Self;
}
