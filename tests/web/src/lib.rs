//! The crate in a browser: its GPU paths against its CPU kernels, and those against the reference.
#![cfg(target_family = "wasm")]

mod cpu;
mod faults;
mod host;
mod resident;

use narrowcast::selftest::Case;
use narrowcast::{Cast, Format, Gpu, Rounding, Scheme, Shape, Target, Values};
use wasm_bindgen::prelude::wasm_bindgen;

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;

#[wasm_bindgen]
extern "C" {
    #[wasm_bindgen(js_namespace = console)]
    fn log(line: &str);
}

/// A panic aborts here, so a check reports a failure as an error, and the others go on.
fn ensure(holds: bool, otherwise: &str) -> Result {
    if holds { Ok(()) } else { Err(otherwise.into()) }
}

/// Values to convert, and what to convert them to.
struct Tensor {
    target: Target,
    format: Format,
    shape: Shape,
    case: Case,
}

impl Tensor {
    fn new(target: Target, format: Format, shape: Shape) -> Result<Self> {
        Ok(Self { target, format, shape, case: Case::new(target.encode(format, shape), 1)? })
    }

    fn values(&self) -> narrowcast::Result<Values<'_>> {
        Values::new(self.format, self.case.input(), self.shape.elements())
    }
}

/// Casts and schemes of every kind, in a shape that ends within a block and within a word.
fn tensors() -> Result<Vec<Tensor>> {
    // An index that a 32-bit `usize` cannot hold decides the random bits.
    let (random, far) = (Rounding::Stochastic, (5 << 32) - 1000);
    let cast = |format| Target::Cast(Cast::to(format));
    let stochastic = Cast::to(Format::FLOAT8_E5M2).rounding(random).seed(1).first_index(far);
    [
        (cast(Format::FLOAT8_E4M3FN), Format::FLOAT32),
        (cast(Format::BFLOAT16), Format::FLOAT64),
        (cast(Format::FLOAT16), Format::FLOAT6_E3M2FN),
        (Target::Cast(stochastic), Format::FLOAT16),
        (Target::Scheme(Scheme::MXFP8.rounding(random).first_index(far)), Format::FLOAT32),
        (Target::Scheme(Scheme::NVFP4), Format::BFLOAT16),
        ("fp8-tensor".parse()?, Format::FLOAT32),
        ("fp8-block".parse()?, Format::BFLOAT16),
        ("int4-group".parse()?, Format::FLOAT16),
    ]
    .into_iter()
    .map(|(target, format)| Tensor::new(target, format, Shape::new(7, 333)))
    .collect()
}

#[derive(Default)]
struct Tally {
    checks: u32,
    values: u64,
    failed: u32,
}

impl Tally {
    fn add(&mut self, name: &str, values: u64, outcome: Result) {
        self.checks += 1;
        self.values += values;
        self.failed += u32::from(outcome.is_err());
        log(&outcome.map_or_else(|why| format!("FAILED {name}: {why}"), |()| format!("ok {name}")));
    }

    fn add_tensor(&mut self, path: &str, tensor: &Tensor, outcome: Result) {
        self.add(&format!("{path}: {}", tensor.case.operation()), tensor.shape.elements(), outcome);
    }
}

async fn check_all() -> Result<String> {
    let (gpu, mut tally) = (Gpu::open_async().await?, Tally::default());
    for tensor in &tensors()? {
        tally.add_tensor("CPU", tensor, cpu::matches_the_reference(tensor));
        tally.add_tensor("host", tensor, host::matches_the_cpu(&gpu, tensor).await);
        tally.add_tensor("resident", tensor, resident::matches_the_cpu(&gpu, tensor).await);
    }
    for (check, tensor) in host::several_chunks()? {
        let outcome = host::matches_the_cpu(&gpu.clone().cross_check(check), &tensor).await;
        tally.add_tensor(&format!("chunks, cross-check {check}"), &tensor, outcome);
    }
    tally.add("sizes past 32 bits", 0, cpu::refuses_what_memory_cannot_hold());
    tally.add("blocks past 32 bits", 0, cpu::takes_huge_blocks());
    tally.add("blocking prepare", 0, resident::blocking_needs_a_verified_kernel().await);
    tally.add("updates", 0, resident::updates().await);
    tally.add("a dropped call", 0, faults::a_dropped_call_does_no_harm(&gpu).await);
    tally.add("a foreign buffer", 0, faults::another_devices_buffer_is_an_error(&gpu).await);
    tally.add("a lost device", 0, faults::a_lost_device_is_an_error().await);
    let Tally { checks, values, failed } = tally;
    Ok(format!("{checks} checks of {values} values, {failed} failed, on {}", gpu.name()))
}

/// Logs a line for each check, and then one that starts with `finished:`.
#[wasm_bindgen]
pub async fn run() {
    std::panic::set_hook(Box::new(|panic| {
        log(&format!("finished: {}", panic.to_string().replace('\n', " ")))
    }));
    let summary = check_all().await.unwrap_or_else(|error| format!("error: {error}"));
    log(&format!("finished: {summary}"));
}
