//! The kinds of scale. Each is a storage format, a rule and an optional second level.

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
/// It prints and parses as `f32`, `pow2`, `e8m0`, `floor`, `ceil`, `even`, `rceil` or `nvfp4`.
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
];

/// What a [`Scale`] is made of. Everything that computes with scales matches on these parts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct ScaleRecipe {
    pub storage: ScaleStorage,
    pub rule: ScaleRule,
    /// There is a second level: one float32 for the tensor, which multiplies every block's scale.
    pub has_tensor_scale: bool,
}

/// The format in which a block's scale is stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum ScaleStorage {
    Float32,
    E8m0,
    E4m3,
}

/// How a block's scale follows from its largest magnitude.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum ScaleRule {
    /// That magnitude over the element's largest value, rounded to the storage format.
    Quotient,
    /// The quotient, rounded up to a power of two.
    PowerOfTwo,
    /// A power of two from that magnitude's exponent.
    Exponent(MxRule),
}

impl ScaleStorage {
    pub const fn format(self) -> Format {
        match self {
            Self::Float32 => Format::FLOAT32,
            Self::E8m0 => Format::FLOAT8_E8M0FNU,
            Self::E4m3 => Format::FLOAT8_E4M3FN,
        }
    }
}

impl Scale {
    /// The format in which each block's scale is stored.
    pub const fn format(self) -> Format {
        // The element chooses only the rule.
        self.recipe(Format::FLOAT8_E4M3FN).storage.format()
    }

    /// The parts of this kind of scale, for codes of `element`.
    pub(super) const fn recipe(self, element: Format) -> ScaleRecipe {
        let usual = if element.bits() == 8 { MxRule::Rceil } else { MxRule::Even };
        let (storage, rule, has_tensor_scale) = match self {
            Self::F32 => (ScaleStorage::Float32, ScaleRule::Quotient, false),
            Self::PowerOfTwo => (ScaleStorage::Float32, ScaleRule::PowerOfTwo, false),
            Self::E8m0(Some(rule)) => (ScaleStorage::E8m0, ScaleRule::Exponent(rule), false),
            Self::E8m0(None) => (ScaleStorage::E8m0, ScaleRule::Exponent(usual), false),
            Self::Nvfp4 => (ScaleStorage::E4m3, ScaleRule::Quotient, true),
        };
        ScaleRecipe { storage, rule, has_tensor_scale }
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
