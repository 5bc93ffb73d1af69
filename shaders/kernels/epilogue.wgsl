// Ends a step of delayed scaling. An amax that is zero or not finite would ruin the next step, so
// the one that this step was given takes its place.

@compute @workgroup_size(WORKGROUP)
fn main() {
    // Every kernel binds the parameters, also under an automatic layout.
    _ = parameters.amax;
    if !nc_is_usable(atomicLoad(&state.amax)) { atomicStore(&state.amax, state.given_amax); }
}
