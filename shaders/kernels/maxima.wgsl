// Raises each block's entry in `maxima` to the largest magnitude that the window has in it.

// For the block in which the workgroup starts, which in a large block is all of its work.
var<workgroup> gathered: atomic<u32>;

fn raise(block: u32, first_block: u32, amax: u32) {
    if block == first_block { atomicMax(&gathered, amax); } else { atomicMax(&maxima[block], amax); }
}

@compute @workgroup_size(WORKGROUP)
fn main(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) lane: u32) {
    if lane == 0u { atomicStore(&gathered, 0u); }
    workgroupBarrier();
    let first_block = locate(group.x * WORKGROUP * UNIT).block;
    let unit = group.x * WORKGROUP + lane;
    if unit_exists(unit) {
        var place = locate(unit * UNIT);
        var amax = 0u;
        if place.run >= UNIT {
            amax = unit_amax(unit, load_unit(unit));
        } else {
            for (var index = unit * UNIT; index < unit * UNIT + unit_length(unit); index++) {
                if place.run == 0u {
                    raise(place.block, first_block, amax);
                    place = locate(index);
                    amax = 0u;
                }
                amax = max(amax, nc_value(nc_rank(input_code(index), VALUES), VALUES));
                place.run--;
            }
        }
        raise(place.block, first_block, amax);
    }
    workgroupBarrier();
    if lane == 0u { atomicMax(&maxima[first_block], atomicLoad(&gathered)); }
}
