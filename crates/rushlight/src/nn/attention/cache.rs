//! The keys and values of earlier steps. Neither the buffers nor the position ever change shape,
//! so a compiled step of decoding has one plan.

use alloc::vec::Vec;

use rushlight_kernel::Spec;

use crate::autograd::parts;
use crate::context::op;
use crate::error::{bail, ensure};
use crate::nn::Module;
use crate::tensor::shape::{resized, sizes};
use crate::{DType, Device, ErrorKind, IntoShape, Result, Size, Tensor, Variable};

/// Room for the keys and values of every layer of a model, and how much of it is filled.
///
/// In a step, each layer attends [with the cache](super::AttentionOptions::cache), and then the
/// model calls [`advance`](Self::advance). For gradients, earlier steps are constants.
///
/// ```
/// # use rushlight::prelude::*;
/// let cache = nn::KvCache::new(1, [1, 4, 128, 16], DType::F32)?;
/// for tokens in [5, 1, 1] {
///     let x = Tensor::randn([1, 4, tokens, 16])?;
///     let options = nn::AttentionOptions::default().cache(&cache, 0);
///     let _mixed = nn::scaled_dot_product_attention(&x, &x, &x, options)?;
///     cache.advance(tokens)?;
/// }
/// assert_eq!(cache.position().item::<i64>()?, 7);
/// # Ok::<(), rushlight::Error>(())
/// ```
#[derive(Clone, Debug, Module)]
pub struct KvCache {
    layers: Vec<[Variable; 2]>,
    /// For a decoder's layers, the keys and values of the encoder's output.
    pub(in crate::nn) memory: Vec<[Variable; 2]>,
    position: Variable,
    capacity: usize,
}

/// One layer's part of a cache.
#[derive(Clone, Debug)]
pub(super) struct CacheLayer {
    stores: [Variable; 2],
    position: Variable,
}

impl KvCache {
    /// An empty cache on the current device, whose `shape` is `[batch, heads, capacity, width]`.
    #[track_caller]
    pub fn new(layers: usize, shape: [usize; 4], dtype: DType) -> Result<Self> {
        op("KvCache::new", || {
            ensure!(dtype.is_floating_point(), DType, "expected floats, not {dtype}");
            let zeros = |shape: &[usize], dtype| {
                Variable::buffer(Tensor::filled(shape, 0.into(), dtype, Device::current())?)
            };
            let store = || zeros(&sizes(&shape.signed_sizes())?, dtype);
            let layers = (0..layers).map(|_| Ok([store()?, store()?])).collect::<Result<_>>()?;
            let position = zeros(&[], DType::I64)?;
            Ok(Self { layers, memory: Vec::new(), position, capacity: shape[2] })
        })
    }

    /// The most positions that it can hold.
    pub fn capacity(&self) -> usize {
        self.capacity
    }

    /// The number of positions that it holds, as a single i64.
    pub fn position(&self) -> Tensor {
        self.position.get()
    }

    /// The positions of the next `len` tokens, for position embeddings.
    #[track_caller]
    pub fn positions(&self, len: usize) -> Result<Tensor> {
        op("KvCache::positions", || {
            ensure!(len <= self.capacity, Index, "{len} tokens do not fit in {}", self.capacity);
            from_position(&self.position(), len)
        })
    }

    /// Moves past `len` tokens, once every layer has written them.
    #[track_caller]
    pub fn advance(&self, len: usize) -> Result<()> {
        op("KvCache::advance", || Variable::update([&self.position], [], |[at], []| [at + len]))
    }

    /// Forgets all but the first `len` positions; 0 starts afresh.
    #[doc(alias = "reset", alias = "crop")]
    #[track_caller]
    pub fn truncate(&self, len: usize) -> Result<()> {
        let len = len.min(self.capacity);
        op("KvCache::truncate", || {
            Variable::update([&self.position], [], |[at], []| [at.minimum(len)])
        })
    }

    /// Makes sequence `i` of the batch a copy of sequence `index[i]`, as beam search needs.
    #[track_caller]
    pub fn reorder(&self, index: &Tensor) -> Result<()> {
        op("KvCache::reorder", || {
            let mut stores = self.layers.iter().chain(&self.memory).flatten();
            stores.try_for_each(|store| store.set(&store.get().index_select(0, index)?))
        })
    }

    /// A new cache of any batch and `capacity`, whose sequence `i` is as much as fits of sequence
    /// `index[i]` of this one.
    #[track_caller]
    pub fn resized(&self, index: &Tensor, capacity: usize) -> Result<Self> {
        op("KvCache::resized", || {
            let change = capacity.signed() - self.capacity.signed();
            let copies = |stores: &[[Variable; 2]], change: isize| {
                let copy = |store: &Variable| {
                    Variable::buffer(store.get().index_select(0, index)?.pad([0, 0, 0, change])?)
                };
                stores.iter().map(|[k, v]| Ok([copy(k)?, copy(v)?])).collect::<Result<_>>()
            };
            let layers = copies(&self.layers, change)?;
            let memory = copies(&self.memory, 0)?;
            let cache = Self { layers, memory, position: self.position.copy()?, capacity };
            cache.truncate(capacity).map(|()| cache)
        })
    }

    pub(super) fn layer(&self, layer: usize) -> Result<CacheLayer> {
        match self.layers.get(layer) {
            Some(stores) => {
                Ok(CacheLayer { stores: stores.clone(), position: self.position.clone() })
            }
            None => bail!(Index, "a cache of {} layers has no layer {layer}", self.layers.len()),
        }
    }
}

impl CacheLayer {
    pub fn position(&self) -> Tensor {
        self.position.get()
    }

    pub fn positions(&self, len: usize) -> Result<Tensor> {
        from_position(&self.position(), len)
    }

    pub fn capacity(&self) -> usize {
        self.stores[0].shape()[2]
    }

    /// Writes the `new` keys and values, and gives the whole of each store as `dtype`.
    pub fn extended(&self, new: [&Tensor; 2], dtype: DType) -> Result<[Tensor; 2]> {
        let [keys, values] = new.map(Tensor::shape);
        let shape = self.stores[0].shape();
        let fits = keys == values && keys.len() == 4 && *resized(keys, 2, shape[2]) == *shape;
        ensure!(fits, Shape, "keys {keys:?} and values {values:?} do not fit a cache of {shape:?}");
        let start = self.position();
        let len = keys[2];
        let capacity = shape[2];
        ensure!(len <= capacity, Index, "{len} tokens do not fit in a cache of {capacity}");
        let extend = |store: &Variable, new: &Tensor| {
            let explain = |error: crate::Error| match error.kind() {
                ErrorKind::Index => {
                    error.within(format_args!("a full cache of {capacity} positions"))
                }
                _ => error,
            };
            store.write_slice(2, &start, &new.cast(store.dtype())?).map_err(explain)?;
            let start = start.clone();
            Ok::<_, crate::Error>(store.get().cast(dtype)?.with_rule(&[new], move |step| {
                Ok(parts![step.grad().index_select(2, &from_position(&start, len)?)?])
            }))
        };
        Ok([extend(&self.stores[0], new[0])?, extend(&self.stores[1], new[1])?])
    }
}

fn from_position(start: &Tensor, len: usize) -> Result<Tensor> {
    let output = Spec::contiguous(DType::I64, &[len]);
    Tensor::tabulate(output, start.device(), [start], |step, [start]| start + step)
}
