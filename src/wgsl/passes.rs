//! Choosing an operation's kernels, and the order in which they run.

use super::blocks::Blocks;
use super::kernel::{Arrangement, Kernel, Origin, Scaled, Stage, Work};
use super::plan::Options;
use crate::spec::{Error, Format, Operation, Result};

/// A fused invocation takes at most this many units; larger blocks get more threads from two passes.
const MAX_TURNS: u64 = 8;

/// One kernel's run over a tensor, or over its scales.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Pass {
    pub kernel: Kernel,
    /// The kernel for the elements that are left after the last whole unit.
    pub tail: Option<Kernel>,
    /// The pass takes the tensor as one block, whatever the scheme's blocks are.
    pub whole_tensor: bool,
}

/// Chooses the passes of one operation.
pub(super) struct Chooser {
    operation: Operation,
    blocks: Blocks,
    largest_workgroup: u32,
    /// What all the operation's kernels share.
    base: Kernel,
}

impl Chooser {
    /// Fails if the options do not suit the operation, which must be on real numbers.
    pub fn new(operation: Operation, blocks: Blocks, options: Options) -> Result<Self> {
        let work = Work::of(&operation);
        let (input, output) = (operation.input_format(), operation.output_format());
        let refuse = |why: &str| Err(Error::Unsupported(why.to_owned()));
        if options.in_place && input.storage_bits() != output.storage_bits() {
            return refuse("only an operation whose input and output are as wide can run in place");
        }
        if options.record_amax && !matches!(work, Work::Scaled(scaled) if scaled.quantizes) {
            return refuse("only quantizing records an amax");
        }
        let is_delayed = matches!(work, Work::Scaled(scaled) if scaled.origin == Origin::Delayed);
        let largest_workgroup = options.limits.workgroup_size;
        let base = Kernel {
            stage: Stage::Convert,
            work,
            input,
            output,
            workgroup: 1 << largest_workgroup.min(256).ilog2(),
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
        Ok(Self { operation, blocks, largest_workgroup, base })
    }

    /// The passes, in order. Unless `may_fuse`, blocks are measured in a pass of their own.
    pub fn passes(&self, may_fuse: bool) -> Vec<Pass> {
        let Work::Scaled(scaled) = self.base.work else {
            return vec![self.over_elements(Stage::Convert, false)];
        };
        let mut passes = Vec::new();
        let finds_tensor_scale = scaled.is_nvfp4() && scaled.origin != Origin::Stored;
        if finds_tensor_scale && scaled.origin == Origin::Measured {
            passes.extend(self.measure(true));
        }
        if finds_tensor_scale || self.base.records_amax {
            passes.push(self.over_state(Stage::Prologue));
        }
        match self.fused(scaled).filter(|_| may_fuse && scaled.measures_blocks()) {
            Some(fused) => passes.push(fused),
            None => {
                if scaled.measures_blocks() {
                    passes.extend(self.measure(false));
                }
                if scaled.writes_scales() {
                    let unit = 32 / scaled.scale.format().bits();
                    let kernel = Kernel { stage: Stage::Scales, unit, ..self.base };
                    passes.push(Pass { kernel, tail: None, whole_tensor: false });
                }
                passes.push(self.over_elements(Stage::Apply, false));
            }
        }
        if scaled.origin == Origin::Delayed {
            passes.push(self.over_state(Stage::Epilogue));
        }
        passes
    }

    /// Leaves the largest magnitude of each block, or of the tensor, in the scratch buffer.
    pub fn measure(&self, whole_tensor: bool) -> [Pass; 2] {
        let clear = Kernel { stage: Stage::Clear, ..self.base };
        let maxima = self.over_elements(Stage::Maxima, whole_tensor);
        [Pass { kernel: clear, tail: None, whole_tensor }, maxima]
    }

    fn over_state(&self, stage: Stage) -> Pass {
        Pass { kernel: Kernel { stage, workgroup: 1, ..self.base }, tail: None, whole_tensor: true }
    }

    fn over_elements(&self, stage: Stage, whole_tensor: bool) -> Pass {
        let blocks = if whole_tensor { self.blocks.whole_tensor() } else { self.blocks };
        let aligned = self.unit_within(blocks.grain());
        // A unit that straddles blocks is fast only while it lies in two.
        let straddling = || self.unit_within(1 << blocks.width().ilog2());
        let unit = aligned.or_else(straddling).unwrap_or(self.unit_filling(32));
        let kernel = |unit, ragged| Kernel {
            ragged,
            straddles: aligned.is_none(),
            ..self.on_units(stage, unit, blocks.arrangement())
        };
        let tail = Some(kernel(self.unit_filling(32), true));
        Pass { kernel: kernel(unit, false), tail, whole_tensor }
    }

    /// A pass that measures and quantizes, if each block is whole units and suits a workgroup.
    fn fused(&self, scaled: Scaled) -> Option<Pass> {
        let (blocks, len) = (self.blocks, self.operation.elements());
        let unit = self.unit_within(blocks.grain().min(1 << len.trailing_zeros().min(32)))?;
        let together = scaled.blocks_written_together();
        let units = blocks.size().div_ceil(unit.into());
        let largest = 1 << self.largest_workgroup.min(512).ilog2();
        let team = units.min((largest / together).into()).next_power_of_two() as u32;
        let turns = units.div_ceil(team.into());
        let workgroup = if team >= 64 { team * together } else { self.base.workgroup };
        let arrangement = match blocks.arrangement() {
            Arrangement::OneBlock => Arrangement::Runs,
            other => other,
        };
        let stage = Stage::Fused { team, turns: turns.min(3) as u32 };
        let kernel = Kernel { workgroup, ..self.on_units(stage, unit, arrangement) };
        (turns <= MAX_TURNS).then_some(Pass { kernel, tail: None, whole_tensor: false })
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
}
