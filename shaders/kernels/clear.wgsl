// Zeroes the blocks' maxima, as a compute pass has no command for it. Each unit is one block.

#import access/maxima
#import access/units

@compute @workgroup_size(WORKGROUP)
fn main(@builtin(global_invocation_id) id: vec3<u32>) {
    let unit = unit_of_window(id.x);
    if unit.exists { maxima[maximum_address(unit.block)] = 0u; }
}
