// RMSNorm that writes fp8 with a scale for each row. A workgroup takes a row, and reads it once.

@group(0) @binding(0) var<storage> x: array<vec4<f32>>;
@group(0) @binding(1) var<storage> gain: array<vec4<f32>>;
@group(0) @binding(2) var<storage, read_write> codes: array<u32>;
@group(0) @binding(3) var<storage, read_write> scales: array<u32>;
// Only the example's check needs the floats. An engine drops this, and the line that writes it.
@group(0) @binding(4) var<storage, read_write> normalized: array<vec4<f32>>;

// The host declares WIDTH, a multiple of 4 * LANES, and EPSILON.
const LANES = 128u;
const TURNS = WIDTH / 4u / LANES;
var<workgroup> squares: array<f32, LANES>;
var<workgroup> row_amax: atomic<u32>;

@compute @workgroup_size(LANES)
fn main(@builtin(workgroup_id) row: vec3<u32>, @builtin(local_invocation_index) lane: u32) {
    let first = row.x * (WIDTH / 4u) + lane;
    var held: array<vec4<f32>, TURNS>;
    var sum = 0.0;
    for (var turn = 0u; turn < TURNS; turn++) {
        held[turn] = x[first + turn * LANES];
        sum += dot(held[turn], held[turn]);
    }
    squares[lane] = sum;
    for (var half = LANES / 2u; half > 0u; half /= 2u) {
        workgroupBarrier();
        if lane < half { squares[lane] += squares[lane + half]; }
    }
    workgroupBarrier();

    let factor = inverseSqrt(squares[0] / f32(WIDTH) + EPSILON);
    var amax = 0u;
    for (var turn = 0u; turn < TURNS; turn++) {
        held[turn] *= factor * gain[lane + turn * LANES];
        amax = nc_amax4(amax, bitcast<vec4<u32>>(held[turn]));
        normalized[first + turn * LANES] = held[turn];
    }
    atomicMax(&row_amax, amax);
    workgroupBarrier();

    let scale = nc_block_scale(atomicLoad(&row_amax), NC_FP8_ROW, NC_F32_ONE);
    let scaler = nc_scaler(scale, NC_FP8_ROW, NC_F32_ONE);
    for (var turn = 0u; turn < TURNS; turn++) {
        codes[first + turn * LANES] = nc_quantize4(bitcast<vec4<u32>>(held[turn]), scaler, NC_FP8_ROW, vec2(0u));
    }
    if lane == 0u { scales[row.x] = scale; }
}
