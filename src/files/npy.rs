//! The header of an npy file.

use std::{io::Read, path::Path};

use super::array::{self, Array, Encoding, MAX_AXES};
use super::error::{Context, Error, Result};
use super::message::{Message, Setting, message};
use crate::spec::Format;

const MAGIC: &[u8] = b"\x93NUMPY";
const MAX_HEADER: u64 = 65_535;

const DTYPES: &[(&str, Format)] = &[
    ("f2", Format::FLOAT16),
    ("f4", Format::FLOAT32),
    ("f8", Format::FLOAT64),
    ("b1", Format::BOOL),
    ("i1", Format::INT8),
    ("i2", Format::INT16),
    ("i4", Format::INT32),
    ("i8", Format::INT64),
    ("u1", Format::UINT8),
    ("u2", Format::UINT16),
    ("u4", Format::UINT32),
    ("u8", Format::UINT64),
    ("c8", Format::COMPLEX64),
    ("c16", Format::COMPLEX128),
];

fn item_size(format: Format) -> u32 {
    format.storage_bits().div_ceil(8)
}

/// The array in a file of `size` bytes. `from` names a format that numpy has no type for.
pub fn read(path: &Path, mut file: impl Read, size: u64, from: Option<Format>) -> Result<Array> {
    let invalid = |problem: String| Error::invalid(path, problem);
    let mut start = Vec::new();
    file.by_ref().take(12 + MAX_HEADER).read_to_end(&mut start).reading(path)?;
    let (at, length) = match start.strip_prefix(MAGIC) {
        Some(&[1, _, a, b, ..]) => (10, u32::from_le_bytes([a, b, 0, 0])),
        Some(&[2 | 3, _, a, b, c, d, ..]) => (12, u32::from_le_bytes([a, b, c, d])),
        _ => return Err(invalid("it is not an npy file of version 1 to 3".into())),
    };
    if u64::from(length) > MAX_HEADER {
        return Err(invalid(format!(
            "its header claims {length} bytes; the limit is {MAX_HEADER}"
        )));
    }
    let offset = at + length as usize;
    let text = start.get(at..offset).ok_or_else(|| invalid("its header is truncated".into()))?;
    let text = String::from_utf8_lossy(text);
    let Some((descr, fortran, axes)) = parse(&text) else {
        return Err(invalid(format!("its header describes no array of numbers: {}", text.trim())));
    };
    let format = format_of(path, descr, from)?;
    let encoding = Encoding {
        gap: 0,
        big_endian: descr.starts_with('>'),
        fortran: fortran && axes.iter().filter(|&&axis| axis > 1).count() > 1,
        spread: format.bits() < 8,
    };
    let array =
        Array { offset: offset as u64, encoding, ..Array::new(String::new(), format, axes) };
    let (has, needs) = (size.saturating_sub(array.offset), array.bytes());
    if has != needs {
        let problem = if has < needs { "it is truncated" } else { "it is too long" };
        let axes = &array.axes;
        return Err(invalid(format!("{problem}: {format} {axes:?} is {needs} bytes, not {has}")));
    }
    Ok(array)
}

/// The three fields of a header, which is a Python dictionary.
fn parse(header: &str) -> Option<(&str, bool, Vec<u64>)> {
    const QUOTES: [char; 2] = ['\'', '"'];
    let value = |key: &str| {
        let after = header.split_once(key)?.1.strip_prefix(QUOTES)?;
        Some(after.trim_start().strip_prefix(':')?.trim_start())
    };
    let descr = value("descr")?.strip_prefix(QUOTES)?.split_once(QUOTES)?.0;
    let order = value("fortran_order")?;
    let fortran = ["False", "True"].iter().position(|word| order.starts_with(word))? == 1;
    let shape = value("shape")?.strip_prefix('(')?.split_once(')')?.0.trim();
    // Python 2 wrote long integers with an L.
    let axes = shape.split_terminator(',').map(|axis| axis.trim().trim_end_matches('L').parse());
    let axes: Vec<u64> = axes.collect::<Result<_, _>>().ok()?;
    (axes.len() <= MAX_AXES && array::elements(&axes).is_some()).then_some((descr, fortran, axes))
}

fn format_of(path: &Path, descr: &str, from: Option<Format>) -> Result<Format> {
    let code = descr.strip_prefix(['<', '>', '|', '=']).unwrap_or(descr);
    let known = DTYPES.iter().find(|(known, _)| *known == code).map(|&(_, format)| format);
    // ml_dtypes saves e5m2 this way, though numpy cannot load it.
    let known = known.or((code == "f1").then_some(Format::FLOAT8_E5M2));
    // Codes are also saved as integers of their size.
    let opaque = code.strip_prefix(['V', 'u', 'i']).and_then(|size| size.parse::<u32>().ok());
    let shown = path.display();
    match (known, from) {
        (Some(format), None) => Ok(format),
        (_, Some(from)) if known == Some(from) || opaque == Some(item_size(from)) => Ok(from),
        (None, _) if opaque.is_none() => {
            Err(Error::invalid(path, format!("its dtype {descr} is not one that we convert")))
        }
        (_, Some(from)) => Err(Error::usage(format!("{shown} holds {descr}, which is not {from}"))),
        (None, None) => Err(Error::usage(message![
            format!("{shown} holds {descr}, which does not say what its bytes mean; "),
            "name the format with ",
            Setting::Format,
            ", as in ",
            Setting::Format.with("bf16")
        ])),
    }
}

/// Gives the array its place in a new file, and returns what comes before it.
pub fn lay_out(array: &mut Array) -> Vec<u8> {
    let size = item_size(array.format);
    let descr = match DTYPES.iter().find(|(_, format)| *format == array.format) {
        Some((code, _)) => format!("{}{code}", if size == 1 { '|' } else { '<' }),
        None => format!("<V{size}"),
    };
    let shape = match array.axes[..] {
        [only] => format!("{only},"),
        _ => array.axes.iter().map(u64::to_string).collect::<Vec<_>>().join(", "),
    };
    let text = format!("{{'descr': '{descr}', 'fortran_order': False, 'shape': ({shape}), }}");
    let length = (text.len() + 11).next_multiple_of(64) - 10;
    let text = format!("{text:0$}\n", length - 1);
    array.offset = 10 + length as u64;
    array.encoding.spread = array.format.bits() < 8;
    [MAGIC, &[1, 0], &(length as u16).to_le_bytes(), text.as_bytes()].concat()
}
