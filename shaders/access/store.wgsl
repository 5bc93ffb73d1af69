// Writing a unit of the output. No bit outside the unit changes.
//
// Only the store asks whether the unit exists. A compiler would move the load into any earlier test.

#import access/output
#import access/units

const OUTPUT_BITS = $OUTPUT_BITS;
// The words that hold a unit.
const OUTPUT_WORDS = $OUTPUT_WORDS;
// Every unit starts at a multiple of this many bits, up to 128.
const OUTPUT_ALIGNMENT = $OUTPUT_ALIGNMENT;

#if SHARES_WORDS
// Sets the bits of `mask` in one word, while other invocations may set its other bits.
fn store_output_bits(word: u32, bits: u32, mask: u32) {
    if mask == 0xFFFFFFFFu {
        atomicStore(&output[word], bits);
    } else if mask != 0u {
        atomicAnd(&output[word], ~mask);
        atomicOr(&output[word], bits);
    }
}

fn store_unit(unit: Unit, words: array<u32, OUTPUT_WORDS>) {
    if !unit.exists { return; }
    let address = address_in(parameters.output, unit, OUTPUT_BITS);
    // These count bits from the start of the word that is being written.
    var start = i32(nc_or_zero(address % 32u, OUTPUT_ALIGNMENT < 32u));
    var end = start + i32(unit.length * OUTPUT_BITS);
    let is_last = unit.index + unit.length == parameters.elements;
    let padding = i32(nc_or_zero(parameters.padding_bits, OUTPUT_BITS < 8u && is_last));
    let shift = u32(start);
    var carried = 0u;
#repeat OUTPUT_WORDS
    store_output_bits(address / 32u + $N, (nc_shl(words[$N], shift) | carried) & low_bits(end), low_bits(end + padding) & ~low_bits(start));
    carried = nc_shr(words[$N] >> 1u, ~shift);
    start = 0;
    end -= 32;
#end
    store_output_bits(address / 32u + OUTPUT_WORDS, carried & low_bits(end), low_bits(end + padding));
}
#else
fn store_unit(unit: Unit, words: array<u32, OUTPUT_WORDS>) {
    if !unit.exists { return; }
    let first = address_in(parameters.output, unit, OUTPUT_BITS) / OUTPUT_ALIGNMENT;
#repeat OUTPUT_ITEMS
#if OUTPUT_ITEM == u32
    output[first + $N] = words[$N];
#elif OUTPUT_ITEM == vec2<u32>
    output[first + $N] = vec2(words[2u * $N], words[2u * $N + 1u]);
#else
    output[first + $N] = vec4(words[4u * $N], words[4u * $N + 1u], words[4u * $N + 2u], words[4u * $N + 3u]);
#end
#end
}
#end

// The part of a code, starting `bit` bits into a unit, that falls in the word after its first.
fn spilled(code: vec2<u32>, bit: u32) -> u32 {
    if OUTPUT_BITS >= 64u { return code.y; }
    return nc_or_zero(nc_shr(code.x >> 1u, ~bit), bit % 32u + OUTPUT_BITS > 32u);
}

// A unit's words, with the code of element `nth` replaced. Indexing the words by a variable would
// move them from registers to memory, so each is tested in turn.
fn replace_code(words: array<u32, OUTPUT_WORDS>, nth: u32, code: vec2<u32>) -> array<u32, OUTPUT_WORDS> {
    let bit = nth * OUTPUT_BITS;
    let mask = vec2(low_bits(i32(OUTPUT_BITS)), 0xFFFFFFFFu);
    let may_spill = 32u % OUTPUT_BITS != 0u;
    var replaced = words;
#repeat OUTPUT_WORDS
    replaced[$N] = select(replaced[$N], (words[$N] & ~nc_shl(mask.x, bit)) | nc_shl(code.x, bit), bit / 32u == $N);
    replaced[$N] = select(replaced[$N], (words[$N] & ~spilled(mask, bit)) | spilled(code, bit), may_spill & (bit / 32u + 1u == $N));
#end
    return replaced;
}
