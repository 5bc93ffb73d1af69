//! Tests that run on every adapter that works. `WGPU_BACKEND` and `WGPU_ADAPTER_NAME` choose among them.
#![cfg(feature = "gpu")]

#[path = "../common/adapters.rs"]
mod adapters;
mod casts;
#[path = "../common/mod.rs"]
mod common;
mod faults;
mod library;
mod library_table;
mod library_words;
mod plans;
mod resident;
mod rig;
mod schemes;
mod steps;
mod views;
