//! Taking a batch to the GPU and back, through staging buffers that are used again.

use std::ops::Range;

use wgpu::{BufferUsages as Usages, MapMode};

use super::batch::Batch;
use crate::gpu::by_role::ByRole;
use crate::gpu::compat::Submission;
use crate::gpu::context::Context;
use crate::gpu::pipelines::PipelineCache;
use crate::gpu::steps::Steps;
use crate::gpu::wait::{Mapping, Wait};
use crate::spec::Result;
use crate::wgsl::{Binding, Dispatch, Role, State};

/// Each staging buffer starts with a state and a stamp.
const STAMP: Range<u64> = State::BYTES..State::BYTES + 8;
const HEADER: u64 = 64;

fn length(range: &Range<u64>) -> u64 {
    range.end - range.start
}

/// What a batch reads.
pub(super) struct Upload<'a> {
    pub input: &'a [u8],
    /// The scales are empty unless they are read.
    pub scales: &'a [u8],
    /// A chunk's first batch has the state to start from, and the bytes of scratch that it needs.
    pub start: Option<(State, u64)>,
    pub stamp: u64,
    /// The chunk takes several batches. They may share words, so each starts from zeros.
    pub is_partial: bool,
}

/// What a batch wrote. Each stretch of bytes comes with its place in the chunk.
pub(super) struct Readback<'a> {
    pub output: (usize, &'a [u8]),
    pub scales: (usize, &'a [u8]),
    pub state: State,
}

#[derive(Default)]
struct Staging {
    /// This is mapped whenever it is not in flight.
    up: Option<wgpu::Buffer>,
    down: Option<wgpu::Buffer>,
}

/// The buffers of one host call. They grow as needed.
#[derive(Default)]
pub(super) struct BufferPool {
    /// Batches run in order, so one set serves them all.
    storage: ByRole<Option<wgpu::Buffer>>,
    idle: Vec<Staging>,
    /// The last batch as it was bound. Most chunks, and repeated calls, are bound alike.
    last: Option<(Vec<Dispatch>, ByRole<wgpu::Buffer>, Steps)>,
}

/// A batch that has been submitted.
pub(super) struct InFlight {
    up: wgpu::Buffer,
    down: wgpu::Buffer,
    submission: Submission,
    mappings: Vec<Mapping>,
    stamp: u64,
    output: Range<u64>,
    scales: Range<u64>,
}

impl Context {
    /// The buffer that there is, if it has `size` bytes, and otherwise a new one.
    fn at_least(
        &self,
        known: Option<wgpu::Buffer>,
        size: u64,
        usage: Usages,
    ) -> Result<wgpu::Buffer> {
        match known {
            Some(buffer) if buffer.size() >= size => Ok(buffer),
            _ => {
                // It has room to spare, so that slowly growing calls do not each allocate.
                let roomy =
                    (size + size / 4).next_multiple_of(4096).min(self.limits.max_buffer_size & !15);
                self.buffer(roomy.max(size), usage, usage.contains(Usages::MAP_WRITE))
            }
        }
    }
}

impl BufferPool {
    /// Uploads, dispatches and starts reading back.
    pub fn submit(
        &mut self,
        context: &Context,
        pipelines: &PipelineCache,
        batch: &Batch<'_>,
        upload: Upload<'_>,
    ) -> Result<InFlight> {
        let input = batch.bound(Role::Input);
        let read_scales = if upload.scales.is_empty() { 0..0 } else { batch.bound(Role::Scales) };
        let (output, scales) = (batch.written(Role::Output), batch.written(Role::Scales));
        let staging = self.idle.pop().unwrap_or_default();
        let up_size = HEADER + length(&input) + length(&read_scales);
        let up = context.at_least(staging.up, up_size, Usages::MAP_WRITE | Usages::COPY_SRC)?;
        let down_size = HEADER + length(&output) + length(&scales);
        let down =
            context.at_least(staging.down, down_size, Usages::MAP_READ | Usages::COPY_DST)?;
        let buffers = ByRole::try_new(|role| {
            let size = match role {
                Role::Input | Role::Output | Role::Scales => length(&batch.bound(role)),
                Role::Scratch => upload.start.map_or(0, |(_, bytes)| bytes),
                Role::State => State::BYTES,
            };
            let usage = Usages::STORAGE | Usages::COPY_SRC | Usages::COPY_DST;
            let buffer =
                context.at_least(self.storage[role].take(), size.max(length(&STAMP)), usage);
            buffer.map(|buffer| self.storage[role].insert(buffer).clone())
        })?;
        let buffer = |role: Role| &buffers[role];

        let mut encoder = context.device.create_command_encoder(&Default::default());
        let mut view = context.view_mut(&up, up_size)?;
        let mut write = |at: u64, bytes: &[u8]| {
            view.slice(at as usize..at as usize + bytes.len()).copy_from_slice(bytes)
        };
        if let Some((state, _)) = upload.start {
            write(0, bytemuck::bytes_of(&state));
            encoder.copy_buffer_to_buffer(&up, 0, buffer(Role::State), 0, State::BYTES);
        }
        // The stamp goes through each large buffer, as OpenGL hides a failure to allocate one.
        write(STAMP.start, &upload.stamp.to_le_bytes());
        let stops = [Role::Input, Role::Output, Role::Scales, Role::Scratch];
        let stops = &stops[..if upload.start.is_some() { 4 } else { 3 }];
        let mut from = (&up, STAMP.start);
        for to in stops.iter().map(|&role| (buffer(role), 0)).chain([(&down, STAMP.start)]) {
            encoder.copy_buffer_to_buffer(from.0, from.1, to.0, to.1, length(&STAMP));
            from = to;
        }
        if upload.is_partial {
            [Role::Output, Role::Scales]
                .into_iter()
                .for_each(|role| encoder.clear_buffer(buffer(role), 0, None));
        }
        let mut at = HEADER;
        for (role, range, bytes) in
            [(Role::Input, input, upload.input), (Role::Scales, read_scales, upload.scales)]
        {
            // A binding ends on a word, and the tensor may end before that.
            write(at, &bytes[range.start as usize..bytes.len().min(range.end as usize)]);
            encoder.copy_buffer_to_buffer(&up, at, buffer(role), 0, length(&range));
            at += length(&range);
        }
        drop(view);
        up.unmap();

        let offset = |role: Role, byte: u64| byte - batch.bound(role).start;
        let last = match self.last.take() {
            Some(last) if last.0 == batch.dispatches && last.1 == buffers => last,
            _ => {
                let find = |b: &Binding| (buffer(b.role), offset(b.role, b.range.start));
                let steps = Steps::bind(
                    context,
                    batch.dispatches,
                    &pipelines.get(context, batch.dispatches),
                    find,
                )?;
                (batch.dispatches.to_vec(), buffers.clone(), steps)
            }
        };
        self.last.insert(last).2.record(&mut encoder);

        let mut at = HEADER;
        for (role, range) in [(Role::Output, &output), (Role::Scales, &scales)] {
            if !range.is_empty() {
                encoder.copy_buffer_to_buffer(
                    buffer(role),
                    offset(role, range.start),
                    &down,
                    at,
                    length(range),
                );
                at += length(range);
            }
        }
        encoder.copy_buffer_to_buffer(buffer(Role::State), 0, &down, 0, State::BYTES);
        let submission = context.submit(encoder)?;
        let mappings =
            vec![Mapping::start(&up, MapMode::Write), Mapping::start(&down, MapMode::Read)];
        Ok(InFlight { up, down, submission, mappings, stamp: upload.stamp, output, scales })
    }

    /// Waits for a batch, and hands what it wrote to `take`.
    pub async fn read_back(
        &mut self,
        context: &Context,
        in_flight: InFlight,
        wait: Wait,
        take: impl FnOnce(Readback<'_>) -> Result<()>,
    ) -> Result<()> {
        let InFlight { up, down, submission, mappings, stamp, output, scales } = in_flight;
        context.finish(submission, mappings, wait).await?;
        let size = HEADER + length(&output) + length(&scales);
        let view = context.view(&down, size)?;
        let (header, body) = view.split_at(HEADER as usize);
        // A driver may drop a submission and report no error, which would leave the last one's bytes.
        if header[STAMP.start as usize..STAMP.end as usize] != stamp.to_le_bytes() {
            return Err(context
                .failure("it did not run the work that it was given; it may be out of memory"));
        }
        let (output_bytes, scales_bytes) = body.split_at(length(&output) as usize);
        take(Readback {
            output: (output.start as usize, output_bytes),
            scales: (scales.start as usize, scales_bytes),
            state: bytemuck::pod_read_unaligned(&header[..State::BYTES as usize]),
        })?;
        drop(view);
        down.unmap();
        self.idle.push(Staging { up: Some(up), down: Some(down) });
        Ok(())
    }
}
