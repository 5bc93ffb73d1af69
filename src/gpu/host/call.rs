//! One call on host memory: sending its chunks, checking what comes back, and writing it out.

use std::collections::VecDeque;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};

use super::batch::Batch;
use super::chunks::{Chunk, Chunker};
use super::tasks;
use super::totals::{Expected, Totals};
use super::transfer::{BufferPool, InFlight, Readback, Upload, covered};
use crate::check::{Answer, Check};
use crate::gpu::context::{Context, lock};
use crate::gpu::pipelines::PipelineCache;
use crate::gpu::wait::Wait;
use crate::spec::{Job, Losses, Operation, Result, Scales, Scheme, Shape};
use crate::wgsl::{Limits, Options, Plan, Role, State};

/// A chunk is large enough to hide the cost of a submission, and small enough for the steps to overlap.
const CHUNK_BYTES: u64 = 16 << 20;
/// One batch is on the GPU while the next is uploaded and the last is read.
const IN_FLIGHT: usize = 3;
/// [`Check::Sample`] repeats one chunk in this many.
const SAMPLE_PERIOD: u64 = 8;

/// What the host path keeps from one call to the next.
#[derive(Default)]
pub(in crate::gpu) struct HostPath {
    /// A finished call leaves its buffers here for the next.
    spare: Mutex<Option<Spare>>,
    /// Chunks are counted across calls, to sample them.
    chunks: AtomicU64,
    /// Batches are counted across calls, to stamp them.
    batches: AtomicU64,
}

#[derive(Default)]
struct Spare {
    pool: BufferPool,
    answers: Vec<Answer>,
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
        if !job.operation.is_plain() {
            let why = "views, transposing and tiled scales are for prepared operations and the CPU";
            return Err(crate::spec::Error::Unsupported(why.to_owned()));
        }
        let device = self.context.plan_limits();
        // A staging buffer holds elements, scales and a header.
        let capacity =
            device.binding_bytes.min(self.context.limits.max_buffer_size / 3).min(CHUNK_BYTES);
        let limits = Limits { binding_bytes: capacity, ..device };
        let Spare { pool, answers } = lock(&self.host.spare).take().unwrap_or_default();
        let mut totals = Totals::default();
        totals.answers = answers;
        let mut stream = Stream { call: self, limits, pool, in_flight: VecDeque::new(), totals };

        let mut chunker = Chunker::new(job.operation, capacity);
        if chunker.needs_amax() {
            let shape = Shape::new(1, job.operation.elements());
            let whole = Operation::quantize(Scheme::FP8_TENSOR, job.operation.values, shape);
            stream.sweep(job, Chunker::new(whole, capacity), Goal::Amax).await?;
            chunker = chunker.given_amax(f32::from_bits(stream.totals.amax));
        }
        stream.sweep(job, chunker, Goal::Answer).await?;
        let Stream { pool, totals: Totals { losses, mut answers, .. }, .. } = stream;
        // The answer to a chunk that took several batches is too large to keep.
        answers.retain(|answer| {
            answer.output.capacity().max(answer.scales.capacity()) as u64 <= CHUNK_BYTES
        });
        *lock(&self.host.spare) = Some(Spare { pool, answers });
        Ok(losses)
    }
}

#[derive(Clone, Copy)]
enum Goal {
    Amax,
    Answer,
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
        let is_checked = match (check, goal) {
            (Check::Off, _) => false,
            (Check::Sample, Goal::Answer) => {
                is_sampled(host.chunks.fetch_add(1, Ordering::Relaxed))
            }
            _ => true,
        };
        let writes_scales = matches!(job.scales, Scales::Write(..));
        let mut expected = None;
        for (nth, batch) in batches.iter().enumerate() {
            self.receive(job, IN_FLIGHT - 1).await?;
            let reading = chunk.reading(job);
            let mut state = State::default();
            let scales;
            (scales, state.tensor_scale) = reading.scales.get().unwrap_or((&[], 1.0));
            let upload = Upload {
                scales,
                start: (nth == 0).then(|| (state, plan.bytes(Role::Scratch))),
                stamp: 1 + host.batches.fetch_add(1, Ordering::Relaxed),
                is_partial: batches.len() > 1,
            };
            let reserved = self.pool.reserve(context, batch, &upload).await?;
            let split = (is_checked && !upload.is_partial)
                .then(|| tasks::split(&reading, matches!(goal, Goal::Amax)))
                .flatten();
            reserved
                .fill(context, batch, &upload, |target| {
                    match (split, goal) {
                        (None, _) => tasks::copy_in(
                            target,
                            covered(reading.source(), batch.bound(Role::Input)),
                        ),
                        (Some(split), Goal::Amax) => {
                            expected = Some(Expected::Amax(Some(tasks::copy_in_for_amax(
                                &reading, split, target,
                            )?)));
                        }
                        (Some(split), Goal::Answer) => {
                            let mut answer = self.totals.answers.pop().unwrap_or_default();
                            tasks::copy_in_and_repeat(
                                &reading,
                                writes_scales,
                                &mut answer,
                                split,
                                target,
                            );
                            expected = Some(Expected::Answer(Some(answer)));
                        }
                    }
                    Ok(())
                })
                .flatten()?;
            let (sent, errors) =
                context.catching(|| self.pool.submit(context, pipelines, batch, &upload, reserved));
            errors.await.inspect_err(|_| pipelines.clear())?;
            self.in_flight.push_back((sent?, chunk.clone(), None));
        }
        // A chunk that was not split into tasks is repeated whole, while the GPU works.
        let reading = chunk.reading(job);
        let expected = match (expected, goal) {
            (Some(expected), _) => expected,
            (None, Goal::Amax) => {
                Expected::Amax(is_checked.then(|| tasks::amax(&reading)).transpose()?)
            }
            (None, Goal::Answer) => Expected::Answer(is_checked.then(|| {
                let mut answer = self.totals.answers.pop().unwrap_or_default();
                tasks::repeat(&reading, writes_scales, &mut answer);
                answer
            })),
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
