// Loss counters and the recorded amax: gathered in the workgroup, then added to the state.

var<workgroup> tally: array<atomic<u32>, 5>;

fn begin_tally(lane: u32) {
    if lane < 5u { atomicStore(&tally[lane], 0u); }
    workgroupBarrier();
}

fn end_tally(lane: u32, counts: vec4<u32>, amax: u32) {
    if COUNTS {
        if counts.x != 0u { atomicAdd(&tally[0], counts.x); }
        if counts.y != 0u { atomicAdd(&tally[1], counts.y); }
        if counts.z != 0u { atomicAdd(&tally[2], counts.z); }
        if counts.w != 0u { atomicAdd(&tally[3], counts.w); }
    }
    if RECORDS_AMAX { atomicMax(&tally[4], amax); }
    workgroupBarrier();
    if lane < 5u {
        let total = atomicLoad(&tally[lane]);
        if total != 0u && lane == 4u {
            atomicMax(&state.amax, total);
        } else if total != 0u {
            let before = atomicAdd(&state.counters[2u * lane], total);
            if before + total < total { atomicAdd(&state.counters[2u * lane + 1u], 1u); }
        }
    }
}
