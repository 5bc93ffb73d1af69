//! Codes in and codes out, on the reference and on the CPU kernels. Each test file uses a part.
#![allow(dead_code)]

use narrowcast::{Cast, Device, Format, Job, Losses, Result, Values, ValuesMut, reference};

pub type Run = fn(Job<'_>) -> Result<Losses>;

pub const RUNNERS: [(&str, Run); 2] =
    [("reference", reference::run), ("CPU", |job| Device::cpu().run(job))];

/// Formats that stress what the named ones do not: odd widths, no mantissa, odd biases, and values
/// that float32 does not hold.
const CUSTOM: [&str; 7] = [
    "custom:e6m5",
    "custom:e3m0:none",
    "custom:e3m3:fn:bias=-2",
    "custom:e8m2:fnuz",
    "custom:e1m1:none",
    "custom:e10m4",
    "custom:e9m40:fn",
];

pub fn format(name: &str) -> Format {
    name.parse().unwrap()
}

/// Every named float format, and some custom ones.
pub fn floats() -> impl Iterator<Item = Format> {
    Format::ALL.iter().copied().filter(|f| f.as_float().is_some()).chain(CUSTOM.map(format))
}

/// Every code of a format of up to 16 bits, or a seeded sample of a wider one.
pub fn codes_of(format: Format) -> Vec<u64> {
    let mut rng = fastrand::Rng::with_seed(1);
    match format.bits() {
        _ if format == Format::BOOL => vec![0, 1],
        bits @ ..=16 => (0..1 << bits).collect(),
        bits => {
            (0..4000).map(|n| rng.u64(..) >> (64 - bits) >> (n % 2 * rng.u32(..bits))).collect()
        }
    }
}

/// Packs the codes of a real format one bit at a time, as the docs describe it.
pub fn pack(format: Format, codes: &[u64]) -> Vec<u8> {
    let width = format.storage_bits() as usize;
    if width >= 8 {
        return codes
            .iter()
            .flat_map(|code| code.to_le_bytes().into_iter().take(width / 8))
            .collect();
    }
    let mut bytes = vec![0; (codes.len() * width).div_ceil(8)];
    for bit in 0..codes.len() * width {
        bytes[bit / 8] |= ((codes[bit / width] >> (bit % width) & 1) as u8) << (bit % 8);
    }
    bytes
}

pub fn unpack(format: Format, bytes: &[u8], len: usize) -> Vec<u64> {
    let width = format.storage_bits() as usize;
    if width >= 8 {
        let code = |bytes: &[u8]| bytes.iter().rfold(0, |code, &byte| code << 8 | u64::from(byte));
        return bytes.chunks(width / 8).map(code).collect();
    }
    let bit = |at: usize| u64::from(bytes[at / 8] >> (at % 8) & 1);
    (0..len).map(|at| (0..width).map(|n| bit(at * width + n) << n).sum()).collect()
}

/// Converts `len` packed elements.
pub fn convert_bytes(
    run: Run,
    cast: Cast,
    from: Format,
    bytes: &[u8],
    len: usize,
) -> Result<(Vec<u8>, Losses)> {
    let mut output = vec![0xA5; cast.format.bytes_for(len as u64) as usize];
    let room = ValuesMut::new(cast.format, &mut output, len as u64)?;
    let losses = run(Job::convert(cast, Values::new(from, bytes, len as u64)?, room)?)?;
    Ok((output, losses))
}

/// Converts codes between real formats.
pub fn convert(run: Run, cast: Cast, from: Format, codes: &[u64]) -> Result<(Vec<u64>, Losses)> {
    let (bytes, losses) = convert_bytes(run, cast, from, &pack(from, codes), codes.len())?;
    Ok((unpack(cast.format, &bytes, codes.len()), losses))
}

pub fn encode(run: Run, cast: Cast, values: &[f64]) -> Vec<u64> {
    let codes: Vec<_> = values.iter().map(|value| value.to_bits()).collect();
    convert(run, cast, Format::FLOAT64, &codes).unwrap().0
}

pub fn decode(run: Run, format: Format, codes: &[u64]) -> Vec<f64> {
    let (wide, _) = convert(run, Cast::to(Format::FLOAT64), format, codes).unwrap();
    wide.into_iter().map(f64::from_bits).collect()
}
