//! The little that the examples need of an engine: a device, buffers and its own kernels.
#![allow(dead_code)]

use std::fmt::Debug;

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
        let contents = bytemuck::cast_slice(values);
        let usage = BufferUsages::STORAGE | BufferUsages::COPY_SRC | BufferUsages::COPY_DST;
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

    /// Runs a kernel once, in a submission of its own.
    pub fn run(&self, kernel: &Kernel, workgroups: u32) {
        self.submit(|encoder| {
            kernel.record_in(&mut encoder.begin_compute_pass(&Default::default()), workgroups)
        });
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

/// Fails at the first item in which the GPU's result is not the CPU's.
pub fn compare<T: PartialEq + Debug>(what: &str, gpu: &[T], cpu: &[T]) -> Result<()> {
    compare_by(what, gpu, cpu, T::eq)
}

/// The same for float arithmetic, whose last bits differ from one device to the next.
pub fn compare_within(tolerance: f32, what: &str, gpu: &[f32], cpu: &[f32]) -> Result<()> {
    compare_by(what, gpu, cpu, |a, b| (a - b).abs() <= tolerance)
}

fn compare_by<T: Debug>(
    what: &str,
    gpu: &[T],
    cpu: &[T],
    agree: impl Fn(&T, &T) -> bool,
) -> Result<()> {
    let differs = |&nth: &usize| !gpu.get(nth).zip(cpu.get(nth)).is_some_and(|(a, b)| agree(a, b));
    match (0..gpu.len().max(cpu.len())).find(differs) {
        Some(nth) => Err(format!(
            "{what} differ at {nth}: {:?} on the GPU, {:?} on the CPU",
            gpu.get(nth),
            cpu.get(nth)
        )
        .into()),
        None => Ok(()),
    }
}

/// Made-up numbers between -1 and 1.
pub fn numbers(len: usize, seed: u64) -> Vec<f32> {
    let mut random = fastrand::Rng::with_seed(seed);
    (0..len).map(|_| 2.0 * random.f32() - 1.0).collect()
}
