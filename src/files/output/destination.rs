//! Where the output goes, and whether it may.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::{fs, io};

use crate::files::error::{Context, Error, Result};
use crate::files::input::is_weights;
use crate::files::stored::Kind;
use crate::files::{Checkpoint, json};

/// Lists what we wrote in a folder, so that `--force` never deletes anything else.
pub const MANIFEST: &str = ".narrowcast.json";

#[derive(serde::Serialize, serde::Deserialize)]
pub struct Manifest {
    pub files: Vec<String>,
}

#[derive(Debug)]
pub struct Destination {
    /// As the user wrote it.
    pub shown: PathBuf,
    /// With the links before its last part resolved.
    pub path: PathBuf,
    /// The hidden folder beside it, in which it is built.
    pub staging: PathBuf,
    pub kind: Kind,
    force: bool,
}

/// The entry that `path` names, which may be a link or may not exist.
fn entry(path: &Path) -> io::Result<PathBuf> {
    let path = std::path::absolute(path)?;
    match (path.parent(), path.file_name()) {
        (Some(parent), Some(name)) => Ok(parent.canonicalize()?.join(name)),
        _ => path.canonicalize(),
    }
}

impl Destination {
    pub fn new(input: &Checkpoint, output: &Path, force: bool) -> Result<Self> {
        let no_folder = |error: io::Error| match error.kind() {
            kind @ io::ErrorKind::NotFound => io::Error::new(kind, "its folder does not exist"),
            _ => error,
        };
        let path = entry(output).map_err(no_folder).writing(output)?;
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let staging =
            path.with_file_name(format!(".{}.partial", &name[..name.floor_char_boundary(200)]));
        let kind = Kind::of_file(&path).unwrap_or(Kind::Folder);
        let destination = Self { shown: output.to_owned(), path, staging, kind, force };
        destination.check_apart(input)?;
        // Whoever asks for `model.gguf` does not want a folder of that name.
        if kind == Kind::Folder && (input.kind != Kind::Folder || is_weights(output)) {
            let (shown, extensions) = (output.display(), Kind::EXTENSIONS);
            let or = if input.kind == Kind::Folder { ", or name a folder" } else { "" };
            return Err(Error::Usage(format!("the output {shown} must end in {extensions}{or}")));
        }
        destination.check_replaceable()?;
        Ok(destination)
    }

    fn refuse(&self, why: &str) -> Result<()> {
        Err(Error::Refused(format!("the output {} {why}", self.shown.display())))
    }

    fn check_apart(&self, input: &Checkpoint) -> Result<()> {
        let mut sources = vec![input.path.clone()];
        if input.kind == Kind::Folder {
            let entries = fs::read_dir(&input.path).reading(&input.path)?;
            sources.extend(entries.flatten().map(|entry| entry.path()));
        }
        let real = self.path.canonicalize().unwrap_or_else(|_| self.path.clone());
        let places = [&self.path, &real, &self.staging];
        for source in &sources {
            // Both a link and what it leads to are the input.
            for found in [entry(source), source.canonicalize()].iter().flatten() {
                if places.contains(&found) || is_same_file(found, &real) {
                    return self.refuse("is the input, or a part of it");
                } else if places.iter().any(|place| found.starts_with(place)) {
                    return self.refuse("contains the input");
                } else if *source == input.path
                    && places.iter().any(|place| place.starts_with(found))
                {
                    return self.refuse("lies inside the input");
                }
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
            _ if !self.force => self.refuse("exists; replace it with --force"),
            Kind::Folder => {
                let manifest = json::read::<Manifest>(&self.path.join(MANIFEST), json::MAX_TREE);
                let ours = manifest.map(|manifest| manifest.files).unwrap_or_default();
                self.check_ours(
                    Path::new(""),
                    &ours.iter().flat_map(|name| Path::new(name).ancestors()).collect(),
                )
            }
            _ => Ok(()),
        }
    }

    fn check_ours(&self, folder: &Path, ours: &HashSet<&Path>) -> Result<()> {
        for found in fs::read_dir(self.path.join(folder)).reading(&self.shown)? {
            let found = found.reading(&self.shown)?;
            let name = folder.join(found.file_name());
            let is_folder = found.file_type().reading(&self.shown)?.is_dir();
            let lossy = PathBuf::from(&*name.to_string_lossy());
            if !ours.contains(&*lossy) && (is_folder || found.file_name() != ".DS_Store") {
                return self.refuse(&format!(
                    "holds {}, which narrowcast did not write; --force replaces only an empty \
                     folder or its own output",
                    name.display()
                ));
            } else if is_folder {
                self.check_ours(&name, ours)?;
            }
        }
        Ok(())
    }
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
