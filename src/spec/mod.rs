//! What an operation is, as plain data: formats, casts, schemes, shapes, memory and errors.

mod cast;
mod custom;
mod error;
mod float;
mod format;
mod format_names;
mod grid;
mod job;
mod layout;
mod losses;
mod names;
mod operation;
pub(crate) mod packing;
mod placement;
mod random;
mod scale;
mod scheme;
#[cfg(feature = "serde")]
mod serialize;
mod shape;
mod staging;
mod target;
mod text;
mod values;
mod words;

pub use cast::{Cast, Overflow, Rounding};
pub use error::{Error, Result};
pub use float::{FloatFormat, Specials};
pub(crate) use format::Kind;
pub use format::{Format, IntegerFormat};
pub(crate) use grid::BlockGrid;
pub use job::{Job, Scales};
pub(crate) use layout::Addressing;
pub use layout::{Layout, Orientation, Rows, ScaleLayout, View};
pub use losses::Losses;
pub(crate) use names::{clip, look_up, named_enum};
pub use operation::{Operation, Verb};
pub(crate) use random::Key;
pub use scale::{MxRule, Scale};
pub(crate) use scale::{ScaleRecipe, ScaleRule, ScaleStorage};
pub use scheme::{Scaling, Scheme};
pub use shape::{Block, Shape};
pub(crate) use staging::Matrix;
pub use target::Target;
pub use values::{Element, Quantized, Values, ValuesMut};
pub(crate) use values::{check_size, zeroed};
