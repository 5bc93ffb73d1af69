// Quantizes or dequantizes a unit whose scale is known, or does both.
//
// The library's fast functions do nearly every element. A loop then does the rest with the exact
// functions: all of a block that is subnormal, huge, NaN or infinite, and a rare element elsewhere.

#import access/map
#import access/tally
#import access/tensor
#import library/fast

// The format of the values on the other side from the codes.
const VALUES = $VALUES;
const QUANTIZES = $QUANTIZES;
const DEQUANTIZES = $DEQUANTIZES;
// Whether the scales are read from the caller's buffer, and so may be anything.
const SUPPLIED = $READS_SCALES;
// Whether each scale follows from values that include the unit's own.
const MEASURED = $MEASURED;

const SCALES_ARE_POWERS = SCHEME.scale_storage == NC_STORAGE_E8M0 || (SCHEME.scale_rule == NC_RULE_POWER_OF_TWO && !SUPPLIED);
const ROUNDS_TO_NEAREST_OR_ZERO = SCHEME.rounding <= NC_TOWARD_ZERO;
const SCALE_COVERS_AMAX = SCHEME.scale_storage == NC_STORAGE_F32 || SCHEME.scale_rule == NC_RULE_RCEIL;
const HINTS = NcHints(
    SCALES_ARE_POWERS,
    SCALES_ARE_POWERS && ROUNDS_TO_NEAREST_OR_ZERO && VALUES.mantissa_bits + SCHEME.element.mantissa_bits <= 21u,
    MEASURED && ROUNDS_TO_NEAREST_OR_ZERO && SCALE_COVERS_AMAX,
    COUNTS,
);

// What the elements of a block share.
struct Context {
    scaling: NcBlock,
    product_margin: u32,
}

// The context of a block in which no input's magnitude is over `amax`.
fn context_for(scale: u32, tensor_scale: u32, amax: u32) -> Context {
    var scaling = nc_block(scale, SCHEME, tensor_scale, amax);
    if !QUANTIZES { scaling.is_ordinary = amax < NC_F32_INFINITY; }
    if DEQUANTIZES {
        // A small target holds little more than the elements do, so there the unit's own size matters.
        let top = select(SCHEME.steps.emax, max(i32(amax >> 23u) - 127, -1), !QUANTIZES && VALUES.emax < 100);
        scaling.is_ordinary &= nc_products_are_ordinary(scaling.divisor, top, SCHEME.steps, VALUES);
    }
    return Context(scaling, nc_product_margin(scaling.divisor, SCHEME, VALUES, HINTS));
}

fn map_element(stored: vec2<u32>, random: u32, context: Context) -> Element {
    let code = stored.x;
    let element = SCHEME.element;
    var result = Element();
#if QUANTIZES
    let magnitude = nc_finite_value(nc_rank(code, VALUES), VALUES);
    let quantized = nc_quantize_fast(magnitude, (code & nc_sign_bit(VALUES)) != 0u, context.scaling, SCHEME, HINTS, random);
    var with_sign = nc_element_code(quantized.code, nc_move_sign(code, VALUES, element), element);
    if SCHEME.has_zero_points { with_sign = nc_stored_code(quantized.code, nc_move_sign(code, VALUES, NC_FLOAT32), context.scaling.zero_point, SCHEME); }
    result = Element(vec2(with_sign, 0u), quantized.lost, quantized.doubtful);
#end
#if DEQUANTIZES
#if QUANTIZES
    let value = nc_element_magnitude(quantized.code, SCHEME.steps);
    let keeps_negative_zero = element.kind == NC_FLOAT && element.specials != NC_SPECIALS_FNUZ;
    let sign = nc_or_zero(code & nc_sign_bit(VALUES), keeps_negative_zero | (quantized.code != 0u));
#else
    let steps = nc_steps_code(code, context.scaling.zero_point, SCHEME);
    let value = nc_element_magnitude(steps, SCHEME.steps);
    let sign = nc_move_sign(steps, SCHEME.steps, VALUES);
#end
    let product = nc_dequantize_fast(value, context.scaling.divisor, context.product_margin, SCHEME, VALUES, HINTS);
    result.code.x = nc_element_code(product, sign, VALUES);
    result.lost |= nc_or_zero(NC_BECAME_ZERO, (product == 0u) & (value != 0u));
#end
    return result;
}

// The result for a unit's element `nth`, whatever its value and its scale.
fn exact_element(unit: Unit, nth: u32, scaling: NcBlock) -> NcWideResult {
    var divisor = nc_divisor(scaling.scale, SCHEME, scaling.tensor_scale);
    var result = NcResult(load_element(unit, nth), 0u);
#if QUANTIZES
    result = nc_quantize(nc_decode_narrow(result.code, VALUES), divisor, SCHEME, random_at(unit, nth));
    // A bad scale from the caller counts as NaN. It may not be stored as one, so the code must be.
    if SUPPLIED && !nc_is_usable(nc_bare_divisor(divisor, SCHEME)) {
        result.code = SCHEME.element.positive_nan.x;
        divisor = NC_F32_NAN;
    }
#end
#if !DEQUANTIZES
    return nc_widen(result);
#else
#if NEEDS_WIDE
#import library/dequantize_wide
    let value = nc_dequantize_any(result.code, divisor, SCHEME, VALUES);
#else
    let value = nc_widen(nc_dequantize_narrow(result.code, divisor, SCHEME, VALUES));
#end
    return NcWideResult(value.code, select(value.lost, nc_chain(result.lost, value.lost), QUANTIZES));
#end
}

// Converts and stores a unit, and returns the sum of its elements' flags.
fn scale_unit(unit: Unit, words: array<u32, INPUT_WORDS>, context: Context) -> u32 {
    var mapped = Mapped();
    if context.scaling.is_ordinary {
        mapped = map_unit(unit, words, context);
    } else if !DEQUANTIZES && !SUPPLIED && nc_is_nan_scale(context.scaling.scale, SCHEME) {
        // One overflow in training makes a whole tensor's scale NaN, so that must not be slow.
        mapped.lost = unit.length * NC_WAS_NAN;
    } else {
        mapped.doubts = nc_ones(unit.length);
    }
    while mapped.doubts != 0u {
        let nth = firstTrailingBit(mapped.doubts);
        mapped.doubts &= mapped.doubts - 1u;
        let exact = exact_element(unit, nth, context.scaling);
        mapped.words = replace_code(mapped.words, nth, exact.code);
        mapped.lost += exact.lost;
    }
    store_unit(unit, mapped.words);
    return mapped.lost;
}
