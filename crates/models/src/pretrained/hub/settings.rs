//! The environment variables of Python's `huggingface_hub`.

use std::path::PathBuf;
use std::time::Duration;
use std::{env, fs};

use rushlight::Result;

use crate::error::bail;

/// Longer timeouts mean "never", and could overflow the clock.
const LONGEST_TIMEOUT: Duration = Duration::from_secs(24 * 3600);

pub(super) struct Settings {
    /// With no slash at its end.
    pub endpoint: String,
    pub cache: PathBuf,
    pub token: Option<String>,
    /// The variable that forbids the network, if one does.
    pub offline: Option<&'static str>,
    pub symlinks: bool,
    /// How long the hub may take to describe a file.
    pub etag_timeout: Duration,
    /// How long a download may stall.
    pub download_timeout: Duration,
}

impl Settings {
    pub fn from_environment() -> Result<Self> {
        let caches = path("XDG_CACHE_HOME").or_else(|| Some(env::home_dir()?.join(".cache")));
        let home = path("HF_HOME").or_else(|| Some(caches?.join("huggingface")));
        let in_home = |name: &str| Some(home.as_ref()?.join(name));
        let cache = path("HF_HUB_CACHE").or_else(|| path("HUGGINGFACE_HUB_CACHE"));
        let Some(cache) = cache.or_else(|| in_home("hub")) else {
            bail!(Io, "there is no home folder for the cache; set HF_HOME")
        };
        let endpoint = text("HF_ENDPOINT").unwrap_or_else(|| "https://huggingface.co".into());
        // The first that is set decides, so that `HF_HUB_OFFLINE=0` overrules the older name.
        let switches = ["HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"];
        let switch = switches.into_iter().find(|name| text(name).is_some());
        Ok(Self {
            endpoint: endpoint.trim_end_matches('/').into(),
            cache,
            token: token(path("HF_TOKEN_PATH").or_else(|| in_home("token"))),
            offline: switch.filter(|name| is_true(name)),
            symlinks: !is_true("HF_HUB_DISABLE_SYMLINKS"),
            etag_timeout: timeout("HF_HUB_ETAG_TIMEOUT", 10),
            download_timeout: timeout("HF_HUB_DOWNLOAD_TIMEOUT", 30),
        })
    }
}

/// From the environment, or else from the `file` that `hf auth login` writes.
fn token(file: Option<PathBuf>) -> Option<String> {
    if is_true("HF_HUB_DISABLE_IMPLICIT_TOKEN") {
        return None;
    }
    let given = text("HF_TOKEN").or_else(|| text("HUGGING_FACE_HUB_TOKEN"));
    given.or_else(|| trimmed(&fs::read_to_string(file?).ok()?))
}

fn trimmed(text: &str) -> Option<String> {
    Some(text.trim().to_owned()).filter(|text| !text.is_empty())
}

fn text(name: &str) -> Option<String> {
    trimmed(&env::var(name).ok()?)
}

fn is_true(name: &str) -> bool {
    text(name).is_some_and(|value| ["1", "on", "true", "yes"].contains(&&*value.to_lowercase()))
}

/// A `~` is expanded here, since a Dockerfile or an `.env` file leaves it as it is.
fn path(name: &str) -> Option<PathBuf> {
    let path = PathBuf::from(env::var_os(name).filter(|value| !value.is_empty())?);
    match path.strip_prefix("~") {
        Ok(rest) => Some(env::home_dir()?.join(rest)),
        Err(_) => Some(path),
    }
}

fn timeout(name: &str, usual_seconds: u64) -> Duration {
    let given = text(name).and_then(|value| Duration::try_from_secs_f64(value.parse().ok()?).ok());
    match given {
        Some(timeout) if !timeout.is_zero() => timeout.min(LONGEST_TIMEOUT),
        _ => Duration::from_secs(usual_seconds),
    }
}
