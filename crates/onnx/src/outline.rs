//! A model's file without its large tensors, so that loading never holds the weights twice.
//!
//! Each such tensor's `raw_data` is skipped, and the tensor is rewritten as one whose data is
//! external, at that place in the model's own file.

use std::fs::File;
use std::io::{BufReader, Read, Seek};
use std::path::Path;

use prost::Message;
use prost::encoding::{WireType, encode_key, encode_varint};

use crate::graph::MAX_NESTING;
use crate::memory;
use crate::proto::{self, Entry};

/// A smaller field is kept as it is.
const LEAST_SKIPPED: u64 = 1 << 16;
/// Each graph inside another is three messages deeper.
const MAX_DEPTH: usize = 3 * MAX_NESTING + 2;
const RAW_DATA: u64 = 9;
/// Protobuf's own limits.
const MAX_VARINT: usize = 10;
const TAGS: std::ops::Range<u32> = 1..1 << 29;

/// The messages on the way to a tensor.
#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Model,
    Graph,
    Node,
    Attribute,
    Tensor,
}

impl Kind {
    /// The message in the field with this tag.
    fn inner(self, tag: u64) -> Option<Self> {
        match (self, tag) {
            (Self::Model, 7) | (Self::Attribute, 6) => Some(Self::Graph),
            (Self::Graph, 1) => Some(Self::Node),
            (Self::Node, 5) => Some(Self::Attribute),
            (Self::Graph | Self::Attribute, 5) => Some(Self::Tensor),
            _ => None,
        }
    }
}

/// The outline of the model at `path`; or `None` if there is anything unusual about that file, which
/// is then better read whole, and left to the decoder.
pub(crate) fn read(path: &Path) -> Option<Vec<u8>> {
    let metadata = std::fs::metadata(path).ok()?;
    if !metadata.is_file() {
        return None;
    }
    let name = path.file_name()?.to_str()?;
    let mut reader = Reader { file: BufReader::new(File::open(path).ok()?), position: 0, name };
    reader.message(Kind::Model, metadata.len(), 0)
}

struct Reader<'a> {
    file: BufReader<File>,
    position: u64,
    name: &'a str,
}

impl Reader<'_> {
    /// The outline of the message that runs from here to `end`.
    fn message(&mut self, kind: Kind, end: u64, depth: usize) -> Option<Vec<u8>> {
        let mut outline = Vec::new();
        let mut skipped = None;
        while self.position < end {
            let key = self.varint()?;
            let tag = key >> 3;
            let wire_type = WireType::try_from(key & 7).ok()?;
            let len = match wire_type {
                WireType::LengthDelimited => self.varint()?,
                WireType::SixtyFourBit => 8,
                WireType::ThirtyTwoBit => 4,
                WireType::Varint => 0,
                WireType::StartGroup | WireType::EndGroup => return None,
            };
            let field_end = self.position.checked_add(len).filter(|&at| at <= end)?;
            if kind == Kind::Tensor && tag == RAW_DATA && len >= LEAST_SKIPPED {
                skipped = Some([self.position, len]);
                self.position = self.file.seek(std::io::SeekFrom::Start(field_end)).ok()?;
                continue;
            }
            let body = match kind.inner(tag) {
                Some(inner) if len >= LEAST_SKIPPED && depth < MAX_DEPTH => {
                    self.message(inner, field_end, depth + 1)?
                }
                _ => self.bytes(len)?,
            };
            outline.try_reserve(body.len() + 2 * MAX_VARINT).ok()?;
            encode_key(
                tag.try_into().ok().filter(|tag| TAGS.contains(tag))?,
                wire_type,
                &mut outline,
            );
            match wire_type {
                WireType::LengthDelimited => encode_varint(body.len() as u64, &mut outline),
                WireType::Varint => encode_varint(self.varint()?, &mut outline),
                _ => {}
            }
            outline.extend_from_slice(&body);
        }
        match skipped {
            _ if self.position > end => None,
            Some([offset, length]) => self.made_external(&outline, offset, length),
            None => Some(outline),
        }
    }

    /// A `tensor` that has no data yet, with its data here in the file.
    fn made_external(&self, tensor: &[u8], offset: u64, length: u64) -> Option<Vec<u8>> {
        let mut tensor = proto::Tensor::decode(tensor).ok()?;
        if tensor.data_location != 0 || !tensor.raw_data.is_empty() {
            return None;
        }
        let place = [
            ("location", self.name.into()),
            ("offset", offset.to_string()),
            ("length", length.to_string()),
        ];
        tensor.external_data = place.map(|(key, value)| Entry { key: key.into(), value }).into();
        tensor.data_location = 1;
        memory::encode(&tensor).ok()
    }

    fn bytes(&mut self, len: u64) -> Option<Vec<u8>> {
        let mut bytes = memory::filled(len.try_into().ok()?, 0).ok()?;
        self.file.read_exact(&mut bytes).ok()?;
        self.position += len;
        Some(bytes)
    }

    fn varint(&mut self) -> Option<u64> {
        let mut bytes = [0; MAX_VARINT];
        for len in 1..=MAX_VARINT {
            self.file.read_exact(&mut bytes[len - 1..len]).ok()?;
            self.position += 1;
            // The top bit says that another byte follows.
            if bytes[len - 1] < 0x80 {
                return prost::encoding::decode_varint(&mut &bytes[..len]).ok();
            }
        }
        None
    }
}
