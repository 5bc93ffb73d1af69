//! The kinds of scale. Each is a storage format, a rule, a range of codes and an optional second level.

use std::{fmt, str::FromStr};

use super::error::{Error, Result};
use super::format::Format;
use super::names::look_up;

/// How an MX scale follows from a block's largest magnitude.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum MxRule {
    /// From its exponent, as in OCP's specification.
    Floor,
    /// From its exponent after rounding up to a power of two.
    Ceil,
    /// From its exponent after rounding to the element's precision. The default under 8 bits.
    Even,
    /// The least scale under which nothing is clamped. The default for 8 bits.
    Rceil,
}

/// How a block's scale is chosen and stored.
///
/// It prints and parses as `f32`, `pow2`, `e8m0`, `floor`, `ceil`, `even`, `rceil`, `nvfp4`, `bf16`,
/// `f16`, `bf16+zero` or `f16+zero`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Scale {
    /// A float32: the block's largest magnitude over the element's largest value.
    F32,
    /// The same, rounded up to a power of two.
    PowerOfTwo,
    /// An e8m0 byte, as in the MX formats. With no rule given, the element's default applies.
    E8m0(Option<MxRule>),
    /// An e4m3fn byte under one float32 for the tensor, as in NVFP4.
    Nvfp4,
    /// A bfloat16. Integer elements under it use their whole range, such as -8 to 7.
    Bfloat16,
    /// The same in float16.
    Float16,
    /// A bfloat16 in the low half of a `u32`, and in the high half an `i16` zero point: the integer
    /// code that stands for 0.
    Bfloat16WithZeroPoint,
    /// The same with a float16.
    Float16WithZeroPoint,
}

const SCALES: &[(&str, Scale)] = &[
    ("f32", Scale::F32),
    ("pow2", Scale::PowerOfTwo),
    ("e8m0", Scale::E8m0(None)),
    ("floor", Scale::E8m0(Some(MxRule::Floor))),
    ("ceil", Scale::E8m0(Some(MxRule::Ceil))),
    ("even", Scale::E8m0(Some(MxRule::Even))),
    ("rceil", Scale::E8m0(Some(MxRule::Rceil))),
    ("nvfp4", Scale::Nvfp4),
    ("bf16", Scale::Bfloat16),
    ("f16", Scale::Float16),
    ("bf16+zero", Scale::Bfloat16WithZeroPoint),
    ("f16+zero", Scale::Float16WithZeroPoint),
];

/// What a [`Scale`] is made of. Everything that computes with scales matches on these parts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct ScaleRecipe {
    pub storage: ScaleStorage,
    pub rule: ScaleRule,
    /// There is a second level: one float32 for the tensor, which multiplies every block's scale.
    pub has_tensor_scale: bool,
    pub range: CodeRange,
}

/// The codes that a block uses.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum CodeRange {
    /// As many on each side of zero.
    Symmetric,
    /// Every integer, so one more under zero.
    Whole,
    /// Every integer, of which the block's zero point stands for 0.
    AroundZeroPoint,
}

impl ScaleRecipe {
    /// The format of what is stored for each block.
    pub const fn format(self) -> Format {
        match self.range {
            CodeRange::AroundZeroPoint => Format::UINT32,
            CodeRange::Symmetric | CodeRange::Whole => self.storage.format(),
        }
    }

    /// Whether a block's largest magnitude is not enough to choose its scale.
    pub const fn needs_values(self) -> bool {
        matches!(self.rule, ScaleRule::Search) || matches!(self.range, CodeRange::AroundZeroPoint)
    }
}

/// The format in which a block's scale is stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum ScaleStorage {
    Float32,
    E8m0,
    E4m3,
    Bfloat16,
    Float16,
}

/// How a block's scale is chosen.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum ScaleRule {
    /// Its largest magnitude over the element's largest value, rounded to the storage format.
    Quotient,
    /// The quotient, rounded up to a power of two.
    PowerOfTwo,
    /// A power of two from that magnitude's exponent.
    Exponent(MxRule),
    /// Of the quotient's code and its neighbours, the one with the least squared error.
    Search,
}

impl ScaleStorage {
    pub const fn format(self) -> Format {
        match self {
            Self::Float32 => Format::FLOAT32,
            Self::E8m0 => Format::FLOAT8_E8M0FNU,
            Self::E4m3 => Format::FLOAT8_E4M3FN,
            Self::Bfloat16 => Format::BFLOAT16,
            Self::Float16 => Format::FLOAT16,
        }
    }
}

impl Scale {
    /// The format in which each block's scale is stored. With a zero point, that is `uint32`.
    pub const fn format(self) -> Format {
        // The element does not change this.
        self.recipe(Format::FLOAT8_E4M3FN).format()
    }

    /// The parts of this kind of scale, for codes of `element`.
    pub(super) const fn recipe(self, element: Format) -> ScaleRecipe {
        let usual = if element.bits() == 8 { MxRule::Rceil } else { MxRule::Even };
        let (storage, rule) = match self {
            Self::F32 => (ScaleStorage::Float32, ScaleRule::Quotient),
            Self::PowerOfTwo => (ScaleStorage::Float32, ScaleRule::PowerOfTwo),
            Self::E8m0(Some(rule)) => (ScaleStorage::E8m0, ScaleRule::Exponent(rule)),
            Self::E8m0(None) => (ScaleStorage::E8m0, ScaleRule::Exponent(usual)),
            Self::Nvfp4 => (ScaleStorage::E4m3, ScaleRule::Quotient),
            Self::Bfloat16 | Self::Bfloat16WithZeroPoint => {
                (ScaleStorage::Bfloat16, ScaleRule::Quotient)
            }
            Self::Float16 | Self::Float16WithZeroPoint => {
                (ScaleStorage::Float16, ScaleRule::Quotient)
            }
        };
        let range = match self {
            Self::Bfloat16WithZeroPoint | Self::Float16WithZeroPoint => CodeRange::AroundZeroPoint,
            Self::Bfloat16 | Self::Float16 if element.as_integer().is_some() => CodeRange::Whole,
            _ => CodeRange::Symmetric,
        };
        ScaleRecipe { storage, rule, has_tensor_scale: matches!(self, Self::Nvfp4), range }
    }
}

impl fmt::Display for Scale {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(SCALES.iter().find(|(_, scale)| scale == self).map_or("", |(name, _)| name))
    }
}

impl FromStr for Scale {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        look_up("scale rule", name, SCALES)
    }
}
