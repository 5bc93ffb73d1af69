//! Reading and writing packed codes.

/// Code `index` among codes of `width` bits, up to 64.
pub(crate) fn read(bytes: &[u8], width: u32, index: u64) -> u64 {
    let (start, shift, len) = span(width, index);
    let mut window = [0; 16];
    window[..len].copy_from_slice(&bytes[start..][..len]);
    (u128::from_le_bytes(window) >> shift) as u64 & u64::MAX >> (64 - width)
}

/// Writes code `index`, and clears the rest of its last byte: written in order, codes get zero padding.
pub(crate) fn append(bytes: &mut [u8], width: u32, index: u64, code: u64) {
    let (start, shift, len) = span(width, index);
    let earlier = bytes[start] & ((1 << shift) - 1);
    let window = u128::from(code) << shift | u128::from(earlier);
    bytes[start..][..len].copy_from_slice(&window.to_le_bytes()[..len]);
}

/// Packs, in place, codes of under 8 bits that took a byte each.
#[cfg(feature = "files")]
pub(crate) fn pack(codes: &mut Vec<u8>, width: u32) {
    let (len, width, mask) = (codes.len(), width as usize, (1 << width) - 1);
    // Eight codes make whole bytes. The spare zeros of their word fall on codes already packed.
    codes.resize(len.next_multiple_of(8), 0);
    for group in 0..codes.len() / 8 {
        let eight = codes[group * 8..][..8].iter().rev();
        let word = eight.fold(0u64, |word, code| word << width | u64::from(code & mask));
        codes[group * width..][..8].copy_from_slice(&word.to_le_bytes());
    }
    codes.truncate((len * width).div_ceil(8));
}

/// Gives each of `len` packed codes of under 8 bits a byte of its own.
#[cfg(feature = "files")]
pub(crate) fn unpack(bytes: &[u8], width: u32, len: usize) -> Vec<u8> {
    let eights = bytes.chunks(width as usize).map(|bytes| {
        let word = bytes.iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte));
        std::array::from_fn(|at| (word >> (at as u32 * width)) as u8 & ((1 << width) - 1))
    });
    let mut codes = eights.collect::<Vec<[u8; 8]>>().into_flattened();
    codes.truncate(len);
    codes
}

/// Writes code `index`, and changes no other bit.
pub(crate) fn replace(bytes: &mut [u8], width: u32, index: u64, code: u64) {
    let (start, shift, len) = span(width, index);
    let changes = u128::from(read(bytes, width, index) ^ code) << shift;
    bytes[start..][..len]
        .iter_mut()
        .zip(changes.to_le_bytes())
        .for_each(|(byte, change)| *byte ^= change);
}

/// A code's first byte, its shift in that byte, and how many bytes it touches.
fn span(width: u32, index: u64) -> (usize, u32, usize) {
    let bit = index * u64::from(width);
    let shift = (bit % 8) as u32;
    ((bit / 8) as usize, shift, (shift + width).div_ceil(8) as usize)
}
