//! Quantized files that a loader would take for something else.

use std::path::Path;

use crate::files::checkpoint::Checkpoint;
use crate::files::destination::Destination;
use crate::files::error::{Error, Result};
use crate::files::input::names::INDEX;
use crate::files::json;
use crate::files::message::{Message, Setting, message};

/// The stems of the names under which transformers, diffusers and PEFT look for weights.
const WEIGHTS: [&str; 3] = ["model", "diffusion_pytorch_model", "adapter_model"];

/// Fails if a loader would read the quantized file at `destination` without its scales.
pub fn check(input: &Checkpoint, destination: &Destination) -> Result<()> {
    let shown = destination.shown.display();
    if input.folder.is_none() && input.foreign {
        return Err(Error::refused(message![
            format!(
                "{shown} would lack the markers by which ComfyUI finds the scales of {}, so it \
                 would compute garbage; convert to bf16 or fp16, or write the markers with ",
                input.path.display()
            ),
            Setting::Loader.with("comfyui")
        ]));
    }
    check_name(destination)
}

/// Fails if a loader would take the quantized file at `destination` for a folder's weights.
pub fn check_name(destination: &Destination) -> Result<()> {
    let shown = destination.shown.display();
    if is_taken_for_weights(&destination.path) {
        return Err(Error::refused(format!(
            "loaders would take {shown} for its folder's weights, and with no config to describe \
             its scales they would compute garbage; give the model's folder as the input, and a \
             folder as the output"
        )));
    }
    Ok(())
}

fn is_taken_for_weights(path: &Path) -> bool {
    let stem = path.file_stem().unwrap_or_default().to_string_lossy();
    let is_shard = |rest: &str| rest.starts_with('-') && rest.contains("-of-");
    let rests = || WEIGHTS.iter().filter_map(|name| stem.strip_prefix(name));
    // These names count even in an empty folder, since the config is often copied in afterwards.
    if rests().any(|rest| rest.is_empty() || is_shard(rest)) {
        return true;
    }
    let Some(config) = json::config_beside(path) else { return false };
    let is_variant = rests().any(|rest| rest.starts_with('.'));
    // Where there is no index, vLLM reads every safetensors file of a model's folder.
    is_variant || (config.get("model_type").is_some() && !path.with_file_name(INDEX).exists())
}
