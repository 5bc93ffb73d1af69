//! The layouts of other makers, and the markers that identify them.

use std::path::Path;

use serde_json::Value;

use super::binder::Binder;
use super::layout::MakerLayout;
use super::words;
use crate::files::error::Result;
use crate::files::input::folder::Folder;
use crate::files::input::names::MODELOPT_CONFIG;
use crate::files::json;
use crate::spec::{Block, Format};

/// The key under which ModelOpt copies its config into a header.
pub const MODELOPT_METADATA: &str = "quantization_config";
const FP4: Format = Format::FLOAT4_E2M1FN;
const FP8: Format = Format::FLOAT8_E4M3FN;
const E8M0: Format = Format::FLOAT8_E8M0FNU;
const MAX_LAYOUTS: usize = 64;

/// The layouts that a folder's configs allow, if they say that it is quantized.
pub(super) fn configured(folder: &Folder) -> Result<Option<Vec<MakerLayout>>, String> {
    if let Some(config) = &folder.modelopt_config {
        return modelopt(config.get("quantization").unwrap_or(config)).map(Some);
    }
    let Some(config) = folder.config.as_ref().and_then(quantization) else { return Ok(None) };
    let method = &config["quant_method"];
    let layouts = match method.as_str() {
        Some("compressed-tensors") => compressed_tensors(config)?,
        Some("fp8") => fp8(config)?,
        Some("mxfp4") => vec![MakerLayout {
            scales: "_scales",
            transposed: true,
            ..MakerLayout::grouped("_blocks", FP4, 32, E8M0)
        }],
        Some("modelopt") => modelopt(config)?,
        None if config["load_in_4bit"] == true || config["load_in_8bit"] == true => {
            return Err("bitsandbytes wrote it".into());
        }
        None if config["quant_algo"].is_string() => modelopt(config)?,
        None => {
            return Err(format!("its config names no quant_method, as MLX's does not: {config}"));
        }
        _ => return Err(format!("its quant_method is {method}")),
    };
    Ok(Some(layouts))
}

/// The part of a model's config that says how it is quantized.
fn quantization(config: &Value) -> Option<&Value> {
    let places =
        ["/quantization_config", "/compression_config", "/text_config/quantization_config"];
    let says_nothing =
        |config: &Value| config.is_null() || config.as_object().is_some_and(|map| map.is_empty());
    places.iter().filter_map(|place| config.pointer(place)).find(|config| !says_nothing(config))
}

/// Whether the file is one shard of a quantized model, and so may have its scales in another.
pub(super) fn is_quantized_shard(path: &Path) -> bool {
    path.file_name().is_some_and(|name| name.to_string_lossy().contains("-of-"))
        && (path.with_file_name(MODELOPT_CONFIG).exists()
            || json::config_beside(path).is_some_and(|config| quantization(&config).is_some()))
}

fn extent(value: &Value) -> Option<u64> {
    value.as_u64().filter(|&extent| extent > 0)
}

/// A block written as a list or, by early versions of compressed-tensors, as `128x128`.
fn block(value: &Value) -> Option<Block> {
    match value.as_array().map(Vec::as_slice) {
        Some([rows, columns]) => Some(Block::new(extent(rows)?, extent(columns)?)),
        _ => value.as_str()?.parse().ok(),
    }
}

/// Adds `layout` unless it is there. Every layout is tried on every array, so there is a limit.
fn add(layouts: &mut Vec<MakerLayout>, layout: MakerLayout) -> Result<(), String> {
    if !layouts.contains(&layout) {
        layouts.push(layout);
    }
    match layouts.len() > MAX_LAYOUTS {
        true => Err(format!("it has over {MAX_LAYOUTS} schemes")),
        false => Ok(()),
    }
}

/// DeepSeek's, Qwen's and Mistral's. Despite its name, `weight_scale_inv` multiplies.
fn fp8(config: &Value) -> Result<Vec<MakerLayout>, String> {
    let beside = |scales, block| MakerLayout {
        dense: ".weight",
        codes: ".weight",
        ..MakerLayout::plain(scales, block)
    };
    let size = &config["weight_block_size"];
    if size.is_null() {
        let [scale, inverse] =
            ["_scale", "_scale_inv"].map(|s| MakerLayout::plain(s, Block::TENSOR));
        return Ok(vec![scale, inverse, beside(".qscale_weight", Block::TENSOR)]);
    }
    let block = block(size).ok_or_else(|| format!("its weight_block_size is {size}"))?;
    let variants = |floats: MakerLayout| {
        let powers = MakerLayout { scale_format: Some(E8M0), ..floats };
        // DeepSeek V4's experts are MXFP4, in bytes that it calls int8.
        let experts =
            MakerLayout { packed: Some((Format::INT8, FP4)), block: Block::new(1, 32), ..powers };
        [floats, powers, experts]
    };
    Ok([MakerLayout::plain("_scale_inv", block), beside(".scale", block)].map(variants).concat())
}

fn compressed_tensors(config: &Value) -> Result<Vec<MakerLayout>, String> {
    if config["transform_config"].as_object().is_some_and(|transforms| !transforms.is_empty()) {
        return Err("its weights are rotated by a transform_config".into());
    }
    if let Some(format) = config["sparsity_config"]["format"].as_str().filter(|f| *f != "dense") {
        return Err(format!("its weights are stored as {format}"));
    }
    let mut layouts = Vec::new();
    for (name, group) in config["config_groups"].as_object().into_iter().flatten() {
        let weights = &group["weights"];
        if !weights.is_null() {
            let format =
                group["format"].as_str().or(config["format"].as_str()).unwrap_or("unnamed");
            if weights["symmetric"] == false && weights["type"] != "int" {
                return Err(format!("{name} has zero points, and is not of integers"));
            }
            let layout = group_layout(format, weights);
            add(
                &mut layouts,
                layout.ok_or_else(|| format!("{name} is {format}, with {weights}"))?,
            )?;
        }
    }
    Ok(layouts)
}

fn group_layout(format: &str, weights: &Value) -> Option<MakerLayout> {
    let block = match weights["strategy"].as_str()? {
        "tensor" => Block::TENSOR,
        "channel" => Block::ROW,
        "group" | "tensor_group" => Block::new(1, extent(&weights["group_size"])?),
        "block" => block(&weights["block_structure"])?,
        _ => return None,
    };
    let has_zero_points = weights["symmetric"] == false;
    let plain = MakerLayout { has_zero_points, ..MakerLayout::plain("_scale", block) };
    let packed = |element, scales| MakerLayout {
        block,
        ..MakerLayout::grouped("_packed", element, 1, scales)
    };
    let offset = |element| MakerLayout {
        codes: "_packed",
        packed: Some((Format::INT32, element)),
        flip: words::flip(element),
        ..plain
    };
    Some(match (format, weights["num_bits"].as_u64()?) {
        ("float-quantized" | "int-quantized" | "naive-quantized", _) => plain,
        ("mxfp8-quantized", 8) => MakerLayout { scale_format: Some(E8M0), ..plain },
        ("mxfp6-pack-quantized", 6) => packed(Format::FLOAT6_E2M3FN, E8M0),
        ("mxfp4-pack-quantized", 4) => packed(FP4, E8M0),
        ("nvfp4-pack-quantized", 4) => {
            MakerLayout { outer: Some(("_global_scale", true)), ..packed(FP4, FP8) }
        }
        ("pack-quantized", 4) if weights["type"] == "int" => offset(Format::INT4),
        ("pack-quantized", 8) if weights["type"] == "int" => offset(Format::INT8),
        _ => return None,
    })
}

fn modelopt(config: &Value) -> Result<Vec<MakerLayout>, String> {
    let groups: Vec<_> = match config["quantized_layers"].as_object() {
        Some(layers) if config["quant_algo"] == "MIXED_PRECISION" => layers.values().collect(),
        _ => vec![config],
    };
    let mut layouts = Vec::new();
    for group in groups {
        let (algorithm, size) = (&group["quant_algo"], extent(&group["group_size"]).unwrap_or(16));
        let layout = match algorithm.as_str() {
            Some("NVFP4" | "W4A16_NVFP4") => MakerLayout {
                outer: Some(("_scale_2", false)),
                ..MakerLayout::grouped("", FP4, size, FP8)
            },
            // Only the KV cache is quantized.
            None if algorithm.is_null() && !group["kv_cache_quant_algo"].is_null() => continue,
            Some("FP8") => MakerLayout::plain("_scale", Block::TENSOR),
            Some("FP8_PER_CHANNEL_PER_TOKEN") => MakerLayout::plain("_scale", Block::ROW),
            _ => return Err(format!("its ModelOpt quant_algo is {algorithm}")),
        };
        add(&mut layouts, layout)?;
    }
    Ok(layouts)
}

/// Fails on ModelOpt's NVFP4 as exported for single-file runtimes, which may pad it and tile its
/// scales. Names and shapes stay the same, and only the key in the header tells of that export.
pub(super) fn refuse_tiled(binder: &Binder<'_>) -> Result<()> {
    let mut metadata = binder.metadata();
    let is_exported = metadata.any(|(key, _)| key == MODELOPT_METADATA);
    match binder.unbound().find(|array| is_exported && array.name.ends_with("weight_scale_2")) {
        Some(array) => Err(binder.unknown(&format!(
            "its header has ModelOpt's {MODELOPT_METADATA}, so the NVFP4 scales beside {} may be \
             tiled, and nothing says whether they are; export it with no padding, swizzling or \
             layerwise metadata",
            array.name
        ))),
        None => Ok(()),
    }
}
