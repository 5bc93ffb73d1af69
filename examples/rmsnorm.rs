//! RMSNorm fused with quantizing to fp8, in one pass over memory. The kernel is `rmsnorm.wgsl`.

mod engine;

use engine::{Engine, compare, compare_within, numbers};
use narrowcast::{Quantized, Scheme, Shape, wgsl};

const ROWS: usize = 24;
const WIDTH: usize = 2048;
const EPSILON: f32 = 1e-5;

fn rmsnorm<'a>(row: &'a [f32], gain: &'a [f32]) -> impl Iterator<Item = f32> + 'a {
    let mean_square = row.iter().map(|&x| f64::from(x).powi(2)).sum::<f64>() / WIDTH as f64;
    let rms = (mean_square as f32 + EPSILON).sqrt();
    row.iter().zip(gain).map(move |(x, gain)| x / rms * gain)
}

fn main() -> engine::Result<()> {
    let engine = Engine::new()?;
    let (x, gain) = (numbers(ROWS * WIDTH, 1), numbers(WIDTH, 2));
    let [codes, scales, normalized] =
        [ROWS * WIDTH, 4 * ROWS, 4 * ROWS * WIDTH].map(|bytes| engine.zeros(bytes as u64));
    let constants = format!("const WIDTH = {WIDTH}u;\nconst EPSILON = {EPSILON};\n");
    let source = constants + include_str!("rmsnorm.wgsl") + &wgsl::library();
    let buffers = [&engine.upload(&x), &engine.upload(&gain), &codes, &scales, &normalized];
    engine.run(&engine.kernel(&source, &buffers), ROWS as u32);

    // The norm's last bits depend on the device. The codes and scales that follow from it do not.
    let normalized: Vec<f32> = engine.download(&normalized)?;
    let on_cpu: Vec<f32> = x.chunks(WIDTH).flat_map(|row| rmsnorm(row, &gain)).collect();
    compare_within(1e-5, "the normalized values", &normalized, &on_cpu)?;
    let mut expected = Quantized::new(Scheme::FP8_ROW, Shape::new(ROWS as u64, WIDTH as u64))?;
    narrowcast::quantize(&normalized, &mut expected)?;
    compare("the codes", &engine.download(&codes)?, &expected.codes)?;
    compare("the scales", &engine.download(&scales)?, &expected.scales)?;
    println!("The fused kernel's {} codes and {ROWS} scales equal the CPU's.", ROWS * WIDTH);
    Ok(())
}
