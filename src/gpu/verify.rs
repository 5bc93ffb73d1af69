//! Testing a new pipeline against the CPU, before a prepared operation may use it.
//!
//! Nothing checks a recorded operation's results, and drivers do miscompile shaders.

use std::sync::atomic::Ordering;

use wgpu::{BufferUsages, MapMode};

use super::by_role::ByRole;
use super::context::Context;
use super::pipelines::Pipelines;
use super::steps::Steps;
use super::wait::{Mapping, Wait};
use crate::check::{Answer, Case, Check, STALE, compare_amax};
use crate::cpu;
use crate::spec::{Error, Losses, Operation, Result, Scaling, Values, Verb};
use crate::wgsl::{Options, Plan, Role, State};

/// A scheme's probe runs once with each of these as its seed: see [`Case::new`]. The number is the
/// amax, where one is given. A cast's probe runs once.
const ROUNDS: [(u64, f32); 4] = [(0, 4.5), (1, 3e-37), (2, 0.37), (3, 448.0)];

/// Each counter starts here, so that the first count carries into its high word.
const FIRST_COUNT: u32 = u32::MAX;

/// One run of a probe.
struct Round {
    /// As the GPU runs it. The case has what the CPU runs, which cannot be delayed.
    probe: Operation,
    plan: Plan,
    case: Case,
    amax: f32,
}

/// The buffers that a round writes, in the order in which they are read back.
const WRITTEN: [Role; 3] = [Role::Output, Role::Scales, Role::State];

pub(super) fn must_verify(check: Check, pipelines: &Pipelines) -> bool {
    check != Check::Off
        && pipelines.values().any(|pipeline| !pipeline.verified.load(Ordering::Relaxed))
}

impl Context {
    /// Runs `pipelines`, which are those of this plan of `operation`, on a probe.
    pub async fn verify(
        &self,
        operation: Operation,
        options: Options,
        plan: &Plan,
        pipelines: &Pipelines,
        wait: Wait,
    ) -> Result<()> {
        let rounds = if operation.scheme().is_some() { &ROUNDS[..] } else { &ROUNDS[..1] };
        for &(seed, amax) in rounds {
            let round = Round::new(operation, options, plan, seed, amax)?;
            let written = self.run_round(&round, options, pipelines, wait).await?;
            round.compare(options, &written, || self.name()).map_err(|mut error| {
                if let Error::Mismatch { probe, .. } = &mut error {
                    *probe = Some(round.probe.to_string());
                }
                error
            })?;
        }
        pipelines.values().for_each(|pipeline| pipeline.verified.store(true, Ordering::Relaxed));
        Ok(())
    }

    /// Runs a round in new buffers, and returns the bytes of those that it may write.
    async fn run_round(
        &self,
        round: &Round,
        options: Options,
        pipelines: &Pipelines,
        wait: Wait,
    ) -> Result<Vec<Vec<u8>>> {
        let (started, errors) = self.catching(|| {
            let buffers =
                ByRole::try_new(|role| self.buffer_holding(&round.contents(role, options)))?;
            let buffer = |role: Role| &buffers[role];
            let mut encoder = self.device.create_command_encoder(&Default::default());
            Steps::bind(self, &round.plan.dispatches, pipelines, |b| {
                (buffer(b.role), b.range.start)
            })?
            .record(&mut encoder);
            let mut copies = Vec::new();
            for written in WRITTEN.map(buffer) {
                let copy = self.buffer(
                    written.size(),
                    BufferUsages::MAP_READ | BufferUsages::COPY_DST,
                    false,
                )?;
                encoder.copy_buffer_to_buffer(written, 0, &copy, 0, written.size());
                copies.push(copy);
            }
            let submission = self.submit(encoder)?;
            let mappings = copies.iter().map(|copy| Mapping::start(copy, MapMode::Read)).collect();
            Ok((submission, mappings, copies))
        });
        errors.await?;
        let (submission, mappings, copies) = started?;
        self.finish(submission, mappings, wait).await?;
        copies.iter().map(|copy| Ok(self.view(copy, copy.size())?.to_vec())).collect()
    }

    fn buffer_holding(&self, bytes: &[u8]) -> Result<wgpu::Buffer> {
        let buffer =
            self.buffer(bytes.len() as u64, BufferUsages::STORAGE | BufferUsages::COPY_SRC, true)?;
        self.view_mut(&buffer, buffer.size())?.copy_from_slice(bytes);
        buffer.unmap();
        Ok(buffer)
    }
}

impl Round {
    fn new(
        operation: Operation,
        options: Options,
        plan: &Plan,
        seed: u64,
        amax: f32,
    ) -> Result<Self> {
        let (probe, plan) = match operation.elements() {
            // The kernels of an empty tensor touch only the state, so it is its own probe.
            0 => (operation, plan.clone()),
            _ => plan.probe(operation, amax, options.limits)?,
        };
        let on_cpu = probe.map_scheme(|scheme| match scheme.scaling {
            Scaling::Delayed => scheme.scaling(Scaling::Amax(amax)),
            _ => scheme,
        });
        Ok(Self { probe, plan, case: Case::new(on_cpu, seed)?, amax })
    }

    /// What the buffer for `role` holds at first.
    fn contents(&self, role: Role, options: Options) -> Vec<u8> {
        let (scales, tensor_scale) = self.case.scales.clone().unwrap_or((Vec::new(), 1.0));
        let mut bytes = match role {
            Role::Input => self.case.input.clone(),
            Role::Output if options.in_place => self.case.input.clone(),
            Role::Output | Role::Scratch => Vec::new(),
            Role::Scales => scales,
            Role::State => {
                let mut state: State = bytemuck::cast([STALE; State::BYTES as usize]);
                (state.amax, state.tensor_scale) = (self.amax, tensor_scale);
                state.counters = [[FIRST_COUNT, 0]; 4];
                return bytemuck::bytes_of(&state).to_vec();
            }
        };
        bytes.resize(self.plan.bytes(role).max(4) as usize, STALE);
        bytes
    }

    /// Fails on the first bit in which what the GPU wrote differs from the CPU's answer.
    fn compare(
        &self,
        options: Options,
        written: &[Vec<u8>],
        adapter: impl Fn() -> String,
    ) -> Result<()> {
        let (output, scales) = (&written[0], &written[1]);
        let state: State = bytemuck::pod_read_unaligned(&written[2]);
        let job = self.case.job(&mut []);
        let mut expected = Answer::of(&job, false, |job| Ok(cpu::execute(job)))?;
        let first = u64::from(FIRST_COUNT);
        let counted = if options.count_losses { expected.losses } else { Losses::default() };
        expected.losses = counted
            + Losses { overflowed: first, became_zero: first, nan: first, undefined: first };
        let writes_tensor_scale = matches!(self.probe.verb, Verb::Quantize(scheme)
            if scheme.has_tensor_scale() && scheme.scaling != Scaling::Supplied);
        let theirs = Answer {
            output: &output[..expected.output.len()],
            scales: &scales[..expected.scales.len()],
            tensor_scale: if writes_tensor_scale { state.tensor_scale } else { 1.0 },
            losses: state.losses(),
        };
        expected.compare(&job, 0, theirs, &adapter)?;
        compare_amax(state.amax, self.amax_after(options)?, 0, adapter)
    }

    /// The amax that the round should leave in the state.
    fn amax_after(&self, options: Options) -> Result<f32> {
        let is_delayed = matches!(self.probe.verb, Verb::Quantize(scheme) | Verb::FakeQuantize(scheme)
            if scheme.scaling == Scaling::Delayed);
        if !is_delayed && !options.record_amax {
            return Ok(self.amax);
        }
        let found =
            cpu::amax(Values::new(self.probe.values, &self.case.input, self.probe.elements())?)?;
        let is_adopted = !is_delayed || (found.is_finite() && found > 0.0);
        Ok(if is_adopted { found } else { self.amax })
    }
}
