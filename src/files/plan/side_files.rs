//! Which of a model folder's other files go with the converted model.

use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};

use super::step::LeftOut;
use crate::files::checkpoint::Checkpoint;
use crate::files::error::{Context, Error, Result};
use crate::files::input::names::{
    ADAPTER_CONFIG, CONFIG, MAX_DEPTH, MODELOPT_CONFIG, has_extension, is_adapter, is_weights,
};
use crate::files::manifest::MANIFEST;
use crate::files::signature::refuse_pointer;

const TEXTS: &str = "json txt model jinja tiktoken md py";
const QUANTIZER_FILES: &[&str] = &[
    MODELOPT_CONFIG,
    "quantize_config.json",
    "quantization_config.json",
    "quant_config.json",
    "recipe.yaml",
];
const MAX_BYTES: u64 = 256 << 20;

const UNCONVERTED: &str = "it holds weights that are not converted";

/// What becomes of the files that a conversion does not rewrite. Paths are relative to the folder.
#[derive(Default)]
pub struct SideFiles {
    pub copied: Vec<PathBuf>,
    pub left: Vec<LeftOut>,
}

pub fn side_files(input: &Checkpoint) -> Result<SideFiles> {
    let real = |path: &Path| path.canonicalize().reading(path);
    let mut stores = Vec::new();
    for shard in &input.shards {
        stores.extend(real(&shard.path)?.parent().map(Path::to_owned));
    }
    let shards = input.shards.iter().map(|shard| &shard.path).collect();
    let mut walk =
        Walk { input, root: real(&input.path)?, stores, shards, found: SideFiles::default() };
    walk.folder(Path::new(""))?;
    Ok(walk.found)
}

struct Walk<'a> {
    input: &'a Checkpoint,
    root: PathBuf,
    /// The folders that really hold the shards.
    stores: Vec<PathBuf>,
    shards: HashSet<&'a PathBuf>,
    found: SideFiles,
}

impl Walk<'_> {
    fn list(&self, folder: &Path) -> Result<Vec<PathBuf>> {
        let path = self.root.join(folder);
        let entries = fs::read_dir(&path).reading(&path)?;
        let paths = entries.map(|entry| Ok(folder.join(entry.reading(&path)?.file_name())));
        let mut paths = paths.collect::<Result<Vec<_>>>()?;
        paths.sort();
        Ok(paths)
    }

    fn leave(&mut self, path: &Path, why: &'static str) {
        self.found.left.push(LeftOut { name: path.to_string_lossy().into_owned(), why });
    }

    fn folder(&mut self, folder: &Path) -> Result<()> {
        let model = self.input.model_at(folder);
        let own = model.and_then(|model| model.folder.as_ref());
        let index = own.iter().flat_map(|own| &own.index).map(|(name, _)| name);
        let rewritten: Vec<_> = index.map(String::as_str).chain(own.map(|_| CONFIG)).collect();
        // A part with no safetensors cannot be converted, but the whole does not load without it.
        let keeps_weights = model.is_none()
            && !folder.as_os_str().is_empty()
            && self.input.contents.is_needed(folder);
        for path in self.list(folder)? {
            let name = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
            if model.is_some_and(|model| model.foreign) && QUANTIZER_FILES.contains(&&*name) {
                self.leave(&path, "it describes the input's quantization");
            } else if !rewritten.contains(&&*name)
                && name != MANIFEST
                && !self.shards.contains(&self.input.path.join(&path))
            {
                self.visit(path, keeps_weights || is_adapter(&name))?;
            }
        }
        Ok(())
    }

    fn visit(&mut self, relative: PathBuf, keeps_weights: bool) -> Result<()> {
        let (input, path) = (self.input, self.root.join(&relative));
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let is_named = input.contents.named.iter().any(|named| named.starts_with(&relative));
        let is_needed = input.contents.is_needed(&relative);
        let holds_weights = is_weights(&path) && !path.is_dir();
        let why = if name.starts_with('.') && name != ".gitattributes" {
            "it is hidden"
        } else if holds_weights && !keeps_weights {
            UNCONVERTED
        } else if path.symlink_metadata().reading(&path)?.is_dir() {
            let is_adapter = path.join(ADAPTER_CONFIG).exists() && !name.starts_with("checkpoint-");
            let shown = input.path.join(&relative);
            let has_shards = input.shards.iter().any(|shard| shard.path.starts_with(&shown));
            let is_part = is_needed || is_adapter || has_shards;
            if !is_part && self.list(&relative)?.iter().any(|entry| is_weights(entry)) {
                UNCONVERTED
            } else if relative.components().count() > MAX_DEPTH {
                "it lies too deep"
            } else {
                return self.folder(&relative);
            }
        } else {
            // A broken link is an error: a model without its tokenizer is not whole.
            let metadata = path.metadata().reading(&path)?;
            if path.is_dir() {
                "it is a link to a folder"
            } else if !metadata.is_file() {
                "it is not an ordinary file"
            } else if metadata.len() > MAX_BYTES && !holds_weights && !is_needed {
                "it is over 256 MiB"
            } else if !self.may_follow(&path, &path.canonicalize().reading(&path)?) {
                "it links to an unrelated file outside the folder"
            } else {
                refuse_pointer(&path)?;
                self.found.copied.push(relative);
                return Ok(());
            }
        };
        if is_named || (holds_weights && keeps_weights && !name.starts_with('.')) {
            let problem = format!("the model needs it, but {why}; put a copy in its place");
            return Err(Error::invalid(&input.path.join(relative), problem));
        }
        self.leave(&relative, why);
        Ok(())
    }

    /// A link in a downloaded folder must not pull a private file into a model that gets published.
    fn may_follow(&self, link: &Path, target: &Path) -> bool {
        let store = target.parent().unwrap_or(target);
        target.starts_with(&self.root)
            || store.ends_with("blobs")
            || self.stores.iter().any(|known| known == store)
            || (link.file_name() == target.file_name()
                && has_extension(link, TEXTS)
                && store.join(CONFIG).exists() | store.join("tokenizer_config.json").exists())
    }
}
