//! What the fuzz targets share. Each puts its format's first bytes in front of the input, so that
//! the fuzzer spends its time in that one parser.

use rushlight_formats::Archive;

/// Opens a file and reads all of it.
pub fn exercise(parts: &[&[u8]]) {
    let Ok(archive) = Archive::from_bytes(parts.concat()) else { return };
    archive.metadata().values().for_each(|value| drop(value.to_string()));
    // Strides may repeat a few values millions of times, which is valid but slow.
    for entry in archive.entries().iter().filter(|entry| entry.stored_len() < 1 << 16) {
        if let Ok((dtype, bytes)) = entry.read() {
            assert_eq!(bytes.len(), entry.shape().iter().product::<usize>() * dtype.size());
        }
    }
}
