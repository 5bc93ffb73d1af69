// Casts between any formats, float64 and the integers included. Codes are (low word, high word).

#import library/format

const NC_WIDE_ONE = vec2(1u, 0u);

fn nc_wide_add(a: vec2<u32>, b: vec2<u32>) -> vec2<u32> {
    return vec2(a.x + b.x, a.y + b.y + u32(a.x + b.x < a.x));
}

fn nc_wide_negate(a: vec2<u32>) -> vec2<u32> {
    return nc_wide_add(~a, NC_WIDE_ONE);
}

// NVIDIA's driver 580 miscompiles these two comparisons when they are written with a `select`
// between booleans and with `all`. No shader here uses either.
fn nc_wide_greater(a: vec2<u32>, b: vec2<u32>) -> bool {
    return (a.y > b.y) | ((a.y == b.y) & (a.x > b.x));
}

fn nc_wide_equal(a: vec2<u32>, b: vec2<u32>) -> bool {
    return !nc_wide_any(a ^ b);
}

fn nc_wide_any(a: vec2<u32>) -> bool {
    return (a.x | a.y) != 0u;
}

fn nc_wide_if(a: vec2<u32>, keep: bool) -> vec2<u32> {
    return select(vec2(0u), a, keep);
}

// These shifts take any count.
fn nc_wide_shl(a: vec2<u32>, count: u32) -> vec2<u32> {
    let near = vec2(nc_shl(a.x, count), nc_shl(a.y, count) | nc_shr(a.x >> 1u, ~count));
    return select(vec2(0u, nc_or_zero(near.x, count < 64u)), near, count < 32u);
}

fn nc_wide_shr(a: vec2<u32>, count: u32) -> vec2<u32> {
    let near = vec2(nc_shr(a.x, count) | nc_shl(a.y << 1u, ~count), nc_shr(a.y, count));
    return select(vec2(nc_or_zero(near.y, count < 64u), 0u), near, count < 32u);
}

fn nc_wide_ones(count: u32) -> vec2<u32> {
    return ~nc_wide_shl(vec2(0xFFFFFFFFu), count);
}

fn nc_wide_sign_bit(format: NcFormat) -> vec2<u32> {
    let has_sign = (format.kind <= NC_SIGNED) & (format.specials != NC_SPECIALS_FNU);
    return nc_wide_if(nc_wide_shl(NC_WIDE_ONE, format.bits - 1u), has_sign);
}

// An exact value: significand * 2^(exponent - 63), with the leading bit at bit 63 unless it is zero.
struct NcNumber {
    significand: vec2<u32>,
    exponent: i32,
    negative: bool,
    zero: bool,
    infinite: bool,
    nan: bool,
}

fn nc_wide_decode(stored: vec2<u32>, format: NcFormat) -> NcNumber {
    let code = stored & nc_wide_ones(format.bits);
    var negative = nc_wide_any(code & nc_wide_sign_bit(format));
    var whole = select(code, nc_wide_negate(code) & nc_wide_ones(format.bits), negative);
    var exponent = 0;
    var infinite = false;
    var nan = false;
    if format.kind == NC_FLOAT {
        let magnitude = code & ~nc_wide_sign_bit(format);
        let field = nc_wide_shr(magnitude, format.mantissa_bits).x + u32(format.specials == NC_SPECIALS_FNU);
        let leading = nc_wide_if(nc_wide_shl(NC_WIDE_ONE, format.mantissa_bits), field != 0u);
        whole = (magnitude & nc_wide_ones(format.mantissa_bits)) | leading;
        exponent = i32(max(field, 1u)) - 1 + format.emin - i32(format.mantissa_bits);
        infinite = (format.specials == NC_SPECIALS_IEEE) & nc_wide_equal(magnitude, nc_wide_add(format.largest, NC_WIDE_ONE));
        nan = nc_wide_greater(magnitude, format.largest) & !infinite;
        if format.specials == NC_SPECIALS_FNUZ {
            nan = negative & !nc_wide_any(magnitude);
            negative = negative & !nan;
        }
    }
    // The leading bit is found in 31 bits, as drivers have been wrong about a word of all ones.
    let word = select(whole.y, whole.x, whole.y == 0u);
    let top = firstLeadingBit((word >> 1u) | 1u) + u32(word > 1u) + nc_or_zero(32u, whole.y != 0u);
    let zero = !nc_wide_any(whole) & !nan;
    // Where the low word is known to be zero, the compiler drops half of the work that follows.
    let significand = select(nc_wide_shl(whole, 63u - top), vec2(0u, nc_shl(whole.x, 31u - top)), format.bits <= 32u);
    return NcNumber(significand, exponent + i32(top), negative, zero, infinite, nan);
}

// 1 if the significand rounds up when its last `cut` bits go, which may be more than it has.
fn nc_wide_carry(number: NcNumber, cut: u32, rounding: u32, parity: u32, random: u32) -> vec2<u32> {
    let bits = number.significand;
    let fraction = select(nc_wide_shr(bits, cut - 31u).x, nc_shl(bits.x, 31u - cut), cut < 31u) & 0x7FFFFFFFu;
    let sticky = u32((cut > 31u) & nc_wide_any(bits & nc_wide_ones(cut - 31u)));
    return vec2(((fraction | sticky) + nc_increment(rounding, number.negative, parity, random)) >> 31u, 0u);
}

fn nc_wide_to_float(number: NcNumber, how: NcCast, random: u32) -> NcWideResult {
    let to = how.format;
    let is_e8m0 = to.specials == NC_SPECIALS_FNU;
    let exponent = clamp(number.exponent, to.emin, max(to.emax, to.emin));
    let cut = 63u - to.mantissa_bits + u32(max(exponent - number.exponent, 0));
    let field = nc_wide_shl(vec2(u32(exponent - to.emin), 0u), to.mantissa_bits);
    let below = nc_wide_add(field, nc_wide_if(nc_wide_shr(number.significand, cut), !is_e8m0));
    let above_largest = !nc_wide_greater(to.largest, below) & (how.rounding == NC_STOCHASTIC);
    let rounding = select(how.rounding, NC_NEAREST_EVEN, above_largest);
    let carry = nc_wide_carry(number, cut, rounding, (below.x & 1u) | u32(is_e8m0), random);
    let floored = number.zero | (is_e8m0 & (number.exponent < to.emin));
    let rounded = nc_wide_if(nc_wide_add(below, carry), !floored);

    let finite = !number.nan & !number.infinite;
    let too_large = ((number.exponent > exponent) & !number.zero) | nc_wide_greater(rounded, to.largest);
    let stray = is_e8m0 & number.negative & !number.zero & !number.nan;
    let beyond = (finite & too_large) | number.infinite | stray;
    var fate = select(nc_fate_of_overflow(how, number.negative), nc_fate_of_infinity(how), number.infinite);
    fate = select(fate, select(NC_TO_NAN, NC_TO_NOTHING, how.overflow == NC_OVERFLOW_ERROR), stray);

    let magnitude = select(rounded, nc_wide_add(to.largest, vec2(fate & 1u, 0u)), beyond);
    let has_sign = number.negative & (nc_wide_any(magnitude) | (to.specials != NC_SPECIALS_FNUZ));
    var code = magnitude | nc_wide_if(nc_wide_sign_bit(to), has_sign);
    let gives_nan = number.nan | (beyond & (fate == NC_TO_NAN));
    code = select(code, select(to.positive_nan, to.negative_nan, number.negative), gives_nan);
    let undefined = (beyond & (fate == NC_TO_NOTHING)) | (number.nan & (to.specials == NC_SPECIALS_NONE));
    let lost = nc_or_zero(NC_OVERFLOWED, beyond & !(number.infinite & (fate == NC_TO_INFINITY)))
        | nc_or_zero(NC_BECAME_ZERO, finite & !number.zero & !is_e8m0 & !nc_wide_any(magnitude))
        | nc_or_zero(NC_UNDEFINED, undefined);
    return NcWideResult(nc_wide_if(code, !undefined), lost);
}

fn nc_wide_to_integer(number: NcNumber, how: NcCast, random: u32) -> NcWideResult {
    let to = how.format;
    let cut = u32(max(63 - number.exponent, 0));
    let below = nc_wide_shl(nc_wide_shr(number.significand, cut), u32(max(number.exponent - 63, 0)));
    let limit = select(to.largest, nc_wide_sign_bit(to), number.negative);
    let rounding = select(how.rounding, NC_NEAREST_EVEN, !nc_wide_greater(limit, below) & (how.rounding == NC_STOCHASTIC));
    let rounded = nc_wide_add(below, nc_wide_carry(number, cut, rounding, below.x & 1u, random));
    let too_large = ((number.exponent > 63) & !number.zero) | nc_wide_greater(rounded, limit);
    let beyond = (too_large | number.infinite) & !number.nan;
    let saturates = (how.overflow == NC_OVERFLOW_SATURATE) | (how.overflow == NC_OVERFLOW_CLAMP);
    let magnitude = select(rounded, limit, beyond & saturates);
    let code = select(magnitude, nc_wide_negate(magnitude), number.negative) & nc_wide_ones(to.bits);
    let undefined = number.nan | (number.infinite & !saturates) | (beyond & (how.overflow == NC_OVERFLOW_ERROR));
    let lost = nc_or_zero(NC_OVERFLOWED, beyond) | nc_or_zero(NC_UNDEFINED, undefined)
        | nc_or_zero(NC_BECAME_ZERO, !beyond & !number.nan & !number.zero & !nc_wide_any(rounded));
    return NcWideResult(nc_wide_if(code, !undefined), lost);
}

fn nc_wide_encode(number: NcNumber, how: NcCast, random: u32) -> NcWideResult {
    var result = NcWideResult(vec2(u32(!number.zero), 0u), 0u);
    if how.format.kind == NC_FLOAT {
        result = nc_wide_to_float(number, how, random);
    } else if how.format.kind != NC_BOOLEAN {
        result = nc_wide_to_integer(number, how, random);
    }
    return NcWideResult(result.code, result.lost | nc_or_zero(NC_WAS_NAN, number.nan));
}

// `nc_convert_narrow` for any formats. A bool byte other than 0 or 1 has no result.
fn nc_convert_any(code: vec2<u32>, source: NcFormat, how: NcCast, random: u32) -> NcWideResult {
    let result = nc_wide_encode(nc_wide_decode(code, source), how, random);
    let invalid = (source.kind == NC_BOOLEAN) & ((code.x & 0xFFu) > 1u);
    return NcWideResult(nc_wide_if(result.code, !invalid), select(result.lost, NC_UNDEFINED, invalid));
}
