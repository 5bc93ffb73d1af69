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
use crate::spec::{
    Block, Error, Losses, Matrix, Operation, Result, Rows, Scaling, Shape, Values, Verb,
};
use crate::wgsl::{Options, Plan, Role, Slices, State};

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
    /// What the buffer of rows holds, if the kernels read one.
    rows: Option<Rows>,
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
        has_rows: bool,
        plan: &Plan,
        pipelines: &Pipelines,
        wait: Wait,
    ) -> Result<()> {
        let rounds = if operation.scheme().is_some() { &ROUNDS[..] } else { &ROUNDS[..1] };
        // The kernels of an empty tensor touch only the state, so it is its own probe.
        let probe = if operation.elements() == 0 { operation } else { plan.probe(operation) };
        let empty = plan
            .has_kernel_for_empty()
            .then(|| (probe.with_shape(Shape::new(0, probe.input_shape().columns)), ROUNDS[0]));
        for (probe, (seed, amax)) in rounds.iter().map(|&round| (probe, round)).chain(empty) {
            let round = Round::new(probe, options, has_rows, plan, seed, amax)?;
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
            let words = round.rows.map(|Rows { input, output, count }| {
                [input, output, count, 0].map(|word| word as u32)
            });
            let rows = self.buffer_holding(bytemuck::bytes_of(&words.unwrap_or_default()))?;
            Steps::bind(self, &round.plan.dispatches, pipelines, Some((&rows, 0)), |role| {
                (buffer(role), 0)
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
        let buffer = self.buffer(
            bytes.len() as u64,
            BufferUsages::STORAGE | BufferUsages::UNIFORM | BufferUsages::COPY_SRC,
            true,
        )?;
        self.view_mut(&buffer, buffer.size())?.copy_from_slice(bytes);
        buffer.unmap();
        Ok(buffer)
    }
}

impl Round {
    fn new(
        probe: Operation,
        options: Options,
        has_rows: bool,
        plan: &Plan,
        seed: u64,
        amax: f32,
    ) -> Result<Self> {
        let with_amax = |operation: Operation, replaced: fn(Scaling) -> bool| {
            operation.map_scheme(|scheme| {
                if replaced(scheme.scaling) { scheme.scaling(Scaling::Amax(amax)) } else { scheme }
            })
        };
        let probe = with_amax(probe, |scaling| matches!(scaling, Scaling::Amax(_)));
        let mut on_cpu = with_amax(probe, |scaling| scaling == Scaling::Delayed);
        let mut slices = Slices { has_rows, ..Slices::default() };
        // The step moves the rows and, where no block spans them, takes one row less.
        let spans_rows = probe.scheme().is_some_and(|scheme| scheme.block.rows == Block::ALL);
        let count = probe.shape.rows.saturating_sub(u64::from(!spans_rows));
        let rows = has_rows.then_some(Rows {
            input: 2,
            output: if options.in_place { 2 } else { 1 },
            count,
        });
        if let Some(rows) = rows {
            let whole = probe.moved_to(Rows { count: probe.shape.rows, ..rows })?;
            slices.rooms = [whole.input_bytes(), whole.output_bytes(), whole.scales_bytes(), 0]
                .map(|bytes| bytes.next_multiple_of(4));
            on_cpu = on_cpu.moved_to(rows)?;
        }
        Ok(Self {
            probe,
            plan: plan.on_probe(probe, options.limits, slices)?,
            case: Case::new(on_cpu, seed)?,
            amax,
            rows,
        })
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
        let bindings = self.plan.dispatches.iter().flat_map(|dispatch| &dispatch.bindings);
        let ends = bindings
            .filter(|binding| binding.role == role)
            .map(|binding| binding.range.end as usize);
        bytes.resize(ends.fold(bytes.len().max(4), usize::max).next_multiple_of(4), STALE);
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
        let on_cpu = self.case.operation;
        let input = Matrix::input_of(&on_cpu).gather(&self.case.input);
        let found = cpu::amax(Values::new(on_cpu.values, &input, on_cpu.elements())?)?;
        let is_adopted = !is_delayed || (found.is_finite() && found > 0.0);
        Ok(if is_adopted { found } else { self.amax })
    }
}
