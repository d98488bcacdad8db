//! The bytes of a GGUF file: version 3, little-endian.

use std::io::Write;

use rushlight::{DType, Result, Tensor};
use serde_json::Value;

use crate::config::Config;
use crate::error::bail;

/// Each tensor's data starts at a multiple of this.
const ALIGNMENT: usize = 32;

/// The numbers of the types of metadata.
const U32: u32 = 4;
const I32: u32 = 5;
const F32: u32 = 6;
const BOOL: u32 = 7;
const TEXT: u32 = 8;
const LIST: u32 = 9;

/// Each number of `metadata` gets the type that llama.cpp insists on: f32 for a float, u32 for a
/// count, and i32 in a list.
pub(crate) fn write(
    out: &mut dyn Write,
    metadata: &Config,
    tensors: &[(String, Tensor)],
) -> Result<()> {
    let mut header = b"GGUF\x03\0\0\0".to_vec();
    header.extend([count(tensors.len()), count(metadata.map.len())].as_flattened());
    for (key, value) in &metadata.map {
        put_text(&mut header, key);
        let kind = kind(value);
        header.extend(kind.to_le_bytes());
        put(&mut header, key, value, kind)?;
    }
    let mut offset = 0;
    for (name, tensor) in tensors {
        put_text(&mut header, name);
        header.extend((tensor.rank() as u32).to_le_bytes());
        header.extend(tensor.shape().iter().rev().flat_map(|&size| count(size)));
        let (kind, bytes) = stored_as(name, tensor)?;
        header.extend(kind.to_le_bytes());
        header.extend(count(offset));
        offset += bytes.next_multiple_of(ALIGNMENT);
    }
    write_aligned(out, &header)?;
    for (_, tensor) in tensors {
        match tensor.quantized() {
            Some(blocks) => write_aligned(out, &blocks.to_bytes()?)?,
            None => write_aligned(out, &tensor.to_bytes()?)?,
        }
    }
    Ok(())
}

fn write_aligned(out: &mut dyn Write, bytes: &[u8]) -> Result<()> {
    out.write_all(bytes)?;
    Ok(out.write_all(&[0; ALIGNMENT][..bytes.len().next_multiple_of(ALIGNMENT) - bytes.len()])?)
}

/// GGML's number for the tensor's type, and its size in bytes.
fn stored_as(name: &str, tensor: &Tensor) -> Result<(u32, usize)> {
    let count = tensor.numel();
    if let Some(format) = tensor.quantized().map(|blocks| blocks.format()) {
        return Ok((format.ggml_type(), count / format.block_len() * format.block_bytes()));
    }
    match tensor.dtype() {
        DType::F32 => Ok((0, 4 * count)),
        DType::F16 => Ok((1, 2 * count)),
        DType::BF16 => Ok((30, 2 * count)),
        other => bail!(DType, "{name} holds {other}, which llama.cpp does not run"),
    }
}

fn kind(value: &Value) -> u32 {
    match value {
        Value::Bool(_) => BOOL,
        Value::Number(number) if number.is_f64() => F32,
        Value::Number(number) if number.is_u64() => U32,
        Value::Number(_) => I32,
        Value::Array(_) => LIST,
        _ => TEXT,
    }
}

fn put(header: &mut Vec<u8>, key: &str, value: &Value, as_kind: u32) -> Result<()> {
    let whole = value.as_i64().and_then(|whole| i32::try_from(whole).ok());
    match (value, whole, value.as_f64()) {
        (Value::Bool(flag), ..) => header.push((*flag).into()),
        (Value::String(text), ..) => put_text(header, text),
        (_, _, Some(float)) if as_kind == F32 => header.extend((float as f32).to_le_bytes()),
        (_, Some(whole), _) => header.extend(whole.to_le_bytes()),
        (Value::Array(items), ..) => {
            let item_kind = match items.first().map_or(TEXT, kind) {
                U32 => I32,
                other => other,
            };
            header.extend(item_kind.to_le_bytes());
            header.extend(count(items.len()));
            for item in items.iter() {
                put(header, key, item, item_kind)?;
            }
        }
        _ => bail!(Format, "`{key}` cannot be {value}"),
    }
    Ok(())
}

fn put_text(header: &mut Vec<u8>, text: &str) {
    header.extend(count(text.len()));
    header.extend(text.as_bytes());
}

fn count(count: usize) -> [u8; 8] {
    (count as u64).to_le_bytes()
}
