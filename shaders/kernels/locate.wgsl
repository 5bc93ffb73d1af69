// Which block holds an element of the window.

const ONE_BLOCK = 0u;
// Each block is one stretch of memory.
const RUNS = 1u;
const GRID = 2u;

struct Place {
    block: u32,
    // How many elements from this one on lie in the block, without a gap.
    run: u32,
}

fn locate(index: u32) -> Place {
    var place = Place(parameters.block_base, UNIT);
    var column = parameters.first_column + index;
    var row_end = 0xFFFFFFFFu;
    if ARRANGEMENT == GRID {
        let row = column / parameters.columns;
        column -= row * parameters.columns;
        row_end = parameters.columns;
        place.block += (parameters.first_row + row) / parameters.block_rows * parameters.blocks_across;
    }
    if ARRANGEMENT != ONE_BLOCK {
        let across = column / parameters.block_columns;
        place.block += across;
        if STRADDLES { place.run = min((across + 1u) * parameters.block_columns, row_end) - column; }
    }
    return place;
}
