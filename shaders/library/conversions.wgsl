// The conversions that users call. Each is right for every format that it compiles with, and takes
// the cheapest method that its formats allow.

#import library/addressing
#import library/dequantize_wide
#import library/integer
#import library/random
#import library/search
#import library/words

// The constant of a format of more than 32 bits has this type, so that it does not compile with a
// function whose codes are one word. Any other format can be wrapped: `NcWideFormat(NC_FLOAT32)`.
struct NcWideFormat {
    format: NcFormat,
}

struct NcWideCast {
    format: NcWideFormat,
    rounding: u32,
    overflow: u32,
}

// Whether a NaN keeps its payload: from a float to itself, and from bfloat16 to float32.
fn nc_keeps_payload(source: NcFormat, to: NcFormat) -> bool {
    let same_range = (source.specials == to.specials) & (source.emin == to.emin) & (source.emax == to.emax);
    let same_nans = nc_wide_equal(source.positive_nan, to.positive_nan) & nc_wide_equal(source.negative_nan, to.negative_nan);
    let same = same_range & same_nans & (source.bits == to.bits) & (source.mantissa_bits == to.mantissa_bits);
    let is_bfloat16 = (source.bits == 16u) & nc_wide_equal(source.negative_nan, NC_BFLOAT16.negative_nan);
    let is_float32 = (to.bits == 32u) & nc_wide_equal(to.negative_nan, NC_FLOAT32.negative_nan);
    let widens_bfloat16 = same_range & (to.emin == -126) & (to.emax == 127) & is_bfloat16 & is_float32;
    return (source.kind == NC_FLOAT) & (to.kind == NC_FLOAT) & (same | widens_bfloat16);
}

// Converts a code of any format, as (low word, high word). Only stochastic rounding reads
// `random`, which holds 16 bits from `nc_random`.
fn nc_convert_wide(code: vec2<u32>, wide_source: NcWideFormat, wide_how: NcWideCast, random: u32) -> NcWideResult {
    let source = wide_source.format;
    let how = NcCast(wide_how.format.format, wide_how.rounding, wide_how.overflow);
    var result: NcWideResult;
    if source.narrow && how.format.narrow {
        result = nc_widen(nc_convert_narrow(code.x, source, how, random));
    } else if source.narrow && (how.format.kind == NC_SIGNED || how.format.kind == NC_UNSIGNED) && how.format.bits <= 32u {
        result = nc_widen(nc_convert_to_integer(code.x, source, how, random));
    } else {
        result = nc_convert_any(code, source, how, random);
    }
    if !nc_keeps_payload(source, how.format) { return result; }
    return nc_keep_payload(result, nc_wide_shl(code & nc_wide_ones(source.bits), how.format.bits - source.bits), how);
}

// Converts a code of at most 32 bits.
fn nc_convert(code: u32, source: NcFormat, how: NcCast, random: u32) -> NcResult {
    let wide_how = NcWideCast(NcWideFormat(how.format), how.rounding, how.overflow);
    let result = nc_convert_wide(vec2(code, 0u), NcWideFormat(source), wide_how, random);
    return NcResult(result.code.x, result.lost);
}

// The code for an f32.
fn nc_encode(bits: u32, how: NcCast, random: u32) -> u32 {
    return nc_convert(bits, NC_FLOAT32, how, random).code;
}

// The f32 for a code, to nearest even where f32 does not hold its value.
fn nc_decode(code: u32, format: NcFormat) -> u32 {
    // A narrow float is exact in any mode, and rounding toward zero takes no instruction.
    let rounding = select(NC_NEAREST_EVEN, NC_TOWARD_ZERO, format.narrow);
    return nc_convert(code, format, NcCast(NC_FLOAT32, rounding, NC_OVERFLOW_IEEE), 0u).code;
}

// The code in `to` of an element times `divisor`. A finite product that is too large gives the
// largest value.
fn nc_dequantize(code: u32, divisor: u32, scheme: NcScheme, to: NcFormat) -> NcResult {
    if to.narrow { return nc_dequantize_narrow(code, divisor, scheme, to); }
    let result = nc_dequantize_any(code, divisor, scheme, to);
    return NcResult(result.code.x, result.lost);
}
