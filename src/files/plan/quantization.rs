//! The `quantization_config` of a quantized model, as compressed-tensors reads it.

use serde_json::{Value, json};

use super::{Action, Step, linear};
use crate::files::Tensor;
use crate::files::error::{Error, Result};
use crate::files::layouts::ours::stores_like;
use crate::{Block, Format, Scheme};

const BASE_PREFIXES: [&str; 3] = ["model.", "transformer.", "gpt_neox."];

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

/// The config for what `steps` write.
pub fn config(scheme: Scheme, steps: &[Step<'_>]) -> Result<Value> {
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
