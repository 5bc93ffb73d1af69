//! Writing any run of an array's codes to its place in a file, from several threads.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, PoisonError};

use crate::files::array::Array;
use crate::files::manifest::{Checksum, RunningChecksum};
use crate::spec::packing;

/// A new file of its final size.
pub struct OutputFile<'a> {
    path: &'a Path,
    file: File,
    /// A thread holds this while it changes a byte that two slabs share.
    seams: Mutex<()>,
    written: AtomicU64,
    checksum: RunningChecksum,
}

impl<'a> OutputFile<'a> {
    pub fn create(path: &'a Path, header: &[u8], size: u64) -> io::Result<Self> {
        let mut file = File::create(path)?;
        reserve(&file, size)?;
        file.write_all(header)?;
        let checksum = RunningChecksum::new(size);
        checksum.add(0, header);
        Ok(Self { path, file, seams: Mutex::new(()), written: AtomicU64::new(0), checksum })
    }

    /// A handle for one thread.
    pub fn writer(&self) -> io::Result<Writer<'_>> {
        let file = File::options().read(true).write(true).open(self.path)?;
        Ok(Writer { output: self, file, pending: Vec::new() })
    }

    pub fn finish(self) -> io::Result<Checksum> {
        self.file.sync_all().map(|()| self.checksum.finish())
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
    /// Small writes that wait for their neighbours: where each run starts, and its bytes.
    pending: Vec<(u64, Vec<u8>)>,
}

impl Writer<'_> {
    /// Writes the codes in `range`, of `bits` bits each. They are packed, with zero padding.
    /// The checksum needs each to be written just once.
    pub fn write(
        &mut self,
        array: &Array,
        bits: u32,
        range: Range<u64>,
        codes: &[u8],
    ) -> io::Result<()> {
        if array.encoding.spread {
            let spread = packing::unpack(codes, bits, (range.end - range.start) as usize);
            return self.write_soon(array.offset + range.start, &spread);
        }
        let (start, end) = (range.start * u64::from(bits), range.end * u64::from(bits));
        let offset = array.offset + start / 8;
        if start % 8 == 0 && end % 8 == 0 {
            return self.write_soon(offset, codes);
        }
        let pairs = codes.iter().chain(&[0]).zip([0].iter().chain(codes));
        let shifted =
            pairs.map(|(&high, &low)| (u16::from_le_bytes([low, high]) << (start % 8) >> 8) as u8);
        let mut shifted: Vec<_> = shifted.take((end.div_ceil(8) - start / 8) as usize).collect();
        self.output.checksum.add(offset, &shifted);
        // The file starts out as zeros, so a neighbour's bits are there or will be added likewise.
        let _seams = self.output.seams.lock().unwrap_or_else(PoisonError::into_inner);
        for at in [0, shifted.len() - 1] {
            let mut byte = [0];
            self.file.seek(SeekFrom::Start(offset + at as u64))?;
            self.file.read_exact(&mut byte)?;
            shifted[at] |= byte[0];
        }
        self.put(offset, &shifted)
    }

    /// Adds the bits of `bytes` to the items from `first` on, whose other bits are other slabs'.
    pub fn merge(&mut self, array: &Array, first: u64, mut bytes: Vec<u8>) -> io::Result<()> {
        let (offset, mut there) = (array.offset + array.format.bytes_for(first), bytes.clone());
        self.output.checksum.add(offset, &bytes);
        let _seams = self.output.seams.lock().unwrap_or_else(PoisonError::into_inner);
        self.file.seek(SeekFrom::Start(offset))?;
        self.file.read_exact(&mut there)?;
        bytes.iter_mut().zip(there).for_each(|(byte, other)| *byte |= other);
        self.put(offset, &bytes)
    }

    fn write_soon(&mut self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        const SMALL: usize = 16 << 10;
        if bytes.len() > SMALL {
            return self.write_now(offset, bytes);
        }
        // Codes, scales and copied tensors each have their own part of the file.
        let mut recent = self.pending.iter_mut().rev().take(4);
        match recent.find(|(start, run)| start + run.len() as u64 == offset) {
            Some((_, run)) => run.extend(bytes),
            None => self.pending.push((offset, bytes.to_vec())),
        }
        Ok(())
    }

    /// Writes what is waiting.
    pub fn flush(&mut self) -> io::Result<()> {
        std::mem::take(&mut self.pending).iter().try_for_each(|(at, run)| self.write_now(*at, run))
    }

    fn write_now(&mut self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        self.output.checksum.add(offset, bytes);
        self.put(offset, bytes)
    }

    fn put(&mut self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        const BATCH: u64 = 8 << 20;
        self.file.seek(SeekFrom::Start(offset))?;
        self.file.write_all(bytes)?;
        let before = self.output.written.fetch_add(bytes.len() as u64, Ordering::Relaxed);
        if before % BATCH + bytes.len() as u64 >= BATCH {
            start_writeback(&self.file);
        }
        Ok(())
    }
}
