//! `narrowcast selftest`.

use std::env::consts::{ARCH, OS};
use std::io::{self, Write};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant, SystemTime};
use std::{panic, thread};

use anyhow::{Result, ensure};
use indicatif::{ProgressBar, ProgressStyle};
use narrowcast::selftest::{Case, random_cases, random_operation, suite};
use narrowcast::{Cast, Check, Device, Error, Format, Gpu, Operation};

use crate::cli::devices;

/// The float32 inputs in one case of the exhaustive test. Each thread holds one case at a time.
const STRETCH: u32 = 1 << 20;

#[derive(clap::Args)]
pub struct Arguments {
    /// gpu, auto, an adapter's name, or cpu (which is checked against the slow reference)
    #[arg(long, default_value = "gpu")]
    device: String,
    /// Also convert all 2^32 float32 values to each named format
    #[arg(long, conflicts_with_all = ["random", "seed"])]
    exhaustive: bool,
    /// Limit the exhaustive test to this format
    #[arg(long = "to", value_name = "FORMAT", requires = "exhaustive")]
    formats: Vec<Format>,
    /// Check random operations for this long, in place of the usual ones
    #[arg(long, value_name = "SECONDS", value_parser = clap::value_parser!(u64).range(1..))]
    random: Option<u64>,
    /// Check only the random operation of this seed or, with --random, start from it
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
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

    let mut failures = match (arguments.random, arguments.seed) {
        (None, None) => check_suite(&device)?,
        (None, Some(seed)) => check_seed(&device, seed)?,
        (Some(seconds), first) => check_random(&device, Duration::from_secs(seconds), first)?,
    };
    if arguments.exhaustive {
        let named = Format::ALL.iter().copied().filter(|format| !format.is_complex()).collect();
        for format in if arguments.formats.is_empty() { named } else { arguments.formats } {
            failures += check_every_f32(&device, format)?;
        }
    }
    ensure!(
        failures == 0,
        "{failures} cases failed; please report this, with all of the text above"
    );
    Ok(writeln!(out, "passed")?)
}

fn check_suite(device: &Device) -> Result<u64> {
    let cases = suite();
    let tally = Tally::new("formats, modes and schemes".to_owned(), cases.len() as u64)?;
    share(device, cases, |case| {
        tally.bar.inc(1);
        tally.check(device, &case?, "")
    })?;
    tally.finish()
}

fn check_every_f32(device: &Device, format: Format) -> Result<u64> {
    let starts = (0..u32::MAX / STRETCH + 1).map(|nth| nth * STRETCH);
    let tally = Tally::new(format!("every float32 to {format}"), starts.len() as u64)?;
    share(device, starts, |start| {
        tally.bar.inc(1);
        tally.check(device, &Case::every_f32(Cast::to(format), start..=start + (STRETCH - 1))?, "")
    })?;
    tally.finish()
}

fn check_seed(device: &Device, seed: u64) -> Result<u64> {
    let tally = Tally::new(format!("seed {seed}, {}", random_operation(seed)), 1)?;
    tally.check_seed(device, seed)?;
    tally.finish()
}

fn check_random(device: &Device, duration: Duration, first: Option<u64>) -> Result<u64> {
    // The clock gives each run new operations.
    let now = SystemTime::now().duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
    let first = first.unwrap_or(now.as_micros() as u64 % 1_000_000_000_000);
    writeln!(io::stdout(), "seeds:   from {first}; --seed N repeats one")?;
    let (mut tally, mut count) = (Tally::new("random".to_owned(), duration.as_secs())?, 0);
    let in_time = |&nth: &u64| nth == 0 || tally.started.elapsed() < duration;
    share(device, (0..).take_while(in_time).inspect(|_| count += 1), |nth| {
        tally.bar.set_position(tally.started.elapsed().as_secs());
        tally.check_seed(device, first.wrapping_add(nth))
    })?;
    tally.title = format!("{count} random operations");
    tally.finish()
}

/// Does `work` on each task, on all cores, until the tasks end or one fails.
///
/// These are not rayon's threads, which the CPU kernels need while these wait for the driver.
fn share<T>(
    device: &Device,
    tasks: impl Iterator<Item = T> + Send,
    work: impl Fn(T) -> Result<()> + Sync,
) -> Result<()> {
    let is_shared = device.gpu().is_none_or(devices::takes_threads);
    let threads = if is_shared { rayon::current_num_threads() } else { 1 };
    let (tasks, stopped) = (Mutex::new(tasks), AtomicBool::new(false));
    let next = || tasks.lock().unwrap_or_else(PoisonError::into_inner).next();
    let worker = || {
        let mut mine = std::iter::from_fn(next).take_while(|_| !stopped.load(Relaxed));
        mine.try_for_each(&work).inspect_err(|_| stopped.store(true, Relaxed))
    };
    thread::scope(|scope| {
        let workers: Vec<_> = (0..threads).map(|_| scope.spawn(worker)).collect();
        workers.into_iter().try_for_each(|it| it.join().unwrap_or_else(|p| panic::resume_unwind(p)))
    })
}

/// The progress and totals of one part of the test.
struct Tally {
    title: String,
    bar: ProgressBar,
    print: Box<dyn Fn(String) -> io::Result<()> + Sync>,
    started: Instant,
    cases: AtomicU64,
    values: AtomicU64,
    failures: AtomicU64,
}

impl Tally {
    fn new(title: String, steps: u64) -> Result<Self> {
        let style = ProgressStyle::with_template("{msg} {wide_bar} {percent}% {eta}")?;
        let bar = ProgressBar::new(steps).with_style(style).with_message(title.clone());
        let [cases, values, failures] = [0; 3].map(AtomicU64::new);
        let print = Box::new(|line| writeln!(io::stdout(), "{line}"));
        Ok(Self { title, bar, print, started: Instant::now(), cases, values, failures })
    }

    /// Prints the case after `label` if it fails. Only a device that has stopped working is an error.
    fn check(&self, device: &Device, case: &Case, label: &str) -> Result<()> {
        let operation = case.operation();
        self.cases.fetch_add(1, Relaxed);
        self.values.fetch_add(operation.elements(), Relaxed);
        let Err(error) = case.check(device) else { return Ok(()) };
        self.failures.fetch_add(1, Relaxed);
        let way = if case.is_counted() { "counted" } else { "uncounted" };
        self.bar.suspend(|| (self.print)(format!("FAILED {label}{operation}, {way}: {error}")))?;
        ensure!(
            matches!(error, Error::Mismatch { .. }) || still_works(device),
            "the device failed, so the test stops"
        );
        Ok(())
    }

    fn check_seed(&self, device: &Device, seed: u64) -> Result<()> {
        // Each operation's kernels are dropped with its `Gpu`, or a long run would fill memory.
        let fresh = device.gpu().map(|gpu| Gpu::from_device(gpu.device(), gpu.queue()));
        let device = fresh.map_or_else(Device::cpu, |gpu| gpu.cross_check(Check::Off).into());
        random_cases(seed)
            .try_for_each(|case| self.check(&device, &case?, &format!("seed {seed}, ")))
    }

    /// Prints a summary, and returns how many cases failed.
    fn finish(self) -> Result<u64> {
        self.bar.finish_and_clear();
        let (title, seconds) = (self.title, self.started.elapsed().as_secs_f64());
        let [cases, values, failures] =
            [self.cases, self.values, self.failures].map(AtomicU64::into_inner);
        (self.print)(format!(
            "{title}: {cases} cases, {values} values, {failures} failed, {seconds:.1} s"
        ))?;
        Ok(failures)
    }
}

/// Tells a kernel that the driver refuses from a device that is lost.
fn still_works(device: &Device) -> bool {
    let simplest = Operation::convert(Cast::to(Format::BFLOAT16), Format::FLOAT32, 32);
    Case::new(simplest, 0).and_then(|case| case.uncounted().check(device)).is_ok()
}

#[cfg(test)]
mod tests {
    use narrowcast::wgpu;

    use super::*;

    /// How a sweep of `seeds` ends, and the lines that it prints.
    fn sweep(
        device: &Device,
        seeds: impl Iterator<Item = u64> + Send,
    ) -> (Result<()>, Vec<String>) {
        let (sender, lines) = std::sync::mpsc::channel();
        let print = Box::new(move |line| sender.send(line).map_err(io::Error::other));
        let tally = Tally { print, ..Tally::new(String::new(), 1).unwrap() };
        let ending = share(device, seeds, |seed| tally.check_seed(device, seed));
        (ending, lines.try_iter().collect())
    }

    #[test]
    fn a_sweep_goes_on_after_failures_and_names_their_seeds() {
        // This device has bindings enough for a cast, and too few to count its losses.
        let limits = wgpu::Limits {
            max_storage_buffers_per_shader_stage: 2,
            max_storage_buffers_in_vertex_stage: 0,
            max_storage_buffers_in_fragment_stage: 0,
            ..Default::default()
        };
        let adapter = &pollster::block_on(Gpu::adapters(None)).unwrap()[0];
        let device = Device::from(pollster::block_on(Gpu::from_adapter(adapter, limits)).unwrap());
        let is_cast = |&seed: &u64| random_operation(seed).scales_bytes() == 0;
        let seeds: Vec<u64> = (0..).filter(is_cast).take(3).collect();
        let (ending, lines) = sweep(&device, seeds.iter().copied());
        ending.unwrap();
        for seed in seeds {
            let start = format!("FAILED seed {seed}, {}, counted: ", random_operation(seed));
            assert!(lines.iter().any(|line| line.starts_with(&start)), "{start}: {lines:#?}");
        }
    }

    #[test]
    fn a_lost_device_stops_a_sweep() {
        let device = Device::open("gpu", Check::Off).unwrap();
        device.gpu().unwrap().device().destroy();
        let (ending, lines) = sweep(&device, 0..1000);
        assert!(ending.unwrap_err().to_string().contains("the test stops"));
        assert!((1..1000).contains(&lines.len()), "{lines:#?}");
    }
}
