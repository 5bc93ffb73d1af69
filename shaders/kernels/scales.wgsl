// Writes the scales that follow from the blocks' maxima. `kernels/apply` works out the same ones,
// but has no binding left to write them. Each unit is one block.

#import access/maxima
#import access/scales
#import access/tensor
#import access/units

@compute @workgroup_size(WORKGROUP)
fn main(@builtin(workgroup_id) id: vec3<u32>, @builtin(local_invocation_index) lane: u32) {
    let group = open_window(id.x);
    let tensor = find_tensor(group, lane);
    let unit = unit_of_window(group * WORKGROUP + lane);
    let scale = nc_block_scale(maxima[maximum_address(unit.block)], SCHEME, tensor.scale);
    if unit.exists { store_scale(unit.block, scale); }
}
