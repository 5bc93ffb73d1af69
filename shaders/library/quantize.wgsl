// Scaled quantization: a block's scale from its largest magnitude, and elements to and from codes.

#import library/arithmetic
#import library/estimate

// These are the parts of a kind of scale, as in `src/spec/scale.rs`.
const NC_STORAGE_F32 = 0u;
const NC_STORAGE_E8M0 = 1u;
const NC_STORAGE_E4M3 = 2u;
const NC_STORAGE_BF16 = 3u;
const NC_STORAGE_F16 = 4u;

const NC_RULE_QUOTIENT = 0u;
const NC_RULE_POWER_OF_TWO = 1u;
const NC_RULE_FLOOR = 2u;
const NC_RULE_CEIL = 3u;
const NC_RULE_EVEN = 4u;
const NC_RULE_RCEIL = 5u;
const NC_RULE_SEARCH = 6u;

// The block's shape is the caller's business.
struct NcScheme {
    element: NcFormat,
    // What a quotient is rounded to. That is the element, unless integers use their whole range:
    // then it is a wider integer, which is moved by the zero point and clamped.
    steps: NcFormat,
    scale_storage: u32,
    scale_rule: u32,
    has_tensor_scale: bool,
    has_zero_points: bool,
    rounding: u32,
}

// An estimated quotient is within 13 ulps. WGSL lets the reciprocal be 2.5 ulps off, which is up to
// 5 of the quotient's, and each later operation adds one. A change of binade may double the sum.
const NC_QUOTIENT_MARGIN = 16u;

fn nc_element_cast(scheme: NcScheme) -> NcCast {
    return NcCast(scheme.steps, scheme.rounding, NC_OVERFLOW_CLAMP);
}

fn nc_has_half_scales(scheme: NcScheme) -> bool {
    return scheme.scale_storage >= NC_STORAGE_BF16;
}

fn nc_half_scale_format(scheme: NcScheme) -> NcFormat {
    if scheme.scale_storage == NC_STORAGE_F16 { return NC_FLOAT16; }
    return NC_BFLOAT16;
}

fn nc_uses_whole_range(scheme: NcScheme) -> bool {
    return scheme.steps.bits != scheme.element.bits;
}

fn nc_signed(code: u32, element: NcFormat) -> i32 {
    return bitcast<i32>(nc_shl(code, 32u - element.bits)) >> ((32u - element.bits) & 31u);
}

// The zero point that a divisor carries in its low byte, or 0 for a scheme that has none.
fn nc_zero_point(divisor: u32, scheme: NcScheme) -> i32 {
    return select(0, nc_signed(divisor, scheme.element), scheme.has_zero_points);
}

// The f32 of a divisor, without any zero point.
fn nc_bare_divisor(divisor: u32, scheme: NcScheme) -> u32 {
    return divisor & ~nc_or_zero(0xFFu, scheme.has_zero_points);
}

// Takes an f32 into a running largest magnitude, which starts at 0. NaN ranks above infinity.
fn nc_amax(amax: u32, bits: u32) -> u32 {
    return max(amax, bits & NC_F32_MAGNITUDE);
}

// An amax from outside, with -0 as 0. Any other negative one ranks above NaN.
fn nc_given_amax(amax: u32) -> u32 {
    return nc_or_zero(amax, amax != NC_F32_SIGN);
}

// NVFP4's outer scale, from the tensor's largest magnitude. It is 1 for other schemes.
fn nc_tensor_scale(amax: u32, scheme: NcScheme) -> u32 {
    if !scheme.has_tensor_scale { return NC_F32_ONE; }
    let range = nc_multiply_finite(NC_FLOAT8_E4M3FN.largest_value, scheme.element.largest_value);
    let scale = select(max(nc_divide(amax, range), nc_power_of_two(-117)), NC_F32_ONE, amax == 0u);
    return select(scale, NC_F32_NAN, amax >= NC_F32_INFINITY);
}

// Whether floats can estimate the quotients of magnitudes up to `amax`: nothing overflows, and a
// flushed subnormal is too small to matter.
fn nc_can_estimate(amax: u32, divisor: u32, element: NcFormat) -> bool {
    let least = nc_power_of_two(max(-102 - element.emin, -125));
    let divisor_fits = divisor - least <= nc_power_of_two(124 - max(element.emax, 0)) - least;
    return divisor_fits & (amax < nc_estimate_limit(divisor));
}

// 2^96 times the divisor, or infinity. No quotient of a smaller magnitude overflows.
fn nc_estimate_limit(divisor: u32) -> u32 {
    return min(divisor + 0x30000000u, NC_F32_INFINITY);
}

fn nc_e4m3_scale(amax: u32, scheme: NcScheme, tensor_scale: u32) -> u32 {
    let how = NcCast(NC_FLOAT8_E4M3FN, NC_NEAREST_EVEN, NC_OVERFLOW_CLAMP);
    let full_range = nc_float_multiply(scheme.element.largest_value, tensor_scale);
    let quotient = min(nc_float_multiply(amax, nc_float_divide(NC_F32_ONE, full_range)), how.format.largest_value);
    let estimate = nc_estimate(quotient, how.format, NC_QUOTIENT_MARGIN, false);
    var code = estimate.code;
    if estimate.doubtful | !nc_can_estimate(amax, full_range, how.format) {
        let exact = nc_divide(amax, nc_multiply_finite(scheme.element.largest_value, tensor_scale));
        code = nc_round(min(exact, how.format.largest_value), false, how, 0u);
    }
    let nan = max(amax, tensor_scale) >= NC_F32_INFINITY;
    return select(select(max(code, 1u), 0x38u, amax == 0u), 0x7Fu, nan);
}

fn nc_e8m0_scale(amax: u32, scheme: NcScheme) -> u32 {
    let element = scheme.element;
    var step = 0u;
    if scheme.scale_rule == NC_RULE_CEIL { step = 0x7FFFFFu; }
    if scheme.scale_rule == NC_RULE_EVEN { step = nc_shl(1u, 22u - element.mantissa_bits); }
    // This carries just when the mantissa is above that of the element's largest value.
    if scheme.scale_rule == NC_RULE_RCEIL { step = 0x7FFFFFu - (element.largest_value & 0x7FFFFFu); }
    let exponent = clamp(i32((amax + step) >> 23u) - element.emax, 0, 254);
    return select(u32(exponent), 0xFFu, amax >= NC_F32_INFINITY);
}

fn nc_half_scale(amax: u32, scheme: NcScheme) -> u32 {
    let format = nc_half_scale_format(scheme);
    // Half a step more than the largest integer is one bit more in its mantissa.
    let half_step = nc_or_zero(nc_shl(1u, 24u - scheme.element.bits), nc_uses_whole_range(scheme));
    let least = nc_power_of_two(max(format.emin - i32(format.mantissa_bits), -126));
    let quotient = clamp(nc_divide(amax, scheme.element.largest_value + half_step), least, format.largest_value);
    let code = nc_round(select(quotient, NC_F32_ONE, amax == 0u), false, NcCast(format, NC_NEAREST_EVEN, NC_OVERFLOW_CLAMP), 0u);
    return select(code, format.positive_nan.x, amax >= NC_F32_INFINITY);
}

// The stored scale and zero point of a block that reaches this far above zero and below it. Both are magnitudes.
fn nc_range_scale(above: u32, below: u32, scheme: NcScheme) -> u32 {
    let is_finite = max(above, below) < NC_F32_INFINITY;
    let scale = nc_half_scale(select(NC_F32_NAN, nc_mean(above, below), is_finite), scheme);
    let quotient = min(nc_divide(below, nc_decode_narrow(scale, nc_half_scale_format(scheme))), scheme.steps.largest_value);
    let steps = nc_round(quotient, false, NcCast(scheme.steps, NC_NEAREST_EVEN, NC_OVERFLOW_CLAMP), 0u);
    let zero_point = min(steps, nc_ones(scheme.element.bits)) - nc_sign_bit(scheme.element);
    return scale | nc_or_zero(zero_point << 16u, is_finite);
}

// A block's scale as it is stored, with a zero point of 0. Only NVFP4 reads `tensor_scale`.
fn nc_block_scale(amax: u32, scheme: NcScheme, tensor_scale: u32) -> u32 {
    if nc_has_half_scales(scheme) { return nc_half_scale(amax, scheme); }
    if scheme.scale_storage == NC_STORAGE_E4M3 { return nc_e4m3_scale(amax, scheme, tensor_scale); }
    if scheme.scale_storage == NC_STORAGE_E8M0 { return nc_e8m0_scale(amax, scheme); }
    // Any quotient under the least normal is raised to it, so subnormals need no care.
    let quotient = nc_divide_parts(nc_split_normal(amax), nc_split_normal(scheme.element.largest_value));
    let rounded = (quotient.significand + 0x3Fu + ((quotient.significand >> 7u) & 1u)) >> 7u;
    var scale = select((u32(quotient.exponent - 1) << 23u) + rounded, 0x800000u, quotient.exponent < 1);
    if scheme.scale_rule == NC_RULE_POWER_OF_TWO { scale = (scale + 0x7FFFFFu) & NC_F32_INFINITY; }
    return select(select(scale, NC_F32_ONE, amax == 0u), NC_F32_NAN, amax >= NC_F32_INFINITY);
}

fn nc_is_nan_scale(scale: u32, scheme: NcScheme) -> bool {
    if nc_has_half_scales(scheme) { return scale == nc_half_scale_format(scheme).positive_nan.x; }
    return scale == select(select(NC_F32_NAN, 0xFFu, scheme.scale_storage == NC_STORAGE_E8M0), 0x7Fu, scheme.scale_storage == NC_STORAGE_E4M3);
}

// The f32 that a block's values are divided by, from its stored scale. A 16-bit scale leaves the
// low byte free, and its zero point travels there.
fn nc_divisor(scale: u32, scheme: NcScheme, tensor_scale: u32) -> u32 {
    if nc_has_half_scales(scheme) {
        return nc_decode_narrow(scale, nc_half_scale_format(scheme)) | nc_or_zero((scale >> 16u) & 0xFFu, scheme.has_zero_points);
    }
    if scheme.scale_storage == NC_STORAGE_E4M3 { return nc_multiply(nc_decode_narrow(scale, NC_FLOAT8_E4M3FN), tensor_scale); }
    if scheme.scale_storage == NC_STORAGE_E8M0 { return nc_decode_narrow(scale, NC_FLOAT8_E8M0FNU); }
    return scale;
}

// An element's code, from its magnitude code and a sign bit that is already in place.
fn nc_element_code(magnitude: u32, sign: u32, element: NcFormat) -> u32 {
    if element.kind == NC_SIGNED { return select(magnitude, 0u - magnitude, sign != 0u) & nc_ones(element.bits); }
    return magnitude | nc_or_zero(sign, (magnitude != 0u) | (element.specials != NC_SPECIALS_FNUZ));
}

// The code that lies this many steps from the zero point, on the side of the f32 sign in `bits`.
fn nc_stored_code(magnitude: u32, bits: u32, zero_point: i32, scheme: NcScheme) -> u32 {
    let code = nc_element_code(magnitude, nc_move_sign(bits, NC_FLOAT32, scheme.element), scheme.element);
    return select(code, (code + bitcast<u32>(zero_point)) & nc_ones(scheme.element.bits), scheme.has_zero_points);
}

// A stored code's distance from the zero point, as a code of `scheme.steps`.
fn nc_steps_code(code: u32, zero_point: i32, scheme: NcScheme) -> u32 {
    return select(code, bitcast<u32>(nc_signed(code, scheme.element) - zero_point), nc_uses_whole_range(scheme));
}

// The largest magnitude code on one side of the zero point.
fn nc_most_steps(negative: bool, zero_point: i32, scheme: NcScheme) -> u32 {
    let more = bitcast<u32>(select(-zero_point, zero_point + 1, negative));
    return scheme.element.largest.x + nc_or_zero(more, nc_uses_whole_range(scheme));
}

// `nc_rank`, for integer elements too.
fn nc_element_rank(code: u32, element: NcFormat) -> u32 {
    if element.kind != NC_SIGNED { return nc_rank(code, element); }
    let magnitude = select(code, 0u - code, (code & nc_sign_bit(element)) != 0u) & nc_ones(element.bits);
    return nc_align(magnitude, element);
}

fn nc_is_usable(divisor: u32) -> bool {
    return divisor - 1u < NC_F32_INFINITY - 1u;
}

// The code of the f32 `bits` over `divisor`. Under a divisor that is not positive and finite it is
// code 0, which a NaN scale decodes to NaN.
fn nc_quantize(bits: u32, whole_divisor: u32, scheme: NcScheme, random: u32) -> NcResult {
    let divisor = nc_bare_divisor(whole_divisor, scheme);
    let zero_point = nc_zero_point(whole_divisor, scheme);
    let magnitude = bits & NC_F32_MAGNITUDE;
    let quotient = select(nc_divide(magnitude, divisor), NC_F32_INFINITY, magnitude == NC_F32_INFINITY);
    let rounded = nc_round(quotient, bits >= NC_F32_SIGN, nc_element_cast(scheme), random);
    let most = nc_most_steps(bits >= NC_F32_SIGN, zero_point, scheme);
    let code = nc_stored_code(min(rounded, most), bits, zero_point, scheme);
    let lost = nc_or_zero(NC_OVERFLOWED, rounded > most) | nc_or_zero(NC_BECAME_ZERO, (rounded == 0u) & (magnitude != 0u));
    let nan = (magnitude > NC_F32_INFINITY) | !nc_is_usable(divisor);
    let nan_code = nc_or_zero(scheme.element.positive_nan.x | nc_stored_code(0u, 0u, zero_point, scheme), nc_is_usable(divisor));
    return NcResult(select(code, nan_code, nan), select(lost, NC_WAS_NAN, nan));
}

// An f32 product, and what was lost in it.
struct NcProduct {
    bits: u32,
    // It is infinite, from finite factors.
    overflowed: bool,
    vanished: bool,
}

fn nc_product(stored: u32, whole_divisor: u32, scheme: NcScheme) -> NcProduct {
    let element = scheme.steps;
    let code = nc_steps_code(stored, nc_zero_point(whole_divisor, scheme), scheme);
    let divisor = nc_bare_divisor(whole_divisor, scheme);
    let value = nc_value(nc_element_rank(code, element), element);
    let bits = nc_multiply(value | nc_move_sign(code, element, NC_FLOAT32), divisor);
    let magnitude = bits & NC_F32_MAGNITUDE;
    let overflowed = (magnitude == NC_F32_INFINITY) & (nc_amax(value, divisor) < NC_F32_INFINITY);
    return NcProduct(bits, overflowed, (magnitude == 0u) & (value != 0u));
}

// The code in `to` of an element times `divisor`. A finite product that is too large gives the largest value.
fn nc_dequantize_narrow(code: u32, divisor: u32, scheme: NcScheme, to: NcFormat) -> NcResult {
    let product = nc_product(code, divisor, scheme);
    let bits = select(product.bits, (product.bits & NC_F32_SIGN) | 0x7F7FFFFFu, product.overflowed);
    let result = nc_convert_narrow(bits, NC_FLOAT32, NcCast(to, NC_NEAREST_EVEN, NC_OVERFLOW_SATURATE), 0u);
    let lost = nc_or_zero(NC_OVERFLOWED, product.overflowed) | nc_or_zero(NC_BECAME_ZERO, product.vanished);
    return NcResult(result.code, result.lost | lost);
}
