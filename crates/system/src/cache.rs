//! Where compiled kernels and downloaded data sets are kept between runs.

use std::env;
use std::path::PathBuf;

/// `RUSHLIGHT_CACHE`, or else a folder among the user's caches, if they have a home.
pub fn cache_folder() -> Option<PathBuf> {
    let variable = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    let caches = variable(if cfg!(windows) { "LOCALAPPDATA" } else { "XDG_CACHE_HOME" });
    let caches = caches.or_else(|| Some(env::home_dir()?.join(".cache")));
    variable("RUSHLIGHT_CACHE").or_else(|| Some(caches?.join("rushlight")))
}
