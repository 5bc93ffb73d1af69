//! Compiling each kernel once.

use std::collections::HashMap;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex};

use wgpu::BufferBindingType;

use super::context::{Context, lock};
use crate::wgsl::Kernel;

#[derive(Debug)]
pub(super) struct Pipeline {
    pub pipeline: wgpu::ComputePipeline,
    pub layout: wgpu::BindGroupLayout,
    /// This very pipeline has given the CPU's bits on a probe.
    pub verified: AtomicBool,
}

pub(super) type Pipelines = HashMap<Kernel, Arc<Pipeline>>;

/// A test's way to rewrite a kernel's text.
#[cfg(test)]
pub(super) type Tamper = Box<dyn Fn(&Kernel, String) -> String + Send + Sync>;

#[derive(Default)]
pub(super) struct PipelineCache {
    known: Mutex<Pipelines>,
    #[cfg(test)]
    pub tamper: std::sync::OnceLock<Tamper>,
}

impl PipelineCache {
    /// Forgets the compiled kernels, as one may be the cause of an error, or its victim.
    pub fn clear(&self) {
        lock(&self.known).clear();
    }

    /// The pipeline of each kernel, compiled if it is new.
    pub fn get(&self, context: &Context, kernels: impl IntoIterator<Item = Kernel>) -> Pipelines {
        kernels.into_iter().map(|kernel| (kernel, self.pipeline(context, &kernel))).collect()
    }

    fn pipeline(&self, context: &Context, kernel: &Kernel) -> Arc<Pipeline> {
        if let Some(known) = lock(&self.known).get(kernel) {
            return known.clone();
        }
        // The lock is free while this compiles, so that other threads go on.
        context.count_object();
        let pipeline = Arc::new(self.compile(&context.device, kernel));
        lock(&self.known).entry(*kernel).or_insert(pipeline).clone()
    }

    fn compile(&self, device: &wgpu::Device, kernel: &Kernel) -> Pipeline {
        let name = format!("narrowcast {}", kernel.name());
        let label = Some(name.as_str());
        let entry = |binding: u32, ty: BufferBindingType| wgpu::BindGroupLayoutEntry {
            binding,
            visibility: wgpu::ShaderStages::COMPUTE,
            ty: wgpu::BindingType::Buffer {
                ty,
                has_dynamic_offset: binding == 0,
                min_binding_size: None,
            },
            count: None,
        };
        let mut entries = vec![entry(0, BufferBindingType::Uniform)];
        entries.extend(kernel.storage().map(|(role, writable)| {
            entry(role as u32, BufferBindingType::Storage { read_only: !writable })
        }));
        entries.extend(
            kernel.reads_rows().then(|| entry(Kernel::ROWS_BINDING, BufferBindingType::Uniform)),
        );
        let layout = device.create_bind_group_layout(&wgpu::BindGroupLayoutDescriptor {
            label,
            entries: &entries,
        });
        let source = kernel.source();
        #[cfg(test)]
        let source = self.tamper.get().map_or(source.clone(), |tamper| tamper(kernel, source));
        let source = wgpu::ShaderSource::Wgsl(source.into());
        let pipeline = device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
            label,
            layout: Some(&device.create_pipeline_layout(&wgpu::PipelineLayoutDescriptor {
                label,
                bind_group_layouts: &[Some(&layout)],
                ..Default::default()
            })),
            module: &device.create_shader_module(wgpu::ShaderModuleDescriptor { label, source }),
            entry_point: Some(kernel.entry_point()),
            // The kernels set all the workgroup memory that they read.
            compilation_options: wgpu::PipelineCompilationOptions {
                zero_initialize_workgroup_memory: false,
                ..Default::default()
            },
            cache: None,
        });
        Pipeline { pipeline, layout, verified: AtomicBool::new(false) }
    }
}
