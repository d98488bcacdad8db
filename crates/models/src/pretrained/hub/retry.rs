//! Which failures pass, and how long to wait for them to.

use std::thread::sleep;
use std::time::Duration;
use std::{fmt, io};

use rushlight::{Error, ErrorKind};
use ureq::http::Response;

/// The pauses between attempts that get no further, unless the hub says how long to wait.
const PAUSES_IN_MILLISECONDS: [u64; 5] = [500, 1000, 2000, 4000, 8000];
/// The hub counts requests in windows of five minutes.
const LONGEST_PAUSE: Duration = Duration::from_secs(310);

/// Why an attempt failed.
#[derive(Clone, Debug)]
pub(super) struct Failure {
    message: String,
    pub cause: Cause,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Cause {
    /// Another attempt would end in the same way.
    Lasting,
    Passing,
    TimedOut,
    /// The hub says to come back after this long.
    Limited(Duration),
}

impl Failure {
    pub fn new(cause: Cause, message: impl fmt::Display) -> Self {
        Self { message: message.to_string(), cause }
    }

    pub fn of_transport(error: ureq::Error) -> Self {
        match error {
            ureq::Error::Timeout(_) => Self::new(Cause::TimedOut, "the hub timed out"),
            // This is how a certificate is refused.
            ureq::Error::Io(why) if why.kind() == io::ErrorKind::InvalidData => {
                Self::new(Cause::Lasting, why)
            }
            ureq::Error::Io(why) => Self::new(Cause::Passing, why),
            ureq::Error::ConnectionFailed
            | ureq::Error::HostNotFound
            | ureq::Error::Protocol(_) => Self::new(Cause::Passing, error),
            other => Self::new(Cause::Lasting, other),
        }
    }

    pub fn of_status<B>(response: &Response<B>) -> Self {
        let status = response.status();
        let cause = match status.as_u16() {
            401 | 403 => {
                let why = "access is refused: the model does not exist, or it needs an HF_TOKEN";
                return Self::new(Cause::Lasting, why);
            }
            408 | 429 | 500.. => pause_asked(response).map_or(Cause::Passing, Cause::Limited),
            _ => Cause::Lasting,
        };
        Self::new(cause, format_args!("the hub answers {status}"))
    }
}

/// The cache's own files fail for reasons that waiting does not mend.
impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        Self::new(Cause::Lasting, format_args!("cannot write to the cache: {error}"))
    }
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        Self::new(ErrorKind::Io, failure)
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)?;
        match self.cause {
            Cause::Limited(pause) => write!(f, "; try again in {} s", pause.as_secs()),
            _ => Ok(()),
        }
    }
}

pub(super) fn header<'a, B>(response: &'a Response<B>, name: &str) -> Option<&'a str> {
    response.headers().get(name)?.to_str().ok()
}

/// From `RateLimit: "resolvers";r=0;t=55`, in which no requests remain, or from `Retry-After`.
fn pause_asked<B>(response: &Response<B>) -> Option<Duration> {
    let limit = header(response, "ratelimit").unwrap_or_default();
    let field = |key: &str| limit.split(';').find_map(|part| part.trim().strip_prefix(key));
    let seconds = match field("r=") {
        Some("0") => field("t="),
        _ => header(response, "retry-after"),
    };
    seconds?.trim().parse().ok().map(Duration::from_secs)
}

/// Counts attempts.
#[derive(Default)]
pub(super) struct Backoff {
    failures: usize,
}

impl Backoff {
    /// Waits until the next attempt is due, or gives the failure back if none is.
    pub fn wait(&mut self, failure: Failure) -> Result<(), Failure> {
        let Some(&usual) = PAUSES_IN_MILLISECONDS.get(self.failures) else { return Err(failure) };
        self.failures += 1;
        sleep(match failure.cause {
            Cause::Passing | Cause::TimedOut => Duration::from_millis(usual),
            Cause::Limited(pause) if pause <= LONGEST_PAUSE => pause,
            Cause::Limited(_) | Cause::Lasting => return Err(failure),
        });
        Ok(())
    }
}
