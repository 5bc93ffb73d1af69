//! `narrowcast selftest`.

use std::env::consts::{ARCH, OS};
use std::io::{self, Write};
use std::time::Instant;

use anyhow::{Result, ensure};
use indicatif::{ProgressBar, ProgressStyle};
use narrowcast::selftest::{Case, suite};
use narrowcast::{Cast, Check, Device, Error, Format};

use crate::devices;

/// The float32 inputs in one case of the exhaustive test.
const STRETCH: u32 = 1 << 22;

#[derive(clap::Args)]
pub struct Arguments {
    /// gpu, auto, an adapter's name, or cpu (which is checked against the slow reference)
    #[arg(long, default_value = "gpu")]
    device: String,
    /// Also convert all 2^32 float32 values to each named format
    #[arg(long)]
    exhaustive: bool,
    /// Limit the exhaustive test to this format
    #[arg(long = "to", value_name = "FORMAT", requires = "exhaustive")]
    formats: Vec<Format>,
}

pub fn run(arguments: Arguments) -> Result<()> {
    // Each case makes the comparison itself.
    let device = Device::open(&arguments.device, Check::Off)?;
    let mut out = io::stdout();
    writeln!(out, "narrowcast {} on {OS} {ARCH}", env!("CARGO_PKG_VERSION"))?;
    writeln!(out, "device:  {}", device.name())?;
    if let Some(gpu) = device.gpu() {
        writeln!(out, "driver:  {}", devices::driver(&gpu.device().adapter_info()))?;
    }
    writeln!(
        out,
        "against: the {}",
        if device.gpu().is_some() { "CPU kernels" } else { "reference" }
    )?;

    let mut failures = check("formats, modes and schemes", &device, suite())?;
    if arguments.exhaustive {
        let named = Format::ALL.iter().copied().filter(|format| !format.is_complex()).collect();
        for format in if arguments.formats.is_empty() { named } else { arguments.formats } {
            let starts = (0..u32::MAX / STRETCH + 1).map(|nth| nth * STRETCH);
            let cases = starts
                .map(|start| Case::every_f32(Cast::to(format), start..=start + (STRETCH - 1)));
            failures += check(&format!("every float32 to {format}"), &device, cases)?;
        }
    }
    ensure!(
        failures == 0,
        "{failures} cases failed; please report this, with all of the text above"
    );
    Ok(writeln!(out, "passed")?)
}

/// Prints each failure and a summary, and returns how many failed.
fn check(
    title: &str,
    device: &Device,
    cases: impl ExactSizeIterator<Item = narrowcast::Result<Case>>,
) -> Result<usize> {
    let (count, started) = (cases.len(), Instant::now());
    let style = ProgressStyle::with_template("{msg} {wide_bar} {percent}% {eta}")?;
    let bar = ProgressBar::new(count as u64).with_style(style).with_message(title.to_owned());
    let (mut values, mut failures) = (0, 0);
    for case in bar.wrap_iter(cases) {
        let case = case?;
        values += case.operation().elements();
        if let Err(error) = case.check(device) {
            bar.suspend(|| writeln!(io::stdout(), "FAILED {}: {error}", case.operation()))?;
            failures += 1;
            ensure!(
                matches!(error, Error::Mismatch { .. }),
                "the device failed, so the test stops"
            );
        }
    }
    bar.finish_and_clear();
    let seconds = started.elapsed().as_secs_f64();
    writeln!(
        io::stdout(),
        "{title}: {count} cases, {values} values, {failures} failed, {seconds:.1} s"
    )?;
    Ok(failures)
}
