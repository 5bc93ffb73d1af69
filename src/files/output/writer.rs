//! Writing any run of an array's codes to its place in a file, from several threads.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, PoisonError};

use crate::files::stored::Stored;
use crate::packing;

/// A new file of its final size.
pub struct OutputFile<'a> {
    path: &'a Path,
    file: File,
    /// Held while changing a byte that two pieces share.
    seams: Mutex<()>,
    written: AtomicU64,
}

impl<'a> OutputFile<'a> {
    pub fn create(path: &'a Path, header: &[u8], size: u64) -> io::Result<Self> {
        let mut file = File::create(path)?;
        reserve(&file, size)?;
        file.write_all(header)?;
        Ok(Self { path, file, seams: Mutex::new(()), written: AtomicU64::new(0) })
    }

    /// A handle for one thread.
    pub fn writer(&self) -> io::Result<Writer<'_>> {
        let file = File::options().read(true).write(true).open(self.path)?;
        Ok(Writer { output: self, file, scratch: Vec::new() })
    }

    pub fn finish(self) -> io::Result<()> {
        self.file.sync_all()
    }
}

/// Sizes the file. Where its room can be reserved, a disk that is too full says so at once.
fn reserve(file: &File, size: u64) -> io::Result<()> {
    #[cfg(target_os = "linux")]
    if let Err(full @ (rustix::io::Errno::NOSPC | rustix::io::Errno::DQUOT)) =
        rustix::fs::fallocate(file, rustix::fs::FallocateFlags::empty(), 0, size)
    {
        return Err(full.into());
    }
    file.set_len(size)
}

/// Starts the disk on what has been written, so that the last sync has little left to wait for.
fn start_writeback(file: &File) {
    #[cfg(target_os = "linux")]
    let _ = rustix::fs::fadvise(file, 0, None, rustix::fs::Advice::DontNeed);
    #[cfg(not(target_os = "linux"))]
    let _ = file;
}

pub struct Writer<'a> {
    output: &'a OutputFile<'a>,
    file: File,
    scratch: Vec<u8>,
}

impl Writer<'_> {
    /// Writes the codes in `range`, of `bits` bits each. They are packed, with zero padding.
    pub fn write(
        &mut self,
        array: &Stored,
        bits: u32,
        range: Range<u64>,
        codes: &[u8],
    ) -> io::Result<()> {
        let (start, end) = (range.start * u64::from(bits), range.end * u64::from(bits));
        let Self { output, file, scratch } = self;
        let write_at = |file: &mut File, at: u64, bytes: &[u8]| {
            const BATCH: u64 = 8 << 20;
            file.seek(SeekFrom::Start(array.offset + at))?;
            file.write_all(bytes)?;
            let before = output.written.fetch_add(bytes.len() as u64, Ordering::Relaxed);
            if before % BATCH + bytes.len() as u64 >= BATCH {
                start_writeback(file);
            }
            Ok(())
        };
        scratch.clear();
        if array.encoding.spread {
            scratch.extend(
                (0..range.end - range.start).map(|at| packing::read(codes, bits, at) as u8),
            );
            return write_at(file, range.start, scratch);
        } else if start % 8 == 0 && end % 8 == 0 {
            return write_at(file, start / 8, codes);
        }
        let pairs = codes.iter().chain(&[0]).zip([0].iter().chain(codes));
        scratch.extend(
            pairs.map(|(&high, &low)| (u16::from_le_bytes([low, high]) << (start % 8) >> 8) as u8),
        );
        scratch.truncate((end.div_ceil(8) - start / 8) as usize);
        // The file starts out as zeros, so a neighbour's bits are there or will be added likewise.
        let _seams = output.seams.lock().unwrap_or_else(PoisonError::into_inner);
        for at in [0, scratch.len() - 1] {
            let mut byte = [0];
            file.seek(SeekFrom::Start(array.offset + start / 8 + at as u64))?;
            file.read_exact(&mut byte)?;
            scratch[at] |= byte[0];
        }
        write_at(file, start / 8, scratch)
    }
}
