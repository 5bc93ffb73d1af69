//! Choosing the loops that take a tile from one format to another.

use super::encode::NOTHING;
use super::pack::add_imaginary;
use super::tiles::{Tile, width};
use super::{decode, encode, machine, wide};
use crate::format::Kind;
use crate::{Cast, FloatFormat, Format, IntegerFormat, Losses, Rounding};

/// Converts a tile of the real format `from`.
pub(super) fn convert(from: Format, cast: &Cast, mut tile: Tile<'_>) -> Losses {
    if cast.format.is_complex() {
        let real = Cast { format: cast.format.part(), ..*cast };
        let width = width(real.format);
        let spread = |losses, tile: Tile<'_>| {
            add_imaginary(width, tile.input, tile.output);
            losses
        };
        return tile.through(width, |tile| convert(from, &real, tile), spread);
    }
    match by_simd(from, cast, tile.again()) {
        // Only the wide path moves payloads.
        Some(losses) if losses.nan == 0 || !cast.keeps_payload(from) => losses,
        _ => wide::convert(from, cast, tile),
    }
}

/// `None` if no SIMD loops take this pair, or these values.
fn by_simd(from: Format, cast: &Cast, tile: Tile<'_>) -> Option<Losses> {
    match (from.0, cast.format.0) {
        (Kind::Bool, _) => {
            let valid = machine::greatest(1, tile.input, 0, 0xFF) <= 1;
            valid.then(|| by_simd(Format::UINT8, cast, tile))?
        }
        (Kind::Integer(_), Kind::Bool) => Some(machine::to_bool(width(from), u64::MAX, tile)),
        (Kind::Float(float), Kind::Bool) => (float.is_signed()
            && machine::all_finite(float, tile.input))
        .then(|| machine::to_bool(width(from), float.magnitude_mask(), tile)),
        (Kind::Integer(integer), _) => from_integer(integer, cast, tile),
        (Kind::Float(float), _) => from_float(float, cast, tile),
        (Kind::Complex(_), _) => None,
    }
}

/// Runs `first`, which loses nothing that the cast would keep, and converts on from `between`.
fn via(
    between: Format,
    cast: &Cast,
    tile: Tile<'_>,
    first: impl FnOnce(Tile<'_>) -> Option<Losses>,
) -> Option<Losses> {
    if between == cast.format {
        return first(tile);
    }
    tile.through(width(between), first, |first, tile| Some(first? + by_simd(between, cast, tile)?))
}

fn from_integer(from: IntegerFormat, cast: &Cast, tile: Tile<'_>) -> Option<Losses> {
    let (to, bits) = (cast.format, from.bits());
    if bits == 4 {
        return via(Format::INT8, cast, tile, |tile| Some(machine::int4_to_int8(tile)));
    }
    if let Some(to) = to.as_integer() {
        return machine::integer_to_integer(from, to, cast.policy(), tile);
    }
    let nearest = cast.rounding == Rounding::NearestEven;
    let between = match to {
        Format::FLOAT32 | Format::FLOAT64 if nearest || bits <= 16 => to,
        _ if bits <= 16 => Format::FLOAT32,
        _ if bits <= 32 => Format::FLOAT64,
        _ => {
            to.as_narrow()?;
            let first = |tile: Tile<'_>| Some(machine::integer_to_odd(from, tile));
            return via(Format::FLOAT64, cast, tile, first);
        }
    };
    via(between, cast, tile, |tile| Some(machine::integer_to_float(from, between, tile)))
}

fn from_float(float: FloatFormat, cast: &Cast, mut tile: Tile<'_>) -> Option<Losses> {
    let (from, to, rounding) = (Format::from(float), cast.format, cast.rounding);
    if from == to && from.bits() == from.storage_bits() && machine::all_finite(float, tile.input) {
        tile.output.copy_from_slice(tile.input);
        return Some(NOTHING);
    }
    match (from, to.as_narrow()) {
        (Format::FLOAT32, Some(to)) => Some(encode::from_float32(to, cast, tile)),
        (Format::FLOAT32, _) if to.as_integer().is_some() => {
            let narrow = |tile: Tile<'_>| machine::float32_to_int32(rounding, tile);
            via(Format::INT32, cast, tile.again(), narrow)
                .or_else(|| via(Format::FLOAT64, cast, tile, machine::float32_to_float64))
        }
        (Format::FLOAT32, _) if to == Format::FLOAT64 => machine::float32_to_float64(tile),
        (Format::FLOAT64, _) if to.as_integer().is_some() => {
            via(Format::INT64, cast, tile, |tile| machine::float64_to_int64(rounding, tile))
        }
        (Format::FLOAT64, _) if to == Format::FLOAT32 && rounding == Rounding::NearestEven => {
            machine::float64_to_float32(tile)
        }
        (Format::FLOAT64, Some(to)) => {
            // The bits under the last place that rounding looks at, and one to stand for the rest.
            let looked_at = if rounding == Rounding::Stochastic { 17 } else { 2 };
            let odd = |tile: Tile<'_>| machine::float64_to_odd(tile).then_some(NOTHING);
            (to.mantissa_bits() + looked_at <= 23).then(|| via(Format::FLOAT32, cast, tile, odd))?
        }
        (Format::FLOAT32 | Format::FLOAT64, _) => None,
        _ => from_narrow(from.as_narrow()?, cast, tile),
    }
}

fn from_narrow(from: FloatFormat, cast: &Cast, mut tile: Tile<'_>) -> Option<Losses> {
    let directly = match (Format::from(from), cast.format) {
        (_, Format::FLOAT32) => decode::widen(from, tile.again()).then_some(NOTHING),
        (_, Format::BFLOAT16) => decode::to_bfloat16(from, tile.again()),
        (Format::BFLOAT16, to) => {
            to.as_narrow().and_then(|to| encode::from_bfloat16(to, cast.rounding, tile.again()))
        }
        _ => None,
    };
    let onward = |_, tile: Tile<'_>| by_simd(Format::FLOAT32, cast, tile);
    directly.or_else(|| tile.through(4, |tile| decode::widen(from, tile), onward))
}
