//! How much is checked.

use crate::spec::named_enum;

/// How much of the GPU's work the CPU repeats and compares.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Check {
    /// Every bit.
    #[default]
    Full,
    /// The first chunk, and then about one in eight.
    Sample,
    /// Nothing.
    Off,
}

named_enum!(Check, "cross-check", Full = "full", Sample = "sample", Off = "off");
