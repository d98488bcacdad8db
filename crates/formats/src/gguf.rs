//! GGUF: typed metadata, a list of tensors, then their aligned data. Versions 1 to 3, in either
//! byte order.

use rushlight_kernel::{Layout, Quant};

use crate::cursor::Cursor;
use crate::entry::{MAX_RANK, StoredBytes, checked_shape};
use crate::error::{quoted, refuse};
use crate::region::Region;
use crate::{Archive, Element, Entry, Format, Result, Value};

/// The deepest nesting of arrays.
const MAX_DEPTH: usize = 16;
/// The most tensors, keys and array items in all. A large vocabulary has about a million.
const MAX_ITEMS: u64 = 1 << 24;

/// GGML's element types, by number. The gaps are types that it has withdrawn.
#[rustfmt::skip]
const TYPES: [&str; 42] = [
    "f32", "f16", "q4_0", "q4_1", "", "", "q5_0", "q5_1", "q8_0", "q8_1",
    "q2_k", "q3_k", "q4_k", "q5_k", "q6_k", "q8_k", "iq2_xxs", "iq2_xs", "iq3_xxs", "iq1_s",
    "iq4_nl", "iq3_s", "iq2_s", "iq4_xs", "i8", "i16", "i32", "i64", "f64", "iq1_m",
    "bf16", "", "", "", "tq1_0", "tq2_0", "", "", "", "mxfp4",
    "nvfp4", "q1_0",
];

struct Reader<'a> {
    cursor: Cursor<'a>,
    /// The bytes in a count or a size: 4 in version 1, and 8 since.
    width: u64,
    items: u64,
}

pub(crate) fn parse(bytes: &Region) -> Result<Archive> {
    let mut cursor = Cursor::new(bytes);
    cursor.take(4)?;
    // Versions are small, so one that starts with zeros is big-endian.
    cursor.big_endian = bytes.head(6)?.get(4..) == Some(&[0, 0]);
    let width = match cursor.unsigned(4)? {
        1 => 4,
        2 | 3 => 8,
        other => refuse!(Unsupported, "GGUF version {other} is not supported, only 1 to 3"),
    };
    let mut reader = Reader { cursor, width, items: 0 };
    let tensor_count = reader.count("tensors")?;
    let key_count = reader.count("metadata keys")?;

    let mut archive = Archive::new(Format::Gguf);
    for _ in 0..key_count {
        let key = reader.text()?;
        let value = reader.cursor.unsigned(4).and_then(|kind| reader.value(kind, 0));
        let value =
            value.map_err(|error| error.within(format_args!("metadata {}", quoted(&key))))?;
        if archive.metadata.insert(key.clone(), value).is_some() {
            refuse!("the metadata key {} appears twice", quoted(&key));
        }
    }
    let alignment = match archive.metadata.get("general.alignment") {
        None => 32,
        Some(&Value::Int(alignment @ 1..=0xffff_ffff)) => alignment as u64,
        Some(other) => refuse!("`general.alignment` cannot be {}", quoted(&other.to_string())),
    };

    // The data starts after the list, so the list is walked twice in place of being kept.
    let list_start = reader.cursor.position;
    for _ in 0..tensor_count {
        reader.tensor().map(drop)?;
    }
    let data_start = (reader.cursor.position as u64).next_multiple_of(alignment);
    reader.cursor.position = list_start;
    for _ in 0..tensor_count {
        let Tensor { name, sizes, kind, offset } = reader.tensor()?;
        archive.add(&name, |name| {
            if !offset.is_multiple_of(alignment) {
                refuse!("its offset {offset} is not a multiple of the alignment {alignment}");
            }
            let layout = Layout::contiguous(&checked_shape(&sizes)?);
            let start = if layout.numel() == 0 { 0 } else { data_start.saturating_add(offset) };
            let data = StoredBytes::Plain(bytes.skip(start)?);
            Entry::new(name, element(kind), layout, data, reader.cursor.big_endian)
        })?;
    }
    Ok(archive)
}

struct Tensor {
    name: String,
    sizes: Vec<u64>,
    kind: u64,
    offset: u64,
}

fn element(kind: u64) -> Element {
    let name = TYPES.get(kind as usize).unwrap_or(&"");
    match Quant::ALL.iter().find(|quant| u64::from(quant.ggml_type()) == kind) {
        Some(&quant) => Element::Quantized(quant),
        None if name.is_empty() => Element::Unsupported(format!("ggml_type_{kind}")),
        None => Element::named(name),
    }
}

impl Reader<'_> {
    fn count(&mut self, what: &str) -> Result<u64> {
        let count = self.cursor.unsigned(self.width)?;
        let left = self.cursor.left();
        if count > left as u64 {
            refuse!("truncated or damaged: {count} {what} cannot fit in the {left} bytes left");
        }
        self.items += count;
        if self.items > MAX_ITEMS {
            refuse!("{count} {what} take the header past its limit of {MAX_ITEMS} items");
        }
        Ok(count)
    }

    fn text(&mut self) -> Result<String> {
        let len = self.cursor.unsigned(self.width)?;
        // Some vocabularies hold tokens that are only part of a character.
        Ok(String::from_utf8_lossy(self.cursor.take(len)?).into())
    }

    fn value(&mut self, kind: u64, depth: usize) -> Result<Value> {
        let cursor = &mut self.cursor;
        Ok(match kind {
            0 | 2 | 4 => Value::Int(cursor.unsigned(1 << (kind / 2))?.into()),
            1 | 3 | 5 => Value::Int(cursor.signed(1 << (kind / 2))?.into()),
            6 => Value::Float(f32::from_bits(cursor.unsigned(4)? as u32).into()),
            7 => Value::Bool(cursor.unsigned(1)? != 0),
            8 => Value::Text(self.text()?),
            9 if depth == MAX_DEPTH => refuse!("arrays nest deeper than the limit of {MAX_DEPTH}"),
            9 => {
                let kind = cursor.unsigned(4)?;
                let items = (0..self.count("array items")?).map(|_| self.value(kind, depth + 1));
                Value::List(items.collect::<Result<_>>()?)
            }
            10 => Value::Int(cursor.unsigned(8)?.into()),
            11 => Value::Int(cursor.signed(8)?.into()),
            12 => Value::Float(f64::from_bits(cursor.unsigned(8)?)),
            other => refuse!("{other} is not a type of GGUF metadata"),
        })
    }

    fn tensor(&mut self) -> Result<Tensor> {
        let name = self.text()?;
        let rank = self.cursor.unsigned(4)?;
        if rank > MAX_RANK as u64 {
            refuse!("tensor {} has {rank} dimensions, and the limit is {MAX_RANK}", quoted(&name));
        }
        let sizes = (0..rank).map(|_| self.cursor.unsigned(self.width));
        let mut sizes = sizes.collect::<Result<Vec<_>>>()?;
        // The file lists the innermost dimension first.
        sizes.reverse();
        Ok(Tensor { name, sizes, kind: self.cursor.unsigned(4)?, offset: self.cursor.unsigned(8)? })
    }
}
