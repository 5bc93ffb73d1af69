// Reading a unit of the input into words, with its first element in the lowest bits.

#import access/units
#import library/cast

const INPUT = $INPUT;
const INPUT_BITS = $INPUT_BITS;
// The words that hold a unit.
const INPUT_WORDS = $INPUT_WORDS;
// Every unit starts at a multiple of this many bits, up to 128. An item of the array is as large,
// or else one word.
const INPUT_ALIGNMENT = $INPUT_ALIGNMENT;
const INPUT_ITEM_BITS = max(INPUT_ALIGNMENT, 32u);

#if IN_PLACE
#import access/output
#else
@group(0) @binding(1) var<storage, $READ_ACCESS> input: array<$INPUT_ITEM>;
#end

fn input_item(nth: u32) -> $INPUT_ITEM {
#if !IN_PLACE
    return input[nth];
#elif SHARES_WORDS
    return atomicLoad(&output[nth]);
#else
    return output[nth];
#end
}

fn input_word(nth: u32) -> u32 {
#if INPUT_ITEM == u32
    return input_item(nth);
#elif IN_PLACE
    return output[nth / (INPUT_ITEM_BITS / 32u)][nth % (INPUT_ITEM_BITS / 32u)];
#else
    return input[nth / (INPUT_ITEM_BITS / 32u)][nth % (INPUT_ITEM_BITS / 32u)];
#end
}

// The bit at which a unit's element `nth` starts.
fn input_address(unit: Unit, nth: u32) -> u32 {
    if transposes { return parameters.input.x + (unit.column + nth) * parameters.input.y + unit.row * INPUT_BITS; }
    return address_in(parameters.input, unit, INPUT_BITS) + nth * INPUT_BITS;
}

// The 32 bits of two words that start `shift` bits in. Only the shift's low five bits count.
fn funnel(low: u32, high: u32, shift: u32) -> u32 {
    return nc_shr(low, shift) | nc_shl(high << 1u, ~shift);
}

// Bits past the end of a short unit are zero.
fn load_unit(unit: Unit) -> array<u32, INPUT_WORDS> {
#if ORIENTATION == Straight
    return load_from_row(unit);
#elif ORIENTATION == Transposed
    return load_from_column(unit);
#else
    if transposes { return load_from_column(unit); }
    return load_from_row(unit);
#end
}

#if TRANSPOSES
// Each element is a load of its own, in which neighbouring invocations read neighbouring columns.
fn load_from_column(unit: Unit) -> array<u32, INPUT_WORDS> {
    var words: array<u32, INPUT_WORDS>;
#repeat UNIT
    {
        let exists = !RAGGED || $N < unit.length;
        let code = nc_or_zero(load_element(unit, nc_or_zero($N, exists)) & low_bits(i32(INPUT_BITS)), exists);
        var spill = nc_or_zero(nc_shr(code >> 1u, ~($N * INPUT_BITS)), $N * INPUT_BITS % 32u + INPUT_BITS > 32u);
        if INPUT_BITS == 64u { spill = nc_or_zero(input_word(input_address(unit, nc_or_zero($N, exists)) / 32u + 1u), exists); }
        words[$N * INPUT_BITS / 32u] |= nc_shl(code, $N * INPUT_BITS);
        words[($N * INPUT_BITS / 32u + 1u) % INPUT_WORDS] |= spill;
    }
#end
    return words;
}
#end

fn load_from_row(unit: Unit) -> array<u32, INPUT_WORDS> {
    let address = input_address(unit, 0u);
    let first = address / INPUT_ITEM_BITS;
    var words: array<u32, INPUT_WORDS>;
#if LOADS_WHOLE_ITEMS
#repeat INPUT_ITEMS
    let item$N = input_item(first + $N);
#if INPUT_ITEM == u32
    words[$N] = item$N;
#elif INPUT_ITEM == vec2<u32>
    words[2u * $N] = item$N.x;
    words[2u * $N + 1u] = item$N.y;
#else
    words[4u * $N] = item$N.x;
    words[4u * $N + 1u] = item$N.y;
    words[4u * $N + 2u] = item$N.z;
    words[4u * $N + 3u] = item$N.w;
#end
#end
#else
    let shift = nc_or_zero(address, INPUT_ALIGNMENT < 32u);
    let last = (address + unit.length * INPUT_BITS - 1u) / 32u;
    var low = input_item(first);
    var high = 0u;
#repeat INPUT_WORDS
    // A unit that starts as late in a word as it can may or may not reach the next one.
    if 32u * $N + INPUT_ALIGNMENT < UNIT * INPUT_BITS { high = input_item(min(first + $N + 1u, last)); }
    words[$N] = funnel(low, high, shift);
    if RAGGED { words[$N] &= low_bits(i32(unit.length * INPUT_BITS) - i32(32u * $N)); }
    low = high;
#end
#end
    return words;
}

// The code that starts `bit` bits into a unit, from the word that it starts in and the next. Bits
// above the code are left in, as the library ignores them.
fn code_at(word: u32, next: u32, bit: u32) -> vec2<u32> {
    if INPUT_BITS == 64u { return vec2(word, next); }
    return vec2(select(nc_shr(word, bit), funnel(word, next, bit), bit % 32u + INPUT_BITS > 32u), 0u);
}

// Reads one element, or the low word of a 64-bit one.
fn load_element(unit: Unit, nth: u32) -> u32 {
    let address = input_address(unit, nth);
    let word = input_word(address / 32u);
    if 32u % INPUT_BITS == 0u || INPUT_BITS == 64u { return nc_shr(word, address); }
    return funnel(word, input_word((address + INPUT_BITS - 1u) / 32u), address);
}

// The largest magnitude in a unit of floats, as an f32.
fn unit_amax(words: array<u32, INPUT_WORDS>) -> u32 {
    var rank = 0u;
#repeat UNIT
    rank = max(rank, nc_rank(code_at(words[$N * INPUT_BITS / 32u], words[($N * INPUT_BITS / 32u + 1u) % INPUT_WORDS], $N * INPUT_BITS).x, INPUT));
#end
    return nc_value(rank, INPUT);
}
