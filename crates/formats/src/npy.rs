//! NumPy's `.npy`, a Python literal and then the elements, and `.npz`, a zip of those.

use std::io::Write;

use rushlight_kernel::{DType, Layout};

use crate::cursor::Cursor;
use crate::entry::{StoredBytes, checked_shape};
use crate::error::{quoted, refuse};
use crate::region::Region;
use crate::zipped::Member;
use crate::{Archive, Element, Entry, Error, Format, Result};

const MAGIC: &[u8] = b"\x93NUMPY";
/// The longest header. NumPy's own limit is 10,000 bytes.
const MAX_HEADER: u64 = 1 << 14;

/// Starts a file of one array, whose row-major, little-endian bytes must follow.
pub fn write_header(out: &mut dyn Write, dtype: DType, shape: &[usize]) -> Result<()> {
    let code = match dtype {
        DType::Bool => "|b1",
        DType::U8 => "|u1",
        DType::I32 => "<i4",
        DType::I64 => "<i8",
        DType::F16 => "<f2",
        DType::F32 => "<f4",
        DType::F64 => "<f8",
        other => refuse!(
            Unsupported,
            "NumPy has no {other}; convert the tensor to f32, or save safetensors"
        ),
    };
    checked_shape(&shape.iter().map(|&size| size as u64).collect::<Vec<_>>())?;
    let sizes = match shape {
        [only] => format!("{only},"),
        _ => shape.iter().map(usize::to_string).collect::<Vec<_>>().join(", "),
    };
    let literal = format!("{{'descr': '{code}', 'fortran_order': False, 'shape': ({sizes}), }}");
    // Spaces and a newline bring the data to a multiple of 64 bytes.
    let width = (literal.len() + 11).next_multiple_of(64) - 11;
    out.write_all(&[MAGIC, &[1, 0], &(width as u16 + 1).to_le_bytes()].concat())?;
    Ok(writeln!(out, "{literal:width$}")?)
}

pub(crate) fn parse(bytes: &Region, name: &str) -> Result<Archive> {
    let mut archive = Archive::new(Format::Npy);
    archive
        .add(name, |name| entry(name, bytes, |skip| bytes.skip(skip).map(StoredBytes::Plain)))?;
    Ok(archive)
}

pub(crate) fn parse_zip(members: &[Member]) -> Result<Archive> {
    let mut archive = Archive::new(Format::Npz);
    for member in members.iter().filter(|member| !member.name.ends_with('/')) {
        let Some(name) = member.name.strip_suffix(".npy") else {
            refuse!("this zip is neither .npz nor PyTorch's: it holds {}", quoted(&member.name));
        };
        archive.add(name, |name| {
            let source = |skip| Ok(StoredBytes::Zipped { member: member.clone(), skip });
            entry(name, &Region::held(member.head(12 + MAX_HEADER)?), source)
        })?;
    }
    Ok(archive)
}

/// Describes the array whose file starts with `head`. `data` skips the header, given its size.
fn entry(name: String, head: &Region, data: impl Fn(u64) -> Result<StoredBytes>) -> Result<Entry> {
    let mut cursor = Cursor::new(head);
    if cursor.take(6)? != MAGIC {
        refuse!("it does not start as a .npy file does");
    }
    let len = match cursor.take(2)?[0] {
        1 => cursor.unsigned(2)?,
        2 | 3 => cursor.unsigned(4)?,
        other => refuse!(Unsupported, ".npy version {other} is not supported, only 1 to 3"),
    };
    if len > MAX_HEADER {
        refuse!("the header's size is given as {len} bytes, and the limit is {MAX_HEADER}");
    }
    let literal = String::from_utf8_lossy(cursor.take(len)?).into_owned();
    let damaged = |key| Error::new(format!("no valid `{key}` in the header {}", quoted(&literal)));
    let field = |key| value_of(&literal, key).ok_or_else(|| damaged(key));

    let code = field("descr")?.trim_matches(['\'', '"']);
    let sizes = field("shape")?.strip_prefix('(').and_then(|sizes| sizes.strip_suffix(')'));
    let shape = checked_shape(&sizes.and_then(parse_sizes).ok_or_else(|| damaged("shape"))?)?;
    let layout = match field("fortran_order")? {
        "False" => Layout::contiguous(&shape),
        "True" => Layout::dense(&shape, (0..shape.len()).rev()),
        _ => return Err(damaged("fortran_order")),
    };
    Entry::new(name, element(code), layout, data(cursor.position as u64)?, code.starts_with('>'))
}

/// The text of one value in a dictionary literal.
fn value_of<'a>(literal: &'a str, key: &str) -> Option<&'a str> {
    let mut depth = 0;
    let mut pairs = literal.trim().strip_prefix('{')?.strip_suffix('}')?.split(|character| {
        depth += i32::from("([".contains(character)) - i32::from(")]".contains(character));
        character == ',' && depth == 0
    });
    pairs.find_map(|pair| {
        let (name, value) = pair.split_once(':')?;
        (name.trim().trim_matches(['\'', '"']) == key).then(|| value.trim())
    })
}

fn parse_sizes(list: &str) -> Option<Vec<u64>> {
    // Python 2 wrote an `L` after each.
    list.trim().split_terminator(',').map(|n| n.trim().trim_end_matches('L').parse().ok()).collect()
}

fn element(code: &str) -> Element {
    let mut characters = code.trim_start_matches(['<', '>', '|', '=']).chars();
    let kind = characters.next();
    let bits = characters.as_str().parse().map(|n: u16| 8 * u32::from(n));
    Element::named(&match (kind, bits) {
        (Some('b'), Ok(8)) => "bool".into(),
        (Some(kind @ ('i' | 'u' | 'f')), Ok(bits)) => format!("{kind}{bits}"),
        (Some('c'), Ok(bits)) => format!("complex{bits}"),
        (Some('O'), _) => "object".into(),
        (Some('U' | 'S'), _) => "string".into(),
        (Some('M' | 'm'), _) => "datetime".into(),
        (Some('['), _) => "structured".into(),
        _ => format!("numpy:{code}"),
    })
}
