//! safetensors: the length of a JSON header, the header, then each tensor's packed elements.
//!
//! The format's own crate is not used. It would bring a dozen more crates into every build, and
//! it writes metadata in hash order, whereas the same run must give the same bytes.

use std::collections::{BTreeMap, HashSet};
use std::io::{self, Write};

use rushlight_kernel::Layout;
use serde_json::{Map, Value as Json};

use crate::cursor::Cursor;
use crate::entry::{StoredBytes, checked_shape};
use crate::error::{quoted, refuse};
use crate::region::Region;
use crate::{Archive, Element, Entry, Error, Format, Result, Value};

const MAX_HEADER: usize = 100_000_000;
const METADATA: &str = "__metadata__";

/// What the header says of a tensor that is about to be written.
#[derive(Clone, Debug)]
pub struct Description {
    /// Its name.
    pub name: String,
    /// The type of its elements, which is not quantised.
    pub element: Element,
    /// Its shape.
    pub shape: Vec<usize>,
}

/// Writes a file, calling `fill(i, out)` to write the row-major, little-endian bytes of
/// `tensors[i]` when their turn comes. The result does not depend on the order of `tensors`.
pub fn write<E: From<Error>>(
    out: &mut dyn Write,
    tensors: &[Description],
    metadata: &BTreeMap<String, String>,
    mut fill: impl FnMut(usize, &mut dyn Write) -> Result<(), E>,
) -> Result<(), E> {
    for (index, len) in write_header(out, tensors, metadata)? {
        let mut counted = Counted { out, bytes: 0 };
        fill(index, &mut counted)?;
        let name = &tensors[index].name;
        let found = counted.bytes;
        if found != len {
            refuse!("tensor {} has {found} bytes, but its shape needs {len}", quoted(name));
        }
    }
    Ok(())
}

struct Counted<'a> {
    out: &'a mut dyn Write,
    bytes: usize,
}

impl Write for Counted<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.out.write(bytes).inspect(|written| self.bytes += written)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.out.flush()
    }
}

/// Returns the index and size of each tensor, in the order in which their data must follow.
fn write_header(
    out: &mut dyn Write,
    tensors: &[Description],
    metadata: &BTreeMap<String, String>,
) -> Result<Vec<(usize, usize)>> {
    let text = |text: &str| Json::from(text).to_string();
    let mut fields = Vec::new();
    if !metadata.is_empty() {
        let pairs = metadata.iter().map(|(key, value)| format!("{}:{}", text(key), text(value)));
        fields.push(format!("\"{METADATA}\":{{{}}}", pairs.collect::<Vec<_>>().join(",")));
    }

    // With the widest elements first, every tensor is aligned.
    let mut order: Vec<_> = tensors.iter().enumerate().collect();
    order.sort_by_key(|(_, tensor)| (std::cmp::Reverse(tensor.element.block().1), &tensor.name));
    let mut plan = Vec::new();
    let mut names = HashSet::from([METADATA]);
    let mut start = 0;
    for (index, Description { name, element, shape }) in order {
        if !names.insert(name) {
            refuse!("the name {} is taken, by another tensor or by the format", quoted(name));
        }
        if let Element::Quantized(_) | Element::Unsupported(_) = element {
            refuse!(
                Unsupported,
                "tensor {}: elements of type {element} cannot be written",
                quoted(name)
            );
        }
        let len = shape.iter().product::<usize>() * element.block().1;
        let dtype = element.name().to_uppercase();
        let shape = Json::from(&shape[..]);
        let name = text(name);
        let end = start + len as u64;
        fields.push(format!(
            r#"{name}:{{"dtype":"{dtype}","shape":{shape},"data_offsets":[{start},{end}]}}"#
        ));
        plan.push((index, len));
        start = end;
    }

    let mut header = format!("{{{}}}", fields.join(",")).into_bytes();
    header.resize(header.len().next_multiple_of(8), b' ');
    check_header_len(header.len() as u64)?;
    out.write_all(&(header.len() as u64).to_le_bytes())?;
    out.write_all(&header)?;
    Ok(plan)
}

fn check_header_len(len: u64) -> Result<()> {
    if len > MAX_HEADER as u64 {
        refuse!("the header's size is given as {len} bytes, and the limit is {MAX_HEADER}");
    }
    Ok(())
}

pub(crate) fn read_json(region: &Region) -> Result<Map<String, Json>> {
    check_header_len(region.len() as u64)?;
    parse_json(&region.read_all()?)
}

pub(crate) fn parse_json(bytes: &[u8]) -> Result<Map<String, Json>> {
    check_header_len(bytes.len() as u64)?;
    serde_json::from_slice(bytes).map_err(|error| Error::new(format!("damaged JSON: {error}")))
}

pub(crate) fn parse(bytes: &Region) -> Result<Archive> {
    let header_len = Cursor::new(bytes).unsigned(8)?;
    check_header_len(header_len)?;
    let header = bytes.part(8, header_len).and_then(|header| read_json(&header));
    let mut header = header.map_err(|error| error.within("the header"))?;
    let data = bytes.skip(8 + header_len)?;

    let mut archive = Archive::new(Format::Safetensors);
    match header.remove(METADATA) {
        None | Some(Json::Null) => {}
        Some(Json::Object(pairs)) => {
            for (key, value) in pairs {
                let Json::String(value) = value else {
                    refuse!("the metadata {} is not a string", quoted(&key));
                };
                archive.metadata.insert(key, Value::Text(value));
            }
        }
        Some(_) => refuse!("`{METADATA}` is not a map"),
    }

    let mut spans = Vec::new();
    for (name, fields) in header.iter().collect::<BTreeMap<_, _>>() {
        archive.add(name, |owned_name| {
            let (start, end) = match integers(fields, "data_offsets")?[..] {
                [start, end] if start <= end => (start, end),
                _ => refuse!("`data_offsets` is not a start and an end"),
            };
            spans.push((start, end, name));
            entry(owned_name, fields, data.part(start, end - start)?)
        })?;
    }

    spans.sort_unstable();
    let mut covered = 0;
    for (start, end, name) in spans {
        if start != covered {
            let fault = if start < covered { "overlaps another" } else { "follows a gap" };
            refuse!("tensor {} {fault}: it starts at {start}, not {covered}", quoted(name));
        }
        covered = end;
    }
    if covered != data.len() as u64 {
        refuse!("{} stray bytes follow the last tensor", data.len() as u64 - covered);
    }
    Ok(archive)
}

fn entry(name: String, fields: &Json, data: Region) -> Result<Entry> {
    let Some(dtype) = fields["dtype"].as_str() else { refuse!("it has no `dtype`") };
    let element = Element::named(&dtype.to_lowercase());
    let layout = Layout::contiguous(&checked_shape(&integers(fields, "shape")?)?);
    let needed = layout.numel() * element.block().1;
    let held = data.len();
    if needed != held && element.dtype().is_ok() {
        refuse!("{element} {:?} needs {needed} bytes, but its offsets span {held}", layout.shape);
    }
    Entry::new(name, element, layout, StoredBytes::Plain(data), false)
}

fn integers(fields: &Json, key: &str) -> Result<Vec<u64>> {
    let found = fields[key].as_array().and_then(|list| list.iter().map(Json::as_u64).collect());
    found.ok_or_else(|| Error::new(format!("`{key}` is not a list of sizes")))
}
