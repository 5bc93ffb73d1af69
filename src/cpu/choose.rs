//! Choosing the loops that take a tile from one format to another.
//!
//! A loop that returns `None` has given up on some value, and the next one does the tile again.
//! `docs/architecture.md` draws their order.

use super::fast::{bfloat16, float16, narrow::Narrower, widen::Widener};
use super::losses::{NO_LOSSES, TileLosses};
use super::native::{self, add_imaginary, all_finite};
use super::tiles::{Tile, there_and_back, width};
use super::{fallback, general};
use crate::spec::{Cast, FloatFormat, Format, IntegerFormat, Kind, Overflow, Rounding, Specials};

/// Converts a tile of the real format `from`.
#[inline(always)]
pub(super) fn convert(from: &Format, cast: &Cast, mut tile: Tile<'_>) -> TileLosses {
    match by_vectors(from, cast, &mut tile) {
        // Only the fallback loop keeps the payload of a NaN.
        Some(losses) if losses.nan == 0 || !cast.keeps_payload(*from) => losses,
        _ if let Kind::Complex(part) = cast.format.0 => to_complex(from, part, cast, tile),
        _ => in_parts(from, cast, tile),
    }
}

/// Tries again on short parts, so that a few odd values send only their neighbours the slow way.
#[inline(never)]
fn in_parts(from: &Format, cast: &Cast, mut tile: Tile<'_>) -> TileLosses {
    const PART: usize = 64;
    let len = tile.len;
    if len <= PART {
        return fallback::convert(*from, cast, tile);
    }
    let part = |start: usize| convert(from, cast, tile.part(start..len.min(start + PART)));
    (0..len).step_by(PART).map(part).sum()
}

#[inline(never)]
fn to_complex(from: &Format, part: FloatFormat, cast: &Cast, mut tile: Tile<'_>) -> TileLosses {
    let real = Cast { format: part.into(), ..*cast };
    if real.format == *from && add_imaginary(part, tile.reborrow()) {
        return NO_LOSSES;
    }
    let spread = |losses, tile: Tile<'_>| {
        add_imaginary(part, tile);
        losses
    };
    tile.through(width(real.format), |tile| convert(from, &real, tile), spread)
}

/// Converts a tile of `format` by `cast`, and then by `back`.
pub(super) fn round_trip(
    format: &Format,
    cast: &Cast,
    back: &Cast,
    mut tile: Tile<'_>,
) -> TileLosses {
    if matches!((*format, cast.format), (Format::FLOAT32, Format::BFLOAT16))
        && let Some(losses) = bfloat16::narrow::<4>(cast.rounding, tile.reborrow())
    {
        return losses;
    }
    let there = |_, tile: Tile<'_>| convert(format, cast, tile);
    let back = |_, tile: Tile<'_>| convert(&cast.format, back, tile);
    there_and_back(tile, width(cast.format), there, back)
}

/// Runs the vectorized loops, or returns `None` if they cannot take this pair or these values.
fn by_vectors(from: &Format, cast: &Cast, tile: &mut Tile<'_>) -> Option<TileLosses> {
    match (&from.0, &cast.format.0) {
        (Kind::Complex(_), _) | (_, Kind::Complex(_)) => None,
        (Kind::Bool, _) => {
            let valid = native::greatest(1, tile.input, 0, 0xFF) <= 1;
            valid.then(|| by_vectors(&Format::UINT8, cast, tile))?
        }
        (Kind::Integer(_), Kind::Bool) => {
            native::to_bool(width(*from), u64::MAX, tile.reborrow());
            Some(NO_LOSSES)
        }
        (Kind::Float(float), Kind::Bool) => {
            // An fnuz format's NaN has the magnitude of zero, so it needs a search of its own.
            let hides_nan = float.specials() == Specials::Fnuz && !all_finite(*float, tile.input);
            let top = native::to_bool(width(*from), float.magnitude_mask(), tile.reborrow());
            (float.is_signed() && !hides_nan && top <= float.largest_code()).then_some(NO_LOSSES)
        }
        (Kind::Integer(integer), _) => from_integer(*integer, cast, tile.reborrow()),
        (Kind::Float(float), _) => from_float(from, float, cast, tile.reborrow()),
    }
}

/// Runs `first`, which loses nothing that the cast would keep, and converts on from `between`.
#[inline(always)]
fn via(
    between: &Format,
    cast: &Cast,
    tile: Tile<'_>,
    first: impl FnOnce(Tile<'_>) -> Option<TileLosses>,
) -> Option<TileLosses> {
    if *between == cast.format {
        return first(tile);
    }
    let onward =
        |first: Option<_>, mut tile: Tile<'_>| Some(first? + by_vectors(between, cast, &mut tile)?);
    tile.through(width(*between), first, onward)
}

#[inline(always)]
fn from_integer(from: IntegerFormat, cast: &Cast, tile: Tile<'_>) -> Option<TileLosses> {
    let (to, bits) = (&cast.format, from.bits());
    if bits == 4 {
        return via(&Format::INT8, cast, tile, |tile| Some(native::int4_to_int8(tile)));
    }
    if let Some(to) = to.as_integer() {
        return native::integer_to_integer(from, to, cast.policy(), tile);
    }
    let (mut tile, nearest) = (tile, cast.rounding == Rounding::NearestEven);
    let to_float = |between: &Format, tile: Tile<'_>| {
        via(between, cast, tile, |tile| Some(native::integer_to_float(from, width(*between), tile)))
    };
    match *to {
        Format::FLOAT32 | Format::FLOAT64 if nearest || bits <= 16 => to_float(to, tile),
        _ if native::fits_float32(from, tile.input) => to_float(&Format::FLOAT32, tile),
        _ if bits <= 32 => to_float(&Format::FLOAT64, tile),
        _ => {
            to.as_narrow()?;
            via(&Format::FLOAT64, cast, tile.reborrow(), |tile| {
                Some(native::integer_to_odd(from, tile))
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
) -> Option<TileLosses> {
    let (to, rounding) = (&cast.format, cast.rounding);
    if from == to && from.bits() == from.storage_bits() && all_finite(*float, tile.input) {
        tile.output.copy_from_slice(tile.input);
        return Some(NO_LOSSES);
    }
    match (*from, *to, to.as_integer()) {
        (Format::FLOAT32, _, Some(integer)) => {
            let widen = |tile: Tile<'_>| native::float32_to_float64(Overflow::Ieee, tile);
            native::float32_to_integer(integer, cast, tile.reborrow())
                .or_else(|| via(&Format::FLOAT64, cast, tile, widen))
        }
        (Format::FLOAT32, Format::FLOAT64, _) => native::float32_to_float64(cast.policy(), tile),
        (Format::FLOAT32, ..) => narrow_float32(cast, tile),
        (Format::FLOAT64, _, Some(integer)) => native::float64_to_integer(integer, cast, tile),
        (Format::FLOAT64, Format::FLOAT32, _) if rounding == Rounding::NearestEven => {
            native::float64_to_float32(cast.policy(), tile)
        }
        (Format::FLOAT64, ..) => {
            // Rounding looks at this many bits under the last place, of which the lowest stands for
            // all the rest. If float32 has room for them, rounding to odd on the way changes nothing.
            let looked_at = if rounding == Rounding::Stochastic { 17 } else { 2 };
            let mantissa_bits = to.as_narrow()?.mantissa_bits();
            if mantissa_bits + looked_at <= 23 {
                return via(&Format::FLOAT32, cast, tile, native::float64_to_odd);
            }
            let round = |tile: Tile<'_>| native::float64_rounded(mantissa_bits, rounding, tile);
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
) -> Option<TileLosses> {
    let directly = match (*from, cast.format) {
        (_, Format::FLOAT32) => widen_to_float32(float, tile.reborrow()).then_some(NO_LOSSES),
        (_, Format::BFLOAT16) => widen_to_bfloat16(float, tile.reborrow()),
        (Format::BFLOAT16, Format(Kind::Float(_))) => Narrower::new(&cast.format, cast.rounding)
            .and_then(|narrower| narrower.cast::<2>(tile.reborrow())),
        _ => None,
    };
    let onward = |_, mut tile: Tile<'_>| by_vectors(&Format::FLOAT32, cast, &mut tile);
    directly.or_else(|| tile.through(4, |tile| widen_to_float32(float, tile), onward))
}

/// Casts float32 to the cast's format, which is narrow. A NaN does not keep its payload.
#[inline]
fn narrow_float32(cast: &Cast, mut tile: Tile<'_>) -> Option<TileLosses> {
    let in_range = match (cast.format, cast.rounding) {
        (Format::BFLOAT16, rounding) => bfloat16::narrow::<2>(rounding, tile.reborrow()),
        (Format::FLOAT16, Rounding::NearestEven) if float16::is_there() => {
            float16::narrow(tile.reborrow())
        }
        (to, rounding) if let Some(narrower) = Narrower::new(&to, rounding) => {
            narrower.cast::<4>(tile.reborrow())
        }
        _ => return Some(general::from_float32(cast.format.as_narrow()?, cast, tile, true)),
    };
    if in_range.is_some() {
        return in_range;
    }
    Some(general::from_float32(cast.format.as_narrow()?, cast, tile, false))
}

/// Decodes to float32, and says whether all values are finite. A NaN loses its payload.
#[inline]
pub(super) fn widen_to_float32(from: FloatFormat, mut tile: Tile<'_>) -> bool {
    match Format::from(from) {
        Format::FLOAT16 if float16::widen(tile.reborrow()) => return true,
        Format::BFLOAT16 if bfloat16::widen(tile.reborrow()) => return true,
        _ => {}
    }
    let finite = all_finite(from, tile.input);
    match Widener::new(&from.into()) {
        Some(widener) if finite => widener.widen::<4>(tile),
        _ => general::to_float32(from, finite && from.is_signed(), tile),
    }
    finite
}

/// Decodes a byte's worth of float to bfloat16, which holds them all, unless one is not finite.
fn widen_to_bfloat16(from: FloatFormat, tile: Tile<'_>) -> Option<TileLosses> {
    Widener::new(&from.into()).filter(|_| all_finite(from, tile.input))?.widen::<2>(tile);
    Some(NO_LOSSES)
}
