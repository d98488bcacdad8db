//! What an adapter offers, as far as it changes the shaders.

use wgpu::{Features, Limits};

#[derive(Clone, Copy, Debug)]
pub struct Abilities {
    pub f64: bool,
    /// Whether f16 can be stored without going through whole words.
    pub f16: bool,
    pub subgroups: bool,
    /// The storage bindings left for a shader's operands.
    pub bindings: usize,
    /// The most bytes in one binding. A larger buffer is bound as several pages.
    pub page: usize,
    /// The most workgroups along one axis of a dispatch.
    pub groups: usize,
    /// How far inner loops are unrolled. A software driver takes seconds to compile long bodies.
    pub unrolled: usize,
    /// Whether the driver silently cuts long loops short, as Mesa's software one does.
    pub cuts_loops: bool,
}

/// Telling NaN from a number in f64 takes its bits, and so 64-bit integers.
const F64: Features = Features::SHADER_F64.union(Features::SHADER_INT64);

impl Abilities {
    /// The optional features that shaders can make use of.
    pub const WANTED: Features = F64.union(Features::SHADER_F16).union(Features::SUBGROUP);

    pub fn new(features: Features, limits: &Limits) -> Self {
        Self {
            f64: features.contains(F64),
            f16: features.contains(Features::SHADER_F16),
            // Browsers spell subgroups differently, and not all of them number them.
            subgroups: features.contains(Features::SUBGROUP) && !cfg!(target_family = "wasm"),
            // One binding is kept for reporting faults.
            bindings: (limits.max_storage_buffers_per_shader_stage as usize).clamp(1, 64) - 1,
            page: limits.max_storage_buffer_binding_size.min(1 << 31) as usize & !255,
            groups: limits.max_compute_workgroups_per_dimension.min(65_535) as usize,
            unrolled: 8,
            cuts_loops: false,
        }
    }
}
