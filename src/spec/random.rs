//! The random bits of stochastic rounding: a hash of the seed and the element's index.
//!
//! It uses only 32-bit arithmetic, and `shaders/random.wgsl` gives the same bits.

/// A seed, mixed so that neighbouring seeds give unrelated streams.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Key(pub [u32; 2]);

const GOLDEN: u32 = 0x9E37_79B1;

#[inline(always)]
const fn mix(x: u32) -> u32 {
    let x = x.wrapping_mul(0x85EB_CA6B);
    let x = (x ^ x >> 13).wrapping_mul(0xC2B2_AE35);
    x ^ x >> 16
}

impl Key {
    /// Three Feistel rounds, so that no two seeds share a key.
    pub const fn new(seed: u64) -> Self {
        let (low, high) = (seed as u32, (seed >> 32) as u32);
        let high = high ^ mix(low.wrapping_add(GOLDEN));
        let low = low ^ mix(high.wrapping_add(GOLDEN));
        Self([low, high ^ mix(low.wrapping_add(GOLDEN))])
    }

    /// The bits of elements `2 * pair` (the low half) and `2 * pair + 1`.
    #[inline(always)]
    pub const fn pair(self, pair_low: u32, pair_high: u32) -> u32 {
        let x = pair_low.wrapping_add(self.0[0]).wrapping_mul(GOLDEN);
        mix((x ^ x >> 16).wrapping_add(self.0[1]).wrapping_add(pair_high))
    }

    /// The 16 bits of element `index`.
    #[inline(always)]
    pub const fn bits(self, index: u64) -> u16 {
        (self.pair((index >> 1) as u32, (index >> 33) as u32) >> (16 * (index & 1))) as u16
    }
}
