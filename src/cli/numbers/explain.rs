//! `explain`: what formats make of a number, and what a code means.

use std::{io, num::FpCategory};

use anyhow::{Result, anyhow, bail};
use narrowcast::{Cast, Code, Error, Format, Losses, Number, Overflow, Rounding};

use super::text::{self, binary, blank_line, card, rounded};
use crate::cli::{options::Usage, table};

const COMMON: [Format; 9] = [
    Format::FLOAT64,
    Format::FLOAT32,
    Format::FLOAT16,
    Format::BFLOAT16,
    Format::FLOAT8_E4M3FN,
    Format::FLOAT8_E5M2,
    Format::FLOAT6_E2M3FN,
    Format::FLOAT6_E3M2FN,
    Format::FLOAT4_E2M1FN,
];

#[derive(clap::Args)]
pub struct Arguments {
    /// A number (0.1, -6.25, 1e-8, 2^-24, 1/3, inf, nan) or, with --format, a code (0x3DCD, 0b0111)
    #[arg(value_name = "NUMBER|0xCODE", allow_hyphen_values = true)]
    input: String,
    /// Shows this format in detail, instead of the common ones side by side; may be repeated
    #[arg(long = "format", value_name = "FORMAT")]
    formats: Vec<Format>,
    /// nearest_even, nearest_away, toward_zero, toward_positive, toward_negative or stochastic
    #[arg(long, value_name = "MODE", default_value_t)]
    rounding: Rounding,
    /// The seed of stochastic rounding
    #[arg(long, value_name = "N", default_value_t)]
    seed: u64,
    /// What a value out of range becomes: ieee, nan, saturate, clamp, wrap or error
    #[arg(long, value_name = "POLICY")]
    overflow: Option<Overflow>,
}

fn usage(error: Error) -> Usage {
    Usage(error.to_string())
}

impl Arguments {
    pub fn run(self) -> Result<()> {
        let input = self.input.trim();
        let formats = self.formats.iter().map(|format| format.part());
        let cards: Vec<_> = if let Some(bits) = parse_code(input)? {
            if self.formats.is_empty() {
                bail!(Usage(format!("{input} is a code; say of which format, with --format")));
            }
            let codes = formats.map(|format| Code::new(format, bits).map_err(usage));
            let describe = |code: Code| (format!("{code} in {}", code.format()), facts(code, None));
            codes.map(|code| code.map(describe)).collect::<Result<_, _>>()?
        } else {
            let number: Number = input.parse().map_err(usage)?;
            if self.formats.is_empty() {
                return self.side_by_side(&number);
            }
            let describe = |format: Format| -> Result<_> {
                let result = self.round(&number, format)?;
                let result = result.ok_or_else(|| no_result(&number, format))?;
                Ok((format!("{input} in {format}"), facts(result.code, Some(&result))))
            };
            formats.map(describe).collect::<Result<_>>()?
        };
        for (index, (title, facts)) in cards.iter().enumerate() {
            if index > 0 {
                blank_line()?;
            }
            card(title, facts)?;
        }
        Ok(())
    }

    /// `None` if the number has no value in the format.
    fn round<'a>(&self, number: &'a Number, format: Format) -> Result<Option<Rounded<'a>>> {
        let mut cast = Cast::to(format).rounding(self.rounding).seed(self.seed);
        cast.overflow = self.overflow;
        match cast.encode(number.clone()) {
            Ok((code, losses)) => Ok(Some(Rounded { number, code, losses })),
            Err(Error::NoResult { .. }) => Ok(None),
            Err(error) => bail!(usage(error)),
        }
    }

    fn side_by_side(&self, number: &Number) -> Result<()> {
        let results = COMMON.iter().map(|&format| self.round(number, format));
        let results = results.collect::<Result<Vec<_>>>()?;
        let print = |header: &[&str], cells: &dyn Fn(&Rounded) -> Vec<String>| -> io::Result<()> {
            let rows = COMMON.iter().zip(&results).map(|(format, result)| {
                let cells = result.as_ref().map_or(vec!["no value".to_owned()], cells);
                [vec![format.to_string()], cells].concat()
            });
            table::print(header, rows)
        };
        let nearest = matches!(self.rounding, Rounding::NearestEven | Rounding::NearestAway);
        let value = if nearest { "nearest value" } else { "value" };
        print(&["format", value, ">abs error", ">rel error", ">ulp", "result"], &|result| {
            let [absolute, relative] = result.errors().unwrap_or(["-", "-"].map(str::to_owned));
            let ulp = result.ulp().map_or("-".to_owned(), |ulp| scientific(&ulp.into()));
            vec![text::value(result.code), absolute, relative, ulp, result.verdict()]
        })?;
        blank_line()?;
        print(&["format", "next down", "next up"], &|Rounded { code, .. }| {
            let neighbours = [code.next_down(), code.next_up()];
            neighbours.map(|next| next.map_or("-".to_owned(), text::value)).to_vec()
        })?;
        blank_line()?;
        let header = ["format", "code", "sign, exponent and mantissa"];
        Ok(print(&header, &|result| vec![result.code.to_string(), binary(result.code)])?)
    }
}

/// The code that `input` spells in hexadecimal or binary, if it starts like one.
fn parse_code(input: &str) -> Result<Option<u64>, Usage> {
    let plain = input.to_ascii_lowercase().replace('_', "");
    let (digits, radix) = match plain.split_at_checked(2) {
        Some(("0x", digits)) => (digits, 16),
        Some(("0b", digits)) => (digits, 2),
        _ => return Ok(None),
    };
    let bits = u64::from_str_radix(digits, radix).ok().filter(|_| !digits.starts_with('+'));
    let mistake =
        || Usage(format!("{input:?} is not a code of up to 64 bits, like 0x3DCD or 0b0111"));
    bits.map(Some).ok_or_else(mistake)
}

fn no_result(number: &Number, format: Format) -> anyhow::Error {
    let shown = rounded(number, 20);
    match format.as_integer() {
        Some(integer) if !number.to_f64().is_nan() => anyhow!(
            "{shown} does not fit {format}, which holds {} to {}; choose --overflow saturate{}",
            integer.min(),
            integer.max(),
            if number.is_finite() { " or wrap" } else { "" }
        ),
        _ => anyhow!("{shown} has no value in {format}"),
    }
}

fn scientific(number: &Number) -> String {
    if *number == 0.into() { "0".to_owned() } else { format!("{number:.2e}") }
}

/// A number, and what one format made of it.
struct Rounded<'a> {
    number: &'a Number,
    code: Code,
    losses: Losses,
}

impl Rounded<'_> {
    /// The absolute and the relative error, if both numbers are finite.
    fn errors(&self) -> Option<[String; 2]> {
        let error = Some((&self.code.value() - self.number).abs()).filter(Number::is_finite)?;
        let relative = if error == 0.into() { error.clone() } else { &error / &self.number.abs() };
        Some([scientific(&error), scientific(&relative)])
    }

    /// The gap between the values around the number or, past the largest, around the result.
    fn ulp(&self) -> Option<f64> {
        let float = self.code.format().as_float()?;
        // Rounding to the nearest float64 could carry the number into the next binade.
        let cut = Cast::to(Format::FLOAT64).rounding(Rounding::TowardZero);
        let at = if self.losses.overflowed > 0 { self.code.value() } else { self.number.clone() };
        let ulp = float.ulp(f64::from_bits(cut.encode(at).ok()?.0.bits()));
        ulp.is_finite().then_some(ulp)
    }

    fn verdict(&self) -> String {
        let (value, class) = (self.code.value(), self.code.classify());
        let (float, overflowed) = (self.code.format().as_float(), self.losses.overflowed > 0);
        let lacks_sign = float.is_some_and(|float| !float.is_signed()) && *self.number < 0.into();
        let verdict = match class {
            _ if self.losses.nan > 0 => "not a number",
            FpCategory::Zero if float.is_some() && self.losses.became_zero > 0 => {
                "underflowed to zero"
            }
            FpCategory::Infinite if overflowed => "overflowed to infinity",
            FpCategory::Nan if lacks_sign => "negative, so NaN",
            FpCategory::Nan => "overflowed to NaN",
            _ if overflowed && float.is_some() => "overflowed, held at the limit",
            _ if overflowed => "overflowed",
            _ if value == *self.number => "exact",
            _ if self.code.format() == Format::BOOL => "not zero, so true",
            _ if value > *self.number => "rounded up",
            _ => "rounded down",
        };
        [verdict, if class == FpCategory::Subnormal { ", subnormal" } else { "" }].concat()
    }
}

/// How a finite float's fields give its value, as in `-1.5625 × 2^2`.
fn formula(code: Code) -> Option<String> {
    let (float, fields) = (code.format().as_float()?, code.fields()?);
    let (leading, exponent) = match code.classify() {
        FpCategory::Normal => (1.0, fields.exponent as i32 - float.bias()),
        FpCategory::Subnormal => (0.0, float.emin()),
        _ => return None,
    };
    let significand = leading + fields.mantissa as f64 * float.epsilon();
    Some(format!("{}{significand} × 2^{exponent}", if fields.sign == 1 { "-" } else { "" }))
}

/// Everything about a code, and about the rounding that gave it.
fn facts(code: Code, origin: Option<&Rounded>) -> Vec<(&'static str, String)> {
    let (value, float) = (code.value(), code.format().as_float());
    let [absolute, relative] =
        origin.and_then(Rounded::errors).map_or([None, None], |e| e.map(Some));
    let ulp = origin.map_or(float.map(|float| float.ulp(value.to_f64())), Rounded::ulp);
    let neighbour = |next: Option<Code>| {
        Some(next.map_or("none".to_owned(), |next| format!("{} ({next})", text::value(next))))
    };
    let fields = code.fields().map(|fields| {
        format!(
            "sign {}, exponent {}, mantissa {:#X}",
            fields.sign, fields.exponent, fields.mantissa
        )
    });
    let class = match code.classify() {
        FpCategory::Nan => "NaN".to_owned(),
        class => format!("{class:?}").to_lowercase(),
    };
    let facts = [
        ("value", Some(text::value(code))),
        ("exactly", Some(value.to_string()).filter(|exact| *exact != text::value(code))),
        ("result", origin.map(Rounded::verdict)),
        ("absolute error", absolute),
        ("relative error", relative),
        ("ulp", ulp.filter(|ulp| ulp.is_finite()).map(text::power_of_two)),
        ("next down", neighbour(code.next_down())),
        ("next up", neighbour(code.next_up())),
        ("code", Some(code.to_string())),
        ("bits", Some(binary(code))),
        ("fields", fields),
        ("class", float.map(|_| class)),
        ("formula", formula(code)),
    ];
    facts.into_iter().filter_map(|(label, fact)| Some((label, fact?))).collect()
}
