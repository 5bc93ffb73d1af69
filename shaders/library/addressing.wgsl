// Where scales lie.

#import library/format

// The place of a block's scale in the tiled layout, where `stride` scales make a row of tiles.
fn nc_place_in_tiles(row: u32, column: u32, stride: u32) -> u32 {
    return row / 128u * stride + column / 4u * 512u + row % 32u * 16u + row % 128u / 32u * 4u + column % 4u;
}
