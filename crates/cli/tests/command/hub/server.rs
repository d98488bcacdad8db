//! A stand-in for the hub and for its store of large files, each on a port of this machine.

use std::io::{self, BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::{fs, thread};

use sha2::{Digest, Sha256};

pub const WEIGHTS: &str = "model.safetensors";

#[derive(Clone, Debug)]
pub struct Request {
    pub is_get: bool,
    pub to_store: bool,
    pub path: String,
    pub first_byte: usize,
    pub authorization: Option<String>,
}

/// What becomes of a request.
#[derive(Clone, Copy, PartialEq)]
pub enum Fault {
    None,
    /// A status, and any headers.
    Status(u16, &'static str),
    NeverAnswers,
    /// Half of what is left is sent.
    CutOff,
    Stalls,
    /// As `CutOff`, with a length that fits.
    EndsCleanly,
    IgnoresRange,
    Damaged,
}

type Script = Arc<dyn Fn(&Request, usize) -> Fault + Send + Sync>;

struct Shared {
    folder: PathBuf,
    store: String,
    commit: String,
    script: Script,
    log: Vec<Request>,
}

/// Serves a folder as `owner/model`, to which `model` redirects.
pub struct Hub {
    pub endpoint: String,
    shared: Arc<Mutex<Shared>>,
}

impl Hub {
    pub fn serve(folder: PathBuf) -> Self {
        let listeners = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
        let [endpoint, store] =
            listeners.each_ref().map(|port| format!("http://{}", port.local_addr().unwrap()));
        let script = Arc::new(|_: &Request, _| Fault::None);
        let shared = Shared { folder, store, commit: "a".repeat(40), script, log: Vec::new() };
        let shared = Arc::new(Mutex::new(shared));
        for (listener, to_store) in listeners.into_iter().zip([false, true]) {
            let shared = shared.clone();
            thread::spawn(move || {
                for stream in listener.incoming().flatten() {
                    let shared = shared.clone();
                    thread::spawn(move || answer(stream, to_store, &shared));
                }
            });
        }
        Self { endpoint, shared }
    }

    /// Starts a new log. The script also gets the number of earlier requests of the same kind.
    pub fn script(&self, script: impl Fn(&Request, usize) -> Fault + Send + Sync + 'static) {
        let mut shared = self.shared.lock().unwrap();
        shared.script = Arc::new(script);
        shared.log.clear();
    }

    /// The faults of the store's first answers. The last one repeats.
    pub fn store_answers(&self, faults: &'static [Fault]) {
        self.script(|request, earlier| {
            if request.to_store { faults[earlier.min(faults.len() - 1)] } else { Fault::None }
        });
    }

    pub fn move_to(&self, commit: &str) {
        self.shared.lock().unwrap().commit = commit.into();
    }

    pub fn log(&self) -> Vec<Request> {
        self.shared.lock().unwrap().log.clone()
    }

    /// Where each download of the weights started.
    pub fn starts(&self) -> Vec<usize> {
        self.log().iter().filter(|request| request.to_store).map(|get| get.first_byte).collect()
    }
}

fn read_request(stream: &TcpStream, to_store: bool) -> Option<Request> {
    let lines = BufReader::new(stream).lines().map_while(Result::ok);
    let lines: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
    let header = |name: &str| lines.iter().find_map(|line| line.strip_prefix(name));
    let range = header("range: bytes=").map(|range| range.trim_end_matches('-').parse().unwrap());
    Some(Request {
        is_get: lines.first()?.starts_with("GET"),
        to_store,
        path: lines[0].split(' ').nth(1)?.into(),
        first_byte: range.unwrap_or(0),
        authorization: header("authorization: ").map(String::from),
    })
}

fn answer(mut stream: TcpStream, to_store: bool, shared: &Mutex<Shared>) -> io::Result<()> {
    let Some(request) = read_request(&stream, to_store) else { return Ok(()) };
    let mut state = shared.lock().unwrap();
    let earlier = state.log.iter().filter(|other| other.to_store == to_store).count();
    state.log.push(request.clone());
    let (script, commit) = (state.script.clone(), state.commit.clone());
    let (folder, store) = (state.folder.clone(), state.store.clone());
    drop(state);

    let mut head = |status: u16, length: usize, headers: &str| {
        let common = format!("connection: close\r\ncontent-length: {length}\r\n");
        stream.write_all(format!("HTTP/1.1 {status} -\r\n{common}{headers}\r\n").as_bytes())
    };
    let fault = script(&request, earlier);
    match fault {
        Fault::Status(status, headers) => return head(status, 0, headers),
        Fault::NeverAnswers => return io::copy(&mut stream, &mut io::sink()).map(drop),
        _ => {}
    }
    if request.path.starts_with("/model/") {
        return head(307, 0, &format!("location: /owner{}\r\n", request.path));
    }
    let Some(rest) = request.path.strip_prefix("/owner/model/resolve/") else {
        return head(404, 0, "x-error-code: RepoNotFound\r\n");
    };
    let (revision, name) = rest.split_once('/').unwrap();
    if !["main", "refs%2Fpr%2F1", &commit].contains(&revision) {
        return head(404, 0, "x-error-code: RevisionNotFound\r\n");
    }
    let mut headers = format!("x-repo-commit: {commit}\r\n");
    let Ok(mut body) = fs::read(folder.join(name)) else {
        return head(404, 0, &format!("{headers}x-error-code: EntryNotFound\r\n"));
    };
    let (hash, size) = (format!("{:x}", Sha256::digest(&body)), body.len());
    if name == WEIGHTS && !to_store {
        headers += &format!("x-linked-etag: \"{hash}\"\r\nx-linked-size: {size}\r\n");
        return head(302, 0, &format!("{headers}location: {store}{}\r\n", request.path));
    }
    headers += &format!("etag: W/\"{}\"\r\n", &hash[..40]);
    let start = if fault == Fault::IgnoresRange { 0 } else { request.first_byte };
    if start > 0 {
        headers += &format!("content-range: bytes {start}-{}/{size}\r\n", size - 1);
    }
    let is_short = matches!(fault, Fault::CutOff | Fault::Stalls | Fault::EndsCleanly);
    let end = if is_short { (start + size) / 2 } else { size };
    let promised = if fault == Fault::EndsCleanly { end } else { size };
    head(if start > 0 { 206 } else { 200 }, promised - start, &headers)?;
    if fault == Fault::Damaged {
        body[size - 1] ^= 1;
    }
    if request.is_get {
        stream.write_all(&body[start..end])?;
    }
    if fault == Fault::Stalls {
        io::copy(&mut stream, &mut io::sink())?;
    }
    Ok(())
}
