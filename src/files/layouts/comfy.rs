//! ComfyUI's scaled fp8, in its three forms.

use std::collections::HashMap;

use serde_json::Value;

use super::binder::Binder;
use super::layout::{MakerLayout, is_wide_float};
use crate::files::error::Result;
use crate::files::json;
use crate::spec::Block;

pub const METADATA: &str = "_quantization_metadata";
/// The most leading parts of a name that a header's list and the tensors may differ by.
const MAX_PREFIX: usize = 4;

/// The format of each layer, by its name and the dot after it.
type Layers = HashMap<String, String>;

/// Binds the marked layers, and says whether the checkpoint has any marker.
pub(super) fn bind(binder: &mut Binder<'_>) -> Result<bool> {
    let layout = |scales| MakerLayout {
        dense: "weight",
        codes: "weight",
        ..MakerLayout::plain(scales, Block::TENSOR)
    };
    let listed = listed(binder)?;
    let (mut marked, mut scaled_fp8) = (Layers::new(), false);
    for array in binder.unbound().collect::<Vec<_>>() {
        match array.name.rsplit('.').next() {
            Some("scaled_fp8") => scaled_fp8 = true,
            Some(last @ "comfy_quant") => {
                let mut text = Vec::new();
                binder.reader.codes(array, 8, 0..array.bytes().min(4096), &mut text)?;
                let stem = &array.name[..array.name.len() - last.len()];
                marked.insert(stem.to_owned(), format_of(&parse(binder, &array.name, &text)?));
            }
            _ => continue,
        }
        binder.take_marker(array);
    }
    if listed.is_none() && marked.is_empty() && !scaled_fp8 {
        return Ok(false);
    }
    let listed = listed.unwrap_or_default();
    // A marker on a layer that is dense, or that the file lacks, has nothing to say.
    for weight in binder.unbound().filter(|a| !is_wide_float(a.format)).collect::<Vec<_>>() {
        let Some(stem) = weight.name.strip_suffix("weight") else { continue };
        let in_list = || without_prefixes(stem).find_map(|layer| listed.get(layer));
        match marked.get(stem).or_else(in_list) {
            Some(format) if matches!(format.trim_matches('"'), "float8_e4m3fn" | "float8_e5m2") => {
                binder.bind(stem, &layout("weight_scale"))?
            }
            // Its NVFP4 has ModelOpt's names, but another order of nibbles and of scales.
            Some(format) => {
                return Err(binder.unknown(&format!("{stem}weight is in ComfyUI's {format}")));
            }
            None => {}
        }
    }
    if scaled_fp8 {
        binder.bind_all(&[layout("scale_weight")])?;
    }
    take_unit_scales(binder)?;
    Ok(true)
}

/// The layers that the headers list, if they have a list.
fn listed(binder: &Binder<'_>) -> Result<Option<Layers>> {
    let mut found = None;
    let metadata = binder.metadata();
    for (key, text) in metadata.filter(|(key, _)| key == METADATA) {
        let Value::Object(listed) = &parse(binder, key, text.as_bytes())?["layers"] else {
            return Err(binder.unknown(&format!("{key} lists no layers")));
        };
        let layers = found.get_or_insert_with(Layers::new);
        for (layer, about) in listed {
            // A model taken out of a whole checkpoint loses this prefix, and its list may not.
            let bare = layer.strip_prefix("model.diffusion_model.").unwrap_or(layer);
            layers.insert(format!("{bare}."), format_of(about));
        }
    }
    Ok(found)
}

/// The name, then what is left as each of its leading parts is taken off.
fn without_prefixes(name: &str) -> impl Iterator<Item = &str> {
    std::iter::successors(Some(name), |name| Some(name.split_once('.')?.1)).take(1 + MAX_PREFIX)
}

/// Some converters give a scale of 1 to each layer that they leave dense.
fn take_unit_scales(binder: &mut Binder<'_>) -> Result<()> {
    for scale in binder.unbound().collect::<Vec<_>>() {
        let stem = ["scale_weight", "weight_scale"].iter().find_map(|s| scale.name.strip_suffix(s));
        let weight = stem.and_then(|stem| binder.find(stem, "weight"));
        let is_idle = weight.is_some_and(|weight| is_wide_float(weight.format));
        if is_idle && scale.elements() == 1 && binder.reader.scalar(scale)? == 1.0 {
            binder.take_marker(scale);
        }
    }
    Ok(())
}

fn parse(binder: &Binder<'_>, name: &str, text: &[u8]) -> Result<Value> {
    json::tree(text).map_err(|why| binder.unknown(&format!("{name}: {why}")))
}

fn format_of(about: &Value) -> String {
    about.get("format").unwrap_or(about).to_string()
}
