//! The ways to write a format's name.

use std::{fmt, str::FromStr, sync::LazyLock};

use super::custom::{custom_name, parse_custom};
use super::error::{Error, Result};
use super::format::Format;
use super::names::look_up;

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
