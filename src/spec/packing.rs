//! Reading and writing one code among packed ones.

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

/// A code's first byte, its shift in that byte, and how many bytes it touches.
fn span(width: u32, index: u64) -> (usize, u32, usize) {
    let bit = index * u64::from(width);
    let shift = (bit % 8) as u32;
    ((bit / 8) as usize, shift, (shift + width).div_ceil(8) as usize)
}
