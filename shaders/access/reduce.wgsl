// Sums and maxima across a workgroup, each gathered in a slot of workgroup memory.

// Slots 0 to 3 are the loss counters.
const RECORDED_AMAX_SLOT = 4u;
const TENSOR_AMAX_SLOT = 5u;
const TENSOR_SCALE_SLOT = 6u;
const FIRST_BLOCK_SLOT = 7u;
// A team that has several members takes one slot from here on.
const FIRST_TEAM_SLOT = 8u;
const TEAM_SLOTS = $TEAM_SLOTS;

var<workgroup> slots: array<atomic<u32>, FIRST_TEAM_SLOT + TEAM_SLOTS>;

// Every invocation calls this first.
fn clear_slots(lane: u32) {
#if REDUCES
    // A workgroup may have as few as five invocations.
    if lane < FIRST_TEAM_SLOT / 2u {
        atomicStore(&slots[2u * lane], 0u);
        atomicStore(&slots[2u * lane + 1u], 0u);
    }
    if lane < TEAM_SLOTS { atomicStore(&slots[FIRST_TEAM_SLOT + lane], 0u); }
    workgroupBarrier();
#end
}

// The largest value that any invocation gives for `slot`. Every invocation must call this.
fn largest_in_slot(slot: u32, value: u32) -> u32 {
    atomicMax(&slots[slot], value);
    workgroupBarrier();
    return atomicLoad(&slots[slot]);
}
