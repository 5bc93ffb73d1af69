//! What to do, apart from the memory to do it on.

use std::fmt;

use super::cast::Cast;
use super::error::{Error, Result};
use super::format::Format;
use super::grid::BlockGrid;
use super::scheme::Scheme;
use super::shape::{Block, Shape};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Verb {
    Convert(Cast),
    RoundTrip(Cast),
    Quantize(Scheme),
    Dequantize(Scheme),
    FakeQuantize(Scheme),
}

/// A verb, with its formats and its size but no memory. It says what a GPU is to prepare, and how
/// large the buffers must be.
///
/// ```
/// use narrowcast::{Format, Operation, Scheme, Shape};
///
/// let operation = Operation::quantize(Scheme::MXFP4, Format::BFLOAT16, Shape::new(2, 64));
/// assert_eq!(operation.input_bytes(), 256);
/// assert_eq!((operation.output_bytes(), operation.scales_bytes()), (64, 4));
/// ```
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Operation {
    pub(crate) verb: Verb,
    /// The output's format when dequantizing, and otherwise the input's.
    pub(crate) values: Format,
    pub(crate) shape: Shape,
}

impl Operation {
    /// Converts `len` elements of `from`.
    pub const fn convert(cast: Cast, from: Format, len: u64) -> Self {
        Self { verb: Verb::Convert(cast), values: from, shape: Shape::new(1, len) }
    }

    /// Rounds `len` elements to the cast's format, and keeps them in `format`.
    pub const fn round_trip(cast: Cast, format: Format, len: u64) -> Self {
        Self { verb: Verb::RoundTrip(cast), values: format, shape: Shape::new(1, len) }
    }

    /// Quantizes a tensor of `from` to codes and scales.
    pub const fn quantize(scheme: Scheme, from: Format, shape: Shape) -> Self {
        Self { verb: Verb::Quantize(scheme), values: from, shape }
    }

    /// Takes codes and scales back to a tensor of `to`.
    pub const fn dequantize(scheme: Scheme, to: Format, shape: Shape) -> Self {
        Self { verb: Verb::Dequantize(scheme), values: to, shape }
    }

    /// Quantizes and dequantizes a tensor, keeping it in `format`.
    pub const fn fake_quantize(scheme: Scheme, format: Format, shape: Shape) -> Self {
        Self { verb: Verb::FakeQuantize(scheme), values: format, shape }
    }

    /// The number of elements.
    pub const fn elements(&self) -> u64 {
        self.shape.elements()
    }

    /// The format that it reads.
    pub const fn input_format(&self) -> Format {
        match self.verb {
            Verb::Dequantize(scheme) => scheme.element,
            _ => self.values,
        }
    }

    /// The format that it writes.
    pub const fn output_format(&self) -> Format {
        match self.verb {
            Verb::Convert(cast) => cast.format,
            Verb::Quantize(scheme) => scheme.element,
            _ => self.values,
        }
    }

    /// The bytes of input.
    pub const fn input_bytes(&self) -> u64 {
        self.input_format().bytes_for(self.elements())
    }

    /// The bytes of output, without the scales.
    pub const fn output_bytes(&self) -> u64 {
        self.output_format().bytes_for(self.elements())
    }

    /// The bytes of the blocks' scales; 0 for a cast.
    pub fn scales_bytes(&self) -> u64 {
        let bytes = |s: Scheme| s.scale.format().bytes_for(s.scales_shape(self.shape).elements());
        self.scheme().map_or(0, bytes)
    }

    pub(crate) const fn scheme(&self) -> Option<Scheme> {
        match self.verb {
            Verb::Convert(_) | Verb::RoundTrip(_) => None,
            Verb::Quantize(s) | Verb::Dequantize(s) | Verb::FakeQuantize(s) => Some(s),
        }
    }

    /// The blocks that share a scale. A cast's tensor is one block.
    pub(crate) fn grid(&self) -> BlockGrid {
        BlockGrid::new(self.shape, self.scheme().map_or(Block::TENSOR, |scheme| scheme.block))
    }

    /// The same operation, with its scheme changed if it has one.
    #[cfg(feature = "gpu")]
    pub(crate) fn map_scheme(mut self, change: impl FnOnce(Scheme) -> Scheme) -> Self {
        if let Verb::Quantize(s) | Verb::Dequantize(s) | Verb::FakeQuantize(s) = &mut self.verb {
            *s = change(*s);
        }
        self
    }

    /// The seed, and the first element's index in the whole tensor.
    pub(crate) fn stream_mut(&mut self) -> (&mut u64, &mut u64) {
        match &mut self.verb {
            Verb::Convert(c) | Verb::RoundTrip(c) => (&mut c.seed, &mut c.first_index),
            Verb::Quantize(s) | Verb::Dequantize(s) | Verb::FakeQuantize(s) => {
                (&mut s.seed, &mut s.first_index)
            }
        }
    }

    pub(crate) fn first_index(mut self) -> u64 {
        *self.stream_mut().1
    }

    /// The same verb on the piece of `shape` that starts `start` elements in.
    pub(crate) fn piece(mut self, start: u64, shape: Shape) -> Self {
        let first_index = self.stream_mut().1;
        *first_index = first_index.wrapping_add(start);
        Self { shape, ..self }
    }

    /// The same work on real numbers: between complex formats, each part is an element.
    pub(crate) fn on_parts(mut self) -> Self {
        if let Verb::Convert(cast) | Verb::RoundTrip(cast) = &mut self.verb
            && self.values.is_complex()
        {
            cast.format = cast.format.part();
            cast.first_index = cast.first_index.wrapping_mul(2);
            self.values = self.values.part();
            self.shape.columns = self.shape.columns.saturating_mul(2);
        }
        self
    }

    /// Whether some element may have no result.
    pub(crate) fn can_fail(&self) -> bool {
        match self.verb {
            Verb::Convert(cast) => cast.can_fail(self.values),
            Verb::RoundTrip(cast) => {
                cast.can_fail(self.values) || cast.back_to(self.values).can_fail(cast.format)
            }
            Verb::Quantize(_) => false,
            Verb::Dequantize(_) | Verb::FakeQuantize(_) => {
                Cast::to(self.values).can_fail(Format::FLOAT32)
            }
        }
    }

    #[inline]
    pub(crate) fn check(&self) -> Result<()> {
        let values = &self.values;
        match &self.verb {
            Verb::Convert(cast) => cast.check(values),
            Verb::RoundTrip(cast) => {
                cast.check(values)?;
                cast.back_to(*values).check(&cast.format)
            }
            Verb::Dequantize(_) if values.as_float().is_none() => Err(Error::Unsupported(format!(
                "cannot dequantize to {values}; choose a float format"
            ))),
            Verb::Quantize(_) | Verb::FakeQuantize(_) if values.is_complex() => {
                Err(Error::Unsupported(format!(
                    "cannot quantize {values}: a scheme takes real values, so make each part one"
                )))
            }
            Verb::Quantize(_) | Verb::FakeQuantize(_) if values.as_narrow().is_none() => {
                Err(Error::Unsupported(format!(
                    "cannot quantize {values}: scales are applied in float32, so convert to it first"
                )))
            }
            Verb::Quantize(s) | Verb::Dequantize(s) | Verb::FakeQuantize(s) => s.check(),
        }
    }
}

impl fmt::Display for Operation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { verb, values, shape } = *self;
        let back = if matches!(verb, Verb::RoundTrip(_) | Verb::FakeQuantize(_)) {
            " and back"
        } else {
            ""
        };
        match verb {
            Verb::Convert(cast) | Verb::RoundTrip(cast) => {
                let Cast { format, rounding, .. } = cast;
                write!(
                    f,
                    "{values} to {format}{back}, {rounding}, {}, {} elements",
                    cast.policy(),
                    shape.columns
                )
            }
            Verb::Quantize(scheme) | Verb::FakeQuantize(scheme) => {
                let Scheme { rounding, scaling, .. } = scheme;
                write!(f, "{values} to {scheme}{back}, {rounding}, {scaling:?}, shape {shape}")
            }
            Verb::Dequantize(scheme) => write!(f, "{scheme} to {values}, shape {shape}"),
        }
    }
}
