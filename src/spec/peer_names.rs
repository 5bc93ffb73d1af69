//! The names that llm-compressor gives to its presets, where they are not ours too.

use super::error::{Error, Result};
use super::names::{clip, look_up};
use super::scheme::Scheme;

/// Its presets that store what one of ours does.
const SAME: &[(&str, Scheme)] = &[
    ("fp8_dynamic", Scheme::FP8_ROW),
    ("nvfp4a16", Scheme::NVFP4),
    ("mxfp4a16", Scheme::MXFP4),
    ("mxfp8a16", Scheme::MXFP8),
];

/// Its other presets, by the nearest of ours.
const OTHERS: &[(&str, &str)] = &[
    ("w4a16", "w2a4 w2a8 w2a16 w3a4 w3a8 w3a16 w4a4 w4a8 w4afp8 lutb lutb_block32"),
    ("w8a8", "w5a8 w5a16 w6a8 w6a16 w7a8 w7a16 w8a16"),
    ("mxfp4", "mxfp4xfp8"),
    ("mxfp8", "mxfp6a16 mxfp6a8"),
];

/// Our scheme for the preset, or why there is none. It is `None` if the name is no preset's.
pub(super) fn scheme(name: &str) -> Option<Result<Scheme>> {
    let refusal = || {
        let others = OTHERS.iter().flat_map(|(ours, all)| all.split(' ').map(move |n| (n, ours)));
        let nearest = look_up("preset", name, &others.collect::<Vec<_>>()).ok()?;
        Some(Err(Error::Unsupported(format!(
            "{} is a preset of llm-compressor that narrowcast does not write; the nearest is \
             {nearest}",
            clip(name.trim())
        ))))
    };
    look_up("preset", name, SAME).ok().map(Ok).or_else(refusal)
}
