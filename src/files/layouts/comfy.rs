//! ComfyUI's layouts: scaled fp8 in its three forms, and NVFP4.

use std::collections::HashMap;

use serde_json::Value;

use super::binder::Binder;
use super::layout::{MakerLayout, is_wide_float};
use super::ours::stores_like;
use crate::files::array::Array;
use crate::files::error::Result;
use crate::files::input::reader::Reader;
use crate::files::json;
use crate::files::stream::slabs::{LARGEST, Slab};
use crate::files::tensor::{OuterScale, ScaledCodes, Tensor};
use crate::spec::{Addressing, Block, Format, Scheme, Shape};

pub const METADATA: &str = "_quantization_metadata";
/// The most leading parts of a name that a header's list and the tensors may differ by.
const MAX_PREFIX: usize = 4;

/// The format of each layer, by its name and the dot after it.
type Layers = HashMap<String, String>;

/// NVFP4's block. ComfyUI pads both sides of a matrix to a multiple of it.
const GROUP: u64 = Scheme::NVFP4.block.columns;

/// The text that marks a layer in `scheme`, if ComfyUI takes it.
pub fn marker(scheme: Scheme) -> Option<&'static str> {
    // With no calibrated scale for its inputs, an fp8 product would take them at a scale of 1.
    let fp8 = r#"{"format":"float8_e4m3fn","full_precision_matrix_mult":true}"#;
    let markers = [(Scheme::FP8_TENSOR, fp8), (Scheme::NVFP4, r#"{"format":"nvfp4"}"#)];
    markers.into_iter().find(|&(known, _)| stores_like(scheme, known)).map(|(_, text)| text)
}

/// Whether NVFP4 holds a matrix as it is, and its slabs are whole rows.
pub fn needs_no_padding(axes: &[u64]) -> bool {
    matches!(*axes, [rows, columns @ ..=LARGEST] if rows % GROUP == 0 && columns % GROUP == 0)
}

/// The arrays of a layer's weight: codes, any tiled scales, the tensor's scale and the marker.
pub fn arrays(tensor: &Tensor, scheme: Scheme) -> Option<Vec<Array>> {
    let (name, shape @ Shape { rows, columns }) = (tensor.name(), tensor.shape());
    let array = |suffix: &str, format, axes| Array::new([name, suffix].concat(), format, axes);
    let mut arrays = match scheme.has_tensor_scale() {
        true => vec![
            array("", Format::UINT8, vec![rows, columns / 2]),
            array("_scale", Format::FLOAT8_E4M3FN, tiled_axes(shape)),
            array("_scale_2", Format::FLOAT32, vec![]),
        ],
        false => vec![
            array("", scheme.element, vec![rows, columns]),
            array("_scale", Format::FLOAT32, vec![]),
        ],
    };
    let (stem, len) = (name.strip_suffix("weight").unwrap_or(name), marker(scheme)?.len() as u64);
    arrays.push(Array::new(format!("{stem}comfy_quant"), Format::UINT8, vec![len]));
    Some(arrays)
}

/// The axes of an NVFP4 matrix's scales, which fill whole tiles.
fn tiled_axes(Shape { rows, columns }: Shape) -> Vec<u64> {
    let whole = |len: u64, tile: u64| len.div_ceil(tile).saturating_mul(tile);
    vec![whole(rows, Addressing::TILE.rows), whole(columns / GROUP, Addressing::TILE.columns)]
}

/// ComfyUI has the first of two codes in the high nibble, and we have it in the low one.
pub fn swap_nibbles(codes: &mut [u8]) {
    codes.iter_mut().for_each(|byte| *byte = byte.rotate_left(4));
}

/// Reads the scales of a slab of whole rows out of their tiles.
pub fn read_tiled(
    reader: &mut Reader<'_>,
    scales: &Array,
    slab: Slab,
    out: &mut Vec<u8>,
) -> Result<()> {
    let (columns, end) = (slab.whole.columns / GROUP, slab.row + slab.shape.rows);
    let (tiles, mut stored) = (Addressing::tiled(0, columns), Vec::new());
    let top = slab.row - slab.row % Addressing::TILE.rows;
    reader.elements(scales, tiles.at(top, 0)..tiles.end(Shape::new(end, columns)), &mut stored)?;
    out.clear();
    for row in slab.row - top..end - top {
        out.extend((0..columns).map(|column| stored[tiles.at(row, column) as usize]));
    }
    Ok(())
}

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
            Some(format) if format.trim_matches('"') == "nvfp4" => {
                let unfit = |why| binder.unknown(&format!("in ComfyUI's NVFP4, {why}"));
                let scaled = fit_nvfp4(binder, stem, weight).map_err(unfit)?;
                binder.commit(weight, scaled)?;
            }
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

/// Its NVFP4 has ModelOpt's names, but another order of nibbles and of scales.
fn fit_nvfp4(binder: &Binder<'_>, stem: &str, codes: &Array) -> Result<ScaledCodes, String> {
    let misfit = |a: &Array| format!("{} cannot be {} {:?}", a.name, a.format, a.axes);
    let (Format::UINT8, &[rows, bytes]) = (codes.format, &codes.axes[..]) else {
        return Err(misfit(codes));
    };
    let columns = bytes.saturating_mul(2);
    let (scales, outer) =
        (binder.need(stem, "weight_scale")?, binder.need(stem, "weight_scale_2")?);
    let is_e4m3 = matches!(scales.format, Format::FLOAT8_E4M3FN | Format::UINT8);
    if columns % GROUP != 0 || columns > LARGEST {
        return Err(misfit(codes));
    } else if !is_e4m3 || scales.axes != tiled_axes(Shape::new(rows, columns)) {
        return Err(misfit(scales));
    } else if outer.elements() != 1 || outer.format.as_float().is_none() {
        return Err(misfit(outer));
    }
    // Only the bias says how many of the rows are padding.
    let bias = binder.find(stem, "bias").map(Array::elements);
    let rows = bias.filter(|&len| len <= rows && rows - len < GROUP).unwrap_or(rows);
    Ok(ScaledCodes {
        name: codes.name.clone(),
        axes: vec![rows, columns],
        scheme: Scheme::NVFP4,
        scales: Array { format: Format::FLOAT8_E4M3FN, ..scales.clone() },
        outer: Some(OuterScale { stored: outer.clone(), value: 1.0, divides: false }),
        zero_points: None,
        flip: 0,
        transposed: false,
        tiled: true,
        padding: 0,
        recorded: false,
    })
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
