//! Tiles of float32 to narrow codes, dividing by scales on the way if asked.
//!
//! A quick loop assumes that every value is in range, and notes the largest. Where that proves it
//! wrong, the tile is done again by the loop that knows every case.

use super::decode::widen;
use super::edges::NOTHING;
use super::lane::{Encoder, INFINITY, NAN, SIGN, less, max, pick};
use super::narrower::Narrower;
use super::simd::{load, specialized, store, vectorized, words, words_mut};
use super::tiles::{Tile, width};
use super::vector::TileScales;
use super::{bfloat16, float16};
use crate::spec::{Cast, FloatFormat, Format, Losses, Overflow, Rounding, Scaling, Scheme};

/// The quick loop for any mode, to codes of `OUT` bytes. If `SCALED`, it clamps.
fn quickly<const OUT: usize, const SCALED: bool, const RANDOM: bool>(
    encoder: Encoder,
    Tile { len, input, output, random, .. }: Tile<'_>,
    divisors: &[f32],
) -> Option<Losses> {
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
    let losses = Losses { overflowed: clamps.into(), became_zero: zeros.into(), ..NOTHING };
    (top <= if SCALED { INFINITY - 1 } else { encoder.largest }).then_some(losses)
}

/// The loop that knows every case. If `blank`, a NaN divisor gives code 0.
fn fully<const OUT: usize, const SCALED: bool, const RANDOM: bool>(
    encoder: Encoder,
    Tile { len, input, output, random, .. }: Tile<'_>,
    divisors: &[f32],
    blank: bool,
) -> Losses {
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
            let lane = encoder.encode::<RANDOM>(bits, if RANDOM { random[at].into() } else { 0 });
            output[at] = store(pick(blanked, 0, lane.code));
            let vanished = (bits & !SIGN == 0) & (value & !SIGN != 0);
            counts[0] += u32::from(lane.overflowed);
            counts[1] += u32::from(lane.became_zero | vanished);
            counts[2] += u32::from(lane.nan);
            counts[3] += u32::from(lane.undefined & !SCALED);
        }
        counts
    }
    .map(u64::from);
    Losses { overflowed, became_zero, nan, undefined }
}

/// Casts float32 to the cast's format, which is narrow. A NaN does not keep its payload.
#[inline]
pub(super) fn from_float32(cast: &Cast, mut tile: Tile<'_>) -> Option<Losses> {
    let in_range = match (cast.format, cast.rounding) {
        (Format::BFLOAT16, rounding) => bfloat16::narrow::<2>(rounding, tile.again()),
        (Format::FLOAT16, Rounding::NearestEven) if float16::is_there() => {
            float16::narrow(tile.again())
        }
        (to, rounding) if let Some(narrower) = Narrower::new(&to, rounding) => {
            narrower.cast::<4>(tile.again())
        }
        _ => return Some(by_shifting(cast.format.as_narrow()?, cast, tile, true)),
    };
    in_range.or_else(|| Some(by_shifting(cast.format.as_narrow()?, cast, tile, false)))
}

#[inline(never)]
fn by_shifting(to: FloatFormat, cast: &Cast, mut tile: Tile<'_>, may_be_in_range: bool) -> Losses {
    let encoder = Encoder::new(to, cast.rounding, cast.policy());
    specialized!(OUT: usize = width(to.into()), [1, 2, 4] => {
        specialized!(RANDOM: bool = cast.rounding == Rounding::Stochastic, [false, true] => {
            (may_be_in_range && to.is_signed())
                .then(|| quickly::<OUT, false, RANDOM>(encoder, tile.again(), &[]))
                .flatten()
                .unwrap_or_else(|| fully::<OUT, false, RANDOM>(encoder, tile, &[], false))
        })
    })
}

/// Takes values to a scheme's codes.
pub(super) struct Quantizer<'a> {
    scheme: &'a Scheme,
    from: FloatFormat,
    narrower: Option<Narrower>,
}

impl<'a> Quantizer<'a> {
    pub fn new(scheme: &'a Scheme, from: FloatFormat) -> Self {
        Self { scheme, from, narrower: Narrower::new(&scheme.element, scheme.rounding) }
    }

    /// Each divisor is positive and finite, or NaN.
    pub fn run(&self, mut tile: Tile<'_>, divisors: TileScales<'_>) -> Losses {
        let from = Format::from(self.from);
        if from == Format::FLOAT32 {
            return self.run_float32(tile, divisors);
        }
        if from == Format::BFLOAT16
            && let Some(narrower) = &self.narrower
            && let Some(losses) = narrower.quantize::<2>(tile.again(), divisors)
        {
            return losses;
        }
        tile.through(4, |tile| widen(self.from, tile), |_, tile| self.run_float32(tile, divisors))
    }

    fn run_float32(&self, mut tile: Tile<'_>, divisors: TileScales<'_>) -> Losses {
        if let Some(narrower) = &self.narrower
            && let Some(losses) = narrower.quantize::<4>(tile.again(), divisors)
        {
            return losses;
        }
        let Scheme { element, rounding, scaling, .. } = *self.scheme;
        let encoder = match element.as_float() {
            Some(float) => Encoder::new(float, rounding, Overflow::Clamp),
            None => Encoder::symmetric(element.bits(), rounding),
        };
        let (divisors, spare) = divisors.by_element(tile.len, tile.spare);
        let (mut tile, blank) = (Tile { spare, ..tile }, scaling != Scaling::Supplied);
        specialized!(RANDOM: bool = rounding == Rounding::Stochastic, [false, true] => {
            quickly::<1, true, RANDOM>(encoder, tile.again(), divisors)
                .unwrap_or_else(|| fully::<1, true, RANDOM>(encoder, tile, divisors, blank))
        })
    }
}
