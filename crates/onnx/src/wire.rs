//! Values to and from their protobuf messages. No size that a message only claims is allocated.

use std::path::Path;

use prost::Message;
use prost::bytes::Bytes;
use rushlight::{DType, Result, Tensor};
use rushlight_formats::minifloat::power_of_two;

use crate::element::Kind;
use crate::error::{bail, ensure};
use crate::graph::MAX_NESTING;
use crate::memory::{collect, with_capacity};
use crate::value::Content;
use crate::{ElementType, Value, external, proto};

/// The most dimensions of a stored tensor.
pub(crate) const MAX_RANK: usize = 32;
/// The most elements that a sparse tensor may have for each that it stores, plus one.
const MAX_SPARSITY: usize = 1 << 16;

pub(crate) fn decode<M: Message + Default>(bytes: Bytes, what: &str) -> Result<M> {
    M::decode(bytes).or_else(|error| {
        // The decoder lists every field that it was inside, and then the cause.
        let text = error.to_string();
        let cause = text.rsplit(": ").next().unwrap_or_default();
        ensure!(!cause.contains("recursion"), Format, "it is nested more than {MAX_NESTING} deep");
        bail!(Format, "it is truncated, damaged or not {what} ({cause})")
    })
}

/// A shape and its number of elements.
fn shape(dims: &[i64]) -> Result<(Vec<usize>, usize)> {
    ensure!(dims.len() <= MAX_RANK, Format, "it has more than {MAX_RANK} dimensions");
    let shape: Option<Vec<usize>> = dims.iter().map(|&size| size.try_into().ok()).collect();
    let count =
        |shape: &[usize]| shape.iter().try_fold(64usize, |all, &size| all.checked_mul(size));
    match shape.and_then(|shape| Some((count(&shape)? / 64, shape))) {
        Some((count, shape)) => Ok((shape, count)),
        None => bail!(Format, "no tensor can have the shape {dims:?}"),
    }
}

/// Reads a tensor. External data must lie beside the `model`.
pub(crate) fn read(stored: &proto::Tensor, model: Option<&Path>) -> Result<Value> {
    read_weight(stored, model)?.widened()
}

/// As [`read`], but leaves a matrix or filter of i8 in its bytes.
pub(crate) fn read_weight(stored: &proto::Tensor, model: Option<&Path>) -> Result<Value> {
    let element = ElementType::from_code(stored.data_type.into())?;
    let (shape, count) = shape(&stored.dims)?;
    if element == ElementType::String {
        let found = stored.string_data.len();
        ensure!(found == count, Format, "its shape {shape:?} needs {count} strings, not {found}");
        let text = |bytes: &Vec<u8>| String::from_utf8_lossy(bytes).into_owned();
        return Value::strings(stored.string_data.iter().map(text).collect(), &shape);
    }
    let bits = element.bits();
    let needed = (count * bits as usize).div_ceil(8);
    let bytes = match stored.data_location {
        1 => external::read(&stored.external_data, model, needed)?.into(),
        _ if stored.raw_data.is_empty() => typed_bytes(stored, element)?.into(),
        _ => stored.raw_data.clone(),
    };
    let found = bytes.len();
    ensure!(
        found == needed,
        Format,
        "{element} {shape:?} needs {needed} bytes, but it has {found}"
    );
    if element == ElementType::I8 && shape.len() > 1 {
        let tensor = Tensor::from_bytes(&bytes, &shape, DType::U8)?;
        return Ok(crate::bytes::Bytes { tensor, element, is_signed: true }.into());
    }
    let codes = (0..count).map(|at| code_at(&bytes, at, bits));
    let tensor = match element.kind() {
        Kind::Native => Tensor::from_bytes(&bytes, &shape, element.dtype())?,
        Kind::Signed => {
            let extended = codes.map(|code| (code as i32) << (32 - bits) >> (32 - bits));
            Tensor::from_slice(&collect(extended)?, &shape)?
        }
        Kind::Unsigned => {
            let wide = collect(codes.map(|code| code as i64))?;
            Tensor::from_slice(&wide, &shape)?.to(element.dtype())?
        }
        _ => {
            let table = float_table(element);
            Tensor::from_slice(&collect(codes.map(|code| table[code as usize]))?, &shape)?
        }
    };
    Ok(Value::held(tensor, element))
}

/// What `raw_data` would hold, for values that are in a typed field.
fn typed_bytes(stored: &proto::Tensor, element: ElementType) -> Result<Vec<u8>> {
    // Types of two and four bits are already packed into bytes there.
    let bits = if element.bits() < 6 { 8 } else { element.bits() };
    match element {
        ElementType::F32 => {
            Ok(collect(stored.float_data.iter().map(|x| x.to_le_bytes()))?.into_flattened())
        }
        ElementType::F64 => {
            Ok(collect(stored.double_data.iter().map(|x| x.to_le_bytes()))?.into_flattened())
        }
        ElementType::I64 => {
            Ok(collect(stored.int64_data.iter().map(|x| x.to_le_bytes()))?.into_flattened())
        }
        ElementType::U32 | ElementType::U64 => pack(stored.uint64_data.iter().copied(), bits),
        _ => pack(stored.int32_data.iter().map(|&x| x as u64), bits),
    }
}

/// The low `bits` of each code, end to end, least significant first.
pub(crate) fn pack(codes: impl ExactSizeIterator<Item = u64>, bits: u32) -> Result<Vec<u8>> {
    let mut bytes = with_capacity(codes.len().saturating_mul(bits as usize).div_ceil(8))?;
    let mut pending = 0u128;
    let mut filled = 0;
    for code in codes {
        pending |= u128::from(code & (u64::MAX >> (64 - bits))) << filled;
        filled += bits;
        while filled >= 8 {
            bytes.push(pending as u8);
            (pending, filled) = (pending >> 8, filled - 8);
        }
    }
    bytes.extend((filled > 0).then_some(pending as u8));
    Ok(bytes)
}

/// Code number `at` of what [`pack`] gave.
pub(crate) fn code_at(bytes: &[u8], at: usize, bits: u32) -> u64 {
    let start = at * bits as usize;
    let covering = &bytes[start / 8..(start + bits as usize).div_ceil(8)];
    let wide = covering.iter().rev().fold(0u128, |all, &byte| all << 8 | u128::from(byte));
    (wide >> (start % 8)) as u64 & (u64::MAX >> (64 - bits))
}

/// The value of each code of a small float.
fn float_table(element: ElementType) -> Vec<f32> {
    let value = |code| match element.kind() {
        Kind::Small(format) => format.decode(code),
        _ => power_of_two(code),
    };
    (0..1 << element.bits()).map(value).collect()
}

pub(crate) fn read_sparse(stored: &proto::SparseTensor, model: Option<&Path>) -> Result<Value> {
    let (Some(values), Some(indices)) = (&stored.values, &stored.indices) else {
        bail!(Format, "a sparse tensor needs values and indices");
    };
    let values = read(values, model)?;
    let indices = read(indices, model)?;
    let items = values.tensor()?;
    let mut places = indices.tensor()?.clone();
    let (shape, count) = shape(&stored.dims)?;
    let honest = count / MAX_SPARSITY <= items.numel();
    ensure!(honest, Unsupported, "it stores fewer than one in {MAX_SPARSITY} of its elements");
    if places.rank() == 2 {
        let stride =
            |dim: usize| shape[dim + 1..].iter().fold(1i64, |all, &n| all.wrapping_mul(n as i64));
        let strides: Vec<i64> = (0..shape.len()).map(stride).collect();
        places = places.try_mul(Tensor::from_slice(&strides, shape.len())?)?.sum(1)?;
    }
    let dense = Tensor::full_as(count, 0, items.dtype())?.index_copy(0, &places, items)?;
    Ok(values.holding(dense.reshape(shape)?))
}

pub(crate) fn write(value: &Value, name: &str) -> Result<proto::Tensor> {
    let (tensor, element) = value.array()?;
    let mut stored = proto::Tensor {
        name: name.into(),
        dims: tensor.shape().iter().map(|&size| size as i64).collect(),
        data_type: element as i32,
        ..Default::default()
    };
    match element {
        ElementType::String => {
            stored.string_data = value.to_strings()?.into_iter().map(Into::into).collect();
        }
        _ => stored.raw_data = raw(tensor, element)?.into(),
    }
    Ok(stored)
}

/// The bytes of `raw_data`.
pub(crate) fn raw(tensor: &Tensor, element: ElementType) -> Result<Vec<u8>> {
    match element.kind() {
        Kind::Native => tensor.to_bytes(),
        _ if element.dtype() != DType::F32 => {
            pack(tensor.to_vec::<i64>()?.into_iter().map(|x| x as u64), element.bits())
        }
        _ => {
            let table = float_table(element);
            let code = |x: f32| {
                let same = |y: &f32| y.to_bits() == x.to_bits() || (x.is_nan() && y.is_nan());
                table.iter().position(same).unwrap_or(0) as u64
            };
            pack(tensor.to_vec::<f32>()?.into_iter().map(code), element.bits())
        }
    }
}

/// The items of a sequence or an optional.
pub(crate) fn read_items(stored: &proto::Container) -> Result<Vec<Value>> {
    let tensors = stored.tensors.iter().map(|tensor| read(tensor, None));
    let sequences = stored.sequences.iter().map(|inner| read_items(inner).map(Value::sequence));
    let optionals = stored.optionals.iter().map(read_optional);
    tensors.chain(sequences).chain(optionals).collect()
}

pub(crate) fn read_optional(stored: &proto::Container) -> Result<Value> {
    Ok(read_items(stored)?.pop().unwrap_or_else(Value::none))
}

pub(crate) fn write_items(items: &[Value]) -> Result<proto::Container> {
    let mut stored = proto::Container::default();
    for item in items {
        match &item.0 {
            Content::Array { .. } | Content::Bytes(_) => stored.tensors.push(write(item, "")?),
            Content::Sequence(inner) => stored.sequences.push(write_items(inner)?),
            Content::Nothing => {}
        }
    }
    stored.elem_type = if stored.sequences.is_empty() { 1 } else { 3 };
    Ok(stored)
}
