//! Quantized layouts: which arrays of a checkpoint are a tensor's codes and scales.
//!
//! Each maker's markers give a list of layouts, and one binder fits them to the arrays.

mod binder;
pub mod comfy;
pub mod layout;
mod makers;
pub mod ours;
pub mod strays;
pub mod words;

use std::path::Path;

use super::array::Array;
use super::error::{Error, Result};
use super::input::folder::Folder;
use super::input::shard::Shard;
use super::tensor::Tensor;
use binder::{ArrayRole, Binder};

/// Turns `arrays` into tensors, or fails if any scale is left unexplained. It also returns whether
/// the layout is another maker's, and the names of that maker's markers.
pub fn recognise(
    path: &Path,
    folder: Option<&Folder>,
    shards: &[Shard],
    arrays: Vec<Array>,
) -> Result<(Vec<Tensor>, bool, Vec<String>)> {
    let mut binder = Binder::new(path, shards, &arrays)?;
    let recorded = ours::bind(&mut binder)?;
    makers::refuse_tiled(&binder)?;
    let comfy = comfy::bind(&mut binder)?;
    let configured =
        folder.map_or(Ok(None), makers::configured).map_err(|why| binder.unknown(&why))?;
    binder.bind_all(configured.as_deref().unwrap_or_default())?;
    let is_shard = folder.is_none() && makers::is_quantized_shard(path);
    // Our record lists every quantized tensor, so what it leaves out is as plain as it looks.
    strays::refuse(&binder, (configured.is_some() || is_shard) && !recorded, folder.is_some())?;

    let (roles, markers) = binder.finish();
    let tensors = arrays.into_iter().zip(roles).filter_map(|(data, role)| match role {
        ArrayRole::Plain => Some(Tensor::plain(data)),
        ArrayRole::Codes(scaled) => Some(Tensor { data, scaled: Some(scaled) }),
        ArrayRole::Part => None,
    });
    let tensors: Vec<_> = tensors.collect();
    match repeated(tensors.iter().map(Tensor::name)) {
        Some(name) => Err(Error::invalid(path, format!("{name} is both dense and quantized"))),
        None => Ok((tensors, comfy || configured.is_some(), markers)),
    }
}

/// The first name that comes twice.
pub fn repeated<'a>(mut names: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    let mut seen = std::collections::HashSet::with_capacity(names.size_hint().0);
    names.find(|name| !seen.insert(*name))
}

/// Whether a header's metadata under `key` describes how its file is quantized, or hashes its data.
pub fn describes_layout(key: &str) -> bool {
    const KEYS: &[&str] = &[
        ours::KEY,
        comfy::METADATA,
        makers::MODELOPT_METADATA,
        "quantization",
        "quantization_format",
        "quant_config",
        "quant_method",
        "quant_algo",
        "compression_config",
        "modelspec.hash_sha256",
        "sshs_model_hash",
        "sshs_legacy_hash",
    ];
    KEYS.contains(&key)
}
