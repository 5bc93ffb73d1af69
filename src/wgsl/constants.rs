//! The function library, and formats and schemes as WGSL constants.

use crate::reference::Exact;
use crate::spec::{Cast, Error, Format, Kind, MxRule, Result, Scale, Scheme};

pub(super) const CASTS: &str = concat!(
    include_str!("../../shaders/format.wgsl"),
    "\n",
    include_str!("../../shaders/floats.wgsl"),
    "\n",
    include_str!("../../shaders/random.wgsl"),
    "\n",
    include_str!("../../shaders/cast.wgsl"),
    "\n",
    include_str!("../../shaders/estimate.wgsl"),
);
pub(super) const SCHEMES: &str = concat!(
    include_str!("../../shaders/arithmetic.wgsl"),
    "\n",
    include_str!("../../shaders/quantize.wgsl"),
);
pub(super) const WIDE: &str = include_str!("../../shaders/wide.wgsl");
pub(super) const WIDE_SCHEMES: &str = include_str!("../../shaders/dequantize_wide.wgsl");
const CONVERSIONS: &str = include_str!("../../shaders/conversions.wgsl");

/// The WGSL function library, to append to your own shader.
///
/// It has no bindings, and all its names start with `nc_`, `Nc` or `NC_`. There is a constant for
/// each named format and preset, such as `NC_BFLOAT16` and `NC_MXFP4`.
pub fn library() -> String {
    let formats = Format::ALL.iter().filter(|format| !format.is_complex()).copied();
    let presets = Scheme::PRESETS.iter().map(|(name, scheme)| {
        format!("const {} = {};\n", constant_name(name), scheme_value(*scheme))
    });
    let (formats, presets) = (named_formats(formats), presets.collect::<String>());
    [CASTS, SCHEMES, WIDE, WIDE_SCHEMES, CONVERSIONS, &formats, &presets].join("\n")
}

/// The declaration of a WGSL constant `name` that describes `format`, for a custom one.
///
/// A format of more than 32 bits is an `NcWideFormat`, which only `nc_convert_wide` takes.
pub fn format_constant(name: &str, format: Format) -> Result<String> {
    declare(name, &public_format_value(format))
}

/// The declaration of a WGSL constant `name` with the scheme's element, scale and rounding.
pub fn scheme_constant(name: &str, scheme: Scheme) -> Result<String> {
    scheme.check()?;
    declare(name, &scheme_value(scheme))
}

fn declare(name: &str, value: &str) -> Result<String> {
    let starts_well = name.starts_with(|first: char| first.is_ascii_alphabetic());
    if !starts_well || !name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') {
        return Err(Error::Unsupported(format!("{name:?} is not a WGSL identifier")));
    }
    Ok(format!("const {name} = {value};\n"))
}

fn constant_name(name: impl ToString) -> String {
    format!("NC_{}", name.to_string().to_uppercase().replace('-', "_"))
}

pub(super) fn named_formats(formats: impl IntoIterator<Item = Format>) -> String {
    let declare =
        |format| format!("const {} = {};\n", constant_name(format), public_format_value(format));
    formats.into_iter().map(declare).collect()
}

pub(super) fn words(code: u64) -> String {
    format!("vec2({:#X}u, {:#X}u)", code as u32, code >> 32)
}

fn public_format_value(format: Format) -> String {
    let value = format_value(format);
    if format.part().bits() > 32 { format!("NcWideFormat({value})") } else { value }
}

/// An `NcFormat`. A complex format is described by its part.
pub(super) fn format_value(format: Format) -> String {
    let bits = format.part().bits();
    let (kind, mantissa_bits, specials, emin, emax, largest, nan) = match format.0 {
        Kind::Float(f) | Kind::Complex(f) => {
            let nan = [false, true].map(|negative| f.nan_code(negative).unwrap_or(0));
            let specials = format!("{:?}", f.specials()).to_uppercase();
            ("FLOAT", f.mantissa_bits(), specials, f.emin(), f.emax(), f.largest_code(), nan)
        }
        Kind::Integer(integer) => {
            let kind = if integer.is_signed() { "SIGNED" } else { "UNSIGNED" };
            let digits = bits - u32::from(integer.is_signed());
            let emin = digits as i32;
            (kind, digits, "NONE".to_owned(), emin, emin - 1, integer.max() as u64, [0; 2])
        }
        Kind::Bool => ("BOOLEAN", 1, "NONE".to_owned(), 1, 0, 1, [0; 2]),
    };
    let narrow = format.part().as_narrow().is_some();
    let largest_value = (Exact::decode(format, largest).to_f64() as f32).to_bits();
    let [largest, positive_nan, negative_nan] = [largest, nan[0], nan[1]].map(words);
    format!(
        "NcFormat(NC_{kind}, {bits}u, {mantissa_bits}u, NC_SPECIALS_{specials}, {emin}, {emax}, \
         {largest}, {positive_nan}, {negative_nan}, {largest_value:#X}u, {narrow})"
    )
}

pub(super) fn cast_value(cast: Cast) -> String {
    let policy = constant_name(format!("overflow_{}", cast.policy()));
    format!("NcCast({}, {}, {policy})", format_value(cast.format), constant_name(cast.rounding))
}

pub(super) fn scheme_value(scheme: Scheme) -> String {
    let scale = match (scheme.mx_rule(), scheme.scale) {
        (Some(MxRule::Floor), _) => "FLOOR",
        (Some(MxRule::Ceil), _) => "CEIL",
        (Some(MxRule::Even), _) => "EVEN",
        (Some(MxRule::Rceil), _) => "RCEIL",
        (None, Scale::PowerOfTwo) => "POWER_OF_TWO",
        (None, Scale::Nvfp4) => "NVFP4",
        (None, _) => "F32",
    };
    let (element, rounding) = (format_value(scheme.element), constant_name(scheme.rounding));
    format!("NcScheme({element}, NC_SCALE_{scale}, {rounding})")
}
