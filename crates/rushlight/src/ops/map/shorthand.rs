//! The common cases of a map: one input, one result, or a result that is summed at once.

use core::cell::Cell;

use rushlight_kernel::program::{Builder, Expr};
use rushlight_kernel::{Op, Program, Reduction, Spec};

use crate::context::op;
use crate::dispatch::Kernel;
use crate::ops::reduce::reduced_layout;
use crate::trace::arrays;
use crate::{DType, Result, Tensor, autograd};

/// An op's arithmetic. Behind `dyn`, it lets all ops share one compiled copy of the code around it.
pub(crate) type Formula<'f, const N: usize> = &'f dyn for<'a> Fn([Expr<'a>; N]) -> Expr<'a>;

pub(crate) fn formula<const N: usize>(
    f: impl for<'a> FnOnce([Expr<'a>; N]) -> Expr<'a>,
) -> impl for<'a> Fn([Expr<'a>; N]) -> Expr<'a> {
    let f = Cell::new(Some(f));
    move |inputs| f.take().expect("a formula is traced once")(inputs)
}

impl Tensor {
    /// `f` of each element, in one pass and with gradients, on any device.
    ///
    /// `f` runs once, on an [`Expr`] that stands for every element. A result keeps this tensor's
    /// dtype if it is of the same kind, and is otherwise bool, i64 or f32.
    ///
    /// ```
    /// # use rushlight::prelude::*;
    /// let y = tensor![-2.0, 3.0].map(|x| x.gt(0).select(x * x, x * 0.5));
    /// assert_eq!(y.to_vec::<f32>()?, [-1.0, 9.0]);
    /// # Ok::<(), rushlight::Error>(())
    /// ```
    #[track_caller]
    pub fn map(&self, f: impl for<'a> FnOnce(Expr<'a>) -> Expr<'a>) -> Tensor {
        self.unary("map", f)
    }

    /// A whole elementwise op of one input.
    #[track_caller]
    pub(crate) fn unary(
        &self,
        name: &'static str,
        f: impl for<'a> FnOnce(Expr<'a>) -> Expr<'a>,
    ) -> Tensor {
        fn shared(input: &Tensor, f: Formula<1>) -> Tensor {
            input.or_failed(Tensor::zip_map([input], |x| [f(x)]).map(|[y]| y))
        }
        op(name, || shared(self, &formula(|[x]| f(x))))
    }

    /// A map whose one result is stored as `dtype`.
    pub(crate) fn map_as<const N: usize>(
        inputs: [&Tensor; N],
        dtype: DType,
        f: impl for<'a> FnOnce([Expr<'a>; N]) -> Expr<'a>,
    ) -> Result<Tensor> {
        fn shared<const N: usize>(x: [&Tensor; N], dtype: DType, f: Formula<N>) -> Result<Tensor> {
            let builder = Builder::default();
            let result = f(x.map(|input| builder.input(input.dtype())));
            Ok(Tensor::apply(builder.finish([result]), &x, &[dtype])?.swap_remove(0))
        }
        shared(inputs, dtype, &formula(f))
    }

    /// The sum over `axes` of a map whose result is `dtype`, a widened type, and has the shape of the
    /// first input. The terms are stored only if a gradient or a trace needs them.
    pub(crate) fn map_summed<const N: usize>(
        inputs: [&Tensor; N],
        axes: &[usize],
        dtype: DType,
        f: impl for<'a> FnOnce([Expr<'a>; N]) -> Expr<'a>,
    ) -> Result<Tensor> {
        let builder = Builder::default();
        let term = f(inputs.map(|input| builder.input(input.dtype())));
        summed_program(builder.finish([term.cast(dtype)]), &inputs, axes, dtype)
    }
}

fn summed_program(
    program: Program,
    inputs: &[&Tensor],
    axes: &[usize],
    dtype: DType,
) -> Result<Tensor> {
    let whole = inputs[0].layout();
    let is_eager = inputs.iter().all(|input| input.buffer().is_some()) && !arrays::is_active();
    if is_eager && !autograd::wanted(inputs) {
        let output = Spec { dtype, layout: reduced_layout(whole, axes) };
        let sum = Op::Reduce(Reduction::Sum, program.clone().into());
        let mut kernel = Kernel::new(sum, inputs, [output]);
        for view in &mut kernel.views {
            view.layout = view.layout.expand(&whole.shape);
        }
        if kernel.is_accepted() {
            return kernel.one();
        }
    }
    Tensor::apply(program, inputs, &[dtype])?[0].summed(axes, dtype)
}
