//! Operations on the caller's buffers, checked and bound once and recorded many times.

use std::pin::pin;
use std::task::{Context, Poll, Waker};

use wgpu::{BufferSlice, BufferUsages};

use super::Gpu;
use super::pipelines::Steps;
use crate::operation::Verb;
use crate::wgsl::{Options, Plan, Role};
use crate::{Error, Operation, Result, Scaling};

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
    pub fn prepare(&self, operation: Operation, buffers: Buffers) -> Result<Prepared> {
        let mut prepared =
            Prepared { gpu: self.clone(), operation, buffers, steps: Steps::default() };
        prepared.update(operation).map(|()| prepared)
    }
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
    /// this operation.
    pub fn update(&mut self, operation: Operation) -> Result<()> {
        let (gpu, buffers) = (&self.gpu, &self.buffers);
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
        let (steps, errors) = gpu.catching(|| {
            let mut buffers = buffers.clone();
            for role in [Role::Scratch, Role::State] {
                let (size, has) = (plan.bytes(role), buffers.get(role).map(|held| held.size));
                let is_ours = role == Role::Scratch || (own_state && has.is_none());
                if is_ours && has.unwrap_or(0) < size {
                    buffers = buffers
                        .with(role, gpu.buffer(size, BufferUsages::STORAGE, false)?.slice(..));
                }
            }
            buffers.check(&plan, options.limits.offset_alignment.max(16))?;
            let steps = gpu.bind(&plan.dispatches, |binding| {
                let held = buffers.get(binding.role).expect("checked above");
                (&held.buffer, held.offset + binding.range.start)
            })?;
            Ok((steps, buffers))
        });
        // Only the web reports errors later. There, the caller's submission fails instead.
        if let Poll::Ready(Err(error)) = pin!(errors).poll(&mut Context::from_waker(Waker::noop()))
        {
            gpu.forget_pipelines();
            return Err(error);
        }
        let mut buffers;
        (self.steps, buffers) = steps?;
        // The scratch buffer is kept. A state of our own must not pass for the caller's later.
        self.buffers.held[Role::Scratch as usize] = buffers.held[Role::Scratch as usize].take();
        self.operation = operation;
        Ok(())
    }
}
