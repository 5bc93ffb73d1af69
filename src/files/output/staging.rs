//! The hidden folder in which an output is built, and from which an interrupted one resumes.

use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use super::privacy;
use super::shard::Measures;
use crate::files::array::Kind;
use crate::files::destination::{Destination, names_in};
use crate::files::error::{Context, Error, Result};
use crate::files::input::names::is_weights;
use crate::files::input::shard::stamp;
use crate::files::manifest::{Checksum, MANIFEST};
use crate::files::norms::Norms;
use crate::spec::Losses;

const LOCK: &str = "narrowcast.lock";
/// This file says which input and options the finished shards were made from.
const IDENTITY: &str = "identity";
const NEW: &str = "new";
const OLD: &str = "old";

/// Proof that a shard is finished: its stamp then, its checksum, and what each of its tensors lost.
/// Norms are kept as their bits, since decimals may not parse back exactly.
type Receipt = (String, Checksum, Vec<[u64; 5]>);

pub struct Staging<'a> {
    destination: &'a Destination,
    /// The system releases this lock when the process ends, even in a crash.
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

/// Makes all the moves, or takes back those that it made.
fn rename_all(moves: &[(PathBuf, PathBuf)]) -> io::Result<()> {
    for (done, (from, to)) in moves.iter().enumerate() {
        fs::rename(from, to).inspect_err(|_| {
            moves[..done].iter().rev().for_each(|(from, to)| drop(fs::rename(to, from)));
        })?;
    }
    Ok(())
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
                    return Err(Error::refused(format!("{} is in the way", path.display())));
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
            return Err(Error::refused(format!("another run is writing {}", shown.display())));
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
        privacy::close(&self.destination.staging)?;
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

    /// The measures and checksum of shard `number`, if an earlier run finished it and it is intact.
    pub fn finished(
        &mut self,
        number: usize,
        shard: &Path,
        tensors: usize,
    ) -> Option<(Vec<Measures>, Checksum)> {
        let text = fs::read(self.file(&number.to_string())).ok()?;
        let (then, checksum, counts): Receipt = serde_json::from_slice(&text).ok()?;
        (then == stamp(shard).ok()? && counts.len() == tensors).then_some(())?;
        self.resumable = true;
        let measures = |[overflowed, became_zero, nan, error, original]: [u64; 5]| {
            let [error, original] = [error, original].map(f64::from_bits);
            (Losses { overflowed, became_zero, nan, undefined: 0 }, Norms { error, original })
        };
        Some((counts.into_iter().map(measures).collect(), checksum))
    }

    /// Records that shard `number` is on the disk. A receipt cut short by a crash does not parse.
    pub fn finish(
        &mut self,
        number: usize,
        shard: &Path,
        measures: &[Measures],
        checksum: Checksum,
    ) -> Result<()> {
        let words = |(lost, Norms { error, original }): &Measures| {
            [lost.overflowed, lost.became_zero, lost.nan, error.to_bits(), original.to_bits()]
        };
        let receipt: Receipt = (stamp(shard)?, checksum, measures.iter().map(words).collect());
        let text = serde_json::to_vec(&receipt).map_err(io::Error::from);
        text.and_then(|text| fs::write(self.file(&number.to_string()), text))
            .writing(&self.destination.shown)?;
        self.resumable = true;
        Ok(())
    }

    /// Moves the output into its place.
    pub fn commit(&self) -> Result<()> {
        let Destination { path, shown, kind, in_place, .. } = self.destination;
        // Hours may have passed since the plan was made.
        self.destination.check_replaceable()?;
        let _ = fs::remove_dir_all(self.file(OLD));
        let (old, new) = ((path.clone(), self.file(OLD)), (self.output(), path.clone()));
        let moved = match kind {
            Kind::Folder if *in_place => self.moves_in_place().and_then(|m| rename_all(&m)),
            Kind::Folder if path.exists() => rename_all(&[old, new]),
            Kind::Folder => rename_all(&[new]),
            _ => match rename_all(&[new]) {
                // A file that is a mount point can only be written over.
                Err(error) if error.kind() == io::ErrorKind::ResourceBusy => self.write_over(),
                moved => moved,
            },
        };
        moved.writing(shown)?;
        self.destination.staging.parent().map(sync_folder);
        Ok(())
    }

    /// The moves that exchange a folder's files. Configs leave first and come last, so that no
    /// loader takes half of an output, and the manifest is there whenever its files are.
    fn moves_in_place(&self) -> io::Result<Vec<(PathBuf, PathBuf)>> {
        let (path, old, new) = (&self.destination.path, self.file(OLD), self.output());
        fs::create_dir(&old)?;
        let order =
            |name: &PathBuf| (name != MANIFEST, !is_weights(name), name.extension().is_some());
        let (mut leaving, mut coming) = (self.destination.old_entries()?, names_in(&new)?);
        leaving.sort_by_key(order);
        coming.sort_by_key(order);
        let leaving = leaving.iter().rev().map(|name| (path.join(name), old.join(name)));
        Ok(leaving.chain(coming.iter().map(|name| (new.join(name), path.join(name)))).collect())
    }

    fn write_over(&self) -> io::Result<()> {
        privacy::restrict(&self.destination.path, &[self.output()])?;
        let (mut new, mut file) =
            (File::open(self.output())?, File::create(&self.destination.path)?);
        io::copy(&mut new, &mut file).and_then(|_| file.sync_all())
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
