// Measures the whole tensor. Each workgroup leaves the largest magnitude that it saw in its own
// entry of the scratch buffer, so that no earlier dispatch has to clear anything.

#import access/held
#import access/maxima
#import access/reduce

@compute @workgroup_size(WORKGROUP)
fn main(
    @builtin(workgroup_id) id: vec3<u32>,
    @builtin(num_workgroups) groups: vec3<u32>,
    @builtin(local_invocation_index) lane: u32,
) {
    let group = open_window(id.x);
    clear_slots(lane);
    var amax = 0u;
    for (var share = group; share * HELD_UNITS * WORKGROUP < parameters.count; share += groups.x) {
#repeat HELD_UNITS
        held[$N].words = load_unit(unit_of_turn(share, lane, $N));
#end
#repeat HELD_UNITS
        amax = max(amax, unit_amax(held[$N].words));
#end
    }
    amax = largest_in_slot(TENSOR_AMAX_SLOT, amax);
    if lane == 0u { maxima[group] = max(amax, nc_or_zero(maxima[group], group < parameters.partials)); }
}
