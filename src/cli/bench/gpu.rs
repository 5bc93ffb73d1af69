//! Timing the resident and host paths, each beside the same bytes only moved.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use narrowcast::wgpu::{self, BufferUsages, ComputePass};
use narrowcast::wgsl::State;
use narrowcast::{Buffers, Check, Gpu};

use super::load::Load;
use super::timing::{Estimate, estimates, repeat};
use super::workload::Workload;
use super::{Path, Timing};

/// Long enough that waiting for the submission is a small part of it.
const TURN: Duration = Duration::from_millis(20);

/// The most time that a GPU gets to raise its clock before a row.
const WARM_UP: Duration = Duration::from_millis(300);

/// Times recording and running the work, many times to a submission.
pub fn resident(
    load: &Load<'_>,
    work: &Workload,
    count_losses: bool,
    budget: Duration,
) -> Result<Timing> {
    let gpu = load.gpu;
    let (prepared, copy, bare) = load.during(|| {
        let mut state = State::default();
        state.tensor_scale = work.tensor_scale;
        let (input, output) = (filled(gpu, &work.input)?, storage(gpu, work.output.len())?);
        let (scales, state) =
            (filled(gpu, &work.scales)?, filled(gpu, bytemuck::bytes_of(&state))?);
        let buffers = Buffers::new(input.slice(..), output.slice(..));
        let buffers = buffers.scales(scales.slice(..)).state(state.slice(..));
        let buffers = if count_losses { buffers.count_losses() } else { buffers };
        let prepared = gpu.prepare(work.operation(), buffers)?;
        let copy = Copy::new(gpu, (&input, work.input_bytes()), (&output, work.output.len()));
        Ok((prepared, copy, Copy::new(gpu, (&input, 16), (&output, 16))))
    })?;
    load.run_for(budget.min(WARM_UP))?;
    let [time, copy_time, dispatch_time] = estimates(
        budget,
        TURN,
        || load.burst().map(drop),
        [
            &mut |calls| time_pass(gpu, calls, &|pass| prepared.record_in(pass)),
            &mut |calls| time_pass(gpu, calls, &|pass| copy.record_in(pass)),
            &mut |calls| time_pass(gpu, calls, &|pass| bare.record_in(pass)),
        ],
    )?;
    // The copy leaves out the scales, so it is taken to move them at the same rate.
    let (read, written) = work.traffic();
    let share = (work.input_bytes() + work.output.len()) as f64 / (read + written) as f64;
    let copy_time = Estimate { median: copy_time.median / share, ..copy_time };
    let timing = Timing::new(gpu.name(), Path::Resident, time, copy_time);
    Ok(Timing { dispatch_seconds: Some(dispatch_time.median), ..timing })
}

/// Times one submission of one pass, in which `record` is called `calls` times.
pub fn time_pass(gpu: &Gpu, calls: u32, record: &dyn Fn(&mut ComputePass<'_>)) -> Result<Duration> {
    let start = Instant::now();
    let mut encoder = gpu.device().create_command_encoder(&Default::default());
    let mut pass = encoder.begin_compute_pass(&Default::default());
    (0..calls).for_each(|_| record(&mut pass));
    drop(pass);
    finish(gpu, encoder)?;
    Ok(start.elapsed())
}

/// Times a call on slices, with the full cross-check and with none.
pub fn host(load: &Load<'_>, work: &mut Workload, budget: Duration) -> Result<[Timing; 2]> {
    let gpu = load.gpu;
    let mut transfer = Transfer::new(gpu, work.traffic())?;
    let work = std::cell::RefCell::new(work);
    let [checked, unchecked] = [Check::Full, Check::Off].map(|c| gpu.clone().cross_check(c));
    let call = |calls, gpu: &Gpu| repeat(calls, || work.borrow_mut().run(|job| gpu.run(job)));
    // The first call compiles the kernels.
    load.during(|| call(1, &unchecked))?;
    load.run_for(budget.min(WARM_UP))?;
    let [with, without, copy_time] = estimates(
        budget,
        TURN,
        || load.burst().map(drop),
        [&mut |calls| call(calls, &checked), &mut |calls| call(calls, &unchecked), &mut |calls| {
            let work = &mut **work.borrow_mut();
            repeat(calls, || transfer.run(gpu, work))
        }],
    )?;
    Ok([(true, with), (false, without)].map(|(checked, time)| Timing {
        checked: Some(checked),
        ..Timing::new(gpu.name(), Path::Host, time, copy_time)
    }))
}

fn buffer(gpu: &Gpu, bytes: usize, usage: BufferUsages) -> Result<wgpu::Buffer> {
    let (size, most) = ((bytes.max(1) as u64).next_multiple_of(16), gpu.device().limits());
    ensure!(
        size <= most.max_buffer_size,
        "{} takes buffers of at most {} bytes, and this needs {size}; try fewer elements",
        gpu.name(),
        most.max_buffer_size
    );
    let scope = gpu.device().push_error_scope(wgpu::ErrorFilter::OutOfMemory);
    let descriptor = wgpu::BufferDescriptor { label: None, size, usage, mapped_at_creation: false };
    let buffer = gpu.device().create_buffer(&descriptor);
    let failure = pollster::block_on(scope.pop());
    ensure!(failure.is_none(), "{} has no room for {size} bytes; try fewer elements", gpu.name());
    Ok(buffer)
}

pub fn storage(gpu: &Gpu, bytes: usize) -> Result<wgpu::Buffer> {
    buffer(gpu, bytes, BufferUsages::STORAGE | BufferUsages::COPY_DST | BufferUsages::COPY_SRC)
}

/// The most bytes that go to or from the GPU at once.
const PART: usize = 8 << 20;

fn filled(gpu: &Gpu, bytes: &[u8]) -> Result<wgpu::Buffer> {
    let buffer = storage(gpu, bytes.len())?;
    for (at, part) in (0..).step_by(PART).zip(bytes.chunks(PART)) {
        let mut words = part.to_vec();
        words.resize(part.len().next_multiple_of(4), 0);
        gpu.queue().write_buffer(&buffer, at, &words);
        finish(gpu, gpu.device().create_command_encoder(&Default::default()))?;
    }
    Ok(buffer)
}

fn finish(gpu: &Gpu, encoder: wgpu::CommandEncoder) -> Result<()> {
    gpu.queue().submit([encoder.finish()]);
    gpu.device().poll(wgpu::PollType::wait_indefinitely())?;
    Ok(())
}

/// The copy shader, bound to the first bytes of two buffers.
pub struct Copy {
    pipeline: wgpu::ComputePipeline,
    /// With each one's workgroups.
    parts: Vec<(wgpu::BindGroup, u32)>,
}

impl Copy {
    /// The bytes that a workgroup moves with one access by each invocation.
    const ACCESS: u64 = 128 * 16;

    pub fn new(gpu: &Gpu, input: (&wgpu::Buffer, usize), output: (&wgpu::Buffer, usize)) -> Self {
        let (device, limits) = (gpu.device(), gpu.device().limits());
        let sizes = [input.1, output.1].map(|size| (size as u64).next_multiple_of(16));
        // The least counts that are in about the sizes' proportion.
        let (less, more) = (sizes[0].min(sizes[1]), sizes[0].max(sizes[1]));
        let fits =
            |&few: &u64| (more * few).abs_diff((more * few + less / 2) / less * less) <= less / 16;
        let few = (1..8).find(fits).unwrap_or(8);
        let counts = sizes.map(|size| (size * few + less / 2) / less);

        let constants = [("READS", counts[0] as f64), ("WRITES", counts[1] as f64)];
        let pipeline = device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
            label: None,
            layout: None,
            module: &device.create_shader_module(wgpu::include_wgsl!("copy.wgsl")),
            entry_point: None,
            compilation_options: wgpu::PipelineCompilationOptions {
                constants: &constants,
                ..Default::default()
            },
            cache: None,
        });
        let strides = counts.map(|count| count * Self::ACCESS);
        let groups = sizes[0].div_ceil(strides[0]).min(sizes[1].div_ceil(strides[1]));
        let most = limits.max_storage_buffer_binding_size / strides[0].max(strides[1]);
        let most = most.min(limits.max_compute_workgroups_per_dimension.into());
        let part = |first: u64| {
            let count = most.min(groups - first);
            let entries = [(0, input.0), (1, output.0)].map(|(side, buffer)| {
                let range = first * strides[side]..sizes[side].min((first + count) * strides[side]);
                let size = wgpu::BufferSize::new(range.end - range.start);
                let binding = wgpu::BufferBinding { buffer, offset: range.start, size };
                wgpu::BindGroupEntry {
                    binding: side as u32,
                    resource: wgpu::BindingResource::Buffer(binding),
                }
            });
            let layout = &pipeline.get_bind_group_layout(0);
            let descriptor = wgpu::BindGroupDescriptor { label: None, layout, entries: &entries };
            (device.create_bind_group(&descriptor), count as u32)
        };
        let parts = (0..groups).step_by(most as usize).map(part).collect();
        Self { pipeline, parts }
    }

    pub fn record_in(&self, pass: &mut ComputePass<'_>) {
        pass.set_pipeline(&self.pipeline);
        for (bind_group, groups) in &self.parts {
            pass.set_bind_group(0, bind_group, &[]);
            pass.dispatch_workgroups(*groups, 1, 1);
        }
    }
}

/// Sends a workload's input to the GPU and fetches its output's worth back, a part at a time.
struct Transfer {
    parts: usize,
    up: wgpu::Buffer,
    there: wgpu::Buffer,
    down: wgpu::Buffer,
}

impl Transfer {
    fn new(gpu: &Gpu, (read, written): (usize, usize)) -> Result<Self> {
        let parts = read.max(written).div_ceil(PART);
        let (read, written) = (read.div_ceil(parts), written.div_ceil(parts));
        Ok(Self {
            parts,
            up: buffer(gpu, read, BufferUsages::MAP_WRITE | BufferUsages::COPY_SRC)?,
            there: storage(gpu, read.max(written))?,
            down: buffer(gpu, written, BufferUsages::MAP_READ | BufferUsages::COPY_DST)?,
        })
    }

    fn run(&mut self, gpu: &Gpu, work: &mut Workload) -> Result<()> {
        let Self { parts, up, there, down } = self;
        let (read, written) =
            (work.input.len().div_ceil(*parts), work.output.len().div_ceil(*parts));
        for (input, output) in work.input.chunks(read).zip(work.output.chunks_mut(written)) {
            up.map_async(wgpu::MapMode::Write, .., drop);
            gpu.device().poll(wgpu::PollType::wait_indefinitely())?;
            up.get_mapped_range_mut(..)?.slice(..input.len()).copy_from_slice(input);
            up.unmap();
            let mut encoder = gpu.device().create_command_encoder(&Default::default());
            encoder.copy_buffer_to_buffer(up, 0, there, 0, up.size());
            encoder.copy_buffer_to_buffer(there, 0, down, 0, down.size());
            encoder.map_buffer_on_submit(down, wgpu::MapMode::Read, .., drop);
            finish(gpu, encoder)?;
            output.copy_from_slice(&down.get_mapped_range(..)?[..output.len()]);
            down.unmap();
        }
        Ok(())
    }
}
