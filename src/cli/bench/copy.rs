//! The CPU's limit: a loop that only reads one number of bytes and writes another.

use anyhow::Result;
use fearless_simd::{Level, Simd, dispatch, prelude::*, u64x8};

use super::workload::{Bytes, Line};

pub struct Copier {
    input: Bytes,
    output: Bytes,
}

impl Copier {
    pub fn new((read, written): (usize, usize)) -> Result<Self> {
        let mut input = Bytes::new(read as u64)?;
        // Pages never written would all be one page of zeros.
        input.fill(1);
        Ok(Self { input, output: Bytes::new(written as u64)? })
    }

    pub fn run(&mut self, threads: usize) {
        let (input, output) = (&*self.input.lines(), self.output.lines());
        if threads == 1 {
            return dispatch!(Level::new(), simd => copy(simd, input, output));
        }
        let (reads, writes) = (input.len().div_ceil(threads), output.len().div_ceil(threads));
        let mut parts = input.chunks(reads.max(1)).zip(output.chunks_mut(writes.max(1)));
        let run = |(input, output)| dispatch!(Level::new(), simd => copy(simd, input, output));
        let own = parts.next();
        rayon::in_place_scope(|scope| {
            parts.for_each(|part| scope.spawn(move |_| run(part)));
            own.map(run)
        });
    }
}

/// Goes through both sides in step, a few lines at a time.
#[inline(always)]
fn copy<S: Simd>(simd: S, input: &[Line], output: &mut [Line]) {
    let steps = (input.len().min(output.len()) / 4).max(1);
    let (mut sum, mut reads) = (u64x8::splat(simd, 0), input.chunks((input.len() / steps).max(1)));
    for writes in output.chunks_mut((output.len() / steps).max(1)) {
        for line in reads.next().unwrap_or_default() {
            sum ^= u64x8::from_slice(simd, &line.0);
        }
        for line in writes {
            sum.store_slice(&mut line.0);
        }
    }
    for line in reads.flatten() {
        sum ^= u64x8::from_slice(simd, &line.0);
    }
    std::hint::black_box(sum);
}
