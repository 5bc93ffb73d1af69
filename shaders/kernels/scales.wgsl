// Writes the scales that `apply` works out for itself, one word to an invocation.

@compute @workgroup_size(WORKGROUP)
fn main(@builtin(global_invocation_id) id: vec3<u32>) {
    let first = id.x * UNIT;
    if first >= parameters.blocks { return; }
    var word = 0u;
    for (var block = first; block < min(first + UNIT, parameters.blocks); block++) {
        word |= nc_shl(scale_of(parameters.block_base + block), 8u * (block - first));
    }
    scales[parameters.output_base + id.x] = word;
}
