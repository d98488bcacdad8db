//! The Hugging Face Hub, and the cache that its clients share.

mod cache;
mod remote;
mod retry;
mod settings;

use std::path::PathBuf;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use cache::Cache;
use remote::{Answer, Remote, is_hash};
use retry::{Backoff, Cause, Failure};
use rushlight::{Error, ErrorKind, Result};
use settings::Settings;

use super::{DownloadProgress, Place, open_gguf};
use crate::error::{about, bail};

/// How long a model that the cache holds waits for a hub that says when to come back.
const BRIEF_PAUSE: Duration = Duration::from_secs(10);

type Listener = Box<dyn Fn(DownloadProgress<'_>) + Send + Sync>;

/// `owner/model/file.gguf@revision`, of which only `model` must be there.
pub(super) struct Name<'a> {
    repository: &'a str,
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
        let is_gguf = path.ends_with(".gguf");
        match path.splitn(3, '/').collect::<Vec<_>>()[..] {
            [_] | [_, _] if !is_gguf => Some(Self { repository: path, gguf: None, revision }),
            [_, _, file] if is_gguf => {
                let repository = &path[..path.len() - file.len() - 1];
                Some(Self { repository, gguf: Some(file), revision })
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
    let repository = Repository::new(&parts, Box::new(listener)).map_err(about(name))?;
    let neither = || about(format!("{name} is neither a file nor a folder, and on the hub"));
    let Some(file) = parts.gguf else {
        for first in ["config.json", "adapter_config.json"] {
            if repository.file(first).map_err(neither())?.is_some() {
                return Ok(Place::Hub(Box::new(repository)));
            }
        }
        return Err(neither()(repository.absence("config.json")));
    };
    let fetch = |file: &str| {
        let found = repository.file(file).transpose();
        found.unwrap_or_else(|| Err(repository.absence(file))).map_err(neither())
    };
    let path = fetch(file)?;
    for part in other_parts(file).into_iter().flatten() {
        fetch(&part).map(drop)?;
    }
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
    remote: Remote,
    cache: Cache,
    revision: String,
    /// The variable that forbids the network, if one does.
    offline: Option<&'static str>,
    listener: Listener,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// What the revision stood for at the first file. The others come from the same commit.
    commit: Option<String>,
    /// Whether the hub has answered. From then on, a failure never passes for an absent file.
    has_answered: bool,
    /// Why the hub has been given up, and the cache serves alone.
    outage: Option<Failure>,
}

impl Repository {
    fn new(name: &Name, listener: Listener) -> Result<Self> {
        let settings = Settings::from_environment()?;
        let cache = Cache::new(&settings, name.repository);
        let mut state = State::default();
        if is_hash(name.revision, 40) {
            state.commit = Some(name.revision.into());
        } else if settings.offline.is_some() {
            state.commit = cache.commit_of(name.revision);
        }
        Ok(Self {
            remote: Remote::new(&settings, name.repository),
            cache,
            revision: name.revision.into(),
            offline: settings.offline,
            listener,
            state: Mutex::new(state),
        })
    }

    /// The file's place in the cache, or `None` if the repository has no such file.
    pub fn file(&self, name: &str) -> Result<Option<PathBuf>> {
        let mut state = self.state();
        // A commit never changes, so the cache's word on one is final.
        if let Some(known) = state.commit.as_ref().and_then(|commit| self.known(commit, name)) {
            return Ok(known);
        }
        if self.offline.is_some() || state.outage.is_some() {
            return Ok(None);
        }
        let mut answer = self.ask(&state, name);
        if matches!(answer, Err(_) | Ok(Answer::Absent { commit: None }))
            && let Some(known) = self.fall_back(&mut state, name, answer.as_ref().err())
        {
            return Ok(known);
        }
        if let Err(failure) = answer {
            let has_model = state.commit.as_ref().is_some_and(|own| self.cache.has_weights(own));
            // The other names are of optional files, which a whole download need not have noted.
            let is_optional = has_model && !state.has_answered && !name.ends_with(".gguf");
            answer = self.ask_again(&state, name, failure, is_optional);
            if is_optional && let Err(failure) = &answer {
                state.outage = Some(failure.clone());
                return Ok(None);
            }
        }
        let found = answer.map_err(Error::from).and_then(|answer| {
            state.has_answered = true;
            self.follow(&mut state, name, answer)
        });
        found.map_err(about(format_args!("cannot download {name}")))
    }

    /// Why a file that was not found might exist all the same.
    pub fn doubt(&self) -> Option<String> {
        match self.offline {
            Some(variable) => Some(format!("{variable} is set")),
            None => self.state().outage.as_ref().map(Failure::to_string),
        }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The result of [`file`](Self::file), if the cache can tell it.
    fn known(&self, commit: &str, name: &str) -> Option<Option<PathBuf>> {
        match self.cache.file(commit, name) {
            None if !self.cache.is_absent(commit, name) => None,
            found => Some(found),
        }
    }

    /// Settles on the commit that the revision last stood for, if the cache knows `name` there.
    fn fall_back(
        &self,
        state: &mut State,
        name: &str,
        failure: Option<&Failure>,
    ) -> Option<Option<PathBuf>> {
        if state.commit.is_some() {
            return None;
        }
        let commit = self.cache.commit_of(&self.revision)?;
        let known = self.known(&commit, name)?;
        // Each further question would take as long.
        let timed_out = failure.is_some_and(|failure| failure.cause == Cause::TimedOut);
        if timed_out && self.cache.has_weights(&commit) {
            state.outage = failure.cloned();
        }
        state.commit = Some(commit);
        Some(known)
    }

    fn ask(&self, state: &State, name: &str) -> Result<Answer, Failure> {
        self.remote.describe(state.commit.as_ref().unwrap_or(&self.revision), name)
    }

    fn ask_again(
        &self,
        state: &State,
        name: &str,
        mut failure: Failure,
        is_optional: bool,
    ) -> Result<Answer, Failure> {
        if is_optional && !matches!(failure.cause, Cause::Limited(pause) if pause <= BRIEF_PAUSE) {
            return Err(failure);
        }
        let mut backoff = Backoff::default();
        loop {
            backoff.wait(failure)?;
            match self.ask(state, name) {
                Err(next) if !is_optional => failure = next,
                answer => return answer,
            }
        }
    }

    /// Brings the cache into line with an answer.
    fn follow(&self, state: &mut State, name: &str, answer: Answer) -> Result<Option<PathBuf>> {
        let (commit, path) = match answer {
            Answer::Absent { commit: None } => return Ok(None),
            Answer::Absent { commit: Some(commit) } => {
                self.cache.note_absent(&commit, name);
                (commit, None)
            }
            Answer::File(found) => {
                // Files of two commits need not make one model.
                let commit = state.commit.as_ref().unwrap_or(&found.commit);
                if *commit != found.commit {
                    bail!(Io, "the hub offers the commit {}, in place of {commit}", found.commit);
                }
                let report =
                    |done, total| (self.listener)(DownloadProgress { file: name, done, total });
                let path = match self.cache.file(commit, name) {
                    Some(path) => path,
                    None => self.cache.add(commit, name, &found.etag, |file| {
                        Ok(self.remote.download(name, &found, file, &report)?)
                    })?,
                };
                (found.commit, Some(path))
            }
        };
        self.cache.point(&self.revision, state.commit.get_or_insert(commit));
        Ok(path)
    }

    fn absence(&self, file: &str) -> Error {
        let why = match self.doubt() {
            Some(doubt) => format!("{file} is not in the cache, and {doubt}"),
            None => format!("there is no such model, or it has no {file}"),
        };
        Error::new(ErrorKind::Io, why)
    }
}
