//! The caller's buffers, and whether they suit a plan.

use wgpu::{BufferSlice, BufferUsages};

use super::by_role::ByRole;
use crate::spec::{Error, Result};
use crate::wgsl::{Kernel, Limits, Options, Plan, Role, Slices, State};

/// A slice that keeps its buffer alive.
#[derive(Clone, Debug)]
pub(super) struct Slice {
    pub buffer: wgpu::Buffer,
    pub offset: u64,
    pub size: u64,
}

impl From<BufferSlice<'_>> for Slice {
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
    pub(super) slice: ByRole<Option<Slice>>,
    pub(super) rows: Option<Slice>,
    /// How many other states lie before this one's, from where its binding starts.
    state_index: u32,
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
    ///
    /// It may also start at any multiple of [`State::BYTES`], so that many pack into one buffer.
    pub fn state(self, state: BufferSlice<'_>) -> Self {
        self.with(Role::State, state)
    }

    /// Takes the [`Rows`](crate::Rows) of each step from the GPU, as four `u32`: the first row to read, the first
    /// to write, the count, and one that is ignored.
    ///
    /// The buffer needs `UNIFORM` usage, and must be none of the others. The count is cut to the
    /// operation's rows, and rows that would lie outside a slice are left out.
    pub fn rows(self, rows: BufferSlice<'_>) -> Self {
        Self { rows: Some(rows.into()), ..self }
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
        self.slice[role] = Some(slice.into());
        self
    }

    pub(super) fn get(&self, role: Role) -> Option<&Slice> {
        self.slice[role].as_ref()
    }

    /// Each pair of the caller's slices that lie in one buffer.
    fn neighbours(&self) -> impl Iterator<Item = [(Role, &Slice); 2]> {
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

    /// Widens the state's slice back over whole states, to the nearest offset that can be bound.
    pub(super) fn with_bindable_state(mut self, alignment: u32) -> Self {
        let alignment = u64::from(alignment);
        if let Some(state) = &mut self.slice.state {
            let starts = (0..alignment)
                .map_while(|index| Some((index, state.offset.checked_sub(index * State::BYTES)?)));
            if let Some((index, start)) =
                { starts }.find(|(_, start)| start.is_multiple_of(alignment))
            {
                (state.offset, state.size, self.state_index) =
                    (start, state.size + state.offset - start, index as u32);
            }
        }
        self
    }

    pub(super) fn slices(&self) -> Slices {
        // A browser refuses writable bindings that overlap, so each stops where the next slice starts.
        let room = |role| {
            let Some(slice) = self.get(role) else { return 0 };
            let others = CALLERS.into_iter().filter_map(|other| self.get(other));
            let later =
                others.filter(|other| other.buffer == slice.buffer && other.offset > slice.offset);
            later.map(|other| other.offset - slice.offset).fold(slice.size, u64::min)
        };
        let rooms = [Role::Input, Role::Output, Role::Scales, Role::Scratch].map(room);
        Slices { rooms, state_index: self.state_index, has_rows: self.rows.is_some() }
    }

    pub(super) fn check_rows(&self, alignment: u32) -> Result<()> {
        let Some(Slice { buffer, offset, size }) = &self.rows else { return Ok(()) };
        let problem = if !buffer.usage().contains(BufferUsages::UNIFORM) {
            "buffer needs the UNIFORM usage".to_owned()
        } else if *size < Kernel::ROWS_BYTES || !offset.is_multiple_of(alignment.into()) {
            format!("slice needs {} bytes, from a multiple of {alignment}", Kernel::ROWS_BYTES)
        } else if CALLERS
            .into_iter()
            .any(|role| self.get(role).is_some_and(|slice| slice.buffer == *buffer))
        {
            "buffer must hold none of the operation's other slices".to_owned()
        } else {
            return Ok(());
        };
        Err(Error::Memory { which: "rows", problem })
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
                Some(slice) if !slice.buffer.usage().contains(BufferUsages::STORAGE) => {
                    return refuse(role, "buffer needs the STORAGE usage".to_owned());
                }
                Some(&Slice { offset, .. }) if !offset.is_multiple_of(alignment.into()) => {
                    return refuse(
                        role,
                        format!(
                            "slice starts at byte {offset}, and needs a multiple of {alignment}"
                        ),
                    );
                }
                Some(&Slice { size, .. }) if size < needs => {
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
                .map(|(role, slice)| slice.offset..slice.offset + plan.bytes(role));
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
