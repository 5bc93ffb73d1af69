//! Names: printing them, parsing them, and suggesting the nearest to a wrong one.

use std::{fmt, str::FromStr, sync::LazyLock};

use super::{FloatFormat, Format, Specials};
use crate::{Error, Result};

/// The value of the choice that `name` names, ignoring case and `-` against `_`.
pub(crate) fn look_up<T: Copy>(
    what: &'static str,
    name: &str,
    choices: &[(impl AsRef<str>, T)],
) -> Result<T> {
    let wanted = fold(name);
    let is_wanted = |choice: &str| choice.len() == wanted.len() && fold(choice) == wanted;
    match choices.iter().find(|(choice, _)| is_wanted(choice.as_ref())) {
        Some((_, value)) => Ok(*value),
        None => Err(unknown(what, name, choices.iter().map(|(choice, _)| choice.as_ref()))),
    }
}

/// The error for a name that is none of `known`. It suggests the first of the most alike.
pub(super) fn unknown<'a>(
    what: &'static str,
    name: &str,
    known: impl IntoIterator<Item = &'a str>,
) -> Error {
    let wanted = fold(name);
    let likeness = |choice: &str| strsim::normalized_damerau_levenshtein(&fold(choice), &wanted);
    let nearest = known.into_iter().min_by(|a, b| likeness(b).total_cmp(&likeness(a)));
    Error::UnknownName { what, name: clip(name), nearest: nearest.unwrap_or("").to_owned() }
}

fn fold(name: &str) -> String {
    clip(name.trim()).to_ascii_lowercase().replace('-', "_")
}

/// No name is this long, and the distance to a longer text costs time for nothing.
pub(crate) fn clip(name: &str) -> String {
    name.chars().take(100).collect()
}

/// Gives a fieldless enum the list of its values, and a name for each to print and parse.
macro_rules! named_enum {
    ($type:ident, $what:literal, $($variant:ident = $name:literal),* $(,)?) => {
        impl $type {
            #[doc = concat!("Every ", $what, ".")]
            pub const ALL: &[Self] = &[$(Self::$variant),*];
        }

        impl std::fmt::Display for $type {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(match self { $(Self::$variant => $name),* })
            }
        }

        impl std::str::FromStr for $type {
            type Err = $crate::Error;

            fn from_str(name: &str) -> $crate::Result<Self> {
                $crate::format::look_up($what, name, &[$(($name, Self::$variant)),*])
            }
        }
    };
}
pub(crate) use named_enum;

const ALIASES: &[(&str, Format)] = &[
    ("double", Format::FLOAT64),
    ("float", Format::FLOAT32),
    ("single", Format::FLOAT32),
    ("half", Format::FLOAT16),
    ("bf16", Format::BFLOAT16),
    ("fp8", Format::FLOAT8_E4M3FN),
    ("fp4", Format::FLOAT4_E2M1FN),
    ("f4", Format::FLOAT4_E2M1FN),
    ("c32", Format::COMPLEX32),
    ("c64", Format::COMPLEX64),
    ("c128", Format::COMPLEX128),
];

/// The short spellings that a format's name implies, such as `fp8_e4m3fn`, `e4m3fn` and `e4m3`.
fn spellings(name: &str) -> Vec<String> {
    let Some(rest) = name.strip_prefix("float") else {
        let short = name.replace("uint", "u").replace("int", "i");
        return vec![short];
    };
    let Some((bits, layout)) = rest.split_once('_') else {
        return vec![format!("fp{rest}"), format!("f{rest}")];
    };
    // Bare `e4m3` is OCP's, so the IEEE-style one goes by its full name alone.
    if layout == "e4m3" {
        return Vec::new();
    }
    let bare = layout.strip_suffix("fn").or(layout.strip_suffix("fnu"));
    let layouts = [Some(layout), bare].into_iter().flatten();
    layouts
        .flat_map(|l| [l.to_owned(), format!("fp{bits}_{l}"), format!("f{bits}_{l}")])
        .chain(bare.map(|bare| format!("float{bits}_{bare}")))
        .collect()
}

/// Every way to write a named format. Where two formats share one, the first has it.
static CHOICES: LazyLock<Vec<(String, Format)>> = LazyLock::new(|| {
    let named = || Format::NAMES.iter().copied().zip(Format::ALL.iter().copied());
    let listed = named().chain(ALIASES.iter().copied());
    let mut choices: Vec<_> = listed.map(|(name, format)| (name.to_owned(), format)).collect();
    for (name, format) in named() {
        choices.extend(spellings(name).into_iter().map(|spelling| (spelling, format)));
    }
    choices
});

const SPECIALS: &[(&str, Specials)] = &[
    ("ieee", Specials::Ieee),
    ("fn", Specials::Fn),
    ("fnuz", Specials::Fnuz),
    ("none", Specials::None),
];

/// Parses what follows `custom:`.
fn parse_custom(text: &str) -> Result<FloatFormat> {
    let malformed = || {
        let form = "custom:e6m5[:ieee|fn|fnuz|none][:bias=N][:nan=0xPLUS[,0xMINUS]]";
        Error::InvalidFormat(format!("write it as {form}"))
    };
    let hex = |code: &str| u64::from_str_radix(code.trim().strip_prefix("0x")?, 16).ok();
    let mut fields = text.split(':');
    let widths = fields.next().and_then(|widths| {
        let (exponent, mantissa) = widths.strip_prefix('e')?.split_once('m')?;
        Some((exponent.parse().ok()?, mantissa.parse().ok()?))
    });
    let (exponent_bits, mantissa_bits) = widths.ok_or_else(malformed)?;
    let (mut specials, mut bias, mut nan) = (None, None, None);
    for field in fields {
        let repeated = match field.split_once('=') {
            None => specials.replace(look_up("kind of specials", field, SPECIALS)?).is_some(),
            Some(("bias", value)) => {
                bias.replace(value.parse().map_err(|_| malformed())?).is_some()
            }
            Some(("nan", codes)) => {
                let (plus, minus) = codes.split_once(',').unwrap_or((codes, codes));
                nan.replace(hex(plus).zip(hex(minus)).ok_or_else(malformed)?).is_some()
            }
            Some(_) => return Err(malformed()),
        };
        if repeated {
            return Err(malformed());
        }
    }
    let specials = specials.unwrap_or(Specials::Ieee);
    let format = FloatFormat::new(exponent_bits, mantissa_bits, specials, bias)?;
    nan.map_or(Ok(format), |(plus, minus)| format.with_nan_codes(plus, minus))
}

fn custom_name(format: FloatFormat) -> String {
    let (exponent_bits, mantissa_bits) = (format.exponent_bits(), format.mantissa_bits());
    let standard =
        FloatFormat::standard(exponent_bits as u8, mantissa_bits as u8, format.specials());
    let specials = SPECIALS.iter().find(|(_, specials)| *specials == format.specials());
    let mut name = format!("custom:e{exponent_bits}m{mantissa_bits}:");
    name.extend(specials.map(|(name, _)| *name));
    if format.bias() != standard.bias() {
        name += &format!(":bias={}", format.bias());
    }
    let nan = |format: FloatFormat| format.nan_code(false).zip(format.nan_code(true));
    if let Some((plus, minus)) = nan(format).filter(|codes| Some(*codes) != nan(standard)) {
        name += &format!(":nan={plus:#X},{minus:#X}");
    }
    name
}

impl FromStr for Format {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let lower = name.trim().to_ascii_lowercase();
        if let Some(custom) = lower.strip_prefix("custom:") {
            return parse_custom(custom).map(Self::from);
        }
        let prefixes = ["torch.", "numpy.", "np.", "jnp.", "ml_dtypes."];
        let bare = prefixes.iter().find_map(|prefix| lower.strip_prefix(prefix)).unwrap_or(name);
        look_up("format", bare, &CHOICES)
    }
}

impl fmt::Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match Self::ALL.iter().position(|named| named == self) {
            Some(index) => f.pad(Self::NAMES[index]),
            None => f.pad(&self.as_float().map(custom_name).unwrap_or_default()),
        }
    }
}

impl fmt::Debug for Format {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
