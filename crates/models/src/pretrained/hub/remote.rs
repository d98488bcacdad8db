//! The hub's HTTP protocol. `HEAD /OWNER/MODEL/resolve/REVISION/NAME` describes a file in its
//! headers, and `GET` gives its bytes, by a redirect to other hosts if it is large.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::time::Duration;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use sha2::{Digest, Sha256};
use ureq::http::{Method, Request, Response, StatusCode, Uri};
use ureq::{Agent, Body};

use super::cache::is_file_name;
use super::retry::{Backoff, Cause, Failure, header};
use super::settings::Settings;

const MAX_REDIRECTS: usize = 20;
/// The most bytes between two reports of progress.
const CHUNK: usize = 1 << 18;
const ESCAPED_IN_REVISIONS: &AsciiSet =
    &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
const ESCAPED_IN_PATHS: &AsciiSet = &ESCAPED_IN_REVISIONS.remove(b'/');

pub(super) struct Remote {
    /// An error waits for the first request, since the cache may do without one.
    agent: Result<Agent, Failure>,
    /// The repository's address.
    base: String,
    token: Option<String>,
    etag_timeout: Duration,
}

/// What the hub says of a name.
pub(super) enum Answer {
    File(Description),
    /// The commit is there if the hub itself said so, and not a mirror that lacks the file.
    Absent {
        commit: Option<String>,
    },
}

pub(super) struct Description {
    pub commit: String,
    pub etag: String,
    size: Option<u64>,
    /// The hub gives it for the files that it keeps outside Git, as it does all weights.
    sha256: Option<String>,
}

impl Remote {
    pub fn new(settings: &Settings, repository: &str) -> Self {
        let stall = Some(settings.download_timeout);
        let config = Agent::config_builder()
            .user_agent(concat!("rushlight/", env!("CARGO_PKG_VERSION")))
            .accept_encoding("identity")
            .http_status_as_error(false)
            .max_redirects(0)
            .timeout_resolve(stall)
            .timeout_connect(stall)
            .timeout_per_read(stall)
            .timeout_per_write(stall);
        let tls = rushlight_https::tls().map_err(|why| Failure::new(Cause::Lasting, why));
        Self {
            agent: tls.map(|tls| config.tls_config(tls).build().new_agent()),
            base: format!("{}/{repository}", settings.endpoint),
            token: settings.token.clone(),
            etag_timeout: settings.etag_timeout,
        }
    }

    /// Asks once.
    pub fn describe(&self, revision: &str, name: &str) -> Result<Answer, Failure> {
        let response = self.request(Method::HEAD, revision, name, 0)?;
        let word = |name: &str| {
            let value = header(&response, name)?.trim_start_matches("W/").trim_matches('"');
            is_file_name(value).then(|| value.to_owned())
        };
        let status = response.status();
        let commit = word("x-repo-commit");
        if status == StatusCode::NOT_FOUND {
            if header(&response, "x-error-code") == Some("RevisionNotFound") {
                let why = format!("the model has no revision {revision:?}");
                return Err(Failure::new(Cause::Lasting, why));
            }
            return Ok(Answer::Absent { commit });
        }
        if !status.is_success() && !status.is_redirection() {
            return Err(Failure::of_status(&response));
        }
        let linked = word("x-linked-etag");
        let (Some(commit), Some(etag)) = (commit, linked.clone().or_else(|| word("etag"))) else {
            let why = "the answer has no commit or no ETag, so it is not a hub's; \
                       check HF_ENDPOINT and any proxy";
            return Err(Failure::new(Cause::Lasting, why));
        };
        let mut size = header(&response, "x-linked-size");
        if status.is_success() {
            size = size.or_else(|| header(&response, "content-length"));
        }
        let size = size.and_then(|size| size.parse().ok());
        let sha256 = linked.filter(|etag| is_hash(etag, 64));
        Ok(Answer::File(Description { commit, etag, size, sha256 }))
    }

    /// Completes `file`, which holds the start of the bytes or nothing. What has arrived stays
    /// there after a failure, unless it is known to be wrong.
    pub fn download(
        &self,
        name: &str,
        description: &Description,
        file: &mut File,
        progress: &dyn Fn(u64, u64),
    ) -> Result<(), Failure> {
        let mut backoff = Backoff::default();
        let mut furthest = file.metadata()?.len();
        let mut was_damaged = false;
        loop {
            match self.download_rest(name, description, file, progress) {
                Ok(()) if description.matches(file)? => return Ok(()),
                Ok(()) => {
                    file.set_len(0)?;
                    if was_damaged {
                        let why = "what arrives does not have the SHA-256 that the hub gives";
                        return Err(Failure::new(Cause::Lasting, why));
                    }
                    was_damaged = true;
                    furthest = 0;
                }
                Err(failure) => {
                    // A poor line may drop any number of times, as long as it gets further.
                    let reached = file.metadata()?.len();
                    if reached > furthest {
                        backoff = Backoff::default();
                        furthest = reached;
                    }
                    backoff.wait(failure)?;
                }
            }
        }
    }

    fn download_rest(
        &self,
        name: &str,
        description: &Description,
        file: &mut File,
        progress: &dyn Fn(u64, u64),
    ) -> Result<(), Failure> {
        let mut done = file.metadata()?.len();
        match description.size {
            Some(size) if done == size => return Ok(()),
            Some(size) if done < size => {}
            _ => done = 0,
        }
        let response = self.request(Method::GET, &description.commit, name, done)?;
        let range = header(&response, "content-range").unwrap_or_default();
        match response.status() {
            // A server may ignore the range.
            StatusCode::OK => done = 0,
            StatusCode::PARTIAL_CONTENT if range.starts_with(&format!("bytes {done}-")) => {}
            StatusCode::PARTIAL_CONTENT | StatusCode::RANGE_NOT_SATISFIABLE => {
                file.set_len(0)?;
                return Err(Failure::new(Cause::Passing, "the hub sends another range of bytes"));
            }
            _ => return Err(Failure::of_status(&response)),
        }
        // Or an error page would become the start of the file.
        if let Some((size, coming)) = description.size.zip(response.body().content_length())
            && response.status() == StatusCode::OK
            && coming != size
        {
            let why = format!("the hub sends {coming} bytes, of {size}");
            return Err(Failure::new(Cause::Passing, why));
        }
        file.set_len(done)?;
        file.seek(SeekFrom::Start(done))?;

        let mut body = response.into_body().into_reader();
        let mut chunk = vec![0; CHUNK];
        loop {
            progress(done, description.size.unwrap_or(0));
            let count = body.read(&mut chunk).map_err(|why| Failure::of_transport(why.into()))?;
            done += count as u64;
            match description.size {
                Some(size) if done > size => {
                    file.set_len(0)?;
                    let why = format!("more than its {size} bytes arrived");
                    return Err(Failure::new(Cause::Lasting, why));
                }
                Some(size) if count == 0 && done < size => {
                    // With no digest to check, this might be some other page.
                    if description.sha256.is_none() {
                        file.set_len(0)?;
                    }
                    let why = format!("{done} bytes arrived, of {size}");
                    return Err(Failure::new(Cause::Passing, why));
                }
                _ if count == 0 => return Ok(()),
                _ => file.write_all(&chunk[..count])?,
            }
        }
    }

    /// Follows redirects, but for one that answers a `HEAD` by describing the file. Only the hub's
    /// own scheme, host and port get the token.
    fn request(
        &self,
        method: Method,
        revision: &str,
        name: &str,
        first_byte: u64,
    ) -> Result<Response<Body>, Failure> {
        let agent = self.agent.as_ref().map_err(Failure::clone)?;
        let revision = utf8_percent_encode(revision, ESCAPED_IN_REVISIONS);
        let name = utf8_percent_encode(name, ESCAPED_IN_PATHS);
        let hub = address(&format!("{}/resolve/{revision}/{name}", self.base))?;
        let mut uri = hub.clone();
        let is_head = method == Method::HEAD;
        for _ in 0..=MAX_REDIRECTS {
            let mut request = Request::builder().method(method.clone()).uri(&uri);
            if let Some(token) = &self.token
                && is_same_origin(&uri, &hub)
            {
                request = request.header("authorization", format!("Bearer {token}"));
            }
            if first_byte > 0 {
                request = request.header("range", format!("bytes={first_byte}-"));
            }
            let Ok(mut request) = request.body(()) else {
                return Err(Failure::new(Cause::Lasting, "the token is not one line of text"));
            };
            if is_head {
                let config = agent.configure_request(request);
                let timeout = Some(self.etag_timeout);
                request = config.timeout_global(timeout).timeout_per_read(timeout).build();
            }
            let response = agent.run(request).map_err(Failure::of_transport)?;
            if !response.status().is_redirection() {
                return Ok(response);
            }
            let Some(location) = header(&response, "location") else { return Ok(response) };
            uri = redirected(&uri, location)?;
            let has = |name: &str| response.headers().contains_key(name);
            // Other hosts know nothing of commits.
            let leaves = has("x-repo-commit") && !is_same_origin(&uri, &hub);
            if is_head && (has("x-linked-etag") || leaves) {
                return Ok(response);
            }
        }
        Err(Failure::new(Cause::Lasting, format_args!("over {MAX_REDIRECTS} redirects")))
    }
}

impl Description {
    fn matches(&self, file: &mut File) -> io::Result<bool> {
        let Some(expected) = &self.sha256 else { return Ok(true) };
        let mut hasher = Sha256::new();
        file.rewind()?;
        io::copy(&mut io::BufReader::with_capacity(CHUNK, file), &mut hasher)?;
        Ok(format!("{:x}", hasher.finalize()).eq_ignore_ascii_case(expected))
    }
}

pub(super) fn is_hash(word: &str, digits: usize) -> bool {
    word.len() == digits && word.bytes().all(|byte| byte.is_ascii_hexdigit())
}

fn is_same_origin(one: &Uri, other: &Uri) -> bool {
    one.scheme() == other.scheme() && one.authority() == other.authority()
}

/// The error leaves the text out, since an address may hold a password or a signature.
fn address(text: &str) -> Result<Uri, Failure> {
    match text.parse::<Uri>() {
        Ok(uri) if matches!(uri.scheme_str(), Some("http" | "https")) => Ok(uri),
        _ => Err(Failure::new(Cause::Lasting, "HF_ENDPOINT or a redirect is not an HTTP address")),
    }
}

fn redirected(from: &Uri, location: &str) -> Result<Uri, Failure> {
    let scheme = from.scheme_str().unwrap_or_default();
    let host = from.authority().map(|authority| authority.as_str()).unwrap_or_default();
    let folder = from.path().rsplit_once('/').unwrap_or_default().0;
    let to = address(&match location.split('/').next().unwrap_or_default() {
        first if first.ends_with(':') => location.to_owned(),
        "" if location.starts_with("//") => format!("{scheme}:{location}"),
        "" => format!("{scheme}://{host}{location}"),
        _ => format!("{scheme}://{host}{folder}/{location}"),
    })?;
    if scheme == "https" && to.scheme_str() != Some("https") {
        return Err(Failure::new(Cause::Lasting, "a redirect leads from HTTPS to plain HTTP"));
    }
    Ok(to)
}
