//! Bringing values back to the host. Each read waits for the device, and returns owned data.

use alloc::vec::Vec;

use super::Element;
use crate::context::op;
use crate::error::{bail, ensure};
use crate::{Error, Result, Tensor, no_grad};

impl Tensor {
    /// The elements in row-major order, converted to `T` as [`to`](Self::to) would.
    #[track_caller]
    pub fn to_vec<T: Element>(&self) -> Result<Vec<T>> {
        op("to_vec", || {
            // The device may lack `T`, so the host converts.
            let converted = match self.dtype() == T::DTYPE {
                true => self.readable()?,
                false => no_grad(|| self.readable()?.moved(crate::Device::cpu())?.cast(T::DTYPE))?,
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
            let mut bytes = alloc::vec![0; self.numel() * self.dtype().size()];
            readable.read_into(&mut bytes)?;
            Ok(bytes)
        })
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
        let mut bytes = alloc::vec![0; self.numel() * self.dtype().size()];
        if let Some(buffer) = readable.buffer().filter(|_| !bytes.is_empty()) {
            let start = readable.layout().offset * self.dtype().size();
            buffer.read_async(start, &mut bytes).await.map_err(Error::from_backend)?;
        }
        crate::Device::cpu().scope(|| Self::from_bytes(&bytes, self.shape(), self.dtype()))
    }

    /// The values, contiguous and in a buffer.
    fn readable(&self) -> Result<Self> {
        self.check()?;
        if !self.has_values() {
            bail!(
                Compile,
                "this tensor has no values, since it belongs to a function that is being \
                 compiled; return it from the function and read it outside, or branch on it with \
                 `where_`"
            );
        }
        let plain = self.decoded()?;
        match plain.layout().is_contiguous() {
            true => Ok(plain),
            false => plain.detach().packed(),
        }
    }

    fn read_into(&self, bytes: &mut [u8]) -> Result<()> {
        let Some(buffer) = self.buffer().filter(|_| !bytes.is_empty()) else { return Ok(()) };
        let start = self.layout().offset * self.dtype().size();
        buffer.read(start, bytes).map_err(Error::from_backend)
    }
}
