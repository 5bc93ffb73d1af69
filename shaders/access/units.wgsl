// Where a unit lies. A unit is up to UNIT neighbouring elements of one row and one block.

#import access/parameters
#import library/random

const UNIT = $UNIT;
// UNIT does not divide the rows or the blocks, so some units are short.
const RAGGED = $RAGGED;

// The tensor is dense and one block, so it needs no rows.
const LINEAR = 0u;
// The tensor is dense and each block is one stretch of memory, which counts as a row.
const RUNS = 1u;
const GRID = 2u;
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

// The window's unit `nth`, counted row by row.
fn unit_of_window(nth: u32) -> Unit {
    let exists = nth < parameters.units;
    let held = min(nth, parameters.units - 1u);
    if ARRANGEMENT == LINEAR {
        return Unit(held, 0u, held * UNIT, UNIT, vec2(0u), (parameters.first_row | held) == 0u, exists);
    }
    let in_window = divide(parameters.first_unit + held, parameters.units_per_row);
    var across = vec2(0u, in_window.y);
    var down = vec2(in_window.x, 0u);
    if ARRANGEMENT == GRID {
        across = divide(in_window.y, parameters.units_per_block_row);
        down = divide(parameters.first_row + in_window.x, parameters.block_rows);
    }
    var unit = place_unit(in_window.x, vec2(down.x, across.x), across.y);
    // Where all units are whole, a load need not wait for the divisions.
    if !RAGGED { unit.index = (parameters.first_unit + held) * UNIT; }
    unit.starts_block = (down.y | across.y) == 0u;
    unit.exists = exists;
    return unit;
}

// The row and column of block `nth`, in a window of whole blocks.
fn block_of_window(nth: u32) -> vec2<u32> {
    if ARRANGEMENT == GRID { return divide(nth, parameters.blocks_across); }
    return vec2(nth, 0u);
}

// The units in a block that no edge cuts short.
fn units_per_block() -> u32 {
    return parameters.block_rows.x * parameters.units_per_block_row.x;
}

// A block's unit `nth`, counted row by row.
fn unit_of_block(block: vec2<u32>, nth: u32) -> Unit {
    var within = vec2(0u, nth);
    var first_row = block.x;
    if ARRANGEMENT == GRID {
        within = divide(nth, parameters.units_per_block_row);
        first_row *= parameters.block_rows.x;
    }
    let wanted = place_unit(first_row + within.x, block, within.y);
    let in_block = ARRANGEMENT != GRID || within.x < parameters.block_rows.x;
    let exists = in_block & (wanted.column < parameters.columns) & (wanted.index < parameters.elements);
    var unit = place_unit(first_row + nc_flag(within.x, exists), block, nc_flag(within.y, exists));
    unit.exists = exists;
    return unit;
}

// Every unit starts at a multiple of UNIT in the whole tensor, so that neighbours share a hash.
const PAIRS_RANDOM_BITS = $PAIRS_RANDOM_BITS;

// The random bits of a unit's element `nth`.
fn random_at(unit: Unit, nth: u32) -> u32 {
    let offset = unit.index + nc_flag(nth, !PAIRS_RANDOM_BITS);
    let low = parameters.first_index.x + offset;
    let index = vec2(low, parameters.first_index.y + u32(low < offset));
    if !PAIRS_RANDOM_BITS { return nc_random(parameters.key, index); }
    let pair = nc_random_pair(parameters.key, nc_pair_of(index) + vec2(nth / 2u, 0u));
    return nc_shr(pair, 16u * nth) & 0xFFFFu;
}

// A word whose low `count` bits are set. The count may be negative, or over 32.
fn low_bits(count: i32) -> u32 {
    return select(nc_ones(u32(max(count, 0))), 0xFFFFFFFFu, count >= 32);
}
