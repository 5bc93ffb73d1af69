//! Where the output goes, and whether it may.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};
use std::{fs, io};

use super::array::Kind;
use super::checkpoint::Checkpoint;
use super::error::{Context, Error, Result};
use super::input::names::is_weights;
use super::input::shard::stamp;
use super::json;
use super::manifest::{self, Checksum, MANIFEST, Manifest};
use super::message::{Message, Setting, message};

/// The staging folder's name, where it lies inside the output.
const INNER_STAGING: &str = ".narrowcast.partial";

#[derive(Clone, Debug)]
pub struct Destination {
    /// The path as the user wrote it.
    pub shown: PathBuf,
    /// The absolute path, with every link resolved but one in its last part.
    pub path: PathBuf,
    /// The hidden folder beside or inside it, in which it is built.
    pub staging: PathBuf,
    pub kind: Kind,
    /// Whether it is a folder that cannot be renamed, so that its files are replaced instead.
    pub in_place: bool,
    force: bool,
    /// The stamp of each old file whose checksum was right, so that it is read only once.
    verified: Arc<Mutex<HashMap<PathBuf, String>>>,
}

/// Whether a folder must stay where it is: a shell would be left in the deleted one, and the
/// system moves neither a mount point nor anything in a folder that we may not write.
fn is_fixed(folder: &Path) -> bool {
    let is_current = || Ok::<_, io::Error>(std::env::current_dir()?.canonicalize()? == folder);
    folder.symlink_metadata().is_ok_and(|found| found.is_dir())
        && (is_current().unwrap_or(false) || folder.parent().is_none_or(|p| is_pinned(folder, p)))
}

#[cfg(target_os = "linux")]
fn is_pinned(folder: &Path, parent: &Path) -> bool {
    use rustix::fs::{Access, AtFlags, CWD, StatxAttributes, StatxFlags, access, statx};
    // A bind mount may be of its parent's own device.
    let found = statx(CWD, folder, AtFlags::empty(), StatxFlags::empty());
    found.is_ok_and(|found| found.stx_attributes.contains(StatxAttributes::MOUNT_ROOT))
        || is_other_device(folder, parent)
        || access(parent, Access::WRITE_OK).is_err()
}

#[cfg(not(target_os = "linux"))]
use is_other_device as is_pinned;

#[cfg(unix)]
fn is_other_device(a: &Path, b: &Path) -> bool {
    use std::os::unix::fs::MetadataExt;
    let device = |path: &Path| path.metadata().ok().map(|found| found.dev());
    device(a) != device(b)
}

#[cfg(not(unix))]
fn is_other_device(_: &Path, _: &Path) -> bool {
    false
}

/// The entry that `path` names, which may be a link or may not exist.
fn entry(path: &Path) -> io::Result<PathBuf> {
    let path = std::path::absolute(path)?;
    match (path.parent(), path.file_name()) {
        (Some(parent), Some(name)) => Ok(parent.canonicalize()?.join(name)),
        _ => path.canonicalize(),
    }
}

/// A link and what it leads to, where they exist. Both count as a source.
fn both_ends(path: &Path) -> Vec<PathBuf> {
    [entry(path), path.canonicalize()].into_iter().flatten().collect()
}

impl Destination {
    pub fn new(input: &Checkpoint, output: &Path, force: bool) -> Result<Self> {
        let no_folder = |error: io::Error| match error.kind() {
            kind @ io::ErrorKind::NotFound => io::Error::new(kind, "its folder does not exist"),
            _ => error,
        };
        let path = entry(output).map_err(no_folder).writing(output)?;
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let in_place = is_fixed(&path);
        let staging = match in_place {
            true => path.join(INNER_STAGING),
            false => {
                path.with_file_name(format!(".{}.partial", &name[..name.floor_char_boundary(200)]))
            }
        };
        let kind = Kind::of_file(&path).filter(|_| !in_place).unwrap_or(Kind::Folder);
        let (shown, verified) = (output.to_owned(), Arc::default());
        let destination = Self { shown, path, staging, kind, in_place, force, verified };
        destination.check_apart(input)?;
        // Whoever asks for `model.gguf` does not want a folder of that name.
        if kind == Kind::Folder && (input.kind != Kind::Folder || is_weights(output)) {
            let (shown, extensions) = (output.display(), Kind::EXTENSIONS);
            let or = if input.kind == Kind::Folder { ", or name a folder" } else { "" };
            return Err(Error::usage(format!("the output {shown} must end in {extensions}{or}")));
        }
        destination.check_replaceable()?;
        Ok(destination)
    }

    fn refuse(&self, why: impl Into<Message>) -> Result<()> {
        Err(Error::refused(message![format!("the output {} ", self.shown.display()), why.into()]))
    }

    fn check_apart(&self, input: &Checkpoint) -> Result<()> {
        let mut sources = vec![input.path.clone()];
        if input.kind == Kind::Folder {
            let entries = fs::read_dir(&input.path).reading(&input.path)?;
            sources.extend(entries.flatten().map(|entry| entry.path()));
        }
        sources.extend(input.shards.iter().map(|shard| shard.path.clone()));
        for source in &sources {
            self.check_spares(source, ["is the input, or a part of it", "contains the input"])?;
        }
        let is_inside = |found: &PathBuf| self.places().iter().any(|p| p.starts_with(found));
        match both_ends(&input.path).iter().any(is_inside) {
            true => self.refuse("lies inside the input"),
            false => Ok(()),
        }
    }

    /// What a run writes: the output's entry, what that leads to, and the hidden folder.
    fn places(&self) -> [PathBuf; 3] {
        let real = self.path.canonicalize().unwrap_or_else(|_| self.path.clone());
        [self.path.clone(), real, self.staging.clone()]
    }

    /// Fails, for one of the two reasons, if the output is `source` or contains it.
    pub fn check_spares(&self, source: &Path, [is, contains]: [&str; 2]) -> Result<()> {
        let places @ [_, real, _] = &self.places();
        for found in &both_ends(source) {
            if places.contains(found) || is_same_file(found, real) {
                return self.refuse(is);
            } else if places.iter().any(|place| found.starts_with(place)) {
                return self.refuse(contains);
            }
        }
        Ok(())
    }

    /// Fails if something that must stay is in the output's place.
    pub fn check_replaceable(&self) -> Result<()> {
        let found = match self.path.symlink_metadata() {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
            found => found.writing(&self.shown)?,
        };
        let leads_to_file = self.path.metadata().ok().is_none_or(|target| target.is_file());
        match self.kind {
            Kind::Folder if found.is_symlink() => self.refuse("is a link; name the folder itself"),
            Kind::Folder if !found.is_dir() => self.refuse("exists, and is not a folder"),
            Kind::Safetensors | Kind::Npy | Kind::Raw if !leads_to_file => {
                self.refuse("exists, and is not an ordinary file")
            }
            _ if self.in_place && self.old_entries().reading(&self.shown)?.is_empty() => Ok(()),
            _ if !self.force => self.refuse(message!["exists; replace it with ", Setting::Force]),
            Kind::Folder => self.check_folder(),
            _ => Ok(()),
        }
    }

    /// What the output folder holds now, but for our staging folder and the file system's own.
    pub fn old_entries(&self) -> io::Result<Vec<PathBuf>> {
        let mut names = names_in(&self.path)?;
        let stays = |name: &PathBuf| name == INNER_STAGING || name == "lost+found";
        names.retain(|name| !(self.in_place && stays(name)));
        Ok(names)
    }

    /// Fails unless each file in the output folder is as we wrote it.
    fn check_folder(&self) -> Result<()> {
        let path = self.path.join(MANIFEST);
        let Manifest { files } = match json::read(&path, json::MAX_TREE) {
            Ok(manifest) => manifest,
            Err(_) if !path.exists() => Manifest::default(),
            Err(_) => {
                return self.refuse(format!(
                    "has no checksums in its {MANIFEST}, so its files may have changed since they \
                     were written; delete it yourself, or name another output"
                ));
            }
        };
        let folders: HashSet<_> =
            files.keys().flat_map(|name| Path::new(name).ancestors().skip(1)).collect();
        let (mut pending, mut ours) = (self.old_entries().reading(&self.shown)?, Vec::new());
        while let Some(name) = pending.pop() {
            let (path, key) = (self.path.join(&name), manifest::key(&name));
            let found = path.symlink_metadata().reading(&path)?;
            if found.is_dir() && folders.contains(Path::new(&key)) {
                pending.extend(names_in(&path).reading(&path)?.iter().map(|n| name.join(n)));
            } else if let Some(checksum) = files.get(&key).filter(|_| found.is_file()) {
                ours.push((key, path, checksum, found.len()));
            } else if found.is_dir() || !(key == MANIFEST || name.ends_with(".DS_Store")) {
                return self.refuse(format!(
                    "holds {key}, which narrowcast did not write; only an empty folder or its own \
                     output is replaced"
                ));
            }
        }
        let mut verified = self.verified.lock().unwrap_or_else(PoisonError::into_inner);
        for (key, path, checksum, bytes) in ours {
            let now = stamp(&path)?;
            let is_same = verified.get(&path) == Some(&now)
                || (bytes == checksum.bytes
                    && Checksum::of_file(&path).reading(&path)? == *checksum);
            if !is_same {
                return self.refuse(format!(
                    "holds {key}, which has changed since narrowcast wrote it; move or delete that \
                     file, or name another output"
                ));
            }
            verified.insert(path, now);
        }
        Ok(())
    }
}

pub fn names_in(folder: &Path) -> io::Result<Vec<PathBuf>> {
    fs::read_dir(folder)?.map(|entry| Ok(entry?.file_name().into())).collect()
}

/// Whether two paths are hard links to one file, or differ only in a way that the system ignores.
#[cfg(unix)]
fn is_same_file(a: &Path, b: &Path) -> bool {
    use std::os::unix::fs::MetadataExt;
    let identity = |path: &Path| path.metadata().ok().map(|found| (found.dev(), found.ino()));
    identity(b).is_some_and(|b| identity(a) == Some(b))
}

#[cfg(not(unix))]
fn is_same_file(_: &Path, _: &Path) -> bool {
    false
}
