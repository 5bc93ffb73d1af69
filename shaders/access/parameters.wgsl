// What every kernel is told about its dispatch. `src/wgsl/parameters.rs` fills this in.
//
// A dispatch covers a window of the tensor. Rows count from the window's first one, and each base
// is the address of that row's first column, which may lie before the binding and so wrap around.

// The invocations in a workgroup.
const WORKGROUP = $WORKGROUP;

struct Parameters {
    // The key of stochastic rounding, and the index in the whole tensor of row 0, column 0.
    key: vec2<u32>,
    first_index: vec2<u32>,
    // These four are made for `divide`. The number itself is `.x`.
    units_per_row: vec4<u32>,
    units_per_block_row: vec4<u32>,
    block_rows: vec4<u32>,
    blocks_across: vec4<u32>,
    columns: u32,
    block_columns: u32,
    // The window's first unit within its row, and that row within its block.
    first_unit: u32,
    first_row: u32,
    // The window's length. `elements` counts from row 0, column 0.
    units: u32,
    blocks: u32,
    elements: u32,
    // The bits after the window's last element that are to be cleared.
    padding_bits: u32,
    // These four are in bits.
    input_base: u32,
    input_stride: u32,
    output_base: u32,
    output_stride: u32,
    // These three are in blocks.
    scale_base: u32,
    scale_stride: u32,
    maxima_base: u32,
    // How many partial maxima earlier dispatches have written.
    partials: u32,
    // The amax that the caller gave.
    amax: u32,
}

@group(0) @binding(0) var<uniform> parameters: Parameters;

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
