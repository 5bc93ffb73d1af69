// Casts between narrow floats, which are those that f32 holds. Bits of a code above its format's width are ignored.

#import library/floats
#import library/format

fn nc_sign_bit(format: NcFormat) -> u32 {
    return nc_or_zero(nc_shl(1u, format.bits - 1u), format.specials != NC_SPECIALS_FNU);
}

fn nc_magnitude_mask(format: NcFormat) -> u32 {
    return nc_ones(format.bits - u32(format.specials != NC_SPECIALS_FNU));
}

// The sign bit of a code of `source`, where a code of `to` has it.
fn nc_move_sign(code: u32, source: NcFormat, to: NcFormat) -> u32 {
    let moved = select(nc_shl(code, to.bits - source.bits), nc_shr(code, source.bits - to.bits), source.bits > to.bits);
    return moved & nc_or_zero(nc_sign_bit(to), source.specials != NC_SPECIALS_FNU);
}

// A magnitude code, shifted so that its mantissa lies where f32's does.
fn nc_align(magnitude: u32, format: NcFormat) -> u32 {
    return nc_shl(magnitude, 23u - format.mantissa_bits);
}

// An integer that orders codes by magnitude, with infinity and then NaN above all numbers.
fn nc_rank(code: u32, format: NcFormat) -> u32 {
    let rank = nc_align(code & nc_magnitude_mask(format), format);
    if format.specials == NC_SPECIALS_FNUZ {
        return select(rank, NC_F32_MAGNITUDE, (rank == 0u) & ((code & nc_sign_bit(format)) != 0u));
    }
    return rank;
}

// The least rank that is not a number.
fn nc_first_special(format: NcFormat) -> u32 {
    if format.specials == NC_SPECIALS_FNUZ { return NC_F32_MAGNITUDE; }
    return nc_align(format.largest.x + 1u, format);
}

// Whether a rank is NaN or, if asked, infinity.
fn nc_is_special(rank: u32, format: NcFormat, or_infinite: bool) -> bool {
    let skip = u32((format.specials == NC_SPECIALS_IEEE) & !or_infinite);
    return (format.specials != NC_SPECIALS_NONE) & (rank >= nc_first_special(format) + skip);
}

fn nc_is_infinite(rank: u32, format: NcFormat) -> bool {
    return (format.specials == NC_SPECIALS_IEEE) & (rank == nc_first_special(format));
}

// The f32 for the rank of a normal number. That of a subnormal comes out just under the normals.
fn nc_normal_value(rank: u32, format: NcFormat) -> u32 {
    return rank + nc_power_of_two(format.emin) - 0x800000u;
}

// The f32 for the rank of a number.
fn nc_finite_value(rank: u32, format: NcFormat) -> u32 {
    if format.specials == NC_SPECIALS_FNU { return max(rank, 0x400000u); }
    if format.emin == -126 { return rank; }
    // A subnormal was read as if it had a leading bit. Taking that away is exact.
    let normal = nc_normal_value(rank, format);
    let value = nc_float_drop_leading_bit(normal, nc_power_of_two(format.emin));
    // Near the top of f32's range, the doubling in there would overflow.
    return select(value, normal, (format.emax >= 126) & (rank >= 0x800000u));
}

// The f32 magnitude for any rank.
fn nc_value(rank: u32, format: NcFormat) -> u32 {
    let value = select(nc_finite_value(rank, format), NC_F32_INFINITY, nc_is_infinite(rank, format));
    return select(value, NC_F32_NAN, nc_is_special(rank, format, false));
}

// Whether an f32 magnitude rounds past the largest value, to nearest or toward zero.
fn nc_overflows(magnitude: u32, format: NcFormat, rounding: u32) -> bool {
    let past_largest = nc_shl(1u, select(22u, 23u, rounding == NC_TOWARD_ZERO) - format.mantissa_bits);
    let boundary = nc_finite_value(nc_align(format.largest.x, format) + past_largest, format);
    return magnitude >= boundary + u32(rounding == NC_NEAREST_EVEN && (format.largest.x & 1u) == 0u);
}

// `nc_round` at random, to a format of at most 7 mantissa bits whose subnormals lie well inside
// f32's range. It builds the code with 16 bits of fraction, which needs no variable shift: the part
// of the magnitude up to the least normal is scaled to an integer, and the rest is in its bits.
fn nc_round_at_random(magnitude: u32, format: NcFormat, random: u32) -> u32 {
    let lowest = nc_power_of_two(format.emin);
    let to_fixed = nc_power_of_two(16 + i32(format.mantissa_bits) - format.emin);
    let subnormal_part = nc_float_truncate(nc_float_multiply(min(magnitude, lowest), to_fixed));
    let normal_part = nc_shr(max(magnitude, lowest) - lowest, 7u - format.mantissa_bits);
    // Past the largest value, rounding is to nearest even.
    let overflows = nc_overflows(magnitude, format, NC_NEAREST_EVEN);
    return min((subnormal_part + normal_part + random) >> 16u, format.largest.x) + u32(overflows);
}

// Rounds an f32 magnitude to a magnitude code. Any code above the largest stands for overflow.
fn nc_round(magnitude: u32, negative: bool, how: NcCast, random: u32) -> u32 {
    let format = how.format;
    if how.rounding == NC_STOCHASTIC && format.mantissa_bits <= 7u && format.emin > -100 && format.emax < 100 {
        return nc_round_at_random(magnitude, format, random);
    }
    // `bits` is the code, followed by `cut` bits of fraction. Subnormals and carries need no more.
    var bits = magnitude;
    var cut = 23u - format.mantissa_bits;
    var tie_goes_up = 0u;
    if format.specials == NC_SPECIALS_FNU {
        bits = min(magnitude, 2u * max(magnitude, 0x400000u) - 0x800000u);
        tie_goes_up = 1u;
    } else if format.emin > -126 {
        let lowest = u32(format.emin + 127);
        let exponent = clamp(magnitude >> 23u, 1u, lowest);
        bits = magnitude + 0x800000u - (exponent << 23u);
        cut += lowest - exponent;
        if how.rounding == NC_STOCHASTIC {
            bits = nc_shr(bits, min(cut - min(cut, 31u), 31u));
        }
        cut = min(cut, 31u);
    }
    if format.mantissa_bits == 23u && format.emin == -126 { return bits; }
    let parity = (nc_shr(bits, cut) & 1u) | tie_goes_up;
    if how.rounding == NC_NEAREST_EVEN && format.emin <= -126 {
        // With a fixed cut this is one addition: 0x7FFF plus the parity, for bfloat16.
        return nc_shr(bits + nc_ones(cut - 1u) + parity, cut);
    }
    var increment = nc_increment(how.rounding, negative, parity, random);
    if how.rounding == NC_STOCHASTIC {
        let nearest = nc_increment(NC_NEAREST_EVEN, negative, 1u & (format.largest.x | tie_goes_up), 0u);
        increment = select(increment, nearest, magnitude > format.largest_value);
    }
    return nc_shr(bits + nc_shr(increment, 31u - cut), cut);
}

// Applies the sign, the overflow policy and the special values to a rounded magnitude.
// `limited` is that magnitude, held to what `nc_limit` gives.
fn nc_finish(code: u32, source: NcFormat, how: NcCast, limited: u32, too_large: bool) -> NcResult {
    let to = how.format;
    let rank = nc_rank(code, source);
    let zero = (rank == 0u) & (source.specials != NC_SPECIALS_FNU);
    let nan = nc_is_special(rank, source, false);
    // The one NaN of an fnuz format has no sign.
    let signless = nan & (source.specials == NC_SPECIALS_FNUZ);
    let negative = ((code & nc_sign_bit(source)) != 0u) & !signless;
    let infinite = nc_is_infinite(rank, source);
    let overflow = too_large & !nc_is_special(rank, source, true);
    let stray = (to.specials == NC_SPECIALS_FNU) & negative & !zero & !nan;

    let overflow_fate = nc_fate_of_overflow(how, negative);
    let infinity_fate = nc_fate_of_infinity(how);
    var magnitude = limited;
    // An infinity above the target's range has already been limited like any overflow.
    let limited_alike = (source.emax >= to.emax) & (infinity_fate == overflow_fate);
    if infinity_fate <= NC_TO_INFINITY {
        magnitude = select(magnitude, to.largest.x + infinity_fate, infinite & !limited_alike);
    }
    let gives_nan = nc_is_special(rank, source, infinity_fate == NC_TO_NAN)
        | (overflow & (overflow_fate == NC_TO_NAN)) | stray;
    let nothing = (overflow & (overflow_fate == NC_TO_NOTHING)) | (infinite & (infinity_fate == NC_TO_NOTHING))
        | (stray & (how.overflow == NC_OVERFLOW_ERROR));

    var sign = nc_or_zero(nc_move_sign(code, source, to), !signless);
    if to.specials == NC_SPECIALS_FNUZ { sign = nc_or_zero(sign, magnitude != 0u); }
    var result: u32;
    if to.negative_nan.x == (to.positive_nan.x | nc_sign_bit(to)) {
        result = select(magnitude, to.positive_nan.x, gives_nan) | sign;
    } else {
        result = select(magnitude | sign, select(to.positive_nan.x, to.negative_nan.x, negative), gives_nan);
    }

    let overflowed = overflow | stray | (infinite & (infinity_fate != NC_TO_INFINITY));
    let vanished = (limited == 0u) & !zero & !nan & (to.specials != NC_SPECIALS_FNU);
    let undefined = nothing | (nan & (to.specials == NC_SPECIALS_NONE));
    let lost = nc_or_zero(NC_OVERFLOWED, overflowed) | nc_or_zero(NC_BECAME_ZERO, vanished & !infinite)
        | nc_or_zero(NC_WAS_NAN, nan) | nc_or_zero(NC_UNDEFINED, undefined);
    return NcResult(nc_or_zero(result, !nothing), lost);
}

// The magnitude code that an overflow is held to.
fn nc_limit(how: NcCast, negative: bool) -> u32 {
    return how.format.largest.x + u32(nc_fate_of_overflow(how, negative) == NC_TO_INFINITY);
}

// Converts a code of `source`. A NaN becomes the target's NaN, without its payload.
// `random` holds 16 bits from `nc_random`, and only stochastic rounding reads it.
fn nc_convert_narrow(code: u32, source: NcFormat, how: NcCast, random: u32) -> NcResult {
    let negative = (code & nc_sign_bit(source)) != 0u;
    let rounded = nc_round(nc_finite_value(nc_rank(code, source), source), negative, how, random);
    // Where nothing can overflow, say so: the compiler cannot tell.
    let fits = source.largest_value <= how.format.largest_value;
    let limited = select(min(rounded, nc_limit(how, negative)), rounded, fits & (source.emax < how.format.emax));
    return nc_finish(code, source, how, limited, !fits & (rounded > how.format.largest.x));
}

// The f32 for a code, which is always exact.
fn nc_decode_narrow(code: u32, format: NcFormat) -> u32 {
    if format.emin == -126 && format.specials == NC_SPECIALS_IEEE && format.emax == 127 {
        return nc_shl(code, 32u - format.bits);
    }
    return nc_convert_narrow(code, format, NcCast(NC_FLOAT32, NC_TOWARD_ZERO, NC_OVERFLOW_IEEE), 0u).code;
}

// For a cast that keeps a NaN's payload. `same` is the code itself, as the target holds it, which
// is the result for all but a clamped infinity.
fn nc_keep_payload(result: NcWideResult, same: vec2<u32>, how: NcCast) -> NcWideResult {
    let clamped = (how.overflow == NC_OVERFLOW_CLAMP) & ((result.lost & NC_OVERFLOWED) != 0u);
    return NcWideResult(select(same, result.code, clamped), result.lost);
}
