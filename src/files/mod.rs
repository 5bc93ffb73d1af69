//! Safetensors, npy and raw files and model folders, streamed in bounded memory.
//!
//! Open a [`Checkpoint`], make a [`Plan`], and run it. Whatever can be refused is refused by the
//! first two, before anything is written, and the output appears whole or not at all.
//!
//! ```
//! use narrowcast::files::{Checkpoint, Options, Plan};
//! use narrowcast::{Device, Format};
//!
//! # let folder = tempfile::tempdir()?;
//! # let (input, output) = (folder.path().join("in.bin"), folder.path().join("out.bin"));
//! std::fs::write(&input, 0.1f32.to_le_bytes())?;
//! let checkpoint = Checkpoint::open_as(&input, Format::FLOAT32)?;
//! let plan = Plan::new(&checkpoint, &output, &Options::to("bf16".parse()?))?;
//! let report = plan.run(&Device::cpu(), &())?;
//! assert_eq!(report.total().overflowed, 0);
//! assert_eq!(std::fs::read(&output)?, [0xCD, 0x3D]);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod array;
mod checkpoint;
mod compare;
mod destination;
mod document;
mod error;
mod importance;
mod input;
mod inspect;
mod json;
mod layouts;
mod manifest;
mod message;
mod norms;
mod npy;
mod output;
mod plan;
mod safetensors;
mod signature;
mod stream;
mod tensor;
mod verdict;

pub use checkpoint::Checkpoint;
pub use compare::{Comparison, compare};
pub use error::{Damage, Error, Result, printable};
pub use inspect::{Inspection, Range, Trial, inspect};
pub use message::{Message, Setting};
pub use norms::{Difference, Norms};
pub use output::Report;
pub use plan::model::Plan;
pub use plan::options::{Options, Override, Patterns};
pub use plan::step::{Action, LeftOut, Step};
pub use stream::pipeline::Progress;
pub use tensor::Tensor;
pub use verdict::{Loader, Outcome, Unloadable, Verdict};
