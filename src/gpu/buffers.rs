//! The caller's buffers, and whether they suit a plan.

use wgpu::{BufferSlice, BufferUsages};

use super::by_role::ByRole;
use crate::spec::{Error, Result};
use crate::wgsl::{Limits, Options, Plan, Role};

/// A slice that keeps its buffer alive.
#[derive(Clone, Debug)]
pub(super) struct Held {
    pub buffer: wgpu::Buffer,
    pub offset: u64,
    pub size: u64,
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
    pub(super) held: ByRole<Option<Held>>,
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

    pub(super) fn with(mut self, role: Role, slice: BufferSlice<'_>) -> Self {
        self.held[role] = Some(slice.into());
        self
    }

    pub(super) fn get(&self, role: Role) -> Option<&Held> {
        self.held[role].as_ref()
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

    /// How an operation on these buffers must be planned.
    pub(super) fn options(&self, limits: Limits) -> Options {
        Options {
            count_losses: self.count_losses,
            record_amax: self.record_amax,
            in_place: self.get(Role::Input).is_none(),
            shared_buffer: self.neighbours().next().is_some(),
            limits,
        }
    }

    pub(super) fn check(&self, plan: &Plan, alignment: u32) -> Result<()> {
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
