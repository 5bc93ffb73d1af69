//! Taking a batch to the GPU and back, through staging buffers that are used again.

use std::ops::Range;

use wgpu::{BufferUsages as Usages, MapMode};

use super::batch::Batch;
use super::tasks::copy_in;
use crate::gpu::by_role::ByRole;
use crate::gpu::compat::Submission;
use crate::gpu::context::Context;
use crate::gpu::pipelines::PipelineCache;
use crate::gpu::steps::Steps;
use crate::gpu::wait::{Mapping, Wait};
use crate::spec::Result;
use crate::wgsl::{Dispatch, Role, State};

/// The staging buffers and the state buffer start with a state and a stamp, so one copy moves both.
const STAMP: Range<u64> = State::BYTES..State::BYTES + 8;
const HEADER: u64 = 64;
/// A buffer is at most this much larger than it needs to be.
const SPARE_BYTES: u64 = 1 << 20;

fn length(range: &Range<u64>) -> u64 {
    range.end - range.start
}

/// What a batch reads, besides its input.
pub(super) struct Upload<'a> {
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

/// The buffers through which a batch goes up and comes down.
struct Staging {
    /// This is mapped whenever it is not in flight.
    up: wgpu::Buffer,
    down: wgpu::Buffer,
}

/// The buffers of one host call. They grow as needed.
#[derive(Default)]
pub(super) struct BufferPool {
    /// Batches run in order, so one set serves them all.
    storage: ByRole<Option<wgpu::Buffer>>,
    idle: Vec<Staging>,
    /// This is the last batch as it was bound. Most chunks, and repeated calls, are bound alike.
    last: Option<(Vec<Dispatch>, ByRole<wgpu::Buffer>, Steps)>,
}

/// The buffers that one batch has reserved.
pub(super) struct Reserved {
    staging: Staging,
    storage: ByRole<wgpu::Buffer>,
    /// A buffer has just been allocated.
    is_new: bool,
}

/// A batch that has been submitted.
pub(super) struct InFlight {
    staging: Staging,
    submission: Submission,
    mappings: Vec<Mapping>,
    stamp: u64,
    output: Range<u64>,
    scales: Range<u64>,
}

impl Upload<'_> {
    /// The bytes of the chunk's input, and then of its scales, that follow the header.
    fn ranges(&self, batch: &Batch<'_>) -> [Range<u64>; 2] {
        let scales = if self.scales.is_empty() { 0..0 } else { batch.bound(Role::Scales) };
        [batch.bound(Role::Input), scales]
    }
}

/// The part of `bytes` that a binding covers. A binding ends on a word, and they may end before.
pub(super) fn covered(bytes: &[u8], range: Range<u64>) -> &[u8] {
    &bytes[range.start as usize..bytes.len().min(range.end as usize)]
}

impl Reserved {
    /// Fills the upload buffer. `write_input` gets the memory for the batch's input.
    pub fn fill<T>(
        &self,
        context: &Context,
        batch: &Batch<'_>,
        upload: &Upload<'_>,
        write_input: impl FnOnce(wgpu::WriteOnly<'_, [u8]>) -> T,
    ) -> Result<T> {
        let [input, scales] = upload.ranges(batch);
        let mut view =
            context.view_mut(&self.staging.up, HEADER + length(&input) + length(&scales))?;
        let (mut header, body) = view.slice(..).split_at(HEADER as usize);
        let state = upload.start.unwrap_or_default().0;
        header.slice(..State::BYTES as usize).copy_from_slice(bytemuck::bytes_of(&state));
        header
            .slice(STAMP.start as usize..STAMP.end as usize)
            .copy_from_slice(&upload.stamp.to_le_bytes());
        let (input_target, scales_target) = body.split_at(length(&input) as usize);
        copy_in(scales_target, covered(upload.scales, scales));
        Ok(write_input(input_target))
    }

    /// Records the copies that come before the dispatches.
    fn record_upload(
        &self,
        encoder: &mut wgpu::CommandEncoder,
        batch: &Batch<'_>,
        upload: &Upload<'_>,
    ) {
        let (up, storage) = (&self.staging.up, &self.storage);
        // The state stays as it is for a chunk's later batches.
        let first = if upload.start.is_some() { 0 } else { STAMP.start };
        let end = if self.is_new { STAMP.start } else { STAMP.end };
        if first < end {
            encoder.copy_buffer_to_buffer(up, first, &storage.state, first, end - first);
        }
        if self.is_new {
            // The stamp goes through each large buffer, as OpenGL hides a failure to allocate one.
            let scratch = upload.start.map(|_| &storage.scratch);
            let stops =
                [&storage.input, &storage.output, &storage.scales].into_iter().chain(scratch);
            let mut from = (up, STAMP.start);
            for to in stops.map(|buffer| (buffer, 0)).chain([(&storage.state, STAMP.start)]) {
                encoder.copy_buffer_to_buffer(from.0, from.1, to.0, to.1, length(&STAMP));
                from = to;
            }
        }
        if upload.is_partial {
            encoder.clear_buffer(&storage.output, 0, None);
            encoder.clear_buffer(&storage.scales, 0, None);
        }
        let mut at = HEADER;
        for (buffer, range) in
            [&storage.input, &storage.scales].into_iter().zip(upload.ranges(batch))
        {
            if !range.is_empty() {
                encoder.copy_buffer_to_buffer(up, at, buffer, 0, length(&range));
                at += length(&range);
            }
        }
    }
}

impl BufferPool {
    /// Finds buffers for a batch, and allocates those that are missing or too small.
    pub async fn reserve(
        &mut self,
        context: &Context,
        batch: &Batch<'_>,
        upload: &Upload<'_>,
    ) -> Result<Reserved> {
        let mut errors = Vec::new();
        let mut at_least = |known: Option<wgpu::Buffer>, size: u64, usage: Usages| match known {
            Some(buffer) if buffer.size() >= size => Ok(buffer),
            _ => {
                drop(known);
                // It has room to spare, so that slowly growing calls do not each allocate.
                let roomy = (size + (size / 4).min(SPARE_BYTES)).next_multiple_of(4096);
                let size = roomy.min(context.limits.max_buffer_size & !15).max(size);
                let (buffer, error) = context.catching(move || {
                    context.buffer(size, usage, usage.contains(Usages::MAP_WRITE))
                });
                errors.push(error);
                buffer
            }
        };
        let (up, down) = self.idle.pop().map(|Staging { up, down }| (up, down)).unzip();
        let read: u64 = upload.ranges(batch).iter().map(length).sum();
        let written = length(&batch.written(Role::Output)) + length(&batch.written(Role::Scales));
        let staging = Staging {
            up: at_least(up, HEADER + read, Usages::MAP_WRITE | Usages::COPY_SRC)?,
            down: at_least(down, HEADER + written, Usages::MAP_READ | Usages::COPY_DST)?,
        };
        let storage = ByRole::try_new(|role| {
            let size = match role {
                Role::Input | Role::Output | Role::Scales => length(&batch.bound(role)),
                Role::Scratch => upload.start.map_or(0, |(_, bytes)| bytes),
                Role::State => STAMP.end,
            };
            let usage = Usages::STORAGE | Usages::COPY_SRC | Usages::COPY_DST;
            let buffer = at_least(self.storage[role].take(), size.max(length(&STAMP)), usage);
            buffer.map(|buffer| self.storage[role].insert(buffer).clone())
        })?;
        let is_new = !errors.is_empty();
        for error in errors {
            error.await?;
        }
        Ok(Reserved { staging, storage, is_new })
    }

    /// Submits a batch whose upload buffer is filled, and starts reading it back.
    pub fn submit(
        &mut self,
        context: &Context,
        pipelines: &PipelineCache,
        batch: &Batch<'_>,
        upload: &Upload<'_>,
        reserved: Reserved,
    ) -> Result<InFlight> {
        reserved.staging.up.unmap();
        let mut encoder = context.device.create_command_encoder(&Default::default());
        reserved.record_upload(&mut encoder, batch, upload);
        let Reserved { staging, storage, .. } = reserved;

        let offset = |role: Role, byte: u64| byte - batch.bound(role).start;
        let last = match self.last.take() {
            Some(last) if last.0 == batch.dispatches && last.1 == storage => last,
            _ => {
                let find = |role| (&storage[role], -i128::from(batch.bound(role).start));
                let pipelines =
                    pipelines.get(context, batch.dispatches.iter().map(|dispatch| dispatch.kernel));
                let steps = Steps::bind(context, batch.dispatches, &pipelines, None, find)?;
                (batch.dispatches.to_vec(), storage.clone(), steps)
            }
        };
        self.last.insert(last).2.record(&mut encoder);

        let (output, scales) = (batch.written(Role::Output), batch.written(Role::Scales));
        let (Staging { up, down }, mut at) = (&staging, HEADER);
        for (role, range) in [(Role::Output, &output), (Role::Scales, &scales)] {
            if !range.is_empty() {
                let from = offset(role, range.start);
                encoder.copy_buffer_to_buffer(&storage[role], from, down, at, length(range));
                at += length(range);
            }
        }
        encoder.copy_buffer_to_buffer(&storage.state, 0, down, 0, STAMP.end);
        let submission = context.submit(encoder)?;
        let mappings =
            vec![Mapping::start(up, MapMode::Write), Mapping::start(down, MapMode::Read)];
        Ok(InFlight { staging, submission, mappings, stamp: upload.stamp, output, scales })
    }

    /// Waits for a batch, and hands what it wrote to `take`.
    pub async fn read_back(
        &mut self,
        context: &Context,
        in_flight: InFlight,
        wait: Wait,
        take: impl FnOnce(Readback<'_>) -> Result<()>,
    ) -> Result<()> {
        let InFlight { staging, submission, mappings, stamp, output, scales } = in_flight;
        context.finish(submission, mappings, wait).await?;
        let size = HEADER + length(&output) + length(&scales);
        let view = context.view(&staging.down, size)?;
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
        staging.down.unmap();
        self.idle.push(staging);
        Ok(())
    }
}
