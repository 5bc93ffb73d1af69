//! Casts against ml_dtypes, numpy, gfloat and exact rational arithmetic.

use narrowcast::{Cast, Format, Overflow};

use crate::support::{RUNNERS, convert_bytes, decode, format, pack};
use crate::tables::{crc32, inputs, rows};

/// Drops the elements that have no result: no oracle agrees with another on those.
fn with_a_result(cast: Cast, from: Format, codes: Vec<u64>) -> Vec<u64> {
    let to_integer = cast.format.as_integer().is_some();
    if !to_integer && cast.format.as_float().is_none_or(|to| to.nan_code(false).is_some()) {
        return codes;
    }
    let wraps = cast.policy() == Overflow::Wrap;
    let values = decode(RUNNERS[1].1, from, &codes);
    let kept = |value: f64| if wraps { value.is_finite() } else { !value.is_nan() };
    codes.into_iter().zip(values).filter(|(_, value)| kept(*value)).map(|(code, _)| code).collect()
}

fn assert_equals(oracle: &str, at_least: usize) {
    let rows: Vec<_> = rows::<7>("casts.tsv").into_iter().filter(|row| row[0] == oracle).collect();
    assert!(rows.len() >= at_least, "only {} rows", rows.len());
    let (mut wrong, mut compared) = (Vec::new(), 0);
    for row @ [_, from, description, to, rounding, overflow, expected] in &rows {
        let from = format(from);
        let cast = Cast::to(format(to)).rounding(rounding.parse().unwrap());
        let cast = cast.overflow(overflow.parse().unwrap());
        // The hash's index passes 2^33 on the way, where its high word first matters.
        let cast = cast.seed(0x0123_4567_89AB_CDEF).first_index((1 << 33) - 1001);
        let codes = with_a_result(cast, from, inputs(from.part(), description));
        let (bytes, len) = (pack(from.part(), &codes), codes.len() >> u32::from(from.is_complex()));
        for (runner, run) in RUNNERS {
            if crc32(&convert_bytes(run, cast, from, &bytes, len).unwrap().0) != *expected {
                wrong.push(format!("{runner}: {}", row.join(" ")));
            }
        }
        compared += len;
    }
    println!("{oracle}: {compared} values in {} casts", rows.len());
    assert!(wrong.is_empty(), "{} differ:\n{}", wrong.len(), wrong.join("\n"));
}

#[test]
fn casts_equal_ml_dtypes() {
    assert_equals("ml_dtypes", 150);
}

#[test]
fn casts_equal_numpy() {
    assert_equals("numpy", 150);
}

#[test]
fn casts_equal_gfloat_in_every_mode() {
    assert_equals("gfloat", 300);
}

#[test]
fn casts_equal_rational_arithmetic_beside_ties() {
    assert_equals("rational", 800);
}
