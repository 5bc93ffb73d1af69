// The fast functions as users call them: on the four or eight codes of a word, first code lowest.
//
// Each tests whether its word is ordinary, and otherwise loops over the exact function. So any
// values and any scale give the bits of `nc_quantize` and `nc_dequantize`.

#import library/fast

// Eight f32s.
struct NcEight {
    low: vec4<u32>,
    high: vec4<u32>,
}

// What the words of one block share. A compiler drops the parts that a shader does not use.
struct NcScaler {
    block: NcBlock,
    // Magnitudes under this are quantized the fast way.
    limit: u32,
    products_are_ordinary: bool,
    // The divisor stands in for a subnormal one, and is right for zeros alone.
    suits_only_zeros: bool,
    // For e2m1 elements: what to add to the divisor's bits for those of 1.5 times it.
    to_three_halves: u32,
}

// Prepares the block with this stored scale. Only NVFP4 reads `tensor_scale`.
fn nc_scaler(scale: u32, scheme: NcScheme, tensor_scale: u32) -> NcScaler {
    let block = nc_block(scale, scheme, tensor_scale, 0u);
    let suits_only_zeros = (scheme.scale_storage == NC_STORAGE_E8M0) & (scale == 0u);
    return NcScaler(
        block,
        nc_or_zero(select(nc_estimate_limit(block.divisor), 1u, suits_only_zeros), block.is_ordinary),
        nc_products_are_ordinary(block.divisor, scheme.steps.emax, scheme.steps, NC_FLOAT32),
        suits_only_zeros,
        nc_multiply_normal(0x3FC00000u, block.divisor) - block.divisor,
    );
}

// `nc_amax`, for four f32s.
fn nc_amax4(amax: u32, values: vec4<u32>) -> u32 {
    return nc_amax(nc_amax(nc_amax(nc_amax(amax, values.x), values.y), values.z), values.w);
}

// Four codes in the low bits of a word. No code may have bits above its width.
fn nc_pack4(codes: vec4<u32>, scheme: NcScheme) -> u32 {
    let bits = scheme.element.bits;
    return codes.x | nc_shl(codes.y, bits) | nc_shl(codes.z, 2u * bits) | nc_shl(codes.w, 3u * bits);
}

// The four lowest codes of a word.
fn nc_unpack4(word: u32, scheme: NcScheme) -> vec4<u32> {
    let bits = scheme.element.bits;
    let shifted = vec4(word, nc_shr(word, bits), nc_shr(word, 2u * bits), nc_shr(word, 3u * bits));
    return shifted & vec4(nc_ones(bits));
}

// A scale that is stored as an f32 may be anything, whatever its rule.
fn nc_hints_for_any_values(scheme: NcScheme) -> NcHints {
    return NcHints(scheme.scale_storage == NC_STORAGE_E8M0, false, false, false);
}

// An ordinary f32's code, and 1 if that is in doubt.
fn nc_quantize_ordinary(bits: u32, block: NcBlock, scheme: NcScheme, random: u32) -> vec2<u32> {
    let fast = nc_quantize_fast(bits & NC_F32_MAGNITUDE, bits >= NC_F32_SIGN, block, scheme, nc_hints_for_any_values(scheme), random);
    return vec2(nc_stored_code(fast.code, bits, block.zero_point, scheme), u32(fast.doubtful));
}

// The packed codes of four f32s. Only stochastic rounding reads `random`, from `nc_random4`.
fn nc_quantize4(values: vec4<u32>, scaler: NcScaler, scheme: NcScheme, random: vec2<u32>) -> u32 {
    let randoms = vec4(random.x & 0xFFFFu, random.x >> 16u, random.y & 0xFFFFu, random.y >> 16u);
    if nc_amax4(0u, values) < scaler.limit {
        let x = nc_quantize_ordinary(values.x, scaler.block, scheme, randoms.x);
        let y = nc_quantize_ordinary(values.y, scaler.block, scheme, randoms.y);
        let z = nc_quantize_ordinary(values.z, scaler.block, scheme, randoms.z);
        let w = nc_quantize_ordinary(values.w, scaler.block, scheme, randoms.w);
        if (x.y | y.y | z.y | w.y) == 0u { return nc_pack4(vec4(x.x, y.x, z.x, w.x), scheme); }
    }
    return nc_quantize4_slowly(values, scaler.block, scheme, randoms);
}

// The loop rotates its vectors, as indexing one by a variable can move it from registers to memory.
fn nc_quantize4_slowly(values: vec4<u32>, block: NcBlock, scheme: NcScheme, randoms: vec4<u32>) -> u32 {
    let divisor = nc_divisor(block.scale, scheme, block.tensor_scale);
    var items = values;
    var random = randoms;
    for (var nth = 0u; nth < 4u; nth++) {
        items = vec4(items.yzw, nc_quantize(items.x, divisor, scheme, random.x).code);
        random = random.yzwx;
    }
    return nc_pack4(items, scheme);
}

// The word of eight f32s, for a scheme with codes of 4 bits. `random` is from `nc_random8`.
fn nc_quantize8(values: NcEight, scaler: NcScaler, scheme: NcScheme, random: vec4<u32>) -> u32 {
    return nc_quantize4(values.low, scaler, scheme, random.xy) | (nc_quantize4(values.high, scaler, scheme, random.zw) << 16u);
}

// Whether any of a word's four lowest codes is NaN or infinite.
fn nc_has_special4(word: u32, scheme: NcScheme) -> bool {
    let element = scheme.element;
    if element.specials == NC_SPECIALS_NONE { return false; }
    if nc_specials_carry(element) { return (nc_special_carries(word, element) & 0x80808080u) != 0u; }
    let codes = nc_unpack4(word, scheme);
    let rank = max(max(nc_rank(codes.x, element), nc_rank(codes.y, element)), max(nc_rank(codes.z, element), nc_rank(codes.w, element)));
    return nc_is_special(rank, element, true);
}

// The magnitudes of four finite codes, as f32s.
fn nc_magnitudes4(word: u32, scheme: NcScheme) -> vec4<u32> {
    let codes = nc_unpack4(word, scheme);
    let element = scheme.element;
    return vec4(nc_element_magnitude(codes.x, element), nc_element_magnitude(codes.y, element), nc_element_magnitude(codes.z, element), nc_element_magnitude(codes.w, element));
}

// The signs of four codes, where f32s have them.
fn nc_signs4(word: u32, scheme: NcScheme) -> vec4<u32> {
    let bits = scheme.element.bits;
    let first = 32u - bits;
    let moved = vec4(nc_shl(word, first), nc_shl(word, first - bits), nc_shl(word, first - 2u * bits), nc_shl(word, first - 3u * bits));
    return moved & vec4(NC_F32_SIGN);
}

// The f32s of a word's four lowest codes, with no scale or zero point applied.
fn nc_decode4(word: u32, scheme: NcScheme) -> vec4<u32> {
    if !nc_has_special4(word, scheme) { return nc_magnitudes4(word, scheme) | nc_signs4(word, scheme); }
    var items = nc_unpack4(word, scheme);
    for (var nth = 0u; nth < 4u; nth++) { items = vec4(items.yzw, nc_decode_narrow(items.x, scheme.element)); }
    return items;
}

// The f32s of a word of eight codes of 4 bits, with no scale or zero point applied.
fn nc_decode8(word: u32, scheme: NcScheme) -> NcEight {
    return NcEight(nc_decode4(word, scheme), nc_decode4(word >> 16u, scheme));
}

// The products' magnitudes for four e2m1 codes, from bit `first` of a word.
//
// Each is zero or a power of two, times the divisor or 1.5 times it. So the block's one rounding
// serves them all, and what is left is exact. All eight codes are taken apart at once.
fn nc_e2m1_products4(word: u32, first: u32, scaler: NcScaler) -> vec4<u32> {
    // This marks 1.5, 3 and 6. Without the mark, codes 0, 1, 2, 4 and 6 are 0, 1, 2, 4 and 8 halves.
    let marks = word & ((word >> 1u) | (word >> 2u)) & 0x11111111u;
    let halves = (word & 0x77777777u) - marks + (word & (word >> 1u) & 0x22222222u);
    let even = nc_shr(halves & 0x0F0F0F0Fu, first);
    let odd = nc_shr((halves >> 4u) & 0x0F0F0F0Fu, first);
    let powers = vec4<i32>(vec4(even, odd, even >> 8u, odd >> 8u) & vec4(0xFFu));
    let marked = vec4(extractBits(marks, first, 1u), extractBits(marks, first + 4u, 1u), extractBits(marks, first + 8u, 1u), extractBits(marks, first + 12u, 1u));
    // The mask changes nothing, and lets a compiler use its 24-bit multiplier.
    let factors = marked * (scaler.to_three_halves & 0xFFFFFFu) + (scaler.block.divisor - 0x800000u);
    return vec4(
        nc_float_multiply(nc_float_magnitude(powers.x), factors.x),
        nc_float_multiply(nc_float_magnitude(powers.y), factors.y),
        nc_float_multiply(nc_float_magnitude(powers.z), factors.z),
        nc_float_multiply(nc_float_magnitude(powers.w), factors.w),
    );
}

// The products of four ordinary codes, from bit `first` of a word.
fn nc_products4(word: u32, first: u32, scaler: NcScaler, scheme: NcScheme) -> vec4<u32> {
    let hints = nc_hints_for_any_values(scheme);
    let element = scheme.element;
    var signs = nc_signs4(nc_shr(word, first), scheme);
    let is_e2m1 = (element.bits == 4u) & (element.mantissa_bits == 1u) & (element.emin == 0) & (element.specials == NC_SPECIALS_NONE);
    if is_e2m1 && !hints.divides_by_powers { return nc_e2m1_products4(word, first, scaler) | signs; }
    var values = nc_magnitudes4(nc_shr(word, first), scheme);
    if scheme.has_zero_points {
        let codes = nc_unpack4(nc_shr(word, first), scheme);
        let steps = vec4(nc_signed(codes.x, element), nc_signed(codes.y, element), nc_signed(codes.z, element), nc_signed(codes.w, element)) - scaler.block.zero_point;
        values = vec4(nc_float_magnitude(steps.x), nc_float_magnitude(steps.y), nc_float_magnitude(steps.z), nc_float_magnitude(steps.w));
        signs = bitcast<vec4<u32>>(steps) & vec4(NC_F32_SIGN);
    }
    return signs | vec4(
        nc_dequantize_fast(values.x, scaler.block.divisor, 0u, scheme, NC_FLOAT32, hints),
        nc_dequantize_fast(values.y, scaler.block.divisor, 0u, scheme, NC_FLOAT32, hints),
        nc_dequantize_fast(values.z, scaler.block.divisor, 0u, scheme, NC_FLOAT32, hints),
        nc_dequantize_fast(values.w, scaler.block.divisor, 0u, scheme, NC_FLOAT32, hints),
    );
}

fn nc_is_ordinary4(word: u32, scaler: NcScaler, scheme: NcScheme) -> bool {
    let magnitudes = nc_pack4(vec4(nc_magnitude_mask(scheme.element)), scheme);
    return scaler.products_are_ordinary & !nc_has_special4(word, scheme) & !(scaler.suits_only_zeros & ((word & magnitudes) != 0u));
}

fn nc_dequantize4_slowly(word: u32, block: NcBlock, scheme: NcScheme) -> vec4<u32> {
    let divisor = nc_divisor(block.scale, scheme, block.tensor_scale);
    var items = nc_unpack4(word, scheme);
    for (var nth = 0u; nth < 4u; nth++) { items = vec4(items.yzw, nc_dequantize_narrow(items.x, divisor, scheme, NC_FLOAT32).code); }
    return items;
}

// The f32s of a word's four lowest codes, each times the block's divisor.
fn nc_dequantize4(word: u32, scaler: NcScaler, scheme: NcScheme) -> vec4<u32> {
    if nc_is_ordinary4(word, scaler, scheme) { return nc_products4(word, 0u, scaler, scheme); }
    return nc_dequantize4_slowly(word, scaler.block, scheme);
}

// The f32s of a word of eight codes of 4 bits, each times the block's divisor.
fn nc_dequantize8(word: u32, scaler: NcScaler, scheme: NcScheme) -> NcEight {
    if nc_is_ordinary4(word, scaler, scheme) & nc_is_ordinary4(word >> 16u, scaler, scheme) {
        return NcEight(nc_products4(word, 0u, scaler, scheme), nc_products4(word, 16u, scaler, scheme));
    }
    return NcEight(nc_dequantize4_slowly(word, scaler.block, scheme), nc_dequantize4_slowly(word >> 16u, scaler.block, scheme));
}
