//! Finds a library where users have it: the system's path, a toolkit, conda, or a pip wheel.

use std::env::{self, consts};
use std::path::{Path, PathBuf};

use libloading::Library;

/// Folders to try before any other, separated as in `PATH`.
const VARIABLE: &str = "RUSHLIGHT_CUDA_PATH";

/// Opens the first of `files` that can be found and that `load` accepts. The error says what was
/// wrong with any that were found, and where to put one.
pub fn open<T>(
    files: &[String],
    load: impl Fn(&'static Library) -> Result<T, String>,
) -> Result<T, String> {
    let within = |folders: Vec<PathBuf>| {
        let paths =
            folders.into_iter().flat_map(|folder| files.iter().map(move |f| folder.join(f)));
        paths.filter(|path| path.is_file())
    };
    let by_name = files.iter().map(PathBuf::from);
    let elsewhere = std::iter::once_with(usual_folders).flat_map(within);
    let mut refusals = Vec::new();
    for path in within(folders_in(VARIABLE)).chain(by_name).chain(elsewhere) {
        let refusal = match load_with_companions(&path).map(&load) {
            Ok(Ok(loaded)) => return Ok(loaded),
            Ok(Err(reason)) => reason,
            Err(error) if path.is_file() => error,
            Err(_) => continue,
        };
        refusals.push(format!("{} cannot be used: {refusal}", path.display()));
    }
    Err(if refusals.is_empty() {
        format!("{} is not on the library path or in {VARIABLE}", files.join(" or "))
    } else {
        refusals.join("; ")
    })
}

/// Libraries stay open for good: they start threads, and register handlers that run at exit.
fn load_with_companions(path: &Path) -> Result<&'static Library, String> {
    let load = |path: &Path| {
        // SAFETY: this runs the library's initialisers. It has NVIDIA's name, and lies where the
        // user keeps programs.
        let library = unsafe { Library::new(path) };
        library.map(|library| &*Box::leak(Box::new(library))).map_err(|error| {
            std::error::Error::source(&error).map_or(error.to_string(), ToString::to_string)
        })
    };
    // NVRTC asks for this by bare name, and not every build looks beside itself.
    if path.file_name().is_some_and(|name| name.to_string_lossy().contains("nvrtc")) {
        let builtins = format!("{}nvrtc-builtins", consts::DLL_PREFIX);
        for companion in path.parent().map(|folder| children(folder, &builtins)).unwrap_or_default()
        {
            _ = load(&companion);
        }
    }
    load(path)
}

/// Relative entries are left out, so that the working directory never supplies code.
fn folders_in(variable: &str) -> Vec<PathBuf> {
    let value = env::var_os(variable).unwrap_or_default();
    env::split_paths(&value).filter(|folder| folder.is_absolute()).collect()
}

fn children(folder: &Path, prefix: &str) -> Vec<PathBuf> {
    let entries = folder.read_dir().into_iter().flatten().flatten();
    let named = entries.filter(|entry| entry.file_name().to_string_lossy().starts_with(prefix));
    let mut paths: Vec<_> = named.map(|entry| entry.path()).collect();
    paths.sort();
    paths
}

fn usual_folders() -> Vec<PathBuf> {
    let mut prefixes =
        ["VIRTUAL_ENV", "CONDA_PREFIX", "CUDA_HOME", "CUDA_PATH"].map(folders_in).concat();
    prefixes.extend(children(Path::new("/usr/local"), "cuda"));
    // Any Python, or toolkit, whose programs the user can run by name.
    for folder in folders_in("PATH") {
        match folder.parent() {
            Some(parent) if folder.ends_with("bin") => prefixes.push(parent.into()),
            _ => prefixes.push(folder.clone()),
        }
    }
    prefixes.extend(env::home_dir().map(|home| home.join(".local")));
    prefixes.iter().flat_map(|prefix| folders_under(prefix)).collect()
}

/// The folders of libraries in one installation, and in the wheels of its Pythons.
fn folders_under(prefix: &Path) -> Vec<PathBuf> {
    let pythons = children(&prefix.join("lib"), "python3").into_iter().chain([prefix.join("Lib")]);
    let sites =
        pythons.flat_map(|python| ["site-packages", "dist-packages"].map(|s| python.join(s)));
    let wheels = sites.flat_map(|site| children(&site.join("nvidia"), ""));
    let ends: &[&str] =
        if cfg!(windows) { &["bin", "bin/x64", "bin/x86_64"] } else { &["lib64", "lib"] };
    let roots = [prefix.to_path_buf()].into_iter().chain(wheels);
    roots.flat_map(|root| ends.iter().map(move |end| root.join(end))).collect()
}

#[cfg(all(test, unix))]
mod tests {
    use super::*;

    #[test]
    fn the_wheels_of_both_major_versions_are_found() {
        let prefix = env::temp_dir().join(format!("rushlight-wheels-{}", std::process::id()));
        let site = prefix.join("lib/python3.12/site-packages/nvidia");
        let wheels = ["cu13/lib", "cuda_nvrtc/lib", "cudnn/lib"].map(|wheel| site.join(wheel));
        wheels.iter().try_for_each(std::fs::create_dir_all).expect("a temporary folder");
        let found = folders_under(&prefix);
        std::fs::remove_dir_all(&prefix).expect("our own folder");
        assert!(wheels.iter().all(|wheel| found.contains(wheel)), "{found:?}");
    }

    #[test]
    fn a_missing_library_is_named() {
        let reason = open(&["librushlight-absent.so.1".into()], |_| Ok(())).unwrap_err();
        assert!(reason.contains("librushlight-absent.so.1") && reason.contains(VARIABLE));
    }
}
