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

// A unit's largest magnitude. For zero points there are two: those above zero and below it.
fn measure(words: array<u32, INPUT_WORDS>) -> vec2<u32> {
#if FINDS_ZERO_POINTS
    var ranks = vec2(0u);
#repeat UNIT
    let code$N = code_at(words[$N * INPUT_BITS / 32u], words[($N * INPUT_BITS / 32u + 1u) % INPUT_WORDS], $N * INPUT_BITS).x;
    let negative$N = (code$N & nc_sign_bit(INPUT)) != 0u;
    ranks = max(ranks, select(vec2(0u), vec2(nc_rank(code$N, INPUT)), vec2(!negative$N, negative$N)));
#end
    // In a format with no sign, rank 0 is not zero.
    return vec2(nc_value(ranks.x, INPUT), nc_or_zero(nc_value(ranks.y, INPUT), ranks.y != 0u));
#else
    return vec2(unit_amax(words), 0u);
#end
}

// The scale of a block, from what `measure` found in it. A search has the whole block in one unit.
fn choose_scale(extent: vec2<u32>, tensor_scale: u32, unit: Unit) -> u32 {
#if FINDS_ZERO_POINTS
    return nc_range_scale(extent.x, extent.y, SCHEME);
#elif SEARCHES
#import library/search
    let words = held[0].words;
    var values: NcSixteen;
#repeat UNIT
    let code$N = code_at(words[$N * INPUT_BITS / 32u], words[($N * INPUT_BITS / 32u + 1u) % INPUT_WORDS], $N * INPUT_BITS).x;
    values[$N / 4u][$N % 4u] = nc_or_zero(nc_decode_narrow(code$N, INPUT), $N < unit.length);
#end
    return nc_search_scale(values, nc_block_scale(extent.x, SCHEME, tensor_scale), tensor_scale);
#else
    return nc_block_scale(extent.x, SCHEME, tensor_scale);
#end
}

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
    var extent = vec2(0u);
#repeat HELD_UNITS
    extent = max(extent, measure(held[$N].words));
#end
    if REREADS {
        for (var nth = member + HELD_UNITS * TEAM; nth < units_per_block(); nth += TEAM) {
            extent = max(extent, measure(load_unit(unit_of_block(block, nth))));
        }
    }
    if TEAM > 1u { extent.x = largest_in_slot(FIRST_TEAM_SLOT + team, extent.x); }
#if FINDS_ZERO_POINTS
    if TEAM > 1u { extent.y = largest_in_slot(FIRST_TEAM_SLOT + TEAMS + team, extent.y); }
#end

    let amax = max(extent.x, extent.y);
    let scale = choose_scale(extent, tensor.scale, unit_of_block(block, 0u));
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
