//! Conversions of one code of at most 8 bits, behind the scalar types.

use super::value::Number;
use crate::cpu::{decode_scalar, encode_scalar};
use crate::spec::{Cast, FloatFormat, Overflow, Result};

const SIGN: u32 = 1 << 31;

/// OCP's convention: overflow gives infinity where there is one, and else the largest value.
#[inline]
const fn policy(float: FloatFormat) -> Overflow {
    if float.has_infinity() { Overflow::Ieee } else { Overflow::Saturate }
}

/// The nearest code, ties to even, under [`policy`].
///
/// The kernels' encoder is built for SIMD and for every mode. On one value it takes three times as
/// long as this, which leaves the rounding to a float addition.
#[inline(always)]
pub(super) const fn encode(float: FloatFormat, value: f32) -> u8 {
    if !float.is_signed() {
        return encode_scalar(float, policy(float), value.to_bits()) as u8;
    }
    let (cut, least) = (23 - float.mantissa_bits(), (float.smallest_normal() as f32).to_bits());
    // The next power of two rounds to the code of infinity.
    let limit = if float.has_infinity() { (2 << float.emax()) as f64 } else { float.largest() };
    // Integer comparisons and no branch, so that a caller's loop can be vectorized.
    let (bits, limit) = (value.to_bits() & !SIGN, (limit as f32).to_bits());
    let size = if bits < limit { bits } else { limit };
    let binade = if size > least { size } else { least } & f32::INFINITY.to_bits();
    // The last bit of `anchor` is worth one step of the format, so the sum counts steps.
    let anchor = binade + (cut << 23);
    let steps = (f32::from_bits(size) + f32::from_bits(anchor)).to_bits() - anchor;
    let magnitude = steps + ((binade - least) >> cut);
    let negative = value.is_sign_negative() && (magnitude != 0 || float.has_negative_zero());
    let code = magnitude as u8 | if negative { float.sign_bit() as u8 } else { 0 };
    let nan = match (float.nan_code(false), float.nan_code(true)) {
        (Some(plus), Some(minus)) => (if value.is_sign_negative() { minus } else { plus }) as u8,
        _ => 0,
    };
    if value.is_nan() { nan } else { code }
}

/// The value of each byte.
pub(super) const fn values(float: FloatFormat) -> [f32; 256] {
    let (mut table, mut byte) = ([0.0; 256], 0);
    while byte < 256 {
        table[byte] = f32::from_bits(decode_scalar(float, byte as u32 & float.all_ones() as u32));
        byte += 1;
    }
    table
}

/// `value` cut to an f32 whose last bit is set if anything was cut. Rounding that to a much
/// narrower format gives what rounding `value` does.
#[inline]
pub(super) const fn round_to_odd(value: f64) -> f32 {
    let size = value.abs();
    let nearest = size as f32;
    let cut = nearest.to_bits() - (nearest as f64 > size) as u32;
    let odd = cut | (nearest as f64 != size) as u32;
    f32::from_bits(odd & !SIGN | (value.is_sign_negative() as u32) << 31)
}

/// The code nearest to the number in `text`.
#[inline]
pub(super) fn parse(float: FloatFormat, text: &str, from_f64: impl Fn(f64) -> u8) -> Result<u8> {
    // The nearest f64 settles it, unless that is itself a tie, which has only a few bits.
    if let Ok(value) = text.parse::<f64>() {
        let (inner, outer) = (value.abs().next_down().max(0.0), value.abs().next_up());
        let is_no_tie = || from_f64(inner.copysign(value)) == from_f64(outer.copysign(value));
        if value.to_bits() << 20 != 0 || (value.is_finite() && is_no_tie()) {
            return Ok(from_f64(value));
        }
    }
    let cast = Cast::to(float.into()).overflow(policy(float));
    Ok(cast.encode(text.parse::<Number>()?)?.0.bits() as u8)
}
