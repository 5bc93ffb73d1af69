//! Converts a whole tensor from a slice: on a GPU with every bit cross-checked, or else on the CPU.

use std::time::Instant;

use narrowcast::{Cast, Check, Device, Format, Job, Values};

fn main() -> narrowcast::Result<()> {
    let device = Device::open("gpu", Check::Full).unwrap_or_else(|why| {
        println!("Using the CPU, because {why}.");
        Device::cpu()
    });
    let tensor: Vec<f32> =
        (0..1 << 22).map(|n| (n as f32).sin() * (n % 100) as f32 / 20.0).collect();
    println!("{} float32 values, on {}\n", tensor.len(), device.name());

    println!("format            bytes  RMS error  became zero  time, with compiling");
    for name in ["bf16", "fp16", "e4m3fn", "e5m2", "e2m3", "fp4"] {
        let (format, len): (Format, _) = (name.parse()?, tensor.len() as u64);
        let mut codes = vec![0u8; format.bytes_for(len) as usize];
        let started = Instant::now();
        let losses = device.run(Job::convert(Cast::to(format), &tensor, &mut codes)?)?;
        let elapsed = started.elapsed();

        let codes = Values::new(format, &codes, len)?;
        let (back, _) = narrowcast::convert_to_vec::<f32>(Cast::to(Format::FLOAT32), codes)?;
        let squares: f64 = tensor.iter().zip(&back).map(|(a, b)| f64::from(a - b).powi(2)).sum();
        let (bytes, error) = (format.bytes_for(len), (squares / len as f64).sqrt());
        println!("{format:14} {bytes:8}  {error:9.6}  {:11}  {elapsed:.0?}", losses.became_zero);
    }
    Ok(())
}
