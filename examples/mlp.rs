//! A small MLP whose hidden activations are quantized to MXFP8 between its two layers. A step is
//! one submission, with a new seed for stochastic rounding, and nothing crosses to the host.

mod engine;

use engine::{Engine, numbers};
use narrowcast::{Buffers, Format, Gpu, Operation, Rounding, Scheme, Shape, wgsl};

const TOKENS: usize = 32;
const WIDTH: usize = 128;

const UP: &str = "
@group(0) @binding(0) var<storage> x: array<f32>;
@group(0) @binding(1) var<storage> weights: array<f32>;
@group(0) @binding(2) var<storage, read_write> hidden: array<f32>;

@compute @workgroup_size(128)
fn main(@builtin(workgroup_id) token: vec3<u32>, @builtin(local_invocation_index) unit: u32) {
    var sum = 0.0;
    for (var k = 0u; k < 128u; k++) { sum += x[token.x * 128u + k] * weights[unit * 128u + k]; }
    hidden[token.x * 128u + unit] = max(sum, 0.0);
}";

/// Reads the quantized activations, decoding them with narrowcast's library as it goes.
const DOWN: &str = "
@group(0) @binding(0) var<storage> codes: array<u32>;
@group(0) @binding(1) var<storage> scales: array<u32>;
@group(0) @binding(2) var<storage> weights: array<f32>;
@group(0) @binding(3) var<storage, read_write> y: array<f32>;

fn activation(i: u32) -> f32 {
    let code = nc_decode(codes[i / 4u] >> (i % 4u * 8u), NC_FLOAT8_E4M3FN);
    let scale = nc_decode(scales[i / 128u] >> (i / 32u % 4u * 8u), NC_FLOAT8_E8M0FNU);
    return bitcast<f32>(code) * bitcast<f32>(scale);
}

@compute @workgroup_size(128)
fn main(@builtin(workgroup_id) token: vec3<u32>, @builtin(local_invocation_index) unit: u32) {
    var sum = 0.0;
    for (var k = 0u; k < 128u; k++) { sum += activation(token.x * 128u + k) * weights[unit * 128u + k]; }
    y[token.x * 128u + unit] = sum;
}";

fn layer(x: &[f32], weights: &[f32]) -> Vec<f32> {
    let dot = |a: &[f32], b: &[f32]| a.iter().zip(b).map(|(a, b)| a * b).sum();
    x.chunks(WIDTH).flat_map(|row| weights.chunks(WIDTH).map(move |unit| dot(row, unit))).collect()
}

fn main() -> engine::Result<()> {
    let engine = Engine::new()?;
    let (x, w1, w2) =
        (numbers(TOKENS * WIDTH, 1), numbers(WIDTH * WIDTH, 2), numbers(WIDTH * WIDTH, 3));
    let scheme = Scheme::MXFP8.rounding(Rounding::Stochastic);
    let operation =
        Operation::quantize(scheme, Format::FLOAT32, Shape::new(TOKENS as u64, WIDTH as u64));
    let (floats, codes, scales) =
        (operation.input_bytes(), operation.output_bytes(), operation.scales_bytes());
    let [hidden, codes, scales, y] =
        [floats, codes, scales, floats].map(|bytes| engine.zeros(bytes));

    let up = engine.kernel(UP, &[&engine.upload(&x), &engine.upload(&w1), &hidden]);
    let buffers = Buffers::new(hidden.slice(..), codes.slice(..)).scales(scales.slice(..));
    let mut quantize =
        Gpu::from_device(&engine.device, &engine.queue).prepare(operation, buffers)?;
    let down = engine
        .kernel(&(DOWN.to_owned() + &wgsl::library()), &[&codes, &scales, &engine.upload(&w2), &y]);

    let exact = layer(&layer(&x, &w1).iter().map(|h| h.max(0.0)).collect::<Vec<_>>(), &w2);
    let norm = |values: &mut dyn Iterator<Item = f32>| values.map(|v| v * v).sum::<f32>().sqrt();
    for step in 0..3 {
        quantize.set_seed(step)?;
        engine.submit(|encoder| {
            let mut pass = encoder.begin_compute_pass(&Default::default());
            up.record_in(&mut pass, TOKENS as u32);
            quantize.record_in(&mut pass);
            down.record_in(&mut pass, TOKENS as u32);
        });
        // Read back only to show the error.
        let y = engine.download::<f32>(&y)?;
        let error =
            norm(&mut y.iter().zip(&exact).map(|(a, b)| a - b)) / norm(&mut exact.iter().copied());
        println!("step {step}: the output is {:.2}% from float32's", 100.0 * error);
        assert!(error < 0.05);
    }
    Ok(())
}
