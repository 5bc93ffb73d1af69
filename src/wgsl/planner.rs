//! Cutting each pass of an operation into windows that the device can bind.

use std::ops::Range;

use super::blocks::Blocks;
use super::kernel::{Kernel, Role, Scaled, Stage};
use super::passes::{Chooser, Pass};
use super::plan::{Binding, Dispatch, Limits, Options, Parameters, Plan, State};
use crate::spec::{Block, Error, Format, Key, Operation, Result, Scaling};

/// Keeps a window's indices in 31 bits, and a dispatch well under any driver's watchdog.
const MAX_WINDOW: u64 = 1 << 28;
/// Keeps a plan's size in proportion to any buffer that exists.
const MAX_DISPATCHES: usize = 1 << 16;

impl Plan {
    /// Plans `operation`. Fails if it is not valid, or if the limits leave no room for it.
    pub fn new(operation: Operation, options: Options) -> Result<Self> {
        let planner = Planner::checked(operation, options.limits)?;
        let chooser = Chooser::new(planner.operation, planner.blocks, options)?;
        // A fused pass binds whole blocks, for which the limits may leave no room.
        planner.clone().plan(chooser.passes(true)).or_else(|_| planner.plan(chooser.passes(false)))
    }

    /// Leaves the largest magnitude of `len` elements in the first word of the scratch buffer.
    #[cfg(feature = "gpu")]
    pub(crate) fn amax(format: Format, len: u64, limits: Limits) -> Result<Self> {
        use crate::{Scheme, Shape};
        let operation = Operation::quantize(Scheme::FP8_TENSOR, format, Shape::new(1, len));
        let planner = Planner::checked(operation, limits)?;
        let chooser =
            Chooser::new(operation, planner.blocks, Options { limits, ..Options::default() })?;
        planner.plan(chooser.measure(true).into())
    }
}

#[derive(Clone)]
pub(super) struct Planner {
    pub operation: Operation,
    pub blocks: Blocks,
    limits: Limits,
    /// What all the dispatches are told.
    shared: Parameters,
    pub dispatches: Vec<Dispatch>,
}

fn split(value: u64) -> [u32; 2] {
    [value as u32, (value >> 32) as u32]
}

impl Planner {
    pub fn checked(operation: Operation, limits: Limits) -> Result<Self> {
        operation.check()?;
        let operation = operation.on_parts();
        let refuse = |why: &str| Err(Error::Unsupported(why.to_owned()));
        if operation.elements() == u64::MAX {
            return refuse("the tensor has more elements than 64 bits count");
        }
        if limits.workgroup_size < 8
            || limits.workgroups == 0
            || !limits.offset_alignment.is_power_of_two()
        {
            return refuse(
                "the limits need 8 invocations in a workgroup and a power-of-two alignment",
            );
        }
        let block = operation.scheme().map_or(Block::TENSOR, |scheme| scheme.block);
        let blocks = Blocks::new(operation.shape, block);
        blocks.check().map(|()| Self::new(operation, blocks, limits))
    }

    pub fn new(mut operation: Operation, blocks: Blocks, limits: Limits) -> Self {
        let scaling = operation.scheme().map(|scheme| scheme.scaling);
        let shared = Parameters {
            key: Key::new(*operation.stream_mut().0).0,
            amax: if let Some(Scaling::Amax(amax)) = scaling { amax.to_bits() } else { 0 },
            ..Parameters::default()
        };
        Self { operation, blocks, limits, shared, dispatches: Vec::new() }
    }

    fn plan(mut self, passes: Vec<Pass>) -> Result<Plan> {
        let len = self.operation.elements();
        for &pass in &passes {
            self.add(pass, len - len % u64::from(pass.kernel.unit))?;
        }
        Ok(Plan { dispatches: self.dispatches, passes })
    }

    /// Adds the dispatches of `pass`. Its tail kernel, if it has one, starts at `tail_start`.
    pub fn add(&mut self, pass: Pass, tail_start: u64) -> Result<()> {
        let (kernel, len) = (pass.kernel, self.operation.elements());
        let blocks = if pass.whole_tensor { self.blocks.whole_tensor() } else { self.blocks };
        match kernel.stage {
            Stage::Prologue | Stage::Epilogue => self.over_blocks(kernel, 1),
            Stage::Clear => self.over_blocks(kernel, blocks.count().max(1)),
            Stage::Scales => self.over_blocks(kernel, blocks.count()),
            Stage::Fused { team, .. } => self.over_teams(kernel, team),
            Stage::Convert | Stage::Apply | Stage::Maxima => {
                self.over_elements(kernel, blocks, 0..tail_start)?;
                pass.tail.map_or(Ok(()), |tail| self.over_elements(tail, blocks, tail_start..len))
            }
        }
    }

    fn over_elements(
        &mut self,
        kernel: Kernel,
        blocks: Blocks,
        elements: Range<u64>,
    ) -> Result<()> {
        let per_workgroup = u64::from(kernel.unit * kernel.workgroup);
        self.cover(elements, kernel.unit.into(), |planner, window| {
            let workgroups = (window.end - window.start).div_ceil(per_workgroup);
            planner.dispatch(kernel, blocks, &window, blocks.touched_by(&window), workgroups)
        })
    }

    /// Runs a kernel that gives each block a team of invocations.
    fn over_teams(&mut self, kernel: Kernel, team: u32) -> Result<()> {
        let (blocks, together) =
            (self.blocks, kernel.scaled().map_or(1, Scaled::blocks_written_together));
        let step = blocks.band().0.saturating_mul(together.into());
        self.cover(0..self.operation.elements(), step, |planner, window| {
            let touched = blocks.touched_by(&window);
            let workgroups =
                (touched.end - touched.start).div_ceil((kernel.workgroup / team).into());
            planner.dispatch(kernel, blocks, &window, touched, workgroups)
        })
    }

    /// Runs a kernel that touches no element over `count` blocks.
    fn over_blocks(&mut self, kernel: Kernel, count: u64) -> Result<()> {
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
