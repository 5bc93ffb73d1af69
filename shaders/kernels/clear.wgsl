// Zeroes the blocks' maxima, as a compute pass has no command for it. Each unit is one block.

#import access/maxima
#import access/units

@compute @workgroup_size(WORKGROUP)
fn main(@builtin(workgroup_id) id: vec3<u32>, @builtin(local_invocation_index) lane: u32) {
    let unit = unit_of_window(open_window(id.x) * WORKGROUP + lane);
    if unit.exists { maxima[maximum_address(unit.block)] = 0u; }
}
