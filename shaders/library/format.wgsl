// Formats, casts and results as data. Pass them as constants, and every branch on them folds away.
// Throughout the library, an f32 travels as its bits in a u32.

const NC_FLOAT = 0u;
const NC_SIGNED = 1u;
const NC_UNSIGNED = 2u;
const NC_BOOLEAN = 3u;

const NC_SPECIALS_IEEE = 0u;
const NC_SPECIALS_FN = 1u;
const NC_SPECIALS_FNUZ = 2u;
const NC_SPECIALS_NONE = 3u;
const NC_SPECIALS_FNU = 4u;

// Codes are (low word, high word). A signed integer is described as a float that is all subnormal.
struct NcFormat {
    kind: u32,
    bits: u32,
    mantissa_bits: u32,
    specials: u32,
    emin: i32,
    emax: i32,
    largest: vec2<u32>,
    positive_nan: vec2<u32>,
    negative_nan: vec2<u32>,
    // The largest value, as an f32.
    largest_value: u32,
    // It is a float that f32 holds.
    narrow: bool,
}

// Each named format has a constant, such as NC_FLOAT32.
$NAMED_FORMATS
const NC_NEAREST_EVEN = 0u;
const NC_NEAREST_AWAY = 1u;
const NC_TOWARD_ZERO = 2u;
const NC_TOWARD_POSITIVE = 3u;
const NC_TOWARD_NEGATIVE = 4u;
const NC_STOCHASTIC = 5u;

const NC_OVERFLOW_IEEE = 0u;
const NC_OVERFLOW_NAN = 1u;
const NC_OVERFLOW_SATURATE = 2u;
const NC_OVERFLOW_CLAMP = 3u;
const NC_OVERFLOW_WRAP = 4u;
const NC_OVERFLOW_ERROR = 5u;

struct NcCast {
    format: NcFormat,
    rounding: u32,
    overflow: u32,
}

// What was lost. Each flag has a byte, so that up to 255 results can be summed.
const NC_OVERFLOWED = 0x1u;
const NC_BECAME_ZERO = 0x100u;
const NC_WAS_NAN = 0x10000u;
const NC_UNDEFINED = 0x1000000u;

struct NcResult {
    code: u32,
    lost: u32,
}

struct NcWideResult {
    code: vec2<u32>,
    lost: u32,
}

fn nc_widen(result: NcResult) -> NcWideResult {
    return NcWideResult(vec2(result.code, 0u), result.lost);
}

const NC_F32_SIGN = 0x80000000u;
const NC_F32_MAGNITUDE = 0x7FFFFFFFu;
const NC_F32_ONE = 0x3F800000u;
const NC_F32_INFINITY = 0x7F800000u;
const NC_F32_NAN = 0x7FC00000u;

// A count of 32 or more is undefined on Vulkan. The mask costs nothing, as hardware applies it anyway.
fn nc_shl(value: u32, count: u32) -> u32 {
    return value << (count & 31u);
}

fn nc_shr(value: u32, count: u32) -> u32 {
    return value >> (count & 31u);
}

// `count` ones, for a count from 0 to 31.
fn nc_ones(count: u32) -> u32 {
    return nc_shl(1u, count) - 1u;
}

// 2^exponent, for an exponent from -126 to 127.
fn nc_power_of_two(exponent: i32) -> u32 {
    return u32(exponent + 127) << 23u;
}

// The value if the condition holds, and otherwise 0.
fn nc_or_zero(value: u32, condition: bool) -> u32 {
    return select(0u, value, condition);
}

// The losses of two steps in a row. A NaN counts only if the first step met it.
fn nc_chain(first: u32, second: u32) -> u32 {
    return first | nc_or_zero(second & ~NC_WAS_NAN, first < NC_UNDEFINED);
}

fn nc_rounds_outward(rounding: u32, negative: bool) -> bool {
    return rounding == select(NC_TOWARD_POSITIVE, NC_TOWARD_NEGATIVE, negative);
}

// What to add to a 31-bit fraction, so that it carries just when the magnitude rounds up.
fn nc_increment(rounding: u32, negative: bool, parity: u32, random: u32) -> u32 {
    if rounding == NC_NEAREST_EVEN { return 0x3FFFFFFFu + parity; }
    if rounding == NC_NEAREST_AWAY { return 0x40000000u; }
    if rounding == NC_STOCHASTIC { return random << 15u; }
    return nc_or_zero(0x7FFFFFFFu, nc_rounds_outward(rounding, negative));
}

// What a float beyond the range turns into.
const NC_TO_LARGEST = 0u;
const NC_TO_INFINITY = 1u;
const NC_TO_NAN = 2u;
const NC_TO_NOTHING = 3u;

fn nc_fate_of_overflow(how: NcCast, negative: bool) -> u32 {
    let outward = nc_rounds_outward(how.rounding, negative);
    let inward = (how.rounding == NC_TOWARD_ZERO) | nc_rounds_outward(how.rounding, !negative);
    if how.overflow == NC_OVERFLOW_ERROR { return NC_TO_NOTHING; }
    if how.overflow >= NC_OVERFLOW_SATURATE || how.format.specials == NC_SPECIALS_NONE {
        return NC_TO_LARGEST;
    }
    if how.overflow == NC_OVERFLOW_NAN { return select(NC_TO_NAN, NC_TO_LARGEST, inward); }
    if how.format.specials == NC_SPECIALS_IEEE { return select(NC_TO_INFINITY, NC_TO_LARGEST, inward); }
    return select(NC_TO_LARGEST, NC_TO_NAN, outward);
}

fn nc_fate_of_infinity(how: NcCast) -> u32 {
    if how.overflow == NC_OVERFLOW_CLAMP { return NC_TO_LARGEST; }
    if how.format.specials == NC_SPECIALS_IEEE { return NC_TO_INFINITY; }
    if how.overflow == NC_OVERFLOW_ERROR { return NC_TO_NOTHING; }
    if how.overflow == NC_OVERFLOW_SATURATE || how.format.specials == NC_SPECIALS_NONE {
        return NC_TO_LARGEST;
    }
    return NC_TO_NAN;
}
