//! The commands about files.

mod compare;
mod convert;
mod histogram;
mod inspect;
mod progress;
mod show;

use std::path::Path;

use narrowcast::Format;
use narrowcast::files::{self, Checkpoint, Patterns};

use crate::options::Usage;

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
        let result = match self {
            Self::Convert(arguments) => convert::run(*arguments),
            Self::Inspect(arguments) => inspect::run(*arguments),
            Self::Compare(arguments) => compare::run(*arguments),
        };
        result.map_err(|error| match error.downcast_ref() {
            Some(files::Error::Usage(_)) => Usage(error.to_string()).into(),
            Some(files::Error::Unscaled { .. }) => {
                anyhow::anyhow!("{error}, or allow the cast with --unscaled")
            }
            Some(files::Error::Variant { wanted: None, .. }) => {
                Usage(format!("{error} with --variant")).into()
            }
            _ => error,
        })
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
