//! Compiling kernels once, and binding dispatches to buffers.

use std::collections::HashMap;
use std::num::NonZeroU64;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use wgpu::{BufferBinding, BufferBindingType, BufferUsages};

use super::{Gpu, lock};
use crate::spec::Result;
use crate::wgsl::{Binding, Dispatch, Kernel};

#[derive(Debug)]
pub(super) struct Pipeline {
    pipeline: wgpu::ComputePipeline,
    layout: wgpu::BindGroupLayout,
    /// This very pipeline has given the CPU's bits on a probe.
    pub verified: AtomicBool,
}

pub(super) type Pipelines = HashMap<Kernel, Arc<Pipeline>>;

/// Dispatches that are ready to record.
#[derive(Clone, Debug, Default)]
pub(super) struct Steps(Vec<(wgpu::ComputePipeline, wgpu::BindGroup, u32)>);

impl Steps {
    pub fn record_in(&self, pass: &mut wgpu::ComputePass<'_>) {
        for (pipeline, bind_group, workgroups) in &self.0 {
            pass.set_pipeline(pipeline);
            pass.set_bind_group(0, bind_group, &[]);
            pass.dispatch_workgroups(*workgroups, 1, 1);
        }
    }

    pub fn record(&self, encoder: &mut wgpu::CommandEncoder) {
        self.record_in(&mut encoder.begin_compute_pass(&wgpu::ComputePassDescriptor::default()));
    }
}

impl Gpu {
    pub(super) fn buffer(
        &self,
        size: u64,
        usage: BufferUsages,
        mapped: bool,
    ) -> Result<wgpu::Buffer> {
        let largest = self.shared.limits.max_buffer_size;
        if size > largest {
            return Err(self.failure(format!(
                "the work needs a buffer of {size} bytes, and its largest has {largest}"
            )));
        }
        let label = Some("narrowcast");
        Ok(self.device().create_buffer(&wgpu::BufferDescriptor {
            label,
            size,
            usage,
            mapped_at_creation: mapped,
        }))
    }

    /// Forgets the compiled kernels, as one may be the cause of an error, or its victim.
    pub(super) fn forget_pipelines(&self) {
        lock(&self.shared.pipelines).clear();
    }

    /// The pipeline of each kernel in `dispatches`, compiled if it is new.
    pub(super) fn pipelines(&self, dispatches: &[Dispatch]) -> Pipelines {
        dispatches.iter().map(|Dispatch { kernel, .. }| (*kernel, self.pipeline(kernel))).collect()
    }

    fn pipeline(&self, kernel: &Kernel) -> Arc<Pipeline> {
        if let Some(known) = lock(&self.shared.pipelines).get(kernel) {
            return known.clone();
        }
        // Compiled outside the lock, so that other threads go on.
        let pipeline = Arc::new(self.compile(kernel));
        lock(&self.shared.pipelines).entry(*kernel).or_insert(pipeline).clone()
    }

    fn compile(&self, kernel: &Kernel) -> Pipeline {
        let (device, name) = (self.device(), format!("narrowcast {}", kernel.name()));
        let label = Some(name.as_str());
        let entry = |binding: u32, ty: BufferBindingType| wgpu::BindGroupLayoutEntry {
            binding,
            visibility: wgpu::ShaderStages::COMPUTE,
            ty: wgpu::BindingType::Buffer { ty, has_dynamic_offset: false, min_binding_size: None },
            count: None,
        };
        let mut entries = vec![entry(0, BufferBindingType::Uniform)];
        entries.extend(kernel.storage().map(|(role, writable)| {
            entry(role as u32, BufferBindingType::Storage { read_only: !writable })
        }));
        let layout = device.create_bind_group_layout(&wgpu::BindGroupLayoutDescriptor {
            label,
            entries: &entries,
        });
        let source = kernel.source();
        #[cfg(test)]
        let source =
            self.shared.tamper.get().map_or(source.clone(), |tamper| tamper(kernel, source));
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

    /// Binds `dispatches`. `find` gives each binding's buffer, and the offset of its range in that.
    ///
    /// The parameters get a buffer of their own, so that no later call changes what these do.
    pub(super) fn bind<'a>(
        &self,
        dispatches: &[Dispatch],
        pipelines: &Pipelines,
        find: impl Fn(&Binding) -> (&'a wgpu::Buffer, u64),
    ) -> Result<Steps> {
        let stride = Dispatch::PARAMETER_BYTES
            .next_multiple_of(self.shared.limits.min_uniform_buffer_offset_alignment.into());
        let per_buffer = (self.shared.limits.max_buffer_size / stride).clamp(1, 1 << 16) as usize;
        let mut steps = Vec::with_capacity(dispatches.len());
        for dispatches in dispatches.chunks(per_buffer) {
            let size = stride * (dispatches.len() as u64 - 1) + Dispatch::PARAMETER_BYTES;
            let uniforms = self.buffer(size, BufferUsages::UNIFORM, true)?;
            let offsets = || (0..).map(|nth: u64| nth * stride).zip(dispatches);
            for (offset, dispatch) in offsets() {
                let view =
                    uniforms.get_mapped_range_mut(offset..offset + Dispatch::PARAMETER_BYTES);
                view.map_err(|error| self.failure(error))?
                    .copy_from_slice(bytemuck::cast_slice(dispatch.parameters()));
            }
            uniforms.unmap();
            for (offset, dispatch) in offsets() {
                let mut entries = vec![entry(0, (&uniforms, offset), Dispatch::PARAMETER_BYTES)];
                entries.extend(dispatch.bindings.iter().map(|binding| {
                    entry(
                        binding.role as u32,
                        find(binding),
                        binding.range.end - binding.range.start,
                    )
                }));
                let Pipeline { pipeline, layout, .. } = &*pipelines[&dispatch.kernel];
                let descriptor =
                    wgpu::BindGroupDescriptor { label: None, layout, entries: &entries };
                steps.push((
                    pipeline.clone(),
                    self.device().create_bind_group(&descriptor),
                    dispatch.workgroups,
                ));
            }
        }
        Ok(Steps(steps))
    }
}

fn entry(
    binding: u32,
    (buffer, offset): (&wgpu::Buffer, u64),
    size: u64,
) -> wgpu::BindGroupEntry<'_> {
    let resource = BufferBinding { buffer, offset, size: NonZeroU64::new(size) };
    wgpu::BindGroupEntry { binding, resource: wgpu::BindingResource::Buffer(resource) }
}
