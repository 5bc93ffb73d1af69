// Stores each team's one-byte scale. Four share a word, which one invocation must write whole.

var<workgroup> team_scale: array<u32, TEAMS>;

fn store_scale(first_block: u32, lane: u32, scale: u32) {
    if lane % TEAM == 0u { team_scale[lane / TEAM] = scale; }
    workgroupBarrier();
    let team = 4u * lane;
    if team < TEAMS && first_block + team < parameters.blocks {
        scales[(parameters.block_base + first_block) / 4u + lane] = team_scale[team]
            | (team_scale[team + 1u] << 8u) | (team_scale[team + 2u] << 16u) | (team_scale[team + 3u] << 24u);
    }
}
