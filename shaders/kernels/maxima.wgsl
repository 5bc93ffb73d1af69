// Measures blocks that are too large for a team: it raises each block's entry in the scratch
// buffer to the largest magnitude that the window has in it.

#import access/load
#import access/maxima
#import access/reduce

@compute @workgroup_size(WORKGROUP)
fn main(@builtin(workgroup_id) id: vec3<u32>, @builtin(local_invocation_index) lane: u32) {
    let group = open_window(id.x);
    clear_slots(lane);
    let unit = unit_of_window(group * WORKGROUP + lane);
    let amax = unit_amax(load_unit(unit));
    // Most workgroups lie in one block, so that block takes one atomic operation for them all.
    let own = maximum_address(unit.block);
    let first = maximum_address(unit_of_window(group * WORKGROUP).block);
    if own != first { atomicMax(&maxima[own], amax); }
    let gathered = largest_in_slot(FIRST_BLOCK_SLOT, nc_or_zero(amax, own == first));
    if lane == 0u { atomicMax(&maxima[first], gathered); }
}
