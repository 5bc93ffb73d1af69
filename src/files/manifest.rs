//! The record of what we wrote in a folder, by which a later run knows what it may delete.

use std::collections::BTreeMap;
use std::io::{self, Read};
use std::sync::atomic::{AtomicU32, Ordering};
use std::{fs::File, path::Path};

use crc32fast::Hasher;

pub const MANIFEST: &str = ".narrowcast.json";

#[derive(Default, serde::Serialize, serde::Deserialize)]
pub struct Manifest {
    /// The keys are paths, with `/` on every system.
    pub files: BTreeMap<String, Checksum>,
}

/// The name by which a manifest knows the file at `path`, which is relative to its folder.
pub fn key(path: &Path) -> String {
    path.iter().map(|part| part.to_string_lossy()).collect::<Vec<_>>().join("/")
}

/// What a file holds. Unlike its times, this survives a copy, and is the same on every run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Checksum {
    pub bytes: u64,
    crc32: u32,
}

impl Checksum {
    pub fn of_file(path: &Path) -> io::Result<Self> {
        let (mut file, mut hasher, mut bytes) = (File::open(path)?, Hasher::new(), 0);
        let mut buffer = Vec::with_capacity(1 << 18);
        while (&mut file).take(1 << 18).read_to_end(&mut buffer)? > 0 {
            hasher.update(&buffer);
            bytes += buffer.len() as u64;
            buffer.clear();
        }
        Ok(Self { bytes, crc32: hasher.finalize() })
    }
}

/// The checksum of a file that is written in any order, which saves reading it back.
///
/// A CRC is linear, so each write adds a term of its own. No bit may be added twice.
pub struct RunningChecksum {
    size: u64,
    terms: AtomicU32,
}

impl RunningChecksum {
    /// Starts as the checksum of `size` zeros.
    pub fn new(size: u64) -> Self {
        Self { size, terms: AtomicU32::new(!followed_by_zeros(!0, size)) }
    }

    pub fn add(&self, offset: u64, bytes: &[u8]) {
        // The two inversions undo those with which a CRC-32 starts and ends.
        let mut hasher = Hasher::new_with_initial(!0);
        hasher.update(bytes);
        let after = self.size - offset - bytes.len() as u64;
        self.terms.fetch_xor(followed_by_zeros(!hasher.finalize(), after), Ordering::Relaxed);
    }

    pub fn finish(self) -> Checksum {
        Checksum { bytes: self.size, crc32: self.terms.into_inner() }
    }
}

fn followed_by_zeros(term: u32, zeros: u64) -> u32 {
    let mut hasher = Hasher::new_with_initial(term);
    hasher.combine(&Hasher::new_with_initial_len(0, zeros));
    hasher.finalize()
}
