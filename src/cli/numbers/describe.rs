//! `formats NAME`: one format or scheme in detail.

use std::io;

use narrowcast::{Code, FloatFormat, Format, Scheme};

use super::text::{blank_line, card, grouped, limit, power_of_two};
use super::{list, plot};

pub fn format(format: Format) -> io::Result<()> {
    let title = format!("{format}: {} bits", format.bits());
    let Some(float) = format.as_float() else {
        let mut facts = vec![("holds", list::holds(format))];
        if let Some(integer) = format.as_integer() {
            let layout = if integer.is_signed() { "two's complement" } else { "unsigned" };
            facts.push(("layout", layout.to_owned()));
            facts.push(("codes", grouped(1 << format.bits())));
            facts.push(("first integer not held", grouped(integer.max() as u128 + 1)));
        }
        card(&title, &facts)?;
        return match format.is_complex() {
            true => blank_line().and_then(|()| self::format(format.part())),
            false => Ok(()),
        };
    };
    card(&title, &properties(float))?;
    blank_line()?;
    let all = grouped(1 << format.bits());
    let counts = counts(float).map(|(class, n)| (class, format!("{:>1$}", grouped(n), all.len())));
    card(&format!("{all} codes"), &counts)?;
    blank_line()?;
    plot::gaps(float)
}

pub fn scheme(scheme: Scheme) -> io::Result<()> {
    let facts = [
        ("element", scheme.element.to_string()),
        ("one scale per", list::block(scheme.block)),
        ("scale", list::scale(scheme)),
        ("bits per value", list::bits_per_value(scheme)),
        ("in full", format!("{}/{}/{}", scheme.element, scheme.block, scheme.scale)),
    ];
    card(&format!("{scheme}: a scaled scheme"), &facts)?;
    blank_line()?;
    format(scheme.element)
}

fn properties(float: FloatFormat) -> Vec<(&'static str, String)> {
    let widths = [float.is_signed().into(), float.exponent_bits(), float.mantissa_bits()];
    let [sign, exponent, mantissa] = widths.map(|width| width as usize);
    let picture = ["s".repeat(sign), "e".repeat(exponent), "m".repeat(mantissa)].join(" ");
    let digits = f64::from(float.precision()) * std::f64::consts::LOG10_2;
    let code = |bits: Option<u64>| {
        let code = bits.and_then(|bits| Code::new(float.into(), bits).ok());
        code.map_or("none".to_owned(), |code| code.to_string())
    };
    vec![
        ("layout", picture.trim().to_owned()),
        ("fields", format!("{sign} sign, {exponent} exponent and {mantissa} mantissa bits")),
        ("exponents", format!("{} to {}, with bias {}", float.emin(), float.emax(), float.bias())),
        ("precision", format!("{} binary or {digits:.1} decimal digits", float.precision())),
        ("epsilon", power_of_two(float.epsilon())),
        ("largest", format!("{} ({})", limit(float.largest()), code(Some(float.largest_code())))),
        ("smallest normal", power_of_two(float.smallest_normal())),
        (
            "smallest subnormal",
            match mantissa {
                0 => "none".to_owned(),
                _ => power_of_two(float.smallest_positive()),
            },
        ),
        ("infinity", code(float.infinity_code())),
        ("NaN", code(float.nan_code(false))),
        ("values per binade", grouped(1 << mantissa)),
        ("first integer not held", grouped(first_integer_not_held(float))),
    ]
}

/// Counting up from 1.
fn first_integer_not_held(float: FloatFormat) -> u128 {
    match float.smallest_positive() > 1.0 {
        true => 1,
        false => (float.largest() as u128).min(1 << float.precision()) + 1,
    }
}

/// How many codes are of each class.
fn counts(float: FloatFormat) -> [(&'static str, u128); 5] {
    let signs = 1 + u128::from(float.is_signed());
    let zero = u128::from(float.is_signed()) + u128::from(float.has_negative_zero());
    let subnormal = signs * ((1 << float.mantissa_bits()) - 1);
    let finite = signs * u128::from(float.largest_code()) + zero.max(1);
    let infinite = signs * u128::from(float.has_infinity());
    [
        ("zero", zero),
        ("subnormal", subnormal),
        ("normal", finite - zero - subnormal),
        ("infinite", infinite),
        ("NaN", (1 << float.bits()) - finite - infinite),
    ]
}
