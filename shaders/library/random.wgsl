// The random bits of stochastic rounding. Seeds and indices are (low word, high word).

#import library/format

const NC_GOLDEN = 0x9E3779B1u;

fn nc_mix(value: u32) -> u32 {
    var x = value * 0x85EBCA6Bu;
    x = (x ^ (x >> 13u)) * 0xC2B2AE35u;
    return x ^ (x >> 16u);
}

// The key for a seed. Compute it once, and pass it to `nc_random`.
fn nc_random_key(seed: vec2<u32>) -> vec2<u32> {
    let high = seed.y ^ nc_mix(seed.x + NC_GOLDEN);
    let low = seed.x ^ nc_mix(high + NC_GOLDEN);
    return vec2(low, high ^ nc_mix(low + NC_GOLDEN));
}

// The bits of elements 2 * pair (the low half) and 2 * pair + 1.
fn nc_random_pair(key: vec2<u32>, pair: vec2<u32>) -> u32 {
    let x = (pair.x + key.x) * NC_GOLDEN;
    return nc_mix((x ^ (x >> 16u)) + key.y + pair.y);
}

fn nc_pair_of(index: vec2<u32>) -> vec2<u32> {
    return vec2((index.x >> 1u) | (index.y << 31u), index.y >> 1u);
}

// The 16 random bits of the element at `index` in the whole tensor.
fn nc_random(key: vec2<u32>, index: vec2<u32>) -> u32 {
    return nc_shr(nc_random_pair(key, nc_pair_of(index)), index.x << 4u) & 0xFFFFu;
}

fn nc_advance(index: vec2<u32>, count: u32) -> vec2<u32> {
    return vec2(index.x + count, index.y + u32(index.x + count < count));
}

// The random bits of four elements from `index` on, two to a word.
fn nc_random4(key: vec2<u32>, index: vec2<u32>) -> vec2<u32> {
    let pair = nc_pair_of(index);
    let even = vec2(nc_random_pair(key, pair), nc_random_pair(key, nc_advance(pair, 1u)));
    if (index.x & 1u) == 0u { return even; }
    return (even >> vec2(16u)) | (vec2(even.y, nc_random_pair(key, nc_advance(pair, 2u))) << vec2(16u));
}

// The same for eight elements.
fn nc_random8(key: vec2<u32>, index: vec2<u32>) -> vec4<u32> {
    return vec4(nc_random4(key, index), nc_random4(key, nc_advance(index, 4u)));
}
