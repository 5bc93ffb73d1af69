// Sets up the state before the main pass. Workgroups run in no order, so that pass cannot itself
// clear the amax that it records, or read one that it replaces.

#import access/state
#import access/tensor

@compute @workgroup_size(WORKGROUP)
fn main(@builtin(local_invocation_index) lane: u32) {
    clear_slots(lane);
    let tensor = find_tensor(0u, lane);
    if lane == 0u {
        states[parameters.state_index].prologue_amax = tensor.amax;
        if $RECORDS_AMAX { atomicStore(&states[parameters.state_index].amax, 0u); }
    }
}
