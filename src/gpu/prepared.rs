//! Operations on the caller's buffers, checked and bound once and recorded many times.

use std::sync::{Arc, Mutex};

use wgpu::BufferUsages;

use super::buffers::Buffers;
use super::context::lock;
use super::handle::{Gpu, Shared};
use super::pipelines::Pipelines;
use super::steps::{Binder, Pool, Steps};
use super::verify::must_verify;
use super::wait::Wait;
use crate::spec::{Operation, Result, Rows, Scaling, Shape, Verb};
use crate::wgsl::{Plan, Role};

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
    /// As it was last given, before any rows were set.
    operation: Operation,
    rows: Option<Rows>,
    /// The caller's.
    buffers: Buffers,
    bound: Option<Bound>,
}

/// Kernels, with the operation that they were chosen for. They serve shorter ones too.
#[derive(Debug)]
struct Kernels {
    operation: Operation,
    plan: Plan,
    pipelines: Pipelines,
}

/// An operation that is compiled and bound.
#[derive(Clone, Debug)]
struct Bound {
    kernels: Arc<Kernels>,
    /// The caller's buffers, with those that are ours.
    buffers: Buffers,
    pool: Arc<Mutex<Pool>>,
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
        let buffers =
            buffers.with_bindable_state(self.shared.context.plan_limits().offset_alignment.max(16));
        Prepared { gpu: self.clone(), operation, rows: None, buffers, bound: None }
    }
}

impl Prepared {
    /// Records the operation in a compute pass of its own. This allocates no buffer.
    pub fn record(&self, encoder: &mut wgpu::CommandEncoder) {
        self.bound.iter().for_each(|bound| bound.steps.record(encoder));
    }

    /// Records the operation in the caller's pass, replacing its pipeline and bind group 0.
    pub fn record_in(&self, pass: &mut wgpu::ComputePass<'_>) {
        self.bound.iter().for_each(|bound| bound.steps.record_in(pass));
    }

    /// Sets which rows the next recordings take: see [`Operation::on_rows`].
    ///
    /// For up to as many rows as were prepared, this compiles nothing and makes no buffer or bind
    /// group. What is already recorded keeps its own rows.
    pub fn set_rows(&mut self, rows: Rows) -> Result<()> {
        self.change(self.operation, Some(rows))
    }

    /// Sets the seed of stochastic rounding, as cheaply as [`set_rows`](Self::set_rows) sets the rows.
    pub fn set_seed(&mut self, seed: u64) -> Result<()> {
        let mut operation = self.operation;
        *operation.stream_mut().0 = seed;
        self.change(operation, self.rows)
    }

    /// Changes the operation and keeps the buffers. A shorter tensor, another amax or another
    /// offset needs no new kernel.
    ///
    /// What is already recorded stays as it was, even in the same submission. On failure, so does
    /// this operation. New kernels are tested as in [`Gpu::prepare`].
    pub fn update(&mut self, operation: Operation) -> Result<()> {
        self.change(operation, None)
    }

    /// Does what [`update`](Self::update) does, without blocking on the GPU.
    pub async fn update_async(&mut self, operation: Operation) -> Result<()> {
        self.change_waiting(operation, None, Wait::Yield).await
    }

    #[cfg(not(target_family = "wasm"))]
    fn change(&mut self, operation: Operation, rows: Option<Rows>) -> Result<()> {
        pollster::block_on(self.change_waiting(operation, rows, Wait::Block))
    }

    /// A browser reports errors only later, and then the caller's submission fails.
    #[cfg(target_family = "wasm")]
    fn change(&mut self, operation: Operation, rows: Option<Rows>) -> Result<()> {
        let bound = self.gpu.shared.context.catching(|| self.bind(operation, rows)).0?;
        if must_verify(self.gpu.check, &bound.kernels.pipelines) {
            let why = "a new kernel must be tested, and a browser cannot wait for that: use prepare_async or update_async";
            return Err(crate::spec::Error::Unsupported(why.to_owned()));
        }
        (self.operation, self.rows, self.bound) = (operation, rows, Some(bound));
        Ok(())
    }

    async fn change_waiting(
        &mut self,
        operation: Operation,
        rows: Option<Rows>,
        wait: Wait,
    ) -> Result<()> {
        let Shared { context, pipelines, .. } = &*self.gpu.shared;
        let (bound, errors) = context.catching(|| self.bind(operation, rows));
        errors.await.inspect_err(|_| pipelines.clear())?;
        let bound = bound?;
        let Kernels { operation: largest, plan, pipelines } = &*bound.kernels;
        if must_verify(self.gpu.check, pipelines) {
            let options = self.buffers.options(context.plan_limits());
            context
                .verify(*largest, options, self.buffers.rows.is_some(), plan, pipelines, wait)
                .await?;
        }
        (self.operation, self.rows, self.bound) = (operation, rows, Some(bound));
        Ok(())
    }

    fn bind(&self, operation: Operation, rows: Option<Rows>) -> Result<Bound> {
        let operation = rows.map_or(Ok(operation), |rows| operation.on_rows(rows))?;
        let context = &self.gpu.shared.context;
        let options = self.buffers.options(context.plan_limits());
        let reused = |bound: &Bound, operation| {
            bound.kernels.plan.reused(
                bound.kernels.operation,
                operation,
                options,
                bound.buffers.slices(),
            )
        };
        // Shorter rows of another width may have more blocks, and so need more scratch.
        let fits = |bound: &Bound, plan: &Plan| {
            plan.bytes(Role::Scratch) <= bound.buffers.slices().room(Role::Scratch)
        };
        let known = self.bound.as_ref().and_then(|bound| {
            Some((bound.clone(), reused(bound, operation).filter(|plan| fits(bound, plan))?))
        });
        let is_new = known.is_none();
        let (bound, plan) = known.map_or_else(|| self.compile(operation), Ok)?;
        let alignment = options.limits.offset_alignment.max(16);
        bound.buffers.check(&plan, alignment)?;

        let slice = |role| bound.buffers.get(role).expect("checked above");
        let find = |role| (&slice(role).buffer, slice(role).offset.into());
        let rows = bound.buffers.rows.as_ref().map(|slice| (&slice.buffer, slice.offset));
        let (binder, mut pool) = (
            Binder { context, pipelines: &bound.kernels.pipelines, rows, find: &find },
            lock(&bound.pool),
        );
        let steps = pool.bind(&binder, &plan.dispatches)?;
        if is_new {
            // Between them, these short tensors use each kernel that the whole one may not.
            let columns = operation.input_shape().columns;
            let shorter = [Shape::new(0, columns), Shape::new(1, columns), Shape::new(1, 1)];
            let plans =
                shorter.into_iter().filter_map(|shape| reused(&bound, operation.with_shape(shape)));
            plans
                .filter(|plan| bound.buffers.check(plan, alignment).is_ok())
                .for_each(|plan| pool.anticipate(&binder, &plan.dispatches));
        }
        drop(pool);
        Ok(Bound { steps, ..bound })
    }

    /// Chooses and compiles kernels for `operation` and for any shorter one, with the buffers that are ours.
    fn compile(&self, operation: Operation) -> Result<(Bound, Plan)> {
        let (Shared { context, pipelines, .. }, mut buffers) =
            (&*self.gpu.shared, self.buffers.clone());
        let options = buffers.options(context.plan_limits());
        buffers.check_rows(context.limits.min_uniform_buffer_offset_alignment)?;
        let needs = Plan::on_slices(operation, options, buffers.slices())?;
        // Fake NVFP4 may pass its tensor scale through a state that the caller has no use for.
        let stateless =
            !options.count_losses && !options.record_amax && buffers.get(Role::State).is_none();
        let own_state = matches!(operation.verb, Verb::FakeQuantize(scheme)
            if stateless && matches!(scheme.scaling, Scaling::Dynamic | Scaling::Amax(_)));
        for role in [Some(Role::Scratch), own_state.then_some(Role::State)].into_iter().flatten() {
            if needs.bytes(role) > 0 {
                buffers = buffers.with(
                    role,
                    context.buffer(needs.bytes(role), BufferUsages::STORAGE, false)?.slice(..),
                );
            }
        }
        // A mistake in the buffers is reported before anything is compiled.
        buffers.check(&needs, options.limits.offset_alignment.max(16))?;
        let plan = Plan::on_slices(operation, options, buffers.slices())?;
        let pipelines = match operation.elements() {
            0 => pipelines.get(context, plan.kernels()),
            _ => pipelines.get(context, plan.kernels_for_any_length()),
        };
        let kernels = Arc::new(Kernels { operation, plan: plan.clone(), pipelines });
        Ok((Bound { kernels, buffers, pool: Arc::default(), steps: Steps::default() }, plan))
    }
}
