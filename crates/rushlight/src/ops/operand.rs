//! Tensors and plain numbers as arguments of one op, under PyTorch's rules of type promotion.

use rushlight_kernel::program::{Builder, Expr};
use smallvec::SmallVec;

use super::cast::safe_dtype;
use super::map::{Formula, formula};
use crate::error::bail;
use crate::tensor::representable;
use crate::{DType, Result, Scalar, Tensor};

/// A tensor, a reference to one, or a plain number.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is neither a tensor nor a number that a tensor takes",
    note = "read a `Variable` with `get`, as in `&x * weight.get()`",
    note = "take a tensor out of a `Result` with `?`",
    note = "a number may be `f32`, `f64`, `i32`, `i64`, `isize`, `usize`, `u8` or `bool`"
)]
pub trait Operand {
    #[doc(hidden)]
    fn value(&self) -> Value<'_>;
}

/// An [`Operand`], whatever its type was.
#[derive(Clone, Copy)]
pub enum Value<'a> {
    Tensor(&'a Tensor),
    Scalar(Scalar),
}

impl Operand for Tensor {
    fn value(&self) -> Value<'_> {
        Value::Tensor(self)
    }
}

impl Operand for &Tensor {
    fn value(&self) -> Value<'_> {
        Value::Tensor(self)
    }
}

impl Operand for Value<'_> {
    fn value(&self) -> Value<'_> {
        *self
    }
}

#[diagnostic::do_not_recommend]
impl<T: Into<Scalar> + Copy> Operand for T {
    fn value(&self) -> Value<'_> {
        Value::Scalar((*self).into())
    }
}

impl Value<'_> {
    pub(crate) fn dtype(self) -> DType {
        match self {
            Self::Tensor(tensor) => tensor.dtype(),
            Self::Scalar(scalar) => scalar.dtype(),
        }
    }

    /// This as something to write into `target`: a number fills `shape`, and a tensor must
    /// already have the dtype.
    pub(crate) fn to_write(self, target: &Tensor, shape: &[usize]) -> Result<Tensor> {
        let dtype = target.dtype();
        match self {
            Self::Tensor(tensor) => target.expect_same_dtype(tensor).map(|()| tensor.clone()),
            Self::Scalar(value) => {
                Tensor::filled(shape, representable(value, dtype)?, dtype, target.device())
            }
        }
    }
}

/// The dtype that `values` promote to, as `torch.result_type`. Plain numbers yield to 0-d tensors,
/// and those to other tensors, unless they are of a higher kind: bool, integer, float.
pub(crate) fn result_type(values: &[Value]) -> DType {
    let kind = |dtype: DType| (dtype.is_floating_point(), dtype != DType::Bool);
    let tier = |value: &Value| match value {
        Value::Tensor(tensor) => usize::from(tensor.rank() == 0),
        Value::Scalar(_) => 2,
    };
    let of_tier = |wanted| values.iter().filter(move |v| tier(v) == wanted).map(|v| v.dtype());
    let tiers = (0..3).filter_map(|tier| of_tier(tier).reduce(DType::promote));
    tiers.reduce(|all, next| if kind(next) > kind(all) { next } else { all }).unwrap_or(DType::F32)
}

/// The dtype of an elementwise op's result.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Yields {
    /// The promoted dtype.
    Promoted,
    /// The promoted dtype, or f32 for a half type under `autocast`.
    Sensitive,
    /// The promoted dtype, which must not be bool. Integers wrap to it beforehand.
    Number,
    /// The promoted dtype, which must not be a float.
    Bits,
    /// The promoted dtype if it is a float, or else f32.
    Float,
    /// Bool, from comparing values that were converted to the promoted dtype.
    Bool,
}

/// `f` of `values`, each converted to their promoted type. At least one is a tensor.
pub(crate) fn elementwise<const N: usize>(
    values: [Value; N],
    yields: Yields,
    f: impl for<'a> FnOnce([Expr<'a>; N]) -> Expr<'a>,
) -> Result<Tensor> {
    promoted(values, yields, &formula(f))
}

fn promoted<const N: usize>(values: [Value; N], yields: Yields, f: Formula<N>) -> Result<Tensor> {
    let mut common = result_type(&values);
    match yields {
        Yields::Number if common == DType::Bool => bail!(DType, "expected numbers, not bool"),
        Yields::Bits if common.is_floating_point() => {
            bail!(DType, "expected integers or bools, not {common}")
        }
        _ => {}
    }
    if yields == Yields::Float && !common.is_floating_point() {
        common = DType::F32;
    }
    if yields == Yields::Sensitive {
        common = safe_dtype(common);
    }
    let narrow =
        yields == Yields::Bool || (yields == Yields::Number && !common.is_floating_point());
    let working = if narrow { common } else { common.widened() };

    let builder = Builder::default();
    let mut inputs = SmallVec::<[&Tensor; 3]>::new();
    let result = f(values.map(|value| match value {
        Value::Scalar(scalar) => builder.constant(scalar.cast(working), working),
        Value::Tensor(tensor) => {
            inputs.push(tensor);
            let element = builder.input(tensor.dtype());
            if tensor.dtype() == common { element } else { element.cast(working) }
        }
    }));
    let dtype = if yields == Yields::Bool { DType::Bool } else { common };
    Ok(Tensor::apply(builder.finish([result]), &inputs, &[dtype])?.swap_remove(0))
}
