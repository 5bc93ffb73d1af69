// What every kernel is told about its dispatch. `src/wgsl/window.rs` fills this in.
//
// A dispatch covers a window of the tensor. Rows count from the window's first one, and each base
// is the address of that row's first column, which may lie before the binding and so wrap around.

// The invocations in a workgroup.
const WORKGROUP = $WORKGROUP;

struct Parameters {
    // The key of stochastic rounding, and the index in the whole tensor of row 0, column 0.
    key: vec2<u32>,
    first_index: vec2<u32>,
    // These five are made for `divide`. The number itself is `.x`.
    units_per_row: vec4<u32>,
    units_per_block_row: vec4<u32>,
    block_rows: vec4<u32>,
    blocks_across: vec4<u32>,
    // The window's rows of units or, for a fused kernel, of blocks.
    rows: vec4<u32>,
    // Each of these is a base and a stride: in bits for the elements, and in scales for the scales.
    input: vec2<u32>,
    output: vec2<u32>,
    scales: vec2<u32>,
    // The rows and columns of scales that are not padding.
    scales_shape: vec2<u32>,
    // How many rows the input and the output have room for.
    rows_in_slices: vec2<u32>,
    columns: u32,
    block_columns: u32,
    // The window's first unit or block within its row, and that row within its block.
    first_in_row: u32,
    first_row: u32,
    // The units in the window or, for a fused kernel, the blocks.
    count: u32,
    // The elements from row 0, column 0 to the window's end.
    elements: u32,
    // The bits after the window's last element that are to be cleared.
    padding_bits: u32,
    // The first row of scales within its tile.
    first_scale_row: u32,
    maxima_base: u32,
    // How many partial maxima earlier dispatches have written.
    partials: u32,
    // The amax that the caller gave.
    amax: u32,
    // Which of the binding's states is this operation's.
    state_index: u32,
}

// A kernel that goes over a window calls `open_window` first. That sets `parameters` and
// `transposes`, and returns the workgroup's number in its window.
#if ORIENTATION == Both
@group(0) @binding(0) var<uniform> orientations: array<Parameters, 2>;
var<private> parameters: Parameters;
var<private> transposes: bool;

// Workgroups take the two orientations by turns. Both go down the input at the same pace, so each
// part of it comes from memory once, and then from the cache.
fn open_window(group: u32) -> u32 {
    parameters = orientations[group % 2u];
    transposes = group % 2u == 1u;
    return group / 2u;
}
#elif READS_ROWS
@group(0) @binding(0) var<uniform> largest: Parameters;
// The first row to read, the first to write, and how many.
@group(0) @binding(6) var<uniform> wanted_rows: vec4<u32>;
var<private> parameters: Parameters;
const transposes = false;

// Moves and shortens the window. Rows that would lie outside the caller's slices are left out.
fn open_window(group: u32) -> u32 {
    let left = largest.rows_in_slices - min(wanted_rows.xy, largest.rows_in_slices);
    let rows = min(min(wanted_rows.z, largest.elements / largest.columns), min(left.x, left.y));
    let first = select(wanted_rows.xy, vec2(0u), rows == 0u);
    parameters = largest;
    parameters.count = min(rows, largest.rows.x) * select(largest.units_per_row.x, largest.blocks_across.x, $IS_FUSED);
    parameters.elements = rows * largest.columns;
    parameters.input.x += first.x * largest.input.y;
    parameters.output.x += first.y * largest.output.y;
    parameters.scales.x += select(first.y, first.x, $CODES_ARE_INPUT) * largest.scales.y;
    return group;
}
#else
@group(0) @binding(0) var<uniform> parameters: Parameters;
const transposes = $TRANSPOSES;

fn open_window(group: u32) -> u32 {
    return group;
}
#end

// The high word of a product, for `a` under 2^31.
fn multiply_high(a: u32, b: u32) -> u32 {
    let low = (a & 0xFFFFu) * (b >> 16u) + (((a & 0xFFFFu) * (b & 0xFFFFu)) >> 16u);
    let middle = (a >> 16u) * (b & 0xFFFFu) + (low & 0xFFFFu);
    return (a >> 16u) * (b >> 16u) + (low >> 16u) + (middle >> 16u);
}

// The quotient and the remainder of a number under 2^31. A GPU has no instruction for this, so the
// host supplies (divisor, multiplier, shift). A power of two has no multiplier.
fn divide(number: u32, by: vec4<u32>) -> vec2<u32> {
    var scaled = number;
    if by.y != 0u { scaled = multiply_high(number, by.y); }
    let quotient = scaled >> (by.z & 31u);
    return vec2(quotient, number - quotient * by.x);
}
