//! The function library, and formats and schemes as WGSL constants.

use super::template::expand;
use crate::spec::{
    Cast, CodeRange, Error, Format, Kind, MxRule, Result, Rounding, ScaleRecipe, ScaleRule,
    ScaleStorage, Scheme,
};

/// The WGSL function library, to append to your own shader.
///
/// It has no bindings, and all its names start with `nc_`, `Nc` or `NC_`. There is a constant for
/// each named format and preset, such as `NC_BFLOAT16` and `NC_MXFP4`.
pub fn library() -> String {
    let formats =
        |_: &str| named_formats(Format::ALL.iter().filter(|format| !format.is_complex()).copied());
    let preset = |(name, scheme): &(&str, Scheme)| {
        format!(
            "const {} = {};\n",
            constant_name(name),
            scheme_value(scheme.element, scheme.recipe(), scheme.rounding)
        )
    };
    expand("library/conversions", &formats)
        + &Scheme::PRESETS.iter().map(preset).collect::<String>()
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
    declare(name, &scheme_value(scheme.element, scheme.recipe(), scheme.rounding))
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
    let largest_value =
        format.part().as_float().map_or(largest as f32, |float| float.largest_value()).to_bits();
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

pub(super) fn scheme_value(element: Format, recipe: ScaleRecipe, rounding: Rounding) -> String {
    let ScaleRecipe { storage, rule, has_tensor_scale, range } = recipe;
    let storage = match storage {
        ScaleStorage::Float32 => "F32",
        ScaleStorage::E8m0 => "E8M0",
        ScaleStorage::E4m3 => "E4M3",
        ScaleStorage::Bfloat16 => "BF16",
        ScaleStorage::Float16 => "F16",
    };
    let rule = match rule {
        ScaleRule::Quotient => "QUOTIENT",
        ScaleRule::Search => "SEARCH",
        ScaleRule::PowerOfTwo => "POWER_OF_TWO",
        ScaleRule::Exponent(MxRule::Floor) => "FLOOR",
        ScaleRule::Exponent(MxRule::Ceil) => "CEIL",
        ScaleRule::Exponent(MxRule::Even) => "EVEN",
        ScaleRule::Exponent(MxRule::Rceil) => "RCEIL",
    };
    let steps = if range == CodeRange::Symmetric {
        element
    } else {
        Format::signed_integer(element.bits() + 2)
    };
    let has_zero_points = range == CodeRange::AroundZeroPoint;
    let ([element, steps], rounding) =
        ([element, steps].map(format_value), constant_name(rounding));
    format!(
        "NcScheme({element}, {steps}, NC_STORAGE_{storage}, NC_RULE_{rule}, {has_tensor_scale}, \
         {has_zero_points}, {rounding})"
    )
}
