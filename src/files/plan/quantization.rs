//! The `quantization_config` of a quantized model, as compressed-tensors reads it.

use std::cmp::Reverse;

use super::linear;
use super::step::Step;
use super::storage::{Storage, is_ragged};
use crate::files::document::{Members, Node, members};
use crate::files::error::Result;
use crate::files::layouts::ours::stores_like;
use crate::files::tensor::Tensor;
use crate::spec::Scheme;

const BASE_PREFIXES: [&str; 3] = ["model.", "transformer.", "gpt_neox."];
const HEAD: &str = "lm_head";

/// Completes the description of the weights of `scheme` or, if `dynamic`, of their activations.
fn described(mut arguments: Members, scheme: Scheme, dynamic: bool) -> Node {
    arguments.set("type", if scheme.element.as_integer().is_some() { "int" } else { "float" });
    arguments.set("num_bits", scheme.element.bits());
    arguments.set("symmetric", !scheme.has_zero_points());
    arguments.set("dynamic", dynamic);
    arguments.into()
}

/// The config for what `steps` write.
pub fn config(steps: &[Step<'_>]) -> Result<Members> {
    let (mut formats, mut described) = (Vec::new(), Members::default());
    let quantized = steps.iter().filter_map(|step| Some((step.tensor, step.scheme()?)));
    for (at, (scheme, tensors)) in groups(quantized).into_iter().enumerate() {
        let layers = tensors.iter().filter_map(|tensor| linear::layer(tensor));
        let targets = match at {
            // vLLM's head is no `Linear`, so it is quantized only if it is named.
            0 => ["Linear"]
                .into_iter()
                .chain(layers.filter(|&l| l == HEAD))
                .map(Into::into)
                .collect(),
            _ => as_loaded(layers.map(str::to_owned).collect(), steps),
        };
        let (format, group) = group(scheme, &tensors, targets)?;
        formats.push(format);
        described.set(&format!("group_{at}"), group);
    }
    formats.dedup();
    Ok(members!({
        "quant_method": "compressed-tensors",
        "format": if let [format] = formats[..] { format } else { "mixed-precision" },
        "quantization_status": "compressed",
        "config_groups": described,
        "ignore": ignored(steps),
        "kv_cache_scheme": Node::null(),
    }))
}

/// The tensors of each config group. The first group takes the layers that no other names, and
/// transformers reads every expert by it. So it is the experts' group, or else the largest.
pub fn groups<'a>(
    quantized: impl Iterator<Item = (&'a Tensor, Scheme)>,
) -> Vec<(Scheme, Vec<&'a Tensor>)> {
    let mut groups = Vec::<(Scheme, Vec<_>)>::new();
    for (tensor, scheme) in quantized {
        match groups.iter_mut().find(|(known, _)| stores_like(*known, scheme)) {
            Some((_, tensors)) => tensors.push(tensor),
            None => groups.push((scheme, vec![tensor])),
        }
    }
    groups.sort_by_cached_key(|(_, tensors)| {
        Reverse((tensors.iter().any(|tensor| linear::is_expert(tensor)), tensors.len()))
    });
    groups
}

/// The name of the format, and the config group, of `tensors`, which are stored in `scheme`.
fn group(
    scheme: Scheme,
    tensors: &[&Tensor],
    targets: Vec<String>,
) -> Result<(&'static str, Members)> {
    let storage = Storage::required(scheme)?;
    let (format, weights) = storage.describe(scheme.block);
    // Static activation scales would need calibration data, and fp4 activations cost accuracy.
    let activations = match storage {
        Storage::Fp8Tensor | Storage::Fp8Row | Storage::W8a8 => {
            Some(members!({ "strategy": "token" }))
        }
        Storage::Fp8Block if !tensors.iter().any(|tensor| is_ragged(tensor, scheme)) => {
            Some(members!({ "strategy": "group", "group_size": scheme.block.columns }))
        }
        _ => None,
    };
    Ok((
        format,
        members!({
            "targets": targets,
            "format": format,
            "weights": described(weights, scheme, false),
            "input_activations": activations.map_or_else(Node::null, |activations| described(activations, scheme, true)),
            "output_activations": Node::null(),
        }),
    ))
}

/// The layers' names, with patterns for any other names that loaders give them.
fn as_loaded(mut layers: Vec<String>, steps: &[Step<'_>]) -> Vec<String> {
    // Loaders put a prefix before the names of a checkpoint that was saved without its head.
    let is_prefixed = |name: &str| BASE_PREFIXES.iter().any(|prefix| name.starts_with(prefix));
    if !steps.iter().any(|step| is_prefixed(step.tensor.name())) {
        // transformers takes a pattern that spells this word for that of the routed experts.
        let escaped = |name: &str| name.replace('.', r"\.").replace("_experts", "_expert[s]");
        let pattern = |name: &String| format!(r"re:.*\.{}$", escaped(name));
        layers.extend(layers.iter().map(pattern).collect::<Vec<_>>());
    }
    layers
}

/// The layers that stay dense.
fn ignored(steps: &[Step<'_>]) -> Vec<String> {
    let dense = steps.iter().filter(|step| step.scheme().is_none()).map(|step| step.tensor);
    let matrices = dense.filter(|tensor| tensor.axes().len() == 2);
    let mut ignore =
        as_loaded(matrices.filter_map(linear::layer).map(str::to_owned).collect(), steps);
    // A tied head is in no file, and would be loaded as quantized zeros.
    let layers = || steps.iter().filter_map(|step| linear::layer(step.tensor));
    let neox_head = layers().any(|layer| layer.ends_with("embed_in")).then_some("embed_out");
    let tied = [HEAD].into_iter().chain(neox_head).filter(|&head| layers().all(|l| l != head));
    ignore.extend(tied.map(str::to_owned));
    ignore
}
