// Finds each block's scale and quantizes the block, reading it from memory once.
//
// A team of neighbouring invocations shares a block. Its members take the block's units in turn,
// keep them in registers while the team agrees on the largest magnitude, and then quantize them.

#import access/held
#import access/reduce
#import access/tally
#import access/tensor
#import access/units
#import kernels/scaled

// The invocations in a team, and the teams in a workgroup.
const TEAM = $TEAM;
const TEAMS = $TEAMS;
// Whether a block has more units than its team holds. The rest are then read again, mostly from the cache.
const REREADS = $REREADS;

@compute @workgroup_size(WORKGROUP)
fn main(@builtin(workgroup_id) id: vec3<u32>, @builtin(local_invocation_index) lane: u32) {
    let group = open_window(id.x);
    // Saying that a lone team is team 0 shows the compiler that its block is uniform.
    let team = nc_or_zero(lane / TEAM, TEAMS > 1u);
    let member = lane % TEAM;
    // A team past the window's end measures the last block again, as it must reach each barrier.
    let first_block = group * TEAMS;
    let found = block_of_window(first_block + team);
    let block = found.place;
    let has_block = found.exists;

#repeat HELD_UNITS
    held[$N].words = load_unit(unit_of_block(block, member + $N * TEAM));
#end
    clear_slots(lane);
    let tensor = find_tensor(group, lane);
    var amax = 0u;
#repeat HELD_UNITS
    amax = max(amax, unit_amax(held[$N].words));
#end
    if REREADS {
        for (var nth = member + HELD_UNITS * TEAM; nth < units_per_block(); nth += TEAM) {
            amax = max(amax, unit_amax(load_unit(unit_of_block(block, nth))));
        }
    }
    if TEAM > 1u { amax = largest_in_slot(FIRST_TEAM_SLOT + team, amax); }

    let scale = nc_block_scale(amax, SCHEME, tensor.scale);
    let context = context_for(scale, tensor.scale, amax);
    var counts = vec4(0u);
    for (var nth = member; has_block && nth < units_per_block(); nth += TEAM) {
        let unit = unit_of_block(block, nth);
        if unit.exists { counts += counts_of(scale_unit(unit, held[0].words, context)); }
        if HELD_UNITS == 1u && !REREADS { break; }
        move_up();
        if REREADS { held[HELD_UNITS - 1u].words = load_unit(unit_of_block(block, nth + HELD_UNITS * TEAM)); }
    }

#if GATHERS_SCALES
#import access/scales
    store_team_scales(first_block, min(TEAMS, parameters.count - first_block), lane, team, member == 0u, scale);
#elif WRITES_SCALES
#import access/scales
    if has_block && member == 0u { store_scale(block, scale); }
#end
    // In place, a team with no block may have read values that were already replaced.
    tally(lane, counts, nc_or_zero(amax, has_block));
}
