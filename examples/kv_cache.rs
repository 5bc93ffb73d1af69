//! A decode loop that appends K and V to quantized caches, straight from a fused QKV buffer.
//!
//! Each operation is prepared once, for the most rows that it will take. A step only says which
//! rows, so it makes no buffer, bind group or pipeline.

mod engine;

use engine::{Engine, compare, numbers};
use narrowcast::{
    Buffers, Format, Gpu, Operation, Prepared, Quantized, Rows, Scheme, Shape, View, wgpu,
};

const SCHEME: Scheme = Scheme::MXFP4;
/// A position has 8 heads of 64.
const WIDTH: u64 = 8 * 64;
const POSITIONS: u64 = 256;
const PROMPT: u64 = 19;

/// The cache of K or of V.
struct Cache {
    codes: wgpu::Buffer,
    scales: wgpu::Buffer,
    /// Attention reads this. A kernel can also read the codes itself, as `matvec.wgsl` does.
    floats: wgpu::Buffer,
    append: Prepared,
    read: Prepared,
}

impl Cache {
    /// Prepares the cache of the part that starts at `column` in each row of `qkv`.
    fn new(engine: &Engine, gpu: &Gpu, qkv: &wgpu::Buffer, column: u64) -> engine::Result<Self> {
        let read = Operation::dequantize(SCHEME, Format::FLOAT32, Shape::new(POSITIONS, WIDTH));
        let [codes, scales, floats] =
            [read.input_bytes(), read.scales_bytes(), read.output_bytes()]
                .map(|bytes| engine.zeros(bytes));
        let append = Operation::quantize(SCHEME, Format::FLOAT32, Shape::new(PROMPT, WIDTH))
            .input_view(View::at(column).row_stride(3 * WIDTH));
        let append = gpu.prepare(
            append,
            Buffers::new(qkv.slice(..), codes.slice(..)).scales(scales.slice(..)),
        )?;
        let read = gpu.prepare(
            read,
            Buffers::new(codes.slice(..), floats.slice(..)).scales(scales.slice(..)),
        )?;
        Ok(Self { codes, scales, floats, append, read })
    }

    /// Aims the next recording: it appends `count` rows at `position`, and reads all so far.
    fn aim(&mut self, position: u64, count: u64) -> narrowcast::Result<()> {
        self.append.set_rows(Rows { input: 0, output: position, count })?;
        self.read.set_rows(Rows { input: 0, output: 0, count: position + count })
    }

    /// Compares the full cache with what the CPU makes of all its rows at once.
    fn check(&self, engine: &Engine, mut values: Vec<f32>) -> engine::Result<()> {
        let mut expected = Quantized::new(SCHEME, Shape::new(POSITIONS, WIDTH))?;
        narrowcast::quantize(&values, &mut expected)?;
        narrowcast::dequantize(&expected, &mut values)?;
        compare("the codes", &engine.download(&self.codes)?, &expected.codes)?;
        compare("the scales", &engine.download(&self.scales)?, &expected.scales)?;
        compare(
            "the floats' bits",
            &engine.download::<u32>(&self.floats)?,
            bytemuck::cast_slice(&values),
        )
    }
}

fn main() -> engine::Result<()> {
    let engine = Engine::new()?;
    let gpu = Gpu::from_device(&engine.device, &engine.queue);
    let qkv = engine.zeros(4 * PROMPT * 3 * WIDTH);
    let mut caches =
        [Cache::new(&engine, &gpu, &qkv, WIDTH)?, Cache::new(&engine, &gpu, &qkv, 2 * WIDTH)?];

    let (mut position, mut history) = (0, Vec::new());
    while position < POSITIONS {
        // The prompt comes at once, and then one token at a time.
        let count = if position == 0 { PROMPT } else { 1 };
        // These numbers stand in for the engine's QKV projection.
        let projected = numbers((count * 3 * WIDTH) as usize, position);
        engine.queue.write_buffer(&qkv, 0, bytemuck::cast_slice(&projected));
        history.extend(projected);

        for cache in &mut caches {
            cache.aim(position, count)?;
        }
        engine.submit(|encoder| {
            let mut pass = encoder.begin_compute_pass(&Default::default());
            for cache in &caches {
                cache.append.record_in(&mut pass);
                cache.read.record_in(&mut pass);
            }
        });
        // An engine waits here too, for the token.
        engine.device.poll(wgpu::PollType::wait_indefinitely())?;
        position += count;
    }

    for (part, cache) in (1..).zip(&caches) {
        let rows = history.chunks(WIDTH as usize).skip(part).step_by(3);
        cache.check(&engine, rows.flatten().copied().collect())?;
    }
    println!("After {POSITIONS} positions, both {SCHEME} caches equal the CPU's.");
    Ok(())
}
