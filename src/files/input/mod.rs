//! Opening input files and folders, and reading arrays from them.

mod folder;
mod index;
mod parts;
mod reader;
mod side_files;
mod signature;
mod variants;

use std::fs::File;
use std::path::{Path, PathBuf};

pub use folder::{CONFIG, Folder, MODELOPT_CONFIG};
pub use parts::Contents;
pub use reader::{Reader, transpose};
pub use side_files::{SideFiles, is_weights, side_files};
pub use signature::{is_folder, refuse_pointer};

use super::error::{Context, Error, Result};
use super::stored::{Kind, Metadata, Stored};
use super::{npy, safetensors};
use crate::spec::Format;

/// A file that holds tensors.
#[derive(Clone, Debug)]
pub struct Shard {
    pub path: PathBuf,
    pub metadata: Metadata,
    /// Its [`stamp`] before its header was read.
    pub stamp: String,
}

/// The size of an ordinary file. Anything else is refused, as opening a pipe may never return.
pub fn file_size(path: &Path) -> Result<u64> {
    let metadata = path.metadata().reading(path)?;
    match metadata.is_file() {
        true => Ok(metadata.len()),
        false => Err(Error::invalid(path, "it is not an ordinary file")),
    }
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
pub fn open_file(path: &Path, kind: Kind, from: Option<Format>) -> Result<(Shard, Vec<Stored>)> {
    let (stamp, size) = (stamp(path)?, file_size(path)?);
    signature::refuse_other_format(path, kind)?;
    let file = File::open(path).reading(path)?;
    let named = |array: Stored| {
        let name = path.file_stem().unwrap_or_default().to_string_lossy().into_owned();
        (vec![Stored { name, ..array }], Metadata::new())
    };
    let (arrays, metadata) = match kind {
        Kind::Npy => named(npy::read(path, file, size, from)?),
        Kind::Raw => named(raw(path, size, from)?),
        Kind::Safetensors | Kind::Folder => safetensors::read(path, file, size)?,
    };
    Ok((Shard { path: path.to_owned(), metadata, stamp }, arrays))
}

fn raw(path: &Path, size: u64, from: Option<Format>) -> Result<Stored> {
    let format = from.ok_or_else(|| {
        Error::Usage(format!("{} has no header; name its format with --from", path.display()))
    })?;
    let len = size.saturating_mul(8) / u64::from(format.storage_bits());
    if format.bytes_for(len) != size {
        let problem = format!("its {size} bytes are not a whole number of {format} elements");
        return Err(Error::invalid(path, problem));
    }
    Ok(Stored::new(String::new(), format, vec![len]))
}
