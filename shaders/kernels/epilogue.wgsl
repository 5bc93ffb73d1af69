// Ends a step of delayed scaling. An amax that is zero or not finite would ruin the next step, so
// the one that this step was given takes its place.

#import access/parameters
#import access/state
#import library/quantize

@compute @workgroup_size(WORKGROUP)
fn main(@builtin(local_invocation_index) lane: u32) {
    // Every kernel binds the parameters, also under an automatic layout.
    _ = parameters.amax;
    if lane == 0u && !nc_is_usable(atomicLoad(&state.amax)) { atomicStore(&state.amax, state.prologue_amax); }
}
