//! Checks on the values of tensors, such as that probabilities lie between 0 and 1.
//!
//! A check is a gather whose index is out of range if the check fails, and says which fault it
//! found. So it is a kernel like any other: it needs no waiting for a device, and plans repeat it.

use core::fmt;

use rushlight_kernel::Reduction;

use crate::{DType, Error, ErrorKind, Expr, Result, Tensor, trace};

/// What a check can find. Saved plans hold each one's position, so a new one goes last.
#[derive(Clone, Copy)]
pub(crate) enum Fault {
    NotProbabilities,
    LogitsForBinary,
    LogitsForClasses,
    TargetNotProbabilities,
    OutsideMatrix,
    BadOffsets,
    NoRange,
    BadParameter,
    OutsideSupport,
    NegativeVariance,
    InputLength,
    TargetLength,
    BadWeights,
    TooFewWeights,
    TooFewToScatter,
    Singular,
}

/// The index for the first fault; the others follow downwards. No user's index is likely to be here.
const FIRST_INDEX: i64 = -1_234_567_890;

impl Fault {
    const ALL: &[Self] = &[
        Self::NotProbabilities,
        Self::LogitsForBinary,
        Self::LogitsForClasses,
        Self::TargetNotProbabilities,
        Self::OutsideMatrix,
        Self::BadOffsets,
        Self::NoRange,
        Self::BadParameter,
        Self::OutsideSupport,
        Self::NegativeVariance,
        Self::InputLength,
        Self::TargetLength,
        Self::BadWeights,
        Self::TooFewWeights,
        Self::TooFewToScatter,
        Self::Singular,
    ];

    fn index(self) -> i64 {
        FIRST_INDEX - self as i64
    }

    /// The fault that a backend found, if what it reports is one.
    pub fn behind(error: &rushlight_kernel::Error) -> Option<Self> {
        let &rushlight_kernel::Error::IndexOutOfRange { index, size: 1 } = error else {
            return None;
        };
        Self::ALL.iter().copied().find(|fault| fault.index() == index)
    }

    pub fn kind(self) -> ErrorKind {
        match self {
            Self::InputLength | Self::TargetLength => ErrorKind::Index,
            Self::TooFewToScatter => ErrorKind::Shape,
            _ => ErrorKind::Argument,
        }
    }

    pub fn message(self) -> &'static str {
        match self {
            Self::NotProbabilities => "probabilities must lie between 0 and 1",
            Self::LogitsForBinary => {
                "the input must hold probabilities, from 0 to 1; for an input of logits, use \
                 `binary_cross_entropy_with_logits`"
            }
            Self::LogitsForClasses => {
                "the input must hold probabilities, from 0 to 1; for an input of logits, use \
                 `cross_entropy`, or apply `softmax` or `sigmoid` first"
            }
            Self::TargetNotProbabilities => "the target must hold probabilities, from 0 to 1",
            Self::OutsideMatrix => "an entry lies outside the sparse matrix",
            Self::BadOffsets => "offsets must start at 0, never fall, and not pass the end",
            Self::NoRange => "the values have no finite range; give one",
            Self::BadParameter => "a parameter of the distribution is NaN or out of its range",
            Self::OutsideSupport => "a value lies outside the support of the distribution",
            Self::NegativeVariance => "a variance is negative",
            Self::InputLength => "each input length must be from 0 to the number of steps",
            Self::TargetLength => "each target length must be from 0 to the length of the targets",
            Self::BadWeights => "weights must be finite, and not negative",
            Self::TooFewWeights => {
                "each row needs a weight above 0 for each position that is drawn"
            }
            Self::TooFewToScatter => "the mask has more places than the source can fill",
            Self::Singular => "a matrix is singular",
        }
    }
}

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
