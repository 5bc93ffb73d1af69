// Casts and round trips, with no branch on the data.

// A cast needs to know nothing about its unit.
alias Contexts = u32;

fn element(code: vec2<u32>, random: u32, contexts: Contexts, position: u32) -> Lane {
    let there = cast_there(code, random);
    if !ROUND_TRIP { return Lane(there.code, there.lost, false); }
    let back = cast_back(there.code, 0u);
    let failed = FAILURE_SHOWS & (there.lost >= NC_UNDEFINED);
    return Lane(select(back.code, vec2(0u), failed), nc_chain(there.lost, back.lost), false);
}

@compute @workgroup_size(WORKGROUP)
fn main(@builtin(global_invocation_id) id: vec3<u32>, @builtin(local_invocation_index) lane: u32) {
    fill_table(lane);
    begin_tally(lane);
    var counts = vec4(0u);
    if unit_exists(id.x) {
        let mapped = map_unit(id.x, load_unit(id.x), 0u, 0u);
        store_unit(id.x, mapped.words);
        counts = counts_of(mapped.lost);
    }
    end_tally(lane, counts, 0u);
}
