// IEEE f32 arithmetic in integers: to nearest even, with subnormals.

#import library/floats
#import library/format

// significand * 2^(exponent - 150), with the significand's leading bit at bit 23.
struct NcParts {
    significand: u32,
    exponent: i32,
}

fn nc_split_normal(magnitude: u32) -> NcParts {
    return NcParts((magnitude & 0x7FFFFFu) | 0x800000u, i32(magnitude >> 23u));
}

// Splits a finite magnitude above zero.
fn nc_split(magnitude: u32) -> NcParts {
    let shift = 23u - firstLeadingBit(clamp(magnitude, 1u, 0x800000u));
    let field = max(magnitude >> 23u, 1u);
    return NcParts((nc_shl(magnitude, shift) & 0x7FFFFFu) | 0x800000u, i32(field) - i32(shift));
}

// Rounds a significand whose leading bit is bit 30, and whose last bit stands for all below it.
fn nc_join(significand: u32, exponent: i32) -> u32 {
    let cut = u32(8 - min(exponent, 1));
    let increment = nc_shr(0x3FFFFFFFu + (nc_shr(significand, cut) & 1u), 31u - cut);
    let bits = (u32(clamp(exponent, 1, 255) - 1) << 23u) + nc_shr(significand + increment, cut);
    return nc_or_zero(min(bits, NC_F32_INFINITY), cut < 32u);
}

// a * b for finite magnitudes, where a has at most 8 significant bits.
fn nc_multiply_finite(a: u32, b: u32) -> u32 {
    let x = nc_split(a);
    let y = nc_split(b);
    let product = (x.significand >> 16u) * y.significand;
    let carry = product >> 31u;
    let joined = nc_join(nc_shr(product, carry) | (product & carry), x.exponent + y.exponent - 127 + i32(carry));
    return nc_or_zero(joined, min(a, b) != 0u);
}

// a * b for any f32s, where a has at most 8 significant bits. A NaN is positive.
fn nc_multiply(a: u32, b: u32) -> u32 {
    let x = a & NC_F32_MAGNITUDE;
    let y = b & NC_F32_MAGNITUDE;
    let special = max(x, y) >= NC_F32_INFINITY;
    let nan = (max(x, y) > NC_F32_INFINITY) | (special & (min(x, y) == 0u));
    let magnitude = select(nc_multiply_finite(x, y), NC_F32_INFINITY, special);
    return select(magnitude | ((a ^ b) & NC_F32_SIGN), NC_F32_NAN, nan);
}

// a * b for magnitudes, where a is zero or normal with at most 7 significant bits, b is normal,
// and the product is zero or normal.
fn nc_multiply_normal(a: u32, b: u32) -> u32 {
    let product = (((a >> 17u) & 0x3Fu) | 0x40u) * ((b & 0x7FFFFFu) | 0x800000u);
    // This is the significand with 7 bits of fraction. The second is less just when the product
    // reaches the next binade, and it carries into the exponent.
    let fixed = min(2u * product, product + 0x40000000u);
    let significand = (fixed + 0x3Fu + ((fixed >> 7u) & 1u)) >> 7u;
    let exponents = (a & NC_F32_INFINITY) + ((b & NC_F32_INFINITY) - 0x40000000u);
    return nc_or_zero(exponents + significand, a != 0u);
}

// One step of long division: (quotient, remainder), taking `times` more divisors if they fit.
fn nc_division_step(state: vec2<u32>, divisor: u32, times: u32) -> vec2<u32> {
    return select(state, vec2(state.x + times, state.y - times * divisor), state.y >= times * divisor);
}

// x / y, as `nc_join` takes it.
fn nc_divide_parts(x: NcParts, y: NcParts) -> NcParts {
    let borrow = u32(x.significand < y.significand);
    // The estimate is within 6 of the quotient's significand, so the remainder fits 32 bits.
    let estimate = nc_float_divide(x.significand + 0x3F000000u + (borrow << 23u), y.significand + 0x3F000000u);
    let low = estimate - 0x3F000000u - 8u;
    var state = vec2(low, nc_shl(x.significand, 23u + borrow) - low * y.significand);
    state = nc_division_step(state, y.significand, 8u);
    state = nc_division_step(state, y.significand, 4u);
    state = nc_division_step(state, y.significand, 2u);
    state = nc_division_step(state, y.significand, 1u);
    state = nc_division_step(state + state, y.significand, 1u);
    return NcParts((state.x << 6u) | min(state.y, 1u), x.exponent - y.exponent + 127 - i32(borrow));
}

// a / b for finite magnitudes, where b is not zero.
fn nc_divide(a: u32, b: u32) -> u32 {
    let quotient = nc_divide_parts(nc_split(a), nc_split(b));
    return nc_or_zero(nc_join(quotient.significand, quotient.exponent), a != 0u);
}

// (a + b) / 2 for finite magnitudes, rounded once.
fn nc_mean(a: u32, b: u32) -> u32 {
    let x = nc_split(max(a, b));
    let y = nc_split(min(a, b));
    let shift = min(u32(x.exponent - y.exponent), 31u);
    let smaller = nc_or_zero(y.significand << 6u, min(a, b) != 0u);
    let sum = (x.significand << 6u) + (nc_shr(smaller, shift) | min(smaller & nc_ones(shift), 1u));
    let carry = sum >> 30u;
    return nc_or_zero(nc_join(nc_shl(sum, 1u - carry), x.exponent + i32(carry) - 1), (a | b) != 0u);
}
