//! What a conversion lost, as its summary ends.

use std::io::{self, Write};

use narrowcast::files::{Norms, Plan, Report, Step};
use narrowcast::{Losses, Target};

use super::show;
use crate::cli::table;

const SHOWN: usize = 5;

/// Prints the worst tensors. A cast's counts come too: under a scheme, zeros and clamps are normal.
pub fn print(plan: &Plan<'_>, report: &Report, target: Target) -> io::Result<()> {
    let is_cast = matches!(target, Target::Cast(_));
    let counts = |lost: Losses| [lost.overflowed, lost.became_zero, lost.nan];
    if is_cast {
        let [overflowed, zero, nan] = counts(report.total()).map(show::count);
        let values: u64 = plan.steps().iter().map(|step| step.tensor.elements()).sum();
        let values = show::counted(values as usize, "value");
        let line = format!("Of {values}: {overflowed} overflowed, {zero} became zero, {nan} NaN");
        writeln!(io::stdout(), "{line}")?;
    }
    let errors = report.errors.iter().map(|norms| norms.as_ref().map_or(0.0, Norms::relative_rms));
    let mut worst: Vec<_> = plan.steps().iter().zip(errors.zip(&report.losses)).collect();
    worst.retain(|(_, (error, lost))| *error > 0.0 || counts(**lost) != [0; 3]);
    if worst.is_empty() || plan.steps().len() == 1 {
        return Ok(());
    }
    // The error leaves out what became NaN or infinite, so those tensors come first.
    let is_broken = |lost: &Losses| is_cast && lost.nan + lost.overflowed > 0;
    worst.sort_by(|(_, a), (_, b)| is_broken(b.1).cmp(&is_broken(a.1)).then(b.0.total_cmp(&a.0)));
    let header = ["worst tensors", ">relative error", ">overflowed", ">became zero", ">NaN"];
    let header = if is_cast { &header[..] } else { &header[..2] };
    let row = |&(step, (error, lost)): &(&Step<'_>, (f64, &Losses))| {
        let cells = [show::name(step.tensor), show::percent(error)].into_iter();
        cells.chain(counts(*lost).map(show::count)).take(header.len()).collect()
    };
    writeln!(io::stdout())?;
    table::print(header, worst.iter().take(SHOWN).map(row))
}
