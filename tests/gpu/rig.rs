//! Devices and buffers for the tests.

use narrowcast::selftest::Case;
use narrowcast::wgpu::{self, BufferUsages, Limits};
use narrowcast::{Check, Device, Gpu, Operation};

pub use crate::adapters::{ADAPTERS, gpus, open};

/// The least that WebGPU's compatibility mode promises.
pub fn floor() -> Limits {
    let (max_compute_invocations_per_workgroup, max_compute_workgroup_size_x) = (128, 128);
    Limits {
        max_compute_invocations_per_workgroup,
        max_compute_workgroup_size_x,
        ..Limits::downlevel_defaults()
    }
}

/// Limits that cut a small tensor into many chunks and windows.
pub fn tiny(max_buffer_size: u64) -> Limits {
    Limits {
        max_buffer_size,
        max_storage_buffer_binding_size: 2048,
        max_compute_workgroups_per_dimension: 3,
        ..floor()
    }
}

pub fn check(gpus: &[Gpu], case: narrowcast::Result<Case>) {
    let case = case.unwrap();
    for gpu in gpus {
        let outcome = case.check(&Device::from(gpu.clone().cross_check(Check::Off)));
        outcome.unwrap_or_else(|error| panic!("{}: {error}", case.operation()));
    }
}

/// Checks wild and tame inputs.
pub fn check_seeds(gpus: &[Gpu], operation: Operation) {
    (0..4).for_each(|seed| check(gpus, Case::new(operation, seed)));
}

/// The same, on the kernels that count no losses.
pub fn check_uncounted(gpus: &[Gpu], operation: Operation) {
    (0..4).for_each(|seed| check(gpus, Case::new(operation, seed).map(Case::uncounted)));
}

/// What a buffer holds where nothing has been written.
pub const CANARY: u8 = 0xC5;

/// A storage buffer of `size` bytes that starts with `bytes`.
pub fn buffer(gpu: &Gpu, bytes: &[u8], size: u64) -> wgpu::Buffer {
    use wgpu::util::DeviceExt;
    let mut contents = bytes.to_vec();
    contents.resize((size as usize).max(bytes.len()).max(4).next_multiple_of(4), CANARY);
    let usage = BufferUsages::STORAGE
        | BufferUsages::UNIFORM
        | BufferUsages::COPY_SRC
        | BufferUsages::COPY_DST;
    gpu.device().create_buffer_init(&wgpu::util::BufferInitDescriptor {
        label: None,
        contents: &contents,
        usage,
    })
}

pub fn submit(gpu: &Gpu, record: impl FnOnce(&mut wgpu::CommandEncoder)) {
    let mut encoder = gpu.device().create_command_encoder(&Default::default());
    record(&mut encoder);
    gpu.queue().submit([encoder.finish()]).unwrap();
}

pub fn read(gpu: &Gpu, buffer: &wgpu::Buffer) -> Vec<u8> {
    let (size, usage) = (buffer.size(), BufferUsages::MAP_READ | BufferUsages::COPY_DST);
    let staging = gpu.device().create_buffer(&wgpu::BufferDescriptor {
        label: None,
        size,
        usage,
        mapped_at_creation: false,
    });
    submit(gpu, |encoder| encoder.copy_buffer_to_buffer(buffer, 0, &staging, 0, size));
    staging.map_async(wgpu::MapMode::Read, .., Result::unwrap);
    gpu.device().poll(wgpu::PollType::wait_indefinitely()).unwrap();
    staging.get_mapped_range(..).unwrap().to_vec()
}

/// Runs `source` as a user would: with an automatic layout, and each buffer bound from an offset to its end.
pub fn dispatch(gpu: &Gpu, source: &str, bindings: &[(u32, &wgpu::Buffer, u64)], workgroups: u32) {
    run_pipeline(gpu, &pipeline(gpu, source), bindings, workgroups);
}

pub fn pipeline(gpu: &Gpu, source: &str) -> wgpu::ComputePipeline {
    let (device, source) = (gpu.device(), wgpu::ShaderSource::Wgsl(source.into()));
    device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
        label: None,
        layout: None,
        module: &device.create_shader_module(wgpu::ShaderModuleDescriptor { label: None, source }),
        entry_point: None,
        compilation_options: Default::default(),
        cache: None,
    })
}

pub fn run_pipeline(
    gpu: &Gpu,
    pipeline: &wgpu::ComputePipeline,
    bindings: &[(u32, &wgpu::Buffer, u64)],
    workgroups: u32,
) {
    let entries: Vec<_> = bindings
        .iter()
        .map(|&(binding, buffer, offset)| wgpu::BindGroupEntry {
            binding,
            resource: wgpu::BindingResource::Buffer(wgpu::BufferBinding {
                buffer,
                offset,
                size: None,
            }),
        })
        .collect();
    let layout = &pipeline.get_bind_group_layout(0);
    let group = gpu.device().create_bind_group(&wgpu::BindGroupDescriptor {
        label: None,
        layout,
        entries: &entries,
    });
    submit(gpu, |encoder| {
        let mut pass = encoder.begin_compute_pass(&Default::default());
        pass.set_pipeline(pipeline);
        pass.set_bind_group(0, &group, &[]);
        pass.dispatch_workgroups(workgroups, 1, 1);
    });
}

/// Seeded values of many sizes.
pub fn values(len: u64, seed: u64) -> Vec<f32> {
    let mut random = fastrand::Rng::with_seed(seed);
    (0..len).map(|_| (random.f32() - 0.5) * 2f32.powi(random.i32(-12..12))).collect()
}
