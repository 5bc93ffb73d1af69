//! Choosing an operation's kernels, and the order in which they run.

use super::kernel::{AmaxSource, Arrangement, Kernel, Scaled, ScalingKind, Stage, Team, Work};
use super::options::{Options, Slices};
use super::tuning;
use super::units::Geometry;
use crate::spec::{Block, Error, Format, Operation, Orientation, Result, ScaleLayout, Scheme};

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

/// What may share a pass. Each takes larger bindings, for which a device may have no room.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub(super) enum Sharing {
    Nothing,
    /// Measuring blocks, and quantizing them.
    Measuring,
    /// That, and both orientations.
    Orientations,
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
    pub fn new(operation: Operation, options: Options, slices: Slices) -> Result<Self> {
        let work = Work::of(&operation);
        let (input, output) = (operation.input_format(), operation.output_format());
        let refuse = |why: &str| Err(Error::Unsupported(why.to_owned()));
        if options.in_place && input.storage_bits() != output.storage_bits() {
            return refuse("only an operation whose input and output are as wide can run in place");
        } else if options.in_place {
            operation.check_in_place()?;
        }
        if options.record_amax && !matches!(work, Work::Scaled(scaled) if scaled.quantizes) {
            return refuse("only quantizing records an amax");
        }
        if slices.has_rows {
            operation.on_rows(Default::default())?.check()?;
            if operation
                .scheme()
                .is_some_and(|scheme| ![1, Block::ALL].contains(&scheme.block.rows))
            {
                return refuse("rows from a buffer need blocks of one row, or of all");
            }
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
            input_grain: 1,
            output_grain: 1,
            arrangement: Arrangement::Strided,
            orientation: Orientation::Straight,
            on_transposed_blocks: false,
            tiles_scales: operation.layout.scales == ScaleLayout::Tiled,
            amax_source: AmaxSource::None,
            reads_block_maxima: false,
            reads_rows: slices.has_rows,
            pairs_random_bits: false,
            counts: options.count_losses,
            records_amax: options.record_amax || is_delayed,
            in_place: options.in_place,
            shared_buffer: options.shared_buffer,
        };
        Ok(Self { operation, options, base })
    }

    /// Whether passes that were chosen for `earlier` serve this operation too, and about as well.
    #[cfg(feature = "_gpu")]
    pub fn can_reuse(&self, earlier: &Operation, passes: &[Pass]) -> bool {
        let (now, base) = (&self.operation, &self.base);
        let is_alike = Work::of(earlier) == base.work
            && (earlier.values, earlier.layout.orientation) == (now.values, now.layout.orientation)
            && earlier.scheme().map(|scheme| scheme.block)
                == now.scheme().map(|scheme| scheme.block)
            && (earlier.layout.scales == ScaleLayout::Tiled) == base.tiles_scales
            && now.elements() <= earlier.elements()
            && now
                .sides()
                .zip(earlier.sides())
                .all(|(now, then)| now.grid().count() <= 1 || then.grid().count() > 1);
        let suits = |kernel: &Kernel| Geometry::of(*now, kernel).suits(kernel);
        is_alike
            && passes
                .iter()
                .map(|pass| &pass.kernel)
                .filter(|kernel| kernel.reads_input())
                .all(suits)
    }

    /// The passes, in order.
    pub fn passes(&self, sharing: Sharing) -> Vec<Pass> {
        let Work::Scaled(scaled) = self.base.work else {
            let convert = |orientation| self.over_elements(Kernel { orientation, ..self.base });
            return self
                .orientations(sharing == Sharing::Orientations)
                .into_iter()
                .map(convert)
                .collect();
        };
        let is_one_block = self.operation.sides().all(|side| side.grid().count() <= 1);
        let fused = |orientation| {
            self.fused(orientation).filter(|_| {
                scaled.needs_team() || (sharing >= Sharing::Measuring && scaled.measures_blocks())
            })
        };
        let shares_amax = is_one_block && scaled.scaling == ScalingKind::Dynamic;
        let needs_block_maxima =
            |orientation| scaled.measures_blocks() && !shares_amax && fused(orientation).is_none();
        let orientations = self.orientations(
            sharing == Sharing::Orientations
                && !needs_block_maxima(self.operation.layout.orientation),
        );
        let measures_tensor = scaled.recipe.has_tensor_scale
            || (is_one_block && orientations.iter().any(|&it| fused(it).is_none()));
        let source = match scaled.scaling {
            ScalingKind::Dynamic if measures_tensor => AmaxSource::Partials,
            ScalingKind::Dynamic | ScalingKind::Supplied => AmaxSource::None,
            ScalingKind::Amax => AmaxSource::Parameter,
            ScalingKind::Delayed => AmaxSource::LastStep,
        };
        let main = |orientation, amax_source| match fused(orientation) {
            Some(kernel) => Pass::from(Kernel { amax_source, ..kernel }),
            None => {
                let reads_block_maxima = needs_block_maxima(orientation);
                self.over_elements(Kernel {
                    stage: Stage::Apply,
                    orientation,
                    amax_source,
                    reads_block_maxima,
                    ..self.base
                })
            }
        };
        // The amax goes through the state if the main pass replaces it, or has no binding left for it.
        let is_crowded = |&orientation: &Orientation| {
            (source == AmaxSource::Partials && needs_block_maxima(orientation))
                || main(orientation, source).kernel.storage().count() as u32
                    > self.options.limits.storage_buffers
        };
        let via_prologue = source == AmaxSource::LastStep || orientations.iter().any(is_crowded);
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
        for orientation in orientations {
            if needs_block_maxima(orientation) {
                passes.extend(self.measure_blocks(scaled, orientation, main_source));
            }
            passes.push(main(orientation, main_source));
        }
        if self.base.tiles_scales && scaled.writes_scales() {
            passes.extend(
                self.orientations(false)
                    .into_iter()
                    .map(|orientation| Pass::from(self.over_blocks(Stage::Pad, orientation))),
            );
        }
        if source == AmaxSource::LastStep {
            passes.push(Kernel { stage: Stage::Epilogue, reads_rows: false, ..self.base }.into());
        }
        passes
    }

    /// The orientation of each main pass.
    fn orientations(&self, may_share: bool) -> Vec<Orientation> {
        match self.operation.layout.orientation {
            Orientation::Both if !may_share => vec![Orientation::Straight, Orientation::Transposed],
            orientation => vec![orientation],
        }
    }

    pub fn partials(&self) -> Pass {
        self.over_elements(Kernel { stage: Stage::Partials, ..self.base })
    }

    pub fn prologue(&self, amax_source: AmaxSource) -> Pass {
        Kernel { stage: Stage::Prologue, amax_source, reads_rows: false, ..self.base }.into()
    }

    /// Leaves each block's largest magnitude in the scratch buffer, and writes the scales.
    fn measure_blocks(
        &self,
        scaled: Scaled,
        orientation: Orientation,
        amax_source: AmaxSource,
    ) -> Vec<Pass> {
        let maxima = self.over_elements(Kernel { stage: Stage::Maxima, orientation, ..self.base });
        let mut passes = vec![self.over_blocks(Stage::Clear, orientation).into(), maxima];
        if scaled.writes_scales() {
            passes.push(
                Kernel {
                    amax_source,
                    reads_block_maxima: true,
                    ..self.over_blocks(Stage::Scales, orientation)
                }
                .into(),
            );
        }
        passes
    }

    /// A kernel in which each invocation takes one block of that orientation.
    fn over_blocks(&self, stage: Stage, orientation: Orientation) -> Kernel {
        Kernel { stage, on_transposed_blocks: orientation == Orientation::Transposed, ..self.base }
    }

    /// Completes a kernel whose invocations each take a few units of the window.
    fn over_elements(&self, kernel: Kernel) -> Pass {
        let mut kernel = self.with_units(kernel);
        let bits = |format: Format| format.storage_bits();
        // A plain narrowing cast has nothing to spread over several units, and is at the memory limit.
        let is_plain = matches!(kernel.work, Work::Cast { round_trip: false, .. })
            && bits(kernel.input) >= bits(kernel.output).max(16)
            && !kernel.counts;
        if !is_plain && kernel.stage != Stage::Maxima && kernel.orientation == Orientation::Straight
        {
            kernel.held_units = tuning::held_units(kernel.unit * bits(kernel.input));
        }
        let tail = Kernel {
            is_tail: true,
            unit: 1,
            input_grain: 1,
            output_grain: 1,
            held_units: 1,
            pairs_random_bits: false,
            ..kernel
        };
        let has_tail = kernel.arrangement == Arrangement::Linear && kernel.unit > 1;
        Pass { tail: has_tail.then_some(tail), ..kernel.into() }
    }

    /// A kernel that measures and quantizes, if the blocks suit a team.
    fn fused(&self, orientation: Orientation) -> Option<Kernel> {
        let stage = Stage::Fused(Team { members: 1, rereads: false });
        let kernel = self.with_units(Kernel { stage, orientation, ..self.base });
        let geometry = Geometry::of(self.operation, &kernel);
        let (input_bits, output_bits) = (kernel.input.storage_bits(), kernel.output.storage_bits());
        let (unit_bits, largest) = (kernel.unit * input_bits, self.options.limits.workgroup_size);
        let (members, turns) = tuning::team(
            geometry.units_per_block(kernel.unit),
            unit_bits,
            output_bits >= input_bits,
            largest,
        );
        let held_units = turns.min(tuning::held_units(unit_bits));
        let team = Team { members, rereads: turns > held_units };
        let workgroup = (kernel.workgroup / members).max(1) * members;
        // One workgroup is slow on a long block, unless other blocks keep the rest of the GPU busy.
        let is_slow = turns > tuning::MOST_TURNS
            || (self.operation.grid().count() <= 1 && team.rereads)
            || (orientation != Orientation::Straight
                && geometry.block.columns > tuning::TRANSPOSED_BLOCK_COLUMNS);
        let fused = Kernel { stage: Stage::Fused(team), workgroup, held_units, ..kernel };
        (!is_slow || kernel.is_scaled_and(Scaled::needs_team)).then_some(fused)
    }

    /// Chooses the units of a kernel that goes over the elements.
    fn with_units(&self, kernel: Kernel) -> Kernel {
        let geometry = Geometry::of(self.operation, &kernel);
        let output_bits = kernel.writes_output().then(|| kernel.output.storage_bits());
        let (grain, width) = geometry.grain_and_width();
        let unit = match kernel.team() {
            // One invocation searches a whole block, so that no errors are summed across a team.
            Some(_) if kernel.is_scaled_and(Scaled::searches) => Scheme::NVFP4.block.columns as u32,
            _ => tuning::unit(kernel.input.storage_bits(), output_bits, grain, width),
        };
        let [input_grain, output_grain] =
            geometry.grains_of_any_rows.map(|other| other.min(grain).min(unit));
        let starts_even =
            unit > 1 && unit <= grain && self.operation.first_index().is_multiple_of(unit.into());
        Kernel {
            unit,
            input_grain,
            output_grain,
            ragged: unit > grain,
            arrangement: geometry.arrangement,
            pairs_random_bits: starts_even && kernel.writes_output() && kernel.work.is_stochastic(),
            ..kernel
        }
    }
}
