//! The `quantization_config` of a quantized model, as compressed-tensors reads it.

use std::cmp::Reverse;

use super::architecture::Architecture;
use super::ignore::{Names, ignored};
use super::linear::{self, HEAD};
use super::step::Step;
use super::storage::{Storage, is_ragged};
use crate::files::document::{Members, Node, members};
use crate::files::error::Result;
use crate::files::layouts::ours::stores_like;
use crate::files::tensor::Tensor;
use crate::spec::Scheme;

/// Completes the description of the weights of `scheme` or, if `dynamic`, of their activations.
fn described(mut arguments: Members, scheme: Scheme, dynamic: bool) -> Node {
    arguments.set("type", if scheme.element.as_integer().is_some() { "int" } else { "float" });
    arguments.set("num_bits", scheme.element.bits());
    arguments.set("symmetric", !scheme.has_zero_points());
    arguments.set("dynamic", dynamic);
    arguments.into()
}

/// The config for what `steps` write.
pub fn config(architecture: &Architecture, steps: &[Step<'_>]) -> Result<Members> {
    let (mut formats, mut described) = (Vec::new(), Members::default());
    let names = Names::new(architecture, steps);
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
            _ => layers.flat_map(|layer| names.of(layer)).collect(),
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
        "ignore": ignored(architecture, steps),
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
