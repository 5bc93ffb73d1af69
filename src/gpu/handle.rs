//! The GPU as users see it.

use std::sync::Arc;

use super::context::Context;
use super::host::{Call, HostPath};
use super::pipelines::PipelineCache;
use super::wait::Wait;
use crate::check::Check;
use crate::cpu;
use crate::reference::guarded_async;
use crate::spec::{Job, Losses, Result};

/// A GPU, with its compiled kernels and staging buffers. Clones share them, and so can threads.
///
/// Its verbs upload, dispatch, read back and cross-check, in chunks. If the GPU fails or gives a
/// wrong answer, the output (in place, the values) may be partly written.
///
/// ```
/// use narrowcast::{Cast, Format, Gpu};
///
/// let gpu = Gpu::open()?;
/// let mut codes = [0u8; 3];
/// gpu.convert(Cast::to(Format::FLOAT8_E4M3FN), &[1.0f32, -2.0, 448.0], &mut codes)?;
/// assert_eq!(codes, [0x38, 0xC0, 0x7E]);
/// # Ok::<(), narrowcast::Error>(())
/// ```
#[derive(Clone)]
pub struct Gpu {
    pub(super) shared: Arc<Shared>,
    pub(super) check: Check,
}

pub(super) struct Shared {
    pub context: Context,
    pub pipelines: PipelineCache,
    host: HostPath,
}

impl Gpu {
    /// Works on the caller's device. Its error handler and device-lost callback are left alone.
    #[cfg_attr(
        target_family = "wasm",
        allow(clippy::arc_with_non_send_sync, reason = "a device keeps to one thread there")
    )]
    pub fn from_device(device: &wgpu::Device, queue: &wgpu::Queue) -> Self {
        let context = Context::new(device, queue);
        let shared =
            Shared { context, pipelines: PipelineCache::default(), host: HostPath::default() };
        Self { shared: Arc::new(shared), check: Check::Full }
    }

    /// Sets how much of each host call is compared with the CPU kernels. [`Check::Off`] also lets
    /// [`prepare`](Self::prepare) use new kernels untested.
    pub fn cross_check(self, check: Check) -> Self {
        Self { check, ..self }
    }

    /// How many pipelines, bind groups and buffers narrowcast has made on this device. A warm step adds none.
    pub fn objects_made(&self) -> u64 {
        self.shared.context.objects_made.load(std::sync::atomic::Ordering::Relaxed)
    }

    /// The wgpu device.
    pub fn device(&self) -> &wgpu::Device {
        &self.shared.context.device
    }

    /// The wgpu queue.
    pub fn queue(&self) -> &wgpu::Queue {
        &self.shared.context.queue
    }

    /// The adapter's name, with its backend, and whether it is software.
    pub fn name(&self) -> String {
        self.shared.context.name()
    }

    /// Runs `job`. This does not block on the GPU, and the future may be dropped at any point.
    pub async fn run_async(&self, job: Job<'_>) -> Result<Losses> {
        self.run_waiting(job, Wait::Yield).await
    }

    async fn run_waiting(&self, mut job: Job<'_>, wait: Wait) -> Result<Losses> {
        guarded_async(&mut job, cpu::execute, |job| async move {
            (self.call(wait, true).execute(job).await, job)
        })
        .await
    }

    /// Has every kernel's text rewritten before it is compiled.
    #[cfg(test)]
    pub(crate) fn tamper(&self, tamper: super::pipelines::Tamper) {
        assert!(self.shared.pipelines.tamper.set(tamper).is_ok());
    }

    fn call(&self, wait: Wait, counts_losses: bool) -> Call<'_> {
        let Shared { context, pipelines, host } = &*self.shared;
        // Only a self-test goes without the counts, and it makes its own comparison.
        let check = if counts_losses { self.check } else { Check::Off };
        Call { context, pipelines, host, check, wait, counts_losses }
    }
}

/// The blocking calls, which the web cannot have.
#[cfg(not(target_family = "wasm"))]
impl Gpu {
    /// Runs `job`, and waits for it.
    pub fn run(&self, job: Job<'_>) -> Result<Losses> {
        pollster::block_on(self.run_waiting(job, Wait::Block))
    }

    /// Does the job's work, with kernels that count losses or with those that don't.
    pub(crate) fn execute(&self, job: &mut Job<'_>, counts: bool) -> Result<Losses> {
        pollster::block_on(self.call(Wait::Block, counts).execute(job))
    }
}

impl std::fmt::Debug for Gpu {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Gpu").field("name", &self.name()).field("check", &self.check).finish()
    }
}
