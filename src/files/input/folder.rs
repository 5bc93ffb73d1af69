//! A Hugging Face model folder: its config, its index and its shards.

use std::collections::{BTreeSet, HashMap};
use std::{fs, path::Path};

use serde_json::{Map, Value, value::RawValue};

use super::{Shard, open_file};
use crate::files::error::{Context, Error, Result};
use crate::files::json::{self, Entries};
use crate::files::safetensors::MAX_HEADER;
use crate::files::stored::{Kind, MAX_TENSORS, Stored};

pub const CONFIG: &str = "config.json";
pub const MODELOPT_CONFIG: &str = "hf_quant_config.json";
const WEIGHTS: &str = "model.safetensors";
const INDEX: &str = "model.safetensors.index.json";

#[derive(Debug)]
pub struct Folder {
    pub config: Option<Value>,
    pub modelopt_config: Option<Value>,
    /// The index's file name, and its metadata.
    pub index: Option<(String, Map<String, Value>)>,
    /// The file name of each shard.
    pub shards: Vec<String>,
}

#[derive(serde::Deserialize)]
struct Index {
    metadata: Option<Box<RawValue>>,
    weight_map: Entries<String>,
}

impl Folder {
    pub fn open(path: &Path) -> Result<(Self, Vec<Shard>, Vec<Stored>)> {
        let mut names = BTreeSet::new();
        for entry in fs::read_dir(path).reading(path)? {
            // macOS leaves a hidden twin beside each file on some disks.
            let name = entry.reading(path)?.file_name().into_string().ok();
            names.extend(name.filter(|name| !name.starts_with('.')));
        }
        let config = |name: &str| match names.contains(name) {
            true => {
                json::read(&path.join(name), json::MAX_TREE).map(|map| Some(Value::Object(map)))
            }
            false => Ok(None),
        };
        let (config, modelopt_config) = (config(CONFIG)?, config(MODELOPT_CONFIG)?);
        let mut folder = Self { config, modelopt_config, index: None, shards: Vec::new() };
        let weight_map = folder.find_shards(path, &names)?;

        let (mut shards, mut arrays) = (Vec::new(), Vec::new());
        for (file, name) in folder.shards.iter().enumerate() {
            let (shard, found) = open_file(&path.join(name), Kind::Safetensors, None)?;
            shards.push(shard);
            arrays.extend(found.into_iter().map(|array| Stored { file, ..array }));
            if arrays.len() > MAX_TENSORS {
                return Err(Error::invalid(path, format!("it has over {MAX_TENSORS} tensors")));
            }
        }
        let places: HashMap<_, _> =
            arrays.iter().map(|a| (&a.name, &folder.shards[a.file])).collect();
        for (tensor, shard) in &weight_map {
            if places.get(tensor) != Some(&shard) {
                let problem =
                    format!("its index puts {tensor} in {shard}, but it is not (only) there");
                return Err(Error::invalid(path, problem));
            }
        }
        Ok((folder, shards, arrays))
    }

    /// Finds the files that transformers would load, and returns the index's entries.
    fn find_shards(
        &mut self,
        path: &Path,
        names: &BTreeSet<String>,
    ) -> Result<Vec<(String, String)>> {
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
        let Some(index_name) = index_name else {
            let name = only(".safetensors", WEIGHTS)?.ok_or_else(|| {
                let problem = "it holds no .safetensors file; give the subfolder that does, or \
                               save the model as safetensors first";
                Error::invalid(path, problem)
            })?;
            if name.contains("-of-") && !name.contains("-00001-of-00001") {
                return Err(Error::invalid(path, format!("{name} is one shard, and has no index")));
            }
            self.shards.push(name);
            return Ok(Vec::new());
        };

        let index_path = path.join(&index_name);
        let invalid = |problem: String| Err(Error::invalid(&index_path, problem));
        let Index { metadata, weight_map: Entries(entries) } = json::read(&index_path, MAX_HEADER)?;
        let shards: BTreeSet<_> = entries.iter().map(|(_, shard)| shard).collect();
        for &shard in &shards {
            if shard.contains(['/', '\\', ':']) {
                return invalid(format!("it points at {shard}, outside the folder's own files"));
            } else if !names.contains(shard) {
                return invalid(format!("it points at {shard}, which is missing"));
            } else if Kind::of_file(shard.as_ref()) != Some(Kind::Safetensors) {
                return invalid(format!("it points at {shard}, which is not safetensors"));
            }
        }
        if shards.is_empty() {
            return invalid("it lists no tensor".into());
        }
        // Loaders disagree about which of the two is the model.
        if names.contains(WEIGHTS) && !shards.iter().any(|shard| *shard == WEIGHTS) {
            return invalid(format!("it does not list {WEIGHTS}; remove the one that is stale"));
        }
        self.shards.extend(shards.into_iter().cloned());
        let metadata = metadata.map_or(Ok(Map::new()), |text| json::tree(text.get().as_bytes()));
        let metadata =
            metadata.map_err(|why| Error::invalid(&index_path, format!("its metadata: {why}")))?;
        self.index = Some((index_name, metadata));
        Ok(entries)
    }
}
