//! Choosing an operation's kernels, and cutting the tensor into windows that the device can bind.

use std::ops::Range;

use super::blocks::Blocks;
use super::kernel::{Arrangement, Kernel, Origin, Role, Scaled, Stage, Work};
use super::plan::{Binding, Dispatch, Limits, Options, Parameters, Plan, State};
use crate::random::Key;
use crate::{Block, Error, Format, Operation, Result, Scaling};

/// Keeps a window's indices in 31 bits, and a dispatch well under any driver's watchdog.
const MAX_WINDOW: u64 = 1 << 28;
/// Keeps a plan's size in proportion to any buffer that exists.
const MAX_DISPATCHES: usize = 1 << 16;
/// A fused invocation takes at most this many units; larger blocks get more threads from two passes.
const MAX_TURNS: u64 = 8;

impl Plan {
    /// Plans `operation`. Fails if it is not valid, or if the limits leave no room for it.
    pub fn new(operation: Operation, options: Options) -> Result<Self> {
        let mut planner = Planner::new(operation, options)?;
        match planner.base.work {
            Work::Cast { .. } => planner.sweep(Stage::Convert, planner.blocks)?,
            Work::Scaled(scaled) => planner.scaled(scaled)?,
        }
        Ok(Self { dispatches: planner.dispatches })
    }

    /// Leaves the largest magnitude of `len` elements in the first word of the scratch buffer.
    #[cfg(feature = "gpu")]
    pub(crate) fn amax(format: Format, len: u64, limits: Limits) -> Result<Self> {
        use crate::{Scheme, Shape};
        let operation = Operation::quantize(Scheme::FP8_TENSOR, format, Shape::new(1, len));
        let mut planner = Planner::new(operation, Options { limits, ..Options::default() })?;
        planner.measure(planner.blocks)?;
        Ok(Self { dispatches: planner.dispatches })
    }
}

struct Planner {
    operation: Operation,
    limits: Limits,
    blocks: Blocks,
    /// What all the plan's kernels share.
    base: Kernel,
    shared: Parameters,
    dispatches: Vec<Dispatch>,
}

fn split(value: u64) -> [u32; 2] {
    [value as u32, (value >> 32) as u32]
}

impl Planner {
    fn new(operation: Operation, options: Options) -> Result<Self> {
        operation.check()?;
        let mut operation = operation.on_parts();
        let (work, limits) = (Work::of(&operation), options.limits);
        let (input, output) = (operation.input_format(), operation.output_format());
        let refuse = |why: &str| Err(Error::Unsupported(why.to_owned()));
        if operation.elements() == u64::MAX {
            return refuse("the tensor has more elements than 64 bits count");
        }
        if options.in_place && input.storage_bits() != output.storage_bits() {
            return refuse("only an operation whose input and output are as wide can run in place");
        }
        if options.record_amax && !matches!(work, Work::Scaled(scaled) if scaled.quantizes) {
            return refuse("only quantizing records an amax");
        }
        if limits.workgroup_size < 8
            || limits.workgroups == 0
            || !limits.offset_alignment.is_power_of_two()
        {
            return refuse(
                "the limits need 8 invocations in a workgroup and a power-of-two alignment",
            );
        }
        let scaling = operation.scheme().map(|scheme| scheme.scaling);
        let shared = Parameters {
            key: Key::new(*operation.stream_mut().0).0,
            amax: if let Some(Scaling::Amax(amax)) = scaling { amax.to_bits() } else { 0 },
            ..Parameters::default()
        };
        let is_delayed = matches!(work, Work::Scaled(scaled) if scaled.origin == Origin::Delayed);
        let base = Kernel {
            stage: Stage::Convert,
            work,
            input,
            output,
            workgroup: 1 << limits.workgroup_size.min(256).ilog2(),
            unit: 1,
            ragged: false,
            arrangement: Arrangement::OneBlock,
            straddles: false,
            pairs_random_bits: false,
            counts: options.count_losses,
            records_amax: options.record_amax || is_delayed,
            in_place: options.in_place,
            shared_buffer: options.shared_buffer,
        };
        let block = operation.scheme().map_or(Block::TENSOR, |scheme| scheme.block);
        let blocks = Blocks::new(operation.shape, block);
        blocks.check()?;
        Ok(Self { operation, limits, blocks, base, shared, dispatches: Vec::new() })
    }

    fn scaled(&mut self, scaled: Scaled) -> Result<()> {
        let finds_tensor_scale = scaled.is_nvfp4() && scaled.origin != Origin::Stored;
        if finds_tensor_scale && scaled.origin == Origin::Measured {
            self.measure(Blocks::new(self.operation.shape, Block::TENSOR))?;
        }
        if finds_tensor_scale || self.base.records_amax {
            self.on_blocks(Kernel { stage: Stage::Prologue, workgroup: 1, ..self.base }, 1)?;
        }
        if scaled.measures_blocks() {
            if self.fuse(scaled) {
                return Ok(());
            }
            self.measure(self.blocks)?;
        }
        if scaled.writes_scales() {
            let unit = 32 / scaled.scale.format().bits();
            self.on_blocks(
                Kernel { stage: Stage::Scales, unit, ..self.base },
                self.blocks.count(),
            )?;
        }
        self.sweep(Stage::Apply, self.blocks)
    }

    /// Leaves each block's largest magnitude in the scratch buffer.
    fn measure(&mut self, blocks: Blocks) -> Result<()> {
        self.on_blocks(Kernel { stage: Stage::Clear, ..self.base }, blocks.count().max(1))?;
        self.sweep(Stage::Maxima, blocks)
    }

    /// The fewest elements that fill whole items of `item_bits`, in the input and in the output.
    fn unit_filling(&self, item_bits: u32) -> u32 {
        let unit = |format: Format| (item_bits >> format.storage_bits().trailing_zeros()).max(1);
        unit(self.base.input).max(unit(self.base.output))
    }

    /// The best unit that divides `grain`, if any does: one of whole 16-byte items, and large
    /// enough to spread the cost of a scale or of a round trip's table.
    fn unit_within(&self, grain: u64) -> Option<u32> {
        let widest = self.base.input.storage_bits().max(self.base.output.storage_bits());
        let is_plain = matches!(self.base.work, Work::Cast { round_trip: false, .. });
        let spread = if is_plain { 1 } else { 512 / widest };
        let (least, best) = (self.unit_filling(32), self.unit_filling(128).max(spread));
        let best = 1 << best.min(1024 / widest).min(32).max(least).ilog2();
        Some(grain.min(best) as u32).filter(|&unit| unit >= least)
    }

    fn on_units(&self, stage: Stage, unit: u32, arrangement: Arrangement) -> Kernel {
        let starts_even = unit > 1 && self.operation.first_index().is_multiple_of(unit.into());
        let pairs_random_bits = starts_even && self.base.work.is_stochastic();
        Kernel { stage, unit, arrangement, pairs_random_bits, ..self.base }
    }

    /// Runs a stage over all the elements: the whole units, and then what is left.
    fn sweep(&mut self, stage: Stage, blocks: Blocks) -> Result<()> {
        let aligned = self.unit_within(blocks.grain());
        // A unit that straddles blocks is fast only while it lies in two.
        let straddling = || self.unit_within(1 << blocks.width().ilog2());
        let unit = aligned.or_else(straddling).unwrap_or(self.unit_filling(32));
        let kernel = |unit, ragged| Kernel {
            ragged,
            straddles: aligned.is_none(),
            ..self.on_units(stage, unit, blocks.arrangement())
        };
        let (bulk, tail) = (kernel(unit, false), kernel(self.unit_filling(32), true));
        let len = self.operation.elements();
        let whole = len - len % u64::from(unit);
        for (kernel, elements) in [(bulk, 0..whole), (tail, whole..len)] {
            let per_workgroup = u64::from(kernel.unit * kernel.workgroup);
            self.cover(elements, kernel.unit.into(), |planner, window| {
                let workgroups = (window.end - window.start).div_ceil(per_workgroup);
                planner.dispatch(kernel, blocks, &window, blocks.touched_by(&window), workgroups)
            })?;
        }
        Ok(())
    }

    /// Plans a single pass, if each block is whole units and suits a workgroup. Says whether it did.
    fn fuse(&mut self, scaled: Scaled) -> bool {
        let (blocks, len) = (self.blocks, self.operation.elements());
        let Some(unit) = self.unit_within(blocks.grain().min(1 << len.trailing_zeros().min(32)))
        else {
            return false;
        };
        // One-byte scales are written four at a time, so a workgroup and a window hold four blocks.
        let together = if scaled.writes_scales() { 32 / scaled.scale.format().bits() } else { 1 };
        let units = blocks.size().div_ceil(unit.into());
        let largest = 1 << self.limits.workgroup_size.min(512).ilog2();
        let team = units.min((largest / together).into()).next_power_of_two() as u32;
        let turns = units.div_ceil(team.into());
        if turns > MAX_TURNS {
            return false;
        }
        let workgroup = if team >= 64 { team * together } else { self.base.workgroup };
        let arrangement = match blocks.arrangement() {
            Arrangement::OneBlock => Arrangement::Runs,
            other => other,
        };
        let stage = Stage::Fused { team, turns: turns.min(3) as u32 };
        let kernel = Kernel { workgroup, ..self.on_units(stage, unit, arrangement) };
        let before = self.dispatches.len();
        let step = blocks.band().0.saturating_mul(together.into());
        let covered = self.cover(0..len, step, |planner, window| {
            let touched = blocks.touched_by(&window);
            let workgroups = (touched.end - touched.start).div_ceil((workgroup / team).into());
            planner.dispatch(kernel, blocks, &window, touched, workgroups)
        });
        if covered.is_err() {
            self.dispatches.truncate(before);
        }
        covered.is_ok()
    }

    /// Runs a kernel that touches no element over `count` blocks.
    fn on_blocks(&mut self, kernel: Kernel, count: u64) -> Result<()> {
        self.cover(0..count, kernel.unit.into(), |planner, touched| {
            let len = touched.end - touched.start;
            let workgroups = len.div_ceil((kernel.unit * kernel.workgroup).into());
            planner.dispatch(kernel, planner.blocks, &(0..0), touched, workgroups)
        })
    }

    /// Covers `range` with the longest windows, cut at multiples of `step`, that `attempt` takes.
    fn cover(
        &mut self,
        range: Range<u64>,
        step: u64,
        attempt: impl Fn(&Self, Range<u64>) -> Option<Dispatch>,
    ) -> Result<()> {
        let (mut start, mut steps) = (range.start, MAX_WINDOW / step);
        while start < range.end {
            if steps == 0 || self.dispatches.len() == MAX_DISPATCHES {
                return Err(Error::Unsupported(format!(
                    "a tensor of shape {} does not fit {MAX_DISPATCHES} dispatches with bindings of {} bytes",
                    self.operation.shape, self.limits.binding_bytes
                )));
            }
            let end = range.end.min(start.saturating_add(steps * step));
            match attempt(self, start..end) {
                Some(dispatch) => {
                    self.dispatches.push(dispatch);
                    // A window may have had to end with its row, and the next need not.
                    (start, steps) = (end, (2 * steps).min(MAX_WINDOW / step));
                }
                None => steps = (end - start).div_ceil(step) / 2,
            }
        }
        Ok(())
    }

    /// The dispatch of `kernel` on these elements and blocks, if the device allows it.
    fn dispatch(
        &self,
        kernel: Kernel,
        blocks: Blocks,
        elements: &Range<u64>,
        touched: Range<u64>,
        workgroups: u64,
    ) -> Option<Dispatch> {
        let first_index = self.operation.first_index().wrapping_add(elements.start);
        let mut parameters = Parameters {
            // Left out where it changes nothing, so that more dispatches are alike.
            first_index: split(if kernel.work.is_stochastic() { first_index } else { 0 }),
            elements: (elements.end - elements.start) as u32,
            blocks: (touched.end - touched.start) as u32,
            ..self.shared
        };
        let scale_format = kernel.scaled().map_or(Format::FLOAT32, |scaled| scaled.scale.format());
        let mut first_bound_block = touched.start;
        let mut bindings = Vec::new();
        for (role, _) in kernel.storage() {
            let (format, items) = match role {
                Role::Input => (kernel.input, elements.clone()),
                Role::Output => (kernel.output, elements.clone()),
                Role::Scales => (scale_format, touched.clone()),
                Role::Scratch => (Format::FLOAT32, touched.clone()),
                Role::State => (Format::UINT8, 0..State::BYTES),
            };
            let first_used = format.bytes_for(items.start);
            let start = first_used - first_used % u64::from(self.limits.offset_alignment.max(16));
            let range = start..format.bytes_for(items.end).checked_next_multiple_of(4)?;
            if range.end - range.start > self.limits.binding_bytes.min(1 << 30) {
                return None;
            }
            let base = |item_words: u32| (first_used - start) as u32 / (4 * item_words);
            match role {
                Role::Input => parameters.input_base = base(kernel.item_words(format)),
                Role::Output => parameters.output_base = base(kernel.item_words(format)),
                Role::Scales if kernel.stage == Stage::Scales => parameters.output_base = base(1),
                Role::Scales | Role::Scratch => first_bound_block = start / format.bytes_for(1),
                Role::State => {}
            }
            bindings.push(Binding { role, range, first_used });
        }
        if kernel.in_place {
            parameters.input_base = parameters.output_base;
        }
        if elements.is_empty() {
            parameters.block_base = (touched.start - first_bound_block) as u32;
        } else {
            blocks.describe(elements.start, first_bound_block, &mut parameters);
        }
        let workgroups = u32::try_from(workgroups).ok().filter(|&n| n <= self.limits.workgroups)?;
        Some(Dispatch { kernel, workgroups, bindings, parameters })
    }
}
