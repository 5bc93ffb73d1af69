//! A matrix-vector product that reads packed NVFP4 weights. The kernel is `matvec.wgsl`.

mod engine;

use engine::{Engine, compare_within, numbers};
use narrowcast::{Quantized, Scheme, Shape, wgsl};

const ROWS: usize = 96;
/// The kernel takes any multiple of 16.
const COLUMNS: usize = 2064;

fn main() -> engine::Result<()> {
    let (mut weights, x) = (numbers(ROWS * COLUMNS, 1), numbers(COLUMNS, 2));
    let mut packed = Quantized::new(Scheme::NVFP4, Shape::new(ROWS as u64, COLUMNS as u64))?;
    narrowcast::quantize(&weights, &mut packed)?;

    let engine = Engine::new()?;
    let (codes, scales) = (engine.upload(&packed.codes), engine.upload(&packed.scales));
    let (tensor_scale, y) = (engine.upload(&[packed.tensor_scale]), engine.zeros(4 * ROWS as u64));
    let source = include_str!("matvec.wgsl").to_owned() + &wgsl::library();
    let kernel = engine.kernel(&source, &[&codes, &scales, &tensor_scale, &engine.upload(&x), &y]);
    engine.run(&kernel, ROWS as u32);

    // The weights are the same to the bit, but the GPU adds the products in another order.
    narrowcast::dequantize(&packed, &mut weights)?;
    let dot = |row: &[f32]| {
        row.iter().zip(&x).map(|(&w, &x)| f64::from(w) * f64::from(x)).sum::<f64>() as f32
    };
    let expected: Vec<f32> = weights.chunks(COLUMNS).map(dot).collect();
    compare_within(1e-4, "the products", &engine.download(&y)?, &expected)?;
    println!("The product of {ROWS} x {COLUMNS} NVFP4 weights agrees with the CPU's.");
    Ok(())
}
