//! Writes weights straight from their tensors, into the model or a file beside it, so that none
//! is ever in memory twice.

use std::io::Write;
use std::path::Path;

use prost::Message;
use rushlight::{Result, Tensor, io};

use super::file::entry;
use crate::model::MAX_FILE;
use crate::{ElementType, proto};

/// Smaller tensors stay in the model, where shape inference can read them.
const LEAST_EXTERNAL: usize = 1024;
/// Offsets are multiples of this, so that runtimes can map the file.
const ALIGNMENT: usize = 4096;

// The numbers of the fields that lead down to a weight's bytes, as in `proto`.
const GRAPH: u8 = 7;
const INITIALIZER: u8 = 5;
const RAW_DATA: u8 = 9;

/// An initialiser's message without its `raw_data`, and the tensor if that belongs in the model.
pub(super) struct Weight<'a> {
    message: proto::Tensor,
    inline: Option<&'a Tensor>,
}

fn size(tensor: &Tensor) -> usize {
    tensor.numel().saturating_mul(tensor.dtype().size())
}

/// Describes the weights, and writes their bytes beside the model if they must or are asked to go
/// there.
pub(super) fn place<'a>(
    path: &Path,
    tensors: &'a [(String, Tensor)],
    external: bool,
) -> Result<Vec<Weight<'a>>> {
    let describe = |(name, tensor): &'a (String, Tensor)| Weight {
        message: proto::Tensor {
            name: name.clone(),
            dims: tensor.shape().iter().map(|&size| size as i64).collect(),
            data_type: ElementType::from(tensor.dtype()) as i32,
            ..Default::default()
        },
        inline: Some(tensor),
    };
    let mut weights: Vec<_> = tensors.iter().map(describe).collect();
    let total: u64 = tensors.iter().map(|named| size(&named.1) as u64).sum();
    // The nodes need some of the room.
    if !external && total < MAX_FILE - MAX_FILE / 16 {
        return Ok(weights);
    }
    let location = format!("{}.data", path.file_name().unwrap_or_default().display());
    io::write_atomically(path.with_file_name(&location), |out| {
        let mut offset = 0;
        for Weight { message, inline } in &mut weights {
            let Some(tensor) = inline.take_if(|tensor| size(tensor) >= LEAST_EXTERNAL) else {
                continue;
            };
            let length = size(tensor);
            let padded = size(tensor).next_multiple_of(ALIGNMENT);
            tensor.write_bytes(out)?;
            out.write_all(&[0; ALIGNMENT][..padded - length])?;
            message.data_location = 1;
            message.external_data = vec![
                entry("location", &location),
                entry("offset", offset),
                entry("length", length),
            ];
            offset += padded;
        }
        Ok(())
    })?;
    Ok(weights)
}

/// Writes `model` with `graph` in it, and `weights` in that. A message's fields may come in any
/// order, so each of these follows the rest of the message that holds it.
pub(super) fn write_model(
    out: &mut dyn Write,
    model: &proto::Model,
    graph: &proto::Graph,
    weights: &[Weight],
) -> Result<()> {
    let heads: Vec<_> = weights.iter().map(Weight::head).collect();
    let weights_len: usize =
        heads.iter().map(Vec::len).chain(weights.iter().map(Weight::data_len)).sum();
    out.write_all(&model.encode_to_vec())?;
    out.write_all(&field_start(GRAPH, graph.encoded_len() + weights_len))?;
    out.write_all(&graph.encode_to_vec())?;
    for (weight, head) in weights.iter().zip(heads) {
        out.write_all(&head)?;
        weight.inline.map_or(Ok(()), |tensor| tensor.write_bytes(out))?;
    }
    Ok(())
}

impl Weight<'_> {
    fn data_len(&self) -> usize {
        self.inline.map_or(0, size)
    }

    /// Its whole field in the graph, up to the tensor's bytes.
    fn head(&self) -> Vec<u8> {
        let mut fields = self.message.encode_to_vec();
        if self.inline.is_some() {
            fields.extend(field_start(RAW_DATA, self.data_len()));
        }
        [field_start(INITIALIZER, fields.len() + self.data_len()), fields].concat()
    }
}

/// What precedes the `len` bytes of a field whose number is under 16.
fn field_start(number: u8, len: usize) -> Vec<u8> {
    const LENGTH_DELIMITED: u8 = 2;
    let mut start = vec![number << 3 | LENGTH_DELIMITED];
    prost::encode_length_delimiter(len, &mut start).expect("a vector has room");
    start
}
