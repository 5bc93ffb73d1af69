//! The little that the examples need of an engine: a device, buffers and its own kernels.
#![allow(dead_code)]

use narrowcast::wgpu::{self, BufferUsages, util::DeviceExt};

pub type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

pub struct Engine {
    pub device: wgpu::Device,
    pub queue: wgpu::Queue,
}

/// A pipeline, with its buffers bound in order.
pub struct Kernel(wgpu::ComputePipeline, wgpu::BindGroup);

impl Engine {
    pub fn new() -> Result<Self> {
        // wgpu's own first choice can be an adapter that does not open.
        let gpu = narrowcast::Gpu::open()?;
        println!("On {}", gpu.name());
        Ok(Self { device: gpu.device().clone(), queue: gpu.queue().clone() })
    }

    pub fn upload(&self, values: &[impl bytemuck::Pod]) -> wgpu::Buffer {
        let (contents, usage) =
            (bytemuck::cast_slice(values), BufferUsages::STORAGE | BufferUsages::COPY_SRC);
        self.device.create_buffer_init(&wgpu::util::BufferInitDescriptor {
            label: None,
            contents,
            usage,
        })
    }

    pub fn zeros(&self, bytes: u64) -> wgpu::Buffer {
        self.upload(&vec![0u32; bytes.div_ceil(4) as usize])
    }

    pub fn download<T: bytemuck::Pod>(&self, buffer: &wgpu::Buffer) -> Result<Vec<T>> {
        let (size, usage) = (buffer.size(), BufferUsages::MAP_READ | BufferUsages::COPY_DST);
        let descriptor =
            wgpu::BufferDescriptor { label: None, size, usage, mapped_at_creation: false };
        let staging = self.device.create_buffer(&descriptor);
        self.submit(|encoder| encoder.copy_buffer_to_buffer(buffer, 0, &staging, 0, size));
        staging.map_async(wgpu::MapMode::Read, .., |_| {});
        self.device.poll(wgpu::PollType::wait_indefinitely())?;
        Ok(bytemuck::pod_collect_to_vec(&staging.get_mapped_range(..)?))
    }

    pub fn submit(&self, record: impl FnOnce(&mut wgpu::CommandEncoder)) {
        let mut encoder = self.device.create_command_encoder(&Default::default());
        record(&mut encoder);
        self.queue.submit([encoder.finish()]);
    }

    pub fn kernel(&self, source: &str, buffers: &[&wgpu::Buffer]) -> Kernel {
        let source = wgpu::ShaderSource::Wgsl(source.into());
        let pipeline = self.device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
            label: None,
            layout: None,
            module: &self
                .device
                .create_shader_module(wgpu::ShaderModuleDescriptor { label: None, source }),
            entry_point: None,
            compilation_options: Default::default(),
            cache: None,
        });
        let entry = |(binding, buffer)| wgpu::BindGroupEntry {
            binding,
            resource: wgpu::Buffer::as_entire_binding(buffer),
        };
        let entries: Vec<_> = (0..).zip(buffers.iter().copied()).map(entry).collect();
        let layout = &pipeline.get_bind_group_layout(0);
        let group = self.device.create_bind_group(&wgpu::BindGroupDescriptor {
            label: None,
            layout,
            entries: &entries,
        });
        Kernel(pipeline, group)
    }
}

impl Kernel {
    pub fn record_in(&self, pass: &mut wgpu::ComputePass<'_>, workgroups: u32) {
        pass.set_pipeline(&self.0);
        pass.set_bind_group(0, &self.1, &[]);
        pass.dispatch_workgroups(workgroups, 1, 1);
    }
}

/// Made-up numbers between -1 and 1.
pub fn numbers(len: usize, seed: u64) -> Vec<f32> {
    let mut random = fastrand::Rng::with_seed(seed);
    (0..len).map(|_| 2.0 * random.f32() - 1.0).collect()
}
