//! Where a job runs, chosen at run time.

use crate::format::named_enum;
use crate::{Error, Job, Losses, Result, cpu};

/// How much of the GPU's work the CPU repeats and compares.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Check {
    /// Every bit.
    #[default]
    Full,
    /// A part of every chunk.
    Sample,
    /// Nothing.
    Off,
}

named_enum!(Check, "cross-check", Full = "full", Sample = "sample", Off = "off");

/// The CPU or a GPU.
#[derive(Debug)]
pub struct Device {}

impl Device {
    /// The CPU kernels.
    pub fn cpu() -> Self {
        Self {}
    }

    /// Opens `auto`, `gpu`, `cpu` or an adapter's name.
    pub fn open(choice: &str, _check: Check) -> Result<Self> {
        match choice {
            "cpu" | "auto" => Ok(Self::cpu()),
            _ => Err(Error::NoAdapter("this build has no GPU support".to_owned())),
        }
    }

    /// Runs `job`.
    pub fn run(&self, job: Job<'_>) -> Result<Losses> {
        cpu::run(job)
    }

    /// Does the job's work, with no cross-check and no fallback.
    pub(crate) fn execute_unchecked(&self, job: &mut Job<'_>) -> Result<Losses> {
        Ok(cpu::execute(job))
    }

    /// What this device must agree with.
    pub(crate) fn oracle(&self) -> fn(&mut Job<'_>) -> Losses {
        crate::reference::execute
    }

    /// What runs the jobs: `CPU`, or the adapter's name.
    pub fn name(&self) -> String {
        "CPU".to_owned()
    }

    /// Why `auto` is on the CPU, if it is: no hardware GPU was found, or the GPU failed.
    pub fn fallback(&self) -> Option<&Error> {
        None
    }
}
