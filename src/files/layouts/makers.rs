//! The layouts of other makers, and the markers that identify them.

use std::path::Path;

use serde_json::Value;

use super::{Binder, Layout};
use crate::files::error::Result;
use crate::files::input::{CONFIG, Folder, MODELOPT_CONFIG};
use crate::files::json;
use crate::{Block, Format};

pub const COMFY_METADATA: &str = "_quantization_metadata";
const FP4: Format = Format::FLOAT4_E2M1FN;
const FP8: Format = Format::FLOAT8_E4M3FN;
const E8M0: Format = Format::FLOAT8_E8M0FNU;
const MAX_LAYOUTS: usize = 64;

/// The layouts that a folder's configs allow, if they say that it is quantized.
pub(super) fn configured(folder: &Folder) -> Result<Option<Vec<Layout>>, String> {
    if let Some(config) = &folder.modelopt_config {
        return modelopt(&config["quantization"]).map(Some);
    }
    let Some(config) = folder.config.as_ref().and_then(quantization) else { return Ok(None) };
    let method = &config["quant_method"];
    let layouts = match method.as_str() {
        Some("compressed-tensors") => compressed_tensors(config)?,
        Some("fp8") => fp8(config)?,
        Some("mxfp4") => vec![Layout {
            scales: "_scales",
            transposed: true,
            ..Layout::grouped("_blocks", FP4, 32, E8M0)
        }],
        Some("modelopt") => modelopt(config)?,
        _ => return Err(format!("its quant_method is {method}")),
    };
    Ok(Some(layouts))
}

/// The part of a model's config that says how it is quantized.
fn quantization(config: &Value) -> Option<&Value> {
    let places =
        ["/quantization_config", "/compression_config", "/text_config/quantization_config"];
    places.iter().filter_map(|place| config.pointer(place)).find(|config| !config.is_null())
}

/// Whether the file is one shard of a quantized model, and so may have its scales in another.
pub(super) fn is_quantized_shard(path: &Path) -> bool {
    let config = || json::read::<Value>(&path.with_file_name(CONFIG), json::MAX_TREE);
    path.file_name().is_some_and(|name| name.to_string_lossy().contains("-of-"))
        && (path.with_file_name(MODELOPT_CONFIG).exists()
            || config().is_ok_and(|config| quantization(&config).is_some()))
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
fn add(layouts: &mut Vec<Layout>, layout: Layout) -> Result<(), String> {
    if !layouts.contains(&layout) {
        layouts.push(layout);
    }
    match layouts.len() > MAX_LAYOUTS {
        true => Err(format!("it has over {MAX_LAYOUTS} schemes")),
        false => Ok(()),
    }
}

/// DeepSeek's and Qwen's. Despite its name, `weight_scale_inv` multiplies.
fn fp8(config: &Value) -> Result<Vec<Layout>, String> {
    let size = &config["weight_block_size"];
    if size.is_null() {
        return Ok(["_scale", "_scale_inv"].map(|s| Layout::plain(s, Block::TENSOR)).into());
    }
    let block = block(size).ok_or_else(|| format!("its weight_block_size is {size}"))?;
    let layout = Layout::plain("_scale_inv", block);
    Ok(vec![layout, Layout { scale_format: Some(E8M0), ..layout }])
}

fn compressed_tensors(config: &Value) -> Result<Vec<Layout>, String> {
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
            let layout = group_layout(format, weights);
            add(
                &mut layouts,
                layout.ok_or_else(|| format!("{name} is {format}, with {weights}"))?,
            )?;
        }
    }
    Ok(layouts)
}

fn group_layout(format: &str, weights: &Value) -> Option<Layout> {
    let block = match weights["strategy"].as_str()? {
        "tensor" => Block::TENSOR,
        "channel" => Block::ROW,
        "group" | "tensor_group" => Block::new(1, extent(&weights["group_size"])?),
        "block" => block(&weights["block_structure"])?,
        _ => return None,
    };
    if weights["symmetric"] == false {
        return None;
    }
    let plain = Layout::plain("_scale", block);
    let packed =
        |element, scales| Layout { block, ..Layout::grouped("_packed", element, 1, scales) };
    let offset = |element, flip| Layout {
        codes: "_packed",
        packed: Some((Format::INT32, element)),
        flip,
        ..plain
    };
    Some(match (format, weights["num_bits"].as_u64()?) {
        ("float-quantized" | "int-quantized" | "naive-quantized", _) => plain,
        ("mxfp8-quantized", 8) => Layout { scale_format: Some(E8M0), ..plain },
        ("mxfp6-pack-quantized", 6) => packed(Format::FLOAT6_E2M3FN, E8M0),
        ("mxfp4-pack-quantized", 4) => packed(FP4, E8M0),
        ("nvfp4-pack-quantized", 4) => {
            Layout { outer: Some(("_global_scale", true)), ..packed(FP4, FP8) }
        }
        ("pack-quantized", 4) if weights["type"] == "int" => offset(Format::INT4, 0x88),
        ("pack-quantized", 8) if weights["type"] == "int" => offset(Format::INT8, 0x80),
        _ => return None,
    })
}

fn modelopt(config: &Value) -> Result<Vec<Layout>, String> {
    let groups: Vec<_> = match config["quantized_layers"].as_object() {
        Some(layers) if config["quant_algo"] == "MIXED_PRECISION" => layers.values().collect(),
        _ => vec![config],
    };
    let mut layouts = Vec::new();
    for group in groups {
        let (algorithm, size) = (&group["quant_algo"], extent(&group["group_size"]).unwrap_or(16));
        let layout = match algorithm.as_str() {
            Some("NVFP4" | "W4A16_NVFP4") => {
                Layout { outer: Some(("_scale_2", false)), ..Layout::grouped("", FP4, size, FP8) }
            }
            Some("FP8") => Layout::plain("_scale", Block::TENSOR),
            Some("FP8_PER_CHANNEL_PER_TOKEN") => Layout::plain("_scale", Block::ROW),
            _ => return Err(format!("its ModelOpt quant_algo is {algorithm}")),
        };
        add(&mut layouts, layout)?;
    }
    Ok(layouts)
}

/// Binds ComfyUI's scaled fp8 in its three forms, and says whether any is marked.
pub(super) fn bind_comfy(binder: &mut Binder<'_>) -> Result<bool> {
    let layout = |scales| Layout {
        dense: "weight",
        codes: "weight",
        ..Layout::plain(scales, Block::TENSOR)
    };
    let parse = |binder: &Binder<'_>, name: &str, text: &[u8]| {
        json::tree::<Value>(text).map_err(|e| binder.unknown(&format!("{name}: {e}")))
    };
    let format_of = |about: Value| about.get("format").unwrap_or(&about).to_string();
    let mut layers = std::collections::BTreeMap::new();
    let mut marked = false;
    let metadata = binder.checkpoint.shards.iter().flat_map(|shard| &shard.metadata);
    for (key, text) in metadata.filter(|(key, _)| key == COMFY_METADATA) {
        let Some(Value::Object(listed)) =
            parse(binder, key, text.as_bytes())?.get_mut("layers").map(Value::take)
        else {
            return Err(binder.unknown(&format!("{key} lists no layers")));
        };
        layers.extend(listed.into_iter().map(|(layer, about)| (layer + ".", format_of(about))));
        marked = true;
    }
    let mut scaled_fp8 = false;
    for array in binder.unbound().collect::<Vec<_>>() {
        match array.name.rsplit('.').next() {
            Some("scaled_fp8") => scaled_fp8 = true,
            Some(last @ "comfy_quant") => {
                let mut text = Vec::new();
                binder.reader.codes(array, 8, 0..array.bytes().min(4096), &mut text)?;
                let stem = &array.name[..array.name.len() - last.len()];
                layers.insert(stem.to_owned(), format_of(parse(binder, &array.name, &text)?));
            }
            _ => continue,
        }
        binder.take_marker(array);
        marked = true;
    }
    for (stem, format) in layers {
        // Its NVFP4 has ModelOpt's names, but another order of nibbles and of scales.
        if !matches!(format.trim_matches('"'), "float8_e4m3fn" | "float8_e5m2") {
            return Err(binder.unknown(&format!("{stem}weight is in ComfyUI's {format}")));
        }
        binder.bind(&stem, &layout("weight_scale"))?;
    }
    if scaled_fp8 {
        binder.bind_all(&[layout("scale_weight")])?;
    }
    Ok(marked)
}
