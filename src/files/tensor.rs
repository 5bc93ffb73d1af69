//! A tensor as a model sees it: one array of a file, or codes with their scales.

use std::path::Path;

use super::array::Array;
use super::layouts::words::ZeroPoints;
use crate::spec::{Format, Scheme, Shape};

/// A tensor of a [`Checkpoint`](super::Checkpoint), as a model sees it: a quantized one has
/// its dense name and shape.
#[derive(Clone, Debug)]
pub struct Tensor {
    pub(super) data: Array,
    pub(super) scaled: Option<Box<ScaledCodes>>,
}

impl Tensor {
    pub(super) fn plain(data: Array) -> Self {
        Self { data, scaled: None }
    }

    /// This tensor as the whole lists it. Its part is at `place`, and starts at shard `first`.
    pub(super) fn in_whole(&self, place: &Path, first: usize) -> Self {
        let mut tensor = self.clone();
        tensor.data.name = name_in(place, &self.data.name);
        tensor.data.file += first;
        if let Some(scaled) = &mut tensor.scaled {
            scaled.name = name_in(place, &scaled.name);
            scaled.scales.file += first;
            scaled.outer.iter_mut().for_each(|outer| outer.stored.file += first);
            scaled.zero_points.iter_mut().for_each(|zero_points| zero_points.0.file += first);
        }
        tensor
    }

    /// Its name, which may hold any character: see [`printable`](super::printable). The tensor of
    /// an npy or raw file is named after the file.
    pub fn name(&self) -> &str {
        self.scaled.as_ref().map_or(&self.data.name, |scaled| &scaled.name)
    }

    /// The length of each axis.
    pub fn axes(&self) -> &[u64] {
        self.scaled.as_ref().map_or(&self.data.axes, |scaled| &scaled.axes)
    }

    /// The number of elements.
    pub fn elements(&self) -> u64 {
        self.shape().elements()
    }

    /// The name of its format or, if it is quantized, of its scheme.
    pub fn stored_as(&self) -> String {
        self.scaled.as_ref().map_or_else(|| self.data.format.to_string(), |s| s.scheme.name())
    }

    /// Whether it is stored as codes and scales.
    pub fn is_quantized(&self) -> bool {
        self.scaled.is_some()
    }

    /// Whether its values are real floats, as a quantized tensor's are.
    pub fn holds_floats(&self) -> bool {
        self.format().as_float().is_some()
    }

    /// The bytes that it takes, with its scales.
    pub fn bytes(&self) -> u64 {
        self.parts().map(Array::bytes).sum()
    }

    pub(super) fn shape(&self) -> Shape {
        Shape::of(self.axes())
    }

    /// The format in which its values are read: scales are applied in float32.
    pub(super) fn format(&self) -> Format {
        if self.scaled.is_some() { Format::FLOAT32 } else { self.data.format }
    }

    /// Its data, then its scales.
    pub(super) fn parts(&self) -> impl Iterator<Item = &Array> {
        let outer = self.scaled.iter().filter_map(|scaled| scaled.outer.as_ref());
        let scales = self.scaled.iter().map(|scaled| &scaled.scales);
        let zero_points = self.scaled.iter().filter_map(|s| Some(&s.zero_points.as_ref()?.0));
        let parts = scales.chain(outer.map(|outer| &outer.stored)).chain(zero_points);
        std::iter::once(&self.data).chain(parts)
    }

    /// Whether reading a run of its elements gathers them from all over the file.
    pub(super) fn is_transposed(&self) -> bool {
        self.data.encoding.fortran || self.scaled.as_ref().is_some_and(|scaled| scaled.transposed)
    }
}

/// What makes an array of codes a tensor of numbers.
#[derive(Clone, Debug)]
pub struct ScaledCodes {
    /// The dense tensor's name and axes.
    pub name: String,
    pub axes: Vec<u64>,
    /// The element and the block. The file may hold the scales in another format than the scheme's.
    pub scheme: Scheme,
    /// This array has the format that the scales are really in, whatever the file calls it.
    pub scales: Array,
    pub outer: Option<OuterScale>,
    /// What is subtracted from each block's codes, and where each block's lies.
    pub zero_points: Option<Box<(Array, ZeroPoints)>>,
    /// What each byte of codes is XORed with, to turn offset integers into two's complement.
    pub flip: u8,
    /// Whether the codes have the dense tensor's last two axes exchanged.
    pub transposed: bool,
    /// Whether it is ComfyUI's NVFP4, with scales in tiles and each byte's codes exchanged.
    pub tiled: bool,
    /// How many codes after each row only fill its last word.
    pub padding: u64,
    /// Whether our own metadata describes it.
    pub recorded: bool,
}

/// The second level of scaling: one float by which every block's scale is multiplied or divided.
#[derive(Clone, Debug)]
pub struct OuterScale {
    pub stored: Array,
    pub value: f32,
    pub divides: bool,
}

/// What a whole calls the tensor or file `own` of its part at `place`.
pub(super) fn name_in(place: &Path, own: &str) -> String {
    place.iter().map(|folder| folder.to_string_lossy() + "/").collect::<String>() + own
}
