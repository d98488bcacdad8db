//! IDX, the format of MNIST: two zeros, a type, a rank, the sizes, then big-endian elements.

use std::io::Read;

use flate2::read::MultiGzDecoder;
use rushlight_kernel::Layout;

use crate::cursor::Cursor;
use crate::entry::{StoredBytes, checked_shape};
use crate::error::refuse;
use crate::region::Region;
use crate::{Archive, Element, Entry, Error, Format, Result};

struct Header {
    element: Element,
    layout: Layout,
    data_start: u64,
    file_len: u64,
}

fn header(bytes: &Region) -> Result<Header> {
    let mut cursor = Cursor::new(bytes);
    cursor.big_endian = true;
    let element = Element::named(match cursor.unsigned(3)? {
        0x08 => "u8",
        0x09 => "i8",
        0x0b => "i16",
        0x0c => "i32",
        0x0d => "f32",
        0x0e => "f64",
        other => refuse!("not an IDX file: {other:#08x} is not one of its element types"),
    });
    let sizes = (0..cursor.unsigned(1)?).map(|_| cursor.unsigned(4)).collect::<Result<Vec<_>>>()?;
    let layout = Layout::contiguous(&checked_shape(&sizes)?);
    let data_start = cursor.position as u64;
    let file_len = data_start + (layout.numel() * element.block().1) as u64;
    Ok(Header { element, layout, data_start, file_len })
}

pub(crate) fn parse(bytes: &Region, name: &str) -> Result<Archive> {
    let Header { element, layout, data_start, file_len } = header(bytes)?;
    if bytes.len() as u64 > file_len {
        refuse!("stray bytes follow the {element} {:?} that the header describes", layout.shape);
    }
    let data = StoredBytes::Plain(bytes.skip(data_start)?);
    let needs_swap = element.block().1 > 1;
    let mut archive = Archive::new(Format::Idx);
    archive.add(name, |name| Entry::new(name, element, layout, data, needs_swap))?;
    Ok(archive)
}

/// Unpacks no more than the header describes, into a buffer that grows as real data arrives.
pub(crate) fn parse_gzipped(bytes: &Region, name: &str) -> Result<Archive> {
    let mut decoder = MultiGzDecoder::new(bytes.reader());
    let mut unpack_to = |len: u64, plain: &mut Vec<u8>| {
        let read = (&mut decoder).take(len.saturating_sub(plain.len() as u64)).read_to_end(plain);
        read.map_err(|error| Error::unpacking("gzip data", error))
    };
    let mut plain = Vec::new();
    unpack_to(4 + 4 * 255, &mut plain)?;
    // Asking for one byte more reaches the checksum, or else shows stray bytes.
    unpack_to(header(&Region::held(plain.clone()))?.file_len + 1, &mut plain)?;
    parse(&Region::held(plain), name)
}
