// y = W x, where W is packed NVFP4. A workgroup takes a row, and each invocation a block at a time.

@group(0) @binding(0) var<storage> codes: array<vec2<u32>>; // A block is 16 codes of 4 bits.
@group(0) @binding(1) var<storage> scales: array<u32>;
@group(0) @binding(2) var<storage> tensor_scale: u32;
@group(0) @binding(3) var<storage> x: array<vec4<f32>>;
@group(0) @binding(4) var<storage, read_write> y: array<f32>;

const LANES = 64u;
var<workgroup> sums: array<f32, LANES>;

fn dot8(weights: NcEight, at: u32) -> f32 {
    return dot(bitcast<vec4<f32>>(weights.low), x[at]) + dot(bitcast<vec4<f32>>(weights.high), x[at + 1u]);
}

@compute @workgroup_size(LANES)
fn main(@builtin(workgroup_id) row: vec3<u32>, @builtin(local_invocation_index) lane: u32) {
    let blocks = arrayLength(&x) / 4u;
    var sum = 0.0;
    for (var block = lane; block < blocks; block += LANES) {
        let address = nc_scale_address(row.x, block, blocks);
        let scale = nc_unpack_scale(scales[nc_scale_word(address, NC_NVFP4)], address, NC_NVFP4);
        let scaler = nc_scaler(scale, NC_NVFP4, tensor_scale);
        let words = codes[row.x * blocks + block];
        sum += dot8(nc_dequantize8(words.x, scaler, NC_NVFP4), 4u * block);
        sum += dot8(nc_dequantize8(words.y, scaler, NC_NVFP4), 4u * block + 2u);
    }
    sums[lane] = sum;
    for (var half = LANES / 2u; half > 0u; half /= 2u) {
        workgroupBarrier();
        if lane < half { sums[lane] += sums[lane + half]; }
    }
    if lane == 0u { y[row.x] = sums[0]; }
}
