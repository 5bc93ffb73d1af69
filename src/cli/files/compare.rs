//! `narrowcast compare`.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::Result;
use narrowcast::Format;
use narrowcast::files::{self, Checkpoint, Comparison, Difference, Progress, Tensor};
use serde_json::json;

use super::{Selection, progress::Bar, show};
use crate::cli::table;

#[derive(clap::Args)]
pub struct Arguments {
    /// The original: a file or a model folder
    a: PathBuf,
    /// What is measured against it
    b: PathBuf,
    /// The format of each raw file, and each npy file of bytes or integers of its size
    #[arg(long, value_name = "FORMAT")]
    from: Option<Format>,
    /// Reads A's weights of this variant: fp16 is model.fp16.safetensors
    #[arg(long, value_name = "NAME", conflicts_with = "from")]
    variant: Option<String>,
    #[command(flatten)]
    selection: Selection,
    /// Prints the result as JSON
    #[arg(long)]
    json: bool,
}

pub fn run(
    arguments: Arguments,
    watcher: Option<&dyn Progress>,
    json: &mut dyn Write,
) -> Result<()> {
    let open = |path: &Path, variant| match super::open(path, arguments.from, variant) {
        // The other side may be the one that --from is for.
        Err(error @ files::Error::Usage(_)) => Checkpoint::open(path)
            .map_err(|other| if matches!(other, files::Error::Usage(_)) { error } else { other }),
        opened => opened,
    };
    let (a, b) = (open(&arguments.a, arguments.variant.as_deref())?, open(&arguments.b, None)?);
    let rows = files::compare(&a, &b, &arguments.selection.into(), watcher.unwrap_or(&Bar::new()))?;
    let mut total = Difference::default();
    for row in &rows {
        // Large integers that are the same, such as token positions, would drown the error.
        let is_float = row.original.is_some_and(Tensor::holds_floats);
        total += row.difference.filter(|d| is_float || d.differing > 0).unwrap_or_default();
    }
    Ok(if arguments.json { print_json(json, &rows, &total) } else { print_table(&rows, &total) }?)
}

/// The row's tensor, and why it was not compared.
fn subject<'a>(row: &Comparison<'a>) -> Option<(&'a Tensor, String)> {
    match (row.original, row.other) {
        (Some(a), Some(b)) => Some((a, format!("B is {} {}", b.stored_as(), show::shape(b)))),
        (Some(a), None) => Some((a, "only in A".to_owned())),
        (None, b) => Some((b?, "only in B".to_owned())),
    }
}

fn print_json(out: &mut dyn Write, rows: &[Comparison<'_>], total: &Difference) -> io::Result<()> {
    let tensors = rows.iter().filter_map(|row| {
        let (tensor, why) = subject(row)?;
        let (a, b) = (row.original.map(Tensor::stored_as), row.other.map(Tensor::stored_as));
        let about = json!({ "name": tensor.name(), "shape": tensor.axes(), "a": a, "b": b });
        let found = row
            .difference
            .as_ref()
            .map_or_else(|| json!({ "not_compared": why }), show::difference);
        Some(show::merged(about, found))
    });
    show::json(out, &json!({ "total": show::difference(total) }), tensors)
}

fn print_table(rows: &[Comparison<'_>], total: &Difference) -> io::Result<()> {
    let figures = |found: &Difference| {
        vec![
            show::count(found.differing),
            show::count(found.non_finite),
            show::number(found.largest),
            show::number(found.rms()),
            show::percent(found.relative_rms()),
        ]
    };
    let cells = rows.iter().filter_map(|row| {
        let (tensor, why) = subject(row)?;
        let stored = |side: Option<&Tensor>| side.map_or("-".to_owned(), Tensor::stored_as);
        let about =
            vec![show::name(tensor), show::shape(tensor), stored(row.original), stored(row.other)];
        Some([about, row.difference.as_ref().map_or(vec![why], figures)].concat())
    });
    let all = [vec!["all".to_owned()], vec![String::new(); 3], figures(total)].concat();
    let header = [
        "tensor",
        "shape",
        "A",
        "B",
        ">differing",
        ">NaN or inf",
        ">max error",
        ">RMS error",
        ">relative RMS",
    ];
    table::print(&header, cells.chain([all]))?;
    match rows.iter().filter(|row| row.difference.is_none()).count() {
        0 => Ok(()),
        skipped => {
            writeln!(io::stdout(), "\n{} could not be compared", show::counted(skipped, "tensor"))
        }
    }
}
