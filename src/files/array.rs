//! An array as it lies in a file, and the kinds of file.

use std::path::Path;

use crate::spec::Format;

/// The most tensors in a checkpoint.
pub const MAX_TENSORS: usize = 1_000_000;
/// The most axes in a tensor, as in numpy.
pub const MAX_AXES: usize = 64;

/// A file's header metadata, in its order.
pub type Metadata = Vec<(String, String)>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Safetensors,
    Npy,
    Raw,
    Folder,
}

impl Kind {
    pub const EXTENSIONS: &str = ".safetensors, .npy, .bin or .raw";

    /// The kind of file that a path's extension names.
    pub fn of_file(path: &Path) -> Option<Self> {
        match path.extension()?.to_str()?.to_ascii_lowercase().as_str() {
            "safetensors" | "sft" => Some(Self::Safetensors),
            "npy" => Some(Self::Npy),
            "bin" | "raw" => Some(Self::Raw),
            _ => None,
        }
    }

    /// Whether it holds just one tensor, which has no name of its own.
    pub fn is_array(self) -> bool {
        matches!(self, Self::Npy | Self::Raw)
    }
}

/// How an npy file, or a part of a larger array, may differ from packed, little-endian and row-major.
#[derive(Clone, Copy, Debug, Default)]
pub struct Encoding {
    pub big_endian: bool,
    pub fortran: bool,
    /// In Fortran order, how many elements of other arrays follow each run of the first axis.
    pub gap: u32,
    /// Codes under 8 bits take a byte each.
    pub spread: bool,
}

#[derive(Clone, Debug)]
pub struct Array {
    pub name: String,
    pub format: Format,
    pub axes: Vec<u64>,
    /// Which of the checkpoint's files holds it.
    pub file: usize,
    pub offset: u64,
    pub encoding: Encoding,
}

impl Array {
    /// An array that has no place yet.
    pub fn new(name: String, format: Format, axes: Vec<u64>) -> Self {
        Self { name, format, axes, file: 0, offset: 0, encoding: Encoding::default() }
    }

    pub fn elements(&self) -> u64 {
        elements(&self.axes).unwrap_or(u64::MAX)
    }

    pub fn bytes(&self) -> u64 {
        if self.encoding.spread { self.elements() } else { self.format.bytes_for(self.elements()) }
    }

    pub fn ends_on_a_byte(&self) -> bool {
        (self.elements() % 8 * u64::from(self.format.storage_bits())).is_multiple_of(8)
    }
}

/// The product of `axes`, unless it overflows.
pub fn elements(axes: &[u64]) -> Option<u64> {
    axes.iter().try_fold(1u64, |product, &axis| product.checked_mul(axis))
}
