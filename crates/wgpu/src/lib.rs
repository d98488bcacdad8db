//! Rushlight's backend for Vulkan, Metal, DirectX 12 and WebGPU. It is not a stable interface.
//!
//! A call becomes a `Plan`, which needs no device: `kernels` chooses the shaders, and `shader`
//! fits each to the call's operands and links it with the functions in `library`. Then `runtime`
//! compiles the plan, and runs it on pooled buffers in batched submissions.

mod abilities;
mod kernels;
mod plan;
mod runtime;
mod shader;
#[cfg(test)]
mod tests;

pub use runtime::adapters::{Adapter, adapters, adapters_async, backend, backend_async};
