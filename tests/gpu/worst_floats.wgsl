// Stands in for shaders/floats.wgsl. It flushes subnormals, gives nonsense for infinity and NaN,
// moves every inexact sum and product an ulp, and every quotient three. DIRECTION is 0 for up, 1 for
// down, and 2 to choose by the operands. EXCESS multiplies the errors.

fn flushed(bits: u32) -> u32 {
    return select(bits, 0u, bits < 0x800000u);
}

fn operand(bits: u32) -> f32 {
    return bitcast<f32>(flushed(bits));
}

fn spoiled(value: f32, ulps: u32, a: u32, b: u32) -> u32 {
    let bits = bitcast<u32>(value);
    let hash = (a * 0x9E3779B1u) ^ (b * 0x85EBCA6Bu);
    let down = select(DIRECTION == 1u, hash > 0x7FFFFFFFu, DIRECTION == 2u);
    let moved = select(bits + ulps * EXCESS, bits - min(bits, ulps * EXCESS), down);
    return select(flushed(moved), hash, max(max(a, b), bits) >= 0x7F800000u);
}

// The exponent of the lowest bit that is set, plus 150.
fn lowest_bit(bits: u32) -> u32 {
    return (bits >> 23u) + firstTrailingBit(bits | 0x800000u);
}

fn nc_float_add(a: u32, b: u32) -> u32 {
    let sum = operand(a) + operand(b);
    let exact = min(a, b) < 0x800000u || min(lowest_bit(a), lowest_bit(b)) >= bitcast<u32>(sum) >> 23u;
    // Either neighbour of the true sum is allowed, and neither lies under the larger operand.
    return max(spoiled(sum, u32(!exact), a, b), flushed(max(a, b)));
}

fn nc_float_drop_leading_bit(a: u32, b: u32) -> u32 {
    return min(spoiled(operand(a), 0u, a, b), spoiled(abs(2.0 * operand(a) - operand(b)), u32(a > b + 0x800000u), a, b));
}

fn nc_float_multiply(a: u32, b: u32) -> u32 {
    let exact = firstTrailingBit(a | 0x800000u) + firstTrailingBit(b | 0x800000u) >= 24u
        || (a & 0x7FFFFFu) == 0u || (b & 0x7FFFFFu) == 0u || min(a, b) < 0x800000u;
    return spoiled(operand(a) * operand(b), u32(!exact), a, b);
}

fn nc_float_divide(a: u32, b: u32) -> u32 {
    return spoiled(operand(a) / operand(b), 3u, a, b);
}

fn nc_float_magnitude(integer: i32) -> u32 {
    return bitcast<u32>(abs(f32(integer)));
}

fn nc_float_truncate(a: u32) -> u32 {
    return u32(operand(a));
}
