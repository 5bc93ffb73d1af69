//! Reading and printing exact numbers.

use std::{cmp::Ordering, fmt, str::FromStr};

use num_bigint::BigUint;

use super::value::Number;
use crate::spec::{Error, Result};

/// These keep any text quick to read. A float64 needs at most 1,077 characters.
const MAX_BYTES: usize = 10_000;
const MAX_EXPONENT: u32 = 10_000;

enum Mistake {
    Malformed,
    HugeExponent,
    ZeroDivisor,
}

/// Whether `text` starts with a minus sign, and what follows any sign.
fn split_sign(text: &str) -> (bool, &str) {
    match text.strip_prefix(['-', '−']) {
        Some(rest) => (true, rest),
        None => (false, text.strip_prefix('+').unwrap_or(text)),
    }
}

fn parse_digits(text: &str) -> Result<BigUint, Mistake> {
    let digits = Some(text).filter(|text| text.bytes().all(|byte| byte.is_ascii_digit()));
    digits.and_then(|digits| digits.parse().ok()).ok_or(Mistake::Malformed)
}

fn parse_exponent(text: &str) -> Result<i64, Mistake> {
    let (negative, digits) = split_sign(text);
    let size = u32::try_from(parse_digits(digits)?).ok().filter(|&size| size <= MAX_EXPONENT);
    let size = i64::from(size.ok_or(Mistake::HugeExponent)?);
    Ok(if negative { -size } else { size })
}

/// `base`^`exponent`, or 1 for a negative exponent, which belongs on the other side of the ratio.
fn power(base: u32, exponent: i64) -> BigUint {
    BigUint::from(base).pow(exponent.max(0) as u32)
}

/// A signed decimal or power of two.
fn parse_term(text: &str) -> Result<Number, Mistake> {
    let (negative, text) = split_sign(text.trim());
    let (digits, base, exponent) = match text.strip_prefix("2^").or(text.strip_prefix("2**")) {
        Some(exponent) => (BigUint::from(1u8), 2, parse_exponent(exponent)?),
        None => {
            let (digits, exponent) = text.split_once('e').unwrap_or((text, "0"));
            let (whole, fraction) = digits.split_once('.').unwrap_or((digits, ""));
            let digits = parse_digits(&[whole, fraction].concat())?;
            (digits, 10, parse_exponent(exponent)? - fraction.len() as i64)
        }
    };
    let numerator = digits * power(base, exponent);
    Ok(Number { negative, numerator, denominator: power(base, -exponent) })
}

fn parse(text: &str) -> Result<Number, Mistake> {
    match (split_sign(text), text.split_once('/')) {
        ((negative, "inf" | "infinity" | "∞"), _) => {
            Ok(Number { negative, ..f64::INFINITY.into() })
        }
        ((negative, "nan"), _) => Ok(Number { negative, ..f64::NAN.into() }),
        (_, None) => parse_term(text),
        (_, Some((above, below))) => Some(&parse_term(above)? / &parse_term(below)?)
            .filter(Number::is_finite)
            .ok_or(Mistake::ZeroDivisor),
    }
}

impl FromStr for Number {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let text = text.trim();
        if text.len() > MAX_BYTES {
            let length = text.len();
            return Err(Error::InvalidNumber(format!(
                "a number has at most {MAX_BYTES} bytes, not {length}"
            )));
        }
        parse(&text.to_ascii_lowercase().replace('_', "")).map_err(|mistake| {
            let text = crate::spec::clip(text);
            Error::InvalidNumber(match mistake {
                Mistake::Malformed => format!(
                    "{text:?} is not a number; write it like -6.25, 1e-8, 2^-24, 1/3, inf or nan"
                ),
                Mistake::HugeExponent => format!("{text:?} has an exponent beyond ±{MAX_EXPONENT}"),
                Mistake::ZeroDivisor => format!("{text:?} divides by zero"),
            })
        })
    }
}

impl Number {
    /// The magnitude's digits, and how many of them follow the point; `None` if they never end.
    fn all_digits(&self) -> Option<(String, usize)> {
        // The denominator has fewer factors of 2 or 5 than it has bits.
        let places = self.denominator.bits() as usize;
        let scaled = &self.numerator * power(10, places as i64);
        let digits = &scaled / &self.denominator;
        (&digits * &self.denominator == scaled).then(|| (digits.to_string(), places))
    }

    /// The magnitude's first `count` digits, rounded to nearest even, and its power of ten.
    fn leading_digits(&self, count: usize) -> (String, i64) {
        if self.numerator == BigUint::ZERO {
            return ("0".repeat(count), 0);
        }
        let binades = self.numerator.bits() as f64 - self.denominator.bits() as f64;
        // This starts at or just under the true power, and so with too many digits, if any.
        let mut exponent = ((binades - 1.0) * std::f64::consts::LOG10_2).floor() as i64 - 1;
        loop {
            let places = count as i64 - 1 - exponent;
            let above = &self.numerator * power(10, places);
            let below = &self.denominator * power(10, -places);
            let quotient = &above / &below;
            let up = match (above % &below * 2u8).cmp(&below) {
                Ordering::Equal => quotient.bit(0),
                side => side.is_gt(),
            };
            let digits = (quotient + u8::from(up)).to_string();
            if digits.len() == count {
                return (digits, exponent);
            }
            exponent += 1;
        }
    }

    fn lowest_terms(&self) -> String {
        let (mut divisor, mut rest) = (self.numerator.clone(), self.denominator.clone());
        while rest != BigUint::ZERO {
            divisor %= &rest;
            std::mem::swap(&mut divisor, &mut rest);
        }
        format!("{}/{}", &self.numerator / &divisor, &self.denominator / &divisor)
    }

    /// Writes the sign and the padding around the magnitude, which `finite` gives if it is finite.
    fn pad(&self, f: &mut fmt::Formatter<'_>, finite: impl FnOnce() -> String) -> fmt::Result {
        match (self.is_finite(), self.is_nan()) {
            (true, _) => f.pad_integral(!self.negative, "", &finite()),
            (_, true) => f.pad_integral(true, "", "NaN"),
            _ => f.pad_integral(!self.negative, "", "inf"),
        }
    }
}

fn with_point(whole: &str, fraction: &str) -> String {
    if fraction.is_empty() { whole.to_owned() } else { format!("{whole}.{fraction}") }
}

impl fmt::Display for Number {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.pad(f, || {
            let Some((digits, places)) = self.all_digits() else { return self.lowest_terms() };
            let digits = "0".repeat((places + 1).saturating_sub(digits.len())) + &digits;
            let (whole, fraction) = digits.split_at(digits.len() - places);
            with_point(whole, fraction.trim_end_matches('0'))
        })
    }
}

/// With no precision given, it prints up to 17 digits.
impl fmt::LowerExp for Number {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let precision = f.precision();
        self.pad(f, || {
            let (digits, exponent) = self.leading_digits(precision.unwrap_or(16) + 1);
            let (first, rest) = digits.split_at(1);
            let rest = if precision.is_some() { rest } else { rest.trim_end_matches('0') };
            format!("{}e{exponent}", with_point(first, rest))
        })
    }
}

impl fmt::Debug for Number {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
