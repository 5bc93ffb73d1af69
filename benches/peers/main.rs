//! The CPU kernels beside other Rust crates.

fn main() {}
