//! Opening input files and folders, and reading arrays from them.

pub mod folder;
pub mod index;
pub mod names;
pub mod parts;
pub mod reader;
pub mod shard;
pub mod variants;
