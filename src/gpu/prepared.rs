//! Operations on the caller's buffers, checked and bound once and recorded many times.

use wgpu::BufferUsages;

use super::buffers::{Buffers, Held};
use super::handle::{Gpu, Shared};
use super::pipelines::Pipelines;
use super::steps::Steps;
use super::verify::must_verify;
use super::wait::Wait;
use crate::spec::{Operation, Result, Scaling, Verb};
use crate::wgsl::{Options, Plan, Role};

/// An operation that is ready to record.
///
/// ```
/// use narrowcast::{Buffers, Cast, Format, Gpu, Operation, wgpu};
///
/// let gpu = Gpu::open()?;
/// let (usage, mapped_at_creation) = (wgpu::BufferUsages::STORAGE, false);
/// let arena = wgpu::BufferDescriptor { label: None, size: 5120, usage, mapped_at_creation };
/// let arena = gpu.device().create_buffer(&arena);
///
/// let to_fp8 = Operation::convert(Cast::to(Format::FLOAT8_E4M3FN), Format::FLOAT32, 1024);
/// let prepared = gpu.prepare(to_fp8, Buffers::new(arena.slice(..4096), arena.slice(4096..)))?;
///
/// let mut encoder = gpu.device().create_command_encoder(&Default::default());
/// prepared.record(&mut encoder);
/// gpu.queue().submit([encoder.finish()]);
/// # Ok::<(), narrowcast::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Prepared {
    gpu: Gpu,
    operation: Operation,
    buffers: Buffers,
    steps: Steps,
}

impl Gpu {
    /// Checks `operation` against the buffers and the device, compiles what is new, and binds it.
    ///
    /// Each new kernel first runs on boundary inputs, in buffers of its own, and is compared with
    /// the CPU: a difference is [`Error::Mismatch`](crate::Error::Mismatch). That test submits to the queue and waits for
    /// it, once for each kernel. [`Check::Off`](crate::Check::Off) skips it.
    ///
    /// A browser cannot wait, so there this fails if a kernel is untested: use
    /// [`prepare_async`](Self::prepare_async).
    pub fn prepare(&self, operation: Operation, buffers: Buffers) -> Result<Prepared> {
        let mut prepared = self.unbound(operation, buffers);
        prepared.update(operation).map(|()| prepared)
    }

    /// Does what [`prepare`](Self::prepare) does, without blocking on the GPU.
    pub async fn prepare_async(&self, operation: Operation, buffers: Buffers) -> Result<Prepared> {
        let mut prepared = self.unbound(operation, buffers);
        prepared.update_async(operation).await.map(|()| prepared)
    }

    fn unbound(&self, operation: Operation, buffers: Buffers) -> Prepared {
        Prepared { gpu: self.clone(), operation, buffers, steps: Steps::default() }
    }
}

/// An operation that is compiled and bound, but whose kernels may be untested.
struct Bound {
    operation: Operation,
    options: Options,
    plan: Plan,
    pipelines: Pipelines,
    steps: Steps,
    scratch: Option<Held>,
}

impl Prepared {
    /// Records the operation in a compute pass of its own. This allocates no buffer.
    pub fn record(&self, encoder: &mut wgpu::CommandEncoder) {
        self.steps.record(encoder);
    }

    /// Records the operation in the caller's pass, replacing its pipeline and bind group 0.
    pub fn record_in(&self, pass: &mut wgpu::ComputePass<'_>) {
        self.steps.record_in(pass);
    }

    /// Sets the seed of stochastic rounding, as [`update`](Self::update) would.
    pub fn set_seed(&mut self, seed: u64) -> Result<()> {
        let mut operation = self.operation;
        *operation.stream_mut().0 = seed;
        self.update(operation)
    }

    /// Changes the operation and keeps the buffers: for a new seed, amax or length at each step.
    ///
    /// What is already recorded stays as it was, even in the same submission. On failure, so does
    /// this operation. New kernels are tested as in [`Gpu::prepare`].
    pub fn update(&mut self, operation: Operation) -> Result<()> {
        #[cfg(not(target_family = "wasm"))]
        return pollster::block_on(self.update_waiting(operation, Wait::Block));
        // A browser reports errors only later, and then the caller's submission fails.
        #[cfg(target_family = "wasm")]
        let (bound, _) = self.gpu.shared.context.catching(|| self.bind(operation));
        #[cfg(target_family = "wasm")]
        match bound? {
            bound if must_verify(self.gpu.check, &bound.pipelines) => {
                Err(crate::spec::Error::Unsupported(
                    "a new kernel must be tested, and a browser cannot wait for that: use \
                 prepare_async or update_async"
                        .to_owned(),
                ))
            }
            bound => {
                self.adopt(bound);
                Ok(())
            }
        }
    }

    /// Does what [`update`](Self::update) does, without blocking on the GPU.
    pub async fn update_async(&mut self, operation: Operation) -> Result<()> {
        self.update_waiting(operation, Wait::Yield).await
    }

    async fn update_waiting(&mut self, operation: Operation, wait: Wait) -> Result<()> {
        let Shared { context, pipelines, .. } = &*self.gpu.shared;
        let (bound, errors) = context.catching(|| self.bind(operation));
        errors.await.inspect_err(|_| pipelines.clear())?;
        let bound = bound?;
        if must_verify(self.gpu.check, &bound.pipelines) {
            context.verify(operation, bound.options, &bound.plan, &bound.pipelines, wait).await?;
        }
        self.adopt(bound);
        Ok(())
    }

    fn bind(&self, operation: Operation) -> Result<Bound> {
        let (Shared { context, pipelines, .. }, mut buffers) =
            (&*self.gpu.shared, self.buffers.clone());
        let options = buffers.options(context.plan_limits());
        let plan = Plan::new(operation, options)?;
        // Fake NVFP4 passes its outer scale through a state that the caller has no use for.
        let stateless = !options.count_losses && !options.record_amax;
        let own_state = matches!(operation.verb, Verb::FakeQuantize(scheme)
            if stateless && matches!(scheme.scaling, Scaling::Dynamic | Scaling::Amax(_)));
        for role in [Role::Scratch, Role::State] {
            let (size, has) = (plan.bytes(role), buffers.get(role).map(|held| held.size));
            let is_ours = role == Role::Scratch || (own_state && has.is_none());
            if is_ours && has.unwrap_or(0) < size {
                buffers = buffers
                    .with(role, context.buffer(size, BufferUsages::STORAGE, false)?.slice(..));
            }
        }
        buffers.check(&plan, options.limits.offset_alignment.max(16))?;
        let pipelines = pipelines.get(context, &plan.dispatches);
        let steps = Steps::bind(context, &plan.dispatches, &pipelines, |binding| {
            let held = buffers.get(binding.role).expect("checked above");
            (&held.buffer, held.offset + binding.range.start)
        })?;
        let scratch = buffers.get(Role::Scratch).cloned();
        Ok(Bound { operation, options, plan, pipelines, steps, scratch })
    }

    fn adopt(&mut self, bound: Bound) {
        // The scratch buffer is kept. A state of our own must not pass for the caller's later.
        self.buffers.held.scratch = bound.scratch;
        (self.operation, self.steps) = (bound.operation, bound.steps);
    }
}
