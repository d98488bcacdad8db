//! Telling the user, once, about something that is allowed but is probably a mistake.

use alloc::collections::BTreeSet;
use alloc::string::{String, ToString};
use alloc::sync::Arc;
use core::fmt;
use core::panic::Location;

use rushlight_system::Lock;

use crate::context::{self, Site};

type Handler = Arc<dyn Fn(&Warning) + Send + Sync>;

static HANDLER: Lock<Option<Handler>> = Lock::new(None);
/// The topics that have been raised, and at which lines.
static RAISED: Lock<BTreeSet<(&str, Option<&Location>)>> = Lock::new(BTreeSet::new());

/// A likely mistake. Like an [`Error`](crate::Error), it prints with the op and the caller's line.
#[derive(Clone, Debug)]
pub struct Warning {
    message: String,
    site: Option<Site>,
}

impl Warning {
    /// The description alone, without the op's name or the caller's line.
    pub fn message(&self) -> &str {
        &self.message
    }
}

impl fmt::Display for Warning {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.site {
            Some(site) => write!(f, "{site}: {}\n  at {}", self.message, site.location),
            None => f.write_str(&self.message),
        }
    }
}

/// Sends the warnings of all threads to `handler`, rather than to standard error; `|_| {}`
/// silences them. Each is raised once for each line of the calling program.
pub fn set_warning_handler(handler: impl Fn(&Warning) + Send + Sync + 'static) {
    *HANDLER.lock() = Some(Arc::new(handler));
}

/// Raises a warning from inside an op, unless that call has already raised one on this `topic`.
#[cold]
pub(crate) fn warn(topic: &'static str, message: fmt::Arguments) {
    let site = context::site();
    if RAISED.lock().insert((topic, site.map(|site| site.location))) {
        raise(message);
    }
}

/// Raises a warning, however often it has been raised before.
#[cold]
pub fn raise(message: fmt::Arguments) {
    let warning = Warning { message: message.to_string(), site: context::site() };
    let handler = HANDLER.lock().clone();
    if let Some(handler) = handler {
        context::at(None, || handler(&warning));
    } else {
        // Unlike `eprintln!`, this does not panic if the stream is closed.
        #[cfg(feature = "std")]
        let _ =
            std::io::Write::write_fmt(&mut std::io::stderr(), format_args!("warning: {warning}\n"));
    }
}
