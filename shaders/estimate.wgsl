// Rounding with one float addition in place of the variable shift.
//
// x + max(x, 2^emin) has, in its bits, the code of x followed by a fixed number of fraction bits,
// for subnormal codes too. The sum is exact for a short x. For any other it is an estimate, which
// gives the right code unless it falls near a rounding boundary.

struct NcEstimate {
    code: u32,
    // The code may be wrong, and exact arithmetic must settle it.
    doubtful: bool,
}

// Rounds a finite f32 magnitude under 2^126 that is within `margin` ulps of the true one.
// A margin of 0 says that it is exact, and short enough to stay so.
fn nc_estimate(magnitude: u32, negative: bool, how: NcCast, random: u32, margin: u32, ties: bool) -> NcEstimate {
    let cut = 23u - how.format.mantissa_bits;
    let lowest = nc_power_of_two(how.format.emin);
    // An integer's magnitude never passes 2^emin.
    let fixed = nc_float_add(magnitude, select(max(magnitude, lowest), lowest, how.format.kind == NC_SIGNED));
    var increment = nc_shr(nc_increment(how.rounding, negative, 0u, random), 31u - cut);
    if how.rounding == NC_NEAREST_EVEN && ties {
        // `lowest` has no mantissa bits, so it changes the parity only where the code has none either.
        increment += nc_shr(fixed ^ nc_flag(lowest, cut == 23u), cut) & 1u;
    }
    let sum = fixed + increment + (margin - lowest);
    return NcEstimate(nc_shr(sum, cut), (sum & nc_ones(cut)) < 2u * margin);
}

// `nc_convert`, for a source whose mantissa and the target's have at most 21 bits together, in a
// mode that ignores what lies far under the smallest code: to nearest, or toward zero.
fn nc_convert_short(code: u32, source: NcFormat, how: NcCast) -> NcResult {
    let to = how.format;
    let rank = nc_rank(code, source);
    var magnitude = nc_finite_value(rank, source);
    if source.emin > -126 && source.emin < to.emin - i32(to.mantissa_bits) - 1 {
        // All the source's subnormals round to zero, so their values need not be right.
        magnitude = nc_normal_value(rank, source);
    }
    let limit = nc_finite_value(nc_align(nc_limit(how, false), to), to);
    let beyond = nc_finite_value(nc_align(to.largest.x + 1u, to), to);
    let limited = nc_estimate(min(magnitude, limit), false, how, 0u, 0u, true).code;
    let rounded = nc_estimate(min(magnitude, beyond), false, how, 0u, 0u, true).code;
    return nc_finish(code, source, how, limited, rounded > to.largest.x);
}
