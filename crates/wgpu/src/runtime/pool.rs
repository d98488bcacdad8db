//! Buffers that are kept for reuse. Commands run in order, so one may be handed out again while
//! work on its old contents is still queued.

use std::collections::HashMap;

use rushlight_kernel::{Error, MemoryUse, Result};
use wgpu::BufferUsages;

use super::catching;

pub struct Block {
    pub buffer: wgpu::Buffer,
    pub bytes: usize,
    /// The number of the last batch that used it.
    pub batch: u64,
}

pub struct Pool {
    device: wgpu::Device,
    limit: usize,
    /// By handle. No handle is given to two blocks, so handles can key a cache.
    blocks: HashMap<usize, Block>,
    made: usize,
    /// Handles by size.
    free: HashMap<usize, Vec<usize>>,
    pub usage: MemoryUse,
}

impl Pool {
    pub fn new(device: &wgpu::Device) -> Self {
        let limit = device.limits().max_buffer_size.min(isize::MAX as u64) as usize & !3;
        let (blocks, free, usage) = Default::default();
        Self { device: device.clone(), limit, blocks, made: 0, free, usage }
    }

    /// Eight sizes to each doubling, so that tensors of nearly one size share blocks.
    fn rounded(&self, bytes: usize) -> usize {
        let step = 1 << (bytes | 1).ilog2().saturating_sub(3).max(8);
        bytes.clamp(1, self.limit).next_multiple_of(step).min(self.limit)
    }

    /// Whether a new block is needed, while the free ones add up to far more than was ever in use.
    pub fn hoards(&self, bytes: usize) -> bool {
        self.usage.cached / 2 > self.usage.peak + (32 << 20)
            && self.free.get(&self.rounded(bytes)).is_none_or(Vec::is_empty)
    }

    pub fn allocate(&mut self, bytes: usize) -> Result<usize> {
        if bytes > self.limit {
            return Err(Error::Unsupported(format!(
                "cannot allocate {bytes} bytes: this adapter's limit for one buffer is {}",
                self.limit
            )));
        }
        let size = self.rounded(bytes);
        let handle = match self.free.get_mut(&size).and_then(Vec::pop) {
            Some(handle) => {
                self.usage.cached -= size;
                handle
            }
            None => {
                let usage = BufferUsages::STORAGE | BufferUsages::COPY_SRC | BufferUsages::COPY_DST;
                let buffer = create(&self.device, size, usage)?;
                self.made += 1;
                self.blocks.insert(self.made, Block { buffer, bytes: size, batch: 0 });
                self.made
            }
        };
        self.usage.in_use += size;
        self.usage.peak = self.usage.peak.max(self.usage.in_use);
        Ok(handle)
    }

    pub fn release(&mut self, handle: usize) {
        let size = self.block(handle).bytes;
        self.free.entry(size).or_default().push(handle);
        self.usage.in_use -= size;
        self.usage.cached += size;
    }

    pub fn block(&mut self, handle: usize) -> &mut Block {
        self.blocks.get_mut(&handle).expect("a buffer of this device")
    }

    /// The commands that use the free blocks must have been submitted.
    pub fn empty_cache(&mut self) {
        let handles = self.free.drain().flat_map(|(_, handles)| handles);
        for block in handles.filter_map(|handle| self.blocks.remove(&handle)) {
            block.buffer.destroy();
        }
        self.usage.cached = 0;
    }
}

pub fn create(device: &wgpu::Device, bytes: usize, usage: BufferUsages) -> Result<wgpu::Buffer> {
    let descriptor = wgpu::BufferDescriptor {
        label: None,
        size: bytes as u64,
        usage,
        mapped_at_creation: false,
    };
    catching(device, wgpu::ErrorFilter::OutOfMemory, || device.create_buffer(&descriptor))
        .map_err(|_| Error::OutOfMemory { bytes })
}
