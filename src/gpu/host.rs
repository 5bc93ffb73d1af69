//! The host path: a job goes to the GPU in pieces, and the CPU repeats each while the GPU works.

use std::collections::VecDeque;
use std::sync::atomic::Ordering;

use super::pieces::{Cutter, Piece};
use super::transfer::{Cargo, Flight, Haul, Rig, Trip};
use super::wait::Wait;
use super::{Gpu, lock};
use crate::check::{Answer, Check, compare_amax};
use crate::cpu;
use crate::spec::{Job, Losses, Operation, Result, Scales, Scheme, Shape, Values};
use crate::wgsl::{Limits, Options, Plan, Role, State};

/// Large enough to hide the cost of a submission, and small enough for the steps to overlap.
const CHUNK_BYTES: u64 = 4 << 20;
/// One trip is on the GPU while the next is uploaded and the last is read.
const IN_FLIGHT: usize = 3;
/// [`Check::Sample`] repeats one piece in this many.
const SAMPLE_PERIOD: u64 = 8;

/// Does the job's work. An element with no result gets code 0, and is counted.
///
/// Only a self-test goes without `counts`, and it makes its own comparison.
pub(super) async fn execute(
    gpu: &Gpu,
    job: &mut Job<'_>,
    wait: Wait,
    counts: bool,
) -> Result<Losses> {
    let device = gpu.limits();
    // A staging buffer holds elements, scales and a header.
    let capacity =
        device.binding_bytes.min(gpu.shared.limits.max_buffer_size / 3).min(4 * CHUNK_BYTES);
    let (limits, chunk) = (Limits { binding_bytes: capacity, ..device }, capacity.min(CHUNK_BYTES));
    let rig = lock(&gpu.shared.spare).take().unwrap_or_default();
    let mut run =
        Run { gpu, wait, counts, limits, rig, flights: VecDeque::new(), totals: Totals::default() };

    let mut cutter = Cutter::new(job.operation, chunk);
    if cutter.needs_amax() {
        let shape = Shape::new(1, job.operation.elements());
        let whole = Operation::quantize(Scheme::FP8_TENSOR, job.operation.values, shape);
        run.sweep(job, Cutter::new(whole, chunk), Goal::Amax).await?;
        cutter = cutter.given_amax(f32::from_bits(run.totals.amax));
    }
    run.sweep(job, cutter, Goal::Answer).await?;
    *lock(&gpu.shared.spare) = Some(run.rig);
    Ok(run.totals.losses)
}

#[derive(Clone, Copy)]
enum Goal {
    Amax,
    Answer,
}

/// What the CPU made of a piece, if it was asked.
enum Expected {
    Amax(Option<f32>),
    Answer(Option<Answer>),
}

struct Run<'a> {
    gpu: &'a Gpu,
    wait: Wait,
    counts: bool,
    limits: Limits,
    rig: Rig,
    /// A piece's last trip carries what is expected of the piece.
    flights: VecDeque<(Flight, Piece, Option<Expected>)>,
    totals: Totals,
}

#[derive(Default)]
struct Totals {
    losses: Losses,
    /// As bits, so that NaN ranks highest.
    amax: u32,
    /// What the earlier trips of a piece have brought, if it takes several.
    gathered: Option<Answer>,
}

impl Run<'_> {
    async fn sweep(&mut self, job: &mut Job<'_>, cutter: Cutter, goal: Goal) -> Result<()> {
        for piece in cutter.pieces() {
            self.send(job, piece, goal).await?;
        }
        self.receive(job, 0).await
    }

    async fn send(&mut self, job: &mut Job<'_>, piece: Piece, goal: Goal) -> Result<()> {
        let (gpu, operation, limits) = (self.gpu, piece.operation, self.limits);
        let plan = match goal {
            Goal::Amax => Plan::amax(operation.values, operation.elements(), limits)?,
            Goal::Answer => Plan::new(
                operation,
                Options { count_losses: self.counts, limits, ..Options::default() },
            )?,
        };
        let trips = Trip::group(&plan.dispatches, limits.binding_bytes);
        for (nth, trip) in trips.iter().enumerate() {
            self.receive(job, IN_FLIGHT - 1).await?;
            let reading = piece.reading(job);
            let mut state = State::default();
            let scales;
            (scales, state.tensor_scale) = reading.scales.get().unwrap_or((&[], 1.0));
            let start = (nth == 0).then(|| (state, plan.bytes(Role::Scratch)));
            let stamp = 1 + gpu.shared.trips.fetch_add(1, Ordering::Relaxed);
            let cargo = Cargo {
                input: reading.source(),
                scales,
                start,
                stamp,
                is_partial: trips.len() > 1,
            };
            let (flight, errors) = gpu.catching(|| self.rig.launch(gpu, trip, cargo));
            errors.await.inspect_err(|_| gpu.forget_pipelines())?;
            self.flights.push_back((flight?, piece.clone(), None));
        }
        let is_checked = match (gpu.check, goal) {
            _ if !self.counts => false,
            (Check::Off, _) => false,
            (Check::Sample, Goal::Answer) => {
                is_sampled(gpu.shared.pieces.fetch_add(1, Ordering::Relaxed))
            }
            _ => true,
        };
        let reading = piece.reading(job);
        let amax =
            || cpu::amax(Values::new(operation.values, reading.source(), operation.elements())?);
        let answer = || Answer::of(&reading, false, |job| Ok(cpu::execute(job)));
        let expected = match goal {
            Goal::Amax => Expected::Amax(is_checked.then(amax).transpose()?),
            Goal::Answer => Expected::Answer(is_checked.then(answer).transpose()?),
        };
        if let Some((.., last)) = self.flights.back_mut() {
            *last = Some(expected);
        }
        Ok(())
    }

    /// Lands the oldest trips until only `left` are in flight.
    async fn receive(&mut self, job: &mut Job<'_>, left: usize) -> Result<()> {
        while self.flights.len() > left
            && let Some((flight, piece, expected)) = self.flights.pop_front()
        {
            let unload = |haul: Haul<'_>| self.totals.take(self.gpu, job, &piece, expected, haul);
            self.rig.land(self.gpu, flight, self.wait, unload).await?;
        }
        Ok(())
    }
}

/// The first piece, and then about one in each period: unevenly, so that no pattern of calls hides.
fn is_sampled(nth: u64) -> bool {
    nth.wrapping_mul(0x9E37_79B9_7F4A_7C15) < u64::MAX / SAMPLE_PERIOD
}

/// As much of a trip's bytes as lies within the first `len` of the piece.
fn within((at, bytes): (usize, &[u8]), len: usize) -> &[u8] {
    &bytes[..bytes.len().min(len - at)]
}

/// Adds the bits of `part` to `all`, from byte `at` on.
fn merge(all: &mut Vec<u8>, at: usize, part: &[u8]) {
    all.resize(all.len().max(at + part.len()), 0);
    all[at..].iter_mut().zip(part).for_each(|(known, new)| *known |= new);
}

impl Totals {
    /// Takes in what a trip brought. After a piece's last, checks the piece and writes it out.
    fn take(
        &mut self,
        gpu: &Gpu,
        job: &mut Job<'_>,
        piece: &Piece,
        expected: Option<Expected>,
        haul: Haul<'_>,
    ) -> Result<()> {
        if let Some(Expected::Amax(expected)) = expected {
            return self.take_amax(
                gpu,
                job.callers_index(piece.elements.start),
                haul.state.prologue_amax,
                expected,
            );
        }
        let writes_scales = matches!(job.scales, Scales::Write(..));
        let (output_bytes, scales_bytes) =
            (piece.output_bytes(), if writes_scales { piece.scales_bytes() } else { 0..0 });
        let (mut output, mut scales) =
            (within(haul.output, output_bytes.len()), within(haul.scales, scales_bytes.len()));
        if expected.is_none() || self.gathered.is_some() {
            let gathered = self.gathered.get_or_insert_default();
            merge(&mut gathered.output, haul.output.0, output);
            merge(&mut gathered.scales, haul.scales.0, scales);
        }
        let Some(Expected::Answer(expected)) = expected else { return Ok(()) };
        let gathered = self.gathered.take();
        if let Some(gathered) = &gathered {
            (output, scales) = (&gathered.output, &gathered.scales);
        }
        let writes_outer =
            writes_scales && piece.operation.scheme().is_some_and(|s| s.has_tensor_scale());
        let tensor_scale = if writes_outer { haul.state.tensor_scale } else { 1.0 };
        let losses = haul.state.losses();
        if let Some(expected) = expected {
            let theirs = Answer { output, scales, tensor_scale, losses };
            expected.compare(&piece.reading(job), piece.blocks.start, theirs, || gpu.name())?;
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

    fn take_amax(&mut self, gpu: &Gpu, index: u64, amax: f32, expected: Option<f32>) -> Result<()> {
        self.amax = self.amax.max(amax.to_bits());
        expected.map_or(Ok(()), |expected| compare_amax(amax, expected, index, || gpu.name()))
    }
}
