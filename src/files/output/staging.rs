//! The hidden folder in which an output is built, and from which an interrupted one resumes.

use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use super::Destination;
use crate::Losses;
use crate::files::error::{Context, Error, Result};
use crate::files::input::stamp;
use crate::files::stored::Kind;

const LOCK: &str = "narrowcast.lock";
/// Says which input and options the finished shards were made from.
const IDENTITY: &str = "identity";
const NEW: &str = "new";
const OLD: &str = "old";

/// Proof that a shard is finished: its stamp then, and what each of its tensors lost.
type Receipt = (String, Vec<[u64; 3]>);

pub struct Staging<'a> {
    destination: &'a Destination,
    /// Held until the process ends, however it does.
    lock: File,
    /// Whether it holds a finished shard.
    pub resumable: bool,
}

/// Writes a small file through to the disk.
pub fn write_synced(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let mut file = File::create(path)?;
    file.write_all(bytes).and_then(|()| file.sync_all())
}

/// Makes a folder's entries durable, where the system has a way to.
pub fn sync_folder(path: &Path) {
    let _ = File::open(path).and_then(|folder| folder.sync_all());
}

impl<'a> Staging<'a> {
    /// Takes the folder, and empties it unless it was left by a run with the same `identity`.
    pub fn open(destination: &'a Destination, identity: &str) -> Result<Self> {
        let (path, shown) = (&destination.staging, &destination.shown);
        match fs::create_dir(path) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
                let is_ours = path.symlink_metadata().reading(path)?.is_dir()
                    && (path.join(LOCK).is_file()
                        || fs::read_dir(path).reading(path)?.count() == 0);
                if !is_ours {
                    return Err(Error::Refused(format!("{} is in the way", path.display())));
                }
            }
            created => created.writing(shown)?,
        }
        let lock = File::options()
            .append(true)
            .read(true)
            .create(true)
            .open(path.join(LOCK))
            .writing(shown)?;
        // Some network file systems have no locks, which is no reason to refuse them.
        if let Err(TryLockError::WouldBlock) = lock.try_lock() {
            return Err(Error::Refused(format!("another run is writing {}", shown.display())));
        }
        let staging = Self { destination, lock, resumable: false };
        match staging.prepare(identity) {
            Ok(()) => Ok(staging),
            Err(error) => {
                staging.remove();
                Err(error).writing(shown)
            }
        }
    }

    fn prepare(&self, identity: &str) -> io::Result<()> {
        let is_folder = self.destination.kind == Kind::Folder;
        let is_same = fs::read(self.file(IDENTITY)).is_ok_and(|found| found == identity.as_bytes());
        if is_folder && is_same && self.output().is_dir() {
            return Ok(());
        }
        self.clear()?;
        if is_folder {
            fs::create_dir(self.output())?;
            fs::write(self.file(IDENTITY), identity)?;
        }
        Ok(())
    }

    fn file(&self, name: &str) -> PathBuf {
        self.destination.staging.join(name)
    }

    /// The file or folder that becomes the output.
    pub fn output(&self) -> PathBuf {
        self.file(NEW)
    }

    /// Removes everything but the lock.
    fn clear(&self) -> io::Result<()> {
        for entry in fs::read_dir(&self.destination.staging)? {
            let entry = entry?;
            match entry.file_type()?.is_dir() {
                true => fs::remove_dir_all(entry.path())?,
                false if entry.file_name() == LOCK => {}
                false => fs::remove_file(entry.path())?,
            }
        }
        Ok(())
    }

    /// The losses of shard `number`, if an earlier run finished it and nothing has touched it.
    pub fn finished(&mut self, number: usize, shard: &Path, tensors: usize) -> Option<Vec<Losses>> {
        let text = fs::read(self.file(&number.to_string())).ok()?;
        let (then, counts): Receipt = serde_json::from_slice(&text).ok()?;
        (then == stamp(shard).ok()? && counts.len() == tensors).then_some(())?;
        self.resumable = true;
        let losses = |[overflowed, became_zero, nan]: [u64; 3]| Losses {
            overflowed,
            became_zero,
            nan,
            undefined: 0,
        };
        Some(counts.into_iter().map(losses).collect())
    }

    /// Records that shard `number` is on the disk. A receipt cut short by a crash does not parse.
    pub fn finish(&mut self, number: usize, shard: &Path, losses: &[Losses]) -> Result<()> {
        let counts = losses.iter().map(|l| [l.overflowed, l.became_zero, l.nan]).collect();
        let receipt: Receipt = (stamp(shard)?, counts);
        let text = serde_json::to_vec(&receipt).map_err(io::Error::from);
        text.and_then(|text| fs::write(self.file(&number.to_string()), text))
            .writing(&self.destination.shown)?;
        self.resumable = true;
        Ok(())
    }

    /// Moves the output into its place.
    pub fn commit(&self) -> Result<()> {
        let Destination { path, shown, kind, .. } = self.destination;
        // Hours may have passed since the plan was made.
        self.destination.check_replaceable()?;
        let replaces_folder = *kind == Kind::Folder && path.exists();
        if replaces_folder {
            let _ = fs::remove_dir_all(self.file(OLD));
            fs::rename(path, self.file(OLD)).writing(shown)?;
        }
        let moved = fs::rename(self.output(), path);
        if moved.is_err() && replaces_folder {
            let _ = fs::rename(self.file(OLD), path);
        }
        moved.writing(shown)?;
        path.parent().map(sync_folder);
        Ok(())
    }

    /// Removes the folder. Whatever resists is cleared by the next run.
    pub fn remove(self) {
        if self.clear().is_ok() {
            let _ = fs::remove_file(self.file(LOCK));
            drop(self.lock);
            let _ = fs::remove_dir(&self.destination.staging);
        }
    }
}
