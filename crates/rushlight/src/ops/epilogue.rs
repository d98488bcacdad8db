//! A map, and a product with a map behind it, as single kernels in eager mode too. They are for
//! importers, which learn the number of operands as they run, and meet shapes too rare to compile.

use rushlight_kernel::named::MAX_INTEGER_TERMS;
use rushlight_kernel::program::{Builder, Expr};
use rushlight_kernel::{Named, Op, Program, Shape, Spec};
use smallvec::SmallVec;

use crate::context::op;
use crate::dispatch::Kernel;
use crate::error::ensure;
use crate::tensor::shape::{check_size, expands_to};
use crate::{DType, Result, Tensor, autograd, trace};

/// From an element of each operand to the result.
type Formula<'f> = &'f dyn for<'a> Fn(&[Expr<'a>]) -> Expr<'a>;
type Operands<'t> = SmallVec<[&'t Tensor; 8]>;

fn program(dtypes: impl Iterator<Item = DType>, formula: Formula) -> Program {
    let builder = Builder::default();
    let inputs: SmallVec<[Expr; 8]> = dtypes.map(|dtype| builder.input(dtype)).collect();
    builder.finish([formula(&inputs)])
}

impl Tensor {
    /// As [`zip_map`](Self::zip_map), of any number of inputs, with one result that is stored as
    /// `dtype`. Any release may change it.
    #[doc(hidden)]
    #[track_caller]
    pub fn map_all(inputs: &[&Tensor], dtype: DType, formula: Formula) -> Result<Self> {
        op("zip_map", || {
            ensure!(!inputs.is_empty(), Argument, "a map needs an input");
            let program = program(inputs.iter().map(|input| input.dtype()), formula);
            Ok(Self::apply(program, inputs, &[dtype])?.swap_remove(0))
        })
    }

    /// [`map_all`](Self::map_all) of an [`integer_matmul`](Self::integer_matmul)'s sums and then
    /// the `others`. Any release may change it.
    #[doc(hidden)]
    #[track_caller]
    pub fn integer_matmul_then(
        &self,
        zero: u8,
        weight: &Tensor,
        others: &[&Tensor],
        dtype: DType,
        formula: Formula,
    ) -> Result<Self> {
        op("integer_matmul", || {
            if let Some(result) = self.fused(zero, weight, others, dtype, formula)? {
                return Ok(result);
            }
            let sums = self.integer_matmul(zero, weight)?;
            let inputs: Operands = [&sums].into_iter().chain(others.iter().copied()).collect();
            Self::map_all(&inputs, dtype, formula)
        })
    }

    /// Has the CPU pack this weight of an [`integer_matmul`](Self::integer_matmul) now, and keep
    /// that for as long as the weight. Any release may change it.
    #[doc(hidden)]
    #[track_caller]
    pub fn prepack_integers(&self) -> Result<()> {
        if let Some(buffer) = self.buffer() {
            buffer.mark_constant();
        }
        let row = self.device().scope(|| Self::full_as([1, self.size(0)?], 0, DType::U8))?;
        row.integer_matmul(0, self).map(drop)
    }

    /// [`integer_matmul_then`](Self::integer_matmul_then) as one kernel, if that can run at once
    /// and no gradient is wanted.
    fn fused(
        &self,
        zero: u8,
        weight: &Tensor,
        others: &[&Tensor],
        dtype: DType,
        formula: Formula,
    ) -> Result<Option<Self>> {
        let (Some((&depth, leading)), &[terms, columns]) =
            (self.shape().split_last(), weight.shape())
        else {
            return Ok(None);
        };
        let shape: Shape = leading.iter().copied().chain([columns]).collect();
        let is_ready = |x: &&Tensor| x.buffer().is_some() && x.device() == self.device();
        let is_factor = |x: &&Tensor| is_ready(x) && x.dtype() == DType::U8 && x.numel() > 0;
        let fits = depth == terms
            && terms <= MAX_INTEGER_TERMS
            && [self, weight].iter().all(is_factor)
            && others.iter().all(|other| is_ready(other) && expands_to(other.shape(), &shape));
        if !fits || trace::is_tracing() || autograd::wanted(others) {
            return Ok(None);
        }
        check_size(&shape)?;
        let matrix = [leading.iter().product(), columns];
        let rows = self.reshaped(&[matrix[0], depth])?;
        let inputs: Operands = [&rows, weight].into_iter().chain(others.iter().copied()).collect();
        let dtypes = [DType::I32].into_iter().chain(others.iter().map(|other| other.dtype()));
        let named = Named::IntegerMatmul(zero, program(dtypes, formula).into());
        let mut kernel = Kernel::new(Op::Named(named), &inputs, [Spec::contiguous(dtype, &matrix)]);
        for view in &mut kernel.views[2..] {
            let Some(layout) = view.layout.expand(&shape).reshape(&matrix) else { return Ok(None) };
            view.layout = layout;
        }
        if !kernel.is_accepted() {
            return Ok(None);
        }
        kernel.one()?.reshaped(&shape).map(Some)
    }
}
