//! The `quantization_config` of a quantized model, as compressed-tensors reads it.

use super::linear;
use super::step::Step;
use super::storage::{Storage, is_ragged};
use crate::files::document::{Members, Node, members};
use crate::files::error::Result;
use crate::files::tensor::Tensor;
use crate::spec::Scheme;

const BASE_PREFIXES: [&str; 3] = ["model.", "transformer.", "gpt_neox."];
const HEAD: &str = "lm_head";

fn floats(mut arguments: Members, bits: u32, dynamic: bool) -> Node {
    arguments.set("type", "float");
    arguments.set("num_bits", bits);
    arguments.set("symmetric", true);
    arguments.set("dynamic", dynamic);
    arguments.into()
}

/// The config for what `steps` write.
pub fn config(scheme: Scheme, steps: &[Step<'_>]) -> Result<Members> {
    let quantized = steps.iter().filter(|step| step.scheme().is_some());
    let (format, group) = group(scheme, &quantized.map(|step| step.tensor).collect::<Vec<_>>())?;
    Ok(members!({
        "quant_method": "compressed-tensors",
        "format": format,
        "quantization_status": "compressed",
        "config_groups": members!({ "group_0": group }),
        "ignore": ignored(steps),
        "kv_cache_scheme": Node::null(),
    }))
}

/// The name of the format, and the config group, of `tensors`, which are stored in `scheme`.
fn group(scheme: Scheme, tensors: &[&Tensor]) -> Result<(&'static str, Members)> {
    let storage = Storage::required(scheme)?;
    let (format, weights) = storage.describe(scheme.block);
    // Static activation scales would need calibration data, and fp4 activations cost accuracy.
    let activations = match storage {
        Storage::Fp8Tensor | Storage::Fp8Row => Some(members!({ "strategy": "token" })),
        Storage::Fp8Block if !tensors.iter().any(|tensor| is_ragged(tensor, scheme)) => {
            Some(members!({ "strategy": "group", "group_size": scheme.block.columns }))
        }
        _ => None,
    };
    // vLLM's head is no `Linear`, so it is quantized only if it is named.
    let head =
        tensors.iter().find_map(|&tensor| linear::layer(tensor).filter(|&name| name == HEAD));
    Ok((
        format,
        members!({
            "targets": std::iter::once("Linear").chain(head).collect::<Vec<_>>(),
            "format": format,
            "weights": floats(weights, scheme.element.bits(), false),
            "input_activations": activations.map_or_else(Node::null, |activations| floats(activations, 8, true)),
            "output_activations": Node::null(),
        }),
    ))
}

/// The layers that stay dense.
fn ignored(steps: &[Step<'_>]) -> Vec<String> {
    let dense = steps.iter().filter(|step| step.scheme().is_none()).map(|step| step.tensor);
    let matrices = dense.filter(|tensor| tensor.axes().len() == 2);
    let mut ignore: Vec<_> = matrices.filter_map(linear::layer).map(str::to_owned).collect();
    // Loaders put a prefix before the names of a checkpoint that was saved without its head.
    let is_prefixed = |name: &str| BASE_PREFIXES.iter().any(|prefix| name.starts_with(prefix));
    if !steps.iter().any(|step| is_prefixed(step.tensor.name())) {
        let pattern = |name: &String| format!(r"re:.*\.{}$", name.replace('.', r"\."));
        ignore.extend(ignore.iter().map(pattern).collect::<Vec<_>>());
    }
    // A tied head is in no file, and would be loaded as quantized zeros.
    let layers = || steps.iter().filter_map(|step| linear::layer(step.tensor));
    let neox_head = layers().any(|layer| layer.ends_with("embed_in")).then_some("embed_out");
    let tied = [HEAD].into_iter().chain(neox_head).filter(|&head| layers().all(|l| l != head));
    ignore.extend(tied.map(str::to_owned));
    ignore
}
