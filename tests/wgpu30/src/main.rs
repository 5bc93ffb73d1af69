//! Prepares operations on a device of wgpu 30, and compares their bits with the CPU's.

use narrowcast::wgsl::State;
use narrowcast::{Buffers, Cast, Format, Gpu, Operation, Quantized, Scheme, Shape};
use wgpu::{BufferUsages, util::DeviceExt};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

struct Engine {
    device: wgpu::Device,
    queue: wgpu::Queue,
}

impl Engine {
    async fn new() -> Result<Self> {
        let descriptor = wgpu::InstanceDescriptor::new_without_display_handle_from_env();
        let adapter = wgpu::Instance::new(descriptor).request_adapter(&Default::default()).await;
        let adapter = adapter.map_err(|error| {
            format!("{error}; install a Vulkan driver, such as Debian's mesa-vulkan-drivers")
        })?;
        let (device, queue) = adapter.request_device(&Default::default()).await?;
        Ok(Self { device, queue })
    }

    fn upload(&self, contents: &[u8]) -> wgpu::Buffer {
        let usage = BufferUsages::STORAGE | BufferUsages::COPY_SRC;
        let descriptor = wgpu::util::BufferInitDescriptor { label: None, contents, usage };
        self.device.create_buffer_init(&descriptor)
    }

    fn submit(&self, record: impl FnOnce(&mut wgpu::CommandEncoder)) {
        let mut encoder = self.device.create_command_encoder(&Default::default());
        record(&mut encoder);
        self.queue.submit([encoder.finish()]);
    }

    fn download(&self, buffer: &wgpu::Buffer) -> Result<Vec<u8>> {
        let (size, usage) = (buffer.size(), BufferUsages::MAP_READ | BufferUsages::COPY_DST);
        let descriptor =
            wgpu::BufferDescriptor { label: None, size, usage, mapped_at_creation: false };
        let staging = self.device.create_buffer(&descriptor);
        self.submit(|encoder| encoder.copy_buffer_to_buffer(buffer, 0, &staging, 0, size));
        staging.map_async(wgpu::MapMode::Read, .., |_| {});
        self.device.poll(wgpu::PollType::wait_indefinitely())?;
        Ok(staging.get_mapped_range(..)?.to_vec())
    }
}

fn main() -> Result<()> {
    let engine = pollster::block_on(Engine::new())?;
    let gpu = Gpu::from_device(&engine.device, &engine.queue);
    let shape = Shape::new(8, 256);
    let values: Vec<f32> = (0..shape.elements()).map(|i| (i as f32).sin() * i as f32).collect();
    let input = engine.upload(bytemuck::cast_slice(&values));

    for scheme in [Scheme::FP8_ROW, Scheme::MXFP4, Scheme::NVFP4] {
        let operation = Operation::quantize(scheme, Format::FLOAT32, shape);
        let [codes, scales, state] =
            [operation.output_bytes(), operation.scales_bytes(), State::BYTES]
                .map(|bytes| engine.upload(&vec![0; bytes as usize]));
        let buffers = Buffers::new(input.slice(..), codes.slice(..));
        let buffers = buffers.scales(scales.slice(..)).state(state.slice(..)).count_losses();
        let prepared = gpu.prepare(operation, buffers)?;
        engine.submit(|encoder| prepared.record(encoder));

        let mut expected = Quantized::new(scheme, shape)?;
        let losses = narrowcast::quantize(&values, &mut expected)?;
        assert!(engine.download(&codes)? == expected.codes, "{operation}: the codes differ");
        assert!(engine.download(&scales)? == expected.scales, "{operation}: the scales differ");
        let state: State = bytemuck::pod_read_unaligned(&engine.download(&state)?);
        assert_eq!(state.losses(), losses, "{operation}");
    }

    // A slice this long is shared among threads.
    let (cast, values) = (Cast::to(Format::FLOAT8_E4M3FN), values.repeat(200));
    let on_slices = gpu.convert_to_vec::<u8>(cast, &values)?;
    assert!(on_slices == narrowcast::convert_to_vec(cast, &values)?, "{cast}: the codes differ");
    println!("wgpu 30 on {} gives the CPU's bits.", gpu.name());
    Ok(())
}
