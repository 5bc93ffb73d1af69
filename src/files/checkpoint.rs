//! An input, opened: its files, and its tensors with their scales.

use std::path::{Path, PathBuf};

use super::error::{Error, Result};
use super::input::{self, Folder, Shard};
use super::layouts::{self, Scaled};
use super::stored::{Kind, Stored};
use crate::{Format, Shape};

/// A safetensors, npy or raw file, or a model folder, whose headers have been read and checked.
#[derive(Debug)]
pub struct Checkpoint {
    pub(super) path: PathBuf,
    pub(super) kind: Kind,
    pub(super) shards: Vec<Shard>,
    pub(super) folder: Option<Folder>,
    pub(super) tensors: Vec<Tensor>,
    /// Whether it is in another maker's quantized layout, whose markers we don't write.
    pub(super) foreign: bool,
    /// The markers of that layout, which mean nothing outside it.
    pub(super) markers: Vec<String>,
}

impl Checkpoint {
    /// Opens a folder, or a file by its extension. No tensor's data is read yet.
    ///
    /// Fails if it is malformed, or holds scales in a layout that we don't know.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        Self::open_with(path.as_ref(), None)
    }

    /// Opens a raw file of `format`, or an npy file whose bytes or integers are its codes.
    pub fn open_as(path: impl AsRef<Path>, format: Format) -> Result<Self> {
        Self::open_with(path.as_ref(), Some(format))
    }

    fn open_with(path: &Path, from: Option<Format>) -> Result<Self> {
        let shown = path.display();
        let is_folder = input::is_folder(path)?;
        let kind = if is_folder { Some(Kind::Folder) } else { Kind::of_file(path) };
        let kind = kind.ok_or_else(|| {
            Error::Usage(format!(
                "{shown} is not a folder, and not a {} file; save it as one of those first",
                Kind::EXTENSIONS
            ))
        })?;
        if from.is_some() && !kind.is_array() {
            return Err(Error::Usage(format!(
                "--from is for npy and raw files, and {shown} names its own formats"
            )));
        }
        let (folder, shards, arrays) = if is_folder {
            let (folder, shards, arrays) = Folder::open(path)?;
            (Some(folder), shards, arrays)
        } else {
            let (shard, arrays) = input::open_file(path, kind, from)?;
            (None, vec![shard], arrays)
        };
        let (path, tensors, markers) = (path.to_owned(), Vec::new(), Vec::new());
        let mut checkpoint = Self { path, kind, shards, folder, tensors, foreign: false, markers };
        match kind.is_array() {
            true => checkpoint.tensors.extend(arrays.into_iter().map(Tensor::plain)),
            false => layouts::recognise(&mut checkpoint, arrays)?,
        }
        Ok(checkpoint)
    }

    /// Its tensors, in the order of their data. A quantized tensor and its scales count as one.
    pub fn tensors(&self) -> &[Tensor] {
        &self.tensors
    }
}

/// A tensor of a [`Checkpoint`], as a model sees it: a quantized one has its dense name and shape.
#[derive(Debug)]
pub struct Tensor {
    pub(super) data: Stored,
    pub(super) scaled: Option<Box<Scaled>>,
}

impl Tensor {
    pub(super) fn plain(data: Stored) -> Self {
        Self { data, scaled: None }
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
        self.scaled.as_ref().map_or_else(|| self.data.format.to_string(), |s| s.scheme.to_string())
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
        self.parts().map(Stored::bytes).sum()
    }

    pub(super) fn shape(&self) -> Shape {
        Shape::of(self.axes())
    }

    /// The format in which its values are read: scales are applied in float32.
    pub(super) fn format(&self) -> Format {
        if self.scaled.is_some() { Format::FLOAT32 } else { self.data.format }
    }

    /// Its data, then its scales.
    pub(super) fn parts(&self) -> impl Iterator<Item = &Stored> {
        let outer = self.scaled.iter().filter_map(|scaled| scaled.outer.as_ref());
        let scales = self.scaled.iter().map(|scaled| &scaled.scales);
        std::iter::once(&self.data).chain(scales).chain(outer.map(|outer| &outer.stored))
    }

    /// Whether reading a run of its elements gathers them from all over the file.
    pub(super) fn is_transposed(&self) -> bool {
        self.data.encoding.fortran || self.scaled.as_ref().is_some_and(|scaled| scaled.transposed)
    }
}
