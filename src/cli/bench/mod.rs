//! The `bench` command: each path beside a copy of the same bytes.

mod copy;
mod gpu;
mod load;
#[cfg(test)]
mod tests;
mod timing;
mod workload;

use std::io::{self, Write};
use std::time::Duration;

use anyhow::{Result, bail};
use narrowcast::{Cast, Check, Device, Format, Scaling, Shape, Target};

use self::copy::Copier;
use self::load::Load;
use self::timing::{Estimate, estimates, repeat};
use self::workload::{Data, Direction, Workload};
use crate::cli::options::{
    LayoutOptions, TargetOptions, Usage, parse_scaling, parse_shape, with_scaling,
};
use crate::cli::table;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Times conversions of random data, each beside a copy of the same bytes
    Bench(Bench),
}

#[derive(clap::Args)]
pub struct Bench {
    /// auto (the CPU, and a hardware GPU if there is one), cpu, gpu or an adapter's name
    #[arg(long, default_value = "auto")]
    device: String,
    /// A format, or a scheme to dequantize; may be repeated [default: float32, and bfloat16 for a scheme]
    #[arg(long, value_name = "FORMAT|SCHEME")]
    from: Vec<Target>,
    /// A format or a scheme; may be repeated [default: a few of each]
    #[arg(long, value_name = "FORMAT|SCHEME")]
    to: Vec<Target>,
    /// How many elements, in rows of 4096 where they make whole rows; may be repeated [default: 16777216]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    elements: Vec<u64>,
    /// Rows and columns, such as 1024x4096; may be repeated
    #[arg(long, value_name = "ROWSxCOLS", value_parser = parse_shape)]
    shape: Vec<Shape>,
    /// Go to the target and back
    #[arg(long)]
    round_trip: bool,
    /// Where a scheme's scales come from: dynamic, delayed (with --path resident), or a number to use as the amax
    #[arg(long, value_parser = parse_scaling, default_value = "dynamic")]
    scaling: Scaling,
    /// Let each block of nvfp4 search for its best scale
    #[arg(long, requires = "to")]
    search: bool,
    /// Count what is lost on the resident path, as the other paths always do
    #[arg(long)]
    count_losses: bool,
    /// What the input holds
    #[arg(long, default_value = "random")]
    data: Data,
    /// Time only this path; may be repeated
    #[arg(long)]
    path: Vec<Path>,
    #[command(flatten)]
    options: TargetOptions,
    #[command(flatten)]
    layout: LayoutOptions,
    /// About how long to time each row
    #[arg(long, value_name = "N", default_value_t = 300)]
    milliseconds: u64,
    /// Print a list of rows as JSON
    #[arg(long)]
    json: bool,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum, serde::Serialize)]
#[serde(rename_all = "lowercase")]
enum Path {
    /// Slices, on the CPU
    Cpu,
    /// Buffers that stay on the GPU
    Resident,
    /// Slices, through the GPU, with and without the cross-check
    Host,
}

/// What one path made of some work.
#[derive(serde::Serialize)]
struct Timing {
    device: String,
    path: Path,
    /// On the host path, whether the CPU checked every bit.
    #[serde(skip_serializing_if = "Option::is_none")]
    checked: Option<bool>,
    seconds: f64,
    copy_seconds: f64,
    /// By what share the upper quartile exceeds the lower, in the call or its copy, whichever is more.
    spread: f64,
    /// Whether the samples of both agree.
    steady: bool,
    /// On the resident path, one dispatch that moves 16 bytes.
    #[serde(skip_serializing_if = "Option::is_none")]
    dispatch_seconds: Option<f64>,
}

impl Timing {
    fn new(device: String, path: Path, call: Estimate, copy: Estimate) -> Self {
        Self {
            device,
            path,
            checked: None,
            seconds: call.median,
            copy_seconds: copy.median,
            spread: call.spread.max(copy.spread),
            steady: call.is_steady() && copy.is_steady(),
            dispatch_seconds: None,
        }
    }
}

#[derive(serde::Serialize)]
struct Row {
    from: String,
    to: String,
    round_trip: bool,
    rounding: String,
    elements: u64,
    shape: [u64; 2],
    /// Read plus written.
    bytes: usize,
    #[serde(flatten)]
    timing: Timing,
}

impl Command {
    pub fn run(self) -> Result<()> {
        let Self::Bench(bench) = self;
        let (pairs, budget) = (bench.pairs()?, Duration::from_millis(bench.milliseconds));
        let uses_gpu = bench.wants(Path::Resident) || bench.wants(Path::Host);
        let device = Device::open(if uses_gpu { &bench.device } else { "cpu" }, Check::Full)?;
        if let Some(why) = device.fallback() {
            crate::cli::tell(format!(
                "{why}, so no GPU is timed; --device gpu takes a software adapter too"
            ));
        }
        let load = device.gpu().map(Load::new).transpose()?;
        let mut rows = Vec::new();
        for (format, target, direction) in pairs {
            for shape in bench.shapes() {
                let new = || {
                    Workload::new(format, target, direction, shape)?
                        .holding(bench.data)?
                        .laid_out(bench.layout)
                };
                let mut work = load.as_ref().map_or_else(new, |load| load.during(new))?;
                let mut timings = Vec::new();
                // The load rests meanwhile, as its thread would take a core from the CPU kernels.
                if bench.wants(Path::Cpu) {
                    timings.push(time_cpu(&mut work, budget)?);
                }
                if let Some(load) = load.as_ref().filter(|_| bench.wants(Path::Resident)) {
                    timings.push(gpu::resident(load, &work, bench.count_losses, budget)?);
                }
                if let Some(load) = load.as_ref().filter(|_| bench.wants(Path::Host)) {
                    timings.extend(gpu::host(load, &mut work, budget)?);
                }
                rows.extend(timings.into_iter().map(|timing| bench.row(&work, timing)));
            }
        }
        if bench.json {
            return Ok(writeln!(io::stdout(), "{}", serde_json::to_string_pretty(&rows)?)?);
        }
        let header = [
            "from",
            "to",
            "shape",
            "device",
            "path",
            ">time",
            ">G elements/s",
            ">GB/s",
            ">of a copy",
            "",
        ];
        Ok(table::print(&header, rows.iter().map(Row::cells))?)
    }
}

impl Bench {
    fn wants(&self, path: Path) -> bool {
        // The host path takes only dense, straight tensors.
        let is_usual = path != Path::Host || self.layout == LayoutOptions::default();
        (self.path.is_empty() && is_usual) || self.path.contains(&path)
    }

    fn shapes(&self) -> Vec<Shape> {
        let none_given = self.elements.is_empty() && self.shape.is_empty();
        let elements = if none_given { &[1 << 24][..] } else { &self.elements };
        let in_rows = |&len: &u64| match len % 4096 {
            0 => Shape::new(len / 4096, 4096),
            _ => Shape::new(1, len),
        };
        elements.iter().map(in_rows).chain(self.shape.iter().copied()).collect()
    }

    /// Each source with each target.
    fn pairs(&self) -> Result<Vec<(Format, Target, Direction)>> {
        let on_host = self.wants(Path::Cpu) || self.wants(Path::Host);
        match self.scaling {
            Scaling::Supplied => {
                bail!(Usage("bench has no scales to supply; give --scaling an amax".to_owned()))
            }
            Scaling::Delayed if on_host => {
                bail!(Usage("--scaling delayed needs --path resident".to_owned()))
            }
            _ => {}
        }
        let plain = |format| Target::Cast(Cast::to(format));
        let forward = if self.round_trip { Direction::RoundTrip } else { Direction::Encode };
        let sources: Vec<_> = match self.from.is_empty() {
            true => vec![None],
            false => self.from.iter().copied().map(Some).collect(),
        };
        let mut pairs = Vec::new();
        for from in sources {
            let usual: &[&str] = match from {
                _ if !self.to.is_empty() => &[],
                None => &["bf16", "fp16", "e4m3fn", "e5m2", "fp8-row", "mxfp8", "mxfp4", "nvfp4"],
                Some(Target::Cast(cast)) if cast.format.bits() > 8 => &["bf16", "fp16", "e4m3fn"],
                Some(_) => &["bf16", "f32"],
            };
            for to in self.to.iter().copied().map(Ok).chain(usual.iter().map(|name| name.parse())) {
                let to = to?;
                let is_scheme = matches!(to, Target::Scheme(_));
                let usual = plain(if is_scheme { Format::BFLOAT16 } else { Format::FLOAT32 });
                pairs.push(match (from.unwrap_or(usual), to) {
                    (Target::Cast(from), to) => (
                        from.format,
                        with_scaling(self.options.apply(to)?, self.scaling, self.search)?,
                        forward,
                    ),
                    _ if self.scaling != Scaling::Dynamic || self.data != Data::Random => {
                        bail!(Usage("--scaling and --data do not apply to dequantizing".to_owned()))
                    }
                    (from, Target::Cast(to)) if !self.round_trip => {
                        (to.format, self.options.apply(from)?, Direction::Decode)
                    }
                    (from, _) => bail!(Usage(format!(
                        "the scheme {from} can only be dequantized: give --to a float format, \
                         and no --round-trip"
                    ))),
                });
            }
        }
        Ok(pairs)
    }

    fn row(&self, work: &Workload, timing: Timing) -> Row {
        let mut names = [work.format.to_string(), work.target.to_string()];
        if work.direction == Direction::Decode {
            names.reverse();
        }
        let ([from, to], (read, written)) = (names, work.traffic());
        Row {
            from,
            to,
            round_trip: self.round_trip,
            rounding: self.options.rounding.to_string(),
            elements: work.shape.elements(),
            shape: [work.shape.rows, work.shape.columns],
            bytes: read + written,
            timing,
        }
    }
}

/// The copy is timed on one thread and on all, and the faster counts.
fn time_cpu(work: &mut Workload, budget: Duration) -> Result<Timing> {
    let (device, copier) = (Device::cpu(), std::cell::RefCell::new(Copier::new(work.traffic())?));
    let copy = |calls, threads| {
        let mut copier = copier.borrow_mut();
        repeat(calls, || {
            copier.run(threads);
            Ok(())
        })
    };
    let [time, alone, together] = estimates(
        budget,
        Duration::from_millis(2),
        || Ok(()),
        [
            &mut |calls| repeat(calls, || work.run(|job| device.run(job))),
            &mut |calls| copy(calls, 1),
            &mut |calls| copy(calls, rayon::current_num_threads()),
        ],
    )?;
    let faster = if alone.median < together.median { alone } else { together };
    Ok(Timing::new(device.name(), Path::Cpu, time, faster))
}

impl Row {
    fn cells(&self) -> Vec<String> {
        let Timing { device, path, checked, seconds, copy_seconds, spread, steady, .. } =
            &self.timing;
        let path = match (path, checked) {
            (Path::Cpu, _) => "cpu",
            (Path::Resident, _) => "resident",
            (Path::Host, Some(true)) => "host, checked",
            (Path::Host, _) => "host, unchecked",
        };
        let time = match seconds {
            ..1e-6 => format!("{:.0} ns", seconds * 1e9),
            ..1e-3 => format!("{:.2} µs", seconds * 1e6),
            _ => format!("{:.2} ms", seconds * 1e3),
        };
        vec![
            self.from.clone(),
            format!("{}{}", self.to, if self.round_trip { " and back" } else { "" }),
            format!("{}x{}", self.shape[0], self.shape[1]),
            device.clone(),
            path.to_owned(),
            time,
            format!("{:.2}", self.elements as f64 / seconds / 1e9),
            format!("{:.1}", self.bytes as f64 / seconds / 1e9),
            format!("{:.2}", copy_seconds / seconds),
            if *steady {
                String::new()
            } else {
                format!("samples disagree by {:.0}%", spread * 100.0)
            },
        ]
    }
}
