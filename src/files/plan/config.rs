//! The config.json of a converted model.

use std::collections::HashMap;

use serde_json::{Map, Value, json};

use super::{Action, Step, linear};
use crate::files::error::{Error, Result};
use crate::files::layouts::ours::stores_like;
use crate::files::{Checkpoint, Tensor};
use crate::{Block, Format, Scheme};

/// The formats that a model can compute in.
const MODEL_FORMATS: [Format; 4] =
    [Format::BFLOAT16, Format::FLOAT16, Format::FLOAT32, Format::FLOAT64];
const BASE_PREFIXES: [&str; 3] = ["model.", "transformer.", "gpt_neox."];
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
    let config = input.folder.as_ref().and_then(|folder| folder.config.as_ref());
    let named = DTYPE_KEYS.iter().find_map(|key| config?[key].as_str()?.parse().ok());
    let plain = input.tensors.iter().filter(|tensor| tensor.scaled.is_none());
    let found = || commonest(plain.map(|tensor| (tensor.data.format, tensor.elements())));
    named.filter(|format| MODEL_FORMATS.contains(format)).or_else(found).unwrap_or(Format::FLOAT32)
}

/// The input's config, changed to describe what `steps` write.
pub fn updated(config: &Value, steps: &[Step<'_>], scheme: Option<Scheme>) -> Result<Value> {
    let mut config = config.as_object().cloned().unwrap_or_default();
    // A cast to fp8 leaves the dtype alone: loaders widen the weights to it.
    let dtype = commonest(steps.iter().map(|step| (step.arrays[0].format, step.tensor.elements())));
    let casts_to = |format| {
        steps.iter().any(|s| matches!(s.action, Action::Cast(cast) if cast.format == format))
    };
    let dtype = dtype.filter(|&format| casts_to(format));
    if dtype.is_some() && !DTYPE_KEYS.iter().any(|key| config.contains_key(*key)) {
        config.insert(DTYPE_KEYS[0].to_owned(), Value::Null);
    }
    make_dense(&mut config, dtype);
    if let Some(scheme) = scheme {
        config.insert("quantization_config".to_owned(), quantization(scheme, steps)?);
    }
    Ok(config.into())
}

fn make_dense(config: &mut Map<String, Value>, dtype: Option<Format>) {
    config.retain(|key, _| key != "quantization_config" && key != "compression_config");
    for (key, value) in config {
        match (value, dtype) {
            (Value::Object(part), _) if key.ends_with("_config") => make_dense(part, dtype),
            (value, Some(dtype)) if DTYPE_KEYS.contains(&key.as_str()) => {
                *value = dtype.to_string().into()
            }
            _ => {}
        }
    }
}

/// compressed-tensors' name for the scheme's storage, and its description of the weights.
pub fn describe(scheme: Scheme) -> Result<(&'static str, Value)> {
    let size = scheme.block.columns;
    let grouped =
        |strategy, dtype| json!({ "strategy": strategy, "group_size": size, "scale_dtype": dtype });
    let is_fp8 =
        scheme.element == Format::FLOAT8_E4M3FN && scheme.scale.format() == Format::FLOAT32;
    let float = "float-quantized";
    let (format, mut weights) = match scheme.block {
        _ if stores_like(scheme, Scheme::MXFP8) => {
            ("mxfp8-quantized", grouped("group", "torch.uint8"))
        }
        _ if stores_like(scheme, Scheme::MXFP4) => {
            ("mxfp4-pack-quantized", grouped("group", "torch.uint8"))
        }
        _ if stores_like(scheme, Scheme::NVFP4) => {
            ("nvfp4-pack-quantized", grouped("tensor_group", "torch.float8_e4m3fn"))
        }
        Block::TENSOR if is_fp8 => (float, json!({ "strategy": "tensor" })),
        Block::ROW if is_fp8 => (float, json!({ "strategy": "channel" })),
        Block { rows: 1, columns } if is_fp8 => {
            (float, json!({ "strategy": "group", "group_size": columns }))
        }
        Block { rows, columns } if is_fp8 && rows.max(columns) != Block::ALL => {
            (float, json!({ "strategy": "block", "block_structure": [rows, columns] }))
        }
        _ => {
            return Err(Error::Refused(format!(
                "no loader takes a model folder in {scheme}; choose fp8-tensor, fp8-row, \
                 fp8-group, fp8-block, mxfp8, mxfp4 or nvfp4, use --fake-quant, or write a lone \
                 .safetensors file"
            )));
        }
    };
    floats(&mut weights, scheme.element.bits(), false);
    Ok((format, weights))
}

fn floats(arguments: &mut Value, bits: u32, dynamic: bool) {
    arguments["type"] = "float".into();
    arguments["num_bits"] = bits.into();
    arguments["symmetric"] = true.into();
    arguments["dynamic"] = dynamic.into();
}

fn quantization(scheme: Scheme, steps: &[Step<'_>]) -> Result<Value> {
    let (format, weights) = describe(scheme)?;
    let (quantized, others): (Vec<_>, Vec<_>) =
        steps.iter().partition(|s| matches!(s.action, Action::Quantize(_)));
    let group = scheme.block.columns;
    let ragged = quantized.iter().map(|step| step.tensor).find(|t| t.shape().columns % group != 0);
    // Static activation scales would need calibration data, and fp4 activations cost accuracy.
    let mut activations = match (weights["strategy"].as_str().unwrap_or_default(), ragged) {
        ("tensor" | "channel", _) => json!({ "strategy": "token" }),
        ("block", None) => json!({ "strategy": "group", "group_size": group }),
        ("block", Some(_)) | (_, None) => Value::Null,
        (_, Some(tensor)) => {
            return Err(Error::Refused(format!(
                "loaders need rows of whole groups, and {group} does not divide the {} columns of \
                 {}; leave it out with --exclude, or choose another scheme or --block",
                tensor.shape().columns,
                tensor.name()
            )));
        }
    };
    if !activations.is_null() {
        floats(&mut activations, 8, true);
    }
    // A tied head is in no file, and would be loaded as quantized zeros.
    let has_head = steps.iter().any(|step| linear::layer(step.tensor) == Some("lm_head"));
    let matrices = others.iter().map(|step| step.tensor).filter(|t: &&Tensor| t.axes().len() == 2);
    let mut ignore: Vec<_> = matrices.filter_map(linear::layer).map(str::to_owned).collect();
    // Loaders put a prefix before the names of a checkpoint that was saved without its head.
    let is_prefixed = |name: &str| BASE_PREFIXES.iter().any(|prefix| name.starts_with(prefix));
    if !steps.iter().any(|step| is_prefixed(step.tensor.name())) {
        let pattern = |name: &String| format!(r"re:.*\.{}$", name.replace('.', r"\."));
        ignore.extend(ignore.iter().map(pattern).collect::<Vec<_>>());
    }
    ignore.extend((!has_head).then(|| "lm_head".to_owned()));
    Ok(json!({
        "quant_method": "compressed-tensors",
        "format": format,
        "quantization_status": "compressed",
        "config_groups": { "group_0": {
            "targets": ["Linear"],
            "format": format,
            "weights": weights,
            "input_activations": activations,
            "output_activations": null,
        } },
        "ignore": ignore,
        "kv_cache_scheme": null,
    }))
}
