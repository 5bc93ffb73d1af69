//! The header of a safetensors file.

use std::{borrow::Cow, cmp::Reverse, fmt, io::Read, path::Path};

use serde::de::{self, Deserializer, MapAccess, Visitor};

use super::array::{self, Array, MAX_TENSORS, Metadata};
use super::error::{Context, Error, Result};
use super::json::{self, Axes, Entries, ONLY_STRING_KEYS, Object};
use crate::spec::Format;

/// The format's own limit.
pub const MAX_HEADER: u64 = 100_000_000;

const DTYPES: &[(&str, Format)] = &[
    ("BF16", Format::BFLOAT16),
    ("F16", Format::FLOAT16),
    ("F32", Format::FLOAT32),
    ("F64", Format::FLOAT64),
    ("F8_E4M3", Format::FLOAT8_E4M3FN),
    ("F8_E5M2", Format::FLOAT8_E5M2),
    ("F8_E4M3FNUZ", Format::FLOAT8_E4M3FNUZ),
    ("F8_E5M2FNUZ", Format::FLOAT8_E5M2FNUZ),
    ("F8_E8M0", Format::FLOAT8_E8M0FNU),
    ("F6_E2M3", Format::FLOAT6_E2M3FN),
    ("F6_E3M2", Format::FLOAT6_E3M2FN),
    ("F4", Format::FLOAT4_E2M1FN),
    ("BOOL", Format::BOOL),
    ("U8", Format::UINT8),
    ("U16", Format::UINT16),
    ("U32", Format::UINT32),
    ("U64", Format::UINT64),
    ("I8", Format::INT8),
    ("I16", Format::INT16),
    ("I32", Format::INT32),
    ("I64", Format::INT64),
    ("C64", Format::COMPLEX64),
];

pub fn dtype(format: Format) -> Option<&'static str> {
    DTYPES.iter().find(|(_, known)| *known == format).map(|(name, _)| *name)
}

#[derive(serde::Deserialize, serde::Serialize)]
struct Entry<'a, Shape> {
    #[serde(borrow)]
    dtype: Cow<'a, str>,
    shape: Shape,
    data_offsets: (u64, u64),
}

impl Entry<'_, Axes> {
    fn check(self, name: String) -> Result<Array, String> {
        let Self { dtype, shape: Axes(axes), data_offsets: (start, end) } = self;
        let Some(&(_, format)) = DTYPES.iter().find(|(known, _)| *known == dtype) else {
            return Err(format!("tensor {name} has the unknown dtype {dtype}"));
        };
        let array = Array { offset: start, ..Array::new(name, format, axes) };
        let fills = end.checked_sub(start) == Some(array.bytes()) && array.ends_on_a_byte();
        if fills && array::elements(&array.axes).is_some() {
            return Ok(array);
        }
        let Array { name, axes, .. } = array;
        Err(format!("tensor {name} is {dtype} {axes:?}, which is not bytes {start} to {end}"))
    }
}

#[derive(Default)]
struct Header(Vec<Array>, Option<Metadata>);

impl<'de> Visitor<'de> for Header {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object of tensors")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, map: A) -> Result<Self, A::Error> {
        json::each_entry(map, |name, map| {
            if name != "__metadata__" {
                self.0.push(
                    map.next_value::<Entry<'_, Axes>>()?.check(name).map_err(de::Error::custom)?,
                );
            } else if self.1.is_some() {
                return Err(de::Error::duplicate_field("__metadata__"));
            } else {
                self.1 = map.next_value::<Option<Entries<_>>>()?.map(|entries| entries.0);
            }
            Ok(())
        })?;
        Ok(self)
    }
}

/// The tensors of a file of `size` bytes, in the order of their data, and its metadata.
pub fn read(path: &Path, mut file: impl Read, size: u64) -> Result<(Vec<Array>, Metadata)> {
    let invalid = |problem: String| Err(Error::invalid(path, problem));
    if size < 8 {
        return invalid(format!("it is truncated: {size} bytes cannot hold a safetensors header"));
    }
    let mut length = [0; 8];
    file.read_exact(&mut length).reading(path)?;
    let length = u64::from_le_bytes(length);
    if length > MAX_HEADER {
        return invalid(format!(
            "its header claims {length} bytes, and the limit is {MAX_HEADER}; is it safetensors?"
        ));
    }
    if length > size - 8 {
        return invalid(format!("it is truncated: its header claims {length} of {size} bytes"));
    }
    let mut text = Vec::new();
    file.take(length).read_to_end(&mut text).reading(path)?;
    let mut parser = serde_json::Deserializer::from_slice(&text);
    let header = parser.deserialize_map(Header::default()).and_then(|h| parser.end().map(|()| h));
    let Header(mut arrays, metadata) =
        header.map_err(|error| Error::invalid(path, format!("invalid header: {error}")))?;

    arrays.sort_by_key(|array| (array.offset, array.bytes()));
    let mut end = 0;
    for array in &mut arrays {
        if array.offset != end {
            return invalid(format!("tensor {} overlaps another, or follows a gap", array.name));
        }
        end += array.bytes();
        array.offset = array.offset.saturating_add(8 + length);
    }
    match size - 8 - length {
        has if has < end => invalid(format!("it is truncated: {has} of {end} bytes of data")),
        has if has > end => invalid(format!("{} bytes follow its last tensor", has - end)),
        _ => Ok((arrays, metadata.unwrap_or_default())),
    }
}

/// Fails unless a safetensors file can hold `array`.
pub fn check(array: &Array) -> Result<()> {
    let Array { name, format, axes, .. } = array;
    let why = if dtype(*format).is_none() {
        format!("safetensors has no dtype for {format}")
    } else if !array.ends_on_a_byte() {
        format!("as {format} {axes:?}, {name} would not end on a byte, which safetensors requires")
    } else if name == "__metadata__" {
        format!("safetensors reserves the name {name}")
    } else {
        return Ok(());
    };
    Err(Error::refused(format!("{why}; an .npy or .bin file can hold it")))
}

#[derive(serde::Serialize)]
struct NewHeader<Pairs, Tensors> {
    #[serde(rename = "__metadata__", skip_serializing_if = "Option::is_none")]
    metadata: Option<Pairs>,
    #[serde(flatten)]
    tensors: Tensors,
}

/// Gives each array its place in a new file, and returns what comes before them.
pub fn lay_out(mut arrays: Vec<&mut Array>, metadata: &Metadata) -> Result<Vec<u8>> {
    // With the widest first, every tensor is aligned to its elements, as memory maps need.
    arrays.sort_by_key(|array| Reverse(array.format.storage_bits().max(8)));
    let mut end = 0;
    for array in &mut arrays {
        check(array)?;
        (array.offset, end) = (end, end + array.bytes());
    }
    let tensors = arrays.iter().map(|array| {
        let dtype = dtype(array.format).unwrap_or_default().into();
        let data_offsets = (array.offset, array.offset + array.bytes());
        (&array.name, Entry { dtype, shape: &array.axes, data_offsets })
    });
    let pairs = (!metadata.is_empty()).then(|| Object(metadata.iter().map(|(k, v)| (k, v))));
    let mut header = vec![0; 8];
    serde_json::to_writer(&mut header, &NewHeader { metadata: pairs, tensors: Object(tensors) })
        .expect(ONLY_STRING_KEYS);
    header.resize(header.len().next_multiple_of(8), b' ');
    let length = header.len() as u64 - 8;
    if length > MAX_HEADER || arrays.len() + usize::from(!metadata.is_empty()) > MAX_TENSORS {
        return Err(Error::refused(format!(
            "the output would have {} tensors in a header of {length} bytes, and the limits are \
             {MAX_TENSORS} and {MAX_HEADER}",
            arrays.len()
        )));
    }
    header[..8].copy_from_slice(&length.to_le_bytes());
    arrays.into_iter().for_each(|array| array.offset += 8 + length);
    Ok(header)
}
