// Rounding with one float addition in place of the variable shift.
//
// x + max(x, 2^emin) has, in its bits, the code of x followed by a fixed number of fraction bits,
// for subnormal codes too. The sum is exact for a short x. For any other it is an estimate, which
// gives the right code unless it falls near a rounding boundary.

#import library/cast

struct NcEstimate {
    code: u32,
    // The code may be wrong, and exact arithmetic must settle it.
    doubtful: bool,
}

// Rounds `fixed - origin`: a code with a fraction, within `margin` of the true one. Unless `ties`
// are asked for, a tie to even may go either way.
fn nc_round_fixed(fixed: u32, origin: u32, negative: bool, how: NcCast, random: u32, margin: u32, ties: bool) -> NcEstimate {
    let cut = 23u - how.format.mantissa_bits;
    var increment = nc_shr(nc_increment(how.rounding, negative, 0u, random), 31u - cut);
    if how.rounding == NC_NEAREST_EVEN && ties {
        // The origin has no mantissa bits, so it changes the parity only where the code has none either.
        increment += nc_shr(fixed ^ nc_or_zero(origin, cut == 23u), cut) & 1u;
    }
    let sum = fixed + increment + (margin - origin);
    return NcEstimate(nc_shr(sum, cut), (sum & nc_ones(cut)) < 2u * margin);
}

// The sum described above, for a magnitude under 2^126. `lowest` is 2^emin, or that times a
// power-of-two scale to divide by.
fn nc_fix(magnitude: u32, lowest: u32, format: NcFormat) -> u32 {
    // An integer's magnitude never passes 2^emin.
    return nc_float_add(magnitude, select(max(magnitude, lowest), lowest, format.kind == NC_SIGNED));
}

// Rounds to nearest even a magnitude that is zero or normal in f32, and within `margin` ulps of
// the true one. A margin of 0 says that it is exact, and short enough to stay so.
fn nc_estimate(magnitude: u32, format: NcFormat, margin: u32, ties: bool) -> NcEstimate {
    let how = NcCast(format, NC_NEAREST_EVEN, NC_OVERFLOW_CLAMP);
    if format.emin == -126 { return nc_round_fixed(magnitude, 0u, false, how, 0u, margin, ties); }
    let lowest = nc_power_of_two(format.emin);
    return nc_round_fixed(nc_fix(magnitude, lowest, format), lowest, false, how, 0u, margin, ties);
}

// Rounds a rank of `source`, held to the magnitude code `limit`.
fn nc_round_short(rank: u32, source: NcFormat, how: NcCast, limit: u32) -> u32 {
    let to = how.format;
    if source.emin == to.emin {
        // The subnormals line up, so the rank is already a code with a fraction.
        return nc_round_fixed(min(rank, nc_align(limit, to)), 0u, false, how, 0u, 0u, true).code;
    }
    var magnitude = nc_finite_value(rank, source);
    if source.emin > -126 && source.emin < to.emin - i32(to.mantissa_bits) - 1 {
        // All the source's subnormals round to zero, so their values need not be right.
        magnitude = nc_normal_value(rank, source);
    }
    let lowest = nc_power_of_two(to.emin);
    let held = min(magnitude, nc_finite_value(nc_align(limit, to), to));
    return nc_round_fixed(nc_fix(held, lowest, to), lowest, false, how, 0u, 0u, true).code;
}

// `nc_convert_narrow`, for a source whose mantissa and the target's have at most 21 bits together, in a
// mode that ignores what lies far under the smallest code: to nearest, or toward zero.
fn nc_convert_short(code: u32, source: NcFormat, how: NcCast) -> NcResult {
    let rank = nc_rank(code, source);
    let too_large = nc_overflows(nc_finite_value(rank, source), how.format, how.rounding);
    return nc_finish(code, source, how, nc_round_short(rank, source, how, nc_limit(how, false)), too_large);
}
