//! An input, opened: its files, and its tensors with their scales.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use serde_json::Value;

use super::array::{Kind, MAX_TENSORS};
use super::error::{Error, Result};
use super::input::folder::{Folder, is_folder};
use super::input::parts::Contents;
use super::input::shard::{Shard, open_file};
use super::layouts;
use super::message::{Message, Setting, message};
use super::tensor::{Tensor, name_in};
use crate::spec::Format;

/// A safetensors, npy or raw file, or a model folder, whose headers have been read and checked.
#[derive(Debug)]
pub struct Checkpoint {
    pub(super) path: PathBuf,
    pub(super) kind: Kind,
    pub(super) shards: Vec<Shard>,
    pub(super) folder: Option<Folder>,
    pub(super) tensors: Vec<Tensor>,
    /// The matrices in each stack of experts, once a plan has needed them.
    pub(super) unstacked: OnceLock<HashMap<String, Vec<Tensor>>>,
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
            whole.tensors.extend(part.model.tensors.iter().map(|t| t.in_whole(place, first)));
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
            unstacked: OnceLock::new(),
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

    /// Its folder's config.json, if it has one.
    pub(super) fn config(&self) -> Option<&Value> {
        self.folder.as_ref()?.config.as_ref()
    }

    /// The model at the top of the folder. A pipeline has none.
    pub(super) fn main_model(&self) -> Option<&Self> {
        self.model_at(Path::new(""))
    }

    fn open_with(path: &Path, from: Option<Format>, variant: Option<&str>) -> Result<Self> {
        let shown = path.display();
        let is_folder = is_folder(path)?;
        let kind = if is_folder { Some(Kind::Folder) } else { Kind::of_file(path) };
        let kind = kind.ok_or_else(|| {
            Error::usage(format!(
                "{shown} is not a folder, and not a {} file; save it as one of those first",
                Kind::EXTENSIONS
            ))
        })?;
        if from.is_some() && !kind.is_array() {
            return Err(Error::usage(message![
                Setting::Format,
                format!(" is for npy and raw files, and {shown} names its own formats")
            ]));
        }
        let (folder, shards, arrays) = if is_folder {
            let (folder, shards, arrays) = Folder::open(path, variant)?;
            (Some(folder), shards, arrays)
        } else {
            let (shard, arrays) = open_file(path, kind, from)?;
            (None, vec![shard], arrays)
        };
        let mut checkpoint = Self { shards, folder, ..Self::empty(path, kind) };
        match kind.is_array() {
            true => checkpoint.tensors.extend(arrays.into_iter().map(Tensor::plain)),
            false => {
                let Self { folder, shards, .. } = &checkpoint;
                (checkpoint.tensors, checkpoint.foreign, checkpoint.markers) =
                    layouts::recognise(path, folder.as_ref(), shards, arrays)?;
            }
        }
        Ok(checkpoint)
    }

    /// Its tensors, in the order of their data. A quantized tensor and its scales count as one.
    /// The name of a tensor in a subfolder starts with it: `unet/conv_in.weight`.
    pub fn tensors(&self) -> &[Tensor] {
        &self.tensors
    }
}
