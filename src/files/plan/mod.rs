//! Deciding everything about a conversion before any of it is written.

pub mod architecture;
pub mod config;
pub mod ignore;
pub mod linear;
pub mod loaders;
pub mod model;
pub mod options;
pub mod overrides;
pub mod parts;
pub mod pinned;
pub mod quantization;
pub mod search;
pub mod select;
pub mod side_files;
pub mod stacks;
pub mod step;
pub mod storage;
pub mod unscaled;
