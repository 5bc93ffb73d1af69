//! An input, opened: its files, and its tensors with their scales.

use std::path::{Path, PathBuf};

use super::error::{Error, Result};
use super::input::{self, Contents, Folder, Shard};
use super::layouts::{self, Scaled};
use super::stored::{Kind, MAX_TENSORS, Stored};
use crate::spec::{Format, Shape};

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
    pub(super) contents: Contents,
    /// Its models, unless it is just one. Its own shards and tensors are then all of theirs, and
    /// it has no `folder`.
    pub(super) parts: Vec<Part>,
}

/// One of the models in a folder that holds several.
#[derive(Debug)]
pub(super) struct Part {
    /// Its place in the folder.
    pub path: PathBuf,
    pub model: Checkpoint,
}

impl Part {
    /// Whether it lies at the top of the folder.
    pub fn is_main(&self) -> bool {
        self.path.as_os_str().is_empty()
    }

    /// What the whole calls this part's tensor or file.
    pub fn name(&self, own: &str) -> String {
        name_in(&self.path, own)
    }
}

/// What a whole calls the tensor or file `own` of its part at `place`.
pub(super) fn name_in(place: &Path, own: &str) -> String {
    place.iter().map(|folder| folder.to_string_lossy() + "/").collect::<String>() + own
}

impl Checkpoint {
    /// Opens a folder, or a file by its extension. No tensor's data is read yet.
    ///
    /// Fails if it is malformed, or holds scales in a layout that we don't know.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        Self::open_whole(path.as_ref(), None)
    }

    /// Opens a folder's weights of one variant: `fp16` is `model.fp16.safetensors`. A part that
    /// lacks the variant is opened as usual, but some part must have it.
    pub fn open_variant(path: impl AsRef<Path>, variant: &str) -> Result<Self> {
        let whole = Self::open_whole(path.as_ref(), Some(variant))?;
        let models = whole.parts.iter().map(|part| &part.model).chain([&whole]);
        let found: Vec<_> = models.filter_map(|m| m.folder.as_ref()?.variant.clone()).collect();
        match found.iter().any(|found| found == variant) {
            true => Ok(whole),
            false => Err(Error::Variant { path: whole.path, wanted: Some(variant.into()), found }),
        }
    }

    /// Opens a raw file of `format`, or an npy file whose bytes or integers are its codes.
    pub fn open_as(path: impl AsRef<Path>, format: Format) -> Result<Self> {
        Self::open_with(path.as_ref(), Some(format), None)
    }

    fn open_whole(path: &Path, variant: Option<&str>) -> Result<Self> {
        let contents = if path.is_dir() { Contents::find(path)? } else { Contents::default() };
        if contents.models.iter().all(|model| model.as_os_str().is_empty()) {
            return Ok(Self { contents, ..Self::open_with(path, None, variant)? });
        }
        let mut whole = Self::empty(path, Kind::Folder);
        for place in &contents.models {
            let folder: PathBuf = path.components().chain(place.components()).collect();
            let mut model = Self::open_with(&folder, None, variant)?;
            model.contents.is_pipeline = contents.is_pipeline;
            model.contents.has_modules = contents.has_modules;
            let part = Part { path: place.clone(), model };
            let first = whole.shards.len();
            whole.tensors.extend(part.model.tensors.iter().map(|t| t.in_whole(&part, first)));
            whole.shards.extend(part.model.shards.iter().cloned());
            whole.parts.push(part);
            if whole.tensors.len() > MAX_TENSORS {
                return Err(Error::invalid(path, format!("it has over {MAX_TENSORS} tensors")));
            }
        }
        Ok(Self { contents, ..whole })
    }

    fn empty(path: &Path, kind: Kind) -> Self {
        let (shards, folder, tensors, foreign, markers, contents, parts) = Default::default();
        Self {
            path: path.to_owned(),
            kind,
            shards,
            folder,
            tensors,
            foreign,
            markers,
            contents,
            parts,
        }
    }

    /// The model whose files lie in `folder`, which is relative to this one.
    pub(super) fn model_at(&self, folder: &Path) -> Option<&Self> {
        let part = self.parts.iter().find(|part| part.path == folder).map(|part| &part.model);
        part.or((self.parts.is_empty() && folder.as_os_str().is_empty()).then_some(self))
    }

    /// The model at the top of the folder. A pipeline has none.
    pub(super) fn main_model(&self) -> Option<&Self> {
        self.model_at(Path::new(""))
    }

    fn open_with(path: &Path, from: Option<Format>, variant: Option<&str>) -> Result<Self> {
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
            let (folder, shards, arrays) = Folder::open(path, variant)?;
            (Some(folder), shards, arrays)
        } else {
            let (shard, arrays) = input::open_file(path, kind, from)?;
            (None, vec![shard], arrays)
        };
        let mut checkpoint = Self { shards, folder, ..Self::empty(path, kind) };
        match kind.is_array() {
            true => checkpoint.tensors.extend(arrays.into_iter().map(Tensor::plain)),
            false => layouts::recognise(&mut checkpoint, arrays)?,
        }
        Ok(checkpoint)
    }

    /// Its tensors, in the order of their data. A quantized tensor and its scales count as one.
    /// The name of a tensor in a subfolder starts with it: `unet/conv_in.weight`.
    pub fn tensors(&self) -> &[Tensor] {
        &self.tensors
    }
}

/// A tensor of a [`Checkpoint`], as a model sees it: a quantized one has its dense name and shape.
#[derive(Clone, Debug)]
pub struct Tensor {
    pub(super) data: Stored,
    pub(super) scaled: Option<Box<Scaled>>,
}

impl Tensor {
    pub(super) fn plain(data: Stored) -> Self {
        Self { data, scaled: None }
    }

    /// Itself as the whole lists it, where the shards of its `part` start at number `first`.
    fn in_whole(&self, part: &Part, first: usize) -> Self {
        let mut tensor = self.clone();
        tensor.data.name = part.name(&self.data.name);
        tensor.data.file += first;
        if let Some(scaled) = &mut tensor.scaled {
            scaled.name = part.name(&scaled.name);
            scaled.scales.file += first;
            scaled.outer.iter_mut().for_each(|outer| outer.stored.file += first);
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
