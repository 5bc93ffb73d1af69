//! Converts a whole tensor that is already on the caller's device, and counts what is lost there.

mod engine;

use engine::Engine;
use narrowcast::wgsl::State;
use narrowcast::{Buffers, Cast, Format, Gpu, Operation};

fn main() -> engine::Result<()> {
    let engine = Engine::new()?;
    let values: Vec<f32> =
        engine::numbers(1_000_000, 1).iter().map(|x| 500.0 * x.powi(5)).collect();
    let cast = Cast::to(Format::FLOAT8_E4M3FN);
    let operation = Operation::convert(cast, Format::FLOAT32, values.len() as u64);
    let (input, output) = (engine.upload(&values), engine.zeros(operation.output_bytes()));
    let state = engine.zeros(State::BYTES);

    let gpu = Gpu::from_device(&engine.device, &engine.queue);
    let buffers =
        Buffers::new(input.slice(..), output.slice(..)).state(state.slice(..)).count_losses();
    let to_fp8 = gpu.prepare(operation, buffers)?;
    engine.submit(|encoder| to_fp8.record(encoder));

    let (codes, losses) =
        (engine.download::<u8>(&output)?, engine.download::<State>(&state)?[0].losses());
    println!("{operation}: {losses:?}");
    assert!((codes, losses) == narrowcast::convert_to_vec(cast, &values)?);
    println!("Every code and count equals the CPU's.");
    Ok(())
}
