//! `narrowcast inspect`.

use std::io::{self, Write};

use anyhow::Result;
use narrowcast::Target;
use narrowcast::files::{self, Inspection, Progress, Range, Trial};
use serde_json::{Value, json};

use super::{Input, Selection, histogram, progress::Bar, show};
use crate::cli::options::TargetOptions;
use crate::cli::table;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    input: Input,
    /// A format or scheme to try on the floats, and on tensors named exactly; may be repeated
    #[arg(long, value_name = "FORMAT|SCHEME")]
    to: Vec<Target>,
    #[command(flatten)]
    target: TargetOptions,
    #[command(flatten)]
    selection: Selection,
    /// Prints the result as JSON, with each tensor's own histogram
    #[arg(long)]
    json: bool,
}

pub fn run(
    arguments: Arguments,
    watcher: Option<&dyn Progress>,
    json: &mut dyn Write,
) -> Result<()> {
    // Beside a scheme, a format is spared what refines the scheme.
    let has_scheme = arguments.to.iter().any(|target| matches!(target, Target::Scheme(_)));
    let plain = TargetOptions { element: None, block: None, scale_rule: None, ..arguments.target };
    let refine = |&target: &Target| match target {
        Target::Cast(_) if has_scheme => plain.apply(target),
        _ => arguments.target.apply(target),
    };
    let targets = arguments.to.iter().map(refine).collect::<Result<Vec<_>>>()?;
    let input = arguments.input.open()?;
    let found = files::inspect(
        &input,
        &targets,
        &arguments.selection.into(),
        watcher.unwrap_or(&Bar::new()),
    )?;
    // Integers, such as token positions, say nothing of which float format fits.
    let counts = |row: &&Inspection<'_>| row.tensor.holds_floats() || !row.trials.is_empty();
    let floats: Vec<_> = found.iter().filter(counts).collect();
    let (mut range, mut trials) = (Range::default(), vec![Trial::default(); targets.len()]);
    for row in if floats.is_empty() { found.iter().collect() } else { floats } {
        range += &row.range;
        trials.iter_mut().zip(&row.trials).for_each(|(total, trial)| *total += *trial);
    }
    if arguments.json {
        let tensors = found.iter().map(|Inspection { tensor, range, trials, .. }| {
            let (name, format) = (tensor.name(), tensor.stored_as());
            let about = json!({ "name": name, "shape": tensor.axes(), "format": format });
            show::merged(about, findings(range, &targets, trials))
        });
        return Ok(show::json(
            json,
            &json!({ "total": findings(&range, &targets, &trials) }),
            tensors,
        )?);
    }
    print_ranges(&found)?;
    for (at, target) in targets.iter().enumerate() {
        print_trials(
            target,
            found.iter().filter_map(|row| Some((show::name(row.tensor), *row.trials.get(at)?))),
            trials[at],
        )?;
    }
    Ok(histogram::print(&range, &targets)?)
}

fn findings(range: &Range, targets: &[Target], trials: &[Trial]) -> Value {
    let trial = |(target, trial): (&Target, &Trial)| {
        let about = show::merged(json!({ "to": target.to_string() }), show::losses(trial.losses));
        show::merged(about, show::difference(&trial.difference))
    };
    json!({
        "min": range.extremes.map(|(least, _)| least),
        "max": range.extremes.map(|(_, greatest)| greatest),
        "smallest_magnitude": range.smallest,
        "zeros": range.zeros,
        "nan": range.nan,
        "infinite": range.infinite,
        "exponents": range.exponents,
        "targets": targets.iter().zip(trials).map(trial).collect::<Vec<_>>(),
    })
}

fn print_ranges(found: &[Inspection<'_>]) -> io::Result<()> {
    let row = |Inspection { tensor, range, .. }: &Inspection<'_>| {
        let (least, greatest) = range.extremes.unzip();
        let values =
            [least, greatest, range.smallest].map(|v| v.map_or("-".to_owned(), show::number));
        let counts = [range.zeros, range.nan, range.infinite].map(show::count);
        [[show::name(tensor), show::shape(tensor), tensor.stored_as()], values, counts].concat()
    };
    let header =
        ["tensor", "shape", "format", ">min", ">max", ">nearest 0", ">zeros", ">NaN", ">inf"];
    table::print(&header, found.iter().map(row))
}

fn print_trials(
    target: &Target,
    rows: impl Iterator<Item = (String, Trial)>,
    total: Trial,
) -> io::Result<()> {
    let row = |(name, Trial { difference, losses, .. })| {
        let errors =
            [name, show::percent(difference.relative_rms()), show::number(difference.largest)];
        [errors, [losses.overflowed, losses.became_zero, losses.nan].map(show::count)].concat()
    };
    let beyond = if matches!(target, Target::Scheme(_)) { ">clamped" } else { ">overflowed" };
    let header =
        [&format!("as {target}"), ">relative RMS", ">max error", beyond, ">became zero", ">NaN"];
    writeln!(io::stdout())?;
    table::print(&header, rows.chain([("all".to_owned(), total)]).map(row))
}
