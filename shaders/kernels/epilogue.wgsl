// Ends a step of delayed scaling. An amax that is zero or not finite would ruin the next step, so
// the one that this step was given takes its place.

#import access/parameters
#import access/state
#import library/quantize

@compute @workgroup_size(WORKGROUP)
fn main(@builtin(local_invocation_index) lane: u32) {
    if lane == 0u && !nc_is_usable(atomicLoad(&states[parameters.state_index].amax)) { atomicStore(&states[parameters.state_index].amax, states[parameters.state_index].prologue_amax); }
}
