//! The general loops, between float32 and any narrow format in any rounding mode.
//!
//! They run where no fast loop serves the format or the mode, or where one has given up. Each is a
//! plain loop over a function of `element.rs`, which the compiler vectorizes.

use super::element::{Decoder, Encoder, INFINITY, NAN, SIGN, less, max, pick};
use super::losses::{NO_LOSSES, TileLosses};
use super::simd::{load, specialized, store, vectorized, words, words_mut};
use super::tiles::{Tile, width};
use crate::spec::{Cast, FloatFormat, Rounding};

/// Writes codes of `OUT` bytes, and gives up if a value was out of range. If `SCALED`, it divides
/// and clamps, and gives up only on a quotient that is not finite.
pub(super) fn encode_in_range<const OUT: usize, const SCALED: bool, const RANDOM: bool>(
    encoder: Encoder,
    Tile { len, input, output, random, .. }: Tile<'_>,
    divisors: &[f32],
) -> Option<TileLosses> {
    let (top, zeros, clamps) = vectorized! {
        let (input, output) = (words::<4>(input, len), &mut words_mut::<OUT>(output)[..len]);
        let divisors = if SCALED { &divisors[..len] } else { divisors };
        let random = if RANDOM { &random[..len] } else { random };
        let (mut top, mut zeros, mut clamps) = (0, 0u32, 0u32);
        for at in 0..len {
            let value = load(input[at]);
            let bits = if SCALED { (f32::from_bits(value) / divisors[at]).to_bits() } else { value };
            let (negative, random) = (less(bits, 0), if RANDOM { random[at].into() } else { 0 });
            let magnitude = encoder.round::<RANDOM, SCALED>(bits & !SIGN, negative, random);
            let held = if SCALED { magnitude.min(encoder.largest_code) } else { magnitude };
            output[at] = store(encoder.with_sign(held, negative));
            top = max(top, bits & !SIGN);
            zeros += u32::from((magnitude == 0) & (value & !SIGN != 0));
            clamps += u32::from(held != magnitude);
        }
        (top, zeros, clamps)
    };
    let losses = TileLosses { overflowed: clamps as u16, became_zero: zeros as u16, ..NO_LOSSES };
    (top <= if SCALED { INFINITY - 1 } else { encoder.largest }).then_some(losses)
}

/// Does the same for any value. If `blank`, a NaN divisor gives code 0.
pub(super) fn encode_any<const OUT: usize, const SCALED: bool, const RANDOM: bool>(
    encoder: Encoder,
    Tile { len, input, output, random, .. }: Tile<'_>,
    divisors: &[f32],
    blank: bool,
) -> TileLosses {
    let [overflowed, became_zero, nan, undefined] = vectorized! {
        let (input, output) = (words::<4>(input, len), &mut words_mut::<OUT>(output)[..len]);
        let divisors = if SCALED { &divisors[..len] } else { divisors };
        let random = if RANDOM { &random[..len] } else { random };
        let mut counts = [0u32; 4];
        for at in 0..len {
            let value = load(input[at]);
            let (mut bits, mut blanked) = (value, false);
            if SCALED {
                let quotient = f32::from_bits(value) / divisors[at];
                bits = pick(quotient.is_nan(), NAN, quotient.to_bits());
                blanked = blank & divisors[at].is_nan();
            }
            let encoded = encoder.encode::<RANDOM>(bits, if RANDOM { random[at].into() } else { 0 });
            output[at] = store(pick(blanked, 0, encoded.code));
            let vanished = (bits & !SIGN == 0) & (value & !SIGN != 0);
            counts[0] += u32::from(encoded.overflowed);
            counts[1] += u32::from(encoded.became_zero | vanished);
            counts[2] += u32::from(encoded.nan);
            counts[3] += u32::from(encoded.undefined & !SCALED);
        }
        counts
    }
    .map(|count| count as u16);
    TileLosses { overflowed, became_zero, nan, undefined }
}

/// Casts to any narrow format. Unless `may_be_in_range`, a fast loop has already given up.
#[inline(never)]
pub(super) fn from_float32(
    to: FloatFormat,
    cast: &Cast,
    mut tile: Tile<'_>,
    may_be_in_range: bool,
) -> TileLosses {
    let encoder = Encoder::new(to, cast.rounding, cast.policy());
    specialized!(OUT: usize = width(to.into()), [1, 2, 4] => {
        specialized!(RANDOM: bool = cast.rounding == Rounding::Stochastic, [false, true] => {
            (may_be_in_range && to.is_signed())
                .then(|| encode_in_range::<OUT, false, RANDOM>(encoder, tile.reborrow(), &[]))
                .flatten()
                .unwrap_or_else(|| encode_any::<OUT, false, RANDOM>(encoder, tile, &[], false))
        })
    })
}

/// Decodes any narrow format. If `is_plain`, it has a sign and every code is finite.
#[inline(never)]
pub(super) fn to_float32(from: FloatFormat, is_plain: bool, Tile { input, output, .. }: Tile<'_>) {
    let decoder = Decoder::new(from);
    specialized!(IN: usize = width(from.into()), [1, 2, 4] => {
        specialized!(PLAIN: bool = is_plain, [false, true] => vectorized! {
            for (value, &code) in words_mut::<4>(output).iter_mut().zip(input.as_chunks::<IN>().0) {
                let code = load(code);
                *value = store(if PLAIN { decoder.finite(code) } else { decoder.decode(code) });
            }
        })
    })
}
