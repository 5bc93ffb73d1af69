//! The CPU's share of a chunk: copying it in, repeating it, comparing it and copying it out.
//!
//! One thread cannot copy as fast as the bus carries, so a large chunk is shared out in tasks.

use rayon::prelude::*;
use wgpu::WriteOnly;

use super::chunks::{Chunk, Chunker};
use crate::check::Answer;
use crate::cpu;
use crate::gpu::compat::copy_each;
use crate::spec::{Job, Losses, Result, Scales, Values};

/// A task's input is still in its core's cache when the CPU kernel follows the copy.
const TASK_BYTES: usize = 256 << 10;
/// Fewer tasks than this take less time than waking threads for them.
const MIN_TASKS: usize = 4;

/// Copies `bytes` to the start of `target`.
pub(super) fn copy_in(target: WriteOnly<'_, [u8]>, bytes: &[u8]) {
    let mut target = target.into_slice(..bytes.len());
    if bytes.len() < MIN_TASKS * TASK_BYTES {
        return target.copy_from_slice(bytes);
    }
    copy_each(bytes.chunks(TASK_BYTES), |part| part, target).for_each(drop);
}

/// The tasks of a job, if it is large and each can be done with no knowledge of the others.
pub(super) fn split(job: &Job<'_>, for_amax: bool) -> Option<Chunker> {
    let tasks = Chunker::new(job.operation, TASK_BYTES as u64);
    (tasks.count() >= MIN_TASKS as u64 && (for_amax || !tasks.needs_amax())).then_some(tasks)
}

/// The largest magnitude in the job's input.
pub(super) fn amax(job: &Job<'_>) -> Result<f32> {
    cpu::amax(Values::new(job.operation.values, job.source(), job.operation.elements())?)
}

/// Copies the job's input to `target`, and finds its largest magnitude on the way.
pub(super) fn copy_in_for_amax(
    job: &Job<'_>,
    tasks: Chunker,
    target: WriteOnly<'_, [u8]>,
) -> Result<f32> {
    let copied = copy_each(tasks.chunks().map(|task| task.reading(job)), Job::source, target);
    // NaN ranks highest as bits.
    let each = copied.map(|task| amax(&task).map(f32::to_bits));
    each.try_reduce(|| 0, |a, b| Ok(a.max(b))).map(f32::from_bits)
}

/// Runs the job on the CPU, into memory that `answer` may already have.
pub(super) fn repeat(job: &Job<'_>, writes_scales: bool, answer: &mut Answer) {
    let scales_bytes = if writes_scales { job.operation.scales_bytes() } else { 0 };
    resize(&mut answer.output, job.operation.output_bytes() as usize);
    resize(&mut answer.scales, scales_bytes as usize);
    (answer.losses, answer.tensor_scale) =
        execute(job, writes_scales, &mut answer.output, &mut answer.scales);
}

/// Does what [`repeat`] does, and copies the job's input to `target` on the way.
pub(super) fn copy_in_and_repeat(
    job: &Job<'_>,
    writes_scales: bool,
    answer: &mut Answer,
    tasks: Chunker,
    target: WriteOnly<'_, [u8]>,
) {
    let scales_len = |task: &Chunk| if writes_scales { task.scales_bytes().len() } else { 0 };
    resize(&mut answer.output, job.operation.output_bytes() as usize);
    resize(&mut answer.scales, tasks.chunks().map(|task| scales_len(&task)).sum());
    let (mut output, mut scales) = (&mut answer.output[..], &mut answer.scales[..]);
    let with_room = tasks.chunks().map(|task| {
        let room = "the tasks' sizes add up to the job's";
        let output = output.split_off_mut(..task.output_bytes().len()).expect(room);
        (task.reading(job), output, scales.split_off_mut(..scales_len(&task)).expect(room))
    });
    let each = copy_each(with_room, |(task, ..)| task.source(), target)
        .map(|(task, output, scales)| execute(&task, writes_scales, output, scales));
    // Every task finds the same tensor scale.
    let total = each.reduce_with(|(a, tensor_scale), (b, _)| (a + b, tensor_scale));
    (answer.losses, answer.tensor_scale) = total.expect("even an empty job has a task");
    // Tasks that lie in one block have each written its scale.
    answer.scales.truncate(job.operation.scales_bytes() as usize);
}

/// Runs a job that only reads, and returns its losses and the tensor scale that it wrote, or 1.
fn execute(
    job: &Job<'_>,
    writes_scales: bool,
    output: &mut [u8],
    scales: &mut [u8],
) -> (Losses, f32) {
    let mut tensor_scale = 1.0;
    let scales = match job.scales.get() {
        _ if writes_scales => Scales::Write(scales, &mut tensor_scale),
        Some((bytes, tensor_scale)) => Scales::Read(bytes, tensor_scale),
        None => Scales::None,
    };
    let Job { operation, input, complex, .. } = *job;
    (cpu::execute(&mut Job { operation, input, output, scales, complex }), tensor_scale)
}

/// Grows by no more than is asked, as a vector that doubled its room would pass the bound on memory.
fn resize(bytes: &mut Vec<u8>, len: usize) {
    bytes.reserve_exact(len.saturating_sub(bytes.len()));
    bytes.resize(len, 0);
}

/// Copies `bytes` to `target`, and returns whether they are those `expected`, if any are.
///
/// A task that finds a difference copies nothing, so a job in place keeps the input to blame.
pub(super) fn copy_out(target: &mut [u8], bytes: &[u8], expected: Option<&[u8]>) -> bool {
    // No element straddles two tasks of this size, even if it has 6 bits.
    const BYTES: usize = TASK_BYTES / 4 * 3;
    assert_eq!(target.len(), bytes.len());
    let task = |(nth, target): (usize, &mut [u8])| {
        let range = nth * BYTES..nth * BYTES + target.len();
        let part = &bytes[range.clone()];
        let agrees = expected.is_none_or(|expected| expected[range] == *part);
        if agrees {
            target.copy_from_slice(part);
        }
        agrees
    };
    match bytes.len() < MIN_TASKS * TASK_BYTES {
        true => task((0, target)),
        false => target.par_chunks_mut(BYTES).enumerate().all(task),
    }
}
