// A GPU's limit: reads one buffer and writes another, 16 bytes at a time, and does nothing else.

// How many vectors an invocation reads and writes. A workgroup's neighbours touch neighbours.
override READS: u32;
override WRITES: u32;

const GROUP = 128u;

@group(0) @binding(0) var<storage, read> input: array<vec4<u32>>;
@group(0) @binding(1) var<storage, read_write> output: array<vec4<u32>>;

@compute @workgroup_size(GROUP)
fn copy(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) lane: u32) {
    var sum = vec4<u32>();
    for (var step = 0u; step < READS; step++) {
        let at = (group.x * READS + step) * GROUP + lane;
        if at < arrayLength(&input) {
            sum ^= input[at];
        }
    }
    for (var step = 0u; step < WRITES; step++) {
        let at = (group.x * WRITES + step) * GROUP + lane;
        if at < arrayLength(&output) {
            output[at] = sum;
        }
    }
}
