//! Numbers and facts, as people like to read them.

use std::io::{self, Write};

use narrowcast::{Code, Number};

/// Enough to tell any two float64 values apart.
pub const ALL_DIGITS: usize = 17;

/// `number` to at most `digits` significant digits, with an exponent only if it is far from 1.
pub fn rounded(number: &Number, digits: usize) -> String {
    let scientific = format!("{number:.*e}", digits - 1);
    let Some((leading, exponent)) = scientific.split_once('e') else { return scientific };
    let is_near_one =
        exponent.parse().is_ok_and(|power| (-4..digits.max(6) as i64).contains(&power));
    match scientific.parse::<Number>() {
        Ok(short) if is_near_one => short.to_string(),
        _ => format!("{}e{exponent}", leading.trim_end_matches('0').trim_end_matches('.')),
    }
}

/// A limit of a format: in full if that is short, and otherwise to five digits.
pub fn limit(value: f64) -> String {
    let full = rounded(&value.into(), ALL_DIGITS);
    if full.len() <= 12 { full } else { rounded(&value.into(), 5) }
}

/// A power of two, and its size.
pub fn power_of_two(value: f64) -> String {
    format!("{} (2^{})", limit(value), value.log2().round())
}

/// The value of a code, in enough digits to tell it from any other.
pub fn value(code: Code) -> String {
    match code.format().as_float() {
        Some(_) => rounded(&code.value(), ALL_DIGITS),
        None => code.value().to_string(),
    }
}

/// The bits of a code, with a space between fields.
pub fn binary(code: Code) -> String {
    let digits = format!("{:01$b}", code.bits(), code.format().bits() as usize);
    let Some(float) = code.format().as_float() else { return digits };
    let (sign, rest) = digits.split_at(float.is_signed().into());
    let (exponent, mantissa) = rest.split_at(float.exponent_bits() as usize);
    [sign, exponent, mantissa].join(" ").trim().to_owned()
}

/// An integer with commas between its thousands.
pub fn grouped(count: u128) -> String {
    match count {
        ..1000 => count.to_string(),
        _ => format!("{},{:03}", grouped(count / 1000), count % 1000),
    }
}

pub fn blank_line() -> io::Result<()> {
    writeln!(io::stdout())
}

/// Prints a title, and labelled facts under it.
pub fn card(title: &str, facts: &[(&str, String)]) -> io::Result<()> {
    let width = facts.iter().map(|(label, _)| label.len()).max().unwrap_or(0);
    let mut out = io::stdout().lock();
    writeln!(out, "{title}")?;
    facts.iter().try_for_each(|(label, fact)| writeln!(out, "  {label:width$}  {fact}"))
}
