//! Binding dispatches to buffers, and recording them.

use std::num::NonZeroU64;

use wgpu::{BufferBinding, BufferUsages};

use super::context::Context;
use super::pipelines::{Pipeline, Pipelines};
use crate::spec::Result;
use crate::wgsl::{Binding, Dispatch};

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

    /// Binds `dispatches`. `find` gives each binding's buffer, and the offset of its range in that.
    ///
    /// The parameters get a buffer of their own, so that no later call changes what these do.
    pub fn bind<'a>(
        context: &Context,
        dispatches: &[Dispatch],
        pipelines: &Pipelines,
        find: impl Fn(&Binding) -> (&'a wgpu::Buffer, u64),
    ) -> Result<Self> {
        let stride = Dispatch::PARAMETER_BYTES
            .next_multiple_of(context.limits.min_uniform_buffer_offset_alignment.into());
        let per_buffer = (context.limits.max_buffer_size / stride).clamp(1, 1 << 16) as usize;
        let mut steps = Vec::with_capacity(dispatches.len());
        for dispatches in dispatches.chunks(per_buffer) {
            let size = stride * (dispatches.len() as u64 - 1) + Dispatch::PARAMETER_BYTES;
            let uniforms = context.buffer(size, BufferUsages::UNIFORM, true)?;
            let offsets = || (0..).map(|nth: u64| nth * stride).zip(dispatches);
            let mut view = context.view_mut(&uniforms, size)?;
            for (offset, dispatch) in offsets() {
                let range = offset as usize..(offset + Dispatch::PARAMETER_BYTES) as usize;
                view.slice(range).copy_from_slice(bytemuck::cast_slice(dispatch.parameters()));
            }
            drop(view);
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
                    context.device.create_bind_group(&descriptor),
                    dispatch.workgroups,
                ));
            }
        }
        Ok(Self(steps))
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
