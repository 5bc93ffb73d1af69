// The scratch buffer, which carries largest magnitudes from one pass to the next. It holds either
// one for each block, or a partial one for each workgroup that measured the whole tensor.

#import access/parameters

#if RAISES_MAXIMA
@group(0) @binding(4) var<storage, read_write> maxima: array<atomic<u32>>;
#elif WRITES_SCRATCH
@group(0) @binding(4) var<storage, read_write> maxima: array<u32>;
#else
@group(0) @binding(4) var<storage, read> maxima: array<u32>;
#end

// The place of the block with this row and column.
fn maximum_address(block: vec2<u32>) -> u32 {
    return parameters.maxima_base + block.x * parameters.blocks_across.x + block.y;
}
