//! Telling what an input really is, where its name would mislead.

use std::io::{Read, Seek, SeekFrom};
use std::{fs::File, path::Path};

use super::array::Kind;
use super::error::{Context, Error, Result};

const POINTER: &str = "it is a Git LFS pointer; fetch the file with `git lfs pull`";
const OLD_PYTORCH: &[u8] = b"\x80\x02\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20";

/// The size of an ordinary file. Anything else is refused, as opening a pipe may never return.
pub fn file_size(path: &Path) -> Result<u64> {
    let metadata = path.metadata().reading(path)?;
    match metadata.is_file() {
        true => Ok(metadata.len()),
        false => Err(Error::invalid(path, "it is not an ordinary file")),
    }
}

/// The first bytes of an ordinary file, its last byte and its size.
struct Ends {
    start: Vec<u8>,
    last: u8,
    size: u64,
}

impl Ends {
    fn read(path: &Path) -> Result<Self> {
        let (mut start, mut last, size) = (Vec::new(), [0], file_size(path)?);
        let mut read = || {
            let mut file = File::open(path)?;
            file.by_ref().take(320).read_to_end(&mut start)?;
            file.seek(SeekFrom::Start(size.saturating_sub(1)))?;
            file.read(&mut last)
        };
        read().reading(path)?;
        Ok(Self { start, last: last[0], size })
    }

    fn holds(&self, text: &[u8]) -> bool {
        self.start.windows(text.len()).any(|window| window == text)
    }

    fn is_pointer(&self) -> bool {
        self.start.starts_with(b"version http") && self.size <= 1024
    }

    fn is_pytorch(&self) -> bool {
        let is_archive = self.start.starts_with(b"PK\x03\x04") && self.holds(b"data.pkl");
        is_archive || self.start.starts_with(OLD_PYTORCH)
    }

    /// The kind of ours, if any, that the file starts as, and what to tell of it.
    fn format(&self) -> Option<(Option<Kind>, &'static str)> {
        let length = self.start.first_chunk().map(|&bytes| u64::from_le_bytes(bytes));
        let has_header = length.is_some_and(|length| (2..self.size).contains(&length));
        Some(match self.start[..] {
            [_, _, _, _, _, _, _, _, b'{', b'"' | b'}' | b' ' | b'\n', ..] if has_header => {
                (Some(Kind::Safetensors), "a safetensors file; name it .safetensors")
            }
            [0x93, b'N', b'U', b'M', b'P', b'Y', ..] => {
                (Some(Kind::Npy), "an npy file; name it .npy")
            }
            [b'G', b'G', b'U', b'F', ..] => (None, "a GGUF file, which cannot be read"),
            [b'l' | b'f', b'm', b'g', b'g', ..]
            | [b't', b'j', b'g', b'g', ..]
            | [b'a', b'l', b'g', b'g', ..] => (None, "a ggml file, which cannot be read"),
            [b'P', b'K', 3, 4, ..] => (None, "a zip archive, such as an npz file; unpack it first"),
            [0x89, b'H', b'D', b'F', ..] => (None, "an HDF5 file, which cannot be read"),
            // Numbers often start with these two bytes, so the opcodes around them must fit too.
            [0x80, 2..=5, next, ..] if b"\x95}])(cX".contains(&next) && self.last == b'.' => {
                (None, "a Python pickle; save it as safetensors first")
            }
            _ => return None,
        })
    }
}

/// Fails if the file is the text that a clone without Git LFS has in place of it.
pub fn refuse_pointer(path: &Path) -> Result<()> {
    match Ends::read(path)?.is_pointer() {
        true => Err(Error::invalid(path, POINTER)),
        false => Ok(()),
    }
}

/// Fails if the file starts as a known format other than `kind`.
pub fn refuse_other_format(path: &Path, kind: Kind) -> Result<()> {
    let ends = Ends::read(path)?;
    // Raw numbers can start as a short signature does, and this name lets them be read.
    let is_named_raw = path.extension().is_some_and(|found| found.eq_ignore_ascii_case("raw"));
    let problem = match ends.format() {
        _ if ends.is_pointer() => POINTER.to_owned(),
        _ if ends.is_pytorch() => "it is a PyTorch pickle; save it as safetensors first".to_owned(),
        Some((found, what)) if found != Some(kind) && !is_named_raw => format!("it is {what}"),
        _ => return Ok(()),
    };
    Err(Error::invalid(path, problem))
}
