//! Choosing the loops that take a tile from one format to another.

use super::edges::NOTHING;
use super::narrower::Narrower;
use super::pack::add_imaginary;
use super::tiles::{Tile, there_and_back, width};
use super::{bfloat16, decode, encode, machine, wide};
use crate::spec::{Cast, FloatFormat, Format, IntegerFormat, Kind, Losses, Overflow, Rounding};

/// Converts a tile of the real format `from`.
#[inline(always)]
pub(super) fn convert(from: &Format, cast: &Cast, mut tile: Tile<'_>) -> Losses {
    match by_simd(from, cast, &mut tile) {
        // Only the wide path moves payloads.
        Some(losses) if losses.nan == 0 || !cast.keeps_payload(*from) => losses,
        _ if cast.format.is_complex() => to_complex(from, cast, tile),
        _ => in_parts(from, cast, tile),
    }
}

/// Tries again on short parts, so that a few odd values send only their neighbours the slow way.
fn in_parts(from: &Format, cast: &Cast, mut tile: Tile<'_>) -> Losses {
    const PART: usize = 64;
    let len = tile.len;
    if len <= PART {
        return wide::convert(*from, cast, tile);
    }
    let part = |start: usize| convert(from, cast, tile.part(start..len.min(start + PART)));
    (0..len).step_by(PART).map(part).sum()
}

fn to_complex(from: &Format, cast: &Cast, tile: Tile<'_>) -> Losses {
    let real = Cast { format: cast.format.part(), ..*cast };
    let width = width(real.format);
    if real.format == *from && from.as_float().is_some_and(|f| machine::all_finite(f, tile.input)) {
        add_imaginary(width, tile.input, tile.output);
        return NOTHING;
    }
    let spread = |losses, tile: Tile<'_>| {
        add_imaginary(width, tile.input, tile.output);
        losses
    };
    tile.through(width, |tile| convert(from, &real, tile), spread)
}

/// Converts a tile of `format` by `cast`, and then by `back`.
pub(super) fn round_trip(format: &Format, cast: &Cast, back: &Cast, mut tile: Tile<'_>) -> Losses {
    if matches!((*format, cast.format), (Format::FLOAT32, Format::BFLOAT16))
        && let Some(losses) = bfloat16::narrow::<4>(cast.rounding, tile.again())
    {
        return losses;
    }
    let there = |_, tile: Tile<'_>| convert(format, cast, tile);
    let back = |_, tile: Tile<'_>| convert(&cast.format, back, tile);
    there_and_back(tile, width(cast.format), there, back)
}

/// `None` if no SIMD loops take this pair, or these values.
fn by_simd(from: &Format, cast: &Cast, tile: &mut Tile<'_>) -> Option<Losses> {
    match (&from.0, &cast.format.0) {
        (Kind::Complex(_), _) | (_, Kind::Complex(_)) => None,
        (Kind::Bool, _) => {
            let valid = machine::greatest(1, tile.input, 0, 0xFF) <= 1;
            valid.then(|| by_simd(&Format::UINT8, cast, tile))?
        }
        (Kind::Integer(_), Kind::Bool) => {
            Some(machine::to_bool(width(*from), u64::MAX, tile.again()))
        }
        (Kind::Float(float), Kind::Bool) => (float.is_signed()
            && machine::all_finite(*float, tile.input))
        .then(|| machine::to_bool(width(*from), float.magnitude_mask(), tile.again())),
        (Kind::Integer(integer), _) => from_integer(*integer, cast, tile.again()),
        (Kind::Float(float), _) => from_float(from, float, cast, tile.again()),
    }
}

/// Runs `first`, which loses nothing that the cast would keep, and converts on from `between`.
#[inline(always)]
fn via(
    between: &Format,
    cast: &Cast,
    tile: Tile<'_>,
    first: impl FnOnce(Tile<'_>) -> Option<Losses>,
) -> Option<Losses> {
    if *between == cast.format {
        return first(tile);
    }
    let onward =
        |first: Option<_>, mut tile: Tile<'_>| Some(first? + by_simd(between, cast, &mut tile)?);
    tile.through(width(*between), first, onward)
}

#[inline(always)]
fn from_integer(from: IntegerFormat, cast: &Cast, tile: Tile<'_>) -> Option<Losses> {
    let (to, bits) = (&cast.format, from.bits());
    if bits == 4 {
        return via(&Format::INT8, cast, tile, |tile| Some(machine::int4_to_int8(tile)));
    }
    if let Some(to) = to.as_integer() {
        return machine::integer_to_integer(from, to, cast.policy(), tile);
    }
    let (mut tile, nearest) = (tile, cast.rounding == Rounding::NearestEven);
    let to_float = |between: &Format, tile: Tile<'_>| {
        via(between, cast, tile, |tile| {
            Some(machine::integer_to_float(from, width(*between), tile))
        })
    };
    match *to {
        Format::FLOAT32 | Format::FLOAT64 if nearest || bits <= 16 => to_float(to, tile),
        _ if machine::fits_float32(from, tile.input) => to_float(&Format::FLOAT32, tile),
        _ if bits <= 32 => to_float(&Format::FLOAT64, tile),
        _ => {
            to.as_narrow()?;
            via(&Format::FLOAT64, cast, tile.again(), |tile| {
                Some(machine::integer_to_odd(from, tile))
            })
        }
    }
}

#[inline(always)]
fn from_float(
    from: &Format,
    float: &FloatFormat,
    cast: &Cast,
    mut tile: Tile<'_>,
) -> Option<Losses> {
    let (to, rounding) = (&cast.format, cast.rounding);
    if from == to && from.bits() == from.storage_bits() && machine::all_finite(*float, tile.input) {
        tile.output.copy_from_slice(tile.input);
        return Some(NOTHING);
    }
    match (*from, *to, to.as_integer()) {
        (Format::FLOAT32, _, Some(integer)) => {
            let widen = |tile: Tile<'_>| machine::float32_to_float64(Overflow::Ieee, tile);
            machine::float32_to_integer(integer, cast, tile.again())
                .or_else(|| via(&Format::FLOAT64, cast, tile, widen))
        }
        (Format::FLOAT32, Format::FLOAT64, _) => machine::float32_to_float64(cast.policy(), tile),
        (Format::FLOAT32, ..) => encode::from_float32(cast, tile),
        (Format::FLOAT64, _, Some(integer)) => machine::float64_to_integer(integer, cast, tile),
        (Format::FLOAT64, Format::FLOAT32, _) if rounding == Rounding::NearestEven => {
            machine::float64_to_float32(cast.policy(), tile)
        }
        (Format::FLOAT64, ..) => {
            // The bits under the last place that rounding looks at, and one to stand for the rest.
            let looked_at = if rounding == Rounding::Stochastic { 17 } else { 2 };
            let mantissa_bits = to.as_narrow()?.mantissa_bits();
            if mantissa_bits + looked_at <= 23 {
                return via(&Format::FLOAT32, cast, tile, machine::float64_to_odd);
            }
            let round = |tile: Tile<'_>| machine::float64_rounded(mantissa_bits, rounding, tile);
            let is_whole_range = matches!(*to, Format::FLOAT32 | Format::BFLOAT16);
            is_whole_range.then(|| via(&Format::FLOAT32, cast, tile, round))?
        }
        _ => float.is_narrow().then(|| from_narrow(from, *float, cast, tile))?,
    }
}

#[inline(always)]
fn from_narrow(
    from: &Format,
    float: FloatFormat,
    cast: &Cast,
    mut tile: Tile<'_>,
) -> Option<Losses> {
    let directly = match (*from, cast.format) {
        (_, Format::FLOAT32) => decode::widen(float, tile.again()).then_some(NOTHING),
        (_, Format::BFLOAT16) => decode::to_bfloat16(float, tile.again()),
        (Format::BFLOAT16, Format(Kind::Float(_))) => Narrower::new(&cast.format, cast.rounding)
            .and_then(|narrower| narrower.cast::<2>(tile.again())),
        _ => None,
    };
    let onward = |_, mut tile: Tile<'_>| by_simd(&Format::FLOAT32, cast, &mut tile);
    directly.or_else(|| tile.through(4, |tile| decode::widen(float, tile), onward))
}
