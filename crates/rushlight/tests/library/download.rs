//! Downloads, from a server on this machine.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::{fs, thread};

use rushlight::data::Download;
use rushlight::prelude::*;

use crate::assert_refused;

#[test]
fn a_download_is_checked_cached_and_repaired() -> Result<()> {
    let server = TcpListener::bind("127.0.0.1:0")?;
    let address = format!("http://{}/", server.local_addr()?);
    let replies = [("404 Not Found", ""), ("200 OK", "abd"), ("200 OK", "abc"), ("200 OK", "abc")];
    let served = thread::spawn(move || {
        for (status, body) in replies {
            let (mut client, _) = server.accept().unwrap();
            BufReader::new(&client).lines().find(|line| line.as_ref().unwrap().is_empty());
            write!(client, "HTTP/1.1 {status}\r\nContent-Length: {}\r\n\r\n{body}", body.len())
                .unwrap();
        }
    });
    let cache = tempfile::tempdir()?;
    let download = Download::new("set", &address).cache(cache.path());
    let download = download.file("a", "900150983cd24fb0d6963f7d28e17f72");
    let file = cache.path().join("set/a");
    assert_refused(download.fetch(), "404");
    assert_refused(download.fetch(), "has the checksum");
    assert!(!file.exists());
    download.fetch()?;
    download.fetch()?;
    fs::write(&file, "ab")?;
    download.fetch()?;
    served.join().unwrap();
    assert_eq!(fs::read(download.fetch()?.join("a"))?, b"abc");
    Ok(())
}
