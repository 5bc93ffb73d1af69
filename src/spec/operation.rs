//! What to do, apart from the memory to do it on.

use super::cast::Cast;
use super::error::{Error, Result};
use super::format::Format;
use super::grid::BlockGrid;
use super::layout::{Layout, Orientation};
use super::scheme::Scheme;
use super::shape::{Block, Shape};

/// What an [`Operation`] does. Each has a constructor of the same name there.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Verb {
    /// Converts each element.
    Convert(Cast),
    /// Converts each element, and converts it back.
    RoundTrip(Cast),
    /// Makes codes and scales.
    Quantize(Scheme),
    /// Takes codes and scales back to values.
    Dequantize(Scheme),
    /// Quantizes and dequantizes.
    FakeQuantize(Scheme),
}

/// A verb, with its formats and its size but no memory. It says what a GPU is to prepare, and how
/// large the buffers must be. It prints whole, and parses back.
///
/// ```
/// use narrowcast::{Format, Operation, Scheme, Shape};
///
/// let operation = Operation::quantize(Scheme::MXFP4, Format::BFLOAT16, Shape::new(2, 64));
/// assert_eq!(operation.input_bytes(), 256);
/// assert_eq!((operation.output_bytes(), operation.scales_bytes()), (64, 4));
/// assert_eq!(operation.to_string(), "quantize mxfp4 from=bfloat16 shape=2x64");
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Operation {
    pub(crate) verb: Verb,
    /// The output's format when dequantizing, and otherwise the input's.
    pub(crate) values: Format,
    /// The output's rows and columns, along which the blocks lie.
    pub(crate) shape: Shape,
    pub(crate) layout: Layout,
    /// Whether the layout is the plain one. A small call would spend a tenth of its time comparing.
    pub(super) is_plain: bool,
    /// The scales that come before this one's, if it is the second of both orientations.
    pub(super) scales_offset: u64,
}

impl Operation {
    pub(super) const fn new(verb: Verb, values: Format, shape: Shape) -> Self {
        Self { verb, values, shape, layout: Layout::PLAIN, is_plain: true, scales_offset: 0 }
    }

    /// Converts `len` elements of `from`.
    pub const fn convert(cast: Cast, from: Format, len: u64) -> Self {
        Self::new(Verb::Convert(cast), from, Shape::new(1, len))
    }

    /// Rounds `len` elements to the cast's format, and keeps them in `format`.
    pub const fn round_trip(cast: Cast, format: Format, len: u64) -> Self {
        Self::new(Verb::RoundTrip(cast), format, Shape::new(1, len))
    }

    /// Quantizes a tensor of `from` to codes and scales.
    pub const fn quantize(scheme: Scheme, from: Format, shape: Shape) -> Self {
        Self::new(Verb::Quantize(scheme), from, shape)
    }

    /// Takes codes and scales back to a tensor of `to`.
    pub const fn dequantize(scheme: Scheme, to: Format, shape: Shape) -> Self {
        Self::new(Verb::Dequantize(scheme), to, shape)
    }

    /// Quantizes and dequantizes a tensor, keeping it in `format`.
    pub const fn fake_quantize(scheme: Scheme, format: Format, shape: Shape) -> Self {
        Self::new(Verb::FakeQuantize(scheme), format, shape)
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

    /// What it does, with its cast or its scheme.
    pub const fn verb(&self) -> Verb {
        self.verb
    }

    /// The output's rows and columns. With both orientations, they are the straight one's.
    pub const fn output_shape(&self) -> Shape {
        self.shape
    }

    /// Its views, its scales' layout and its orientation.
    pub const fn layout(&self) -> Layout {
        self.layout
    }

    /// Its cast, unless it has a scheme.
    pub const fn cast(&self) -> Option<Cast> {
        if let Verb::Convert(cast) | Verb::RoundTrip(cast) = self.verb { Some(cast) } else { None }
    }

    /// Its scheme, unless it has a cast.
    pub const fn scheme(&self) -> Option<Scheme> {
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
            self.shape = Shape::new(1, self.elements().saturating_mul(2));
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
        if !self.is_plain() {
            self.check_layout()?;
        }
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
            Verb::Dequantize(scheme) => scheme.check(),
            Verb::Quantize(scheme) | Verb::FakeQuantize(scheme) => {
                scheme.check()?;
                let has_both = self.layout.orientation == Orientation::Both;
                let transposed_columns = if has_both { self.shape.rows } else { 0 };
                scheme.check_measurable(self.shape.columns.max(transposed_columns))
            }
        }
    }
}
