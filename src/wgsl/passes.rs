//! Choosing an operation's kernels, and the order in which they run.

use super::kernel::{AmaxSource, Arrangement, Kernel, Scaled, ScalingKind, Stage, Team, Work};
use super::options::Options;
use super::tuning;
use super::units::arrangement_of;
use crate::spec::{Block, BlockGrid, Error, Format, Operation, Result};

/// One kernel's run over a tensor, over its blocks or on the state.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Pass {
    pub kernel: Kernel,
    /// A linear kernel takes whole units only. This one takes the elements left over, one by one.
    pub tail: Option<Kernel>,
    /// The pass does for an empty tensor what the main pass does for any other.
    pub only_if_empty: bool,
}

impl From<Kernel> for Pass {
    fn from(kernel: Kernel) -> Self {
        Self { kernel, tail: None, only_if_empty: false }
    }
}

/// Chooses the passes of one operation.
pub(super) struct Chooser {
    operation: Operation,
    options: Options,
    /// What all the operation's kernels share.
    base: Kernel,
}

impl Chooser {
    /// Fails if the options do not suit the operation, which must be on real numbers.
    pub fn new(operation: Operation, options: Options) -> Result<Self> {
        let work = Work::of(&operation);
        let (input, output) = (operation.input_format(), operation.output_format());
        let refuse = |why: &str| Err(Error::Unsupported(why.to_owned()));
        if options.in_place && input.storage_bits() != output.storage_bits() {
            return refuse("only an operation whose input and output are as wide can run in place");
        }
        if options.record_amax && !matches!(work, Work::Scaled(scaled) if scaled.quantizes) {
            return refuse("only quantizing records an amax");
        }
        let is_delayed =
            matches!(work, Work::Scaled(scaled) if scaled.scaling == ScalingKind::Delayed);
        let base = Kernel {
            stage: Stage::Convert,
            work,
            input,
            output,
            workgroup: 1 << options.limits.workgroup_size.min(tuning::WORKGROUP).ilog2(),
            unit: 1,
            held_units: 1,
            is_tail: false,
            ragged: false,
            grain: 1,
            arrangement: Arrangement::Grid,
            amax_source: AmaxSource::None,
            reads_block_maxima: false,
            pairs_random_bits: false,
            counts: options.count_losses,
            records_amax: options.record_amax || is_delayed,
            in_place: options.in_place,
            shared_buffer: options.shared_buffer,
        };
        Ok(Self { operation, options, base })
    }

    /// The passes, in order. Unless `may_fuse`, blocks are measured in a pass of their own.
    pub fn passes(&self, may_fuse: bool) -> Vec<Pass> {
        let Work::Scaled(scaled) = self.base.work else {
            return vec![self.over_elements(self.base)];
        };
        let fused = self.fused().filter(|_| may_fuse && scaled.measures_blocks());
        let is_one_block = self.operation.grid().count() <= 1;
        let measures_apart = scaled.measures_blocks() && fused.is_none();
        let measures_tensor = scaled.recipe.has_tensor_scale || (measures_apart && is_one_block);
        let source = match scaled.scaling {
            ScalingKind::Dynamic if measures_tensor => AmaxSource::Partials,
            ScalingKind::Dynamic | ScalingKind::Supplied => AmaxSource::None,
            ScalingKind::Amax => AmaxSource::Parameter,
            ScalingKind::Delayed => AmaxSource::LastStep,
        };
        let reads_block_maxima =
            measures_apart && !(is_one_block && source == AmaxSource::Partials);
        let main = |amax_source| match fused {
            Some(kernel) => Pass::from(Kernel { amax_source, ..kernel }),
            None => self.over_elements(Kernel {
                stage: Stage::Apply,
                amax_source,
                reads_block_maxima,
                ..self.base
            }),
        };
        // The amax goes through the state if the main pass replaces it, or has no binding left for it.
        let bindings = main(source).kernel.storage().count() as u32;
        let via_prologue = source == AmaxSource::LastStep
            || (source == AmaxSource::Partials && reads_block_maxima)
            || bindings > self.options.limits.storage_buffers;
        let (prologue_source, main_source) =
            if via_prologue { (source, AmaxSource::Prologue) } else { (AmaxSource::None, source) };

        let mut passes = Vec::new();
        if source == AmaxSource::Partials {
            passes.push(self.partials());
        }
        if via_prologue || self.base.records_amax {
            passes.push(self.prologue(prologue_source));
        }
        if !via_prologue && scaled.recipe.has_tensor_scale && scaled.writes_scales() {
            passes.push(Pass { only_if_empty: true, ..self.prologue(AmaxSource::Parameter) });
        }
        if reads_block_maxima {
            passes.extend(self.measure_blocks(scaled, main_source));
        }
        passes.push(main(main_source));
        if source == AmaxSource::LastStep {
            passes.push(Kernel { stage: Stage::Epilogue, ..self.base }.into());
        }
        passes
    }

    pub fn partials(&self) -> Pass {
        self.over_elements(Kernel { stage: Stage::Partials, ..self.base })
    }

    pub fn prologue(&self, amax_source: AmaxSource) -> Pass {
        Kernel { stage: Stage::Prologue, amax_source, ..self.base }.into()
    }

    /// Leaves each block's largest magnitude in the scratch buffer, and writes the scales.
    fn measure_blocks(&self, scaled: Scaled, amax_source: AmaxSource) -> Vec<Pass> {
        let clear = Kernel { stage: Stage::Clear, ..self.base };
        let mut passes =
            vec![clear.into(), self.over_elements(Kernel { stage: Stage::Maxima, ..self.base })];
        if scaled.writes_scales() {
            let scales =
                Kernel { stage: Stage::Scales, amax_source, reads_block_maxima: true, ..self.base };
            passes.push(scales.into());
        }
        passes
    }

    /// Completes a kernel whose invocations each take a few units of the window.
    fn over_elements(&self, kernel: Kernel) -> Pass {
        let grid = match kernel.stage {
            Stage::Partials => BlockGrid::new(self.operation.shape, Block::TENSOR),
            _ => self.operation.grid(),
        };
        let mut kernel = self.with_units(kernel, grid, arrangement_of(grid));
        let bits = |format: Format| format.storage_bits();
        // A plain narrowing cast has nothing to spread over several units, and is at the memory limit.
        let is_plain = matches!(kernel.work, Work::Cast { round_trip: false, .. })
            && bits(kernel.input) >= bits(kernel.output).max(16)
            && !kernel.counts;
        if !is_plain && kernel.stage != Stage::Maxima {
            kernel.held_units = tuning::held_units(kernel.unit * bits(kernel.input));
        }
        let tail = Kernel {
            is_tail: true,
            unit: 1,
            grain: 1,
            held_units: 1,
            pairs_random_bits: false,
            ..kernel
        };
        let has_tail = kernel.arrangement == Arrangement::Linear && kernel.unit > 1;
        Pass { tail: has_tail.then_some(tail), ..kernel.into() }
    }

    /// A kernel that measures and quantizes, if the blocks suit a team.
    fn fused(&self) -> Option<Kernel> {
        let grid = self.operation.grid();
        let is_one_block = grid.count() <= 1;
        let arrangement = if is_one_block { Arrangement::Runs } else { arrangement_of(grid) };
        let kernel =
            self.with_units(Kernel { stage: Stage::Apply, ..self.base }, grid, arrangement);
        let block =
            if arrangement == Arrangement::Runs { grid.flattened().block } else { grid.block };
        let units = block.rows.saturating_mul(block.columns.div_ceil(kernel.unit.into()));
        let (input_bits, output_bits) = (kernel.input.storage_bits(), kernel.output.storage_bits());
        let (unit_bits, largest) = (kernel.unit * input_bits, self.options.limits.workgroup_size);
        let (members, turns) =
            tuning::team(units.max(1), unit_bits, output_bits >= input_bits, largest)?;
        let held_units = turns.min(tuning::held_units(unit_bits));
        let team = Team { members, rereads: turns > held_units };
        let workgroup = (kernel.workgroup / members).max(1) * members;
        // One workgroup is slow on a long block, unless other blocks keep the rest of the GPU busy.
        (!is_one_block || !team.rereads).then_some(Kernel {
            stage: Stage::Fused(team),
            workgroup,
            held_units,
            ..kernel
        })
    }

    /// Chooses the units of a kernel that goes over the elements.
    fn with_units(&self, kernel: Kernel, grid: BlockGrid, arrangement: Arrangement) -> Kernel {
        let BlockGrid { shape, block } =
            if arrangement == Arrangement::Grid { grid } else { grid.flattened() };
        let (edges, width) = match arrangement {
            Arrangement::Linear => (0, u64::MAX),
            Arrangement::Runs | Arrangement::Grid => (shape.columns | block.columns, block.columns),
        };
        let grain = 1 << edges.trailing_zeros().min(5);
        let output_bits = kernel.writes_output().then(|| kernel.output.storage_bits());
        let unit = tuning::unit(kernel.input.storage_bits(), output_bits, grain, width);
        let starts_even =
            unit > 1 && unit <= grain && self.operation.first_index().is_multiple_of(unit.into());
        let pairs_random_bits =
            starts_even && kernel.writes_output() && kernel.work.is_stochastic();
        Kernel {
            unit,
            grain: grain.min(unit),
            ragged: unit > grain,
            arrangement,
            pairs_random_bits,
            ..kernel
        }
    }
}
