// Dequantizing to a format that f32 does not hold.

#import library/quantize
#import library/wide

// `nc_dequantize_narrow`, to any format.
fn nc_dequantize_any(code: u32, divisor: u32, scheme: NcScheme, to: NcFormat) -> NcWideResult {
    let product = nc_product(code, divisor, scheme);
    var number = nc_wide_decode(vec2(product.bits, 0u), NC_FLOAT32);
    if product.overflowed {
        number.infinite = false;
        number.exponent = 4096;
    }
    let result = nc_wide_encode(number, NcCast(to, NC_NEAREST_EVEN, NC_OVERFLOW_SATURATE), 0u);
    return NcWideResult(result.code, result.lost | nc_or_zero(NC_BECAME_ZERO, product.vanished));
}
