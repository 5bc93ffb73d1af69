// Quantizes or dequantizes a unit whose scale is known, or does both.
//
// Floats estimate every element, and mark those near a rounding boundary. A loop then settles the
// marked ones in integers. In a block that floats cannot be trusted with, all are marked.

// What the estimates in a block share.
struct Context {
    divisor: u32,
    reciprocal: u32,
    quotient_margin: u32,
    product_margin: u32,
}

// A unit's first `run` elements lie in one block. Where units straddle blocks, more lie in a second.
struct Contexts {
    first: Context,
    second: Context,
    run: u32,
}

// An estimated product is within 6 ulps.
const PRODUCT_MARGIN = 8u;
const SCALES_ARE_POWERS = (SCHEME.scale >= NC_SCALE_FLOOR && SCHEME.scale <= NC_SCALE_RCEIL)
    || (SCHEME.scale == NC_SCALE_POWER_OF_TWO && !SUPPLIED);
// Whether a power-of-two scale is likely enough to be worth rounding its many ties in the estimate.
const EXPECTS_TIES = SCALES_ARE_POWERS || (SCHEME.scale != NC_SCALE_NVFP4 && !MEASURED);
const QUOTIENTS_STAY_SHORT = SCHEME.rounding <= NC_TOWARD_ZERO && VALUES.mantissa_bits + SCHEME.element.mantissa_bits <= 21u;
// A measured f32 or rceil scale leaves nothing to clamp.
const NEVER_CLAMPS = MEASURED && !STRADDLES && SCHEME.rounding <= NC_TOWARD_ZERO
    && (SCHEME.scale <= NC_SCALE_POWER_OF_TWO || SCHEME.scale == NC_SCALE_RCEIL);
const PRODUCTS_ARE_ESTIMATED = VALUES.mantissa_bits <= 10u;

fn context_for(divisor: u32) -> Context {
    let is_power = SCALES_ARE_POWERS | ((SCHEME.scale != NC_SCALE_NVFP4) & ((divisor & 0x7FFFFFu) == 0u));
    let exact_quotients = is_power & EXPECTS_TIES & QUOTIENTS_STAY_SHORT;
    // A scale that was once 16 bits wide gives exact products. Unless it is tiny, they stay exact.
    let least = max(VALUES.emin - 8 - SCHEME.element.emin + i32(SCHEME.element.mantissa_bits), -126);
    let is_short = (SCHEME.scale != NC_SCALE_NVFP4) & ((divisor & 0xFFu) == 0u)
        & ((VALUES.emin == -126) | (divisor >= nc_power_of_two(least)));
    let reciprocal = select(nc_float_divide(NC_F32_ONE, divisor), 0x7F000000u - divisor, is_power & EXPECTS_TIES);
    let quotient_margin = nc_flag(NC_QUOTIENT_MARGIN, !exact_quotients);
    return Context(divisor, reciprocal, quotient_margin, nc_flag(PRODUCT_MARGIN, !(is_power | is_short)));
}

// Whether every product of an element and `divisor` is zero, or a normal f32 that cannot overflow.
fn products_are_tame(divisor: u32, amax: u32) -> bool {
    let format = SCHEME.element;
    let least = max(-125 - format.emin + i32(format.mantissa_bits), -125);
    // A small target holds little more than the elements do, so there the unit's own size matters.
    let top = select(format.emax, max(i32(amax >> 23u) - 127, -1), !QUANTIZES && VALUES.emax < 100);
    let most = min(VALUES.emax + 1, 125) - top - 2;
    let signed_output = VALUES.specials != NC_SPECIALS_FNU;
    return signed_output & (most > least) & (divisor - nc_power_of_two(least) < nc_power_of_two(most) - nc_power_of_two(least));
}

fn context_at(contexts: Contexts, position: u32) -> Context {
    let a = contexts.first;
    let b = contexts.second;
    let later = STRADDLES & (position >= contexts.run);
    return Context(
        select(a.divisor, b.divisor, later),
        select(a.reciprocal, b.reciprocal, later),
        select(a.quotient_margin, b.quotient_margin, later),
        select(a.product_margin, b.product_margin, later));
}

fn estimate_code(code: u32, random: u32, context: Context) -> Lane {
    let format = SCHEME.element;
    let magnitude = nc_finite_value(nc_rank(code, VALUES), VALUES);
    // Dividing by a power of two is the same as moving the format's range, which costs nothing.
    let shift = nc_flag(context.divisor - NC_F32_ONE, SCALES_ARE_POWERS);
    let quotient = select(nc_float_multiply(magnitude, context.reciprocal), magnitude, SCALES_ARE_POWERS);
    let largest = format.largest_value + shift;
    let lowest = nc_power_of_two(format.emin) + shift;
    let fixed = nc_fix(select(min(quotient, largest), quotient, NEVER_CLAMPS), lowest, format);
    // Zero lies on a boundary of the other modes, and is too common to doubt.
    let margin = nc_flag(context.quotient_margin, (SCHEME.rounding <= NC_NEAREST_AWAY) | (magnitude != 0u));
    let negative = (code & nc_sign_bit(VALUES)) != 0u;
    let ties = EXPECTS_TIES && QUOTIENTS_STAY_SHORT;
    let estimate = nc_round_fixed(fixed, lowest, negative, nc_element_cast(SCHEME), random, margin, ties);
    let may_overflow = COUNTS & (quotient + NC_QUOTIENT_MARGIN > largest);
    let lost = nc_flag(NC_BECAME_ZERO, (estimate.code == 0u) & (magnitude != 0u));
    return Lane(vec2(estimate.code, 0u), lost, estimate.doubtful | may_overflow);
}

// The magnitude code in VALUES of an element of this rank, times the divisor.
fn estimate_value(rank: u32, context: Context) -> Lane {
    let value = nc_finite_value(rank, SCHEME.element);
    let how = NcCast(VALUES, NC_NEAREST_EVEN, NC_OVERFLOW_SATURATE);
    var estimate = NcEstimate(0u, false);
    if PRODUCTS_ARE_ESTIMATED {
        let never_rounds = SCALES_ARE_POWERS && VALUES.emin == -126 && VALUES.mantissa_bits >= SCHEME.element.mantissa_bits;
        let product = nc_float_multiply(value, context.divisor);
        estimate = nc_estimate(product, VALUES, context.product_margin, SCHEME.scale != NC_SCALE_NVFP4);
        if never_rounds { estimate.code = nc_shr(product, 23u - VALUES.mantissa_bits); }
    } else if SCALES_ARE_POWERS {
        estimate.code = nc_round(nc_float_multiply(value, context.divisor), false, how, 0u);
    } else {
        estimate.code = nc_round(nc_multiply_normal(value, context.divisor), false, how, 0u);
    }
    let lost = nc_flag(NC_BECAME_ZERO, (estimate.code == 0u) & (rank != 0u));
    return Lane(vec2(estimate.code, 0u), lost, estimate.doubtful);
}

fn element(stored: vec2<u32>, random: u32, contexts: Contexts, position: u32) -> Lane {
    let context = context_at(contexts, position);
    let code = stored.x;
    let format = SCHEME.element;
    var lane = Lane(vec2(0u), 0u, false);
    var rank = nc_element_rank(code, format);
    var sign = nc_move_sign(code, format, VALUES);
    if QUANTIZES {
        lane = estimate_code(code, random, context);
        if !DEQUANTIZES {
            lane.code.x = nc_element_code(lane.code.x, nc_move_sign(code, VALUES, format), format);
            return lane;
        }
        rank = nc_align(lane.code.x, format);
        let keeps_negative_zero = format.kind == NC_FLOAT && format.specials != NC_SPECIALS_FNUZ;
        sign = nc_flag(code & nc_sign_bit(VALUES), keeps_negative_zero | (rank != 0u));
    }
    let value = estimate_value(rank, context);
    return Lane(vec2(nc_element_code(value.code.x, sign, VALUES), 0u), lane.lost | value.lost, lane.doubtful | value.doubtful);
}

// Word `nth` of a unit's output, with the element at `position` replaced.
fn replace_in(word: u32, nth: u32, position: u32, code: vec2<u32>) -> u32 {
    if OUTPUT_BITS == 64u { return select(word, select(code.x, code.y, nth % 2u == 1u), position == nth / 2u); }
    let bit = position * OUTPUT_BITS;
    // The count wraps to 32 - OUTPUT_BITS, which as a constant would underflow for 64 bits.
    let mask = nc_shr(0xFFFFFFFFu, 64u - OUTPUT_BITS);
    let begun = select(word, (word & ~nc_shl(mask, bit)) | nc_shl(code.x, bit), bit / 32u == nth);
    let spills = (32u % OUTPUT_BITS != 0u) & (bit / 32u + 1u == nth);
    return select(begun, (word & ~nc_shr(mask >> 1u, ~bit)) | nc_shr(code.x >> 1u, ~bit), spills);
}

// The exact result for the window's element `index`.
fn settle(index: u32, scale: u32) -> NcWideResult {
    var divisor = nc_divisor(scale, SCHEME, tensor_scale());
    var result = NcResult(input_code(index), 0u);
    if QUANTIZES {
        result = nc_quantize(nc_decode_narrow(result.code, VALUES), divisor, SCHEME, random_at(index));
        // A bad scale from the caller counts as NaN. It may not be stored as one, so the code must be.
        if SUPPLIED && !nc_is_usable(divisor) {
            result.code = SCHEME.element.positive_nan.x;
            divisor = NC_F32_NAN;
        }
    }
    if !DEQUANTIZES { return NcWideResult(vec2(result.code, 0u), result.lost); }
    let value = dequantize_exactly(result.code, divisor);
    return NcWideResult(value.code, select(value.lost, nc_chain(result.lost, value.lost), QUANTIZES));
}

// The divisor for the estimates in a block whose inputs are at most `amax`. It is 0 if floats
// cannot be trusted with them.
fn trusted_divisor(scale: u32, amax: u32) -> u32 {
    var divisor = nc_rough_divisor(scale, SCHEME, tensor_scale());
    if DEQUANTIZES && !PRODUCTS_ARE_ESTIMATED { divisor = nc_divisor(scale, SCHEME, tensor_scale()); }
    // An MX block of zeros has a subnormal scale, and gives the same under any other.
    if nc_is_mx(SCHEME) { divisor = select(divisor, NC_F32_ONE, (amax | scale) == 0u); }
    var trusted = !WIDE_OUTPUT & (amax < NC_F32_INFINITY);
    if QUANTIZES { trusted &= nc_can_estimate(amax, divisor, SCHEME.element); }
    if DEQUANTIZES { trusted &= products_are_tame(divisor, amax); }
    return nc_flag(divisor, trusted);
}

// Converts and stores a unit, and counts its losses. No input is larger than `amax`. `scale` is
// that of its first `run` elements; `scale_at` gives the others'.
fn scale_unit(unit: u32, words: array<u32, INPUT_WORDS>, scale: u32, amax: u32, run: u32) -> vec4<u32> {
    let count = unit_length(unit);
    let first = trusted_divisor(scale, amax);
    var second = first;
    var covered = run;
    if STRADDLES && run < count {
        second = trusted_divisor(scale_at(unit * UNIT + run), amax);
        covered += locate(unit * UNIT + run).run;
    }
    let trusted = min(first, second) != 0u;
    // One overflow in training makes a whole tensor's scale NaN, so that must not be slow.
    if !trusted && !DEQUANTIZES && !SUPPLIED && run >= count && nc_is_nan_scale(scale, SCHEME) {
        store_unit(unit, array<u32, OUTPUT_WORDS>());
        return vec4(0u, 0u, count, 0u);
    }

    let present = nc_shr(0xFFFFFFFFu, 32u - count);
    let uncovered = nc_flag(nc_shl(0xFFFFFFFFu, covered), covered < UNIT);
    let contexts = Contexts(context_for(first), context_for(second), run);
    var mapped = map_unit(unit, words, contexts, select(present, uncovered & present, trusted));
    while mapped.doubts != 0u {
        let position = firstTrailingBit(mapped.doubts);
        mapped.doubts &= mapped.doubts - 1u;
        let index = unit * UNIT + position;
        var own_scale = scale;
        if position >= run { own_scale = scale_at(index); }
        let exact = settle(index, own_scale);
        mapped.words = replace_code(mapped.words, position, exact.code);
        mapped.lost += exact.lost;
    }
    store_unit(unit, mapped.words);
    return counts_of(mapped.lost);
}
