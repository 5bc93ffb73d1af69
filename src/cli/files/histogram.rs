//! The histogram of exponents, beside the ranges of formats.

use std::io::{self, Write};

use narrowcast::files::Range;
use narrowcast::{FloatFormat, Format, Target};

use super::show;
use crate::cli::table;

const BAR: f64 = 30.0;
const MAX_ROWS: i32 = 48;

/// What a format makes of magnitudes from 2^exponent up to twice that.
fn fate(format: FloatFormat, exponent: i32) -> &'static str {
    let least = format.emin() - format.mantissa_bits() as i32;
    match exponent {
        _ if exponent > format.emax() => "OVERFLOW",
        _ if exponent == format.emax() => "top",
        _ if exponent >= format.emin() => "normal",
        _ if exponent >= least - 1 => "subnormal",
        _ => "UNDERFLOW",
    }
}

pub fn print(range: &Range, targets: &[Target]) -> io::Result<()> {
    let counts = &range.exponents;
    let (Some(&lowest), Some(&highest)) = (counts.keys().next(), counts.keys().last()) else {
        return Ok(());
    };
    // A scheme's range moves with its scales, so only formats get a column.
    let mut formats: Vec<_> = targets
        .iter()
        .filter_map(|target| match target {
            Target::Cast(cast) => cast.format.part().as_float(),
            Target::Scheme(_) => None,
        })
        .collect();
    if formats.is_empty() {
        let usual = [Format::FLOAT16, Format::FLOAT8_E5M2, Format::FLOAT8_E4M3FN];
        formats.extend(usual.iter().filter_map(|format| format.as_float()));
    }
    let step = (highest - lowest) / MAX_ROWS + 1;
    let bins = (lowest..=highest).step_by(step as usize);
    let bins: Vec<(i32, u64)> =
        bins.map(|low| (low, counts.range(low..low + step).map(|(_, n)| n).sum())).collect();
    let fullest = bins.iter().map(|&(_, count)| count).max().unwrap_or(1);
    let row = |&(low, count): &(i32, u64)| {
        let bar = "#".repeat((BAR * count as f64 / fullest as f64).ceil() as usize);
        let fates =
            formats.iter().map(|&format| match (fate(format, low), fate(format, low + step - 1)) {
                (from, to) if from == to => from.to_owned(),
                (from, to) => format!("{from} to {to}"),
            });
        let label =
            [format!("2^{low}"), show::number(f64::from(low).exp2()), show::count(count), bar];
        label.into_iter().chain(fates).collect()
    };
    let names: Vec<_> = formats.iter().map(|&format| Format::from(format).to_string()).collect();
    let header =
        [">magnitude", ">from", ">values", ""].into_iter().chain(names.iter().map(String::as_str));
    writeln!(io::stdout())?;
    table::print(&header.collect::<Vec<_>>(), bins.iter().rev().map(row))
}
