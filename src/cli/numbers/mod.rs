//! The commands about numbers and formats.

mod describe;
mod explain;
mod list;
mod plot;
mod text;

use narrowcast::Target;
pub use text::grouped;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Shows what formats make of a number, or what a code means
    Explain(explain::Arguments),
    /// Lists the formats and schemes, or describes one
    Formats {
        /// A format or scheme, such as bf16, custom:e6m5 or mxfp4
        #[arg(value_name = "FORMAT|SCHEME")]
        target: Option<Target>,
    },
}

impl Command {
    pub fn run(self) -> anyhow::Result<()> {
        match self {
            Self::Explain(arguments) => arguments.run(),
            Self::Formats { target: None } => Ok(list::print()?),
            Self::Formats { target: Some(Target::Cast(cast)) } => {
                Ok(describe::format(cast.format)?)
            }
            Self::Formats { target: Some(Target::Scheme(scheme)) } => Ok(describe::scheme(scheme)?),
        }
    }
}
