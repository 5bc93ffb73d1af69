//! A kernel as data: everything that its text depends on, and nothing else.

use crate::spec::{Block, Cast, Format, Operation, Rounding, Scale, Scaling, Scheme, Verb};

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
    /// One [`State`](super::State).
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

/// [`Scaling`], without its value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Origin {
    Measured,
    Given,
    Delayed,
    Stored,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Scaled {
    pub element: Format,
    pub scale: Scale,
    pub rounding: Rounding,
    pub origin: Origin,
    pub quantizes: bool,
    pub dequantizes: bool,
}

impl Scaled {
    pub fn scheme(self) -> Scheme {
        Scheme::new(self.element, Block::TENSOR, self.scale).rounding(self.rounding)
    }

    /// Whether each block's scale follows from the block's own values.
    pub fn measures_blocks(self) -> bool {
        self.origin == Origin::Measured || (self.is_nvfp4() && self.origin != Origin::Stored)
    }

    pub fn writes_scales(self) -> bool {
        !self.dequantizes && self.origin != Origin::Stored
    }

    /// One-byte scales are stored a word at a time, so a workgroup and a window hold four blocks.
    pub fn blocks_written_together(self) -> u32 {
        if self.writes_scales() { 32 / self.scale.format().bits() } else { 1 }
    }

    pub fn is_nvfp4(self) -> bool {
        self.scale == Scale::Nvfp4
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
        let scaled =
            |Scheme { element, scale, rounding, scaling, .. }, quantizes: bool, dequantizes| {
                let (origin, rounding) = match scaling {
                    _ if !quantizes => (Origin::Stored, Rounding::NearestEven),
                    Scaling::Dynamic => (Origin::Measured, rounding),
                    Scaling::Amax(_) => (Origin::Given, rounding),
                    Scaling::Delayed => (Origin::Delayed, rounding),
                    Scaling::Supplied => (Origin::Stored, rounding),
                };
                Self::Scaled(Scaled { element, scale, rounding, origin, quantizes, dequantizes })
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

/// How blocks lie in memory: see `locate.wgsl`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Arrangement {
    OneBlock,
    Runs,
    Grid,
}

/// Which file of `shaders/kernels` has the entry point.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Stage {
    Convert,
    Fused { team: u32, turns: u32 },
    Apply,
    Maxima,
    Scales,
    Clear,
    Prologue,
    Epilogue,
}

/// One compute shader. Equal kernels have equal text, so this is a key for a pipeline cache.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Kernel {
    pub(super) stage: Stage,
    pub(super) work: Work,
    pub(super) input: Format,
    pub(super) output: Format,
    pub(super) workgroup: u32,
    /// The elements, or for the small stages the blocks, that an invocation takes.
    pub(super) unit: u32,
    /// The last unit may be short.
    pub(super) ragged: bool,
    pub(super) arrangement: Arrangement,
    /// A unit may lie in several blocks.
    pub(super) straddles: bool,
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
        let stage = match self.stage {
            Stage::Convert => "convert",
            Stage::Fused { .. } => "fused",
            Stage::Apply => "apply",
            Stage::Maxima => "maxima",
            Stage::Scales => "scales",
            Stage::Clear => "clear",
            Stage::Prologue => "prologue",
            Stage::Epilogue => "epilogue",
        };
        format!("{stage}{}", if self.ragged { "_tail" } else { "" })
    }

    /// How many elements one pass through the kernel's code takes. For a kernel that works on
    /// scales alone, how many of those.
    pub const fn elements_per_invocation(&self) -> u32 {
        self.unit
    }

    /// The invocations in a workgroup.
    pub const fn workgroup_size(&self) -> u32 {
        self.workgroup
    }

    /// The storage buffers that it binds, each with whether it is declared `read_write`.
    pub fn storage(&self) -> impl Iterator<Item = (Role, bool)> + use<> {
        let (stage, scaled) = (self.stage, self.scaled());
        let is = |test: fn(Scaled) -> bool| scaled.is_some_and(test);
        let finds_scales = matches!(stage, Stage::Apply | Stage::Scales);
        let is_fused = matches!(stage, Stage::Fused { .. });
        let reads_scales = stage == Stage::Apply && is(|s| s.origin == Origin::Stored);
        let writes_scales = stage == Stage::Scales || (is_fused && is(Scaled::writes_scales));
        let writes_scratch = matches!(stage, Stage::Maxima | Stage::Clear);
        let reads_scratch = (finds_scales && is(Scaled::measures_blocks))
            || (stage == Stage::Prologue && is(|s| s.is_nvfp4() && s.origin == Origin::Measured));
        let has_state = self.tallies()
            || matches!(stage, Stage::Prologue | Stage::Epilogue)
            || ((finds_scales || is_fused) && is(|s| s.is_nvfp4() || s.origin == Origin::Delayed));
        let reads_input = self.writes_output() || stage == Stage::Maxima;
        [
            (Role::Input, reads_input && !self.in_place, self.shared_buffer),
            (Role::Output, self.writes_output() || (reads_input && self.in_place), true),
            (Role::Scales, reads_scales || writes_scales, writes_scales || self.shared_buffer),
            (Role::Scratch, reads_scratch || writes_scratch, writes_scratch),
            (Role::State, has_state, true),
        ]
        .into_iter()
        .filter_map(|(role, is_bound, writable)| is_bound.then_some((role, writable)))
    }

    pub(super) fn writes_output(&self) -> bool {
        matches!(self.stage, Stage::Convert | Stage::Fused { .. } | Stage::Apply)
    }

    pub(super) fn tallies(&self) -> bool {
        self.writes_output() && (self.counts || self.records_amax)
    }

    pub(super) fn scaled(&self) -> Option<Scaled> {
        match self.work {
            Work::Scaled(scaled) => Some(scaled),
            Work::Cast { .. } => None,
        }
    }

    /// The words in a unit of `format`.
    pub(super) fn words(&self, format: Format) -> u32 {
        self.unit * format.storage_bits() / 32
    }

    /// The words in an item of the array that holds `format`: 4 wherever a unit allows.
    pub(super) fn item_words(&self, format: Format) -> u32 {
        if self.ragged { 1 } else { 1 << self.words(format).trailing_zeros().min(2) }
    }
}
