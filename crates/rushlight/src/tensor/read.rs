//! Bringing values back to the host. Each read waits for the device, and returns owned data.

use alloc::vec::Vec;

use super::Element;
use crate::context::op;
use crate::error::ensure;
use crate::{Device, Error, Result, Tensor, host, no_grad};

/// The most bytes that [`Tensor::for_each_piece`] holds at a time: little beside a weight, and
/// enough that the cost of each write is in its bytes.
#[cfg(feature = "std")]
const PIECE: usize = 1 << 20;

impl Tensor {
    /// The elements in row-major order, converted to `T` as [`to`](Self::to) would.
    #[track_caller]
    pub fn to_vec<T: Element>(&self) -> Result<Vec<T>> {
        op("to_vec", || {
            // The device may lack `T`, so the host converts.
            let converted = if self.dtype() == T::DTYPE {
                self.readable()?
            } else {
                no_grad(|| self.readable()?.moved(Device::cpu())?.cast(T::DTYPE))?
            };
            T::filled(self.numel(), |bytes| converted.read_into(bytes))
        })
    }

    /// The value of a tensor that has one element.
    #[track_caller]
    pub fn item<T: Element>(&self) -> Result<T> {
        op("item", || {
            ensure!(self.numel() == 1, Shape, "expected one element, not {:?}", self.shape());
            Ok(self.to_vec()?[0])
        })
    }

    /// The elements as little-endian bytes, in row-major order.
    #[track_caller]
    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        op("to_bytes", || {
            let readable = self.readable()?;
            let mut bytes = host::filled(self.byte_len(), 0)?;
            readable.read_into(&mut bytes)?;
            Ok(bytes)
        })
    }

    /// Writes what [`to_bytes`](Self::to_bytes) gives, a megabyte at a time, so that no tensor is
    /// ever in memory twice.
    ///
    /// ```
    /// # use rushlight::prelude::*;
    /// let mut file = Vec::new();
    /// Tensor::from_slice(&[1u8, 2, 3, 4], [2, 2])?.mt()?.write_bytes(&mut file)?;
    /// assert_eq!(file, [1, 3, 2, 4]);
    /// # Ok::<(), rushlight::Error>(())
    /// ```
    #[cfg(feature = "std")]
    #[track_caller]
    pub fn write_bytes(&self, out: &mut dyn std::io::Write) -> Result<()> {
        op("write_bytes", || self.for_each_piece(&mut |piece| Ok(out.write_all(piece)?)))
    }

    /// Lends `take` the bytes of the elements in row-major order, whatever the view and device.
    #[cfg(feature = "std")]
    pub(crate) fn for_each_piece(&self, take: &mut dyn FnMut(&[u8]) -> Result<()>) -> Result<()> {
        // Rows of blocks decode one by one, but a piece of any other view might span them all.
        let mut whole = self.detach();
        if !whole.layout().is_contiguous() {
            whole = whole.decoded()?;
        }
        let mut bytes = host::filled(self.byte_len().min(PIECE), 0)?;
        whole.cut(&mut |part| {
            let bytes = &mut bytes[..part.byte_len()];
            part.readable()?.read_into(bytes)?;
            take(bytes)
        })
    }

    /// Visits views of at most a [`PIECE`], which follow each other in row-major order.
    #[cfg(feature = "std")]
    fn cut(&self, visit: &mut dyn FnMut(&Self) -> Result<()>) -> Result<()> {
        if self.byte_len() <= PIECE {
            return visit(self);
        }
        let dim = self.shape().iter().position(|&size| size > 1).expect("several elements");
        let size = self.shape()[dim];
        let step = (PIECE / (self.byte_len() / size)).max(1);
        for start in (0..size).step_by(step) {
            let len = step.min(size - start);
            self.viewed(self.layout().slice(dim, start, len, 1)).cut(visit)?;
        }
        Ok(())
    }

    /// The size of the elements, were they packed.
    pub(crate) fn byte_len(&self) -> usize {
        self.numel().saturating_mul(self.dtype().size())
    }

    /// As [`to_vec`](Self::to_vec), for a browser, which cannot wait. Elsewhere it may block.
    pub async fn to_vec_async<T: Element>(&self) -> Result<Vec<T>> {
        self.fetched().await?.to_vec()
    }

    /// As [`item`](Self::item), for a browser, which cannot wait. Elsewhere it may block.
    pub async fn item_async<T: Element>(&self) -> Result<T> {
        self.fetched().await?.item()
    }

    /// A copy of the values on the CPU.
    async fn fetched(&self) -> Result<Self> {
        let readable = self.readable()?;
        let mut bytes = host::filled(self.byte_len(), 0)?;
        if let Some(buffer) = readable.buffer()
            && !bytes.is_empty()
        {
            let start = readable.layout().offset * self.dtype().size();
            buffer.read_async(start, &mut bytes).await.map_err(Error::from_backend)?;
        }
        Device::cpu().scope(|| Self::from_bytes(&bytes, self.shape(), self.dtype()))
    }

    /// The values, contiguous and in a buffer.
    fn readable(&self) -> Result<Self> {
        self.check()?;
        ensure!(
            !self.is_batched(),
            Unsupported,
            "this tensor stands for every example of a `vmap`, so it has no one value; return it \
             from the function and read it outside, or branch on it with `where_`"
        );
        ensure!(
            self.has_values(),
            Compile,
            "this tensor has no values, since it belongs to a function that is being compiled; \
             return it from the function and read it outside, or branch on it with `where_`"
        );
        let plain = self.decoded()?;
        if plain.layout().is_contiguous() { Ok(plain) } else { plain.detach().packed() }
    }

    fn read_into(&self, bytes: &mut [u8]) -> Result<()> {
        if let Some(buffer) = self.buffer()
            && !bytes.is_empty()
        {
            let start = self.layout().offset * self.dtype().size();
            buffer.read(start, bytes).map_err(Error::from_backend)?;
        }
        Ok(())
    }
}
