//! The Hugging Face Hub, and the cache that its clients share.

use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;
use std::{env, fs, iter};

use hf_hub::progress::{DownloadEvent, ProgressEvent, ProgressHandler};
use hf_hub::{HFClient, HFError, HFRepositorySync, RepoTypeModel};
use rushlight::{Error, ErrorKind, Result};

use super::{DownloadProgress, Place, open_gguf};
use crate::error::{about, bail};

/// How long a download may stall, unless `HF_HUB_DOWNLOAD_TIMEOUT` says otherwise.
const PATIENCE_SECONDS: u64 = 30;

type Listener = Arc<dyn Fn(DownloadProgress<'_>) + Send + Sync>;

/// `owner/model/file.gguf@revision`, of which only `model` must be there.
pub(super) struct Name<'a> {
    owner: &'a str,
    model: &'a str,
    gguf: Option<&'a str>,
    revision: &'a str,
}

impl<'a> Name<'a> {
    /// `None` for what can only be meant as a path.
    pub fn parse(name: &'a str) -> Option<Self> {
        let (path, revision) = name.split_once('@').unwrap_or((name, "main"));
        let is_word = |part: &str| {
            part.starts_with(|c: char| c.is_ascii_alphanumeric())
                && part.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
        };
        if !path.split('/').chain(revision.split('/')).all(is_word) {
            return None;
        }
        match (&path.splitn(3, '/').collect::<Vec<_>>()[..], path.ends_with(".gguf")) {
            (&[model], false) => Some(Self { owner: "", model, gguf: None, revision }),
            (&[owner, model], false) => Some(Self { owner, model, gguf: None, revision }),
            (&[owner, model, file], true) => {
                Some(Self { owner, model, gguf: Some(file), revision })
            }
            _ => None,
        }
    }
}

pub(super) fn open(
    name: &str,
    listener: impl Fn(DownloadProgress<'_>) + Send + Sync + 'static,
) -> Result<Place> {
    let Some(parts) = Name::parse(name) else { bail!(Argument, "{name:?} is not a hub name") };
    let repository = Repository::new(&parts, Arc::new(listener)).map_err(about(name))?;
    let neither = || about(format!("{name} is neither a file nor a folder, and on the hub"));
    let Some(file) = parts.gguf else {
        for first in ["config.json", "adapter_config.json"] {
            if repository.file(first).map_err(neither())?.is_some() {
                return Ok(Place::Hub(repository));
            }
        }
        return Err(neither()(repository.absence("config.json")));
    };
    let fetch = |file: &str| {
        let found = repository.file(file).transpose();
        found.unwrap_or_else(|| Err(repository.absence(file))).map_err(neither())
    };
    let path = fetch(file)?;
    other_parts(file).into_iter().flatten().try_for_each(|part| fetch(&part).map(drop))?;
    open_gguf(&path).map(Place::Gguf)
}

/// The files that belong with one called `name-00001-of-00003.gguf`.
fn other_parts(file: &str) -> Option<impl Iterator<Item = String>> {
    let (rest, count) = file.strip_suffix(".gguf")?.rsplit_once("-of-")?;
    let (stem, _) = rest.rsplit_once('-')?;
    let numbers = 1..=count.parse::<u16>().ok()?;
    Some(numbers.map(move |number| format!("{stem}-{number:05}-of-{count}.gguf")))
}

pub(super) struct Repository {
    remote: HFRepositorySync<RepoTypeModel>,
    revision: String,
    /// What the revision stood for at the first file. The others come from the same commit.
    commit: OnceLock<String>,
    offline: bool,
    listener: Listener,
}

impl Repository {
    fn new(name: &Name, listener: Listener) -> Result<Self> {
        let setting = |name| env::var(name).unwrap_or_default().to_ascii_lowercase();
        let patience = setting("HF_HUB_DOWNLOAD_TIMEOUT").parse().unwrap_or(PATIENCE_SECONDS);
        let http = reqwest::Client::builder()
            .user_agent(concat!("rushlight/", env!("CARGO_PKG_VERSION")))
            .read_timeout(Duration::from_secs(patience));
        let client = HFClient::builder().client(http.build().map_err(|why| explained(&why))?);
        let client = client.retry_max_attempts(3).build_sync().map_err(|why| explained(&why))?;
        Ok(Self {
            remote: client.model(name.owner, name.model),
            revision: name.revision.into(),
            commit: OnceLock::new(),
            offline: ["1", "on", "true", "yes"].contains(&&*setting("HF_HUB_OFFLINE")),
            listener,
        })
    }

    /// The file's place in the cache, or `None` if the repository has no such file.
    pub fn file(&self, name: &str) -> Result<Option<PathBuf>> {
        let listener = self.listener.clone();
        let watch = Arc::new(Watch { file: name.into(), total: AtomicU64::new(0), listener });
        let fetch = |cache_only| {
            let revision = self.commit.get().unwrap_or(&self.revision);
            let request = self.remote.download_file().filename(name).revision(revision);
            request.local_files_only(cache_only).progress(watch.clone()).send()
        };
        // A commit never changes, so the cache's word on one is final.
        let found = match fetch(self.offline || self.commit.get().is_some()) {
            Err(HFError::LocalEntryNotFound { .. }) if !self.offline => fetch(false),
            found => found,
        };
        let path = match found {
            Ok(path) => path,
            Err(HFError::EntryNotFound { .. } | HFError::LocalEntryNotFound { .. }) => {
                return Ok(None);
            }
            Err(HFError::AuthRequired { .. } | HFError::Forbidden { .. }) => bail!(
                Io,
                "access to {name} is refused: the model does not exist, or it needs an HF_TOKEN"
            ),
            Err(why) => return Err(about(format_args!("cannot download {name}"))(explained(&why))),
        };
        // The client caches whatever arrives, even an error page or a body that ends early.
        let (promised, size) = (watch.total.load(Ordering::Relaxed), path.metadata()?.len());
        if promised != 0 && size != promised {
            fs::remove_file(path.canonicalize()?)?;
            _ = fs::remove_file(&path);
            bail!(Io, "cannot download {name}: {size} bytes arrived, of {promised}");
        }
        let snapshot = path.ancestors().nth(name.split('/').count());
        if let Some(commit) = snapshot.and_then(|folder| folder.file_name()?.to_str()) {
            self.commit.get_or_init(|| commit.into());
        }
        Ok(Some(path))
    }

    fn absence(&self, file: &str) -> Error {
        let why = match self.offline {
            true => format!("{file} is not in the cache, and HF_HUB_OFFLINE is set"),
            false => format!("there is no such model, or it has no {file}"),
        };
        Error::new(ErrorKind::Io, why)
    }
}

/// The error and its first cause, which is the part that says what happened.
fn explained(error: &dyn std::error::Error) -> Error {
    match iter::successors(error.source(), |cause| cause.source()).last() {
        Some(cause) => Error::new(ErrorKind::Io, format_args!("{error}: {cause}")),
        None => Error::new(ErrorKind::Io, error),
    }
}

struct Watch {
    file: String,
    total: AtomicU64,
    listener: Listener,
}

impl ProgressHandler for Watch {
    fn on_progress(&self, event: &ProgressEvent) {
        let ProgressEvent::Download(event) = event else { return };
        let done = match event {
            DownloadEvent::Start { total_bytes, .. } => {
                self.total.store(*total_bytes, Ordering::Relaxed);
                0
            }
            DownloadEvent::Progress { files } => files.iter().map(|it| it.bytes_completed).sum(),
            DownloadEvent::AggregateProgress { bytes_completed, .. } => *bytes_completed,
            DownloadEvent::Complete => return,
        };
        let total = self.total.load(Ordering::Relaxed);
        (self.listener)(DownloadProgress { file: &self.file, done, total });
    }
}
