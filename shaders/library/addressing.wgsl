// Where scales lie. An address counts scales, and a row and a column count blocks.

#import library/quantize

// The address of a block's scale, where each row starts `row_stride` scales after the last.
fn nc_scale_address(row: u32, column: u32, row_stride: u32) -> u32 {
    return row * row_stride + column;
}

// The address of a block's scale in the tiled layout, where `stride` scales make a row of tiles.
fn nc_place_in_tiles(row: u32, column: u32, stride: u32) -> u32 {
    return row / 128u * stride + column / 4u * 512u + row % 32u * 16u + row % 128u / 32u * 4u + column % 4u;
}

// The address of a block's scale in the tiled layout, where a row has `columns` blocks.
fn nc_tiled_scale_address(row: u32, column: u32, columns: u32) -> u32 {
    return nc_place_in_tiles(row, column, (columns + 3u) / 4u * 512u);
}

fn nc_scale_bits(scheme: NcScheme) -> u32 {
    let is_word = (scheme.scale_storage == NC_STORAGE_F32) | scheme.has_zero_points;
    return select(select(8u, 16u, nc_has_half_scales(scheme)), 32u, is_word);
}

// The index of the word that holds the scale at `address`.
fn nc_scale_word(address: u32, scheme: NcScheme) -> u32 {
    return address / (32u / nc_scale_bits(scheme));
}

// The scale at `address`, from the word that holds it.
fn nc_unpack_scale(word: u32, address: u32, scheme: NcScheme) -> u32 {
    return nc_shr(word, address * nc_scale_bits(scheme)) & nc_scale_mask(0u, scheme);
}

// A word that holds only the scale at `address`.
fn nc_pack_scale(scale: u32, address: u32, scheme: NcScheme) -> u32 {
    return nc_shl(scale, address * nc_scale_bits(scheme));
}

// The bits of its word that the scale at `address` takes.
fn nc_scale_mask(address: u32, scheme: NcScheme) -> u32 {
    return nc_pack_scale(nc_shr(0xFFFFFFFFu, 32u - nc_scale_bits(scheme)), address, scheme);
}
