//! `narrowcast wgsl`.

use std::io::{self, Write};

use anyhow::{Result, bail};
use narrowcast::wgsl::{self, Kernel, Options, Plan};
use narrowcast::{Format, Operation, Scaling, Shape, Target};
use serde_json::json;

use crate::cli::options::{
    LayoutOptions, TargetOptions, Usage, parse_scaling, parse_shape, with_scaling,
};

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
    #[command(flatten)]
    layout: LayoutOptions,
    /// Round to the target, and write the input's format
    #[arg(long, alias = "round-trip", requires = "to")]
    fake_quant: bool,
    /// Where scales come from: dynamic, delayed, supplied, or a number to use as the amax
    #[arg(long, value_parser = parse_scaling, default_value = "dynamic", requires = "to")]
    scaling: Scaling,
    /// Let each block of nvfp4 search for its best scale
    #[arg(long, requires = "to")]
    search: bool,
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
        let to = with_scaling(self.target.apply(to)?, self.scaling, self.search)?;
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
        Ok(Plan::new(self.layout.apply(self.operation(from, to, shape)?), options)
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
    let shapes = arguments.shape.map_or_else(
        || telling_shapes().filter(|shape| arguments.layout.fits(shape.columns)).collect(),
        |shape| vec![shape],
    );
    let mut plan = Plan::default();
    for shape in shapes {
        plan.dispatches.extend(arguments.plan(from, to, shape)?.dispatches);
    }
    if arguments.json {
        let json = plan.to_json();
        let variants = || json!({ "kernels": json["kernels"] });
        return Ok(writeln!(
            out,
            "{}",
            if arguments.shape.is_some() { json.clone() } else { variants() }
        )?);
    }
    let kernels = plan.kernels();
    if kernels.len() > 1 {
        crate::cli::tell(format!(
            "note: this is the main kernel of {}; --json gives them all",
            kernels.len()
        ));
    }
    Ok(write!(out, "{}", kernels.first().map(Kernel::source).unwrap_or_default())?)
}
