//! Reading any run of an array's elements as packed, little-endian, row-major codes.

use std::{fs::File, io, ops::Range};

use super::shard::Shard;
use crate::files::array::Array;
use crate::files::error::{Context, Error, Result};
use crate::spec::{Cast, Format, Values, packing};

/// One thread's view of a checkpoint's files.
pub struct Reader<'a> {
    shards: &'a [Shard],
    /// The files last used. There may be more shards than a process can keep open.
    open: Vec<(usize, File)>,
    window: Vec<u8>,
}

impl<'a> Reader<'a> {
    pub fn new(shards: &'a [Shard]) -> Self {
        Self { shards, open: Vec::new(), window: Vec::new() }
    }

    /// Fills `out` from byte `at` of the array.
    fn bytes(&mut self, array: &Array, at: u64, out: &mut [u8]) -> Result<()> {
        let path = &self.shards[array.file].path;
        let slot = self.open.iter().position(|(file, _)| *file == array.file);
        if slot.is_none() {
            self.open.truncate(3);
            self.open.insert(0, (array.file, File::open(path).reading(path)?));
        }
        read_at(&self.open[slot.unwrap_or(0)].1, array.offset + at, out).reading(path)
    }

    /// Reads the elements in `range`.
    pub fn elements(&mut self, array: &Array, range: Range<u64>, out: &mut Vec<u8>) -> Result<()> {
        let (encoding, format) = (array.encoding, array.format);
        let bits = if encoding.spread { 8 } else { format.storage_bits() };
        match encoding.fortran {
            true => self.fortran(array, range, bits as usize / 8, out)?,
            false => self.codes(array, bits, range, out)?,
        }
        if encoding.big_endian && bits > 8 {
            match format.part().storage_bits() {
                16 => out.as_chunks_mut::<2>().0.iter_mut().for_each(|code| code.reverse()),
                32 => out.as_chunks_mut::<4>().0.iter_mut().for_each(|code| code.reverse()),
                _ => out.as_chunks_mut::<8>().0.iter_mut().for_each(|code| code.reverse()),
            }
        }
        if encoding.spread {
            self.pack(array, out)?;
        }
        Ok(())
    }

    /// Reads a range of the array's bytes as if they were codes of `bits` bits.
    pub fn codes(
        &mut self,
        array: &Array,
        bits: u32,
        range: Range<u64>,
        out: &mut Vec<u8>,
    ) -> Result<()> {
        let (start, end) = (range.start * u64::from(bits), range.end * u64::from(bits));
        out.resize((end.div_ceil(8) - start / 8) as usize, 0);
        self.bytes(array, start / 8, out)?;
        if start % 8 != 0 {
            for at in 0..out.len() {
                let next = out.get(at + 1).copied().unwrap_or(0);
                out[at] = (u16::from_le_bytes([out[at], next]) >> (start % 8)) as u8;
            }
        }
        out.truncate((end - start).div_ceil(8) as usize);
        if let (Some(last), used @ 1..) = (out.last_mut(), (end - start) % 8) {
            *last &= (1 << used) - 1;
        }
        Ok(())
    }

    /// Reads a range of codes of 4 or 8 bits, where each row of `columns` has `padding` after it.
    pub fn cropped(
        &mut self,
        array: &Array,
        bits: u32,
        (columns, padding): (u64, u64),
        range: Range<u64>,
        out: &mut Vec<u8>,
    ) -> Result<()> {
        if padding == 0 || range.is_empty() {
            return self.codes(array, bits, range, out);
        }
        let place = |index: u64| index + index / columns * padding;
        let (first, mut padded) = (place(range.start), std::mem::take(&mut self.window));
        self.codes(array, bits, first..place(range.end - 1) + 1, &mut padded)?;
        out.resize(((range.end - range.start) * u64::from(bits)).div_ceil(8) as usize, 0);
        for (to, index) in (0..).zip(range) {
            packing::append(out, bits, to, packing::read(&padded, bits, place(index) - first));
        }
        self.window = padded;
        Ok(())
    }

    /// The value of an array of one float.
    pub fn scalar(&mut self, array: &Array) -> Result<f32> {
        let (mut code, mut value) = (Vec::new(), [0f32]);
        self.elements(array, 0..1, &mut code)?;
        Values::new(array.format, &code, 1)
            .and_then(|code| crate::run::convert(Cast::to(Format::FLOAT32), code, &mut value))
            .map_err(|cause| Error::conversion(&array.name, cause))?;
        Ok(value[0])
    }

    /// Packs codes that took a byte each.
    fn pack(&self, array: &Array, codes: &mut Vec<u8>) -> Result<()> {
        let format = array.format;
        let mask = (1 << format.bits()) - 1;
        // An integer may have been saved with its sign extended.
        let negative = if format.as_integer().is_some() { !(mask >> 1) } else { u8::MAX };
        let is_code = |byte: u8| byte <= mask || (negative != u8::MAX && byte >= negative);
        if let Some(byte) = codes.iter().find(|&&byte| !is_code(byte)) {
            let problem =
                format!("the byte {byte:#04X} is not a code of {format}; is that its format?");
            return Err(Error::invalid(&self.shards[array.file].path, problem));
        }
        packing::pack(codes, format.bits());
        Ok(())
    }

    /// Reads `len` bytes from each of the ascending `offsets`, one run after another.
    pub fn gather(
        &mut self,
        array: &Array,
        offsets: &[u64],
        len: usize,
        out: &mut Vec<u8>,
    ) -> Result<()> {
        // Reading through a small gap is cheaper than another system call.
        const GAP: u64 = 2048;
        const WINDOW: u64 = 256 << 10;
        out.clear();
        let mut window = std::mem::take(&mut self.window);
        let near = |a: &u64, b: &u64| b - a <= len as u64 + GAP && a / WINDOW == b / WINDOW;
        for group in offsets.chunk_by(near) {
            let span = (group[group.len() - 1] - group[0]) as usize + len;
            window.resize(window.len().max(span), 0);
            self.bytes(array, group[0], &mut window[..span])?;
            group.iter().for_each(|at| out.extend(&window[(at - group[0]) as usize..][..len]));
        }
        self.window = window;
        Ok(())
    }

    /// Reads from an array whose first axis varies fastest, with elements of `width` bytes.
    fn fortran(
        &mut self,
        array: &Array,
        range: Range<u64>,
        width: usize,
        out: &mut Vec<u8>,
    ) -> Result<()> {
        let stride = array.axes[0] + u64::from(array.encoding.gap);
        let inner = array.elements() / array.axes[0];
        // Where element `index` of the first row-major row lies, in runs of the first axis.
        let run_of = |mut index: u64| {
            array.axes[1..].iter().rev().fold(0, |run, axis| {
                let run = run * axis + index % axis;
                index /= axis;
                run
            })
        };
        out.resize((range.end - range.start) as usize * width, 0);
        let (mut at, mut gathered) = (range.start, Vec::new());
        while at < range.end {
            let (row, column) = (at / inner, at % inner);
            let columns = (inner - column).min(range.end - at);
            let rows = if columns == inner { (range.end - at) / inner } else { 1 };
            let mut places: Vec<u32> = (0..columns as u32).collect();
            let offset =
                |place: &u32| (run_of(column + u64::from(*place)) * stride + row) * width as u64;
            if array.axes.len() > 2 {
                places.sort_by_cached_key(offset);
            }
            let offsets: Vec<_> = places.iter().map(offset).collect();
            self.gather(array, &offsets, rows as usize * width, &mut gathered)?;
            let out = &mut out[(at - range.start) as usize * width..];
            transpose(&gathered, width, 0..rows as usize, &places, out);
            at += rows * columns;
        }
        Ok(())
    }
}

/// This takes one system call and not two, which counts when gathering short runs.
#[cfg(unix)]
fn read_at(file: &File, offset: u64, out: &mut [u8]) -> io::Result<()> {
    std::os::unix::fs::FileExt::read_exact_at(file, out, offset)
}

#[cfg(not(unix))]
fn read_at(mut file: &File, offset: u64, out: &mut [u8]) -> io::Result<()> {
    io::Seek::seek(&mut file, io::SeekFrom::Start(offset))?;
    io::Read::read_exact(&mut file, out)
}

/// Makes the `wanted` elements of each run a column of `out`: run `i` is column `places[i]`.
pub fn transpose(runs: &[u8], width: usize, wanted: Range<usize>, places: &[u32], out: &mut [u8]) {
    fn of<const N: usize>(runs: &[u8], wanted: Range<usize>, places: &[u32], out: &mut [u8]) {
        // A few runs at a time stay in the cache, and fill whole cache lines of the output.
        const TILE: usize = 32;
        let (runs, out) = (runs.as_chunks::<N>().0, out.as_chunks_mut::<N>().0);
        let run_len = runs.len() / places.len();
        for (runs, tile) in runs.chunks(TILE * run_len).zip(places.chunks(TILE)) {
            for (at, row) in wanted.clone().zip(out.chunks_exact_mut(places.len())) {
                for (run, &place) in tile.iter().enumerate() {
                    row[place as usize] = runs[run * run_len + at];
                }
            }
        }
    }
    match width {
        1 => of::<1>(runs, wanted, places, out),
        2 => of::<2>(runs, wanted, places, out),
        4 => of::<4>(runs, wanted, places, out),
        8 => of::<8>(runs, wanted, places, out),
        _ => of::<16>(runs, wanted, places, out),
    }
}
