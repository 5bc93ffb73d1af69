//! The fallback loop: any real format to any other, an element at a time, through a 64-bit
//! significand. It takes the pairs, modes and values that no vectorized loop does.

use super::losses::{Encoded, NO_LOSSES, TileLosses};
use super::rounding::{SpecialCodes, increment, keeps_infinity};
use super::simd::specialized;
use super::tiles::{Tile, width};
use crate::spec::{Cast, FloatFormat, Format, IntegerFormat, Kind, Overflow, Rounding, Specials};

#[derive(Clone, Copy, PartialEq)]
enum Class {
    Finite,
    Infinite,
    /// A NaN remembers its code.
    Nan(u64),
    /// A byte that is no bool.
    Invalid,
}

/// A value of any real format.
#[derive(Clone, Copy)]
pub(super) struct Unpacked {
    class: Class,
    negative: bool,
    /// Its top bit is set, unless it is zero.
    significand: u64,
    /// The top bit is worth 2^`exponent`.
    exponent: i32,
}

impl Unpacked {
    /// ±`whole` × 2^`scale`.
    #[inline(always)]
    fn new(negative: bool, whole: u64, scale: i32) -> Self {
        let zeros = whole.leading_zeros();
        let exponent = if whole == 0 { -4096 } else { scale + 63 - zeros as i32 };
        Self { class: Class::Finite, negative, significand: whole.wrapping_shl(zeros), exponent }
    }

    pub fn beyond_any_range(negative: bool) -> Self {
        Self::new(negative, 1, 4096)
    }

    #[inline(always)]
    pub fn of_float(format: FloatFormat, code: u64) -> Self {
        let (magnitude, mantissa_bits) = (code & format.magnitude_mask(), format.mantissa_bits());
        let negative = code & format.sign_bit() != 0;
        if format.is_nan(code) {
            let class = Class::Nan(code & format.all_ones());
            return Self { class, ..Self::new(negative && magnitude != 0, 1, 0) };
        }
        // `above` counts the binades over the lowest. e8m0's lowest has a leading bit too.
        let (field, signed) = (magnitude >> mantissa_bits, format.is_signed());
        let above = field.saturating_sub(signed.into());
        let whole = magnitude - (above << mantissa_bits) + u64::from(!signed);
        let class = if magnitude > format.largest_code() { Class::Infinite } else { Class::Finite };
        Self { class, ..Self::new(negative, whole, format.least_exponent() + above as i32) }
    }

    #[inline(always)]
    fn of_integer(format: IntegerFormat, code: u64) -> Self {
        let sign = u64::from(format.is_signed()) << (format.bits() - 1);
        let (value, negative) = ((code ^ sign).wrapping_sub(sign), code & sign != 0);
        Self::new(negative, if negative { value.wrapping_neg() } else { value }, 0)
    }

    /// The magnitude in units of 2^`unit`, which is at least its own last place: the whole part,
    /// and a fraction whose last bit is set if any lower one is.
    #[inline(always)]
    fn split(self, unit: i32) -> (u64, u64) {
        let cut = (unit + 63 - self.exponent).min(127) as u32;
        let fixed = u128::from(self.significand) << 64;
        let sticky = self.significand != 0 && cut > 64 + self.significand.trailing_zeros();
        ((fixed >> cut >> 64) as u64, (fixed >> cut) as u64 | u64::from(sticky))
    }
}

/// Rounds numbers by a cast.
struct Rounder {
    rounding: Rounding,
    increments: [u64; 2],
    policy: Overflow,
}

impl Rounder {
    /// From the end of the range on, stochastic rounding goes to nearest even.
    #[inline(always)]
    fn goes_up(
        &self,
        number: Unpacked,
        fraction: u64,
        odd: bool,
        random: u16,
        at_end: bool,
    ) -> bool {
        if at_end && self.rounding == Rounding::Stochastic {
            return fraction > (1 << 63) - u64::from(odd);
        }
        let parity = u64::from(odd & (self.rounding == Rounding::NearestEven));
        let increment =
            self.increments[usize::from(number.negative)] + parity + (u64::from(random) << 48);
        fraction.overflowing_add(increment).1
    }

    fn overflow(&self, code: u64) -> Encoded<u64> {
        let undefined = self.policy == Overflow::Error;
        let code = if undefined { 0 } else { code };
        Encoded { code, overflowed: true, undefined, ..Encoded::default() }
    }

    #[inline(always)]
    fn to_float(&self, format: FloatFormat, number: Unpacked, random: u16) -> Encoded<u64> {
        let Unpacked { class, negative, significand, exponent } = number;
        let (mantissa_bits, signed) = (format.mantissa_bits(), format.is_signed());
        let binade = exponent.clamp(format.emin(), format.emin().max(format.emax() + 1));
        let (whole, fraction) = Unpacked { exponent: exponent.min(binade), ..number }
            .split(binade - mantissa_bits as i32);
        let below = (((binade - format.emin()) as u64) << mantissa_bits) + whole;
        // e8m0 has no zero, so its codes start a step later, and it sends every tie up.
        let (below, fraction) = match (signed, below) {
            (true, _) => (below, fraction),
            (false, 0) => (0, 0),
            (false, _) => (below - 1, fraction),
        };
        let odd = below % 2 == 1 || !signed;
        let up = self.goes_up(number, fraction, odd, random, below >= format.largest_code());
        let magnitude = below + u64::from(up);
        let fits = magnitude <= format.largest_code() && (signed || !negative || significand == 0);
        if class == Class::Finite && fits {
            let keeps_sign = negative & (magnitude != 0 || format.specials() != Specials::Fnuz);
            let code = magnitude | (format.sign_bit() * u64::from(keeps_sign));
            let became_zero = signed & (magnitude == 0) & (significand != 0);
            return Encoded { code, became_zero, ..Encoded::default() };
        }
        let special = SpecialCodes::new(format, self.rounding, self.policy, negative);
        match class {
            Class::Finite => self.overflow(special.overflow),
            Class::Infinite if keeps_infinity(format, self.policy) => {
                Encoded { code: special.infinity, ..Encoded::default() }
            }
            Class::Infinite => self.overflow(special.infinity),
            _ => Encoded { code: special.nan, undefined: !format.has_nan(), ..Encoded::default() },
        }
    }

    #[inline(always)]
    fn to_integer(&self, format: IntegerFormat, number: Unpacked, random: u16) -> Encoded<u64> {
        let Unpacked { class, negative, significand, exponent } = number;
        let limit = if negative { format.min() } else { format.max() };
        let size = if exponent > 63 {
            significand.unbounded_shl(exponent as u32 - 63)
        } else {
            let (whole, fraction) = number.split(0);
            let at_end = whole >= limit.unsigned_abs() as u64;
            whole + u64::from(self.goes_up(number, fraction, whole % 2 == 1, random, at_end))
        };
        let mask = u64::MAX >> (64 - format.bits());
        let code = if negative { size.wrapping_neg() } else { size } & mask;
        let saturates = matches!(self.policy, Overflow::Saturate | Overflow::Clamp);
        match class {
            Class::Finite if exponent < 64 && size <= limit.unsigned_abs() as u64 => Encoded {
                code,
                became_zero: (size == 0) & (significand != 0),
                ..Encoded::default()
            },
            Class::Finite | Class::Infinite if saturates => self.overflow(limit as u64 & mask),
            Class::Finite => self.overflow(code),
            _ => Encoded {
                overflowed: class == Class::Infinite,
                undefined: true,
                ..Encoded::default()
            },
        }
    }
}

/// Converts a tile of `from` by `cast`.
pub(super) fn convert(from: Format, cast: &Cast, tile: Tile<'_>) -> TileLosses {
    let keeps_payload = cast.keeps_payload(from);
    let payload_shift = keeps_payload.then(|| cast.format.bits() - from.bits());
    match from.0 {
        Kind::Float(float) | Kind::Complex(float) => {
            each(cast, payload_shift, tile, |_, code| Unpacked::of_float(float, code))
        }
        Kind::Integer(integer) => {
            each(cast, None, tile, |_, code| Unpacked::of_integer(integer, code))
        }
        Kind::Bool => each(cast, None, tile, |_, code| {
            let class = if code > 1 { Class::Invalid } else { Class::Finite };
            Unpacked { class, ..Unpacked::new(false, code, 0) }
        }),
    }
}

/// Writes, by `cast`, the number that `number` makes of each element's place and code.
pub(super) fn encode_each(
    cast: &Cast,
    tile: Tile<'_>,
    number: impl FnMut(usize, u64) -> Unpacked,
) -> TileLosses {
    each(cast, None, tile, number)
}

/// A NaN keeps its code, moved by `payload_shift`, if that is given.
fn each(
    cast: &Cast,
    payload_shift: Option<u32>,
    Tile { len, input, output, random, spare, .. }: Tile<'_>,
    mut number: impl FnMut(usize, u64) -> Unpacked,
) -> TileLosses {
    let (rounding, to) = (cast.rounding, cast.format);
    let increments = [increment(rounding, false), increment(rounding, true)];
    let rounder = Rounder { rounding, increments, policy: cast.policy() };
    let codes = super::scratch::take::<[u8; 8]>(spare, len).0;
    specialized!(IN: usize = input.len() / len, [1, 2, 4, 8] => {
        for (code, word) in codes.iter_mut().zip(input.as_chunks::<IN>().0) {
            *code = [0; 8];
            code[..IN].copy_from_slice(word);
        }
    });
    let mut losses = NO_LOSSES;
    for (at, code) in codes.iter_mut().enumerate() {
        let number = number(at, u64::from_le_bytes(*code));
        let random = random.get(at).copied().unwrap_or(0);
        let encoded = match (to.0, number.class, payload_shift) {
            (_, Class::Invalid, _) => Encoded { undefined: true, ..Encoded::default() },
            (_, Class::Nan(code), Some(shift)) => {
                Encoded { code: code << shift, ..Encoded::default() }
            }
            (Kind::Float(float) | Kind::Complex(float), ..) => {
                rounder.to_float(float, number, random)
            }
            (Kind::Integer(integer), ..) => rounder.to_integer(integer, number, random),
            (Kind::Bool, ..) => {
                Encoded { code: (number.significand != 0).into(), ..Encoded::default() }
            }
        };
        losses =
            losses + Encoded { nan: matches!(number.class, Class::Nan(_)), ..encoded }.losses();
        *code = encoded.code.to_le_bytes();
    }
    specialized!(OUT: usize = width(to), [1, 2, 4, 8] => {
        for (word, code) in output.as_chunks_mut::<OUT>().0.iter_mut().zip(codes) {
            word.copy_from_slice(&code[..OUT]);
        }
    });
    losses
}
