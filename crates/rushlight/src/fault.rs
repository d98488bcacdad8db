//! What a check on values can find. A backend reports it as an index out of range; see `ops/check.rs`.

use crate::ErrorKind;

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
    NotPositiveDefinite,
    UncoveredSample,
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
        Self::NotPositiveDefinite,
        Self::UncoveredSample,
    ];

    pub fn index(self) -> i64 {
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
            Self::NotPositiveDefinite => "a matrix is not positive definite, or holds NaN",
            Self::UncoveredSample => {
                "the windows leave a sample uncovered; set `center`, or shorten the hop"
            }
        }
    }
}
