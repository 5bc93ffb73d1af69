// Stores each team's f32 scale.
fn store_scale(first_block: u32, lane: u32, scale: u32) {
    let block = first_block + lane / TEAM;
    if lane % TEAM == 0u && block < parameters.blocks { scales[parameters.block_base + block] = scale; }
}
