//! Scaled quantization, in plain f32 arithmetic around exact casts.

use super::cast::{Outcome, encode};
use super::exact::Exact;
use crate::spec::{
    Cast, CodeRange, Format, MxRule, Overflow, Rounding, ScaleRecipe, ScaleRule, ScaleStorage,
    Scheme,
};

pub(super) fn to_f32(format: Format, code: u64) -> f32 {
    f32::from_bits(encode(Cast::to(Format::FLOAT32), Exact::decode(format, code), 0).code as u32)
}

/// The exact value of an f32 result, any NaN being positive.
fn exact(value: f32) -> Exact {
    match value.is_nan() {
        true => Exact::Nan { negative: false },
        false => Exact::decode(Format::FLOAT32, value.to_bits().into()),
    }
}

fn power_of_two(exponent: i32) -> f64 {
    Exact::Finite { negative: false, significand: 1, exponent }.to_f64()
}

/// The larger magnitude, where NaN is larger than any.
pub(super) fn larger(amax: f32, value: f32) -> f32 {
    if amax.is_nan() || value.is_nan() { f32::NAN } else { amax.max(value.abs()) }
}

fn is_usable(amax: f32) -> bool {
    amax.is_finite() && amax >= 0.0
}

/// NVFP4's outer scale, from the tensor's largest magnitude.
pub(super) fn tensor_scale(scheme: Scheme, amax: f32) -> f32 {
    match amax {
        0.0 => 1.0,
        _ if is_usable(amax) => (amax / (448.0 * scheme.largest())).max(power_of_two(-117) as f32),
        _ => f32::NAN,
    }
}

/// What is stored for a block of these values.
pub(super) fn block_scale(scheme: Scheme, values: &[f32], tensor_scale: f32) -> u64 {
    let amax = values.iter().copied().fold(0.0, larger);
    let plain = scale_code(scheme, amax, tensor_scale);
    if !is_usable(amax) || tensor_scale.is_nan() {
        plain
    } else if scheme.has_zero_points() {
        with_zero_point(scheme, values)
    } else if scheme.search {
        searched(plain, values, tensor_scale)
    } else {
        plain
    }
}

/// The scale that fits the codes to the range of some finite values, and the zero point above it.
fn with_zero_point(scheme: Scheme, values: &[f32]) -> u64 {
    let [above, below] =
        [1.0, -1.0].map(|sign| values.iter().fold(0.0, |most: f32, x| most.max(sign * x)));
    let half_width = ((f64::from(above) + f64::from(below)) / 2.0) as f32;
    let scale = scale_code(scheme, half_width, 1.0);
    let steps = (below / divisor(scheme, scale, 1.0)).round_ties_even();
    let zero_point = (steps - scheme.largest() - 1.0).min(scheme.largest()) as i16;
    scale | u64::from(zero_point as u16) << 16
}

/// The best of NVFP4's scale codes around `plain`. Ties go to `plain`, and then to the least.
fn searched(plain: u64, values: &[f32], tensor_scale: f32) -> u64 {
    let candidates = plain.saturating_sub(2).max(1)..=(plain + 6).min(0x7E);
    let value = |code| f64::from(to_f32(Format::FLOAT8_E4M3FN, code));
    // Everything is counted in 128ths of the last place of the least candidate.
    let grid = power_of_two((*candidates.start() as i32 >> 3).max(1) - 17);
    let error = |code| -> i64 {
        let squared = |x: &f32| {
            let position = (f64::from(x.abs() / tensor_scale) / grid).min(16383.0) as i64;
            let levels = [0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0];
            levels
                .map(|level| (position - (level * value(code) / grid) as i64).pow(2))
                .into_iter()
                .min()
        };
        values.iter().filter_map(squared).sum()
    };
    candidates.clone().min_by_key(|&code| (error(code), code != plain)).unwrap_or(plain)
}

/// The zero point that is stored with a scale, or 0. Only as many of its bits count as a code has.
pub(super) fn zero_point(scheme: Scheme, scale_code: u64) -> i64 {
    let code = (scale_code >> 16) & ((1 << scheme.element.bits()) - 1);
    if scheme.has_zero_points() { to_f32(scheme.element, code) as i64 } else { 0 }
}

/// The stored scale that follows from a largest magnitude alone.
pub(super) fn scale_code(scheme: Scheme, amax: f32, tensor_scale: f32) -> u64 {
    let ScaleRecipe { storage, rule, .. } = scheme.recipe();
    let (least, most) = match storage {
        ScaleStorage::Float32 | ScaleStorage::E8m0 | ScaleStorage::Bfloat16 => {
            (f32::MIN_POSITIVE, f32::MAX)
        }
        ScaleStorage::Float16 => (power_of_two(-24) as f32, 65504.0),
        ScaleStorage::E4m3 => (1.0 / 512.0, 448.0),
    };
    // The tensor's scale is 1 where there is none, and then changes nothing.
    let quotient = (amax / (scheme.reach() * tensor_scale)).clamp(least, most);
    let scale = match rule {
        _ if !is_usable(amax) || tensor_scale.is_nan() => f32::NAN,
        ScaleRule::Exponent(rule) => return mx_exponent(scheme, rule, amax.abs()),
        _ if amax == 0.0 => 1.0,
        ScaleRule::Quotient | ScaleRule::Search => quotient,
        ScaleRule::PowerOfTwo => {
            let up = Cast::to(Format::FLOAT8_E8M0FNU).rounding(Rounding::TowardPositive);
            to_f32(up.format, encode(up, exact(quotient), 0).code)
        }
    };
    encode(Cast::to(storage.format()), exact(scale), 0).code
}

fn mx_exponent(scheme: Scheme, rule: MxRule, amax: f32) -> u64 {
    let element = scheme.element.as_float().expect("checked: MX elements are floats");
    let after_adding = |step: u32| ((amax.to_bits() + step) >> 23) as i32 - element.emax();
    let largest = f64::from(scheme.largest());
    let exponent = match rule {
        MxRule::Floor => after_adding(0),
        MxRule::Ceil => after_adding(0x7F_FFFF),
        MxRule::Even => after_adding(1 << (22 - element.mantissa_bits())),
        MxRule::Rceil => {
            let limits =
                std::iter::successors(Some(largest * power_of_two(-127)), |l| Some(l * 2.0));
            limits.take_while(|&limit| f64::from(amax) > limit).count() as i32
        }
    };
    exponent.clamp(0, 254) as u64
}

/// What a block's codes are multiplied by.
pub(crate) fn divisor(scheme: Scheme, scale_code: u64, tensor_scale: f32) -> f32 {
    let code = if scheme.has_zero_points() { scale_code & 0xFFFF } else { scale_code };
    let scale = to_f32(scheme.recipe().storage.format(), code);
    if scheme.has_tensor_scale() { scale * tensor_scale } else { scale }
}

/// In quantizing, a divisor that is not positive and finite counts as NaN.
pub(super) fn usable(divisor: f32) -> f32 {
    if divisor.is_finite() && divisor > 0.0 { divisor } else { f32::NAN }
}

/// One element's code, under a [`usable`] divisor. `supplied` says that the caller gave the scale itself.
pub(super) fn quantize(
    scheme: Scheme,
    x: f32,
    divisor: f32,
    zero_point: i64,
    supplied: bool,
    random: u16,
) -> Outcome {
    if divisor.is_nan() && !supplied {
        return Outcome { nan: true, ..Outcome::default() };
    }
    let quotient = x / divisor;
    let mut cast = scheme.element_cast();
    if scheme.recipe().range != CodeRange::Symmetric {
        let steps = encode(Cast { format: Format::INT16, ..cast }, exact(quotient), random);
        let wanted = i64::from(steps.code as i16) + if divisor.is_nan() { 0 } else { zero_point };
        let held = wanted.clamp(-1 - scheme.largest() as i64, scheme.largest() as i64);
        return Outcome {
            code: held as u64 & ((1 << scheme.element.bits()) - 1),
            overflowed: held != wanted,
            became_zero: steps.became_zero || (x != 0.0 && quotient == 0.0),
            undefined: false,
            ..steps
        };
    }
    if cast.rounding == Rounding::Stochastic && quotient.abs() > scheme.largest() {
        cast.rounding = Rounding::NearestEven;
    }
    let mut outcome = Outcome { undefined: false, ..encode(cast, exact(quotient), random) };
    // Integer elements are symmetric, so their most negative code is not used.
    if to_f32(scheme.element, outcome.code) < -scheme.largest() {
        outcome = Outcome { code: outcome.code + 1, overflowed: true, ..outcome };
    }
    Outcome { became_zero: outcome.became_zero || (x != 0.0 && quotient == 0.0), ..outcome }
}

pub(super) fn dequantize(
    scheme: Scheme,
    code: u64,
    divisor: f32,
    zero_point: i64,
    to: Format,
) -> Outcome {
    let element = to_f32(scheme.element, code) - zero_point as f32;
    let product = element * divisor;
    let value = if product.is_infinite() && element.is_finite() && divisor.is_finite() {
        Exact::Finite { negative: product < 0.0, significand: 1, exponent: 4096 }
    } else {
        exact(product)
    };
    let outcome = encode(Cast::to(to).overflow(Overflow::Saturate), value, 0);
    Outcome { became_zero: outcome.became_zero || (element != 0.0 && product == 0.0), ..outcome }
}
