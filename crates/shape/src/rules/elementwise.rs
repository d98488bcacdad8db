//! Rules that pair the dimensions of two shapes.

use super::parts::*;
use crate::relation::{AllFade, Broadcasts, Matching};

rule! {
    /// An elementwise op: dimensions pair up from the end, and 1 stretches to any size.
    Broadcast[R] "cannot broadcast `{Self}` with `{R}`",
    "from the end, each pair of dimensions must be equal or hold a 1";
    for [R] given [R] where [S: Broadcasts<R, Met = O>,] => O
}

rule! {
    /// Broadcasting in one direction: `expand`, and a mask over what it masks.
    Expand[To] "cannot expand `{Self}` to `{To}`",
    "from the end, each dimension must be 1 or that of the target";
    for [To] given [To: Broadcasts<S, Met: Matching<To>>] where []
}

rule! {
    /// Shapes that must be equal, as a prediction and its target are.
    Matches[R] "the shapes `{Self}` and `{R}` do not match",
    "these must be equal, without broadcasting";
    for [R] given [R] where [S: Matching<R, Met = O>,] => O
}

rule! {
    /// The same shape, with some dimensions made unknown.
    Forget[To] "forget: `{To}` is not `{Self}` with some dimensions unknown",
    "each dimension must stay as it is, or become `_`";
    for [To] given [To: AsList] where [S::List: AllFade<To::List>,]
}
