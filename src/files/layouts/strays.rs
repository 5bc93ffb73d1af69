//! Arrays that look like parts of a quantized tensor, and that no known layout explains.

use super::binder::Binder;
use crate::files::array::Array;
use crate::files::error::Result;
use crate::spec::Format;

/// Endings that only quantizers use: those we read, GPTQ, AWQ, bitsandbytes, HQQ, torchao, quanto.
const PARTS: &[&str] = &[
    "weight_scale",
    "weight_scales",
    "weight_scale_inv",
    "weight_scale_2",
    "weight_global_scale",
    "weight_packed",
    "weight_zero_point",
    "weight_g_idx",
    "scale_weight",
    "qscale_weight",
    "pre_quant_scale",
    "qweight",
    "qzeros",
    "weight.absmax",
    "weight.quant_map",
    ".SCB",
    ".W_q",
    "_qdata",
    "weight._scale",
];
/// Words that ordinary weights have too, so that only codes beside them give them away.
const SCALES: &[&str] = &["scal", "amax", "absmax", "_sf"];
const CODES: &[&str] = &["weight", "w", "kernel", "packed", "blocks", "codes", "qdata", "data"];
const ACTIVATION_SCALES: &[&str] = &[
    "input_scale",
    "input_global_scale",
    "input_zero_point",
    "scale_input",
    "activation_scale",
    "qscale_act",
    "prob_scale",
    "output_scale",
    "output_zero_point",
    "q_scale",
    "k_scale",
    "v_scale",
    "kv_scale",
    "q_zero_point",
    "k_zero_point",
    "v_zero_point",
];

/// Whether `array` calibrates a quantized model's activations or KV cache. In a model that is not
/// `quantized`, a vector of such a name is a weight.
pub fn is_activation_scale(array: &Array, quantized: bool) -> bool {
    let last = array.name.rsplit('.').next().unwrap_or_default();
    // Stacked experts have no layer of their own, so their scales are `down_proj_input_scale`.
    let of_experts = last.rsplit_once("_proj_").map_or(last, |(_, rest)| rest);
    let is_quantizer_state = quantized
        && array.name.rsplit('.').nth(1).is_some_and(|module| {
            ["input_quantizer", "output_quantizer"].contains(&module)
                || module.ends_with("_bmm_quantizer")
        })
        && last == "_amax";
    is_quantizer_state
        || ACTIVATION_SCALES.contains(&of_experts) && (quantized || array.elements() == 1)
}

fn could_be_codes(format: Format) -> bool {
    format.as_integer().is_some() || format.as_float().is_some_and(|float| float.bits() <= 8)
}

/// Whether `array` has a scale's name or format, and codes under a name that shares its stem.
fn scales_codes(binder: &Binder<'_>, array: &Array) -> bool {
    let Array { name, format, .. } = array;
    let last = name.rfind('.').map_or(0, |dot| dot + 1);
    let words = name[last..].to_ascii_lowercase();
    if *format != Format::FLOAT8_E8M0FNU && !SCALES.iter().any(|word| words.contains(word)) {
        return false;
    }
    // A plain cast to fp8 takes `x.scale` along with `x.weight`, and leaves `x.input_scale`.
    let is_scaled = |codes: &Array| {
        could_be_codes(codes.format) && (codes.format != *format || format.as_float().is_none())
    };
    let layer = (!is_activation_scale(array, false)).then(|| &name[..last.saturating_sub(1)]);
    let stems = words.rmatch_indices('_').take(4).map(|(at, _)| &name[..last + at]);
    stems.chain(layer).any(|stem| {
        let joints: &[&str] = if stem.is_empty() { &[""] } else { &[".", "_"] };
        let endings = joints.iter().flat_map(|joint| CODES.iter().map(|c| [*joint, c].concat()));
        let mut beside = endings.chain([String::new()]).filter_map(|end| binder.find(stem, &end));
        beside.any(is_scaled)
    })
}

/// Fails on the first stray. `configured` says that a config promises scales for all codes.
pub(super) fn refuse(binder: &Binder<'_>, configured: bool, is_folder: bool) -> Result<()> {
    let hint = match is_folder {
        true => "",
        false => "; if the file is part of a model, give its folder, whose config may say",
    };
    for array in binder.unbound() {
        let Array { name, format, .. } = array;
        if scales_codes(binder, array) || PARTS.iter().any(|ending| name.ends_with(ending)) {
            return Err(binder.unknown(&format!("nothing says how {name} is to be applied{hint}")));
        }
        let is_weight = name.ends_with("weight") || name.ends_with("_blocks");
        let is_codes = could_be_codes(*format) && (is_weight || format.as_float().is_some());
        if configured && is_codes && array.axes.len() > 1 {
            let why = format!("{name} is {format}, and its scales are missing{hint}");
            return Err(binder.unknown(&why));
        }
    }
    Ok(())
}
