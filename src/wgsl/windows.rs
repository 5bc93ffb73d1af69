//! Cutting each pass of an operation into windows that the device can bind.

use std::ops::Range;

use super::dispatch::{Binding, Dispatch};
use super::kernel::{Kernel, Role, Stage};
use super::options::Limits;
use super::parameters::{Parameters, for_dividing_by};
use super::passes::Pass;
use super::state::State;
use super::tuning::{PARTIAL_MAXIMA, WINDOW_ELEMENTS};
use super::units::{MAX_EXTENT, Place, Units};
use crate::spec::{Block, BlockGrid, Error, Format, Key, Operation, Result, Scaling, Shape};

/// This keeps a plan's size in proportion to any buffer that exists.
const MAX_DISPATCHES: usize = 1 << 16;
/// Kernels address the bits of a binding in one word.
const MAX_BINDING_BYTES: u64 = 1 << 29;

/// Makes the dispatches of one operation, a pass at a time.
pub(super) struct Dispatcher {
    operation: Operation,
    limits: Limits,
    /// How many partial maxima the dispatches so far have written.
    partials: u32,
    pub dispatches: Vec<Dispatch>,
}

/// The units that one dispatch takes.
struct Window {
    units: Units,
    range: Range<u64>,
    first: Place,
    last: Place,
}

/// The items of a buffer that a window uses.
struct Span {
    item_bits: u32,
    /// The item at the first column of the window's first row.
    origin: u64,
    used: Range<u64>,
}

impl Dispatcher {
    pub fn new(operation: Operation, limits: Limits) -> Self {
        Self { operation, limits, partials: 0, dispatches: Vec::new() }
    }

    /// Adds the dispatches of `pass`. Its tail kernel, if it has one, starts at `tail_start`.
    pub fn add(&mut self, pass: Pass, tail_start: u64) -> Result<()> {
        let (kernel, grid) = (pass.kernel, self.operation.grid());
        let one_for_each = |shape| BlockGrid::new(shape, Block::new(1, 1));
        let grid = match kernel.stage {
            _ if pass.only_if_empty && self.operation.elements() > 0 => return Ok(()),
            Stage::Prologue | Stage::Epilogue => one_for_each(Shape::new(1, 1)),
            Stage::Clear | Stage::Scales => one_for_each(grid.blocks_shape()),
            Stage::Partials => BlockGrid::new(grid.shape, Block::TENSOR),
            Stage::Convert | Stage::Apply | Stage::Fused(_) | Stage::Maxima => grid,
        };
        let units_for = |kernel: Kernel| Units::new(grid, kernel.arrangement, kernel.unit);
        let units = units_for(kernel)?;
        let Some(tail) = pass.tail else { return self.cover(kernel, units, 0..units.count()) };
        self.cover(kernel, units, 0..tail_start / units.length)?;
        self.cover(tail, units_for(tail)?, tail_start..units.elements)
    }

    /// Covers a range of units with the longest windows that the device allows.
    fn cover(&mut self, kernel: Kernel, units: Units, range: Range<u64>) -> Result<()> {
        // A team needs its whole block.
        let is_fused = matches!(kernel.stage, Stage::Fused(_));
        let step = if is_fused { (units.per_row() * units.grid.block.rows).max(1) } else { 1 };
        let most_steps = WINDOW_ELEMENTS / units.length / step;
        let (mut start, mut steps) = (range.start, most_steps);
        while start < range.end {
            if steps == 0 || self.dispatches.len() == MAX_DISPATCHES {
                return Err(Error::Unsupported(format!(
                    "a tensor of shape {} does not fit {MAX_DISPATCHES} dispatches with bindings of {} bytes",
                    self.operation.shape, self.limits.binding_bytes
                )));
            }
            let end = range.end.min(start.saturating_add(steps * step));
            let window = Window {
                units,
                range: start..end,
                first: units.place(start),
                last: units.place(end - 1),
            };
            let Some(dispatch) = self.dispatch(kernel, &window) else {
                steps = (end - start).div_ceil(step) / 2;
                continue;
            };
            if kernel.stage == Stage::Partials {
                self.partials = self.partials.max(dispatch.workgroups);
            }
            self.dispatches.push(dispatch);
            // A window may have had to end with its row, and the next need not.
            (start, steps) = (end, (2 * steps).min(most_steps));
        }
        Ok(())
    }

    /// The dispatch of `kernel` on a window, if the device allows it.
    fn dispatch(&self, kernel: Kernel, window: &Window) -> Option<Dispatch> {
        let mut parameters = self.parameters(kernel, window)?;
        let mut bindings = Vec::new();
        for (role, _) in kernel.storage() {
            let span = window.span(kernel, role);
            let binding = self.binding(role, &span)?;
            // The origin may lie before the binding. Its address wraps, and the kernel's sum wraps back.
            let origin = i128::from(span.origin) * i128::from(span.item_bits)
                - i128::from(binding.range.start) * 8;
            let (in_bits, in_items) = (origin as u32, (origin / i128::from(span.item_bits)) as u32);
            match role {
                Role::Input => parameters.input_base = in_bits,
                Role::Output => parameters.output_base = in_bits,
                Role::Scales => parameters.scale_base = in_items,
                Role::Scratch => parameters.maxima_base = in_items,
                Role::State => {}
            }
            bindings.push(binding);
        }
        if kernel.in_place {
            parameters.input_base = parameters.output_base;
        }
        let per_workgroup = kernel.held_units * kernel.workgroup;
        let workgroups = match kernel.stage {
            Stage::Fused(team) => parameters.blocks.div_ceil(kernel.workgroup / team.members),
            Stage::Partials => parameters
                .units
                .div_ceil(per_workgroup)
                .min(PARTIAL_MAXIMA)
                .min(self.limits.workgroups),
            _ => parameters.units.div_ceil(per_workgroup),
        };
        (workgroups <= self.limits.workgroups).then_some(Dispatch {
            kernel,
            workgroups,
            bindings,
            parameters,
        })
    }

    /// All the parameters but the bases, if the kernel can count as far as the window needs.
    fn parameters(&self, kernel: Kernel, window: &Window) -> Option<Parameters> {
        let Window { units, range, first, last } = window;
        let (BlockGrid { shape, block }, mut operation) = (units.grid, self.operation);
        let (origin, end) = (first.row * shape.columns, window.elements().end);
        // A linear kernel asks only whether its window is the first.
        let first_row = (first.row % block.rows).min(MAX_EXTENT);
        let (first_unit, count) = (range.start % units.per_row(), range.end - range.start);
        let last_row = if kernel.has_rows() { first_row + last.row - first.row } else { 0 };
        if (first_unit + count - 1).max(last_row) > MAX_EXTENT {
            return None;
        }
        let (&mut seed, &mut first_index) = operation.stream_mut();
        // The index is left out where it changes nothing, so that more dispatches are alike.
        let first_index =
            if kernel.work.is_stochastic() { first_index.wrapping_add(origin) } else { 0 };
        let used_bits = end % 8 * u64::from(kernel.output.storage_bits());
        let scaling = operation.scheme().map(|scheme| scheme.scaling);
        let blocks = window.blocks();
        Some(Parameters {
            key: Key::new(seed).0,
            first_index: [first_index as u32, (first_index >> 32) as u32],
            units_per_row: for_dividing_by(units.per_row()),
            units_per_block_row: for_dividing_by(units.per_block_row()),
            block_rows: for_dividing_by(block.rows),
            blocks_across: for_dividing_by(units.grid.across()),
            columns: shape.columns as u32,
            block_columns: block.columns as u32,
            first_unit: first_unit as u32,
            first_row: first_row as u32,
            units: count as u32,
            blocks: (blocks.end - blocks.start) as u32,
            elements: (end - origin) as u32,
            padding_bits: if end == units.elements {
                (used_bits.wrapping_neg() % 8) as u32
            } else {
                0
            },
            scale_stride: units.grid.across() as u32,
            partials: self.partials,
            amax: if let Some(Scaling::Amax(amax)) = scaling { amax.to_bits() } else { 0 },
            ..Parameters::default()
        })
    }

    fn binding(&self, role: Role, span: &Span) -> Option<Binding> {
        let bit = |item: u64| u128::from(item) * u128::from(span.item_bits);
        let first_used = u64::try_from(bit(span.used.start) / 32 * 4).ok()?;
        let start = first_used - first_used % u64::from(self.limits.offset_alignment.max(16));
        let end = u64::try_from(bit(span.used.end).div_ceil(32) * 4).ok()?;
        let fits = end - start <= self.limits.binding_bytes.min(MAX_BINDING_BYTES);
        fits.then_some(Binding { role, range: start..end, first_used })
    }
}

impl Window {
    fn elements(&self) -> Range<u64> {
        let index = |row: u64, column: u64| row * self.units.grid.shape.columns + column;
        index(self.first.row, self.first.columns.start)..index(self.last.row, self.last.columns.end)
    }

    fn blocks(&self) -> Range<u64> {
        self.units.grid.touched_by(&self.elements())
    }

    fn span(&self, kernel: Kernel, role: Role) -> Span {
        let grid = self.units.grid;
        let of_elements = |format: Format| Span {
            item_bits: format.storage_bits(),
            origin: self.first.row * grid.shape.columns,
            used: self.elements(),
        };
        let of_blocks = |item_bits| Span {
            item_bits,
            origin: self.first.row / grid.block.rows * grid.across(),
            used: self.blocks(),
        };
        match role {
            Role::Input => of_elements(kernel.input),
            Role::Output => of_elements(kernel.output),
            Role::Scales => of_blocks(kernel.scale_bits()),
            Role::Scratch if kernel.uses_partials() => {
                Span { item_bits: 32, origin: 0, used: 0..PARTIAL_MAXIMA.into() }
            }
            Role::Scratch => of_blocks(32),
            Role::State => Span { item_bits: 8, origin: 0, used: 0..State::BYTES },
        }
    }
}
