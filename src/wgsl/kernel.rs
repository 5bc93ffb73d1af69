//! A kernel as data: everything that its text depends on, and nothing else.

use super::tuning::{ITEM_BITS, TRANSPOSED_NEIGHBOURS};
use crate::spec::{
    Block, Cast, CodeRange, Format, Operation, Orientation, Rounding, ScaleRecipe, ScaleRule,
    Scaling, Scheme, Verb,
};

/// What a buffer is for. Its number is its `@binding` in group 0; binding 0 is the parameters.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Role {
    /// The elements that are read.
    Input = 1,
    /// The elements that are written.
    Output,
    /// The blocks' scales.
    Scales,
    /// Working memory, which needs no initial value.
    Scratch,
    /// One [`State`](crate::wgsl::State).
    State,
}

impl Role {
    /// Every role.
    pub const ALL: [Self; 5] =
        [Self::Input, Self::Output, Self::Scales, Self::Scratch, Self::State];

    /// Its name in lower case.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Input => "input",
            Self::Output => "output",
            Self::Scales => "scales",
            Self::Scratch => "scratch",
            Self::State => "state",
        }
    }
}

/// [`Scaling`] without its value. Dequantizing counts as `Supplied`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum ScalingKind {
    Dynamic,
    Amax,
    Delayed,
    Supplied,
}

/// What a scheme's kernels depend on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Scaled {
    pub element: Format,
    pub recipe: ScaleRecipe,
    pub rounding: Rounding,
    pub scaling: ScalingKind,
    pub quantizes: bool,
    pub dequantizes: bool,
}

impl Scaled {
    /// Whether each block's scale follows from the block's own values.
    pub fn measures_blocks(self) -> bool {
        match self.scaling {
            ScalingKind::Dynamic => true,
            ScalingKind::Amax | ScalingKind::Delayed => self.recipe.has_tensor_scale,
            ScalingKind::Supplied => false,
        }
    }

    /// Whether each scale follows from more than a maximum, so that only a team can find it.
    pub fn needs_team(self) -> bool {
        self.measures_blocks() && self.recipe.needs_values()
    }

    pub fn searches(self) -> bool {
        self.needs_team() && self.recipe.rule == ScaleRule::Search
    }

    pub fn finds_zero_points(self) -> bool {
        self.needs_team() && self.recipe.range == CodeRange::AroundZeroPoint
    }

    pub fn writes_scales(self) -> bool {
        !self.dequantizes && self.scaling != ScalingKind::Supplied
    }
}

/// An operation without its size, seed and amax.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Work {
    Cast { cast: Cast, round_trip: bool },
    Scaled(Scaled),
}

impl Work {
    pub fn of(operation: &Operation) -> Self {
        let cast =
            |cast: Cast, round_trip| Self::Cast { cast: cast.seed(0).first_index(0), round_trip };
        let scaled = |scheme: Scheme, quantizes: bool, dequantizes| {
            let scaling = match scheme.scaling {
                _ if !quantizes => ScalingKind::Supplied,
                Scaling::Dynamic => ScalingKind::Dynamic,
                Scaling::Amax(_) => ScalingKind::Amax,
                Scaling::Delayed => ScalingKind::Delayed,
                Scaling::Supplied => ScalingKind::Supplied,
            };
            let rounding = if quantizes { scheme.rounding } else { Rounding::NearestEven };
            let (element, recipe) = (scheme.element, scheme.recipe());
            Self::Scaled(Scaled { element, recipe, rounding, scaling, quantizes, dequantizes })
        };
        match operation.verb {
            Verb::Convert(c) => cast(c, false),
            Verb::RoundTrip(c) => cast(c, true),
            Verb::Quantize(scheme) => scaled(scheme, true, false),
            Verb::Dequantize(scheme) => scaled(scheme, false, true),
            Verb::FakeQuantize(scheme) => scaled(scheme, true, true),
        }
    }

    pub fn is_stochastic(self) -> bool {
        match self {
            Self::Cast { cast, .. } => cast.rounding == Rounding::Stochastic,
            Self::Scaled(scaled) => scaled.rounding == Rounding::Stochastic,
        }
    }
}

/// How blocks lie in memory. `shaders/access/units.wgsl` defines each, and a later one can
/// describe whatever an earlier one does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Arrangement {
    Linear,
    Runs,
    Grid,
    Strided,
}

/// Where a kernel finds the amax that all blocks share.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum AmaxSource {
    None,
    /// The caller gave it.
    Parameter,
    /// It is the largest of the partial maxima in the scratch buffer.
    Partials,
    /// It is the one that the last step recorded in the state.
    LastStep,
    /// The prologue left it in the state.
    Prologue,
}

/// The invocations that share a block.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Team {
    pub members: u32,
    /// The block has more units than the members hold.
    pub rereads: bool,
}

/// What a kernel does. The file of that name in `shaders/kernels` explains it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Stage {
    Convert,
    Fused(Team),
    Apply,
    Partials,
    Maxima,
    Scales,
    Clear,
    Pad,
    Prologue,
    Epilogue,
}

impl Stage {
    pub fn file(self) -> &'static str {
        match self {
            Self::Convert => "kernels/convert",
            Self::Fused(_) => "kernels/fused",
            Self::Apply => "kernels/apply",
            Self::Partials => "kernels/partials",
            Self::Maxima => "kernels/maxima",
            Self::Scales => "kernels/scales",
            Self::Clear => "kernels/clear",
            Self::Pad => "kernels/pad",
            Self::Prologue => "kernels/prologue",
            Self::Epilogue => "kernels/epilogue",
        }
    }
}

/// One compute shader. Equal kernels have equal text, so this is a key for a pipeline cache.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Kernel {
    pub(super) stage: Stage,
    pub(super) work: Work,
    pub(super) input: Format,
    pub(super) output: Format,
    pub(super) workgroup: u32,
    /// The elements in a whole unit.
    pub(super) unit: u32,
    /// The units that an invocation keeps in registers.
    pub(super) held_units: u32,
    pub(super) is_tail: bool,
    /// Some units are short.
    pub(super) ragged: bool,
    /// Every unit starts at a multiple of this many elements in the input, and in the output.
    pub(super) input_grain: u32,
    pub(super) output_grain: u32,
    pub(super) arrangement: Arrangement,
    pub(super) orientation: Orientation,
    /// A kernel that reads no element goes over the blocks of the transposed orientation.
    pub(super) on_transposed_blocks: bool,
    pub(super) tiles_scales: bool,
    /// A buffer on the GPU says which rows to take.
    pub(super) reads_rows: bool,
    pub(super) amax_source: AmaxSource,
    pub(super) reads_block_maxima: bool,
    /// Every unit starts at a multiple of its size in the whole tensor, so pairs share a hash.
    pub(super) pairs_random_bits: bool,
    pub(super) counts: bool,
    pub(super) records_amax: bool,
    pub(super) in_place: bool,
    pub(super) shared_buffer: bool,
}

impl Kernel {
    /// The name of the entry point.
    pub const fn entry_point(&self) -> &'static str {
        "main"
    }

    /// What the kernel does, in a word, with `_tail` for one that takes the last few elements.
    pub fn name(&self) -> String {
        self.stage.file().replace("kernels/", "") + if self.is_tail { "_tail" } else { "" }
    }

    /// How many elements one pass through the kernel's code takes. An invocation may make several.
    pub const fn elements_per_invocation(&self) -> u32 {
        self.unit
    }

    /// The invocations in a workgroup.
    pub const fn workgroup_size(&self) -> u32 {
        self.workgroup
    }

    /// The storage buffers that it binds, each with whether it is declared `read_write`.
    pub fn storage(&self) -> impl Iterator<Item = (Role, bool)> + use<> {
        let reads_input = self.reads_input();
        let has_scratch = self.writes_scratch() || self.uses_partials() || self.reads_block_maxima;
        let has_state = self.tallies()
            || matches!(self.stage, Stage::Prologue | Stage::Epilogue)
            || self.amax_source == AmaxSource::Prologue
            || self.reads_tensor_scale()
            || self.writes_tensor_scale();
        [
            (Role::Input, reads_input && !self.in_place, self.shared_buffer),
            (Role::Output, self.writes_output() || (reads_input && self.in_place), true),
            (Role::Scales, self.uses_scales(), self.writes_scales() || self.shared_buffer),
            (Role::Scratch, has_scratch, self.writes_scratch()),
            (Role::State, has_state, true),
        ]
        .into_iter()
        .filter_map(|(role, is_bound, writable)| is_bound.then_some((role, writable)))
    }

    /// The binding of the uniform that says which rows to take, and its size.
    #[cfg(feature = "_gpu")]
    pub(crate) const ROWS_BINDING: u32 = 6;
    #[cfg(feature = "_gpu")]
    pub(crate) const ROWS_BYTES: u64 = 16;

    #[cfg(feature = "_gpu")]
    pub(crate) fn reads_rows(&self) -> bool {
        self.reads_rows
    }

    /// The orientations of `operation` that this kernel works on.
    pub(super) fn sides(&self, operation: Operation) -> impl Iterator<Item = Operation> + use<> {
        let operation = match self.stage {
            Stage::Partials => operation
                .orientation(Orientation::Straight)
                .map_scheme(|scheme| scheme.block(Block::TENSOR)),
            _ => operation,
        };
        let takes_last = self.orientation == Orientation::Transposed || self.on_transposed_blocks;
        let skipped = usize::from(takes_last && operation.layout.orientation == Orientation::Both);
        operation.sides().skip(skipped).take(if self.orientation == Orientation::Both {
            2
        } else {
            1
        })
    }

    pub(super) fn team(&self) -> Option<Team> {
        if let Stage::Fused(team) = self.stage { Some(team) } else { None }
    }

    /// When transposing, how many neighbouring units or blocks of an output row go to neighbours.
    pub(super) fn strip(&self) -> u32 {
        TRANSPOSED_NEIGHBOURS.div_ceil(self.team().map_or(1, |team| team.members))
    }

    pub(super) fn reads_input(&self) -> bool {
        self.writes_output() || matches!(self.stage, Stage::Partials | Stage::Maxima)
    }

    pub(super) fn uses_scales(&self) -> bool {
        self.reads_scales() || self.writes_scales()
    }

    /// Whether any kernel of the same operation does.
    pub(super) fn operation_uses_scales(&self) -> bool {
        self.is_scaled_and(|scaled| {
            scaled.writes_scales() || scaled.scaling == ScalingKind::Supplied
        })
    }

    pub(super) fn is_scaled_and(&self, test: impl FnOnce(Scaled) -> bool) -> bool {
        matches!(self.work, Work::Scaled(scaled) if test(scaled))
    }

    pub(super) fn writes_output(&self) -> bool {
        matches!(self.stage, Stage::Convert | Stage::Fused(_) | Stage::Apply)
    }

    pub(super) fn tallies(&self) -> bool {
        self.writes_output() && (self.counts || self.records_amax)
    }

    pub(super) fn reads_scales(&self) -> bool {
        self.stage == Stage::Apply
            && self.is_scaled_and(|scaled| scaled.scaling == ScalingKind::Supplied)
    }

    pub(super) fn writes_scales(&self) -> bool {
        let has_binding_left = self.writes_output() && !self.reads_block_maxima;
        matches!(self.stage, Stage::Scales | Stage::Pad)
            || (has_binding_left && self.is_scaled_and(Scaled::writes_scales))
    }

    pub(super) fn writes_scratch(&self) -> bool {
        matches!(self.stage, Stage::Partials | Stage::Maxima | Stage::Clear)
    }

    pub(super) fn uses_partials(&self) -> bool {
        self.stage == Stage::Partials || self.amax_source == AmaxSource::Partials
    }

    pub(super) fn reads_tensor_scale(&self) -> bool {
        let is_known = self.reads_scales() || self.amax_source == AmaxSource::Prologue;
        is_known && self.is_scaled_and(|scaled| scaled.recipe.has_tensor_scale)
    }

    pub(super) fn finds_tensor_scale(&self) -> bool {
        let has_amax = !matches!(self.amax_source, AmaxSource::None | AmaxSource::Prologue);
        has_amax && self.is_scaled_and(|scaled| scaled.recipe.has_tensor_scale)
    }

    /// A prologue writes it for the later passes, and a main pass for the caller.
    pub(super) fn writes_tensor_scale(&self) -> bool {
        self.finds_tensor_scale() && (self.stage == Stage::Prologue || self.writes_scales())
    }

    pub(super) fn scale_bits(&self) -> u32 {
        match self.work {
            Work::Scaled(scaled) => scaled.recipe.format().bits(),
            Work::Cast { .. } => 32,
        }
    }

    pub(super) fn input_access(&self) -> Access {
        Access::new(self, self.input, self.input_grain)
    }

    pub(super) fn output_access(&self) -> Access {
        Access::new(self, self.output, self.output_grain)
    }
}

/// How a kernel's units lie in the input or the output.
#[derive(Clone, Copy)]
pub(super) struct Access {
    /// Every unit starts at a multiple of this many bits.
    pub alignment: u32,
    pub unit_words: u32,
    /// The words in an item of the array.
    pub item_words: u32,
    /// Every unit is whole items.
    pub is_whole: bool,
}

impl Access {
    fn new(kernel: &Kernel, format: Format, grain: u32) -> Self {
        // A short unit may end the binding in the middle of a vector, so ragged kernels go by words.
        let most = if kernel.ragged { 32 } else { ITEM_BITS };
        let alignment = most.min(1 << (grain * format.storage_bits()).trailing_zeros());
        let unit_words = (kernel.unit * format.storage_bits()).div_ceil(32);
        Self {
            alignment,
            unit_words,
            item_words: alignment.div_ceil(32),
            is_whole: !kernel.ragged && alignment >= 32,
        }
    }
}
