//! The index of a sharded model: which files make it up, and which holds each tensor.

use std::collections::{BTreeSet, HashMap};
use std::path::{Component, Path};

use super::names::CONFIG;
use crate::files::array::{Array, Kind};
use crate::files::document::Members;
use crate::files::error::{Error, Result};
use crate::files::json::{self, Entries};
use crate::files::safetensors::MAX_HEADER;

pub struct Index {
    pub metadata: Members,
    /// Each shard's path from the folder, in order.
    pub shards: Vec<String>,
    /// Each tensor, and the number of its shard.
    places: Vec<(String, usize)>,
}

#[derive(serde::Deserialize)]
struct Text {
    weight_map: Entries<String>,
}

impl Index {
    /// Reads the index `name` of `folder`. `whole` names the unsharded weights, if the folder has
    /// them too. Beside those, an index whose shards are gone is stale, and there is no result.
    pub fn read(folder: &Path, name: &str, whole: Option<&str>) -> Result<Option<Self>> {
        let path = folder.join(name);
        let invalid = |problem: String| Error::invalid(&path, problem);
        let text = json::read_text(&path, MAX_HEADER)?;
        let Text { weight_map: Entries(entries) } = json::parse(&path, &text)?;
        let metadata = Members::parse_member(&text, "metadata");
        drop(text);
        let shards: BTreeSet<_> = entries.iter().map(|(_, shard)| plain(shard)).collect();
        let shards: Vec<_> = shards.into_iter().map(str::to_owned).collect();
        if let Some(shard) = shards.iter().find(|shard| !stays_inside(shard)) {
            return Err(invalid(format!("it points at {shard}, outside the folder")));
        }
        let missing = shards.iter().find(|shard| folder.join(shard).symlink_metadata().is_err());
        if let Some(whole) = whole.filter(|whole| !shards.iter().any(|shard| shard == whole)) {
            return match missing.is_some() || shards.is_empty() {
                true => Ok(None),
                false => Err(invalid(format!(
                    "its shards and {whole} each make a model, and loaders differ in which they \
                     take; remove the one that is stale"
                ))),
            };
        }
        if let Some(shard) = missing {
            return Err(invalid(format!("it points at {shard}, which is missing")));
        }
        let is_other = |shard: &&String| Kind::of_file(shard.as_ref()) != Some(Kind::Safetensors);
        if let Some(shard) = shards.iter().find(is_other) {
            return Err(invalid(format!("it points at {shard}, which is not safetensors")));
        }
        let is_of_part = |shard: &&String| {
            shard.contains('/') && folder.join(shard).with_file_name(CONFIG).exists()
        };
        if let Some(shard) = shards.iter().find(is_of_part) {
            return Err(invalid(format!("it points at {shard}, which has a {CONFIG} of its own")));
        }
        if shards.is_empty() {
            return Err(invalid("it lists no tensor".into()));
        }
        let metadata = metadata.map_err(|why| invalid(format!("its metadata: {why}")))?;
        let number = |shard: &str| shards.partition_point(|other| other.as_str() < plain(shard));
        let places = entries.into_iter().map(|(tensor, shard)| (tensor, number(&shard))).collect();
        Ok(Some(Self { metadata, shards, places }))
    }

    /// Of a tensor that several shards hold, keeps the copy that the index names. Returns the names
    /// that no shard holds, such as a tied head's, which loaders pass over too.
    pub fn settle(self, arrays: &mut Vec<Array>) -> Vec<String> {
        // The flags say whether the named shard holds the tensor, and whether any does.
        let unseen = |(tensor, shard)| (tensor, (shard, false, false));
        let mut places: HashMap<_, _> = self.places.into_iter().map(unseen).collect();
        for array in arrays.iter() {
            if let Some((shard, there, anywhere)) = places.get_mut(&array.name) {
                (*there, *anywhere) = (*there || *shard == array.file, true);
            }
        }
        arrays.retain(|array| {
            places.get(&array.name).is_none_or(|&(shard, there, _)| !there || shard == array.file)
        });
        let absent = places.into_iter().filter(|(_, (.., anywhere))| !anywhere);
        let mut absent: Vec<_> = absent.map(|(tensor, _)| tensor).collect();
        absent.sort();
        absent
    }
}

fn plain(shard: &str) -> &str {
    shard.trim_start_matches("./")
}

/// Whether a relative path cannot leave its folder, on any system.
fn stays_inside(name: &str) -> bool {
    !name.contains(['\\', ':'])
        && Path::new(name).components().all(|part| matches!(part, Component::Normal(_)))
}
