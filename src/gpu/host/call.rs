//! One call on host memory: sending its chunks, checking what comes back, and writing it out.

use std::collections::VecDeque;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};

use super::batch::Batch;
use super::chunks::{Chunk, Chunker};
use super::transfer::{BufferPool, InFlight, Readback, Upload};
use crate::check::{Answer, Check, compare_amax};
use crate::cpu;
use crate::gpu::context::{Context, lock};
use crate::gpu::pipelines::PipelineCache;
use crate::gpu::wait::Wait;
use crate::spec::{Job, Losses, Operation, Result, Scales, Scheme, Shape, Values};
use crate::wgsl::{Limits, Options, Plan, Role, State};

/// A chunk is large enough to hide the cost of a submission, and small enough for the steps to overlap.
const CHUNK_BYTES: u64 = 4 << 20;
/// One batch is on the GPU while the next is uploaded and the last is read.
const IN_FLIGHT: usize = 3;
/// [`Check::Sample`] repeats one chunk in this many.
const SAMPLE_PERIOD: u64 = 8;

/// What the host path keeps from one call to the next.
#[derive(Default)]
pub(in crate::gpu) struct HostPath {
    /// A finished call leaves its buffers here for the next.
    spare: Mutex<Option<BufferPool>>,
    /// Chunks are counted across calls, to sample them.
    chunks: AtomicU64,
    /// Batches are counted across calls, to stamp them.
    batches: AtomicU64,
}

/// Where and how one job runs.
#[derive(Clone, Copy)]
pub(in crate::gpu) struct Call<'a> {
    pub context: &'a Context,
    pub pipelines: &'a PipelineCache,
    pub host: &'a HostPath,
    pub check: Check,
    pub wait: Wait,
    pub counts_losses: bool,
}

impl Call<'_> {
    /// Does the job's work. An element with no result gets code 0, and is counted.
    pub async fn execute(self, job: &mut Job<'_>) -> Result<Losses> {
        let device = self.context.plan_limits();
        // A staging buffer holds elements, scales and a header.
        let capacity =
            device.binding_bytes.min(self.context.limits.max_buffer_size / 3).min(4 * CHUNK_BYTES);
        let (limits, bytes) =
            (Limits { binding_bytes: capacity, ..device }, capacity.min(CHUNK_BYTES));
        let pool = lock(&self.host.spare).take().unwrap_or_default();
        let mut stream = Stream {
            call: self,
            limits,
            pool,
            in_flight: VecDeque::new(),
            totals: Totals::default(),
        };

        let mut chunker = Chunker::new(job.operation, bytes);
        if chunker.needs_amax() {
            let shape = Shape::new(1, job.operation.elements());
            let whole = Operation::quantize(Scheme::FP8_TENSOR, job.operation.values, shape);
            stream.sweep(job, Chunker::new(whole, bytes), Goal::Amax).await?;
            chunker = chunker.given_amax(f32::from_bits(stream.totals.amax));
        }
        stream.sweep(job, chunker, Goal::Answer).await?;
        *lock(&self.host.spare) = Some(stream.pool);
        Ok(stream.totals.losses)
    }
}

#[derive(Clone, Copy)]
enum Goal {
    Amax,
    Answer,
}

/// What the CPU made of a chunk, if it was asked.
enum Expected {
    Amax(Option<f32>),
    Answer(Option<Answer>),
}

/// The chunks on their way to the GPU and back.
struct Stream<'a> {
    call: Call<'a>,
    limits: Limits,
    pool: BufferPool,
    /// A chunk's last batch carries what is expected of the chunk.
    in_flight: VecDeque<(InFlight, Chunk, Option<Expected>)>,
    totals: Totals,
}

#[derive(Default)]
struct Totals {
    losses: Losses,
    /// The amax is kept as bits, so that NaN ranks highest.
    amax: u32,
    /// What the earlier batches of a chunk have brought, if it takes several.
    gathered: Option<Answer>,
}

impl Stream<'_> {
    async fn sweep(&mut self, job: &mut Job<'_>, chunker: Chunker, goal: Goal) -> Result<()> {
        for chunk in chunker.chunks() {
            self.send(job, chunk, goal).await?;
        }
        self.receive(job, 0).await
    }

    async fn send(&mut self, job: &mut Job<'_>, chunk: Chunk, goal: Goal) -> Result<()> {
        let Call { context, pipelines, host, check, counts_losses, .. } = self.call;
        let (operation, limits) = (chunk.operation, self.limits);
        let plan = match goal {
            Goal::Amax => Plan::amax(operation.values, operation.elements(), limits)?,
            Goal::Answer => Plan::new(
                operation,
                Options { count_losses: counts_losses, limits, ..Options::default() },
            )?,
        };
        let batches = Batch::group(&plan.dispatches, limits.binding_bytes);
        for (nth, batch) in batches.iter().enumerate() {
            self.receive(job, IN_FLIGHT - 1).await?;
            let reading = chunk.reading(job);
            let mut state = State::default();
            let scales;
            (scales, state.tensor_scale) = reading.scales.get().unwrap_or((&[], 1.0));
            let start = (nth == 0).then(|| (state, plan.bytes(Role::Scratch)));
            let stamp = 1 + host.batches.fetch_add(1, Ordering::Relaxed);
            let upload = Upload {
                input: reading.source(),
                scales,
                start,
                stamp,
                is_partial: batches.len() > 1,
            };
            let (sent, errors) =
                context.catching(|| self.pool.submit(context, pipelines, batch, upload));
            errors.await.inspect_err(|_| pipelines.clear())?;
            self.in_flight.push_back((sent?, chunk.clone(), None));
        }
        let is_checked = match (check, goal) {
            (Check::Off, _) => false,
            (Check::Sample, Goal::Answer) => {
                is_sampled(host.chunks.fetch_add(1, Ordering::Relaxed))
            }
            _ => true,
        };
        let reading = chunk.reading(job);
        let amax =
            || cpu::amax(Values::new(operation.values, reading.source(), operation.elements())?);
        let answer = || Answer::of(&reading, false, |job| Ok(cpu::execute(job)));
        let expected = match goal {
            Goal::Amax => Expected::Amax(is_checked.then(amax).transpose()?),
            Goal::Answer => Expected::Answer(is_checked.then(answer).transpose()?),
        };
        if let Some((.., last)) = self.in_flight.back_mut() {
            *last = Some(expected);
        }
        Ok(())
    }

    /// Reads back the oldest batches until only `left` are in flight.
    async fn receive(&mut self, job: &mut Job<'_>, left: usize) -> Result<()> {
        while self.in_flight.len() > left
            && let Some((sent, chunk, expected)) = self.in_flight.pop_front()
        {
            let take = |readback: Readback<'_>| {
                self.totals.take(self.call.context, job, &chunk, expected, readback)
            };
            self.pool.read_back(self.call.context, sent, self.call.wait, take).await?;
        }
        Ok(())
    }
}

/// The first chunk, and then about one in each period: unevenly, so that no pattern of calls hides.
fn is_sampled(nth: u64) -> bool {
    nth.wrapping_mul(0x9E37_79B9_7F4A_7C15) < u64::MAX / SAMPLE_PERIOD
}

/// As much of a batch's bytes as lies within the first `len` of the chunk.
fn within((at, bytes): (usize, &[u8]), len: usize) -> &[u8] {
    &bytes[..bytes.len().min(len - at)]
}

/// Adds the bits of `part` to `all`, from byte `at` on.
fn merge(all: &mut Vec<u8>, at: usize, part: &[u8]) {
    all.resize(all.len().max(at + part.len()), 0);
    all[at..].iter_mut().zip(part).for_each(|(known, new)| *known |= new);
}

impl Totals {
    /// Takes in what a batch brought. After a chunk's last, checks the chunk and writes it out.
    fn take(
        &mut self,
        context: &Context,
        job: &mut Job<'_>,
        chunk: &Chunk,
        expected: Option<Expected>,
        readback: Readback<'_>,
    ) -> Result<()> {
        if let Some(Expected::Amax(expected)) = expected {
            return self.take_amax(
                context,
                job.callers_index(chunk.elements.start),
                readback.state.prologue_amax,
                expected,
            );
        }
        let writes_scales = matches!(job.scales, Scales::Write(..));
        let (output_bytes, scales_bytes) =
            (chunk.output_bytes(), if writes_scales { chunk.scales_bytes() } else { 0..0 });
        let (mut output, mut scales) = (
            within(readback.output, output_bytes.len()),
            within(readback.scales, scales_bytes.len()),
        );
        if expected.is_none() || self.gathered.is_some() {
            let gathered = self.gathered.get_or_insert_default();
            merge(&mut gathered.output, readback.output.0, output);
            merge(&mut gathered.scales, readback.scales.0, scales);
        }
        let Some(Expected::Answer(expected)) = expected else { return Ok(()) };
        let gathered = self.gathered.take();
        if let Some(gathered) = &gathered {
            (output, scales) = (&gathered.output, &gathered.scales);
        }
        let writes_outer =
            writes_scales && chunk.operation.scheme().is_some_and(|s| s.has_tensor_scale());
        let tensor_scale = if writes_outer { readback.state.tensor_scale } else { 1.0 };
        let losses = readback.state.losses();
        if let Some(expected) = expected {
            let theirs = Answer { output, scales, tensor_scale, losses };
            expected.compare(&chunk.reading(job), chunk.blocks.start, theirs, || context.name())?;
        }
        job.output[output_bytes].copy_from_slice(output);
        if let Scales::Write(all, outer) = &mut job.scales {
            all[scales_bytes].copy_from_slice(scales);
            if writes_outer {
                **outer = tensor_scale;
            }
        }
        self.losses += losses;
        Ok(())
    }

    fn take_amax(
        &mut self,
        context: &Context,
        index: u64,
        amax: f32,
        expected: Option<f32>,
    ) -> Result<()> {
        self.amax = self.amax.max(amax.to_bits());
        expected.map_or(Ok(()), |expected| compare_amax(amax, expected, index, || context.name()))
    }
}
