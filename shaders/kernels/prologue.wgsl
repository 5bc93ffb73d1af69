// Sets up the state for the main pass, which may then overwrite the amax that it was given.

@compute @workgroup_size(WORKGROUP)
fn main() {
    // Every kernel binds the parameters, also under an automatic layout.
    _ = parameters.amax;
    let amax = nc_given_amax(tensor_amax());
    state.given_amax = amax;
    if SCHEME.scale == NC_SCALE_NVFP4 && !SUPPLIED { state.tensor_scale = nc_tensor_scale(amax, SCHEME); }
    if RECORDS_AMAX { atomicStore(&state.amax, 0u); }
}
