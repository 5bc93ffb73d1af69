//! Opening one file of tensors.

use std::fs::File;
use std::path::{Path, PathBuf};

use crate::files::array::{Array, Kind, Metadata};
use crate::files::error::{Context, Error, Result};
use crate::files::message::{Message, Setting, message};
use crate::files::signature::{self, file_size};
use crate::files::{npy, safetensors};
use crate::spec::Format;

/// A file that holds tensors.
#[derive(Clone, Debug)]
pub struct Shard {
    pub path: PathBuf,
    pub metadata: Metadata,
    /// Its [`stamp`] before its header was read.
    pub stamp: String,
}

/// Text that changes whenever the file at `path` is written or replaced.
pub fn stamp(path: &Path) -> Result<String> {
    let metadata = path.metadata().reading(path)?;
    // Programs can set the time of modification back, but not this one.
    #[cfg(unix)]
    let changed = {
        use std::os::unix::fs::MetadataExt;
        (metadata.ino(), metadata.ctime(), metadata.ctime_nsec())
    };
    #[cfg(not(unix))]
    let changed = metadata.created().ok();
    Ok(format!("{} {:?} {changed:?}", metadata.len(), metadata.modified().ok()))
}

/// Reads the header of a file of `kind`.
pub fn open_file(path: &Path, kind: Kind, from: Option<Format>) -> Result<(Shard, Vec<Array>)> {
    let (stamp, size) = (stamp(path)?, file_size(path)?);
    signature::refuse_other_format(path, kind)?;
    let file = File::open(path).reading(path)?;
    let named = |array: Array| {
        let name = path.file_stem().unwrap_or_default().to_string_lossy().into_owned();
        (vec![Array { name, ..array }], Metadata::new())
    };
    let (arrays, metadata) = match kind {
        Kind::Npy => named(npy::read(path, file, size, from)?),
        Kind::Raw => named(raw(path, size, from)?),
        Kind::Safetensors | Kind::Folder => safetensors::read(path, file, size)?,
    };
    Ok((Shard { path: path.to_owned(), metadata, stamp }, arrays))
}

fn raw(path: &Path, size: u64, from: Option<Format>) -> Result<Array> {
    let format = from.ok_or_else(|| {
        Error::usage(message![
            format!("{} has no header; name its format with ", path.display()),
            Setting::Format
        ])
    })?;
    let len = size.saturating_mul(8) / u64::from(format.storage_bits());
    if format.bytes_for(len) != size {
        let problem = format!("its {size} bytes are not a whole number of {format} elements");
        return Err(Error::invalid(path, problem));
    }
    Ok(Array::new(String::new(), format, vec![len]))
}
