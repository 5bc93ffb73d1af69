//! JSON as Python writes it, within limits.

use std::{fmt, fs::File, io::Read, marker::PhantomData, path::Path};

use serde::de::{self, Deserialize, DeserializeOwned, Deserializer, MapAccess, SeqAccess, Visitor};
use serde::{Serialize, Serializer};
use serde_json::Value;

use super::array::{MAX_AXES, MAX_TENSORS};
use super::error::{Context, Error, Result};
use super::input::names::CONFIG;
use super::signature::{file_size, refuse_pointer};

/// The most text that is parsed into a tree of values, which takes many times its size.
pub const MAX_TREE: u64 = 16 << 20;

/// Python writes these bare, and Mamba's configs hold one. While parsed they are marked strings.
pub const NON_FINITE: [&str; 3] = ["-Infinity", "Infinity", "NaN"];

fn marked(word: &str) -> String {
    format!(r#""\u0000{word}""#)
}

pub fn read<T: DeserializeOwned>(path: &Path, limit: u64) -> Result<T> {
    parse(path, &read_text(path, limit)?)
}

/// The text of the file at `path`, without any byte order mark.
pub fn read_text(path: &Path, limit: u64) -> Result<String> {
    let size = file_size(path)?;
    if size > limit {
        return Err(Error::invalid(path, format!("it has {size} bytes, and the limit is {limit}")));
    }
    refuse_pointer(path)?;
    let mut text = String::new();
    File::open(path).and_then(|file| file.take(limit).read_to_string(&mut text)).reading(path)?;
    text.drain(..text.len() - text.trim_start_matches('\u{FEFF}').len());
    Ok(text)
}

/// Parses the text of the file at `path`.
pub fn parse<T: DeserializeOwned>(path: &Path, text: &str) -> Result<T> {
    serde_json::from_str(text)
        .or_else(|_| serde_json::from_str(&mark_non_finite(text)))
        .map_err(|error| Error::invalid(path, format!("invalid JSON: {error}")))
}

/// Parses JSON that is held in a header or a tensor.
pub fn tree<T: DeserializeOwned>(text: &[u8]) -> Result<T, String> {
    match text.len() as u64 {
        size if size > MAX_TREE => Err(format!("it has {size} bytes, and the limit is {MAX_TREE}")),
        _ => serde_json::from_slice(text).map_err(|error| error.to_string()),
    }
}

fn mark_non_finite(mut rest: &str) -> String {
    let (mut text, mut in_string, mut escaped) = (String::new(), false, false);
    while let Some(c) = rest.chars().next() {
        if !in_string && let Some(word) = NON_FINITE.iter().find(|word| rest.starts_with(**word)) {
            text += &marked(word);
            rest = &rest[word.len()..];
            continue;
        }
        in_string ^= c == '"' && !escaped;
        escaped = c == '\\' && !escaped;
        text.push(c);
        rest = &rest[c.len_utf8()..];
    }
    text
}

/// The reason why writing JSON to memory cannot fail.
pub const ONLY_STRING_KEYS: &str = "every key is a string";

/// The text of a JSON file.
pub fn pretty(value: &impl Serialize) -> String {
    serde_json::to_string_pretty(value).expect(ONLY_STRING_KEYS) + "\n"
}

/// An object that is written from an iterator, since a tree of its entries takes far more room.
pub struct Object<Pairs>(pub Pairs);

impl<K: Serialize, V: Serialize, Pairs: Iterator<Item = (K, V)> + Clone> Serialize
    for Object<Pairs>
{
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.clone())
    }
}

/// Reads an object's entries one at a time, up to the limit on tensors.
pub fn each_entry<'de, A: MapAccess<'de>>(
    mut map: A,
    mut read_value: impl FnMut(String, &mut A) -> Result<(), A::Error>,
) -> Result<(), A::Error> {
    for _ in 0..=MAX_TENSORS {
        let Some(key) = map.next_key()? else { return Ok(()) };
        read_value(key, &mut map)?;
    }
    Err(de::Error::custom(format!("more entries than the limit of {MAX_TENSORS}")))
}

/// An object's entries in their order, repeated keys included.
pub struct Entries<T>(pub Vec<(String, T)>);

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Entries<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct EntriesVisitor<T>(PhantomData<T>);

        impl<'de, T: Deserialize<'de>> Visitor<'de> for EntriesVisitor<T> {
            type Value = Entries<T>;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("an object")
            }

            fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<Entries<T>, A::Error> {
                let mut entries = Vec::new();
                each_entry(map, |key, map| map.next_value().map(|v| entries.push((key, v))))?;
                Ok(Entries(entries))
            }
        }

        deserializer.deserialize_map(EntriesVisitor(PhantomData))
    }
}

/// A tensor's shape, with no more axes than the limit.
pub struct Axes(pub Vec<u64>);

impl<'de> Deserialize<'de> for Axes {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct List;

        impl<'de> Visitor<'de> for List {
            type Value = Axes;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a shape")
            }

            fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Axes, A::Error> {
                let mut axes = Vec::with_capacity(2);
                while axes.len() <= MAX_AXES {
                    let Some(axis) = list.next_element()? else { return Ok(Axes(axes)) };
                    axes.push(axis);
                }
                Err(de::Error::custom(format!("more axes than the limit of {MAX_AXES}")))
            }
        }

        deserializer.deserialize_seq(List)
    }
}

/// The config that lies beside a lone file, if there is a readable one.
pub fn config_beside(path: &Path) -> Option<Value> {
    read(&path.with_file_name(CONFIG), MAX_TREE).ok().map(Value::Object)
}
