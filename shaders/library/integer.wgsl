// Casts from a narrow float to an integer of at most 32 bits, in one word.

#import library/cast

fn nc_convert_to_integer(code: u32, source: NcFormat, how: NcCast, random: u32) -> NcResult {
    let to = how.format;
    let rank = nc_rank(code, source);
    let magnitude = nc_finite_value(rank, source);
    let negative = (code & nc_sign_bit(source)) != 0u;
    let limit = select(to.largest.x, nc_or_zero(to.largest.x + 1u, to.kind == NC_SIGNED), negative);

    // The magnitude is its significand times 2^(exponent - 150).
    let exponent = max(magnitude >> 23u, 1u);
    var significand = magnitude + 0x800000u - (exponent << 23u);
    let fraction_bits = 150u - min(exponent, 150u);
    let cut = min(fraction_bits, 31u);
    let below = nc_shr(significand, cut);
    var increment = nc_increment(how.rounding, negative, below & 1u, random);
    if how.rounding == NC_STOCHASTIC {
        significand = nc_shr(significand, min(fraction_bits - cut, 31u));
        increment = select(increment, nc_increment(NC_NEAREST_EVEN, negative, below & 1u, 0u), below >= limit);
    }
    let rounded = nc_shr(significand + nc_shr(increment, 31u - cut), cut);
    let low_word = nc_or_zero(nc_shl(rounded, max(exponent, 150u) - 150u), exponent < 182u);

    let nan = nc_is_special(rank, source, false);
    let infinite = nc_is_infinite(rank, source);
    let beyond = ((magnitude >= nc_power_of_two(32)) | (low_word > limit) | infinite) & !nan;
    let saturates = (how.overflow == NC_OVERFLOW_SATURATE) | (how.overflow == NC_OVERFLOW_CLAMP);
    let held = select(low_word, limit, beyond & saturates);
    let result = select(held, 0u - held, negative) & nc_shr(0xFFFFFFFFu, 32u - to.bits);
    let undefined = nc_is_special(rank, source, !saturates) | (beyond & (how.overflow == NC_OVERFLOW_ERROR));
    let lost = nc_or_zero(NC_OVERFLOWED, beyond) | nc_or_zero(NC_WAS_NAN, nan) | nc_or_zero(NC_UNDEFINED, undefined)
        | nc_or_zero(NC_BECAME_ZERO, !beyond & !nan & (magnitude != 0u) & (rounded == 0u));
    return NcResult(nc_or_zero(result, !undefined), lost);
}
