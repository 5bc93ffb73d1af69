//! The `narrowcast` command. It is in the library so that the Python package can run it too.
// These macros panic if the stream is closed.
#![warn(clippy::print_stderr, clippy::print_stdout)]

mod bench;
mod devices;
mod files;
mod numbers;
mod options;
mod selftest;
mod table;
mod wgsl;

use std::io::{self, Write};
use std::{error::Error as _, ffi::OsString, fmt::Display};

use clap::{Parser, Subcommand};
use narrowcast::files::Progress;

/// Converts tensors to and from bf16, fp16, fp8, fp6, fp4 and scaled formats, bit-exactly.
#[derive(Parser)]
#[command(version)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    #[command(flatten)]
    Files(files::Command),
    #[command(flatten)]
    Numbers(numbers::Command),
    /// Lists the GPU adapters, the best first, and says why any cannot be used
    Devices,
    /// Checks a GPU against the CPU, and prints a report
    Selftest(selftest::Arguments),
    /// Prints the WGSL function library, or the shaders and dispatch plan of an operation
    Wgsl(wgsl::Arguments),
    #[command(flatten)]
    Bench(bench::Command),
}

/// Prints a line on stderr. That nobody listens there is no reason to stop.
fn tell(line: impl Display) {
    let _ = writeln!(io::stderr(), "{line}");
}

/// Runs a command line, which starts with the program's name, and gives its exit status.
pub fn main(line: impl IntoIterator<Item = OsString>) -> u8 {
    let command = Arguments::parse_from(line).command;
    // The status of a test is its verdict, and one that was cut short has not passed.
    let gives_verdict = matches!(command, Command::Selftest(_) | Command::Bench(_));
    let result = match command {
        Command::Files(command) => command.run(),
        Command::Numbers(command) => command.run(),
        Command::Devices => devices::run(),
        Command::Selftest(arguments) => selftest::run(arguments),
        Command::Wgsl(arguments) => wgsl::run(arguments),
        Command::Bench(command) => command.run(),
    };
    let Err(error) = result else { return 0 };
    // A reader such as `head` has all that it wants.
    let cause = error.downcast_ref::<io::Error>().map(io::Error::kind);
    if cause == Some(io::ErrorKind::BrokenPipe) && !gives_verdict {
        return 0;
    }
    tell(format!("error: {error:#}"));
    if error.is::<options::Usage>() { 2 } else { 1 }
}

/// Why [`report`] failed.
pub enum Failure {
    /// The options are still data here, for the caller to spell.
    Files(narrowcast::files::Error),
    /// A device could not be opened.
    Device(narrowcast::Error),
    /// The arguments are wrong. Any `--word` outside quotes is a flag.
    Usage(String),
}

/// Runs `convert`, `inspect` or `compare` with `--json` in its line, and gives what it would print.
pub fn report(line: Vec<OsString>, progress: &dyn Progress) -> Result<Vec<u8>, Failure> {
    let command = Arguments::try_parse_from(line).map_err(|error| {
        let text = error.source().map_or_else(|| error.to_string(), ToString::to_string);
        Failure::Usage(
            text.lines().next().unwrap_or_default().trim_start_matches("error: ").to_owned(),
        )
    });
    let Command::Files(command) = command?.command else {
        return Err(Failure::Usage("only the commands about files give a report".to_owned()));
    };
    let mut json = Vec::new();
    let Err(error) = command.run_for(Some(progress), &mut json) else { return Ok(json) };
    let known =
        error.downcast().map(Failure::Files).or_else(|other| other.downcast().map(Failure::Device));
    Err(known.unwrap_or_else(|other| Failure::Usage(other.to_string())))
}
