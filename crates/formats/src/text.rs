//! Text files. The same text gives the same characters, whichever system saved it.

use std::borrow::Cow;
use std::path::Path;

use unicode_normalization::{UnicodeNormalization, is_nfc};

use crate::error::refuse;
use crate::{Result, read_file};

/// Reads a text file, as [`decode`] does.
pub fn read(path: &Path) -> Result<String> {
    decode(&read_file(path)?).map(Cow::into_owned).map_err(|error| error.in_file(path))
}

/// Decodes UTF-8, or UTF-16 with a byte-order mark, and [`normalize`]s it.
pub fn decode(bytes: &[u8]) -> Result<Cow<'_, str>> {
    let (text, _, malformed) = encoding_rs::UTF_8.decode(bytes);
    if let Some(at) = if malformed { text.find('\u{fffd}') } else { text.find('\0') } {
        let line = normalize(&text[..at]).matches('\n').count() + 1;
        let fault = if malformed { "bytes that are not UTF-8" } else { "a NUL character" };
        refuse!("line {line} has {fault}; save the file as plain text in UTF-8");
    }
    Ok(normalize(text))
}

/// Ends lines with `\n` and composes accents (NFC). A prompt needs this to match a file's text.
pub fn normalize<'a>(text: impl Into<Cow<'a, str>>) -> Cow<'a, str> {
    let mut text = text.into();
    if text.contains('\r') {
        text = text.replace("\r\n", "\n").replace('\r', "\n").into();
    }
    if !text.is_ascii() && !is_nfc(&text) {
        text = text.nfc().collect();
    }
    text
}
