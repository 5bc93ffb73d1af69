//! Running on a GPU through wgpu: on the caller's buffers, or on slices with a cross-check.

mod adapters;
mod host;
mod pieces;
mod pipelines;
mod resident;
#[cfg(test)]
mod tampered;
mod transfer;
mod verify;
mod wait;

use std::sync::atomic::AtomicU64;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

pub use resident::{Buffers, Prepared};

use crate::check::Check;
use crate::cpu;
use crate::reference::guarded_async;
use crate::spec::{Error, Job, Losses, Result};
use crate::wgsl::Limits;
use wait::Wait;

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
    shared: Arc<Shared>,
    check: Check,
}

struct Shared {
    device: wgpu::Device,
    queue: wgpu::Queue,
    info: wgpu::AdapterInfo,
    limits: wgpu::Limits,
    pipelines: Mutex<pipelines::Pipelines>,
    /// The buffers of a finished host call, for the next.
    spare: Mutex<Option<transfer::Rig>>,
    /// Counted across calls, to sample them.
    pieces: AtomicU64,
    /// Counted across calls, to stamp them.
    trips: AtomicU64,
    #[cfg(test)]
    tamper: std::sync::OnceLock<tampered::Tamper>,
}

/// A panic elsewhere cannot leave these caches half-changed.
fn lock<T>(cache: &Mutex<T>) -> MutexGuard<'_, T> {
    cache.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Gpu {
    /// Works on the caller's device. Its error handler and device-lost callback are left alone.
    #[cfg_attr(
        target_family = "wasm",
        allow(clippy::arc_with_non_send_sync, reason = "a device keeps to one thread there")
    )]
    pub fn from_device(device: &wgpu::Device, queue: &wgpu::Queue) -> Self {
        let shared = Shared {
            info: device.adapter_info(),
            limits: device.limits(),
            device: device.clone(),
            queue: queue.clone(),
            pipelines: Mutex::default(),
            spare: Mutex::default(),
            pieces: AtomicU64::default(),
            trips: AtomicU64::default(),
            #[cfg(test)]
            tamper: std::sync::OnceLock::new(),
        };
        Self { shared: Arc::new(shared), check: Check::Full }
    }

    /// Sets how much of each host call is compared with the CPU kernels. [`Check::Off`] also lets
    /// [`prepare`](Self::prepare) use new kernels untested.
    pub fn cross_check(self, check: Check) -> Self {
        Self { check, ..self }
    }

    /// The wgpu device.
    pub fn device(&self) -> &wgpu::Device {
        &self.shared.device
    }

    /// The wgpu queue.
    pub fn queue(&self) -> &wgpu::Queue {
        &self.shared.queue
    }

    /// The adapter's name, with its backend, and whether it is software.
    pub fn name(&self) -> String {
        Self::describe(&self.shared.info)
    }

    /// Runs `job`. This does not block on the GPU, and the future may be dropped at any point.
    pub async fn run_async(&self, job: Job<'_>) -> Result<Losses> {
        self.run_waiting(job, Wait::Yield).await
    }

    async fn run_waiting(&self, mut job: Job<'_>, wait: Wait) -> Result<Losses> {
        guarded_async(&mut job, cpu::execute, |job| async move {
            (host::execute(self, job, wait, true).await, job)
        })
        .await
    }

    fn limits(&self) -> Limits {
        let limits = &self.shared.limits;
        let workgroup_size = limits.max_compute_invocations_per_workgroup;
        Limits {
            binding_bytes: limits.max_storage_buffer_binding_size,
            offset_alignment: limits.min_storage_buffer_offset_alignment,
            workgroups: limits.max_compute_workgroups_per_dimension,
            storage_buffers: limits.max_storage_buffers_per_shader_stage,
            workgroup_size: workgroup_size.min(limits.max_compute_workgroup_size_x),
        }
    }

    fn failure(&self, cause: impl ToString) -> Error {
        Error::Gpu { adapter: self.name(), cause: cause.to_string().trim().to_owned() }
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
        pollster::block_on(host::execute(self, job, Wait::Block, counts))
    }
}

impl std::fmt::Debug for Gpu {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Gpu").field("name", &self.name()).field("check", &self.check).finish()
    }
}
