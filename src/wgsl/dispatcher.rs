//! Cutting each pass of an operation into windows that the device can bind.

use std::ops::Range;

use super::dispatch::{Binding, Dispatch};
use super::kernel::{Kernel, Role, Stage};
use super::options::{Limits, Slices};
use super::parameters::Parameters;
use super::passes::Pass;
use super::state::State;
use super::tuning::{PARTIAL_MAXIMA, WINDOW_ELEMENTS};
use super::units::{MAX_EXTENT, Units};
use super::window::{Footprint, Sweep, Window};
use crate::spec::{Addressing, Block, Error, Operation, Orientation, Result};

/// This keeps a plan's size in proportion to any buffer that exists.
const MAX_DISPATCHES: usize = 1 << 16;
/// Kernels address the bits of a binding in one word.
const MAX_BINDING_BYTES: u64 = 1 << 29;

/// Makes the dispatches of one operation, a pass at a time.
pub(super) struct Dispatcher {
    operation: Operation,
    limits: Limits,
    slices: Slices,
    /// How many partial maxima the dispatches so far have written.
    partials: u32,
    pub dispatches: Vec<Dispatch>,
}

impl Dispatcher {
    pub fn new(operation: Operation, limits: Limits, slices: Slices) -> Self {
        let limits =
            Limits { binding_bytes: limits.binding_bytes.min(MAX_BINDING_BYTES), ..limits };
        Self { operation, limits, slices, partials: 0, dispatches: Vec::new() }
    }

    /// Adds the dispatches of `pass`. Its tail kernel, if it has one, starts at `tail_start`.
    pub fn add(&mut self, pass: Pass, tail_start: u64) -> Result<()> {
        let kernel = pass.kernel;
        let sweeps_of = |kernel: Kernel| {
            let sweep = |side| Ok(Sweep { side, kernel, units: Units::of(&side, &kernel)? });
            kernel.sides(self.operation).map(sweep).collect::<Result<Vec<_>>>()
        };
        let sweeps = sweeps_of(kernel)?;
        let (sweep, count) = (sweeps[0], sweeps[0].units.count());
        if count == 0 || (pass.only_if_empty && self.operation.elements() > 0) {
            return Ok(());
        }
        if let Some(tail) = pass.tail {
            let tail = sweeps_of(tail)?[0];
            self.cover_units(sweep, 0..tail_start / sweep.units.length)?;
            return self.cover_units(tail, tail_start..sweep.units.elements);
        }
        let strips = |sweep| {
            let cells = Window::cells(sweep);
            (0..cells.rows, 0..cells.columns.div_ceil(kernel.strip().into()))
        };
        match kernel.orientation {
            Orientation::Straight if !kernel.reads_rows => self.cover_units(sweep, 0..count),
            Orientation::Transposed => self.cover_strips(sweep, strips(sweep)),
            // These kernels need the whole tensor in one dispatch.
            Orientation::Straight | Orientation::Both => {
                let second = sweeps
                    .get(1)
                    .map(|&sweep| Window::of_strips(sweep, strips(sweep).0, strips(sweep).1));
                let windows: Vec<_> =
                    [Window::of_units(sweep, 0..count)].into_iter().chain(second).collect();
                self.push(kernel, &windows).then_some(()).ok_or_else(|| self.too_large())
            }
        }
    }

    /// Covers a range of units with the longest windows that the device allows.
    fn cover_units(&mut self, sweep: Sweep, range: Range<u64>) -> Result<()> {
        let units = sweep.units;
        // A team needs its whole block.
        let step = sweep.kernel.team().map_or(1, |_| units.per_row() * units.grid.block.rows);
        let most_steps = WINDOW_ELEMENTS / units.length / step;
        let (mut start, mut steps) = (range.start, most_steps);
        while start < range.end {
            if steps == 0 || self.dispatches.len() == MAX_DISPATCHES {
                return Err(self.too_large());
            }
            let end = range.end.min(start.saturating_add(steps * step));
            // A window may have had to end with its row, and the next need not.
            (start, steps) = match self.push(sweep.kernel, &[Window::of_units(sweep, start..end)]) {
                true => (end, (2 * steps).min(most_steps)),
                false => (start, (end - start).div_ceil(step) / 2),
            };
        }
        Ok(())
    }

    /// Covers a rectangle of a transposing kernel, halving it until the device allows each part.
    fn cover_strips(
        &mut self,
        sweep: Sweep,
        (rows, strips): (Range<u64>, Range<u64>),
    ) -> Result<()> {
        let window = Window::of_strips(sweep, rows.clone(), strips.clone());
        // Rows lie far apart in the output, and strips in the input.
        let fits = |role| self.binding(role, &window.footprint(role), sweep.kernel).is_some();
        let splits_strips =
            strips.end - strips.start > 1 && (!fits(Role::Input) || rows.end - rows.start == 1);
        let halves = |range: &Range<u64>| {
            [
                range.start..range.start.midpoint(range.end),
                range.start.midpoint(range.end)..range.end,
            ]
        };
        let parts = match splits_strips {
            true => halves(&strips).map(|half| (rows.clone(), half)),
            false => halves(&rows).map(|half| (half, strips.clone())),
        };
        if self.push(sweep.kernel, &[window]) {
            return Ok(());
        } else if parts[0].0.is_empty() || self.dispatches.len() >= MAX_DISPATCHES {
            return Err(self.too_large());
        }
        parts.into_iter().try_for_each(|part| self.cover_strips(sweep, part))
    }

    fn too_large(&self) -> Error {
        let (shape, bytes) = (self.operation.input_shape(), self.limits.binding_bytes);
        let room = if self.slices.has_rows {
            "one dispatch, as rows from a buffer need,".to_owned()
        } else {
            format!("{MAX_DISPATCHES} dispatches")
        };
        Error::Unsupported(format!(
            "a tensor of shape {shape} does not fit {room} with bindings of {bytes} bytes"
        ))
    }

    /// Adds one dispatch for these windows, one for each orientation, and says whether the device allows it.
    fn push(&mut self, kernel: Kernel, windows: &[Window]) -> bool {
        let Some(dispatch) = self.dispatch(kernel, windows) else { return false };
        if kernel.stage == Stage::Partials {
            self.partials = self.partials.max(dispatch.workgroups);
        }
        self.dispatches.push(dispatch);
        true
    }

    fn dispatch(&self, kernel: Kernel, windows: &[Window]) -> Option<Dispatch> {
        let shared = |own| Parameters {
            partials: self.partials,
            state_index: self.slices.state_index,
            ..own
        };
        let mut parameters = windows
            .iter()
            .map(|window| window.parameters().map(shared))
            .collect::<Option<Vec<_>>>()?;
        let mut bindings = Vec::new();
        for (role, _) in kernel.storage() {
            let footprints: Vec<_> = windows.iter().map(|window| window.footprint(role)).collect();
            let used = footprints
                .iter()
                .map(|footprint| footprint.used.clone())
                .reduce(|a, b| a.start.min(b.start)..a.end.max(b.end))?;
            let binding = self.binding(role, &Footprint { used, ..footprints[0] }, kernel)?;
            for (parameters, footprint) in parameters.iter_mut().zip(footprints) {
                // The origin may lie before the binding. Its address wraps, and the kernel's sum wraps back.
                let origin = i128::from(footprint.origin) * i128::from(footprint.item_bits)
                    - i128::from(binding.range.start) * 8;
                let in_bits = [
                    origin as u32,
                    footprint.stride.wrapping_mul(footprint.item_bits.into()) as u32,
                ];
                let in_items =
                    [(origin / i128::from(footprint.item_bits)) as u32, footprint.stride as u32];
                match role {
                    Role::Input => parameters.input = in_bits,
                    Role::Output if kernel.in_place => {
                        (parameters.input, parameters.output) = (in_bits, in_bits)
                    }
                    Role::Output => parameters.output = in_bits,
                    Role::Scales => parameters.scales = in_items,
                    Role::Scratch => parameters.maxima_base = in_items[0],
                    Role::State => {}
                }
            }
            bindings.push(binding);
        }
        if kernel.reads_rows {
            parameters[0].rows_in_slices = self.rows_in_slices(kernel);
        }
        let mut workgroups = windows.iter().map(Window::workgroups).max()? * windows.len() as u64;
        if kernel.stage == Stage::Partials {
            workgroups = workgroups.min(PARTIAL_MAXIMA.min(self.limits.workgroups).into());
        }
        let workgroups =
            u32::try_from(workgroups).ok().filter(|&count| count <= self.limits.workgroups)?;
        Some(Dispatch { kernel, workgroups, bindings, parameters })
    }

    fn binding(&self, role: Role, footprint: &Footprint, kernel: Kernel) -> Option<Binding> {
        if role == Role::State {
            let start = u64::from(self.slices.state_index) * State::BYTES;
            return Some(Binding {
                role,
                range: 0..start + State::BYTES,
                used: start..start + State::BYTES,
            });
        }
        let bit = |item: u64| u128::from(item) * u128::from(footprint.item_bits);
        let [start, end] = [bit(footprint.used.start) / 32, bit(footprint.used.end).div_ceil(32)]
            .map(|words| u64::try_from(words * 4));
        let used = start.ok()?..end.ok()?;
        let (limit, alignment) =
            (self.limits.binding_bytes / 4 * 4, u64::from(self.limits.offset_alignment.max(16)));
        // The widest range is bound, so that later steps can use the same bind group. In a slice
        // that is too large for one binding, such ranges start half a binding apart.
        let room = self.slices.room(role) / 4 * 4;
        let page = (limit / 2 / alignment).max(1) * alignment;
        let wide_start = if room <= limit { 0 } else { used.start / page * page };
        let wide = wide_start..room.min(wide_start + limit);
        if kernel.reads_rows && room > limit {
            return None;
        }
        let range =
            if used.end <= wide.end { wide } else { used.start / alignment * alignment..used.end };
        (range.end - range.start <= limit).then_some(Binding { role, range, used })
    }

    /// How many whole rows the caller's input and output have room for, with their scales.
    fn rows_in_slices(&self, kernel: Kernel) -> [u32; 2] {
        let (operation, slices) = (&self.operation, &self.slices);
        let rows = |role, bits: u32, addressing: Addressing, columns: u64| {
            let first_row_end = addressing.offset() + columns;
            let spare = (slices.room(role) / 4 * 32 / u64::from(bits)).checked_sub(first_row_end);
            spare.map_or(0, |spare| (spare / addressing.stride().max(1) + 1).min(MAX_EXTENT) as u32)
        };
        let (columns, input_role) =
            (operation.shape.columns, if kernel.in_place { Role::Output } else { Role::Input });
        let mut both = [
            rows(input_role, kernel.input.storage_bits(), operation.input_addressing(), columns),
            rows(
                Role::Output,
                kernel.output.storage_bits(),
                operation.output_addressing(),
                columns,
            ),
        ];
        if kernel.operation_uses_scales()
            && operation.scheme().is_some_and(|scheme| scheme.block.rows != Block::ALL)
        {
            let codes = &mut both[usize::from(operation.codes_are_output())];
            *codes = rows(
                Role::Scales,
                kernel.scale_bits(),
                operation.scales_addressing(),
                operation.grid().across(),
            )
            .min(*codes);
        }
        both
    }
}
