// Writes the zeros that fill the last tiles of tiled scales. Each unit is one place in the tiles.

#import access/scales
#import access/units

@compute @workgroup_size(WORKGROUP)
fn main(@builtin(workgroup_id) id: vec3<u32>, @builtin(local_invocation_index) lane: u32) {
    let unit = unit_of_window(open_window(id.x) * WORKGROUP + lane);
    let is_padding = (unit.block.x >= parameters.scales_shape.x) | (unit.block.y >= parameters.scales_shape.y);
    if unit.exists && is_padding { store_scale(unit.block, 0u); }
}
