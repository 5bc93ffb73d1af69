//! Reading the tables and inputs that `scripts/oracles/generate.py` writes.

use std::{fs, path::Path};

use narrowcast::Format;

use crate::support::{codes_of, unpack};

pub fn file(name: &str) -> Vec<u8> {
    fs::read(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/data/oracles").join(name)).unwrap()
}

pub fn rows<const COLUMNS: usize>(name: &str) -> Vec<[String; COLUMNS]> {
    let text = String::from_utf8(file(name)).unwrap();
    let cells = |line: &str| line.split('\t').map(str::to_owned).collect::<Vec<_>>();
    text.lines().skip(1).map(|line| cells(line).try_into().unwrap()).collect()
}

/// The codes that a table's description stands for; `scripts/oracles/inputs.py` defines them.
pub fn inputs(format: Format, description: &str) -> Vec<u64> {
    if description == "all" {
        return codes_of(format);
    }
    let Some(sweep) = description.strip_prefix("sweep:") else {
        let bytes = file(description);
        return unpack(format, &bytes, bytes.len() * 8 / format.bits() as usize);
    };
    let numbers: Vec<u64> = sweep.split(':').map(|number| number.parse().unwrap()).collect();
    let sign = 1 << (format.bits() - 1);
    let on = (numbers[1]..=numbers[2]).map(|n| n << numbers[0]);
    let positive = on.flat_map(|on| [on + sign - 1, on, on + 1]).map(|code| code % sign);
    positive.clone().chain(positive.map(|code| code + sign)).collect()
}

pub fn crc32(bytes: &[u8]) -> String {
    let shift = |crc: u32, _| (crc >> 1) ^ ((crc & 1) * 0xEDB8_8320);
    let table: Vec<u32> = (0..256).map(|byte| (0..8).fold(byte, shift)).collect();
    let step = |crc: u32, &byte: &u8| table[usize::from(crc as u8 ^ byte)] ^ (crc >> 8);
    format!("{:08x}", !bytes.iter().fold(!0, step))
}
