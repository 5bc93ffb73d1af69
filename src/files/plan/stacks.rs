//! Experts that are stacked in 3-D tensors. Loaders take them quantized only as separate matrices.

use std::collections::HashMap;

use super::architecture::{Architecture, Stacking};
use super::options::Options;
use super::overrides::Claim;
use crate::files::array::{Array, Encoding, MAX_TENSORS};
use crate::files::checkpoint::Checkpoint;
use crate::files::error::{Error, Result};
use crate::files::tensor::Tensor;

/// Whether it holds a matrix for each of a layer's experts.
pub fn is_stack(tensor: &Tensor) -> bool {
    let is_of_experts = |part: &str| part == "experts" || part.ends_with("moe");
    tensor.axes().len() == 3 && tensor.holds_floats() && tensor.name().split('.').any(is_of_experts)
}

/// The layer that holds a stack, and the matrices that each expert has in it, one after another.
fn contents(tensor: &Tensor) -> Option<(&str, &'static [&'static str])> {
    let (layer, leaf) = tensor.name().rsplit_once('.')?;
    let matrices: &[_] = match leaf {
        "gate_up_proj" => &["gate_proj", "up_proj"],
        "down_proj" => &["down_proj"],
        _ => return None,
    };
    (is_stack(tensor) && layer.ends_with(".experts")).then_some((layer, matrices))
}

/// The tensors to write, each with its claims. The matrices of a stack take its place and claims.
pub fn split<'a>(
    input: &'a Checkpoint,
    architecture: Option<&Architecture>,
    options: &Options,
    claims: Vec<Vec<Claim>>,
) -> Result<impl Iterator<Item = (&'a Tensor, Vec<Claim>)> + use<'a>> {
    let is_claimed =
        |(tensor, claims): (_, &Vec<_>)| !claims.is_empty() && contents(tensor).is_some();
    let stacking = architecture.and_then(|a| a.stacking).filter(|stacking| match stacking {
        Stacking::OutIn => input.tensors.iter().zip(&claims).any(is_claimed),
        Stacking::InOut => !options.fake_quant,
    });
    let mut split = None;
    if let Some(stacking) = stacking {
        let found = all_matrices(input, stacking)?;
        split = Some(input.unstacked.get_or_init(|| found));
    }
    Ok(input.tensors.iter().zip(claims).flat_map(move |(tensor, claims)| {
        let matrices = split.and_then(|split| split.get(tensor.name()));
        let tensors = matrices.map_or(std::slice::from_ref(tensor), Vec::as_slice);
        tensors.iter().zip(std::iter::repeat_n(claims, tensors.len()))
    }))
}

fn all_matrices(input: &Checkpoint, stacking: Stacking) -> Result<HashMap<String, Vec<Tensor>>> {
    let (mut found, mut count) = (HashMap::new(), input.tensors.len() as u64);
    for tensor in &input.tensors {
        let (Some((layer, leaves)), &[experts, a, b]) = (contents(tensor), tensor.axes()) else {
            continue;
        };
        let (stack, parts) = (&tensor.data, leaves.len() as u64);
        let is_transposed = stacking == Stacking::InOut;
        let (outputs, columns) = if is_transposed { (b, a) } else { (a, b) };
        count = count.saturating_add(experts.saturating_mul(parts));
        let refuse = |why: &str| {
            Err(Error::refused(format!("cannot split the experts of {}: {why}", tensor.name())))
        };
        if tensor.is_quantized() || stack.format.storage_bits() < 8 {
            return refuse("they are quantized; cast the model to bf16 first");
        } else if tensor.elements() == 0 || outputs % parts != 0 || outputs > u32::MAX.into() {
            return refuse("its shape is not that of their matrices");
        } else if count > MAX_TENSORS as u64 {
            return refuse(&format!("the model would have over {MAX_TENSORS} tensors"));
        }
        let rows = outputs / parts;
        let matrix = |(expert, part): (u64, u64)| {
            let first = expert * a * b + part * rows * if is_transposed { 1 } else { columns };
            Tensor::plain(Array {
                name: format!("{layer}.{expert}.{}.weight", leaves[part as usize]),
                axes: vec![rows, columns],
                offset: stack.offset + stack.format.bytes_for(first),
                encoding: Encoding {
                    fortran: is_transposed,
                    gap: (outputs - rows) as u32,
                    ..stack.encoding
                },
                ..*stack
            })
        };
        let places = (0..experts).flat_map(|expert| (0..parts).map(move |part| (expert, part)));
        found.insert(tensor.name().to_owned(), places.map(matrix).collect());
    }
    Ok(found)
}
