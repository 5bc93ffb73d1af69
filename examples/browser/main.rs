//! Exports shaders and plans for the page beside this file, which runs them through WebGPU.
//!
//! Run `cargo run --example browser`, and open the page that it names.

mod export;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let folder = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("target/browser");
    export::write_page(&folder)?;
    println!("Open {} in a browser with WebGPU.", folder.join("index.html").display());
    Ok(())
}
