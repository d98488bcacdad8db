//! Each rule against its untyped op, on every combination of some arguments. Where the rule holds,
//! its output must be the op's shape; where it does not, the op must fail; and where all sizes are
//! fixed, the op may fail only if the rule does not hold.

use std::marker::PhantomData;

use rushlight::index::Index;
use rushlight::nn::{AttentionOptions, ConvOptions, CrossEntropyOptions, PoolOptions, Reduction};
use rushlight::prelude::*;
use rushlight::typed::prelude::*;
use rushlight::typed::rules::*;
use rushlight::typed::{Axes, Axis, Dyn, Fixed};
use rushlight_shape::__private::Form;

use crate::{Batch, Seq};

type Forms = &'static [Form];

enum Argument {
    Shape(Forms),
    Axes(&'static [isize]),
}

struct Case {
    arguments: &'static [Argument],
    output: Option<Forms>,
}

/// No fixed size below is that of a name.
fn size(form: &Form) -> f64 {
    match *form {
        Form::Number(size) => size as f64,
        Form::Named("Batch", _) => 22.0,
        Form::Named(..) => 26.0,
        Form::Anything => 4.0,
        Form::Product(a, b) => size(a) * size(b),
        Form::Quotient(a, b) => size(a) / size(b),
        Form::Sum(a, b) => size(a) + size(b),
    }
}

/// A case's arguments, for the untyped op.
struct Given(Vec<Vec<isize>>);

impl Given {
    fn x(&self, at: usize) -> Tensor {
        Tensor::ones(&self.0[at]).unwrap()
    }

    fn index(&self, at: usize) -> Tensor {
        Tensor::full(&self.0[at], 0).unwrap()
    }

    fn one(&self, at: usize) -> isize {
        self.0[at][0]
    }

    fn len(&self, at: usize) -> usize {
        self.one(at) as usize
    }

    /// From `[stride, padding, dilation or output padding, groups]`.
    fn conv(&self, at: usize, transposed: bool) -> ConvOptions {
        let w = &self.0[at];
        let options = ConvOptions::default().stride(w[0]).padding(w[1]).groups(w[3] as usize);
        if transposed { options.output_padding(w[2]) } else { options.dilation(w[2]) }
    }

    fn pool(&self, at: usize) -> PoolOptions {
        PoolOptions::default().stride(self.0[at][0]).padding(self.0[at][1])
    }
}

/// `rounds` says that a named size may give an unknown one.
fn check(cases: &[Case], rounds: bool, op: fn(&Given) -> Result<Tensor>) {
    let mut agreed = 0;
    for case in cases {
        let (mut given, mut forms) = (Given(Vec::new()), Vec::<Form>::new());
        for argument in case.arguments {
            given.0.push(match *argument {
                Argument::Axes(axes) => axes.to_vec(),
                Argument::Shape(shape) => {
                    forms.extend(shape);
                    shape.iter().map(|form| size(form) as isize).collect()
                }
            });
        }
        let fixed = forms.iter().all(|form| form.number().is_some());
        let unknown = |form: &Form| matches!(form, Form::Anything);
        let may_be_unknown = forms.iter().any(unknown) || (rounds && !fixed);
        let found = op(&given).map(|result| result.shape().to_vec());
        let agrees = match (case.output, &found) {
            (Some(output), Ok(shape)) => {
                agreed += 1;
                let fits = |(form, &found): (&Form, &usize)| match form {
                    Form::Anything => may_be_unknown,
                    _ => size(form) == found as f64,
                };
                output.len() == shape.len() && output.iter().zip(shape).all(fits)
            }
            (Some(_), Err(_)) => !fixed,
            (None, found) => found.is_err(),
        };
        assert!(agrees, "{:?}: the rule gives {:?}, and the op {found:?}", given.0, case.output);
    }
    println!("{} cases, {agreed} valid", cases.len());
    assert!(agreed >= 3, "too few cases are valid");
}

/// A shape is written `[2, Batch]`, an axis `1` or `(-1)`, and several `{0, 1}`.
macro_rules! argument {
    (type [$($dims:tt)*]) => { shape![$($dims)*] };
    (type {$($axes:tt)*}) => { axes![$($axes)*] };
    (type $axis:tt) => { Axis<{ $axis }> };
    ([$($dims:tt)*]) => { Argument::Shape(<shape![$($dims)*] as Shape>::FORMS) };
    ({$($axes:tt)*}) => { Argument::Axes(<axes![$($axes)*] as Axes>::LIST) };
    ($axis:tt) => { Argument::Axes(&[$axis]) };
}

/// Adds a case for each way to pick one argument from each list.
macro_rules! cases {
    ($cases:ident ($($picked:tt)*) ()) => {
        $cases.push(const { Case {
            arguments: &[$(argument!($picked)),*],
            output: Probe::<($(argument!(type $picked),)*)>::OUTPUT,
        } });
    };
    ($cases:ident $picked:tt (SHAPES $($lists:tt)*)) => {
        cases!($cases $picked ((
            [6] [1, 4] [Batch, 6] [2, 1, 3] [Batch, _, Seq] [2, 3, 1, 4]
            [1, 2, 1, 1, 3, 1, 1, 2, 1, 1, 2]
        ) $($lists)*));
    };
    ($cases:ident $picked:tt (AXES $($lists:tt)*)) => {
        cases!($cases $picked ((0 1 3 (-1) (-3)) $($lists)*));
    };
    ($cases:ident $picked:tt (($($choice:tt)*) $($lists:tt)*)) => {
        cases!(@each $cases $picked ($($lists)*) $($choice)*);
    };
    (@each $cases:ident $picked:tt $lists:tt $($choice:tt)*) => {
        $(cases!(@one $cases $picked $choice $lists);)*
    };
    (@one $cases:ident ($($picked:tt)*) $choice:tt $lists:tt) => {
        cases!($cases ($($picked)* $choice) $lists);
    };
}

/// What a probe has when the rule does not hold, and so its own constant does not exist.
trait Refused {
    const OUTPUT: Option<Forms> = None;
}

macro_rules! families {
    ($(
        $name:ident $($rounds:ident)? [$($generics:tt)*] $arguments:ty, $subject:ty: $rule:path
        $(=> $output:ty)?, $lists:tt, $op:expr;
    )*) => {$(
        #[test]
        #[allow(unused_parens, clippy::vec_init_then_push, reason = "the cases are generated")]
        fn $name() {
            struct Probe<T>(PhantomData<T>);
            impl<T> Refused for Probe<T> {}
            impl<$($generics)*> Probe<$arguments> where $subject: $rule {
                const OUTPUT: Option<Forms> =
                    Some(<families!(@first $($output,)? <$subject as $rule>::Output,) as Shape>::FORMS);
            }
            let mut all = Vec::new();
            cases!(all () $lists);
            check(&all, stringify!($($rounds)?) == "rounds", $op);
        }
    )*};
    (@first $first:ty, $($rest:ty,)?) => { $first };
}

/// Where the typed op is stricter than its twin.
fn demand(holds: bool) -> Result<()> {
    holds.then_some(()).ok_or(rushlight::Error::new(rushlight::ErrorKind::Shape, "refused"))
}

type One = Fixed<1>;

families! {
    broadcast [S, R] (S, R), S: Broadcast<R>,
        (([] [1] [3] [2, 1] [2, 3] [Batch, 1, 3] [_, 3] [Seq, _])
         ([] [1] [3] [4, 1] [1, 3] [Seq, 1] [Batch, 2, 1] [_])),
        |g| g.x(0).try_add(g.x(1));
    expand [S, R: Shape] (S, R), S: Expand<R> => R,
        (([] [1] [3] [2, 1] [Batch, 1] [_, 3]) ([] [1] [3] [2, 3] [Batch, Seq] [5, 4, 3])),
        |g| g.x(0).expand(&g.0[1]);
    matches [S, R] (S, R), S: Matches<R>,
        (([] [3] [3, 1] [Batch, 4] [_, 4]) ([] [3] [3, 1] [Batch, _] [Seq, 4])),
        |g| Tensor::stack(&[g.x(0), g.x(1)], 0)?.sum(0);
    matmul [S, R] (S, R), S: MatMul<R>,
        (([] [3] [2, 3] [2, 1] [Batch, 2, 3] [5, 1, 2, _] [Seq, Batch])
         ([] [3] [4] [3, 5] [4, 3, 2] [1, 3, Seq] [Batch, 4, 2] [Batch, 2])),
        |g| g.x(0).matmul(&g.x(1));
    linear [S, I, O] (S, (O, I)), S: Project<I, O>, (SHAPES ([5, 6] [7, 4] [Batch, Seq] [2, _])),
        |g| g.x(0).linear(&g.x(1), None);
    square [S] (S,),
        S: Square, (([3] [3, 3] [2, 3] [5, 2, 2] [Batch, _, 4] [Seq, Seq] [Batch, Seq])),
        |g| g.x(0).det();
    einsum [S, R] (S, R), (S, R): Einsum<(shape![Batch, Seq], shape![Seq]), shape![Batch]>,
        (([2, 3] [5, 4] [Batch, _] [3] [2, Seq]) ([3] [4] [Seq] [3, 3])),
        |g| Tensor::einsum("ij,j->i", &[g.x(0), g.x(1)]);
    reshape [S, R: Shape] (S, R), S: Reshape<R> => R,
        (([] [24] [2, 3, 4] [0, 3] [Batch, 6] [Batch, Seq] [2, _])
         ([] [1, 1] [6, 4] [0] [3, 2 * Batch] [Seq * Batch] [Batch / 2, 12] [8])),
        |g| g.x(0).reshape(&g.0[1]);
    flatten [S, const A: isize, const B: isize] (S, Axis<A>, Axis<B>), S: Flatten<A, B>,
        (SHAPES (0 1 (-2)) (1 2 (-1))), |g| g.x(0).flatten(g.one(1), g.one(2));
    unflatten [S, const I: isize, P] (S, Axis<I>, P), S: Unflatten<I, P>,
        (SHAPES (0 (-1)) ([2, 3] [2, 1, 2] [2, Batch / 2])),
        |g| g.x(0).unflatten(g.one(1), &g.0[2]);
    squeeze [S, const I: isize] (S, Axis<I>), S: Squeeze<I>, (SHAPES AXES),
        |g| demand(g.x(0).size(g.one(1))? == 1).and(g.x(0).squeeze(g.one(1)));
    unsqueeze [S, const I: isize] (S, Axis<I>), S: Unsqueeze<I>, (SHAPES AXES),
        |g| g.x(0).unsqueeze(g.one(1));
    transpose [S, const A: isize, const B: isize] (S, Axis<A>, Axis<B>), S: Transpose<A, B>,
        (SHAPES (0 (-1)) (0 1 (-3))), |g| g.x(0).transpose(g.one(1), g.one(2));
    permute [S, A] (S, A), S: Permute<A>,
        (SHAPES ({0} {1, 0} {-1, 1} {2, 0, 1} {0, -1, 1} {3, 1, 0, 2})),
        |g| g.x(0).permute(&g.0[1]);
    repeat [S, C] (S, C), S: Repeat<C>, (SHAPES ([2] [3, 1] [2, 0, 5])), |g| g.x(0).repeat(&g.0[1]);
    softmax [S: Shape, const I: isize] (S, Axis<I>), S: HasAxis<I> => S, (SHAPES AXES),
        |g| g.x(0).softmax(g.one(1))?.sort(g.one(1)).map(|sorted| sorted.1);
    reduce [S, const I: isize] (S, Axis<I>), S: Reduce<I>, (SHAPES AXES),
        |g| g.x(0).argmax(g.one(1));
    reduce_keep [S, const I: isize] (S, Axis<I>), S: ReduceKeep<I>, (SHAPES AXES),
        |g| g.x(0).sum(Keep(g.one(1)));
    reduce_over [S, A] (S, A), S: ReduceOver<A>, (SHAPES ({0} {0, -1} {2, 1} {0, 1, 3})),
        |g| g.x(0).sum(&g.0[1]);
    reduce_keep_over [S, A] (S, A), S: ReduceKeepOver<A>, (SHAPES ({0} {0, -1} {2, 1} {0, 1, 3})),
        |g| g.x(0).mean(Keep(&g.0[1]));
    narrow [S, const I: isize, A, L] (S, Axis<I>, (A, L)), S: Narrow<I, A, L>,
        (SHAPES (0 (-1)) ([0, 1] [2, 4] [3, 4] [_, 2] [1, _])),
        |g| g.x(0).narrow(g.one(1), g.one(2), g.0[2][1] as usize);
    select [S, const I: isize] (S, Axis<I>), S: Select<I>, (SHAPES AXES),
        |g| g.x(0).select(g.one(1), 0);
    topk [S, K, const I: isize] (S, (K,), Axis<I>), S: TopK<K, I>, (SHAPES ([1] [4] [5]) (0 (-1))),
        |g| Ok(g.x(0).topk(g.len(1), g.one(2))?.0);
    pad [S, A] (S, A), S: Pad<A>, (SHAPES ([1] [1, 2] [0, 0, 3, 9])), |g| g.x(0).pad(&g.0[1]);
    chunk [S, N, const I: isize] (S, (N,), Axis<I>),
        S: Chunk<N, I>, (SHAPES ([1] [2] [3]) (0 (-1))),
        |g| demand(g.x(0).size(g.one(2))? % g.len(1) == 0)
            .and(Ok(g.x(0).chunk(g.len(1), g.one(2))?.remove(0)));
    split [S, const I: isize, L, A, B: Shape] (S, Axis<I>, L), S: Split<I, L, Output = (A, B)> => B,
        (SHAPES (0 (-1)) ([2, 4] [1, 1] [_, 2] [Batch / 2, Batch / 2])),
        |g| Ok(g.x(0).split_with_sizes(&[g.len(2), g.0[2][1] as usize], g.one(1))?.remove(1));
    unfold rounds [S, const I: isize, L, T] (S, Axis<I>, (L, T)), S: Unfold<I, L, T>,
        (SHAPES ((-1)) ([1, 1] [3, 2] [2, 0])),
        |g| g.x(0).unfold(g.one(1), g.len(2), g.0[2][1] as usize);
    cat [S, R, const I: isize] (S, R, Axis<I>), (S, R, S): Cat<I>,
        (([3] [2, 3] [Batch, 3] [_, Seq]) ([5] [2, 4] [Seq, 3] [Batch, Seq] [2, _]) (0 (-1) 2)),
        |g| Tensor::cat(&[g.x(0), g.x(1), g.x(0)], g.one(2));
    stack [S, R, const I: isize] (S, R, Axis<I>), (S, R, R): Stack<I>,
        (([] [2, 4] [Batch, _]) ([] [2, 4] [_, 4] [Seq, 4]) (0 (-1) 2)),
        |g| Tensor::stack(&[g.x(0), g.x(1), g.x(1)], g.one(2));
    gather [S, const I: isize, X: Shape] (S, Axis<I>, X), S: Gather<I, X> => X,
        (SHAPES (0 (-1)) ([9] [1, 7] [Batch, 1] [2, 1, 2])),
        |g| g.x(0).gather(g.one(1), &g.index(2));
    scatter [S: Shape, X, R] (S, X, R), S: Scatter<1, X, R> => S,
        (([2, 3] [Batch, 5] [3]) ([2, 4] [3, 1] [Batch, 1]) ([2, 4] [3, 3] [Batch, 2])),
        |g| g.x(0).scatter(1, &g.index(1), g.x(2));
    index_select [S, const I: isize, X] (S, Axis<I>, X), S: IndexSelect<I, X>,
        (SHAPES (0 (-1) 2) ([5] [Seq])), |g| g.x(0).index_select(g.one(1), &g.index(2));
    gather_nd [S, X] (S, X), S: GatherNd<X>, (SHAPES ([2] [5, 1] [Batch, 3])),
        |g| g.x(0).i(g.index(1).unbind(-1)?.into_iter().map(Index::Tensor).collect::<Vec<_>>());
    embedding [S, T] (S, T), S: Lookup<T>, (SHAPES ([7] [7, 5] [Seq, Batch] [2, 3, 4])),
        |g| g.index(0).embedding(&g.x(1), None);
    one_hot [S, C] (S, (C,)), S: OneHot<C>, (SHAPES ([1] [10])), |g| g.index(0).one_hot(g.one(1));
    nonzero [S] (S, (Dyn,)), S: Nonzero, (SHAPES ([_])), |g| g.x(0).nonzero();
    conv1d rounds [S, K, T, P, D, G] (S, K, (T, P, D, G)), S: Conv<1, K, Window<T, P, D, G>>,
        (([4, 9] [2, 4, 3] [Batch, 4, Seq]) ([6, 4, 3] [6, 2, 4] [5, 2, 1])
         ([1, 1, 1, 1] [2, 0, 2, 1] [3, 2, 1, 2] [0, 0, 1, 1])),
        |g| g.x(0).conv1d(&g.x(1), None, g.conv(2, false));
    conv2d rounds [S, K, T, P, D, G] (S, K, (T, P, D, G)), S: Conv<2, K, Window<T, P, D, G>>,
        (([Batch, 3, 8, 11] [3, Seq, 7] [1, 2, 3, 8, 8]) ([4, 3, 3, 3] [4, 3, 1, 9] [4, 3, 3])
         ([1, 1, 1, 1] [2, 0, 1, 1])),
        |g| g.x(0).conv2d(&g.x(1), None, g.conv(2, false));
    conv3d rounds [S, K] (S, K), S: Conv<3, K, Window<shape![1, 2, 3], shape![0, 1, 2]>>,
        (([Batch, 2, 5, 6, 7] [2, 3, 3, 3] [2, 3, 3]) ([4, 2, 3, 3, 3] [1, 2, 4, 1, 2])),
        |g| g.x(0).conv3d(&g.x(1), None,
            ConvOptions::default().stride([1, 2, 3]).padding([0, 1, 2]));
    conv_transpose rounds [S, K, T, P, O, G] (S, K, (T, P, O, G)),
        S: ConvTranspose<2, K, Window<T, P, One, G, O>>,
        (([Batch, 4, 1, 5] [4, Seq, 3]) ([4, 3, 4, 4] [4, 2, 3, 2] [3, 2, 2, 2])
         ([2, 1, 0, 1] [2, 1, 1, 2] [1, 2, 0, 1])),
        |g| g.x(0).conv_transpose2d(&g.x(1), None, g.conv(2, true));
    pool1d_ceil rounds [S, K, T, P] (S, K, (T, P)),
        S: Pool<1, K, Window<T, P, One, One, Fixed<0>, true>>,
        (([1, 1] [1, 5] [2, 3, 6] [2, Seq]) ([2] [3]) ([2, 0] [2, 1] [3, 1] [1, 1])),
        |g| g.x(0).max_pool1d_with(&g.0[1], g.pool(2).ceil_mode(true));
    pool2d rounds [S, K, T, P] (S, K, (T, P)), S: Pool<2, K, Window<T, P>>,
        (([Batch, 3, 7, 8] [3, 1, Seq] [7, 8]) ([2, 2] [3, 5]) ([2, 0] [1, 1])),
        |g| g.x(0).avg_pool2d_with(&g.0[1], g.pool(2));
    pool3d rounds [S, K, T, P] (S, K, (T, P)), S: Pool<3, K, Window<T, P>>,
        (([Batch, 1, 4, 5, 6] [2, 3, 3, 1]) ([2, 2, 3]) ([2, 0] [3, 1])),
        |g| g.x(0).max_pool3d_with(&g.0[1], g.pool(2));
    adaptive_pool [S, T] (S, T), S: Resample<2, T>, (SHAPES ([1, 1] [5, 2])),
        |g| g.x(0).adaptive_avg_pool2d(&g.0[1]);
    interpolate [S, T] (S, T),
        S: Interpolate<T>,
        (([2, 3] [2, 3, 4, 5] [Batch, 1, Seq, _]) ([2, 7] [2 * Seq, 1] [2, 2, 2])),
        |g| g.x(0).interpolate(&g.0[1], Default::default());
    grid_sample [S, G] (S, G),
        S: GridSample<G>, (([2, 3, 4, 5] [Batch, 1, 2, 2] [3, 4, 5])
         ([2, 6, 7, 2] [Batch, Seq, 1, 2] [2, 1, 1, 2] [2, 6, 7, 3])),
        |g| g.x(0).grid_sample(&g.x(1), Default::default());
    pixel_shuffle [S, F] (S, (F,)),
        S: PixelShuffle<F>, (([8, 2, 3] [Batch, 36, Seq, _] [4, 4]) ([1] [2] [3])),
        |g| g.x(0).pixel_shuffle(g.len(1));
    pixel_unshuffle [S, F] (S, (F,)),
        S: PixelUnshuffle<F>, (([1, 6, 4] [Batch, 3, Seq, 6] [4, 4]) ([1] [2] [3])),
        |g| g.x(0).pixel_unshuffle(g.len(1));
    im2col rounds [S, K, T, P, D, G] (S, K, (T, P, D, G)), S: Im2Col<K, Window<T, P, D, G>>,
        (([Batch, 3, 4, 5] [2, Seq, 2]) ([2, 2] [3, 3]) ([1, 1, 1, 1] [2, 0, 1, 1])),
        |g| g.x(0).im2col(&g.0[1], g.conv(2, false));
    fold [S, T, K] (S, T, K),
        S: Col2Im<T, K, Window>, (([Batch, 12, 6] [4, 6] [9, 2] [6, 6]) ([3, 4]) ([2, 2] [3, 3])),
        |g| g.x(0).fold(&g.0[1], &g.0[2], ConvOptions::default());
    normalize [S: Shape, W] (S, (W,)), S: Normalize<W> => S, (SHAPES ([6] [4] [Seq])),
        |g| g.x(0).layer_norm(&g.0[1], None, None, 1e-5);
    channels [S: Shape, C] (S, (C,)), S: Channels<C> => S, (SHAPES ([6] [4] [3])),
        |g| g.x(0).group_norm(1, Some(&g.x(1)), None, 1e-5);
    sequence [S: Shape, W] (S, (W,)),
        S: Sequence<W> => S, (([2, 3, 4] [Batch, Seq, 6] [1, 2, _] [3, 4]) ([4] [6])),
        |g| nn::GroupedQueryAttention::new(g.len(1), 2, 1)?.forward(&g.x(0));
    rotate [S: Shape, P] (S, P), S: Rotate<Fixed<4>, P> => S,
        (([3, 4] [3, 2] [Batch, 2, 3, 8] [Batch, Seq, 4]) ([3] [5] [Seq] [Batch, 3] [Seq, 3])),
        |g| nn::RotaryEmbedding::new(4)?.forward(&g.x(0), &g.index(1));
    attention [Q, K, V] (Q, K, V), Q: Attention<K, V>,
        (([3, 8] [2, 4, Seq, 8] [8]) ([5, 8] [2, 1, 5, 8] [2, 5, 8] [5, 7])
         ([5, 6] [4, 5, _] [3, 6])),
        |g| nn::scaled_dot_product_attention(&g.x(0), &g.x(1), &g.x(2), Default::default());
    grouped_attention [Q, K] (Q, K), Q: GroupedAttention<K, K>,
        (([6, 3, 8] [Batch, 4, Seq, 8]) ([2, 5, 8] [3, 5, 8] [Batch, 1, 5, 8] [2, 5, 7])),
        |g| nn::scaled_dot_product_attention(&g.x(0), &g.x(1), &g.x(1),
            AttentionOptions::default().enable_gqa(true));
    cross_entropy [S, T] (S, T), S: CrossEntropy<T>, (SHAPES ([] [1] [Batch] [2, 3] [Batch, Seq])),
        |g| nn::cross_entropy_with(&g.x(0), &g.index(1),
            CrossEntropyOptions::default().reduction(Reduction::None));
}
