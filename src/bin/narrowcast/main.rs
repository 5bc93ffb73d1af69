//! The `narrowcast` command.
// The web has no command line, and cannot block on a GPU.
#![cfg_attr(target_family = "wasm", no_main)]
#![cfg(not(target_family = "wasm"))]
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
use std::{fmt::Display, process::ExitCode};

use clap::{Parser, Subcommand};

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

fn main() -> ExitCode {
    let command = Arguments::parse().command;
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
    let Err(error) = result else { return ExitCode::SUCCESS };
    // A reader such as `head` has all that it wants.
    let cause = error.downcast_ref::<io::Error>().map(io::Error::kind);
    if cause == Some(io::ErrorKind::BrokenPipe) && !gives_verdict {
        return ExitCode::SUCCESS;
    }
    tell(format!("error: {error:#}"));
    ExitCode::from(if error.is::<options::Usage>() { 2 } else { 1 })
}
