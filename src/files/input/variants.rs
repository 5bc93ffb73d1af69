//! Weights that a folder holds in several versions, such as `model.fp16.safetensors`.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use crate::files::error::{Error, Result};

/// How transformers, diffusers and peft start the names of their weights.
const STEMS: [&str; 4] = ["model", "diffusion_pytorch_model", "pytorch_model", "adapter_model"];

/// The name without its variant, and the variant. Libraries put it before or after a shard's
/// number, and before or after `index`.
pub fn split(name: &str) -> (String, Option<&str>) {
    let words: Vec<_> = name.split('.').collect();
    let is_known = STEMS.contains(&without_number(words[0]));
    let word = match words[1..] {
        [word, "safetensors" | "bin"]
        | [word, "safetensors" | "bin", "index", "json"]
        | ["safetensors" | "bin", word, "index", "json"]
        | ["safetensors" | "bin", "index", word, "json"] => without_number(word),
        _ => "",
    };
    // Qwen's shards are named model.safetensors-00001-of-00002.safetensors.
    if !is_known || ["", "safetensors"].contains(&word) {
        return (name.to_owned(), None);
    }
    let at = name.rfind(&format!(".{word}.")).or_else(|| name.find(&format!(".{word}-")));
    let at = at.unwrap_or_default();
    (format!("{}{}", &name[..at], &name[at + 1 + word.len()..]), Some(word))
}

/// A word without any ending such as `-00001-of-00002`.
fn without_number(word: &str) -> &str {
    let numbered = word.rsplit_once("-of-").and_then(|(start, _)| start.rsplit_once('-'));
    numbered.map_or(word, |(start, _)| start)
}

/// Whether its name is that of a safetensors file, or of their index.
pub fn is_safetensors(name: &str) -> bool {
    let plain = split(name).0;
    plain.ends_with(".safetensors") || plain.ends_with(".safetensors.index.json")
}

/// The files of a folder among which its model is to be found.
pub struct Choice {
    pub variant: Option<String>,
    /// An index is here under its name with no variant.
    pub names: BTreeSet<String>,
    indexes: BTreeMap<String, String>,
}

impl Choice {
    /// Takes the `wanted` variant if it is there, or else the files with none, or the only one.
    pub fn new(path: &Path, mut names: BTreeSet<String>, wanted: Option<&str>) -> Result<Self> {
        let weights = names.iter().filter(|name| is_safetensors(name));
        let found: BTreeSet<_> = weights.map(|name| split(name).1).collect();
        let variant = match Vec::from_iter(found.iter().flatten().copied())[..] {
            _ if found.contains(&wanted) => wanted,
            _ if found.contains(&None) => None,
            [] => None,
            [only] => Some(only),
            ref several => {
                let found = several.iter().map(|&variant| variant.to_owned()).collect();
                return Err(Error::Variant { path: path.to_owned(), wanted: None, found });
            }
        };
        let variant = variant.map(str::to_owned);
        // An index may name any file, so with no variant they all stay unless one stands alone.
        let has_index =
            names.iter().any(|n| n.ends_with(".safetensors.index.json") && split(n).1.is_none());
        names.retain(|name| {
            let may_be_listed = variant.is_none() && has_index && !name.ends_with(".json");
            !is_safetensors(name) || may_be_listed || split(name).1 == variant.as_deref()
        });
        let indexes = names.iter().filter(|name| is_safetensors(name) && name.ends_with(".json"));
        let indexes: BTreeMap<_, _> = indexes.map(|name| (split(name).0, name.clone())).collect();
        for (plain, real) in &indexes {
            names.remove(real);
            names.insert(plain.clone());
        }
        Ok(Self { variant, names, indexes })
    }

    /// What one of the `names` is called on the disk.
    pub fn real<'a>(&'a self, name: &'a str) -> &'a str {
        self.indexes.get(name).map_or(name, String::as_str)
    }
}
