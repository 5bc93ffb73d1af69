//! Which of a model folder's other files go with the converted model.

use std::fs;
use std::path::{Path, PathBuf};

use super::{CONFIG, Folder, MODELOPT_CONFIG};
use crate::files::error::{Context, Result};
use crate::files::output::MANIFEST;
use crate::files::{Checkpoint, LeftOut};

const WEIGHTS: &[&str] = &[
    "safetensors",
    "sft",
    "bin",
    "pt",
    "pth",
    "ckpt",
    "pkl",
    "h5",
    "keras",
    "msgpack",
    "onnx",
    "onnx_data",
    "gguf",
    "ggml",
    "tflite",
    "ot",
    "npy",
    "npz",
    "pb",
    "mlmodel",
    "engine",
    "nemo",
];
const TEXTS: &[&str] = &["json", "txt", "model", "jinja", "tiktoken", "md", "py"];
const QUANTIZER_FILES: &[&str] = &[MODELOPT_CONFIG, "quantize_config.json", "recipe.yaml"];
const MAX_BYTES: u64 = 256 << 20;
const MAX_DEPTH: usize = 8;

/// The files to copy, relative to the folder, and those to leave.
pub fn side_files(input: &Checkpoint, folder: &Folder) -> Result<(Vec<PathBuf>, Vec<LeftOut>)> {
    let real = |path: &Path| path.canonicalize().reading(path);
    let mut stores = Vec::new();
    for shard in &input.shards {
        stores.extend(real(&shard.path)?.parent().map(Path::to_owned));
    }
    let (root, copied, left) = (real(&input.path)?, Vec::new(), Vec::new());
    let mut walk = Walk { root, stores, copied, left };
    let index = folder.index.iter().map(|(name, _)| name);
    let rewritten: Vec<_> = folder.shards.iter().chain(index).map(String::as_str).collect();
    for path in walk.list(Path::new(""))? {
        let name = path.to_string_lossy();
        if input.foreign && QUANTIZER_FILES.contains(&&*name) {
            walk.leave(&path, "it describes the input's quantization");
        } else if !rewritten.contains(&&*name) && name != CONFIG && name != MANIFEST {
            walk.visit(path)?;
        }
    }
    Ok((walk.copied, walk.left))
}

fn has_extension(path: &Path, among: &[&str]) -> bool {
    path.extension().is_some_and(|found| among.iter().any(|e| found.eq_ignore_ascii_case(e)))
}

/// Whether its name is that of a file of weights, in any format, or of their index.
pub fn is_weights(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    has_extension(name.strip_suffix(".index.json").map_or(path, Path::new), WEIGHTS)
}

struct Walk {
    root: PathBuf,
    /// The folders that really hold the shards.
    stores: Vec<PathBuf>,
    copied: Vec<PathBuf>,
    left: Vec<LeftOut>,
}

impl Walk {
    fn list(&self, folder: &Path) -> Result<Vec<PathBuf>> {
        let path = self.root.join(folder);
        let entries = fs::read_dir(&path).reading(&path)?;
        let paths = entries.map(|entry| Ok(folder.join(entry.reading(&path)?.file_name())));
        let mut paths = paths.collect::<Result<Vec<_>>>()?;
        paths.sort();
        Ok(paths)
    }

    fn leave(&mut self, path: &Path, why: &'static str) {
        self.left.push(LeftOut { name: path.to_string_lossy().into_owned(), why });
    }

    fn visit(&mut self, relative: PathBuf) -> Result<()> {
        let path = self.root.join(&relative);
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let why = if name.starts_with('.') && name != ".gitattributes" {
            "it is hidden"
        } else if is_weights(&path) {
            "it holds weights that are not converted"
        } else if path.symlink_metadata().reading(&path)?.is_dir() {
            let entries = self.list(&relative)?;
            if entries.iter().any(|entry| is_weights(entry)) {
                "it holds weights that are not converted"
            } else if relative.components().count() > MAX_DEPTH {
                "it lies too deep"
            } else {
                return entries.into_iter().try_for_each(|entry| self.visit(entry));
            }
        } else {
            // A broken link is an error: a model without its tokenizer is not whole.
            let metadata = path.metadata().reading(&path)?;
            if !metadata.is_file() {
                "it is not an ordinary file"
            } else if metadata.len() > MAX_BYTES {
                "it is over 256 MiB"
            } else if !self.may_follow(&path, &path.canonicalize().reading(&path)?) {
                "it links to an unrelated file outside the folder"
            } else {
                super::refuse_pointer(&path)?;
                self.copied.push(relative);
                return Ok(());
            }
        };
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
