//! `narrowcast convert`.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::{cmp::Reverse, path::PathBuf, time::Instant};

use anyhow::{Result, bail};
use narrowcast::files::{
    self, Action, Loader, Norms, Options, Override, Plan, Progress, Report, Step, printable,
};
use narrowcast::{Check, Device, Overflow, Target};
use serde_json::{Value, json};

use super::{Input, Selection, losses, progress::Bar, show};
use crate::cli::options::{TargetOptions, Usage};
use crate::cli::table;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    input: Input,
    /// A file of any of those kinds or, from a folder, a folder
    output: PathBuf,
    /// A format such as bf16 or e4m3fn, or a scheme such as fp8-row or nvfp4
    #[arg(long, value_name = "FORMAT|SCHEME")]
    to: Target,
    #[command(flatten)]
    target: TargetOptions,
    /// Gives the tensors or modules that match another target, as in '*.down_proj=fp8-row', even
    /// if --include leaves them out. --block does not apply to it
    #[arg(long = "override", value_name = "GLOB=TARGET")]
    overrides: Vec<Override>,
    /// Rounds to the target, but keeps each tensor in its own format
    #[arg(long)]
    fake_quant: bool,
    /// Takes each NVFP4 block's scale from its largest value, not from a search for the least error
    #[arg(long, conflicts_with = "importance")]
    no_search: bool,
    /// Weights the search for NVFP4's or int4's scales by a safetensors file, which has one float32
    /// for each input channel under each weight's name
    #[arg(long, value_name = "FILE")]
    importance: Option<PathBuf>,
    /// Writes for one loader alone: a folder for transformers or vllm, or a file for comfyui
    #[arg(long = "for", value_name = "LOADER")]
    loader: Option<Loader>,
    /// Allows a cast that erases a matrix, makes bools of floats or leaves a folder 8 bits or fewer
    #[arg(long)]
    unscaled: bool,
    /// Quantizes an architecture that is not proven, by its names, or a tower that is included
    #[arg(long)]
    any_architecture: bool,
    #[command(flatten)]
    selection: Selection,
    /// Shows what would happen to each tensor, and writes nothing
    #[arg(long)]
    dry_run: bool,
    /// Replaces an existing file, an empty folder or a folder that is as narrowcast wrote it
    #[arg(long)]
    force: bool,
    /// Prints the result as JSON
    #[arg(long)]
    json: bool,
    /// cpu, gpu, auto (a hardware GPU, or else the CPU) or an adapter's name
    // A file's bytes start and end in host memory, where the CPU is the faster.
    #[arg(long, default_value = "cpu")]
    device: String,
    /// How much of a GPU's work the CPU checks: full, sample or off
    #[arg(long, default_value_t)]
    check: Check,
}

pub fn run(
    arguments: Arguments,
    watcher: Option<&dyn Progress>,
    json: &mut dyn Write,
) -> Result<()> {
    let start = Instant::now();
    let mut options = Options::to(arguments.target.apply(arguments.to)?);
    if let (scheme @ Target::Scheme(_), Some(policy)) = (options.target, arguments.target.overflow)
        && !matches!(policy, Overflow::Clamp | Overflow::Saturate)
    {
        bail!(Usage(format!(
            "--overflow {policy} does not apply to {scheme}, which always clamps"
        )));
    }
    (options.fake_quant, options.force) = (arguments.fake_quant, arguments.force);
    options.loader = arguments.loader;
    // The options that replace a part of a scheme are about `--to` alone.
    let shared = TargetOptions { element: None, block: None, scale_rule: None, ..arguments.target };
    for Override { pattern, target } in arguments.overrides {
        options.overrides.push(Override { pattern, target: shared.apply(target)? });
    }
    options.any_architecture = arguments.any_architecture;
    (options.search, options.importance) = (!arguments.no_search, arguments.importance);
    options.unscaled = arguments.unscaled;
    options.patterns = arguments.selection.into();
    let input = arguments.input.open()?;
    let plan = Plan::new(&input, &arguments.output, &options)?;

    let mut outcome = None;
    if !arguments.dry_run {
        let device = Device::open(&arguments.device, arguments.check)?;
        let report = match watcher {
            Some(watcher) => plan.run(&device, watcher)?,
            None => plan.run(&device, &Bar::new().catching_signals()?)?,
        };
        outcome = Some(Finished { report, device, seconds: start.elapsed().as_secs_f64() });
    }
    let (input, output) =
        (arguments.input.path.to_string_lossy(), arguments.output.to_string_lossy());
    if arguments.json {
        let about = json!({ "input": input, "output": output, "to": options.target.to_string() });
        return Ok(print_json(json, about, &plan, outcome.as_ref())?);
    }
    if arguments.dry_run {
        print_steps(&plan)?;
    }
    print_summary(&printable(&output), &plan, outcome.as_ref())?;
    Ok(outcome.map_or(Ok(()), |done| losses::print(&plan, &done.report, options.target))?)
}

struct Finished {
    report: Report,
    device: Device,
    seconds: f64,
}

fn verb(step: &Step<'_>) -> &'static str {
    match step.action {
        Action::Cast(_) if step.tensor.is_quantized() => "dequantize",
        Action::Cast(_) => "cast",
        Action::Quantize(_) => "quantize",
        Action::Round(..) => "round",
        _ => "copy",
    }
}

/// The bytes of tensor data before and after.
fn sizes(plan: &Plan<'_>) -> (u64, u64) {
    let steps = plan.steps().iter();
    (steps.clone().map(|step| step.tensor.bytes()).sum(), steps.map(Step::bytes).sum())
}

fn verdict_json(verdict: &files::Verdict) -> Value {
    let outcome = match verdict.outcome {
        files::Outcome::Runs => "runs",
        files::Outcome::Fails => "fails",
        files::Outcome::Garbage => "garbage",
    };
    let files::Verdict { loader, why, cure, tensor, .. } = verdict;
    json!({ "loader": loader.name(), "outcome": outcome, "why": why, "cure": cure, "tensor": tensor })
}

fn print_json(
    out: &mut dyn Write,
    about: Value,
    plan: &Plan<'_>,
    outcome: Option<&Finished>,
) -> io::Result<()> {
    let left_out: Vec<_> =
        plan.left_out().iter().map(|l| json!({ "name": l.name, "why": l.why })).collect();
    let kept = |step: &Step<'_>| Some(json!({ "name": step.tensor.name(), "why": step.kept? }));
    let (before, after) = sizes(plan);
    let planned = json!({
        "dry_run": outcome.is_none(),
        "input_bytes": before,
        "output_bytes": after,
        "kept": plan.steps().iter().filter_map(kept).collect::<Vec<_>>(),
        "importance": plan.weighted().map(|(n, lacking)| json!({ "weighted": n, "no_entry": lacking })),
        "left_out": left_out,
        "unproven": plan.is_unproven(),
        "loaders": plan.verdicts().iter().map(verdict_json).collect::<Vec<_>>(),
        "copied_weights": plan.copied_weights().map(|path| path.to_string_lossy()).collect::<Vec<_>>(),
    });
    let done = outcome.map(|Finished { report, device, seconds }| {
        json!({
            "device": device.name(),
            "fallback": device.fallback().map(ToString::to_string),
            "seconds": seconds,
            "resumed_shards": report.resumed_shards,
            "losses": show::losses(report.total()),
            "relative_rms_error": report.relative_rms(),
        })
    });
    let tensors = plan.steps().iter().enumerate().map(|(at, step)| {
        let planned = json!({
            "name": step.tensor.name(),
            "shape": step.tensor.axes(),
            "action": verb(step),
            "from": step.tensor.stored_as(),
            "to": step.stored_as(),
            "bytes": step.bytes(),
        });
        let done = outcome.map(|Finished { report, .. }| {
            let error = report.errors[at].map(|norms| norms.relative_rms());
            show::merged(show::losses(report.losses[at]), json!({ "relative_rms_error": error }))
        });
        show::merged(planned, done.unwrap_or_default())
    });
    show::json(out, &show::merged(show::merged(about, planned), done.unwrap_or_default()), tensors)
}

fn print_steps(plan: &Plan<'_>) -> io::Result<()> {
    let row = |step: &Step<'_>| {
        let (tensor, size) = (step.tensor, show::bytes(step.bytes()));
        vec![
            show::name(tensor),
            show::shape(tensor),
            verb(step).into(),
            tensor.stored_as(),
            step.stored_as(),
            size,
        ]
    };
    table::print(
        &["tensor", "shape", "action", "from", "to", ">size"],
        plan.steps().iter().map(row),
    )?;
    writeln!(io::stdout())
}

fn print_summary(output: &str, plan: &Plan<'_>, outcome: Option<&Finished>) -> io::Result<()> {
    const SHOWN: usize = 5;
    let mut out = io::stdout().lock();
    let (before, after) = sizes(plan);
    let did = if outcome.is_some() { "Wrote" } else { "Would write" };
    writeln!(
        out,
        "{did} {output}: {} of tensors, from {}",
        show::bytes(after),
        show::bytes(before)
    )?;
    let mut kinds = BTreeMap::<_, Vec<Option<Norms>>>::new();
    for (at, step) in plan.steps().iter().enumerate() {
        let from = step.tensor.stored_as();
        let kind = match step.action {
            Action::Copy => "copied unchanged".to_owned(),
            Action::Round(target, _) => {
                format!("rounded to {target}, kept as {}", step.stored_as())
            }
            _ => format!("from {from} to {}", step.stored_as()),
        };
        kinds.entry(Reverse(kind)).or_default().push(outcome.and_then(|o| o.report.errors[at]));
    }
    for (Reverse(kind), errors) in kinds {
        let count = show::counted(errors.len(), "tensor");
        let error = errors.into_iter().sum::<Option<Norms>>().map(|all| all.relative_rms());
        let error =
            error.map(|error| format!(", with a relative error of {}", show::percent(error)));
        writeln!(out, "  {count} {kind}{}", error.unwrap_or_default())?;
    }
    if let Some((weighted, lacking)) = plan.weighted() {
        let (weighted, count) = (show::counted(weighted, "tensor"), lacking.len());
        let example = lacking.first().map(|name| format!(", such as {}", printable(name)));
        let example = example.unwrap_or_default();
        writeln!(out, "  {weighted} weighted by importance; {count} with no entry{example}")?;
    }
    for path in plan.copied_weights() {
        writeln!(out, "  copied, and not converted: {}", printable(&path.to_string_lossy()))?;
    }
    let mut reasons = BTreeMap::<_, Vec<_>>::new();
    let kept = plan.steps().iter().filter_map(|s| Some((("kept", s.kept?), s.tensor.name())));
    let left = plan.left_out().iter().map(|left| (("left out", left.why), &*left.name));
    kept.chain(left).for_each(|(key, name)| reasons.entry(key).or_default().push(printable(name)));
    for ((fate, why), names) in reasons {
        let more = if names.len() > SHOWN {
            format!(" and {} more", names.len() - SHOWN)
        } else {
            String::new()
        };
        writeln!(out, "  {fate} ({why}): {}{more}", names[..names.len().min(SHOWN)].join(", "))?;
    }
    if plan.is_unproven() {
        writeln!(out, "  unproven: its layers were chosen by name, so check the model's outputs")?;
    }
    for verdict in plan.verdicts() {
        writeln!(out, "  {}", printable(&verdict.to_string()))?;
    }
    let Some(Finished { report, device, seconds }) = outcome else { return Ok(()) };
    if report.resumed_shards > 0 {
        writeln!(
            out,
            "  resumed after {}",
            show::counted(report.resumed_shards, "finished shard")
        )?;
    }
    let why = device.fallback().map(|why| format!(" ({why})")).unwrap_or_default();
    writeln!(out, "Ran on {} in {seconds:.2} s{why}", device.name())
}
