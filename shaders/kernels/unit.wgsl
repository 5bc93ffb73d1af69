// What the kernels that work on units share.

// One element's result.
struct Lane {
    code: vec2<u32>,
    lost: u32,
    doubtful: bool,
}

fn widen(result: NcResult) -> NcWideResult {
    return NcWideResult(vec2(result.code, 0u), result.lost);
}

// How many of a unit's elements exist. Only a RAGGED kernel meets a unit that is not whole.
fn unit_length(unit: u32) -> u32 {
    if RAGGED { return min(parameters.elements - unit * UNIT, UNIT); }
    return UNIT;
}

fn unit_exists(unit: u32) -> bool {
    return unit * UNIT < parameters.elements;
}

// Nothing, for an element past the end. Otherwise a code that cannot spill into the padding.
fn if_present(lane: Lane, present: bool) -> Lane {
    let mask = vec2(nc_shr(0xFFFFFFFFu, 32u - min(OUTPUT_BITS, 32u)), 0xFFFFFFFFu);
    return Lane(select(vec2(0u), lane.code & mask, present), nc_flag(lane.lost, present), lane.doubtful & present);
}

// Whether a ragged window reaches word `nth`, with elements of this width.
fn word_exists(nth: u32, bits: u32) -> bool {
    return nth * 32u < parameters.elements * bits;
}

fn tensor_index(index: u32) -> vec2<u32> {
    let low = parameters.first_index.x + index;
    return vec2(low, parameters.first_index.y + u32(low < index));
}

fn random_at(index: u32) -> u32 {
    return nc_random(parameters.key, tensor_index(index));
}

// Summed flags, as a count for each.
fn counts_of(lost: u32) -> vec4<u32> {
    return vec4(lost & 0xFFu, (lost >> 8u) & 0xFFu, (lost >> 16u) & 0xFFu, lost >> 24u);
}

// Reads one input element of at most 32 bits from memory.
fn input_code(index: u32) -> u32 {
    let bit = (index % 32u) * INPUT_BITS;
    let word = (index / 32u) * INPUT_BITS + bit / 32u;
    var code = nc_shr(input_word(word), bit);
    if 32u % INPUT_BITS != 0u && bit % 32u + INPUT_BITS > 32u {
        code |= nc_shl(input_word(word + 1u), 0u - bit);
    }
    return code;
}
