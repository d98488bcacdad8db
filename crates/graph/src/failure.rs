//! What can go wrong in a plan, and which line of the user's program it is laid to.

use alloc::boxed::Box;
use core::fmt;
use core::panic::Location;

use crate::Node;

/// A call of an op in the user's program.
#[derive(Clone, Copy, Debug)]
pub struct Site {
    /// The op's name.
    pub op: &'static str,
    /// Where it was called.
    pub location: &'static Location<'static>,
    /// Whether this is its gradient's work.
    pub backward: bool,
}

impl fmt::Display for Site {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.op, if self.backward { " (backward)" } else { "" })
    }
}

/// Why some work failed.
#[derive(Debug)]
pub enum Cause {
    /// A backend reported it.
    Backend(rushlight_kernel::Error),
    /// A [`HostOp`](crate::HostOp) or the [`Runtime`](crate::Runtime) did, in its own terms.
    Caller(Box<dyn core::error::Error + Send + Sync>),
}

impl From<rushlight_kernel::Error> for Cause {
    fn from(error: rushlight_kernel::Error) -> Self {
        Self::Backend(error)
    }
}

/// A failure to prepare or run a plan.
#[derive(Debug)]
pub struct Failure {
    /// The op that failed, if it was one.
    pub site: Option<Site>,
    /// Why.
    pub cause: Cause,
}

impl Failure {
    pub(crate) fn at(node: &Node, cause: Cause) -> Self {
        Self { site: node.site, cause }
    }
}

impl From<Cause> for Failure {
    fn from(cause: Cause) -> Self {
        Self { site: None, cause }
    }
}
