//! Between densely packed codes and one code to a byte.

use super::simd::{load, specialized, vectorized, words, words_mut};

/// Packing and unpacking work on whole words, so their byte buffers need this much more room.
pub(super) const SLACK: usize = 8;

/// For each step that joins neighbouring fields of a u64: the bits of the lower field, how far the
/// upper one moves, and where it then lies.
fn steps(bits: usize) -> [(u64, usize, u64); 3] {
    let step = |codes: usize, repeat: u64| {
        let lower = ((1 << (codes * bits)) - 1) * repeat;
        (lower, codes * (8 - bits), lower << (codes * bits))
    };
    [step(1, 0x0001_0001_0001_0001), step(2, 0x0000_0001_0000_0001), step(4, 1)]
}

/// Packs the first `len` of `codes`, spoiling them.
pub(super) fn pack(bits: usize, codes: &mut [u8], len: usize, packed: &mut [u8]) {
    codes[len..][..SLACK].fill(0);
    if bits == 4 {
        return vectorized! {
            let pairs = words::<2>(codes, packed.len());
            for (byte, &pair) in packed.iter_mut().zip(pairs) {
                let pair = u16::from_le_bytes(pair);
                *byte = (pair | pair >> 4) as u8;
            }
        };
    }
    let (groups, steps) = (&mut words_mut::<8>(codes)[..len.div_ceil(8)], steps(bits));
    let joined = &mut *groups;
    vectorized! {
        for group in joined {
            let mut word = u64::from_le_bytes(*group);
            for (lower, distance, upper) in steps {
                word = word & lower | word >> distance & upper;
            }
            *group = word.to_le_bytes();
        }
    };
    // Each whole word runs on into the next group's place, which is written after it.
    let whole = whole_words(bits, packed.len());
    specialized!(BITS: usize = bits, [2, 3, 5, 6, 7] => {
        for (at, four) in groups[..whole].chunks_exact(4).enumerate() {
            let room = &mut packed[4 * at * BITS..][..3 * BITS + 8];
            for (at, group) in four.iter().enumerate() {
                room[at * BITS..][..8].copy_from_slice(group);
            }
        }
    });
    for (bytes, group) in packed[whole * bits..].chunks_mut(bits).zip(&groups[whole..]) {
        bytes.copy_from_slice(&group[..bytes.len()]);
    }
}

/// How many groups of 8 codes can be reached as 8 bytes without passing the end, in fours.
fn whole_words(bits: usize, bytes: usize) -> usize {
    (bytes + bits).saturating_sub(8) / bits / 4 * 4
}

/// Gives each code a byte. `codes` needs [`SLACK`].
pub(super) fn unpack(bits: usize, packed: &[u8], codes: &mut [u8]) {
    if bits == 4 {
        return vectorized! {
            for (pair, &byte) in words_mut::<2>(codes).iter_mut().zip(packed) {
                let byte = load([byte]) as u16;
                *pair = ((byte | byte << 4) & 0x0F0F).to_le_bytes();
            }
        };
    }
    let (groups, steps) = (&mut words_mut::<8>(codes)[..packed.len().div_ceil(bits)], steps(bits));
    let whole = whole_words(bits, packed.len());
    specialized!(BITS: usize = bits, [2, 3, 5, 6, 7] => {
        for (at, four) in groups[..whole].chunks_exact_mut(4).enumerate() {
            let packed = &packed[4 * at * BITS..][..3 * BITS + 8];
            for (at, group) in four.iter_mut().enumerate() {
                group.copy_from_slice(&packed[at * BITS..][..8]);
            }
        }
    });
    for (bytes, group) in packed[whole * bits..].chunks(bits).zip(&mut groups[whole..]) {
        group[..bytes.len()].copy_from_slice(bytes);
    }
    vectorized! {
        for group in groups {
            let mut word = u64::from_le_bytes(*group);
            for (lower, distance, upper) in [steps[2], steps[1], steps[0]] {
                word = word & lower | (word & upper) << distance;
            }
            *group = word.to_le_bytes();
        }
    }
}
