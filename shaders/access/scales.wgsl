// Reading and writing the blocks' scales. Small ones share words, and no other scale changes.

#import access/parameters
#import access/scheme
#import library/addressing

const SCALE_BITS = $SCALE_BITS;
const SCALES_PER_WORD = 32u / SCALE_BITS;

// The place, in scales, of the block with this row and column.
fn scale_address(block: vec2<u32>) -> u32 {
#if TILES_SCALES
    return parameters.scales.x + nc_place_in_tiles(parameters.first_scale_row + block.x, block.y, parameters.scales.y);
#else
    return parameters.scales.x + nc_scale_address(block.x, block.y, parameters.scales.y);
#end
}

#if READS_SCALES
@group(0) @binding(3) var<storage, $READ_ACCESS> scales: array<u32>;

fn load_scale(block: vec2<u32>) -> u32 {
    let address = scale_address(block);
    return nc_unpack_scale(scales[nc_scale_word(address, SCHEME)], address, SCHEME);
}
#else
@group(0) @binding(3) var<storage, read_write> scales: array<atomic<u32>>;

// Sets the bits of `mask` in one word, while other invocations may set its other bits.
fn store_scale_bits(word: u32, bits: u32, mask: u32) {
    if mask == 0xFFFFFFFFu {
        atomicStore(&scales[word], bits);
    } else {
        atomicAnd(&scales[word], ~mask);
        atomicOr(&scales[word], bits);
    }
}

fn store_scale(block: vec2<u32>, scale: u32) {
    let address = scale_address(block);
    store_scale_bits(nc_scale_word(address, SCHEME), nc_pack_scale(scale, address, SCHEME), nc_scale_mask(address, SCHEME));
}
#end

#if GATHERS_SCALES
var<workgroup> team_scales: array<u32, $TEAMS>;

// Stores the scales of `count` blocks that follow each other, one from each team. They are gathered
// into words first, as a whole word needs no atomic operation. Every invocation must call this.
fn store_team_scales(first_block: u32, count: u32, lane: u32, team: u32, leads_team: bool, scale: u32) {
    if leads_team { team_scales[team] = scale; }
    workgroupBarrier();
    let address = parameters.scales.x + first_block;
    let skipped = address % SCALES_PER_WORD;
    if lane * SCALES_PER_WORD < count + skipped {
        var bits = 0u;
        var mask = 0u;
#repeat SCALES_PER_WORD
        // Before the first block, this wraps around to a team that does not exist.
        let team$N = lane * SCALES_PER_WORD + $N - skipped;
        let mask$N = nc_or_zero(nc_scale_mask($N, SCHEME), team$N < count);
        bits |= nc_pack_scale(team_scales[min(team$N, $TEAMS - 1u)], $N, SCHEME) & mask$N;
        mask |= mask$N;
#end
        store_scale_bits(address / SCALES_PER_WORD + lane, bits, mask);
    }
}
#end
