//! Tiles of float32 or bfloat16 to narrow codes, dividing by scales on the way if asked.
//!
//! A quick loop assumes that every value is in range, and notes the largest. Where that proves it
//! wrong, the tile is done again by the loop that knows every case.

use super::decode::widen;
use super::float16;
use super::lane::{Encoder, INFINITY, NAN, SIGN, largest, less, max, min, pick, power_of_two};
use super::simd::{load, specialized, store, vectorized, words, words_mut};
use super::tiles::{Tile, width};
use crate::cpu::edges::nudge;
use crate::{Cast, FloatFormat, Format, Losses, Overflow, Rounding, Scaling, Scheme, Specials};

/// What a quick loop makes of one value.
pub(super) struct Rounded {
    /// Bits above the code's bytes are ignored.
    pub code: u32,
    is_zero: bool,
    clamped: bool,
}

/// A way to round values that are in range or, if `CLAMP`, any but NaN.
pub(super) trait Rounder: Copy {
    const RANDOM: bool = false;

    fn round<const CLAMP: bool>(self, bits: u32, random: u32) -> Rounded;
}

/// To nearest even, by adding a power of two whose last place is the target's.
#[derive(Clone, Copy)]
pub(super) struct Adder {
    least_normal: u32,
    /// Takes the value's own power of two to that one.
    lift: u32,
    cut: u32,
    rebias: u32,
    largest: u32,
    /// The largest values that round to zero, and that do not overflow.
    last_zero: u32,
    last_in_range: u32,
    /// Codes of f32 bits from these up get the sign.
    first_negative: u32,
    sign: u32,
}

impl Adder {
    /// `None` where that power of two would not be finite, or parity is not the mantissa's.
    #[inline]
    pub fn new(format: FloatFormat) -> Option<Self> {
        let (mantissa_bits, emin, emax) = (format.mantissa_bits(), format.emin(), format.emax());
        if !(1..=14).contains(&mantissa_bits) || format.bits() > 16 || emin < -100 || emax > 100 {
            return None;
        }
        let (cut, largest) = (23 - mantissa_bits, largest(format));
        let half_step = f32::from_bits(power_of_two(emax.max(emin) - mantissa_bits as i32 - 1));
        let last_tie = (f32::from_bits(largest) + half_step).to_bits();
        let (least_normal, last_zero) =
            (power_of_two(emin), power_of_two(format.least_exponent() - 1));
        let rebias = ((least_normal + (cut << 23)) >> cut).wrapping_neg();
        // A byte's worth of rebias rides along in the addend's low bits. It is even, so ties hold.
        let ridden = pick(format.bits() <= 8, rebias & 0xFF, 0);
        Some(Self {
            least_normal,
            lift: (cut << 23) + ridden,
            cut,
            rebias: rebias.wrapping_sub(ridden),
            largest,
            last_zero,
            last_in_range: last_tie - (format.largest_code() as u32 & 1),
            first_negative: SIGN + pick(format.specials() == Specials::Fnuz, last_zero + 1, 0),
            sign: format.sign_bit() as u32,
        })
    }
}

/// [`Adder`] for codes of `BYTES`.
#[derive(Clone, Copy)]
struct AdderTo<const BYTES: usize>(Adder);

impl<const BYTES: usize> Rounder for AdderTo<BYTES> {
    #[inline(always)]
    fn round<const CLAMP: bool>(self, bits: u32, _: u32) -> Rounded {
        let (Self(this), size) = (self, bits & !SIGN);
        let held = if CLAMP { min(size, this.largest) } else { size };
        let addend = max(held & INFINITY, this.least_normal).wrapping_add(this.lift);
        let steps = (f32::from_bits(held) + f32::from_bits(addend)).to_bits();
        let magnitude = steps.wrapping_add(addend >> this.cut);
        let magnitude = if BYTES > 1 { magnitude.wrapping_add(this.rebias) } else { magnitude };
        Rounded {
            code: magnitude | pick(bits >= this.first_negative, this.sign, 0),
            is_zero: !less(this.last_zero, size),
            clamped: less(this.last_in_range, size),
        }
    }
}

/// To the nearest even integer of a symmetric range, whose largest value is given.
#[derive(Clone, Copy)]
struct Whole(u32);

impl Rounder for Whole {
    #[inline(always)]
    fn round<const CLAMP: bool>(self, bits: u32, _: u32) -> Rounded {
        let (largest, size) = (self.0 as f32, bits & !SIGN);
        let held = f32::from_bits(min(size, largest.to_bits()) | bits & SIGN);
        Rounded {
            // Adding 1.5 * 2^23 leaves the integer in the low bits, in two's complement.
            code: (held + 12_582_912.0).to_bits() & (2 * self.0 + 1),
            is_zero: !less(0.5f32.to_bits(), size),
            clamped: !less(size, (largest + 0.5).to_bits()),
        }
    }
}

/// To bfloat16, which is the top half once something is added to the bottom one.
#[derive(Clone, Copy)]
pub(super) struct TopHalf<Nudge>(pub Nudge);

#[derive(Clone, Copy)]
pub(super) struct Parity;
#[derive(Clone, Copy)]
struct BySign([u32; 2]);
#[derive(Clone, Copy)]
struct Random;

macro_rules! top_half {
    ($nudge:ty, $random:literal, |$this:pat_param, $bits:pat_param, $drawn:pat_param| $add:expr) => {
        impl Rounder for TopHalf<$nudge> {
            const RANDOM: bool = $random;

            #[inline(always)]
            fn round<const CLAMP: bool>(self, bits: u32, random: u32) -> Rounded {
                let ($this, $bits, $drawn) = (self.0, bits, random);
                let sum = bits.wrapping_add($add);
                Rounded { code: sum >> 16, is_zero: sum & 0x7FFF_0000 == 0, clamped: false }
            }
        }
    };
}

top_half!(Parity, false, |_, bits, _| 0x7FFF + (bits >> 16 & 1));
top_half!(BySign, false, |BySign([plus, minus]), bits, _| pick(less(bits, 0), minus, plus));
top_half!(Random, true, |_, _, random| random);

/// To float32, which holds every source.
#[derive(Clone, Copy)]
pub(super) struct Unchanged;

impl Rounder for Unchanged {
    #[inline(always)]
    fn round<const CLAMP: bool>(self, bits: u32, _: u32) -> Rounded {
        Rounded { code: bits, is_zero: bits & !SIGN == 0, clamped: false }
    }
}

/// In any mode, by a variable shift.
#[derive(Clone, Copy)]
struct Shifter<const RANDOM: bool>(Encoder);

impl<const RANDOM: bool> Rounder for Shifter<RANDOM> {
    const RANDOM: bool = RANDOM;

    #[inline(always)]
    fn round<const CLAMP: bool>(self, bits: u32, random: u32) -> Rounded {
        let (Self(encoder), negative) = (self, less(bits, 0));
        let magnitude = encoder.round::<RANDOM, CLAMP>(bits & !SIGN, negative, random);
        let held = if CLAMP { magnitude.min(encoder.largest_code) } else { magnitude };
        Rounded {
            code: encoder.with_sign(held, negative),
            is_zero: magnitude == 0,
            clamped: held != magnitude,
        }
    }
}

/// The quick loop, from `IN` bytes to `OUT`. Gives up if a magnitude is above `limit`.
#[inline]
fn quickly<const IN: usize, const OUT: usize, const SCALED: bool, R: Rounder>(
    rounder: R,
    limit: u32,
    Tile { len, input, output, random, .. }: Tile<'_>,
    divisors: &[f32],
) -> Option<Losses> {
    let (top, zeros, clamps) = vectorized! {
        let (input, output) = (words::<IN>(input, len), &mut words_mut::<OUT>(output)[..len]);
        let divisors = if SCALED { &divisors[..len] } else { divisors };
        let random = if R::RANDOM { &random[..len] } else { random };
        let (mut top, mut zeros, mut clamps) = (0, 0u32, 0u32);
        for at in 0..len {
            let value = load(input[at]) << (32 - 8 * IN);
            let bits = if SCALED { (f32::from_bits(value) / divisors[at]).to_bits() } else { value };
            let rounded = rounder.round::<SCALED>(bits, if R::RANDOM { random[at].into() } else { 0 });
            output[at] = store(rounded.code);
            top = max(top, bits & !SIGN);
            zeros += u32::from(rounded.is_zero & (value & !SIGN != 0));
            clamps += u32::from(SCALED & rounded.clamped);
        }
        (top, zeros, clamps)
    };
    let losses = Losses { overflowed: clamps.into(), became_zero: zeros.into(), ..NOTHING };
    (top <= limit).then_some(losses)
}

pub(super) const NOTHING: Losses = Losses { overflowed: 0, became_zero: 0, nan: 0, undefined: 0 };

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

/// Casts bfloat16 to `to`, where one loop does it and nothing is out of range.
pub(super) fn from_bfloat16(to: FloatFormat, rounding: Rounding, tile: Tile<'_>) -> Option<Losses> {
    if Format::from(to) == Format::FLOAT32 {
        return quickly::<2, 4, false, _>(Unchanged, INFINITY - 1, tile, &[]);
    }
    let adder = Adder::new(to).filter(|_| rounding == Rounding::NearestEven && to.bits() <= 8)?;
    quickly::<2, 1, false, _>(AdderTo::<1>(adder), adder.last_in_range, tile, &[])
}

/// Casts float32 to `to`, the cast's format. A NaN does not keep its payload.
pub(super) fn from_float32(to: FloatFormat, cast: &Cast, mut tile: Tile<'_>) -> Losses {
    in_range(to, cast.rounding, tile.again()).unwrap_or_else(|| {
        let encoder = Encoder::new(to, cast.rounding, cast.policy());
        specialized!(OUT: usize = width(to.into()), [1, 2, 4] => match cast.rounding {
            Rounding::Stochastic => fully::<OUT, false, true>(encoder, tile, &[], false),
            _ => fully::<OUT, false, false>(encoder, tile, &[], false),
        })
    })
}

fn in_range(to: FloatFormat, rounding: Rounding, mut tile: Tile<'_>) -> Option<Losses> {
    let format = Format::from(to);
    if format == Format::BFLOAT16 {
        const LARGEST: u32 = 0x7F7F_0000;
        let by_sign = || BySign([false, true].map(|minus| (nudge(rounding, minus) >> 48) as u32));
        return match rounding {
            Rounding::NearestEven => quickly::<4, 2, false, _>(TopHalf(Parity), LARGEST, tile, &[]),
            Rounding::Stochastic => quickly::<4, 2, false, _>(TopHalf(Random), LARGEST, tile, &[]),
            _ => quickly::<4, 2, false, _>(TopHalf(by_sign()), LARGEST, tile, &[]),
        };
    }
    if rounding == Rounding::NearestEven {
        if format == Format::FLOAT16
            && let Some(result) = float16::narrow(tile.again())
        {
            return result;
        }
        if let Some(adder) = Adder::new(to) {
            return specialized!(OUT: usize = width(format), [1, 2] => {
                quickly::<4, OUT, false, _>(AdderTo::<OUT>(adder), adder.last_in_range, tile, &[])
            });
        }
    }
    let encoder = to.is_signed().then(|| Encoder::new(to, rounding, Overflow::Clamp))?;
    specialized!(OUT: usize = width(format), [1, 2, 4] => {
        specialized!(RANDOM: bool = rounding == Rounding::Stochastic, [false, true] => {
            quickly::<4, OUT, false, _>(Shifter::<RANDOM>(encoder), encoder.largest, tile, &[])
        })
    })
}

/// Takes values to a scheme's codes.
#[derive(Clone, Copy)]
pub(super) struct Quantizer<'a> {
    scheme: &'a Scheme,
    from: FloatFormat,
    adder: Option<Adder>,
}

impl<'a> Quantizer<'a> {
    pub fn new(scheme: &'a Scheme, from: FloatFormat) -> Self {
        Self { scheme, from, adder: scheme.element.as_float().and_then(Adder::new) }
    }

    /// Each divisor is positive and finite, or NaN.
    pub fn run(&self, mut tile: Tile<'_>, divisors: &[f32]) -> Losses {
        let from = Format::from(self.from);
        if from == Format::FLOAT32 {
            return self.run_float32(tile, divisors);
        }
        if from == Format::BFLOAT16
            && let Some(losses) = self.nearest::<2>(tile.again(), divisors)
        {
            return losses;
        }
        tile.through(4, |tile| widen(self.from, tile), |_, tile| self.run_float32(tile, divisors))
    }

    fn nearest<const IN: usize>(&self, tile: Tile<'_>, divisors: &[f32]) -> Option<Losses> {
        if self.scheme.rounding != Rounding::NearestEven {
            return None;
        }
        match self.scheme.element.as_integer() {
            Some(integer) => {
                quickly::<IN, 1, true, _>(Whole(integer.max() as u32), INFINITY, tile, divisors)
            }
            None => quickly::<IN, 1, true, _>(AdderTo::<1>(self.adder?), INFINITY, tile, divisors),
        }
    }

    fn run_float32(&self, mut tile: Tile<'_>, divisors: &[f32]) -> Losses {
        if let Some(losses) = self.nearest::<4>(tile.again(), divisors) {
            return losses;
        }
        let Scheme { element, rounding, scaling, .. } = *self.scheme;
        let encoder = match element.as_float() {
            Some(float) => Encoder::new(float, rounding, Overflow::Clamp),
            None => Encoder::symmetric(element.bits(), rounding),
        };
        let blank = scaling != Scaling::Supplied;
        specialized!(RANDOM: bool = rounding == Rounding::Stochastic, [false, true] => {
            quickly::<4, 1, true, _>(Shifter::<RANDOM>(encoder), INFINITY - 1, tile.again(), divisors)
                .unwrap_or_else(|| fully::<1, true, RANDOM>(encoder, tile, divisors, blank))
        })
    }
}
