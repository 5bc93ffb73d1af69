//! Where a job runs, chosen at run time.

use std::sync::OnceLock;

use crate::check::Check;
use crate::reference::{Executor, guarded};
use crate::spec::{Error, Job, Losses, Result};
use crate::{cpu, reference};
use backend::Gpu;

/// The CPU or a GPU, for programs that let their user choose.
#[derive(Debug, Default)]
pub struct Device {
    gpu: Option<Gpu>,
    falls_back: bool,
    fallback: OnceLock<Error>,
}

impl Device {
    /// The CPU kernels.
    pub fn cpu() -> Self {
        Self::default()
    }

    /// Opens one of these:
    ///
    /// - `cpu`;
    /// - `gpu`: the best adapter that opens, which may be a software one;
    /// - `auto`: a hardware GPU, and the CPU if there is none or once it has failed;
    /// - the best such adapter whose name contains `choice`.
    pub fn open(choice: &str, check: Check) -> Result<Self> {
        let only = |gpu: Gpu| Self { gpu: Some(gpu), ..Self::default() };
        match choice.trim().to_ascii_lowercase().as_str() {
            "cpu" => Ok(Self::cpu()),
            "gpu" => backend::open(None, false, check).map(only),
            "auto" => Ok(match backend::open(None, true, check) {
                Ok(gpu) => only(gpu).or_cpu(),
                Err(why) => Self { fallback: why.into(), ..Self::default() },
            }),
            _ => backend::open(Some(choice), false, check).map(only),
        }
    }

    /// Lets the CPU take over, for good, if the GPU fails or gives a wrong answer.
    pub fn or_cpu(self) -> Self {
        Self { falls_back: true, ..self }
    }

    /// Runs `job`.
    #[inline]
    pub fn run(&self, job: Job<'_>) -> Result<Losses> {
        match self.gpu {
            None => cpu::run(job),
            Some(_) => guarded(job, cpu::execute, |job| self.execute(job)),
        }
    }

    /// What runs the jobs: `CPU`, or the adapter's name.
    pub fn name(&self) -> String {
        self.working_gpu().map_or_else(|| "CPU".to_owned(), Gpu::name)
    }

    /// Whether a GPU runs the jobs.
    pub(crate) fn is_gpu(&self) -> bool {
        self.working_gpu().is_some()
    }

    /// The GPU that runs the jobs, if one does.
    #[cfg(all(feature = "_gpu", not(target_family = "wasm")))]
    pub fn gpu(&self) -> Option<&Gpu> {
        self.working_gpu()
    }

    /// Why the CPU has taken over, if it has: [`Error::NoAdapter`], or how the GPU failed.
    pub fn fallback(&self) -> Option<&Error> {
        self.fallback.get()
    }

    fn working_gpu(&self) -> Option<&Gpu> {
        self.gpu.as_ref().filter(|_| self.fallback().is_none())
    }

    /// Does the job's work. An element with no result gets code 0, and is counted.
    fn execute(&self, job: &mut Job<'_>) -> Result<Losses> {
        if !self.falls_back || !self.is_gpu() {
            return self.execute_or_fail(job, true);
        }
        // The GPU may fail after overwriting a part of the input.
        let original = job.input.is_none().then(|| job.output.to_vec());
        self.execute_or_fail(job, true).or_else(|failure| {
            self.fallback.get_or_init(|| failure);
            if let Some(original) = original {
                job.output.copy_from_slice(&original);
            }
            Ok(cpu::execute(job))
        })
    }

    /// The same, with no fallback.
    pub(crate) fn execute_or_fail(&self, job: &mut Job<'_>, gpu_counts: bool) -> Result<Losses> {
        match self.working_gpu() {
            Some(gpu) => gpu.execute(job, gpu_counts),
            None => Ok(cpu::execute(job)),
        }
    }

    /// What this device must agree with.
    pub(crate) fn oracle(&self) -> Executor {
        if self.is_gpu() { cpu::execute } else { reference::execute }
    }
}

#[cfg(all(feature = "_gpu", not(target_family = "wasm")))]
mod backend {
    use super::Device;
    use crate::check::Check;
    pub use crate::gpu::Gpu;
    use crate::spec::Result;

    pub fn open(name: Option<&str>, hardware_only: bool, check: Check) -> Result<Gpu> {
        Ok(pollster::block_on(Gpu::open_best(name, hardware_only))?.cross_check(check))
    }

    impl From<Gpu> for Device {
        fn from(gpu: Gpu) -> Self {
            Self { gpu: Some(gpu), ..Self::default() }
        }
    }
}

#[cfg(not(all(feature = "_gpu", not(target_family = "wasm"))))]
mod backend {
    use crate::check::Check;
    use crate::spec::{Error, Job, Losses, Result};

    #[derive(Debug)]
    pub enum Gpu {}

    impl Gpu {
        pub fn name(&self) -> String {
            match *self {}
        }

        pub fn execute(&self, _: &mut Job<'_>, _: bool) -> Result<Losses> {
            match *self {}
        }
    }

    pub fn open(_: Option<&str>, _: bool, _: Check) -> Result<Gpu> {
        Err(Error::NoAdapter("this build has no blocking GPU support".to_owned()))
    }
}
