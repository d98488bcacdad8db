//! Allocations whose size follows a model's weights or values. They give an error where `Vec` would abort.

use prost::Message;
use prost::bytes::Bytes;
use rushlight::{Device, Error, ErrorKind, Result};
use rushlight_kernel::host;

/// An empty vector with room for `capacity` values.
pub(crate) fn with_capacity<T>(capacity: usize) -> Result<Vec<T>> {
    let again = |_| {
        Device::cpu().empty_cache();
        host::with_capacity(capacity)
    };
    let values = host::with_capacity(capacity).or_else(again);
    values.map_err(|error| Error::new(ErrorKind::OutOfMemory, error))
}

/// `len` copies of `value`.
pub(crate) fn filled<T: Clone>(len: usize, value: T) -> Result<Vec<T>> {
    let mut values = with_capacity(len)?;
    values.resize(len, value);
    Ok(values)
}

/// All of `items`.
pub(crate) fn collect<T>(items: impl ExactSizeIterator<Item = T>) -> Result<Vec<T>> {
    let mut values = with_capacity(items.len())?;
    values.extend(items);
    Ok(values)
}

/// Fails unless `bytes` could be had now. It goes before work that allocates in ways which cannot
/// report that they have run out.
pub(crate) fn expect_room(bytes: usize) -> Result<()> {
    // An allocation that is never used may be optimised away, and then always succeeds.
    with_capacity::<u8>(bytes).map(|room| drop(core::hint::black_box(room)))
}

/// [`expect_room`] for `count` strings of `bytes` in all, and for what an operator makes of them.
pub(crate) fn expect_room_for_strings(count: usize, bytes: usize) -> Result<()> {
    // A string's header and its block's rounding; and the most copies that an operator holds.
    const OVERHEAD: usize = 56;
    const COPIES: usize = 4;
    expect_room(count.saturating_mul(OVERHEAD).saturating_add(bytes).saturating_mul(COPIES))
}

/// The bytes of a message.
pub(crate) fn encode(message: &impl Message) -> Result<Vec<u8>> {
    let mut bytes = with_capacity(message.encoded_len())?;
    message.encode(&mut bytes).expect("a vector has room");
    Ok(bytes)
}

/// Fails unless there is room to decode the weights that `model` keeps in typed fields, as older
/// exporters do. The decoder grows a vector for each, and cannot report that it has run out.
pub(crate) fn check_room_to_decode(model: &Bytes) -> Result<()> {
    // The real decoder says what is wrong with a damaged file.
    let graph = Model::decode(model.clone()).ok().and_then(|model| model.graph);
    expect_room(graph.map_or(0, |graph| graph.room()))
}

// The way down to those fields in `proto`, with the fields themselves left packed.

#[derive(Message)]
struct Model {
    #[prost(message, optional, tag = "7")]
    graph: Option<Graph>,
}

#[derive(Message)]
struct Graph {
    #[prost(message, repeated, tag = "1")]
    nodes: Vec<Node>,
    #[prost(message, repeated, tag = "5")]
    initializers: Vec<Tensor>,
}

#[derive(Message)]
struct Node {
    #[prost(message, repeated, tag = "5")]
    attributes: Vec<Attribute>,
}

#[derive(Message)]
struct Attribute {
    #[prost(message, optional, tag = "5")]
    tensor: Option<Tensor>,
    #[prost(message, optional, tag = "6")]
    graph: Option<Graph>,
}

#[derive(Message)]
struct Tensor {
    #[prost(bytes = "bytes", tag = "4")]
    float_data: Bytes,
    #[prost(bytes = "bytes", tag = "5")]
    int32_data: Bytes,
    #[prost(bytes = "bytes", tag = "7")]
    int64_data: Bytes,
    #[prost(bytes = "bytes", tag = "10")]
    double_data: Bytes,
    #[prost(bytes = "bytes", tag = "11")]
    uint64_data: Bytes,
}

impl Graph {
    fn room(&self) -> usize {
        let attributes = || self.nodes.iter().flat_map(|node| &node.attributes);
        let tensors =
            self.initializers.iter().chain(attributes().flat_map(|attribute| &attribute.tensor));
        let inner = attributes().flat_map(|attribute| &attribute.graph).map(Self::room);
        tensors.map(Tensor::room).chain(inner).fold(0, usize::saturating_add)
    }
}

impl Tensor {
    /// A vector grows by doubling, and holds its old half while it moves.
    fn room(&self) -> usize {
        let varints = |packed: &Bytes| packed.iter().filter(|&&byte| byte < 0x80).count();
        let fixed = self.float_data.len() + self.double_data.len();
        let words = varints(&self.int32_data)
            + 2 * (varints(&self.int64_data) + varints(&self.uint64_data));
        fixed.saturating_add(words.saturating_mul(4)).saturating_mul(3)
    }
}
