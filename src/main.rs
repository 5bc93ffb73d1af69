//! The `narrowcast` command.
// The web has no command line, and cannot block on a GPU.
#![cfg_attr(target_family = "wasm", no_main)]
#![cfg(not(target_family = "wasm"))]

fn main() -> std::process::ExitCode {
    narrowcast::cli::main(std::env::args_os()).into()
}
