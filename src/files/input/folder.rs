//! A Hugging Face model folder: its config, its index and its shards.

use std::{io, path::Path};

use serde_json::Value;

use super::index::Index;
use super::names::{CONFIG, INDEX, MODELOPT_CONFIG, is_adapter, is_weights};
use super::parts::visible_names;
use super::shard::{Shard, open_file};
use super::variants::{self, Choice};
use crate::files::array::{Array, Kind, MAX_TENSORS};
use crate::files::document::Members;
use crate::files::error::{Context, Error, Result};
use crate::files::json;

const WEIGHTS: &str = "model.safetensors";

#[derive(Debug)]
pub struct Folder {
    pub config: Option<Value>,
    /// The same config as it is written, from which the output's is made.
    pub written_config: Option<Members>,
    pub modelopt_config: Option<Value>,
    /// The index's file name, and its metadata.
    pub index: Option<(String, Members)>,
    /// The file name of each shard.
    pub shards: Vec<String>,
    /// The variant that those names hold.
    pub variant: Option<String>,
    /// The tensors that the index names, and no shard holds.
    pub absent: Vec<String>,
}

impl Folder {
    /// What one of its shards, or its index, is called in an output. The variant is dropped, as
    /// it no longer describes the weights, and loaders would have to be told of it.
    pub fn output_name(&self, name: &str) -> String {
        if self.variant.is_some() { variants::split(name).0 } else { name.to_owned() }
    }

    /// Opens the model, in `variant` if it has that one.
    pub fn open(path: &Path, variant: Option<&str>) -> Result<(Self, Vec<Shard>, Vec<Array>)> {
        let mut names = visible_names(path)?;
        let read = |name: &str| names.contains(name).then(|| read_config(&path.join(name)));
        let (config, written_config) = read(CONFIG).transpose()?.unzip();
        let modelopt_config = read(MODELOPT_CONFIG).transpose()?.map(|(config, _)| config);
        // Where the config names the weights, transformers looks at no others.
        let named = config.as_ref().and_then(|config| config["transformers_weights"].as_str());
        if let Some(named) = named {
            if !names.contains(named) {
                let problem = format!("its {CONFIG} names {named}, which is not among its files");
                return Err(Error::invalid(path, problem));
            }
            names.retain(|name| name == named);
        }
        // An adapter is the model only where it is alone.
        let is_base = |name: &String| {
            let is_pickled = name.starts_with("pytorch_model") && is_weights(name.as_ref());
            (variants::is_safetensors(name) || is_pickled) && !is_adapter(name)
        };
        if names.iter().any(is_base) {
            names.retain(|name| !is_adapter(name));
        }
        let choice = Choice::new(path, names, variant)?;
        // A name that the config holds must stay as it is.
        let variant = choice.variant.clone().filter(|_| named.is_none());
        let mut folder = Self {
            config,
            written_config,
            modelopt_config,
            index: None,
            shards: Vec::new(),
            variant,
            absent: Vec::new(),
        };
        let index = folder.find_shards(path, &choice)?;

        let (mut shards, mut arrays) = (Vec::new(), Vec::new());
        for (file, name) in folder.shards.iter().enumerate() {
            let (shard, found) = open_file(&path.join(name), Kind::Safetensors, None)?;
            shards.push(shard);
            arrays.extend(found.into_iter().map(|array| Array { file, ..array }));
            if arrays.len() > MAX_TENSORS {
                return Err(Error::invalid(path, format!("it has over {MAX_TENSORS} tensors")));
            }
        }
        folder.absent = index.map(|index| index.settle(&mut arrays)).unwrap_or_default();
        Ok((folder, shards, arrays))
    }

    /// Finds the files that transformers would load, and returns their index.
    fn find_shards(&mut self, path: &Path, choice: &Choice) -> Result<Option<Index>> {
        let names = &choice.names;
        let only = |ending: &str, usual: &str| {
            let found: Vec<_> = names.iter().filter(|name| name.ends_with(ending)).collect();
            match (names.get(usual), &found[..]) {
                (Some(name), _) | (_, &[name]) => Ok(Some(name.clone())),
                (_, []) => Ok(None),
                (_, [a, b, ..]) => Err(Error::invalid(
                    path,
                    format!("it holds {a} and {b}, and no {INDEX} says which make up the model"),
                )),
            }
        };
        let index_name = match names.contains(WEIGHTS) {
            true => names.get(INDEX).cloned(),
            false => only(".safetensors.index.json", INDEX)?,
        };
        let index_name = index_name.map(|name| choice.real(&name).to_owned());
        let whole = names.get(WEIGHTS).map(String::as_str);
        let index = index_name.as_ref().map(|name| Index::read(path, name, whole)).transpose()?;
        let Some((index_name, index)) = index_name.zip(index.flatten()) else {
            let name = only(".safetensors", WEIGHTS)?.ok_or_else(|| {
                let problem = "it holds no .safetensors file; give the subfolder that does, or \
                               save the model as safetensors first";
                Error::invalid(path, problem)
            })?;
            if is_one_of_several(&name) {
                return Err(Error::invalid(path, format!("{name} is one shard, and has no index")));
            }
            self.shards.push(name);
            return Ok(None);
        };
        self.shards.clone_from(&index.shards);
        self.index = Some((index_name, index.metadata.clone()));
        Ok(Some(index))
    }
}

/// A config, to look things up in and to write again.
fn read_config(path: &Path) -> Result<(Value, Members)> {
    let text = json::read_text(path, json::MAX_TREE)?;
    let values = Value::Object(json::parse(path, &text)?);
    Ok((values, Members::parse(&text).map_err(|why| Error::invalid(path, why))?))
}

/// Whether a file's name numbers it among several shards, as `model-00001-of-00002` does.
fn is_one_of_several(name: &str) -> bool {
    let count = name.rsplit_once("-of-").and_then(|(_, rest)| rest.split('.').next());
    count.and_then(|count| count.parse::<u64>().ok()).is_some_and(|count| count > 1)
}

/// Whether the input is a folder. The error for a hub's model id says how to download it.
pub fn is_folder(path: &Path) -> Result<bool> {
    let (found, id) = (path.metadata(), path.to_string_lossy());
    let is_word = |word: &str| {
        word.starts_with(|c: char| c.is_ascii_alphanumeric())
            && word.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
    };
    let is_id = id.split('/').count() <= 2 && id.split('/').all(is_word);
    let is_missing = path.symlink_metadata().is_err_and(|e| e.kind() == io::ErrorKind::NotFound);
    if is_missing && is_id && !is_weights(path) && Kind::of_file(path).is_none() {
        let name = id.rsplit('/').next().unwrap_or_default();
        let problem = format!(
            "there is no such file or folder; if it is a model on the Hugging Face Hub, download \
             it with `hf download {id} --local-dir {name}`, and give that folder"
        );
        return Err(Error::invalid(path, problem));
    }
    Ok(found.reading(path)?.is_dir())
}
