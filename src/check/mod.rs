//! What every check of a device needs: inputs that catch mistakes, and a comparison of answers.

mod answer;
mod case;
mod inputs;
mod level;

pub(crate) use answer::Answer;
#[cfg(feature = "_gpu")]
pub(crate) use answer::{STALE, compare_amax};
pub use case::Case;
pub(crate) use inputs::Dice;
pub use level::Check;
