//! Working memory, which each thread allocates once.

use std::cell::Cell;

use bytemuck::Pod;

/// The elements that go through all steps together. Their steps' buffers fit the first cache.
/// Twice as many must fit the 16 bits in which the loops count losses.
pub(super) const TILE: usize = 4096;

const LINE: usize = 64;
/// More than the longest chain of steps takes.
const BYTES: usize = 64 * TILE;
/// A thread keeps room for at most this many blocks between calls.
const KEPT_BLOCKS: usize = 1 << 14;

/// Bytes that no step is using, from the start of a cache line.
pub(super) type Spare<'a> = &'a mut [u8];

struct Kept {
    bytes: Vec<u8>,
    blocks: Vec<u32>,
}

thread_local! {
    static KEPT: Cell<Option<Box<Kept>>> = const { Cell::new(None) };
}

/// Calls `work` with spare bytes, and a vector for a value per block.
#[inline(always)]
pub(super) fn with<T>(work: impl FnOnce(Spare<'_>, &mut Vec<u32>) -> T) -> T {
    let kept = KEPT.try_with(Cell::take).ok().flatten();
    let mut kept = kept.unwrap_or_else(|| {
        Box::new(Kept { bytes: vec![0; BYTES], blocks: Vec::with_capacity(KEPT_BLOCKS) })
    });
    let start = kept.bytes.as_ptr().addr().wrapping_neg() % LINE;
    let result = work(&mut kept.bytes[start..], &mut kept.blocks);
    if kept.blocks.capacity() > KEPT_BLOCKS {
        kept.blocks = Vec::with_capacity(KEPT_BLOCKS);
    }
    // This fails only while the thread is ending.
    KEPT.try_with(|slot| slot.set(Some(kept))).ok();
    result
}

/// Splits off room for `len` values.
#[inline]
pub(super) fn take<T: Pod>(spare: Spare<'_>, len: usize) -> (&mut [T], Spare<'_>) {
    let bytes = len * size_of::<T>();
    let (taken, rest) = spare.split_at_mut(bytes.next_multiple_of(LINE));
    (bytemuck::cast_slice_mut(&mut taken[..bytes]), rest)
}
