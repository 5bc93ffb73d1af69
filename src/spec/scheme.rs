//! Scaled quantization schemes: an element format, a block shape and a kind of scale.

use std::hash::{Hash, Hasher};
use std::mem::{Discriminant, discriminant};

use super::cast::{Cast, Overflow, Rounding};
use super::error::{Error, Result};
use super::format::{Format, Kind};
use super::grid::BlockGrid;
use super::names::look_up;
use super::scale::{CodeRange, MxRule, Scale, ScaleRecipe, ScaleRule};
use super::shape::{Block, Shape};

/// Where the scales come from when quantizing. Two amaxes are equal if their bits are.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub enum Scaling {
    /// From the values being quantized.
    #[default]
    Dynamic,
    /// From this largest magnitude, for every block. Under [`Scale::Nvfp4`] it sets only the
    /// tensor's scale. One that is negative or not finite gives NaN scales and zero codes.
    Amax(f32),
    /// As [`Amax`](Self::Amax), with the value read from the state buffer on the GPU. Only for
    /// recorded operations.
    Delayed,
    /// The scales already in place are read, and not written. One that is not positive and finite
    /// counts as NaN. On the host, fake quantization has none to read, and fails.
    Supplied,
}

impl Scaling {
    fn identity(&self) -> (Discriminant<Self>, u32) {
        (discriminant(self), if let Self::Amax(amax) = self { amax.to_bits() } else { 0 })
    }
}

impl PartialEq for Scaling {
    fn eq(&self, other: &Self) -> bool {
        self.identity() == other.identity()
    }
}

impl Eq for Scaling {}

impl Hash for Scaling {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.identity().hash(state);
    }
}

/// How to quantize a tensor: each block is divided by its scale, and cast to the element format.
///
/// A scheme prints and parses as its [`name`](Self::name), and then any settings that are not the defaults.
///
/// ```
/// use narrowcast::{Block, Format, Scheme};
///
/// let gradients = Scheme::FP8_GROUP.element(Format::FLOAT8_E5M2).block(Block::new(1, 64));
/// assert_eq!(gradients, "e5m2/1x64/f32".parse()?);
/// assert_eq!(Scheme::MXFP4.seed(7), "mxfp4 seed=7".parse()?);
/// # Ok::<(), narrowcast::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Scheme {
    /// The format of the codes: a signed float of at most 8 bits, `int8` or `int4`.
    pub element: Format,
    /// The part of the tensor that shares a scale.
    pub block: Block,
    /// The kind of scale.
    pub scale: Scale,
    /// Where the scales come from.
    pub scaling: Scaling,
    /// Whether each block tries several scales, and takes the one with the least error.
    pub search: bool,
    /// How elements are rounded.
    pub rounding: Rounding,
    /// The seed of stochastic rounding.
    pub seed: u64,
    /// The index, in the whole tensor, of the first element given.
    pub first_index: u64,
}

/// Declares each preset's constant, and the list of all with their names.
macro_rules! presets {
    ($($(#[$doc:meta])* $constant:ident $name:literal = $element:ident, $block:expr, $scale:expr;)*) => {
        impl Scheme {
            $($(#[$doc])* pub const $constant: Self = Self::new(Format::$element, $block, $scale);)*

            /// Every preset, with its name.
            pub const PRESETS: &[(&str, Self)] = &[$(($name, Self::$constant)),*];
        }
    };
}

presets! {
    /// e4m3fn, with one float32 scale.
    FP8_TENSOR "fp8-tensor" = FLOAT8_E4M3FN, Block::TENSOR, Scale::F32;
    /// e4m3fn, with a float32 scale for each row.
    FP8_ROW "fp8-row" = FLOAT8_E4M3FN, Block::ROW, Scale::F32;
    /// e4m3fn, with a float32 scale for each 128 elements of a row.
    FP8_GROUP "fp8-group" = FLOAT8_E4M3FN, Block::new(1, 128), Scale::F32;
    /// e4m3fn, with a float32 scale for each tile of 128 by 128.
    FP8_BLOCK "fp8-block" = FLOAT8_E4M3FN, Block::new(128, 128), Scale::F32;
    /// int8, with one float32 scale.
    INT8_TENSOR "int8-tensor" = INT8, Block::TENSOR, Scale::F32;
    /// int8, with a float32 scale for each row.
    INT8_ROW "int8-row" = INT8, Block::ROW, Scale::F32;
    /// int4, with a float32 scale for each 128 elements of a row.
    INT4_GROUP "int4-group" = INT4, Block::new(1, 128), Scale::F32;
    /// e4m3fn, with an e8m0 scale for each 32 elements of a row.
    MXFP8 "mxfp8" = FLOAT8_E4M3FN, Block::new(1, 32), Scale::E8m0(None);
    /// e2m3, with an e8m0 scale for each 32 elements of a row.
    MXFP6 "mxfp6" = FLOAT6_E2M3FN, Block::new(1, 32), Scale::E8m0(None);
    /// e2m1, with an e8m0 scale for each 32 elements of a row.
    MXFP4 "mxfp4" = FLOAT4_E2M1FN, Block::new(1, 32), Scale::E8m0(None);
    /// e2m1, with an e4m3fn scale for each 16 elements of a row, under one float32.
    NVFP4 "nvfp4" = FLOAT4_E2M1FN, Block::new(1, 16), Scale::Nvfp4;
    /// int4 from -8 to 7, with a bfloat16 scale for each 128 elements of a row.
    W4A16 "w4a16" = INT4, Block::new(1, 128), Scale::Bfloat16;
    /// The same, with a zero point beside each scale.
    W4A16_ASYM "w4a16-asym" = INT4, Block::new(1, 128), Scale::Bfloat16WithZeroPoint;
    /// int8 from -128 to 127, with a bfloat16 scale for each row.
    W8A8 "w8a8" = INT8, Block::ROW, Scale::Bfloat16;
}

impl Scheme {
    /// A scheme that takes its scales from the values, and rounds to nearest even.
    pub const fn new(element: Format, block: Block, scale: Scale) -> Self {
        let (scaling, rounding) = (Scaling::Dynamic, Rounding::NearestEven);
        Self { element, block, scale, scaling, search: false, rounding, seed: 0, first_index: 0 }
    }

    /// Sets the format of the codes.
    pub const fn element(self, element: Format) -> Self {
        Self { element, ..self }
    }

    /// Sets the block shape.
    pub const fn block(self, block: Block) -> Self {
        Self { block, ..self }
    }

    /// Sets the kind of scale.
    pub const fn scale(self, scale: Scale) -> Self {
        Self { scale, ..self }
    }

    /// Sets where the scales come from.
    pub const fn scaling(self, scaling: Scaling) -> Self {
        Self { scaling, ..self }
    }

    /// Sets whether each block searches for its scale, which lowers NVFP4's error by a seventh.
    ///
    /// The format stays the same. Only a scheme that [can search](Self::can_search) may.
    pub const fn search(self, search: bool) -> Self {
        Self { search, ..self }
    }

    /// Whether [`search`](Self::search) may be set, which it may for NVFP4, also in shorter blocks.
    pub fn can_search(self) -> bool {
        let Self { element, block, scale, .. } = Self::NVFP4;
        (self.element, self.scale, self.block.rows) == (element, scale, block.rows)
            && self.block.columns <= block.columns
    }

    /// Sets how elements are rounded.
    pub const fn rounding(self, rounding: Rounding) -> Self {
        Self { rounding, ..self }
    }

    /// Sets the seed of stochastic rounding.
    pub const fn seed(self, seed: u64) -> Self {
        Self { seed, ..self }
    }

    /// Says where in a larger tensor the values start, as [`Cast::first_index`] does.
    pub const fn first_index(self, first_index: u64) -> Self {
        Self { first_index, ..self }
    }

    /// The rule for e8m0 scales, if the scheme has them.
    pub const fn mx_rule(self) -> Option<MxRule> {
        match self.recipe().rule {
            ScaleRule::Exponent(rule) => Some(rule),
            ScaleRule::Quotient | ScaleRule::PowerOfTwo | ScaleRule::Search => None,
        }
    }

    /// Whether the blocks' scales are all multiplied by one float32, as in NVFP4.
    pub const fn has_tensor_scale(self) -> bool {
        self.recipe().has_tensor_scale
    }

    /// Whether each block stores a zero point with its scale.
    pub const fn has_zero_points(self) -> bool {
        matches!(self.recipe().range, CodeRange::AroundZeroPoint)
    }

    pub(crate) const fn recipe(self) -> ScaleRecipe {
        let plain = self.scale.recipe(self.element);
        if self.search { ScaleRecipe { rule: ScaleRule::Search, ..plain } } else { plain }
    }

    /// The rows and columns of scales that a tensor of `shape` has.
    pub fn scales_shape(self, shape: Shape) -> Shape {
        BlockGrid::new(shape, self.block).blocks_shape()
    }

    /// The element's largest value.
    pub(crate) fn largest(self) -> f32 {
        match self.element.0 {
            Kind::Float(float) => float.largest_value(),
            Kind::Integer(integer) => integer.max() as f32,
            _ => f32::NAN,
        }
    }

    /// The quotient that a block's largest magnitude gets. A whole range is centred half a step under zero.
    pub(crate) fn reach(self) -> f32 {
        self.largest() + if self.recipe().range == CodeRange::Symmetric { 0.0 } else { 0.5 }
    }

    /// The cast that takes a quotient to its code.
    pub(crate) fn element_cast(self) -> Cast {
        let cast = Cast::to(self.element).rounding(self.rounding).overflow(Overflow::Clamp);
        cast.seed(self.seed).first_index(self.first_index)
    }

    /// Fails if zero points would have to be found for blocks that devices may cut into pieces.
    pub(crate) fn check_measurable(self, columns: u64) -> Result<()> {
        const WIDEST: u64 = 32_768;
        let fits = self.block.rows == 1 && self.block.columns.min(columns) <= WIDEST;
        if fits || !self.has_zero_points() || self.scaling != Scaling::Dynamic {
            return Ok(());
        }
        Err(Error::Unsupported(format!(
            "zero points are found only for blocks of one row and up to {WIDEST} elements"
        )))
    }

    /// Fails, saying why, if the parts of the scheme do not go together.
    pub fn check(self) -> Result<()> {
        let element = self.element;
        let refuse = |why: String| Err(Error::InvalidScheme(why));
        if self.block.rows == 0 || self.block.columns == 0 {
            return refuse("a block needs at least one row and one column".to_owned());
        }
        if self.search && !self.can_search() {
            return refuse(format!("{} has no scale search; only nvfp4 has", self.name()));
        }
        match element.0 {
            Kind::Float(float) if float.is_signed() && float.bits() <= 8 => {
                if self.has_zero_points() {
                    return refuse(format!(
                        "zero points need int8 or int4 elements, not {element}"
                    ));
                }
                // These bounds keep every scale finite, and every subnormal quotient below every code.
                if !(1..=64).contains(&float.emax()) || float.least_exponent() < -64 {
                    return refuse(format!(
                        "{element} cannot be an element: its largest value must be at least 2, \
                         and its exponents within ±64"
                    ));
                }
            }
            Kind::Integer(integer) if integer.is_signed() && integer.bits() <= 8 => {
                if self.scale.format().bits() == 8 {
                    return refuse(format!(
                        "{element} elements take f32, pow2, bf16 or f16 scales only"
                    ));
                }
            }
            _ => {
                return refuse(format!(
                    "{element} cannot be an element; choose int8, int4 or a signed float of at \
                     most 8 bits"
                ));
            }
        }
        Ok(())
    }

    /// A preset's name, or `ELEMENT/BLOCK/SCALE`. It is all that a reader of the codes needs, so it
    /// leaves out the scaling, the rounding and the seed.
    pub fn name(self) -> String {
        let stored = Self::new(self.element, self.block, self.scale);
        match Self::PRESETS.iter().find(|(_, preset)| *preset == stored) {
            Some((name, _)) => (*name).to_owned(),
            None => format!("{}/{}/{}", self.element, self.block, self.scale),
        }
    }

    /// The scheme of this [`name`](Self::name), which takes no settings.
    pub fn from_name(text: &str) -> Result<Self> {
        if !text.contains('/') {
            return look_up("scheme", text, Self::PRESETS);
        }
        let [element, block, scale] = text.splitn(4, '/').collect::<Vec<_>>()[..] else {
            let form = "write it as ELEMENT/BLOCK/SCALE, as in e5m2/1x64/f32";
            return Err(Error::InvalidScheme(form.to_owned()));
        };
        let scheme = Self::new(element.parse()?, block.parse()?, scale.parse()?);
        scheme.check().map(|()| scheme)
    }
}
