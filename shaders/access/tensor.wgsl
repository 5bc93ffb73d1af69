// The values that all blocks of a tensor share.

#import access/parameters
#import access/reduce
#import access/scheme

struct Tensor {
    // The amax that was given, or that of the whole tensor. It is 0 where none is needed.
    amax: u32,
    // The second level of scale. It is 1 where the scheme has none.
    scale: u32,
}

fn tensor_amax(lane: u32) -> u32 {
#if AMAX_SOURCE == Parameter
    return nc_given_amax(parameters.amax);
#elif AMAX_SOURCE == Partials
#import access/maxima
    var amax = 0u;
    for (var nth = lane; nth < parameters.partials; nth += WORKGROUP) { amax = max(amax, maxima[nth]); }
    return largest_in_slot(TENSOR_AMAX_SLOT, amax);
#elif AMAX_SOURCE == LastStep
#import access/state
    return nc_given_amax(atomicLoad(&states[parameters.state_index].amax));
#elif AMAX_SOURCE == Prologue
#import access/state
    return states[parameters.state_index].prologue_amax;
#else
    return 0u;
#end
}

// Every invocation must call this. The first one also leaves a new tensor scale in the state.
fn find_tensor(group: u32, lane: u32) -> Tensor {
    let amax = tensor_amax(lane);
#if READS_TENSOR_SCALE
#import access/state
    return Tensor(amax, states[parameters.state_index].tensor_scale);
#else
    var scale = NC_F32_ONE;
#if FINDS_TENSOR_SCALE
    // One invocation divides, while the others wait for their loads.
    if lane == 0u { atomicStore(&slots[TENSOR_SCALE_SLOT], nc_tensor_scale(amax, SCHEME)); }
    workgroupBarrier();
    scale = atomicLoad(&slots[TENSOR_SCALE_SLOT]);
#end
#if WRITES_TENSOR_SCALE
#import access/state
    if (group | lane) == 0u { states[parameters.state_index].tensor_scale = scale; }
#end
    return Tensor(amax, scale);
#end
}
