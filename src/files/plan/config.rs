//! The config.json of a converted model.

use std::collections::HashMap;

use super::architecture::Architecture;
use super::options::Options;
use super::quantization;
use super::step::{Action, Step};
use crate::files::checkpoint::Checkpoint;
use crate::files::document::{Members, Node};
use crate::files::error::Result;
use crate::spec::{Format, Target};

/// The formats that a model can compute in.
const MODEL_FORMATS: [Format; 4] =
    [Format::BFLOAT16, Format::FLOAT16, Format::FLOAT32, Format::FLOAT64];
const DTYPE_KEYS: [&str; 2] = ["dtype", "torch_dtype"];

/// The model format, if any, that holds most of these elements.
fn commonest(tensors: impl Iterator<Item = (Format, u64)>) -> Option<Format> {
    let mut counts = HashMap::<Format, u64>::new();
    tensors.for_each(|(format, elements)| *counts.entry(format).or_default() += elements);
    MODEL_FORMATS
        .into_iter()
        .filter(|format| counts.contains_key(format))
        .max_by_key(|format| counts[format])
}

/// The format for a quantized tensor that is written dense, where the target names none.
pub fn dense_format(input: &Checkpoint) -> Format {
    let config = input.config();
    let named = DTYPE_KEYS.iter().find_map(|key| config?[key].as_str()?.parse().ok());
    let plain = input.tensors.iter().filter(|tensor| tensor.scaled.is_none());
    let found = || commonest(plain.map(|tensor| (tensor.data.format, tensor.elements())));
    named.filter(|format| MODEL_FORMATS.contains(format)).or_else(found).unwrap_or(Format::FLOAT32)
}

/// The format that the model computes in once it is converted.
pub fn model_format(input: &Checkpoint, options: &Options) -> Format {
    match options.target {
        Target::Cast(cast) if MODEL_FORMATS.contains(&cast.format) => cast.format,
        _ => dense_format(input),
    }
}

/// The input's config, changed to describe what `steps` write.
pub fn updated(
    input: &Checkpoint,
    config: &Members,
    steps: &[Step<'_>],
    options: &Options,
) -> Result<Members> {
    let mut config = config.clone();
    // A cast to fp8 leaves the dtype alone: loaders widen the weights to it.
    let dtype = commonest(steps.iter().map(|step| (step.arrays[0].format, step.tensor.elements())));
    // An override is an exception, however many weights it takes.
    let dtype =
        if options.overrides.is_empty() { dtype } else { Some(model_format(input, options)) };
    let casts_to = |format| {
        steps.iter().any(|s| matches!(s.action, Action::Cast(cast) if cast.format == format))
    };
    let dtype = dtype.filter(|&format| casts_to(format));
    // Other libraries pass every key to a constructor, which fails on one that it does not know.
    let takes_dtype = config.contains("model_type") && !config.contains("_class_name");
    if takes_dtype && dtype.is_some() && !DTYPE_KEYS.iter().any(|key| config.contains(key)) {
        config.set(DTYPE_KEYS[0], dense_format(input).to_string());
    }
    // By default diffusers loads its own parts in float32, and a text encoder in its config's
    // dtype. A pipeline runs only if they agree, so its parts load as they did before.
    make_dense(&mut config, dtype.filter(|_| !input.contents.is_pipeline));
    if steps.iter().any(|step| step.scheme().is_some()) {
        config.set(
            "quantization_config",
            quantization::config(&Architecture::of(input.config()), steps)?,
        );
    }
    Ok(config)
}

fn make_dense(config: &mut Members, dtype: Option<Format>) {
    config.0.retain(|(key, _)| key != "quantization_config" && key != "compression_config");
    for (key, value) in &mut config.0 {
        match (value, dtype) {
            (Node::Object(part), _) if key.ends_with("_config") => make_dense(part, dtype),
            (value, Some(dtype)) if DTYPE_KEYS.contains(&key.as_str()) => {
                *value = dtype.to_string().into()
            }
            _ => {}
        }
    }
}
