//! Keeping an output as private as what it comes from, and as what it replaces.

#[cfg(unix)]
pub use unix::{close, restrict};

/// Elsewhere a new file takes its access from its folder.
#[cfg(not(unix))]
pub fn close(_: &std::path::Path) -> std::io::Result<()> {
    Ok(())
}

#[cfg(not(unix))]
pub fn restrict(_: &std::path::Path, _: &[std::path::PathBuf]) -> std::io::Result<()> {
    Ok(())
}

#[cfg(unix)]
mod unix {
    use std::fs::{self, Metadata, Permissions};
    use std::io::{self, ErrorKind};
    use std::os::unix::fs::{MetadataExt, PermissionsExt};
    use std::path::{Path, PathBuf};

    /// Shuts everyone but its owner out of a folder.
    pub fn close(folder: &Path) -> io::Result<()> {
        remove_bits(folder, 0o077)
    }

    /// Takes from `output` the access that any of `models` denies to its group or to others.
    pub fn restrict(output: &Path, models: &[PathBuf]) -> io::Result<()> {
        let (own, mut denied) = (output.metadata()?, 0);
        for model in models {
            match model.metadata() {
                Err(e) if matches!(e.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {}
                found => denied |= denied_by(&found?, own.gid()),
            }
        }
        remove_bits(output, denied)
    }

    fn denied_by(model: &Metadata, group: u32) -> u32 {
        // A folder's files are read by whoever may enter it.
        let needed = if model.is_dir() { 0o1 } else { 0o4 };
        let [to_group, to_others] = [3, 0].map(|shift| model.mode() >> shift & needed == 0);
        match (to_group, to_others) {
            (false, false) => 0,
            // Under another group, the same bits would let other people in.
            _ if model.gid() != group => 0o077,
            _ => (u32::from(to_group) * 0o070) | (u32::from(to_others) * 0o007),
        }
    }

    fn remove_bits(path: &Path, bits: u32) -> io::Result<()> {
        let mode = path.metadata()?.mode();
        if mode & bits == 0 {
            return Ok(());
        }
        match fs::set_permissions(path, Permissions::from_mode(mode & !bits)) {
            // FAT and some network file systems give every file the same mode.
            Err(e) if matches!(e.kind(), ErrorKind::PermissionDenied | ErrorKind::Unsupported) => {
                Ok(())
            }
            result => result,
        }
    }
}
