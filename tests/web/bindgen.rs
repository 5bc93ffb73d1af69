//! Writes a wasm module's JavaScript bindings into a folder. Unlike an installed `wasm-bindgen`
//! command, this always has the version in the lock file.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let arguments: Vec<_> = std::env::args_os().skip(1).collect();
    let [module, folder] = &arguments[..] else { return Err("usage: bindgen WASM FOLDER".into()) };
    let mut bindgen = wasm_bindgen_cli_support::Bindgen::new();
    Ok(bindgen.input_path(module).web(true)?.omit_default_module_path(false).generate(folder)?)
}
