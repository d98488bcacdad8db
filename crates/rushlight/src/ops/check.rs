//! Checks on the values of tensors, such as that probabilities lie between 0 and 1.
//!
//! A check is a gather whose index is out of range if the check fails, and says which fault it
//! found. So it is a kernel like any other: it needs no waiting for a device, and plans repeat it.

use core::fmt;

use rushlight_kernel::Reduction;

use crate::fault::Fault;
use crate::{DType, Error, Expr, Result, Tensor, trace};

impl Tensor {
    /// Fails with `fault` if any element is `wrong`. As with an index out of range, a GPU may
    /// report that only at the next read.
    pub(crate) fn refuse(
        &self,
        fault: Fault,
        wrong: impl for<'a> FnOnce(Expr<'a>) -> Expr<'a>,
    ) -> Result<()> {
        self.check()?;
        if self.numel() == 0 {
            return Ok(());
        }
        let wrong = Self::map_as([self], DType::Bool, |[x]| wrong(x))?;
        let any = wrong.reducing(&.., |axes| wrong.reduced(Reduction::Max, axes, DType::Bool))?;
        let any = any.reshaped(&[1])?;
        let index = Self::map_as([&any], DType::I64, |[any]| any.select(fault.index(), 0))?;
        trace::keep_check(&index.gathered(0, &index)?);
        Ok(())
    }

    /// [`refuse`](Self::refuse), with a fuller `message` for when the fault is found at once.
    pub(crate) fn refuse_saying(
        &self,
        fault: Fault,
        message: fmt::Arguments,
        wrong: impl for<'a> FnOnce(Expr<'a>) -> Expr<'a>,
    ) -> Result<()> {
        self.refuse(fault, wrong).map_err(|error| {
            if error.message() == fault.message() {
                Error::new(fault.kind(), message)
            } else {
                error
            }
        })
    }

    /// Fails with `fault` unless every element lies from 0 to 1.
    pub(crate) fn expect_probabilities(&self, fault: Fault) -> Result<()> {
        self.refuse(fault, |p| !(p.ge(0) & p.le(1)))
    }

    /// As that, for an op whose formula still holds just past 1, where a mixture may be rounded to.
    pub(crate) fn expect_near_probabilities(&self, fault: Fault) -> Result<()> {
        self.refuse(fault, |p| p.lt(0) | p.gt(1.01))
    }
}
