//! Compiles shaders, once each.

use std::collections::HashMap;
use std::sync::Arc;

use rushlight_kernel::{Error, Result};
use rushlight_system::Lock;
use wgpu::{BindGroupLayout, BufferBindingType};

use super::catching;
use crate::shader::ShaderSource;

/// The cache starts afresh at this size. Launches keep their own pipelines alive.
const MOST_PIPELINES: usize = 2048;

pub struct Pipeline {
    pub compiled: wgpu::ComputePipeline,
    /// The layout of group 1. Pipelines with the same pattern of writes share one.
    pub operands: BindGroupLayout,
    /// Whether group 0 has the record of faults as well as the parameters.
    pub reports: bool,
}

pub struct Pipelines {
    device: wgpu::Device,
    /// The layouts of group 0, without and with the record of faults.
    pub common: [BindGroupLayout; 2],
    operands: Lock<HashMap<Vec<bool>, BindGroupLayout>>,
    compiled: Lock<HashMap<ShaderSource, Arc<Pipeline>>>,
}

fn layout(
    device: &wgpu::Device,
    kinds: impl Iterator<Item = BufferBindingType>,
) -> BindGroupLayout {
    let entry = |(binding, ty)| wgpu::BindGroupLayoutEntry {
        binding,
        visibility: wgpu::ShaderStages::COMPUTE,
        ty: wgpu::BindingType::Buffer {
            ty,
            has_dynamic_offset: ty == BufferBindingType::Uniform,
            min_binding_size: None,
        },
        count: None,
    };
    let entries: Vec<_> = (0..).zip(kinds).map(entry).collect();
    device.create_bind_group_layout(&wgpu::BindGroupLayoutDescriptor {
        label: None,
        entries: &entries,
    })
}

impl Pipelines {
    pub fn new(device: &wgpu::Device) -> Self {
        let kinds = [BufferBindingType::Uniform, BufferBindingType::Storage { read_only: false }];
        let common = [1, 2].map(|count| layout(device, kinds.into_iter().take(count)));
        Self {
            device: device.clone(),
            common,
            operands: Lock::default(),
            compiled: Lock::default(),
        }
    }

    pub fn get(&self, source: ShaderSource) -> Result<Arc<Pipeline>> {
        if let Some(pipeline) = self.compiled.lock().get(&source) {
            return Ok(pipeline.clone());
        }
        let failed =
            |cause| Error::Device(format!("cannot compile the {} kernel: {cause}", source.entry));
        let compile =
            || catching(&self.device, wgpu::ErrorFilter::Validation, || self.compile(&source));
        let pipeline = catching(&self.device, wgpu::ErrorFilter::Internal, compile);
        let pipeline = Arc::new(pipeline.flatten().map_err(failed)?);
        let mut compiled = self.compiled.lock();
        if compiled.len() >= MOST_PIPELINES {
            compiled.clear();
        }
        compiled.insert(source, pipeline.clone());
        Ok(pipeline)
    }

    fn compile(&self, source: &ShaderSource) -> Pipeline {
        let (text, names) = source.link();
        let label = Some(source.entry);
        let reports = names.contains("faults");
        let kinds = source
            .writable
            .iter()
            .map(|writable| BufferBindingType::Storage { read_only: !writable });
        let operands = (self.operands.lock().entry(source.writable.clone()))
            .or_insert_with(|| layout(&self.device, kinds))
            .clone();
        let layout = self.device.create_pipeline_layout(&wgpu::PipelineLayoutDescriptor {
            label,
            bind_group_layouts: &[Some(&self.common[usize::from(reports)]), Some(&operands)],
            immediate_size: 0,
        });
        // The counters that would guard against endless loops keep drivers from unrolling them.
        let checks = wgpu::ShaderRuntimeChecks {
            force_loop_bounding: false,
            ..wgpu::ShaderRuntimeChecks::checked()
        };
        let descriptor =
            wgpu::ShaderModuleDescriptor { label, source: wgpu::ShaderSource::Wgsl(text.into()) };
        // SAFETY: every loop in the kernels and the library moves towards a finite bound.
        let module = unsafe { self.device.create_shader_module_trusted(descriptor, checks) };
        let compiled = self.device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
            label,
            layout: Some(&layout),
            module: &module,
            entry_point: None,
            compilation_options: wgpu::PipelineCompilationOptions {
                zero_initialize_workgroup_memory: false,
                ..Default::default()
            },
            cache: None,
        });
        Pipeline { compiled, operands, reports }
    }
}
