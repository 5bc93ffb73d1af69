// The only floating-point arithmetic in narrowcast.
//
// WGSL lets an adapter round either way, be 2.5 ulp off in a division, flush subnormals, and give
// anything for NaN or infinity. So callers use a result only where it is exact, or as an estimate
// that integers confirm. All operands are positive.

fn nc_float_add(a: u32, b: u32) -> u32 {
    return bitcast<u32>(bitcast<f32>(a) + bitcast<f32>(b));
}

// The lesser of a and 2a - b, which must not be negative. The sign of a zero is not promised.
fn nc_float_drop_leading_bit(a: u32, b: u32) -> u32 {
    return bitcast<u32>(min(bitcast<f32>(a), abs(2.0 * bitcast<f32>(a) - bitcast<f32>(b))));
}

fn nc_float_multiply(a: u32, b: u32) -> u32 {
    return bitcast<u32>(bitcast<f32>(a) * bitcast<f32>(b));
}

fn nc_float_divide(a: u32, b: u32) -> u32 {
    return bitcast<u32>(bitcast<f32>(a) / bitcast<f32>(b));
}

// The magnitude of a small integer, which is exact.
fn nc_float_magnitude(integer: i32) -> u32 {
    return bitcast<u32>(abs(f32(integer)));
}

// The whole part of a float under 2^32.
fn nc_float_truncate(a: u32) -> u32 {
    return u32(bitcast<f32>(a));
}
