//! Reading ahead of the cache, and writing past it.
//!
//! An ordinary store first reads its cache line from memory. A streaming store does not, which
//! makes a job that is too large for the cache about a quarter faster. Only x86-64 gets either.

#[cfg(target_arch = "x86_64")]
use std::arch::x86_64::{_MM_HINT_T1, _mm_prefetch, _mm_sfence, _mm_stream_si128};

/// Whether a job that reads and writes so many bytes gains by streaming. It must be too large to
/// leave its output in the cache anyway, and one that hardly reads was measured to gain nothing.
pub(super) fn is_worth_streaming(read: usize, written: usize) -> bool {
    read + written > 32 << 20 && written / 4 < read
}

/// A streaming store writes this many bytes, at a multiple of as many.
const STORE: usize = 16;

/// Asks for the input that lies a few tiles after `bytes`, so that no loop waits for it.
#[inline(always)]
pub(super) fn prefetch(bytes: &[u8]) {
    #[cfg(target_arch = "x86_64")]
    for line in bytes.chunks(64) {
        // SAFETY: every x86-64 has the instruction, and it never faults, whatever the address.
        unsafe { _mm_prefetch::<_MM_HINT_T1>(line.as_ptr().wrapping_add(32 << 10).cast()) };
    }
    let _ = bytes;
}

/// Writes a loop's output from start to end, by streaming stores if asked and able.
pub(super) struct Writer<'a> {
    /// The bytes that are still to be written.
    rest: &'a mut [u8],
    streams: bool,
}

impl<'a> Writer<'a> {
    #[inline(always)]
    pub fn new(output: &'a mut [u8], streams: bool) -> Self {
        let is_able = cfg!(target_arch = "x86_64") && output.as_ptr().addr().is_multiple_of(STORE);
        Self { rest: output, streams: streams && is_able }
    }

    #[inline(always)]
    pub fn streams(&self) -> bool {
        self.streams
    }

    /// Hands out the next `len` bytes, for ordinary stores. What follows them is not streamed.
    #[inline(always)]
    pub fn take(&mut self, len: usize) -> &'a mut [u8] {
        if self.streams {
            fence();
        }
        self.streams = false;
        self.advance(len)
    }

    #[inline(always)]
    pub fn write(&mut self, bytes: &[u8]) {
        if !self.streams || !bytes.len().is_multiple_of(STORE) {
            self.take(bytes.len()).copy_from_slice(bytes);
        } else {
            #[cfg(target_arch = "x86_64")]
            for (to, &from) in
                self.advance(bytes.len()).chunks_mut(STORE).zip(bytes.as_chunks::<STORE>().0)
            {
                // SAFETY: `to` is 16 bytes of ours. It is aligned, as the output's start is and every
                // write so far was of whole stores. Nothing can reach it again before the fence in
                // `take` or `drop`.
                unsafe { _mm_stream_si128(to.as_mut_ptr().cast(), bytemuck::cast(from)) };
            }
        }
    }

    #[inline(always)]
    fn advance(&mut self, len: usize) -> &'a mut [u8] {
        self.rest.split_off_mut(..len).expect("a loop writes no more than its tile")
    }
}

impl Drop for Writer<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        self.take(0);
    }
}

/// Orders the streaming stores before whatever this thread, or another, does with the bytes next.
#[inline(always)]
fn fence() {
    // SAFETY: every x86-64 has the instruction.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        _mm_sfence()
    };
}
