//! A kernel of the user's own that ends by rounding its results to MXFP4, with narrowcast's WGSL
//! library, so that they never reach memory as floats.

mod engine;

use engine::{Engine, numbers};
use narrowcast::{Quantized, Scheme, Shape, wgsl};

const LEN: usize = 64 * 32;

/// Each invocation computes one block of max(a, b), and quantizes it.
const KERNEL: &str = "
@group(0) @binding(0) var<storage> a: array<f32>;
@group(0) @binding(1) var<storage> b: array<f32>;
@group(0) @binding(2) var<storage, read_write> codes: array<u32>;
@group(0) @binding(3) var<storage, read_write> scales: array<atomic<u32>>;

@compute @workgroup_size(64)
fn main(@builtin(local_invocation_index) block: u32) {
    var results: array<u32, 32>;
    var amax = 0u;
    for (var i = 0u; i < 32u; i++) {
        results[i] = bitcast<u32>(max(a[block * 32u + i], b[block * 32u + i]));
        amax = nc_amax(amax, results[i]);
    }

    let scale = nc_block_scale(amax, NC_MXFP4, NC_F32_ONE);
    let divisor = nc_divisor(scale, NC_MXFP4, NC_F32_ONE);
    atomicOr(&scales[block / 4u], scale << (block % 4u * 8u));
    for (var word = 0u; word < 4u; word++) {
        var eight = 0u;
        for (var i = 0u; i < 8u; i++) {
            eight |= nc_quantize(results[word * 8u + i], divisor, NC_MXFP4, 0u).code << (4u * i);
        }
        codes[block * 4u + word] = eight;
    }
}";

fn main() -> engine::Result<()> {
    let engine = Engine::new()?;
    let (a, b) = (numbers(LEN, 1), numbers(LEN, 2));
    let (codes, scales) = (engine.zeros(LEN as u64 / 2), engine.zeros(LEN as u64 / 32));
    let source = KERNEL.to_owned() + &wgsl::library();
    let kernel = engine.kernel(&source, &[&engine.upload(&a), &engine.upload(&b), &codes, &scales]);
    engine.submit(|encoder| {
        kernel.record_in(&mut encoder.begin_compute_pass(&Default::default()), 1)
    });

    let results: Vec<f32> = a.iter().zip(&b).map(|(a, b)| a.max(*b)).collect();
    let mut expected = Quantized::new(Scheme::MXFP4, Shape::new(1, LEN as u64))?;
    narrowcast::quantize(&results, &mut expected)?;
    assert_eq!(engine.download::<u8>(&codes)?, expected.codes);
    assert_eq!(engine.download::<u8>(&scales)?, expected.scales);
    println!("The fused kernel's {LEN} codes and {} scales equal the CPU's.", LEN / 32);
    Ok(())
}
