//! What a user asks to convert to: a format or a scheme.

use std::{fmt, str::FromStr};

use super::cast::Cast;
use super::error::{Error, Result};
use super::format::Format;
use super::names::unknown;
use super::operation::Operation;
use super::peer_names;
use super::scheme::Scheme;
use super::shape::Shape;

/// A plain cast or a scaled scheme. It prints and parses as the bare name of a format or of a scheme.
/// It also parses from llm-compressor's name for the same scheme, such as `FP8_DYNAMIC`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Target {
    /// Each element is converted alone.
    Cast(Cast),
    /// Blocks of elements share a scale.
    Scheme(Scheme),
}

impl Target {
    /// The operation that takes a tensor of `from` to this target.
    pub const fn encode(self, from: Format, shape: Shape) -> Operation {
        match self {
            Self::Cast(cast) => Operation::convert(cast, from, shape.elements()).with_shape(shape),
            Self::Scheme(scheme) => Operation::quantize(scheme, from, shape),
        }
    }

    /// The operation that takes a tensor in this target to `to`.
    pub const fn decode(self, to: Format, shape: Shape) -> Operation {
        match self {
            Self::Cast(cast) => {
                Operation::convert(Cast::to(to), cast.format, shape.elements()).with_shape(shape)
            }
            Self::Scheme(scheme) => Operation::dequantize(scheme, to, shape),
        }
    }

    /// The operation that takes a tensor of `format` to this target and back.
    pub const fn round_trip(self, format: Format, shape: Shape) -> Operation {
        match self {
            Self::Cast(cast) => {
                Operation::round_trip(cast, format, shape.elements()).with_shape(shape)
            }
            Self::Scheme(scheme) => Operation::fake_quantize(scheme, format, shape),
        }
    }
}

impl FromStr for Target {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        if let Some(scheme) = peer_names::scheme(name) {
            return scheme.map(Self::Scheme);
        }
        match (name.parse::<Format>(), Scheme::from_name(name)) {
            (Ok(format), _) => Ok(Self::Cast(Cast::to(format))),
            (_, Ok(scheme)) => Ok(Self::Scheme(scheme)),
            (_, Err(error)) if name.contains('/') => Err(error),
            (
                Err(Error::UnknownName { what: "format", nearest: format, .. }),
                Err(Error::UnknownName { nearest: scheme, .. }),
            ) => Err(unknown("format or scheme", name, [&*format, &*scheme])),
            (Err(error), _) => Err(error),
        }
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Cast(cast) => cast.format.fmt(f),
            Self::Scheme(scheme) => f.pad(&scheme.name()),
        }
    }
}
