//! Quantized layouts: which arrays of a checkpoint are a tensor's codes and scales.
//!
//! Each maker's markers give a list of [`Layout`]s, and one binder fits them to the arrays.

mod binder;
mod comfy;
mod makers;
pub mod ours;
mod strays;

use binder::Binder;
pub use strays::is_activation_scale;

use super::error::{Error, Result};
use super::stored::Stored;
use super::{Checkpoint, Tensor};
use crate::spec::{Block, Format, Scheme};

/// What makes an array of codes a tensor of numbers.
#[derive(Clone, Debug)]
pub struct Scaled {
    /// The dense tensor's name and axes.
    pub name: String,
    pub axes: Vec<u64>,
    /// Its element and block. The scales may be in another format than its own.
    pub scheme: Scheme,
    /// With the format that they are in, whatever the file calls it.
    pub scales: Stored,
    pub outer: Option<Outer>,
    /// What each byte of codes is XORed with, to turn offset integers into two's complement.
    pub flip: u8,
    /// Whether the codes have the dense tensor's last two axes exchanged.
    pub transposed: bool,
    /// How many codes after each row only fill its last word.
    pub padding: u64,
    /// Whether our own metadata describes it.
    pub recorded: bool,
}

/// The scale of a whole tensor's scales.
#[derive(Clone, Debug)]
pub struct Outer {
    pub stored: Stored,
    pub value: f32,
    pub divides: bool,
}

/// How a maker stores a tensor. Each name is a suffix to a stem that they all share.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Layout {
    dense: &'static str,
    codes: &'static str,
    scales: &'static str,
    /// The outer scale, and whether it divides.
    outer: Option<(&'static str, bool)>,
    /// The array's format and the element's, if codes are packed along the last axis.
    packed: Option<(Format, Format)>,
    block: Block,
    /// The format of the scales, unless any float will do.
    scale_format: Option<Format>,
    flip: u8,
    /// Whether the codes are [.., out, in / 32, 16] for a dense [.., in, out].
    transposed: bool,
}

impl Layout {
    /// Codes in a dtype of their own under the dense name, times float scales.
    const fn plain(scales: &'static str, block: Block) -> Self {
        let (outer, packed, scale_format) = (None, None, None);
        Self {
            dense: "",
            codes: "",
            scales,
            outer,
            packed,
            block,
            scale_format,
            flip: 0,
            transposed: false,
        }
    }

    /// Codes packed in bytes, with a scale in `scale_format` for each `group` of a row.
    const fn grouped(
        codes: &'static str,
        element: Format,
        group: u64,
        scale_format: Format,
    ) -> Self {
        let (packed, scale_format) = (Some((Format::UINT8, element)), Some(scale_format));
        Self { codes, packed, scale_format, ..Self::plain("_scale", Block::new(1, group)) }
    }
}

/// Turns `arrays` into the checkpoint's tensors, or fails if any scale is left unexplained.
pub fn recognise(checkpoint: &mut Checkpoint, arrays: Vec<Stored>) -> Result<()> {
    let mut binder = Binder::new(checkpoint, &arrays)?;
    let recorded = ours::bind(&mut binder)?;
    makers::refuse_tiled(&binder)?;
    let comfy = comfy::bind(&mut binder)?;
    let configured = match &checkpoint.folder {
        Some(folder) => makers::configured(folder).map_err(|why| binder.unknown(&why))?,
        None => None,
    };
    binder.bind_all(configured.as_deref().unwrap_or_default())?;
    let is_shard = checkpoint.folder.is_none() && makers::is_quantized_shard(&checkpoint.path);
    // Our record lists every quantized tensor, so what it leaves out is as plain as it looks.
    strays::refuse(&binder, (configured.is_some() || is_shard) && !recorded)?;

    let (roles, markers) = binder.finish();
    let tensors = arrays.into_iter().zip(roles).filter_map(|(data, role)| match role {
        Role::Plain => Some(Tensor::plain(data)),
        Role::Codes(scaled) => Some(Tensor { data, scaled: Some(scaled) }),
        Role::Part => None,
    });
    checkpoint.tensors = tensors.collect();
    (checkpoint.foreign, checkpoint.markers) = (comfy || configured.is_some(), markers);
    match repeated(checkpoint.tensors.iter().map(Tensor::name)) {
        Some(name) => {
            Err(Error::invalid(&checkpoint.path, format!("{name} is both dense and quantized")))
        }
        None => Ok(()),
    }
}

/// The first name that comes twice.
pub fn repeated<'a>(mut names: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    let mut seen = std::collections::HashSet::with_capacity(names.size_hint().0);
    names.find(|name| !seen.insert(*name))
}

/// What an array is to the model.
enum Role {
    Plain,
    Codes(Box<Scaled>),
    /// A scale or a marker.
    Part,
}

/// Whether it is a float too wide to be a code.
fn is_wide_float(format: Format) -> bool {
    format.as_float().is_some_and(|float| float.bits() > 8)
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
