// The state buffer, which may hold the states of many operations. `src/wgsl/state.rs` mirrors one.

#import access/parameters

struct State {
    amax: atomic<u32>,
    tensor_scale: u32,
    // The amax that the prologue found, for the passes after it.
    prologue_amax: u32,
    padding: u32,
    // Four 64-bit counters, in the order of the NC_ flags.
    counters: array<atomic<u32>, 8>,
}

@group(0) @binding(5) var<storage, read_write> states: array<State>;
