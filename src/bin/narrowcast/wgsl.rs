//! `narrowcast wgsl`.

use std::io::{self, Write};

use anyhow::{Result, bail};
use narrowcast::wgsl::{self, Dispatch, Kernel, Options, Plan, Role};
use narrowcast::{Format, Operation, Scaling, Shape, Target};
use serde_json::{Value, json};

use crate::options::{TargetOptions, Usage};

#[derive(clap::Args)]
pub struct Arguments {
    /// The input's format, or the scheme to dequantize
    #[arg(long, value_name = "FORMAT|SCHEME", requires = "to")]
    from: Option<Target>,
    /// The output's format, or the scheme to quantize to
    #[arg(long, value_name = "FORMAT|SCHEME", requires = "from")]
    to: Option<Target>,
    /// The tensor's axes, such as 4096 or 64x4096. This gives a dispatch plan
    #[arg(long, value_name = "AXES", value_parser = parse_shape, requires = "to")]
    shape: Option<Shape>,
    #[command(flatten)]
    target: TargetOptions,
    /// Round to the target, and write the input's format
    #[arg(long, alias = "round-trip", requires = "to")]
    fake_quant: bool,
    /// Where scales come from: dynamic, delayed, supplied, or a number to use as the amax
    #[arg(long, value_parser = parse_scaling, default_value = "dynamic", requires = "to")]
    scaling: Scaling,
    /// Add what is lost to the counters in the state buffer
    #[arg(long, requires = "to")]
    count_losses: bool,
    /// Leave the input's largest magnitude in the state buffer
    #[arg(long, requires = "to")]
    record_amax: bool,
    /// Read the input from the output buffer
    #[arg(long, requires = "to")]
    in_place: bool,
    /// Declare all bindings read_write, for ranges of one buffer
    #[arg(long, requires = "to")]
    shared_buffer: bool,
    /// Print JSON: every kernel, and with --shape the buffers and dispatches
    #[arg(long)]
    json: bool,
}

fn parse_shape(text: &str) -> Result<Shape> {
    let axes = text.split(['x', 'X', ',']).map(|axis| axis.trim().parse());
    Ok(Shape::of(&axes.collect::<Result<Vec<u64>, _>>()?))
}

fn parse_scaling(text: &str) -> Result<Scaling> {
    Ok(match text {
        "dynamic" => Scaling::Dynamic,
        "delayed" => Scaling::Delayed,
        "supplied" => Scaling::Supplied,
        amax => match amax.parse::<f32>() {
            Ok(amax) if amax.is_finite() && amax >= 0.0 => Scaling::Amax(amax),
            _ => {
                bail!("choose dynamic, delayed, supplied, or a finite number that is not negative")
            }
        },
    })
}

impl Arguments {
    fn operation(&self, from: Target, to: Target, shape: Shape) -> Result<Operation> {
        let format = |target: Target| -> Result<Format> {
            match target {
                Target::Cast(cast) => Ok(cast.format),
                Target::Scheme(_) => {
                    bail!(Usage("one of --from and --to must be a format".to_owned()))
                }
            }
        };
        if matches!(from, Target::Scheme(_)) && !self.fake_quant {
            return Ok(self.target.apply(from)?.decode(format(to)?, shape));
        }
        let to = match self.target.apply(to)? {
            Target::Scheme(scheme) => Target::Scheme(scheme.scaling(self.scaling)),
            _ if self.scaling != Scaling::Dynamic => {
                bail!(Usage("--scaling needs a scheme".to_owned()))
            }
            cast => cast,
        };
        Ok(if self.fake_quant {
            to.round_trip(format(from)?, shape)
        } else {
            to.encode(format(from)?, shape)
        })
    }

    fn plan(&self, from: Target, to: Target, shape: Shape) -> Result<Plan> {
        let &Self { count_losses, record_amax, in_place, shared_buffer, .. } = self;
        let options =
            Options { count_losses, record_amax, in_place, shared_buffer, ..Options::default() };
        Ok(Plan::new(self.operation(from, to, shape)?, options)
            .map_err(|error| Usage(error.to_string()))?)
    }
}

/// A usual shape, then rows of each length and alignment that can call for another kernel.
fn telling_shapes() -> impl Iterator<Item = Shape> {
    let powers = (0..21).map(|power| 1 << power);
    let columns = powers.flat_map(|power: u64| (0..7).map(move |odd| power + (1 << odd) / 2));
    let shapes = columns.flat_map(|columns| [1, 3, 256].map(|rows| Shape::new(rows, columns)));
    [Shape::new(4096, 4096)].into_iter().chain(shapes)
}

pub fn run(arguments: Arguments) -> Result<()> {
    let mut out = io::stdout().lock();
    let Some((from, to)) = arguments.from.zip(arguments.to) else {
        let library = wgsl::library();
        let text = if arguments.json {
            json!({ "library": library, "kernels": [] }).to_string()
        } else {
            library
        };
        return Ok(writeln!(out, "{text}")?);
    };
    let shapes = arguments.shape.map_or_else(|| telling_shapes().collect(), |shape| vec![shape]);
    let plans =
        shapes.iter().map(|&shape| arguments.plan(from, to, shape)).collect::<Result<Vec<_>>>()?;
    let mut kernels: Vec<Kernel> = Vec::new();
    for dispatch in plans.iter().flat_map(|plan| &plan.dispatches) {
        if !kernels.contains(&dispatch.kernel) {
            kernels.push(dispatch.kernel);
        }
    }
    kernels.sort_by_key(|kernel| !kernel.writes_output());

    if !arguments.json {
        if kernels.len() > 1 {
            eprintln!("note: this is the main kernel of {}; --json gives them all", kernels.len());
        }
        return Ok(write!(out, "{}", kernels.first().map(Kernel::source).unwrap_or_default())?);
    }
    let mut json = json!({ "kernels": kernels.iter().map(describe_kernel).collect::<Value>() });
    if let (Some(_), [plan]) = (arguments.shape, &plans[..]) {
        let roles = [Role::Input, Role::Output, Role::Scales, Role::Scratch, Role::State];
        let used = roles.into_iter().filter(|&role| plan.bytes(role) > 0);
        json["buffers"] = used.map(|role| (role.name(), plan.bytes(role))).collect();
        json["dispatches"] =
            plan.dispatches.iter().map(|d| describe_dispatch(d, &kernels)).collect();
    }
    Ok(writeln!(out, "{json}")?)
}

fn describe_kernel(kernel: &Kernel) -> Value {
    json!({
        "name": kernel.name(),
        "entry_point": kernel.entry_point(),
        "workgroup_size": kernel.workgroup_size(),
        "elements_per_invocation": kernel.elements_per_invocation(),
        "source": kernel.source(),
    })
}

fn describe_dispatch(dispatch: &Dispatch, kernels: &[Kernel]) -> Value {
    let bindings = dispatch.bindings.iter().map(|binding| {
        let (role, range) = (binding.role, &binding.range);
        json!({ "binding": role as u32, "buffer": role.name(), "offset": range.start, "size": range.end - range.start })
    });
    json!({
        "kernel": kernels.iter().position(|kernel| *kernel == dispatch.kernel),
        "workgroups": dispatch.workgroups,
        "parameters": dispatch.parameters(),
        "bindings": bindings.collect::<Value>(),
    })
}
