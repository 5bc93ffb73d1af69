// Zeroes the maxima. A compute pass has no command for it.

@compute @workgroup_size(WORKGROUP)
fn main(@builtin(global_invocation_id) id: vec3<u32>) {
    if id.x < parameters.blocks { maxima[parameters.block_base + id.x] = 0u; }
}
