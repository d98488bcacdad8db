//! Downloads, from a stand-in for the hub on this machine.

use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::path::Path;
use std::sync::{Arc, Mutex};

use super::generate::desk_with_model;
use super::*;

/// What happens to the weights on their way.
#[derive(Clone, Copy, PartialEq)]
enum Fault {
    None,
    CutOff,
    /// Half arrives, with nothing to show that more should have.
    EndsCleanly,
    Stalls,
    Forbidden,
}

/// Serves `folder` as `owner/model`.
fn answer(mut stream: TcpStream, folder: &Path, fault: Fault) -> std::io::Result<()> {
    let lines = BufReader::new(&stream).lines().map_while(Result::ok);
    let request: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
    let Some((method, rest)) = request.first().and_then(|line| line.split_once(' ')) else {
        return Ok(());
    };
    let path = rest.split(' ').next().and_then(|path| path.strip_prefix("/owner/model/resolve/"));
    let name = path.and_then(|path| path.split_once('/')).map_or("absent", |(_, name)| name);
    let fault = if name == "model.safetensors" { fault } else { Fault::None };
    let (status, body) = match fs::read(folder.join(name)) {
        _ if fault == Fault::Forbidden => (403, Vec::new()),
        Ok(body) => (200, body),
        Err(_) => (404, Vec::new()),
    };
    let sent = if fault == Fault::None { body.len() } else { body.len() / 2 };
    let promised = if fault == Fault::EndsCleanly && method == "GET" { sent } else { body.len() };
    let commit = "0123456789".repeat(4);
    write!(stream, "HTTP/1.1 {status} -\r\nconnection: close\r\ncontent-length: {promised}\r\n")?;
    write!(stream, "etag: \"{name}\"\r\nx-repo-commit: {commit}\r\n\r\n")?;
    if method == "GET" {
        stream.write_all(&body[..sent])?;
        if fault == Fault::Stalls {
            std::io::copy(&mut stream, &mut std::io::sink())?;
        }
    }
    Ok(())
}

#[test]
fn a_failed_download_is_named_and_leaves_nothing_that_a_later_one_trusts() {
    let ((desk, _), fault) = (desk_with_model(), Arc::new(Mutex::new(Fault::None)));
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let endpoint = format!("http://{}", listener.local_addr().unwrap());
    let (folder, shared) = (desk.0.path().join("model"), fault.clone());
    std::thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            let fault = *shared.lock().unwrap();
            _ = answer(stream, &folder, fault);
        }
    });
    let run = |name: &str, offline: &str| {
        let mut command = desk.command(&format!("generate {name} --prompt ab --max-tokens 5"));
        let output = command
            .envs([("HF_ENDPOINT", &*endpoint), ("NO_PROXY", "127.0.0.1"), ("HF_TOKEN", "none")])
            .envs([
                ("HF_HUB_CACHE", "cache"),
                ("HF_HUB_OFFLINE", offline),
                ("HF_HUB_DOWNLOAD_TIMEOUT", "2"),
            ])
            .output()
            .unwrap();
        (output.status.code(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
    };
    let fails = |name, offline, cause: &str| {
        let (status, message) = run(name, offline);
        assert!(status == Some(1) && message.contains(cause), "expected {cause:?} in: {message}");
    };

    fails("owner/model", "1", "not in the cache, and HF_HUB_OFFLINE is set");
    fails("owner/other", "0", "there is no such model");
    let snapshot =
        desk.0.path().join("cache/models--owner--model/snapshots").join("0123456789".repeat(4));
    for (now, cause) in [
        (Fault::CutOff, "cannot download model.safetensors: "),
        (Fault::EndsCleanly, "bytes arrived, of"),
        (Fault::Stalls, "timed out"),
        (Fault::Forbidden, "needs an HF_TOKEN"),
    ] {
        *fault.lock().unwrap() = now;
        fails("owner/model", "0", cause);
        assert!(
            snapshot.join("config.json").exists() && !snapshot.join("model.safetensors").exists()
        );
    }

    *fault.lock().unwrap() = Fault::None;
    let expected = run("model", "0");
    assert_eq!(expected.0, Some(0));
    assert_eq!(run("owner/model", "0"), expected);
    *fault.lock().unwrap() = Fault::Forbidden;
    assert_eq!(run("owner/model", "1"), expected);
}
