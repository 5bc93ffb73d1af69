// Where a unit lies. A unit is up to UNIT neighbouring elements of one row and one block.

#import access/parameters
#import library/random

const UNIT = $UNIT;
// Whether some units are short, because UNIT does not divide the rows or the blocks.
const RAGGED = $RAGGED;

// The tensor is dense and one block, so it needs no rows.
const LINEAR = 0u;
// The tensor is dense and each block is one stretch of memory, which counts as a row.
const RUNS = 1u;
// The tensor is dense, with any blocks.
const GRID = 2u;
// The same, and rows may have gaps between them or be the input's columns.
const STRIDED = 3u;
const ARRANGEMENT = $ARRANGEMENT;

struct Unit {
    row: u32,
    column: u32,
    // The index of its first element, from row 0, column 0.
    index: u32,
    length: u32,
    // Its block's row and column among the blocks.
    block: vec2<u32>,
    starts_block: bool,
    // A unit that does not exist stands for one that does, so that it is safe to load.
    exists: bool,
}

// The unit that is `nth` in one row of a block.
fn place_unit(row: u32, block: vec2<u32>, nth: u32) -> Unit {
    let column = block.y * parameters.block_columns + nth * UNIT;
    let index = row * parameters.columns + column;
    var length = UNIT;
    if RAGGED {
        let left_in_row = min(parameters.columns - column, parameters.elements - index);
        length = min(min(UNIT, parameters.block_columns - nth * UNIT), left_in_row);
    }
    return Unit(row, column, index, length, block, false, true);
}

// When transposing, the order goes down strips of the output that are this many units or blocks wide.
const STRIP = $STRIP;

// The row of the window's unit or block `nth`, and its place among the `per_row` of that row.
// At the right edge of a strip, that place may not exist.
fn place_in_window(nth: u32, per_row: vec4<u32>) -> vec2<u32> {
    if transposes {
        let strip = divide(nth / STRIP, parameters.rows);
        return vec2(strip.y, parameters.first_in_row + strip.x * STRIP + nth % STRIP);
    }
    return divide(parameters.first_in_row + nth, per_row);
}

// The last unit or block of the window stands for any after it.
fn within_window(nth: u32) -> u32 {
    return min(nth, max(parameters.count, 1u) - 1u);
}

// The window's unit `nth`.
fn unit_of_window(nth: u32) -> Unit {
    let present = within_window(nth);
    if ARRANGEMENT == LINEAR {
        return Unit(present, 0u, present * UNIT, UNIT, vec2(0u), (parameters.first_row | present) == 0u, nth < parameters.count);
    }
    let place = place_in_window(present, parameters.units_per_row);
    let in_row = select(place.y, min(place.y, parameters.units_per_row.x - 1u), transposes);
    var across = vec2(0u, in_row);
    var down = vec2(place.x, 0u);
    if ARRANGEMENT >= GRID {
        across = divide(in_row, parameters.units_per_block_row);
        down = divide(parameters.first_row + place.x, parameters.block_rows);
    }
    var unit = place_unit(place.x, vec2(down.x, across.x), across.y);
    // Where all units are whole, a load need not wait for the divisions.
    if !RAGGED && ARRANGEMENT != STRIDED { unit.index = (parameters.first_in_row + present) * UNIT; }
    unit.starts_block = (down.y | across.y) == 0u;
    unit.exists = (nth < parameters.count) & (in_row == place.y);
    return unit;
}

struct Block {
    // Its row and column among the blocks.
    place: vec2<u32>,
    // A block that does not exist stands for one that does.
    exists: bool,
}

// Block `nth` of a window of whole blocks.
fn block_of_window(nth: u32) -> Block {
    if ARRANGEMENT < GRID { return Block(vec2(within_window(nth), 0u), nth < parameters.count); }
    let place = place_in_window(within_window(nth), parameters.blocks_across);
    let across = min(place.y, parameters.blocks_across.x - 1u);
    return Block(vec2(place.x, across), (nth < parameters.count) & (across == place.y));
}

// The units in a block that no edge cuts short.
fn units_per_block() -> u32 {
    return parameters.block_rows.x * parameters.units_per_block_row.x;
}

// A block's unit `nth`, counted row by row.
fn unit_of_block(block: vec2<u32>, nth: u32) -> Unit {
    var within = vec2(0u, nth);
    var first_row = block.x;
    if ARRANGEMENT >= GRID {
        within = divide(nth, parameters.units_per_block_row);
        first_row *= parameters.block_rows.x;
    }
    let wanted = place_unit(first_row + within.x, block, within.y);
    let in_block = ARRANGEMENT < GRID || within.x < parameters.block_rows.x;
    let exists = in_block & (wanted.column < parameters.columns) & (wanted.index < parameters.elements);
    var unit = place_unit(first_row + nc_or_zero(within.x, exists), block, nc_or_zero(within.y, exists));
    unit.exists = exists;
    return unit;
}

// Whether every unit starts at a multiple of UNIT in the whole tensor, so that neighbours share a hash.
const PAIRS_RANDOM_BITS = $PAIRS_RANDOM_BITS;

// The random bits of a unit's element `nth`.
fn random_at(unit: Unit, nth: u32) -> u32 {
    let offset = unit.index + nc_or_zero(nth, !PAIRS_RANDOM_BITS);
    let low = parameters.first_index.x + offset;
    let index = vec2(low, parameters.first_index.y + u32(low < offset));
    if !PAIRS_RANDOM_BITS { return nc_random(parameters.key, index); }
    let pair = nc_random_pair(parameters.key, nc_pair_of(index) + vec2(nth / 2u, 0u));
    return nc_shr(pair, 16u * nth) & 0xFFFFu;
}

// The bit at which a unit starts, in an array with this base and stride and elements of `bits`.
fn address_in(array_place: vec2<u32>, unit: Unit, bits: u32) -> u32 {
    if ARRANGEMENT == STRIDED { return array_place.x + unit.row * array_place.y + unit.column * bits; }
    return array_place.x + unit.index * bits;
}

// A word whose low `count` bits are set. The count may be negative, or over 32.
fn low_bits(count: i32) -> u32 {
    return select(nc_ones(u32(max(count, 0))), 0xFFFFFFFFu, count >= 32);
}
