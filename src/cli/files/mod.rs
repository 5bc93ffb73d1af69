//! The commands about files.

mod compare;
mod convert;
mod histogram;
mod inspect;
mod losses;
mod progress;
mod show;

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::anyhow;
use narrowcast::Format;
use narrowcast::files::{self, Checkpoint, Patterns, Progress, Setting};

use crate::cli::options::Usage;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Converts a safetensors, npy or raw file, or a model folder
    Convert(Box<convert::Arguments>),
    /// Shows each tensor's range, and what formats or schemes would lose
    Inspect(Box<inspect::Arguments>),
    /// Shows the error of each tensor between two checkpoints, quantized or not
    Compare(Box<compare::Arguments>),
}

impl Command {
    pub fn run(self) -> anyhow::Result<()> {
        let result = self.run_for(None, &mut std::io::stdout());
        result.map_err(|error| error.downcast().map_or_else(|other| other, reworded))
    }

    /// Runs it for a caller who takes any JSON, and may watch the work in place of the bar.
    pub fn run_for(
        self,
        watcher: Option<&dyn Progress>,
        json: &mut dyn Write,
    ) -> anyhow::Result<()> {
        match self {
            Self::Convert(arguments) => convert::run(*arguments, watcher, json),
            Self::Inspect(arguments) => inspect::run(*arguments, watcher, json),
            Self::Compare(arguments) => compare::run(*arguments, watcher, json),
        }
    }
}

/// The library's error as the command words it, with flags for options.
fn reworded(error: files::Error) -> anyhow::Error {
    let text = error.spelled(|setting, value| {
        let flag = match setting {
            Setting::Target => "to",
            Setting::Format => "from",
            Setting::Loader => "for",
            other => &other.name().replace('_', "-"),
        };
        value.map_or_else(|| format!("--{flag}"), |value| format!("--{flag} {value}"))
    });
    match error {
        files::Error::Usage(_) => Usage(text).into(),
        files::Error::Variant { wanted: None, .. } => Usage(text + " with --variant").into(),
        files::Error::Unscaled { .. } => anyhow!("{text}, or allow the cast with --unscaled"),
        _ => anyhow!(text),
    }
}

/// The checkpoint that a command reads.
#[derive(clap::Args)]
struct Input {
    /// A .safetensors, .npy, .bin or .raw file, or a model folder
    #[arg(value_name = "INPUT")]
    path: PathBuf,
    /// The format of a raw file, or of an npy file that numpy has no type for
    #[arg(long, value_name = "FORMAT")]
    from: Option<Format>,
    /// Reads a folder's weights of this variant: fp16 is model.fp16.safetensors
    #[arg(long, value_name = "NAME", conflicts_with = "from")]
    variant: Option<String>,
}

impl Input {
    fn open(&self) -> files::Result<Checkpoint> {
        open(&self.path, self.from, self.variant.as_deref())
    }
}

/// Which tensors a command takes.
#[derive(clap::Args)]
struct Selection {
    /// Takes these tensors instead of the default ones: a name, or a glob such as '*.mlp.*'
    #[arg(long, value_name = "GLOB")]
    include: Vec<String>,
    /// Never takes these tensors
    #[arg(long, value_name = "GLOB")]
    exclude: Vec<String>,
}

impl From<Selection> for Patterns {
    fn from(Selection { include, exclude }: Selection) -> Self {
        Self { include, exclude }
    }
}

fn open(path: &Path, from: Option<Format>, variant: Option<&str>) -> files::Result<Checkpoint> {
    match (from, variant) {
        (Some(format), _) => Checkpoint::open_as(path, format),
        (None, Some(variant)) => Checkpoint::open_variant(path, variant),
        (None, None) => Checkpoint::open(path),
    }
}
