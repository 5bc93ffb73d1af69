//! The `narrowcast` command.

use std::process::ExitCode;

use clap::{Parser, Subcommand};

/// Converts tensors to and from bf16, fp16, fp8, fp6, fp4 and scaled formats, bit-exactly.
#[derive(Parser)]
#[command(version)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {}

fn main() -> ExitCode {
    match run(Arguments::parse().command) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn run(command: Command) -> anyhow::Result<()> {
    match command {}
}
