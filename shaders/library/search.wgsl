// NVFP4's scale search. `docs/schemes.md` defines the error, which is a sum of squares of small integers.

#import library/quantize

// Sixteen f32s, or their positions.
alias NcSixteen = array<vec4<u32>, 4>;

// An f32's magnitude over the tensor's scale, in the grid of this exponent field.
fn nc_search_position(bits: u32, tensor_scale: u32, field: u32) -> u32 {
    let quotient = nc_divide(bits & NC_F32_MAGNITUDE, tensor_scale);
    let shift = clamp(i32(133u + field) - i32(quotient >> 23u), 0, 31);
    return min(nc_shr(nc_split_normal(quotient).significand, u32(shift)), 16383u);
}

// The summed squares of the distances to the nearest of 0, 1, 2, 3, 4, 6, 8 and 12 times `half_step`.
// Folding the line about a point halves the levels that are left to try.
fn nc_search_error4(positions: vec4<u32>, half_step: i32) -> i32 {
    let at = vec4<i32>(positions);
    let to_1_or_3 = abs(abs(at - 2 * half_step) - half_step);
    let to_6_or_8 = abs(abs(at - 7 * half_step) - half_step);
    let nearest = min(min(to_1_or_3, abs(to_1_or_3 - half_step)), min(to_6_or_8, abs(at - 12 * half_step)));
    return dot(nearest, nearest);
}

// The best stored scale for a block of NVFP4, given the one from `nc_block_scale`.
fn nc_search_scale(values: NcSixteen, plain: u32, tensor_scale: u32) -> u32 {
    if plain == 0x7Fu { return plain; }
    let least = max(plain, 3u) - 2u;
    let field = max(least >> 3u, 1u);
    var at = values;
    // The loop rotates its array, as indexing one by a variable can move it from registers to memory.
    for (var nth = 0u; nth < 4u; nth++) {
        let four = vec4(
            nc_search_position(at[0].x, tensor_scale, field),
            nc_search_position(at[0].y, tensor_scale, field),
            nc_search_position(at[0].z, tensor_scale, field),
            nc_search_position(at[0].w, tensor_scale, field),
        );
        at = array(at[1], at[2], at[3], four);
    }
    var best = vec2(plain, 0xFFFFFFFFu);
    for (var code = least; code <= min(plain + 6u, 0x7Eu); code++) {
        // Above the least candidate's binade, each code is worth two of its last places.
        let places = i32(code - 8u * (field - 1u));
        let half_step = 64 * (places + max(places - 16, 0));
        let error = nc_search_error4(at[0], half_step) + nc_search_error4(at[1], half_step)
            + nc_search_error4(at[2], half_step) + nc_search_error4(at[3], half_step);
        // The plain code wins a tie.
        let rank = 2u * u32(error) + u32(code != plain);
        if rank < best.y { best = vec2(code, rank); }
    }
    return best.x;
}
