//! float32 or bfloat16 to a small format, to nearest even or stochastically, dividing by scales on
//! the way if asked. The machine's own float arithmetic lines each value up with the target's steps.

use fearless_simd::{Simd, f32x16, i16x32, i32x16, prelude::*, u16x32, u32x16};

use super::steps::{Flags, LaneOrder, Pair, STEP, TileScales, in_steps, steps, with_vectors};
use crate::cpu::element::{INFINITY, power_of_two};
use crate::cpu::losses::{NO_LOSSES, TileLosses};
use crate::cpu::memory::{Writer, prefetch};
use crate::cpu::simd::specialized;
use crate::cpu::tiles::Tile;
use crate::spec::{Format, Kind, Rounding, Specials};

/// How a code shows its sign. It is a number because a const parameter cannot be an enum.
type Signs = u8;
const SIGN_BIT: Signs = 0;
/// There is a sign bit, which zero never has.
const NO_MINUS_ZERO: Signs = 1;
/// The code is a symmetric integer.
const TWOS_COMPLEMENT: Signs = 2;

#[derive(Clone, Copy)]
pub(in crate::cpu) struct Narrower {
    bits: u32,
    mantissa_bits: u32,
    emin: i32,
    /// The exponent of the binade that holds the largest code, and that code.
    emax: i32,
    largest: u16,
    signs: Signs,
    is_random: bool,
}

impl Narrower {
    /// Returns `None` for other modes, and where a step below would not be exact.
    #[inline(always)]
    pub fn new(format: &Format, rounding: Rounding) -> Option<Self> {
        let (mantissa_bits, emin, largest, signs) = match format.0 {
            Kind::Float(float) => {
                let signs =
                    if float.specials() == Specials::Fnuz { NO_MINUS_ZERO } else { SIGN_BIT };
                (float.mantissa_bits(), float.emin(), float.largest_code() as u16, signs)
            }
            // An integer rounds as a float whose values are all subnormal.
            Kind::Integer(integer) => (7, 7, integer.max() as u16, TWOS_COMPLEMENT),
            _ => return None,
        };
        let (bits, is_random) = (format.bits(), rounding == Rounding::Stochastic);
        let fits =
            if is_random { bits <= 8 } else { bits <= 16 && rounding == Rounding::NearestEven };
        if !fits || mantissa_bits == 0 {
            return None;
        }
        let emax = emin + i32::from((largest >> mantissa_bits).saturating_sub(1));
        let narrower = Self { bits, mantissa_bits, emin, emax, largest, signs, is_random };
        (emin > -100 && emax < 100).then_some(narrower)
    }

    /// Casts values of `IN` bytes to a float, unless one is out of range.
    #[inline(always)]
    pub fn cast<const IN: usize>(&self, tile: Tile<'_>) -> Option<TileLosses> {
        if self.is_random {
            return self.stochastic::<IN, 0>(tile, TileScales::NONE);
        }
        specialized!(OUT: usize = self.bits.div_ceil(8), [1, 2] => {
            specialized!(SIGNS: Signs = self.signs, [SIGN_BIT, NO_MINUS_ZERO] => {
                self.nearest::<IN, OUT, 0, SIGNS>(tile, TileScales::NONE)
            })
        })
    }

    /// Divides values of `IN` bytes and clamps them, unless a quotient is NaN.
    pub fn quantize<const IN: usize>(
        &self,
        tile: Tile<'_>,
        by: TileScales<'_>,
    ) -> Option<TileLosses> {
        specialized!(PER: usize = by.per, [1, 16] => match self.is_random {
            true => self.stochastic::<IN, PER>(tile, by),
            false => specialized!(SIGNS: Signs = self.signs, [SIGN_BIT, NO_MINUS_ZERO, TWOS_COMPLEMENT] => {
                self.nearest::<IN, 1, PER, SIGNS>(tile, by)
            }),
        })
    }

    /// Rounds to nearest even by a float addition.
    ///
    /// Let a magnitude lie in the binade of 2^e, with e at least `emin`. The target's values there
    /// are 2^(e - m) apart, for m mantissa bits, and so are the float32s near 2^(e + 23 - m). Adding
    /// that power therefore rounds the magnitude. The sum's low half counts the target's steps,
    /// leading bit included, and its high half holds e. The code is steps + (e - emin) * 2^m.
    ///
    /// `PER` elements share each divisor. A cast has no divisors, and `PER` is 0.
    #[inline(always)]
    fn nearest<const IN: usize, const OUT: usize, const PER: usize, const SIGNS: Signs>(
        &self,
        tile: Tile<'_>,
        by: TileScales<'_>,
    ) -> Option<TileLosses> {
        in_steps::<IN, OUT>(tile, by, |input, output, streams, _, by| {
            with_vectors!(simd => {
                let mut output = Writer::new(output, streams);
                let this = Self { signs: SIGNS, ..*self };
                let Self { mantissa_bits, largest, .. } = this;
                let cut = 23 - mantissa_bits as i32;
                let [lowest, highest] = [this.emin, this.emax].map(|e| high_half(e + cut));
                let (flags, zero) = (Flags::new(simd), u16x32::splat(simd, 0));
                let (mut top, mut top_size, mut zeros, mut clamps) = (zero, zero, zero, zero);
                let Some(last) = (input.len() / (STEP * IN)).checked_sub(1) else {
                    return Some(NO_LOSSES);
                };
                // The slow arithmetic runs a step ahead, so that the rest never waits for it.
                let mut next = this.sums(quotients::<_, IN, PER>(simd, input, by, 0));
                for (at, codes) in steps::<IN>(input, output.streams()) {
                    let (steps, exponents) = LaneOrder::<IN>::halves(next);
                    next = this.sums(quotients::<_, IN, PER>(simd, input, by, last.min(at + 1)));
                    let mut size = match OUT {
                        _ if SIGNS == TWOS_COMPLEMENT => steps,
                        1 => steps.saturating_add((exponents - lowest) >> (7 - mantissa_bits)),
                        _ => steps + ((exponents - lowest) >> 7 << mantissa_bits),
                    };
                    let (_, low, high) = LaneOrder::<IN>::read(simd, codes);
                    (top, top_size) = (top.max(exponents), top_size.max(size));
                    zeros += flags.became_zero(high & 0x7FFF | low, size);
                    if PER > 0 {
                        clamps += flags.above(size, largest);
                        size = size.min(largest);
                    }
                    this.write::<_, OUT>(flags, size, high, &mut output);
                }
                let fits = match (PER, OUT) {
                    (0, 1) => top_size.reduce_max() <= largest,
                    (0, _) => top_size.reduce_max() <= largest && top.reduce_max() <= highest,
                    _ => top.reduce_max() <= high_half(128),
                };
                let (overflowed, became_zero) = (clamps.reduce_sum(), zeros.reduce_sum());
                fits.then_some(TileLosses { overflowed, became_zero, ..NO_LOSSES })
            })
        })
    }

    #[inline(always)]
    fn sums<S: Simd>(self, [a, b]: Pair<S>) -> Pair<S> {
        [self.sum(a), self.sum(b)]
    }

    #[inline(always)]
    fn sum<S: Simd>(self, bits: u32x16<S>) -> u32x16<S> {
        let size: f32x16<S> = bits.bitcast();
        if self.signs == TWOS_COMPLEMENT {
            // The bound keeps the integer in the low half, and lets NaN through.
            let held = size.simd_gt(256.0).select(f32x16::splat(size.simd, 256.0), size);
            return (held + 8_388_608.0).bitcast();
        }
        let lift = f32::from_bits(power_of_two(23 - self.mantissa_bits as i32));
        self.binade(bits).bitcast::<f32x16<S>>().mul_add(lift, size).bitcast()
    }

    /// The power of two at or under a magnitude, or else the least normal value.
    #[inline(always)]
    fn binade<S: Simd>(self, size: u32x16<S>) -> u32x16<S> {
        (size & INFINITY).max(power_of_two(self.emin))
    }

    /// Rounds stochastically. Multiplying a magnitude by 2^(16 + m - e) gives an integer whose high
    /// half counts the target's steps, as above. Its low half is the discarded fraction, and the
    /// code goes up if adding the random bits to that would carry.
    #[inline(always)]
    fn stochastic<const IN: usize, const PER: usize>(
        &self,
        tile: Tile<'_>,
        by: TileScales<'_>,
    ) -> Option<TileLosses> {
        // Above the largest value, rounding is to nearest even.
        let above_lowest = ((self.emax - self.emin) << self.mantissa_bits) as u16;
        let step = f32::from_bits(power_of_two(self.emax - self.mantissa_bits as i32));
        let largest = f32::from(self.largest - above_lowest) * step;
        let last_in_range = (largest + step / 2.0).to_bits() - u32::from(self.largest & 1);
        let to_fixed = power_of_two(16 + self.mantissa_bits as i32) + power_of_two(0);
        in_steps::<IN, 1>(tile, by, |input, output, streams, random, by| {
            with_vectors!(simd => {
                let mut output = Writer::new(output, streams);
                let (this, flags) = (*self, Flags::new(simd));
                let (mut top, mut zeros) = (u32x16::splat(simd, 0), u16x32::splat(simd, 0));
                let mut clamps = top;
                for (at, codes) in steps::<IN>(input, output.streams()) {
                    let mut fixed = quotients::<_, IN, PER>(simd, input, by, at);
                    let mut binades = fixed;
                    for (size, binade) in fixed.iter_mut().zip(&mut binades) {
                        top = top.max(*size);
                        if PER > 0 {
                            clamps = size.simd_gt(last_in_range).select(clamps + 1, clamps);
                            *size = size.min(largest.to_bits());
                        }
                        *binade = this.binade(*size);
                        let factor = (u32x16::splat(simd, to_fixed) - *binade).bitcast::<f32x16<_>>();
                        *size = (size.bitcast::<f32x16<_>>() * factor).to_int::<i32x16<_>>().bitcast();
                    }
                    let (fractions, steps) = LaneOrder::<IN>::halves(fixed);
                    let above = LaneOrder::<IN>::halves(binades).1 - high_half(this.emin);
                    let random = u16x32::from_slice(simd, &random[at * STEP..][..STEP]);
                    let size = steps + (above >> (7 - this.mantissa_bits)) + flags.above(fractions, !random);
                    let (_, low, high) = LaneOrder::<IN>::read(simd, codes);
                    zeros += flags.became_zero(high & 0x7FFF | low, size);
                    this.write::<_, 1>(flags, size, high, &mut output);
                }
                let (overflowed, became_zero) = (clamps.reduce_sum() as u16, zeros.reduce_sum());
                let fits = top.reduce_max() <= if PER > 0 { INFINITY } else { largest.to_bits() };
                fits.then_some(TileLosses { overflowed, became_zero, ..NO_LOSSES })
            })
        })
    }

    /// Writes codes of these sizes, with the signs at the top of `high`.
    #[inline(always)]
    fn write<S: Simd, const OUT: usize>(
        self,
        flags: Flags<S>,
        size: u16x32<S>,
        high: u16x32<S>,
        output: &mut Writer<'_>,
    ) {
        let signs = high >> (16 - self.bits) & (1u16 << (self.bits - 1));
        let codes = match self.signs {
            SIGN_BIT => size | signs,
            NO_MINUS_ZERO => size | (signs * flags.above(size, 0)),
            _ => {
                let minus: u16x32<S> = (high.bitcast::<i16x32<S>>() >> 15).bitcast();
                ((size ^ minus) - minus) & (2 * self.largest + 1)
            }
        };
        match OUT {
            1 => output.write(codes.narrow(codes).split().0.as_slice()),
            _ => output.write(codes.to_bytes().as_slice()),
        }
    }
}

/// The high half of the float32 2^`exponent`.
#[inline(always)]
fn high_half(exponent: i32) -> u16 {
    (power_of_two(exponent) >> 16) as u16
}

/// The magnitudes of step `at`, divided unless `PER` is 0.
#[inline(always)]
fn quotients<S: Simd, const IN: usize, const PER: usize>(
    simd: S,
    input: &[u8],
    divisors: &[f32],
    at: usize,
) -> Pair<S> {
    let input = &input[at * STEP * IN..][..STEP * IN];
    let ([a, b], ..) = LaneOrder::<IN>::read(simd, input);
    if PER == 0 {
        return [a, b];
    }
    // The search for maxima reads a slab all at once, and would otherwise wait for memory.
    prefetch(input);
    let by = LaneOrder::<IN>::scales::<S, PER>(simd, divisors, at);
    [(a.bitcast::<f32x16<S>>() / by[0]).bitcast(), (b.bitcast::<f32x16<S>>() / by[1]).bitcast()]
}
