// These functions quantize and dequantize ordinary blocks. They give the exact functions' bits at a
// fifth of the cost.
//
// A float operation estimates each quotient or product. That gives the right code unless it falls
// within a margin of a rounding boundary, and then a few integer operations settle it. A block is
// ordinary if no float in this can overflow, or be a subnormal that matters.

#import library/quantize

// What a caller knows beforehand. Each one that is true saves instructions.
struct NcHints {
    // Every divisor is a power of two.
    divides_by_powers: bool,
    // Every quotient is also short enough for its estimate to be exact.
    estimates_are_exact: bool,
    // No quotient rounds past the element's largest value.
    never_clamps: bool,
    // This one costs instructions: the flag NC_OVERFLOWED is wanted.
    counts: bool,
}

// What the elements of one block share.
struct NcBlock {
    scale: u32,
    tensor_scale: u32,
    zero_point: i32,
    // These two are right only in an ordinary block.
    divisor: u32,
    reciprocal: u32,
    is_ordinary: bool,
}

// The block with this stored scale, in which no magnitude is over `amax`.
fn nc_block(scale: u32, scheme: NcScheme, tensor_scale: u32, amax: u32) -> NcBlock {
    var divisor = scale;
    if scheme.scale_storage == NC_STORAGE_E8M0 {
        // A block of zeros has a subnormal scale, and gives the same codes under any other.
        divisor = select(scale << 23u, NC_F32_ONE, (amax | scale) == 0u);
    } else if scheme.scale_storage == NC_STORAGE_E4M3 {
        let inner = nc_finite_value(nc_rank(scale, NC_FLOAT8_E4M3FN), NC_FLOAT8_E4M3FN);
        let least = nc_power_of_two(-117);
        let is_normal = (scale - 1u < 0x7Eu) & (tensor_scale - least < nc_power_of_two(118) - least);
        divisor = nc_or_zero(nc_multiply_normal(inner, tensor_scale), is_normal);
    } else if nc_has_half_scales(scheme) {
        divisor = nc_decode_narrow(scale, nc_half_scale_format(scheme));
    }
    let reciprocal = nc_float_divide(NC_F32_ONE, divisor);
    return NcBlock(scale, tensor_scale, nc_zero_point(scale >> 16u, scheme), divisor, reciprocal, nc_can_estimate(amax, divisor, scheme.steps));
}

// Whether x / d, rounded to f32, is above `boundary`, or at it unless `strictly`. All three are
// normal f32s, the boundary has at most 9 significant bits, and the quotient is near it.
//
// The rounded quotient is above b just when x > (b + h) * d, where h is half an ulp of b, and at
// least b just when x > (b - h) * d. So x - b * d is compared with h * d or its negative. In units
// of the last bit of b * d, h * d is d's significand over 2^16, and the difference is small enough
// to be computed modulo 2^32.
fn nc_quotient_passes(x: u32, d: u32, boundary: u32, strictly: bool) -> bool {
    let d_significand = nc_split_normal(d).significand;
    let product = (nc_split_normal(boundary).significand >> 15u) * d_significand;
    // This puts x in the product's units: 135 is f32's bias, plus the boundary's 8 bits of fraction.
    let shift = (x >> 23u) - (boundary >> 23u) + (135u - (d >> 23u));
    let difference = bitcast<i32>(nc_shl(nc_split_normal(x).significand, shift) - product);
    let half_ulp = i32(d_significand >> 16u);
    // The ulp just under a power of two is half as large.
    let under = ~select(half_ulp, half_ulp >> 1u, (boundary & 0x7FFFFFu) == 0u);
    return difference > select(under, half_ulp, strictly);
}

struct NcFastCode {
    // A code without its sign.
    code: u32,
    lost: u32,
    // `nc_quantize` must do this element. To nearest, that never happens.
    doubtful: bool,
}

// `nc_quantize`, for the magnitude of a value in an ordinary block.
fn nc_quantize_fast(magnitude: u32, negative: bool, block: NcBlock, scheme: NcScheme, hints: NcHints, random: u32) -> NcFastCode {
    let format = scheme.steps;
    let rounding = scheme.rounding;
    let cut = 23u - format.mantissa_bits;
    let to_nearest = rounding <= NC_NEAREST_AWAY;
    // Dividing by a power of two is the same as moving the format's range, which costs nothing.
    let moved = nc_or_zero(block.divisor - NC_F32_ONE, hints.divides_by_powers);
    let quotient = select(nc_float_multiply(magnitude, block.reciprocal), magnitude, hints.divides_by_powers);
    let lowest = nc_power_of_two(format.emin) + moved;

    // A quotient is held to the largest value. Where overflow must show, or that value is itself a
    // boundary, it is held instead to a quarter of a step past the next code, and clamped later.
    let clamps_later = !hints.never_clamps && rounding != NC_STOCHASTIC && (hints.counts || !to_nearest) && !nc_uses_whole_range(scheme);
    let past_largest = nc_normal_value(nc_align(format.largest.x + 1u, format) + nc_shl(1u, cut - 2u), format);
    let ceiling = select(format.largest_value, past_largest, clamps_later) + moved;
    let fixed = nc_fix(select(min(quotient, ceiling), quotient, hints.never_clamps), lowest, format);

    // Zero lies on a boundary of the directed modes, and is too common to doubt.
    let margin = nc_or_zero(NC_QUOTIENT_MARGIN, !hints.estimates_are_exact && (to_nearest | (magnitude != 0u)));
    let estimate = nc_round_fixed(fixed, lowest, negative, nc_element_cast(scheme), random, margin, hints.estimates_are_exact);
    var code = estimate.code;
    var doubtful = false;
    if rounding == NC_STOCHASTIC {
        // Its boundaries have too many bits to settle here, but no data favours them.
        doubtful = estimate.doubtful | (hints.counts & (quotient + NC_QUOTIENT_MARGIN > ceiling));
    } else if estimate.doubtful {
        // The estimate is the code above the boundary, so the answer is that one or the one before.
        let outward = nc_rounds_outward(rounding, negative);
        let under_code = select(nc_or_zero(nc_shl(1u, cut), outward), nc_shl(1u, cut - 1u), to_nearest);
        let fixed_boundary = lowest + nc_shl(code, cut) - under_code;
        let boundary = nc_float_drop_leading_bit(fixed_boundary - 0x800000u, lowest);
        let strictly = outward | ((rounding == NC_NEAREST_EVEN) & ((code & 1u) == 1u));
        var passes = magnitude >= boundary + u32(strictly);
        if !hints.divides_by_powers { passes = nc_quotient_passes(magnitude, block.divisor, boundary, strictly); }
        doubtful = !to_nearest & (fixed_boundary == lowest);
        code -= u32(!passes & !doubtful);
    }
    let clamps = clamps_later || nc_uses_whole_range(scheme);
    let most = nc_most_steps(negative, block.zero_point, scheme);
    let lost = nc_or_zero(NC_OVERFLOWED, clamps & (code > most)) | nc_or_zero(NC_BECAME_ZERO, (code == 0u) & (magnitude != 0u));
    return NcFastCode(select(code, min(code, most), clamps), lost, doubtful);
}

// The f32 magnitude of an element's code, which must be finite.
fn nc_element_magnitude(code: u32, element: NcFormat) -> u32 {
    if element.kind != NC_SIGNED { return nc_finite_value(nc_rank(code, element), element); }
    return nc_float_magnitude(nc_signed(code, element));
}

// Whether `nc_special_carries` serves this element.
fn nc_specials_carry(element: NcFormat) -> bool {
    return (element.bits == 8u) & (element.specials != NC_SPECIALS_FNUZ);
}

// In each byte of the result, the top bit is set if that code's magnitude is above the largest.
fn nc_special_carries(word: u32, element: NcFormat) -> u32 {
    return (word & 0x7F7F7F7Fu) + (~element.largest.x & 0x7Fu) * 0x01010101u;
}

// Whether each product of `divisor` and an element under 2^(top + 2) is zero, or a normal f32 that
// does not overflow `to`.
fn nc_products_are_ordinary(divisor: u32, top: i32, element: NcFormat, to: NcFormat) -> bool {
    let least = max(-125 - element.emin + i32(element.mantissa_bits), -125);
    let most = min(to.emax + 1, 125) - top - 2;
    let in_range = (most > least) & (divisor - nc_power_of_two(least) < nc_power_of_two(most) - nc_power_of_two(least));
    return to.narrow & (to.specials != NC_SPECIALS_FNU) & in_range;
}

// How far from the true product an estimate may be, in ulps. It is 0 where products are exact.
fn nc_product_margin(divisor: u32, scheme: NcScheme, to: NcFormat, hints: NcHints) -> u32 {
    // A scale that was once 16 bits wide gives exact products. Unless it is tiny, they stay exact.
    let least = max(to.emin - 8 - scheme.steps.emin + i32(scheme.steps.mantissa_bits), -126);
    let is_short = ((divisor & 0xFFu) == 0u) & ((to.emin == -126) | (divisor >= nc_power_of_two(least)));
    let is_power = (divisor & 0x7FFFFFu) == 0u;
    // An estimated product is within 6 ulps.
    return nc_or_zero(8u, !hints.divides_by_powers & (scheme.has_tensor_scale | !(is_short | is_power)));
}

// The code in `to`, without its sign, of an element's magnitude times an ordinary block's divisor.
fn nc_dequantize_fast(value: u32, divisor: u32, margin: u32, scheme: NcScheme, to: NcFormat, hints: NcHints) -> u32 {
    let how = NcCast(to, NC_NEAREST_EVEN, NC_OVERFLOW_SATURATE);
    let product = nc_float_multiply(value, divisor);
    if hints.divides_by_powers && to.emin == -126 && to.mantissa_bits >= scheme.steps.mantissa_bits {
        return nc_shr(product, 23u - to.mantissa_bits);
    }
    let is_exact = hints.divides_by_powers || nc_has_half_scales(scheme);
    // With more mantissa bits than this, too many estimates would be in doubt.
    if to.mantissa_bits > 10u {
        return nc_round(select(nc_multiply_normal(value, divisor), product, is_exact), false, how, 0u);
    }
    let estimate = nc_estimate(product, to, margin, !scheme.has_tensor_scale);
    var code = estimate.code;
    if estimate.doubtful { code = nc_round(select(nc_multiply_normal(value, divisor), product, is_exact), false, how, 0u); }
    return code;
}
