// Quantizes or dequantizes with scales that are already known, for any shape.

fn scale_at(index: u32) -> u32 {
    return scale_of(locate(index).block);
}

@compute @workgroup_size(WORKGROUP)
fn main(@builtin(global_invocation_id) id: vec3<u32>, @builtin(local_invocation_index) lane: u32) {
    begin_tally(lane);
    var counts = vec4(0u);
    var amax = 0u;
    if unit_exists(id.x) {
        let words = load_unit(id.x);
        let place = locate(id.x * UNIT);
        amax = unit_amax(id.x, words);
        counts = scale_unit(id.x, words, scale_of(place.block), amax, place.run);
    }
    end_tally(lane, counts, amax);
}
