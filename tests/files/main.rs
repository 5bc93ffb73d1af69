//! Files and model folders, through the library and through the command.
#![cfg(feature = "files")]

mod architectures;
mod arrays;
mod comfyui;
#[cfg(feature = "cli")]
mod command;
mod damage;
mod errors;
mod folders;
mod fuzz;
mod inputs;
mod integers;
mod layouts;
mod loaders;
mod measures;
mod overrides;
mod parts;
mod released;
mod safety;
mod schemes;
mod search;
mod support;
