//! Ops that keep the shape, or broadcast; and products of matrices.

use super::rules::{Broadcast, Expand, HasAxis, MatMul, Project, Square};
use super::tensor::{Bind, run};
use super::{Dim, Shape, Sizes, Typed};
use crate::ops::Value;
use crate::{Expr, Result, Scalar, Target};

/// A typed tensor, a reference to one, or a plain number, whose shape is `shape![]`.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is neither a typed tensor nor a number",
    note = "give a `Tensor` its shape with `.typed()?`"
)]
pub trait Operand: crate::Operand + Bind {
    /// The shape.
    type Shape: Shape;
}

#[diagnostic::do_not_recommend]
impl<T: Into<Scalar> + Copy> Operand for T {
    type Shape = ();
}

impl<T: Into<Scalar> + Copy> Bind for T {
    fn bind(&self, _: &mut Sizes) -> Result<()> {
        Ok(())
    }
}

impl<S: Shape> Bind for &Typed<S> {
    fn bind(&self, sizes: &mut Sizes) -> Result<()> {
        Typed::bind(self, sizes)
    }
}

macro_rules! operands {
    ($($typed:ty),*) => {$(
        #[diagnostic::do_not_recommend]
        impl<S: Shape> Operand for $typed {
            type Shape = S;
        }

        impl<S> crate::Operand for $typed {
            fn value(&self) -> Value<'_> {
                Value::Tensor(&self.0)
            }
        }
    )*};
}
operands!(Typed<S>, &Typed<S>);

/// The first line of a typed op's documentation.
macro_rules! twin {
    ($name:ident) => {
        concat!(
            "[`Tensor::",
            stringify!($name),
            "`](crate::Tensor::",
            stringify!($name),
            "), typed."
        )
    };
}
pub(super) use twin;

macro_rules! unary {
    ($($name:ident $(($($argument:ident: $type:ty),*))?)*) => {$(
        #[doc = twin!($name)]
        #[track_caller]
        pub fn $name(&self $($(, $argument: $type)*)?) -> Self {
            Self::proved(self.0.$name($($($argument),*)?))
        }
    )*};
}

macro_rules! fallible {
    ($($name:ident($($argument:ident: $type:ty),*) $(where $bound:path)?;)*) => {$(
        #[doc = twin!($name)]
        #[track_caller]
        pub fn $name(&self $(, $argument: $type)*) -> Result<Self> $(where S: $bound)? {
            self.0.$name($($argument),*).map(Self::proved)
        }
    )*};
}

macro_rules! along {
    ($($name:ident)*) => {$(
        #[doc = twin!($name)]
        #[track_caller]
        pub fn $name<const I: isize>(&self) -> Result<Self>
        where
            S: HasAxis<I>,
        {
            self.0.$name(I).map(Self::proved)
        }
    )*};
}

macro_rules! pairs_along {
    ($($name:ident)*) => {$(
        #[doc = twin!($name)]
        #[track_caller]
        pub fn $name<const I: isize>(&self) -> Result<(Self, Self)>
        where
            S: HasAxis<I>,
        {
            let (values, positions) = self.0.$name(I)?;
            Ok((Self::proved(values), Self::proved(positions)))
        }
    )*};
}

macro_rules! binary {
    ($($name:ident)*) => {$(
        #[doc = twin!($name)]
        #[track_caller]
        pub fn $name<R: Operand>(&self, other: R) -> Result<Typed<S::Output>>
        where
            S: Broadcast<R::Shape>,
        {
            let name = const { without_try(stringify!($name)) };
            run(name, &[self, &other], || self.0.$name(other.value()))
        }
    )*};
}

const fn without_try(name: &'static str) -> &'static str {
    match name.as_bytes() {
        [b't', b'r', b'y', b'_', ..] => name.split_at(4).1,
        _ => name,
    }
}

impl<S: Shape> Typed<S> {
    unary! {
        abs neg sign reciprocal frac square floor ceil round trunc sqrt rsqrt exp log exp2 expm1
        log1p log2 log10 sin cos tan asin acos atan sinh cosh asinh acosh atanh tanh erf
        relu sigmoid silu gelu gelu_tanh relu6 selu mish softplus logsigmoid softsign tanhshrink
        hardswish hardsigmoid leaky_relu(negative_slope: f64) elu(alpha: f64)
        isnan isinf isfinite logical_not bitwise_not nan_to_num
        contiguous detach zeros_like ones_like full_like(value: impl Into<Scalar>)
        map(f: impl for<'a> FnOnce(Expr<'a>) -> Expr<'a>)
    }

    fallible! {
        to(target: impl Target);
        celu(alpha: f64);
        hardtanh(min: f64, max: f64);
        clamp(min: impl Into<Scalar> + Copy, max: impl Into<Scalar> + Copy);
        dropout(p: f64, training: bool);
        rand_like();
        randn_like();
        bernoulli();
        tril(offset: isize) where HasAxis<-2>;
        triu(offset: isize) where HasAxis<-2>;
        inverse() where Square;
    }

    along!(softmax log_softmax cumsum cumprod argsort argsort_descending flip normalize);
    pairs_along!(sort sort_descending cummax cummin);

    binary! {
        try_add try_sub try_mul try_div rsub pow rpow maximum minimum clamp_min clamp_max atan2
        logaddexp floor_divide trunc_divide remainder fmod bitwise_and bitwise_or bitwise_xor
        logical_and logical_or logical_xor eq ne lt le gt ge
    }

    #[doc = twin!(swiglu)]
    #[track_caller]
    pub fn swiglu<R: Shape>(&self, up: &Typed<R>) -> Result<Typed<S::Output>>
    where
        S: Broadcast<R>,
    {
        run("swiglu", &[self, up], || self.0.swiglu(up))
    }

    #[doc = twin!(where_)]
    #[track_caller]
    pub fn where_<A: Operand, B: Operand, Both>(
        &self,
        then: A,
        otherwise: B,
    ) -> Result<Typed<<S as Broadcast<Both>>::Output>>
    where
        A::Shape: Broadcast<B::Shape, Output = Both>,
        S: Broadcast<Both>,
    {
        run("where", &[self, &then, &otherwise], || self.0.where_(then.value(), otherwise.value()))
    }

    #[doc = twin!(masked_fill)]
    #[track_caller]
    pub fn masked_fill<M>(&self, mask: &Typed<M>, value: impl Into<Scalar>) -> Result<Self>
    where
        M: Shape + Expand<S>,
    {
        run("masked_fill", &[self, mask], || self.0.masked_fill(mask, value.into()))
    }

    #[doc = twin!(matmul)]
    #[track_caller]
    pub fn matmul<R: Shape>(&self, other: &Typed<R>) -> Result<Typed<S::Output>>
    where
        S: MatMul<R>,
    {
        run("matmul", &[self, other], || self.0.matmul(other))
    }

    #[doc = twin!(linear)]
    #[track_caller]
    pub fn linear<In: Dim, Out: Dim>(
        &self,
        weight: &Typed<(Out, In)>,
        bias: Option<&Typed<(Out,)>>,
    ) -> Result<Typed<S::Output>>
    where
        S: Project<In, Out>,
    {
        run("linear", &[self, weight], || self.0.linear(weight, bias.map(AsRef::as_ref)))
    }

    #[doc = twin!(det)]
    #[track_caller]
    pub fn det(&self) -> Result<Typed<S::Output>>
    where
        S: Square,
    {
        self.0.det().map(Typed::proved)
    }
}
