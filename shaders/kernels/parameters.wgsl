// What every kernel is told. A dispatch covers a window of the tensor, and an invocation takes one
// unit of it: UNIT elements in a row, which fill whole words of both the input and the output.

struct Parameters {
    key: vec2<u32>,
    // The index, in the whole tensor, of the window's first element.
    first_index: vec2<u32>,
    elements: u32,
    blocks: u32,
    // Where the window starts in each binding: in array items, and for the scales in blocks.
    input_base: u32,
    output_base: u32,
    block_base: u32,
    // Where the window starts in its row of blocks.
    first_row: u32,
    first_column: u32,
    columns: u32,
    block_rows: u32,
    block_columns: u32,
    blocks_across: u32,
    amax: u32,
}

struct State {
    amax: atomic<u32>,
    tensor_scale: u32,
    given_amax: u32,
    padding: u32,
    // Four 64-bit counters, in the order of the NC_ flags.
    counters: array<atomic<u32>, 8>,
}
