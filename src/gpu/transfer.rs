//! One trip to the GPU and back, through staging buffers that are used again.

use std::ops::Range;

use wgpu::{BufferUsages as Usages, MapMode};

use super::Gpu;
use super::pipelines::Steps;
use super::wait::{Mapping, Submission, Wait};
use crate::spec::Result;
use crate::wgsl::{Binding, Dispatch, Role, State};

/// Each staging buffer starts with a state and a stamp.
const STAMP: Range<u64> = State::BYTES..State::BYTES + 8;
const HEADER: u64 = 64;

/// Dispatches that run in one submission, with the bytes of a piece that they bind and write.
#[derive(Default)]
pub(super) struct Trip<'a> {
    dispatches: &'a [Dispatch],
    /// By [`Role`].
    bound: [Option<Range<u64>>; 6],
    written: [Option<Range<u64>>; 6],
}

fn widen(known: &Option<Range<u64>>, range: Range<u64>) -> Range<u64> {
    known
        .as_ref()
        .map_or(range.clone(), |known| known.start.min(range.start)..known.end.max(range.end))
}

impl<'a> Trip<'a> {
    /// Groups dispatches so that no trip binds more than `capacity` bytes of a tensor. Scratch and
    /// state stay on the GPU between trips.
    pub fn group(dispatches: &'a [Dispatch], capacity: u64) -> Vec<Self> {
        let (mut trips, mut trip, mut first) = (Vec::new(), Self::default(), 0);
        for (nth, dispatch) in dispatches.iter().enumerate() {
            let travels =
                || dispatch.bindings.iter().filter(|b| b.role as usize <= Role::Scales as usize);
            let mut spans = travels().map(|b| widen(&trip.bound[b.role as usize], b.range.clone()));
            if spans.any(|span| span.end - span.start > capacity) {
                trips.push(std::mem::take(&mut trip));
                first = nth;
            }
            for binding in travels() {
                let role = binding.role as usize;
                trip.bound[role] = Some(widen(&trip.bound[role], binding.range.clone()));
                if dispatch.kernel.storage().any(|storage| storage == (binding.role, true)) {
                    trip.written[role] =
                        Some(widen(&trip.written[role], binding.first_used..binding.range.end));
                }
            }
            trip.dispatches = &dispatches[first..=nth];
        }
        trips.push(trip);
        trips
    }

    fn bound(&self, role: Role) -> Range<u64> {
        self.bound[role as usize].clone().unwrap_or_default()
    }

    fn written(&self, role: Role) -> Range<u64> {
        self.written[role as usize].clone().unwrap_or_default()
    }
}

fn length(range: &Range<u64>) -> u64 {
    range.end - range.start
}

/// What a trip takes with it.
pub(super) struct Cargo<'a> {
    pub input: &'a [u8],
    /// Empty unless they are read.
    pub scales: &'a [u8],
    /// For a piece's first trip: the state to start from, and the bytes of scratch that it needs.
    pub start: Option<(State, u64)>,
    pub stamp: u64,
    /// The piece takes several trips. They may share words, so each starts from zeros.
    pub is_partial: bool,
}

/// What a trip brings back. Each stretch of bytes comes with its place in the piece.
pub(super) struct Haul<'a> {
    pub output: (usize, &'a [u8]),
    pub scales: (usize, &'a [u8]),
    pub state: State,
}

#[derive(Default)]
struct Staging {
    /// Mapped whenever it is not in flight.
    up: Option<wgpu::Buffer>,
    down: Option<wgpu::Buffer>,
}

/// The buffers of one host call. They grow as needed.
#[derive(Default)]
pub(super) struct Rig {
    /// By [`Role`]. Trips run in order, so one set serves them all.
    storage: [Option<wgpu::Buffer>; 6],
    idle: Vec<Staging>,
    /// The last trip as it was bound. Most chunks, and repeated calls, are bound alike.
    last: Option<(Vec<Dispatch>, [wgpu::Buffer; 5], Steps)>,
}

/// A trip that has been submitted.
pub(super) struct Flight {
    up: wgpu::Buffer,
    down: wgpu::Buffer,
    submission: Submission,
    mappings: Vec<Mapping>,
    stamp: u64,
    output: Range<u64>,
    scales: Range<u64>,
}

impl Gpu {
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
                // Room to spare, so that slowly growing calls do not each allocate.
                let roomy = (size + size / 4)
                    .next_multiple_of(4096)
                    .min(self.shared.limits.max_buffer_size & !15);
                self.buffer(roomy.max(size), usage, usage.contains(Usages::MAP_WRITE))
            }
        }
    }
}

impl Rig {
    /// Uploads, dispatches and starts reading back.
    pub fn launch(&mut self, gpu: &Gpu, trip: &Trip<'_>, cargo: Cargo<'_>) -> Result<Flight> {
        let input = trip.bound(Role::Input);
        let read_scales = if cargo.scales.is_empty() { 0..0 } else { trip.bound(Role::Scales) };
        let (output, scales) = (trip.written(Role::Output), trip.written(Role::Scales));
        let staging = self.idle.pop().unwrap_or_default();
        let up_size = HEADER + length(&input) + length(&read_scales);
        let up = gpu.at_least(staging.up, up_size, Usages::MAP_WRITE | Usages::COPY_SRC)?;
        let down_size = HEADER + length(&output) + length(&scales);
        let down = gpu.at_least(staging.down, down_size, Usages::MAP_READ | Usages::COPY_DST)?;
        let mut storage = |role: Role, size: u64| {
            let (slot, usage) = (
                &mut self.storage[role as usize],
                Usages::STORAGE | Usages::COPY_SRC | Usages::COPY_DST,
            );
            gpu.at_least(slot.take(), size.max(length(&STAMP)), usage)
                .map(|buffer| slot.insert(buffer).clone())
        };
        let [input_buffer, output_buffer, scales_buffer] =
            [Role::Input, Role::Output, Role::Scales]
                .map(|role| storage(role, length(&trip.bound(role))));
        let scratch = storage(Role::Scratch, cargo.start.map_or(0, |(_, bytes)| bytes))?;
        let buffers = [
            input_buffer?,
            output_buffer?,
            scales_buffer?,
            scratch,
            storage(Role::State, State::BYTES)?,
        ];
        let buffer = |role: Role| &buffers[role as usize - 1];

        let mut encoder = gpu.device().create_command_encoder(&Default::default());
        let mut view = up.get_mapped_range_mut(..up_size).map_err(|error| gpu.failure(error))?;
        let mut write = |at: u64, bytes: &[u8]| {
            view.slice(at as usize..at as usize + bytes.len()).copy_from_slice(bytes)
        };
        if let Some((state, _)) = cargo.start {
            write(0, bytemuck::bytes_of(&state));
            encoder.copy_buffer_to_buffer(&up, 0, buffer(Role::State), 0, State::BYTES);
        }
        // The stamp goes through each large buffer, as OpenGL hides a failure to allocate one.
        write(STAMP.start, &cargo.stamp.to_le_bytes());
        let stops = [Role::Input, Role::Output, Role::Scales, Role::Scratch];
        let stops = &stops[..if cargo.start.is_some() { 4 } else { 3 }];
        let mut from = (&up, STAMP.start);
        for to in stops.iter().map(|&role| (buffer(role), 0)).chain([(&down, STAMP.start)]) {
            encoder.copy_buffer_to_buffer(from.0, from.1, to.0, to.1, length(&STAMP));
            from = to;
        }
        if cargo.is_partial {
            [Role::Output, Role::Scales]
                .into_iter()
                .for_each(|role| encoder.clear_buffer(buffer(role), 0, None));
        }
        let mut at = HEADER;
        for (role, range, bytes) in
            [(Role::Input, input, cargo.input), (Role::Scales, read_scales, cargo.scales)]
        {
            // A binding ends on a word, and the tensor may end before that.
            write(at, &bytes[range.start as usize..bytes.len().min(range.end as usize)]);
            encoder.copy_buffer_to_buffer(&up, at, buffer(role), 0, length(&range));
            at += length(&range);
        }
        drop(view);
        up.unmap();

        let offset = |role: Role, byte: u64| byte - trip.bound(role).start;
        let last = match self.last.take() {
            Some(last) if last.0 == trip.dispatches && last.1 == buffers => last,
            _ => {
                let find = |b: &Binding| (buffer(b.role), offset(b.role, b.range.start));
                let steps = gpu.bind(trip.dispatches, &gpu.pipelines(trip.dispatches), find)?;
                (trip.dispatches.to_vec(), buffers.clone(), steps)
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
        let submission = gpu.submit(encoder)?;
        let mappings =
            vec![Mapping::start(&up, MapMode::Write), Mapping::start(&down, MapMode::Read)];
        Ok(Flight { up, down, submission, mappings, stamp: cargo.stamp, output, scales })
    }

    /// Waits for a trip, and hands what it brought to `unload`.
    pub async fn land(
        &mut self,
        gpu: &Gpu,
        flight: Flight,
        wait: Wait,
        unload: impl FnOnce(Haul<'_>) -> Result<()>,
    ) -> Result<()> {
        let Flight { up, down, submission, mappings, stamp, output, scales } = flight;
        gpu.finish(submission, mappings, wait).await?;
        let size = HEADER + length(&output) + length(&scales);
        let view = down.get_mapped_range(..size).map_err(|error| gpu.failure(error))?;
        let (header, body) = view.split_at(HEADER as usize);
        // A driver may drop a submission and report no error, which would leave the last one's bytes.
        if header[STAMP.start as usize..STAMP.end as usize] != stamp.to_le_bytes() {
            return Err(
                gpu.failure("it did not run the work that it was given; it may be out of memory")
            );
        }
        let (output_bytes, scales_bytes) = body.split_at(length(&output) as usize);
        unload(Haul {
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
