//! The failures of a compiled plan, as errors that point at the user's line.

use rushlight_graph::{Cause, Failure};

use crate::{Error, context};

impl Error {
    #[cold]
    pub(crate) fn from_cause(cause: Cause) -> Self {
        match cause {
            Cause::Backend(error) => Self::from_backend(error),
            Cause::Caller(error) => *error.downcast().expect("plans are given only our errors"),
        }
    }

    #[cold]
    pub(crate) fn from_failure(failure: Failure) -> Self {
        context::at(failure.site.or(context::site()), || Self::from_cause(failure.cause))
    }
}
