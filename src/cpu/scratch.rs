//! Working memory, which each thread allocates once.

use std::cell::Cell;

use bytemuck::Pod;

/// The elements that go through all steps together. Their steps' buffers fit the first cache.
pub(super) const TILE: usize = 4096;

const LINE: usize = 64;
/// More than the longest chain of steps takes.
const BYTES: usize = 64 * TILE;
/// A thread keeps room for at most this many blocks between calls.
const KEPT_BLOCKS: usize = 1 << 14;

/// Bytes that no step is using, from the start of a cache line.
pub(super) type Spare<'a> = &'a mut [u8];

thread_local! {
    static KEPT: Cell<(Vec<u8>, Vec<u32>)> = const { Cell::new((Vec::new(), Vec::new())) };
}

/// Calls `work` with spare bytes, and a vector for a value per block.
#[inline(always)]
pub(super) fn with<T>(work: impl FnOnce(Spare<'_>, &mut Vec<u32>) -> T) -> T {
    let (mut bytes, mut blocks) = KEPT.try_with(Cell::take).unwrap_or_default();
    if bytes.is_empty() {
        bytes = vec![0; BYTES];
    }
    let start = bytes.as_ptr().addr().wrapping_neg() % LINE;
    let result = work(&mut bytes[start..], &mut blocks);
    if blocks.capacity() > KEPT_BLOCKS {
        blocks = Vec::new();
    }
    // This fails only while the thread is ending.
    KEPT.try_with(|kept| kept.set((bytes, blocks))).ok();
    result
}

/// Splits off room for `len` values.
#[inline]
pub(super) fn take<T: Pod>(spare: Spare<'_>, len: usize) -> (&mut [T], Spare<'_>) {
    let bytes = len * size_of::<T>();
    let (taken, rest) = spare.split_at_mut(bytes.next_multiple_of(LINE));
    (bytemuck::cast_slice_mut(&mut taken[..bytes]), rest)
}
