//! Operations on the caller's buffers, checked and bound once and recorded many times.

use wgpu::{BufferSlice, BufferUsages};

use super::Gpu;
use super::pipelines::{Pipelines, Steps};
use super::wait::Wait;
use crate::spec::{Error, Operation, Result, Scaling, Verb};
use crate::wgsl::{Options, Plan, Role};

/// A slice that keeps its buffer alive.
#[derive(Clone, Debug)]
struct Held {
    buffer: wgpu::Buffer,
    offset: u64,
    size: u64,
}

impl From<BufferSlice<'_>> for Held {
    fn from(slice: BufferSlice<'_>) -> Self {
        Self { buffer: slice.buffer().clone(), offset: slice.offset(), size: slice.size() }
    }
}

/// The buffer slices that an operation works on. They may be parts of one buffer.
///
/// Each needs `STORAGE` usage, an offset that is a multiple of the device's
/// `min_storage_buffer_offset_alignment`, and room for its bytes rounded up to a multiple of 4.
/// Nothing past that is touched.
#[derive(Clone, Debug, Default)]
pub struct Buffers {
    /// By [`Role`].
    held: [Option<Held>; 6],
    count_losses: bool,
    record_amax: bool,
}

impl Buffers {
    /// Reads `input` and writes `output`.
    pub fn new(input: BufferSlice<'_>, output: BufferSlice<'_>) -> Self {
        Self::in_place(output).with(Role::Input, input)
    }

    /// Overwrites `values`, for an operation whose output is as wide as its input.
    pub fn in_place(values: BufferSlice<'_>) -> Self {
        Self::default().with(Role::Output, values)
    }

    /// The blocks' scales: written by quantizing, and read by dequantizing or if they are supplied.
    pub fn scales(self, scales: BufferSlice<'_>) -> Self {
        self.with(Role::Scales, scales)
    }

    /// One [`State`](crate::wgsl::State): NVFP4's outer scale, an amax and the loss counters.
    pub fn state(self, state: BufferSlice<'_>) -> Self {
        self.with(Role::State, state)
    }

    /// Adds what is lost to the state's counters. Without this, counting costs nothing.
    pub fn count_losses(self) -> Self {
        Self { count_losses: true, ..self }
    }

    /// Leaves the input's largest magnitude in the state, in the pass that quantizes it.
    pub fn record_amax(self) -> Self {
        Self { record_amax: true, ..self }
    }

    fn with(mut self, role: Role, slice: BufferSlice<'_>) -> Self {
        self.held[role as usize] = Some(slice.into());
        self
    }

    fn get(&self, role: Role) -> Option<&Held> {
        self.held[role as usize].as_ref()
    }

    /// Each pair of the caller's slices that lie in one buffer.
    fn neighbours(&self) -> impl Iterator<Item = [(Role, &Held); 2]> {
        let given =
            move || CALLERS.into_iter().filter_map(move |role| Some((role, self.get(role)?)));
        let pairs = given().flat_map(move |a| given().map(move |b| [a, b]));
        pairs.filter(|[(a, first), (b, second)]| {
            (*a as u32) < *b as u32 && first.buffer == second.buffer
        })
    }

    fn check(&self, plan: &Plan, alignment: u32) -> Result<()> {
        let refuse =
            |role: Role, problem: String| Err(Error::Memory { which: role.name(), problem });
        for role in CALLERS {
            let needs = plan.bytes(role);
            match self.get(role) {
                _ if needs == 0 => {}
                None => {
                    return refuse(
                        role,
                        format!(
                            "buffer is missing; pass {needs} bytes with Buffers::{}",
                            role.name()
                        ),
                    );
                }
                Some(held) if !held.buffer.usage().contains(BufferUsages::STORAGE) => {
                    return refuse(role, "buffer needs the STORAGE usage".to_owned());
                }
                Some(&Held { offset, .. }) if !offset.is_multiple_of(alignment.into()) => {
                    return refuse(
                        role,
                        format!(
                            "slice starts at byte {offset}, and needs a multiple of {alignment}"
                        ),
                    );
                }
                Some(&Held { size, .. }) if size < needs => {
                    return refuse(
                        role,
                        format!("slice has {size} bytes, and the operation's shape needs {needs}"),
                    );
                }
                Some(_) => {}
            }
        }
        for [(a, first), (b, second)] in self.neighbours() {
            let [first, second] = [(a, first), (b, second)]
                .map(|(role, held)| held.offset..held.offset + plan.bytes(role));
            if first.start.max(second.start) < first.end.min(second.end) {
                let name = b.name();
                return refuse(
                    a,
                    format!(
                        "(bytes {first:?}) overlaps the {name} (bytes {second:?}); they need separate ranges, or Buffers::in_place"
                    ),
                );
            }
        }
        Ok(())
    }
}

/// The buffers that the caller provides.
const CALLERS: [Role; 4] = [Role::Input, Role::Output, Role::Scales, Role::State];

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
    /// the CPU: a difference is [`Error::Mismatch`]. That test submits to the queue and waits for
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
        let (bound, _) = self.gpu.catching(|| self.bind(operation));
        #[cfg(target_family = "wasm")]
        match bound? {
            bound if self.gpu.must_verify(&bound.pipelines) => Err(Error::Unsupported(
                "a new kernel must be tested, and a browser cannot wait for that: use \
                 prepare_async or update_async"
                    .to_owned(),
            )),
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
        let gpu = &self.gpu;
        let (bound, errors) = gpu.catching(|| self.bind(operation));
        errors.await.inspect_err(|_| gpu.forget_pipelines())?;
        let bound = bound?;
        if gpu.must_verify(&bound.pipelines) {
            gpu.verify(operation, bound.options, &bound.plan, &bound.pipelines, wait).await?;
        }
        self.adopt(bound);
        Ok(())
    }

    fn bind(&self, operation: Operation) -> Result<Bound> {
        let (gpu, mut buffers) = (&self.gpu, self.buffers.clone());
        let options = Options {
            count_losses: buffers.count_losses,
            record_amax: buffers.record_amax,
            in_place: buffers.get(Role::Input).is_none(),
            shared_buffer: buffers.neighbours().next().is_some(),
            limits: gpu.limits(),
        };
        let plan = Plan::new(operation, options)?;
        // Fake NVFP4 passes its outer scale through a state that the caller has no use for.
        let stateless = !options.count_losses && !options.record_amax;
        let own_state = matches!(operation.verb, Verb::FakeQuantize(scheme)
            if stateless && matches!(scheme.scaling, Scaling::Dynamic | Scaling::Amax(_)));
        for role in [Role::Scratch, Role::State] {
            let (size, has) = (plan.bytes(role), buffers.get(role).map(|held| held.size));
            let is_ours = role == Role::Scratch || (own_state && has.is_none());
            if is_ours && has.unwrap_or(0) < size {
                buffers =
                    buffers.with(role, gpu.buffer(size, BufferUsages::STORAGE, false)?.slice(..));
            }
        }
        buffers.check(&plan, options.limits.offset_alignment.max(16))?;
        let pipelines = gpu.pipelines(&plan.dispatches);
        let steps = gpu.bind(&plan.dispatches, &pipelines, |binding| {
            let held = buffers.get(binding.role).expect("checked above");
            (&held.buffer, held.offset + binding.range.start)
        })?;
        let scratch = buffers.get(Role::Scratch).cloned();
        Ok(Bound { operation, options, plan, pipelines, steps, scratch })
    }

    fn adopt(&mut self, bound: Bound) {
        // The scratch buffer is kept. A state of our own must not pass for the caller's later.
        self.buffers.held[Role::Scratch as usize] = bound.scratch;
        (self.operation, self.steps) = (bound.operation, bound.steps);
    }
}
