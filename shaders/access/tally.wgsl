// The loss counters and the recorded amax. A workgroup gathers them, and adds them to the state.

#import access/reduce

const COUNTS = $COUNTS;
const RECORDS_AMAX = $RECORDS_AMAX;

// A sum of flags, as a count for each.
fn counts_of(lost: u32) -> vec4<u32> {
    return vec4(lost & 0xFFu, (lost >> 8u) & 0xFFu, (lost >> 16u) & 0xFFu, lost >> 24u);
}

// Every invocation calls this last.
fn tally(lane: u32, counts: vec4<u32>, amax: u32) {
#if TALLIES
#import access/state
    if COUNTS {
        if counts.x != 0u { atomicAdd(&slots[0], counts.x); }
        if counts.y != 0u { atomicAdd(&slots[1], counts.y); }
        if counts.z != 0u { atomicAdd(&slots[2], counts.z); }
        if counts.w != 0u { atomicAdd(&slots[3], counts.w); }
    }
    if RECORDS_AMAX { atomicMax(&slots[RECORDED_AMAX_SLOT], amax); }
    workgroupBarrier();
    if lane <= RECORDED_AMAX_SLOT {
        let total = atomicLoad(&slots[lane]);
        if total != 0u && lane == RECORDED_AMAX_SLOT {
            atomicMax(&states[parameters.state_index].amax, total);
        } else if total != 0u {
            let before = atomicAdd(&states[parameters.state_index].counters[2u * lane], total);
            if before + total < total { atomicAdd(&states[parameters.state_index].counters[2u * lane + 1u], 1u); }
        }
    }
#end
}
