//! The description of one way to store a quantized tensor.

use crate::spec::{Block, Format, Scale, Scheme};

/// How a maker stores a tensor. Each name is a suffix to a stem that they all share.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct MakerLayout {
    pub dense: &'static str,
    pub codes: &'static str,
    pub scales: &'static str,
    /// The outer scale, and whether it divides.
    pub outer: Option<(&'static str, bool)>,
    /// The array's format and the element's, if codes are packed along the last axis.
    pub packed: Option<(Format, Format)>,
    pub block: Block,
    /// The format of the scales, unless any float will do.
    pub scale_format: Option<Format>,
    pub flip: u8,
    pub has_zero_points: bool,
    /// Whether the codes are [.., out, in / 32, 16] for a dense [.., in, out].
    pub transposed: bool,
}

impl MakerLayout {
    /// Codes in a dtype of their own under the dense name, times float scales.
    pub const fn plain(scales: &'static str, block: Block) -> Self {
        let (outer, packed, scale_format) = (None, None, None);
        Self {
            dense: "",
            codes: "",
            scales,
            outer,
            packed,
            block,
            scale_format,
            flip: 0,
            has_zero_points: false,
            transposed: false,
        }
    }

    /// Codes packed in bytes, with a scale in `scale_format` for each `group` of a row.
    pub const fn grouped(
        codes: &'static str,
        element: Format,
        group: u64,
        scale_format: Format,
    ) -> Self {
        let (packed, scale_format) = (Some((Format::UINT8, element)), Some(scale_format));
        Self { codes, packed, scale_format, ..Self::plain("_scale", Block::new(1, group)) }
    }
}

/// The kind of scale that is stored in `format`, if that is a 16-bit float.
pub fn short_scale(format: Format, has_zero_points: bool) -> Option<Scale> {
    match (format, has_zero_points) {
        (Format::BFLOAT16, false) => Some(Scale::Bfloat16),
        (Format::BFLOAT16, true) => Some(Scale::Bfloat16WithZeroPoint),
        (Format::FLOAT16, false) => Some(Scale::Float16),
        (Format::FLOAT16, true) => Some(Scale::Float16WithZeroPoint),
        _ => None,
    }
}

/// The format of a scheme's scales, apart from any zero points.
pub fn scale_format(scheme: Scheme) -> Format {
    scheme.recipe().storage.format()
}

/// Whether it is a float too wide to be a code.
pub fn is_wide_float(format: Format) -> bool {
    format.as_float().is_some_and(|float| float.bits() > 8)
}
