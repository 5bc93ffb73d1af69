//! float32 or bfloat16 to a small format, to nearest even, dividing by scales on the way if asked.
//!
//! Adding a power of two whose last place is the target's makes the machine do the rounding. The
//! sum's low half then counts the target's steps, and its high half holds the exponent.

use fearless_simd::{Simd, f32x16, i16x32, prelude::*, u16x32, u32x16};

use super::edges::NOTHING;
use super::lane::{INFINITY, power_of_two};
use super::simd::specialized;
use super::tiles::Tile;
use super::vector::{Layout, Scales, became_zero, in_steps, prefetch, steps, with_vectors};
use crate::format::Kind;
use crate::{Format, Losses, Specials};

#[derive(Clone, Copy)]
pub(super) struct Nearest {
    least_normal: u32,
    /// Takes a value's own power of two to the one that is added.
    lift: f32,
    /// That one's high half, in the lowest binade and in the highest.
    lowest: u32,
    highest: u32,
    mantissa_bits: u32,
    bits: u32,
    largest: u32,
    signs: Signs,
}

#[derive(Clone, Copy, PartialEq)]
enum Signs {
    Bit,
    /// There is no -0.
    BitUnlessZero,
    /// An integer held to a symmetric range.
    TwosComplement,
}

impl Nearest {
    /// `None` where the power of two would not be finite, or parity is not the mantissa's.
    #[inline(always)]
    pub fn new(format: &Format) -> Option<Self> {
        let (mantissa_bits, emin, emax, largest, signs) = match format.0 {
            Kind::Float(float) => {
                let no_minus_zero = float.specials() == Specials::Fnuz;
                let signs = if no_minus_zero { Signs::BitUnlessZero } else { Signs::Bit };
                let emax = (float.largest_code() >> float.mantissa_bits()) as i32 - float.bias();
                (float.mantissa_bits(), float.emin(), emax, float.largest_code() as u32, signs)
            }
            Kind::Integer(integer) => (1, 1, 1, integer.max() as u32, Signs::TwosComplement),
            _ => return None,
        };
        let (bits, cut) = (format.bits(), 23 - mantissa_bits as i32);
        (mantissa_bits > 0 && bits <= 16 && emin > -100 && emax < 100).then(|| Self {
            least_normal: power_of_two(emin),
            lift: f32::from_bits(power_of_two(cut)),
            lowest: power_of_two(emin + cut) >> 16,
            highest: power_of_two(emax.max(emin) + cut) >> 16,
            mantissa_bits,
            bits,
            largest,
            signs,
        })
    }

    /// Casts values of `IN` bytes to a float, unless one is out of range.
    #[inline(always)]
    pub fn cast<const IN: usize>(&self, tile: Tile<'_>) -> Option<Losses> {
        specialized!(OUT: usize = self.bits.div_ceil(8), [1, 2] => {
            in_steps::<IN, OUT>(tile, Scales::NONE, |input, output, _, _| {
                with_vectors!(simd => self.run::<_, IN, OUT, 0, false>(simd, input, output, &[]))
            })
        })
    }

    /// Divides values of `IN` bytes and clamps them, unless a quotient is NaN.
    pub fn quantize<const IN: usize>(&self, tile: Tile<'_>, by: Scales<'_>) -> Option<Losses> {
        specialized!(PER: usize = by.per, [1, 16] => {
            specialized!(WHOLE: bool = self.signs == Signs::TwosComplement, [false, true] => {
                in_steps::<IN, 1>(tile, by, |input, output, _, by| {
                    with_vectors!(simd => self.run::<_, IN, 1, PER, WHOLE>(simd, input, output, by))
                })
            })
        })
    }

    /// `PER` elements share each divisor, or it is 0 for a cast. `WHOLE` is for integers.
    #[inline(always)]
    fn run<S: Simd, const IN: usize, const OUT: usize, const PER: usize, const WHOLE: bool>(
        self,
        simd: S,
        input: &[u8],
        output: &mut [u8],
        divisors: &[f32],
    ) -> Option<Losses> {
        let zero = u16x32::splat(simd, 0);
        let (mut top, mut top_code, mut zeros, mut clamps) = (zero, zero, zero, zero);
        let (largest, sign_bit) = (self.largest as u16, 1u16 << (self.bits - 1));
        for (at, (input, output)) in steps::<IN, OUT>(input, output) {
            let ([a, b], low, high) = Layout::<IN>::read(simd, input);
            let mut sizes: [f32x16<S>; 2] = [a.bitcast(), b.bitcast()];
            if PER > 0 {
                prefetch(input);
                let by = Layout::<IN>::scales::<S, PER>(simd, divisors, at);
                sizes = [sizes[0] / by[0], sizes[1] / by[1]];
            }
            let sums = [self.add::<S, WHOLE>(sizes[0]), self.add::<S, WHOLE>(sizes[1])];
            let (steps, exponents) = Layout::<IN>::halves(sums);
            let above = exponents - self.lowest as u16;
            let mut size = match OUT {
                _ if WHOLE => steps,
                1 => steps.saturating_add(above >> (7 - self.mantissa_bits)),
                _ => steps + (above >> 7 << self.mantissa_bits),
            };
            top = top.max(exponents);
            zeros += became_zero(high & 0x7FFF | low, size);
            if PER > 0 {
                clamps += size.saturating_sub(largest).min(1);
                size = size.min(largest);
            } else {
                top_code = top_code.max(size);
            }
            let minus: u16x32<S> = (high.bitcast::<i16x32<S>>() >> 15).bitcast();
            let codes = match self.signs {
                _ if WHOLE => ((size ^ minus) - minus) & (2 * largest + 1),
                Signs::Bit => size | minus & sign_bit,
                _ => size | minus & (size.min(1) * sign_bit),
            };
            match OUT {
                1 => codes.narrow(codes).split().0.store_slice(output),
                _ => codes.to_bytes().store_slice(output),
            }
        }
        let fits = match (PER, OUT) {
            (0, 1) => top_code.reduce_max() <= largest,
            (0, _) => top_code.reduce_max() <= largest && top.reduce_max() <= self.highest as u16,
            _ => top.reduce_max() <= (INFINITY >> 16) as u16,
        };
        let (overflowed, became_zero) = (clamps.reduce_sum().into(), zeros.reduce_sum().into());
        fits.then_some(Losses { overflowed, became_zero, ..NOTHING })
    }

    #[inline(always)]
    fn add<S: Simd, const WHOLE: bool>(self, size: f32x16<S>) -> u32x16<S> {
        if WHOLE {
            // The bound keeps the integer in the low half, and lets NaN through.
            let held = size.simd_gt(256.0).select(f32x16::splat(size.simd, 256.0), size);
            return (held + 8_388_608.0).bitcast();
        }
        let power = (size.bitcast::<u32x16<S>>() & INFINITY).max(self.least_normal);
        power.bitcast::<f32x16<S>>().mul_add(self.lift, size).bitcast()
    }
}
