//! Reductions. Each comes along one dimension or several, dropped or kept as 1, and over all.

use super::elementwise::twin;
use super::rules::{Reduce, ReduceKeep, ReduceKeepOver, ReduceOver};
use super::{Axes, Shape, Typed};
use crate::{Keep, Result};

macro_rules! method {
    ($op:ident $name:ident[$($generics:tt)*] $rule:path, $dims:expr, $how:literal) => {
        #[doc = twin!($op)]
        #[doc = $how]
        #[track_caller]
        pub fn $name<$($generics)*>(&self) -> Result<Typed<S::Output>>
        where
            S: $rule,
        {
            self.0.$op($dims).map(Typed::proved)
        }
    };
}

macro_rules! reductions {
    ($($op:ident $keep:ident $all:ident $($over:ident $keep_over:ident)?;)*) => {$(
        method!($op $op[const I: isize] Reduce<I>, I, "Along dimension `I`.");
        method!($op $keep[const I: isize] ReduceKeep<I>, Keep(I), "Along `I`, which stays as 1.");

        #[doc = twin!($op)]
        /// Over all elements.
        #[track_caller]
        pub fn $all(&self) -> Result<Typed<()>> {
            self.0.$op(..).map(Typed::proved)
        }

        $(
            method!($op $over[A: Axes] ReduceOver<A>, A::LIST, "Over some `axes!`.");
            method!($op $keep_over[A: Axes] ReduceKeepOver<A>, Keep(A::LIST), "They stay as 1.");
        )?
    )*};
}

macro_rules! extremes {
    ($($op:ident $name:ident $rule:ident $dims:expr;)*) => {$(
        #[doc = twin!($op)]
        #[track_caller]
        #[allow(clippy::type_complexity, reason = "an alias would hide that it is a pair")]
        pub fn $name<const I: isize>(&self) -> Result<(Typed<S::Output>, Typed<S::Output>)>
        where
            S: $rule<I>,
        {
            let (values, positions) = self.0.$op($dims)?;
            Ok((Typed::proved(values), Typed::proved(positions)))
        }
    )*};
}

impl<S: Shape> Typed<S> {
    reductions! {
        sum sum_keep sum_all sum_over sum_keep_over;
        mean mean_keep mean_all mean_over mean_keep_over;
        prod prod_keep prod_all prod_over prod_keep_over;
        amax amax_keep amax_all amax_over amax_keep_over;
        amin amin_keep amin_all amin_over amin_keep_over;
        var var_keep var_all var_over var_keep_over;
        std std_keep std_all std_over std_keep_over;
        logsumexp logsumexp_keep logsumexp_all logsumexp_over logsumexp_keep_over;
        any any_keep any_all any_over any_keep_over;
        all all_keep all_all all_over all_keep_over;
        argmax argmax_keep argmax_all;
        argmin argmin_keep argmin_all;
    }

    extremes! {
        max_dim max_dim Reduce I;
        max_dim max_dim_keep ReduceKeep Keep(I);
        min_dim min_dim Reduce I;
        min_dim min_dim_keep ReduceKeep Keep(I);
    }
}
