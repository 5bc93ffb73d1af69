//! The models in a folder that holds several: a diffusers pipeline, or a model and its modules.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Component, Path, PathBuf};

use serde_json::Value;

use super::names::{CONFIG, MAX_DEPTH, is_adapter, is_weights};
use super::variants;
use crate::files::error::{Context, Error, Result};
use crate::files::json;

const PIPELINE_INDEXES: [&str; 2] = ["model_index.json", "modular_model_index.json"];
const MODULES: &str = "modules.json";
const ROUTER: &str = "router_config.json";

/// The names in a folder, but for hidden ones: macOS leaves a hidden twin beside each file on
/// some disks.
pub fn visible_names(path: &Path) -> Result<BTreeSet<String>> {
    let mut names = BTreeSet::new();
    for entry in fs::read_dir(path).reading(path)? {
        let name = entry.reading(path)?.file_name().into_string().ok();
        names.extend(name.filter(|name| !name.starts_with('.')));
    }
    Ok(names)
}

/// Where the parts of a folder are. Paths are relative to it, and its own is empty.
#[derive(Debug, Default)]
pub struct Contents {
    /// The folders that each hold a model in safetensors.
    pub models: Vec<PathBuf>,
    /// The subfolders that a config names, without which the whole does not load.
    pub named: Vec<PathBuf>,
    /// Whether it is a diffusers pipeline, or a part of one.
    pub is_pipeline: bool,
    /// Whether it is a model of sentence-transformers.
    pub has_modules: bool,
}

impl Contents {
    pub fn find(root: &Path) -> Result<Self> {
        let names = visible_names(root)?;
        let is_pipeline = PIPELINE_INDEXES.iter().any(|index| names.contains(*index));
        let named = named_folders(root, &names)?;
        let mut contents =
            Self { models: Vec::new(), named, is_pipeline, has_modules: names.contains(MODULES) };
        contents.search(root, Path::new(""), &names)?;
        let has_own = names.iter().any(|name| is_weights(name.as_ref()) && !is_adapter(name));
        let has_named = contents.models.iter().any(|model| contents.is_needed(model));
        // The weights at the top of a pipeline are its parts again, in one file for other programs.
        if !has_named || (has_own && !is_pipeline) {
            contents.models.insert(0, PathBuf::new());
        }
        Ok(contents)
    }

    /// Whether `path` is a folder that a config names, lies in one, or leads to one.
    pub fn is_needed(&self, path: &Path) -> bool {
        self.named.iter().any(|named| path.starts_with(named) || named.starts_with(path))
    }

    fn search(&mut self, root: &Path, folder: &Path, names: &BTreeSet<String>) -> Result<()> {
        for name in names {
            let (relative, path) = (folder.join(name), root.join(folder).join(name));
            let is_needed = self.is_needed(&relative);
            // These hold the same model again: as its maker stores it, or earlier in its training.
            let is_twin = name == "original" || name.starts_with("checkpoint-");
            if !path.symlink_metadata().reading(&path)?.is_dir()
                || relative.components().count() > MAX_DEPTH
                || (is_twin && !is_needed)
            {
                continue;
            }
            let inner = visible_names(&path)?;
            let has_model = inner.iter().any(|n| variants::is_safetensors(n) && !is_adapter(n));
            if has_model && (is_needed || inner.contains(CONFIG)) {
                self.models.push(relative.clone());
            }
            if is_needed {
                self.search(root, &relative, &inner)?;
            }
        }
        Ok(())
    }
}

fn named_folders(root: &Path, names: &BTreeSet<String>) -> Result<Vec<PathBuf>> {
    let mut named = Vec::new();
    for file in PIPELINE_INDEXES.into_iter().chain([MODULES, ROUTER]) {
        if !names.contains(file) {
            continue;
        }
        let path = root.join(file);
        let config: Value = json::read(&path, json::MAX_TREE)?;
        let entries = if file == ROUTER { &config["types"] } else { &config };
        let modules = entries.as_array().into_iter().flatten().filter_map(|m| m["path"].as_str());
        // A pipeline lists a part as its library and class, and one that it lacks as two nulls.
        let parts = entries.as_object().into_iter().flatten();
        let parts = parts.filter(|(_, value)| file == ROUTER || value[0].is_string());
        for name in modules.chain(parts.map(|(name, _)| name.as_str())) {
            let steps = Path::new(name).components().filter(|step| *step != Component::CurDir);
            if steps.clone().any(|step| !matches!(step, Component::Normal(_))) {
                return Err(Error::invalid(&path, format!("it names {name}, outside the folder")));
            }
            named.extend(Some(steps.collect::<PathBuf>()).filter(|p| !p.as_os_str().is_empty()));
        }
    }
    Ok(named)
}
